package sqlserver

import (
	"context"
	"database/sql"

	"ingest/sources/internal/database"
)

// LowestUncommitted implements database.Versioner. The catalog calls a rowversion a timestamp.
func (s *server) LowestUncommitted(cursor database.Column) string {
	if cursor.Native == "timestamp" {
		return "MIN_ACTIVE_ROWVERSION()"
	}
	return ""
}

// ScanDirty implements database.DirtyReader. It takes no row lock, and needs no permission but SELECT.
func (s *server) ScanDirty(ctx context.Context, query string, columns []database.Column, each func(database.Row) error) error {
	dirty := sql.TxOptions{Isolation: sql.LevelReadUncommitted}
	return s.explain(s.within(ctx, dirty, func(tx *sql.Tx) error { return scan(ctx, tx, query, columns, each) }))
}

// Checksum implements database.DirtyReader.
func (s *server) Checksum(expression string) string {
	return "CONCAT(COUNT_BIG(*), ' ', SUM(CAST(BINARY_CHECKSUM(" + expression + ") AS bigint)))"
}
