package mysql

import (
	"context"
	"database/sql"

	"ingest/sources/internal/database"
)

// ScanDirty implements database.DirtyReader. It takes no row lock, and needs no privilege but SELECT.
func (s *server) ScanDirty(ctx context.Context, query string, columns []database.Column, each func(database.Row) error) error {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadUncommitted, ReadOnly: true})
	if err != nil {
		return s.explain(err)
	}
	defer func() { _ = tx.Rollback() }()
	return s.explain(scan(ctx, tx, query, columns, each))
}

// Checksum implements database.DirtyReader.
func (s *server) Checksum(expression string) string {
	return "concat(count(*), ' ', coalesce(sum(crc32(" + expression + ")), 0))"
}
