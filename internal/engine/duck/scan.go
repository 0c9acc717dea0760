package duck

import (
	"context"
	"os"
	"strconv"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Scan implements engine.Session.
func (s *Session) Scan(_ context.Context, scan engine.Scan) (sqlb.SQL, error) {
	if len(scan.Files) == 0 {
		return sqlb.Empty(scan.Output()), nil
	}
	var declared, selected, conditions []sqlb.SQL
	for i, f := range scan.Columns {
		// A neutral name, so that a user's column cannot hide file_index or file_row_number.
		alias := "c" + strconv.Itoa(i)
		declared = append(declared, sqlb.F("$1: {name: $2, type: $3, default_value: NULL}",
			sqlb.String(f.Name), sqlb.String(alias), sqlb.String(f.Type.Stored().String())))
		selected = append(selected, sqlb.As(sqlb.Untype(sqlb.Ident(alias), f.Type), f.Name))
		if scan.Sieve != nil && scan.Sieve.Column == f.Name {
			conditions = append(conditions, scan.Sieve.Passes(sqlb.Ident(alias)))
		}
	}
	index := sqlb.Cast(sqlb.F("file_index"), schema.Of(schema.Int64))
	if scan.Ordinal != "" {
		first := sqlb.Int(scan.Files[0].First)
		if len(scan.Files) > 1 {
			firsts := sqlb.Each(scan.Files, func(f engine.ScanFile) sqlb.SQL { return sqlb.Int(f.First) })
			first = sqlb.F("[$1][$2 + 1]", sqlb.List(firsts...), index)
		}
		selected = append(selected, sqlb.As(sqlb.F("$1 + file_row_number", first), scan.Ordinal))
	}
	if scan.FileIndex != "" {
		selected = append(selected, sqlb.As(index, scan.FileIndex))
	}
	paths := sqlb.Each(scan.Files, func(f engine.ScanFile) sqlb.SQL { return sqlb.LiteralPath(f.Path) })
	if len(paths) == 1 && isLarge(scan.Files[0].Path) {
		// Given a schema, DuckDB reads a lone file on one thread. It skips the second without reading its rows.
		paths, conditions = append(paths, paths[0]), append(conditions, sqlb.F("file_index = 0"))
	}
	var where sqlb.SQL
	if len(conditions) > 0 {
		where = sqlb.F(" WHERE $1", sqlb.And(conditions...))
	}
	rows := sqlb.F("SELECT $1 FROM read_parquet([$2], hive_partitioning = false, schema = MAP {$3})$4",
		sqlb.List(selected...), sqlb.List(paths...), sqlb.List(declared...), where)
	if scan.Sieve != nil { // or DuckDB lifts the test above a join
		rows = sqlb.F("SELECT * FROM (WITH sifted AS MATERIALIZED ($1) FROM sifted)", rows)
	}
	return rows, nil
}

func isLarge(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 1<<20
}
