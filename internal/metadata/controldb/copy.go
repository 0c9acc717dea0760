package controldb

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
)

// Copy writes the workspace's database, as of one transaction, to a new file that only its owner can read.
// The error is fs.ErrNotExist if there is none.
func Copy(ctx context.Context, dir, path string) error {
	if _, err := os.Stat(filepath.Join(dir, FileName)); err != nil {
		return err
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	db, err := connect(dir, "mode=rw")
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, "VACUUM INTO ?", path)
	if err := errors.Join(err, db.Close()); err != nil {
		return Explain(err)
	}
	copied, err := sql.Open("sqlite3", (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String())
	if err != nil {
		return err
	}
	return errors.Join(useWAL(copied), copied.Close())
}
