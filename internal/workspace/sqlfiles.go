package workspace

import (
	"io"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlparse"
)

// The control table may not link DuckDB, but needs its parser to refuse a .sql file for a mistake inside a query.
func init() {
	sqlparse.RegisterDatabase(func() (sqlparse.Database, io.Closer) {
		db := duck.New(duck.Config{})
		return db, db
	})
}
