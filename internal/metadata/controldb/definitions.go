package controldb

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// KeepDefinitions empties a workspace's database, if it has one, of all but the streams, what the YAML said, and some
// more tables. Nothing that it deletes is left in the file.
func KeepDefinitions(ctx context.Context, dir string, more ...string) error {
	if _, err := os.Stat(filepath.Join(dir, FileName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	db, err := Open(dir)
	if err != nil {
		return err
	}
	defer db.Close()
	err = Write(ctx, db, func(tx *sql.Tx) error {
		var tables string
		err := tx.QueryRowContext(ctx, `SELECT group_concat(name, char(10)) FROM sqlite_schema
			WHERE type = 'table' AND name NOT GLOB 'streams*' AND name NOT GLOB 'yaml_*' AND name NOT GLOB 'sqlite_*'`).Scan(&tables)
		for table := range strings.SplitSeq(tables, "\n") {
			if err == nil && !slices.Contains(more, table) {
				_, err = tx.ExecContext(ctx, `DELETE FROM "`+strings.ReplaceAll(table, `"`, `""`)+`"`)
			}
		}
		if err == nil {
			_, err = tx.ExecContext(ctx, RequestErasure)
		}
		return err
	})
	if err != nil {
		return err
	}
	return Erase(ctx, db)
}
