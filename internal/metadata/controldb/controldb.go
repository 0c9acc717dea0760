// Package controldb opens a workspace's SQLite file and keeps its schema current.
package controldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mattn/go-sqlite3"
)

// FileName is the database's name in a workspace.
const FileName = "control.db"

// busyTimeout is how long a statement waits for another process's transaction.
var busyTimeout = 15 * time.Second

// Open opens the workspace's database, creating or upgrading it if need be.
// Transactions on it take the write lock as they begin.
func Open(dir string) (*sql.DB, error) {
	if info, err := os.Stat(filepath.Clean(dir)); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("the workspace %s is not a folder; make one with `ingest init`", dir)
	}
	makePrivate(filepath.Join(dir, FileName))
	db, err := connect(dir, "mode=rwc&_txlock=immediate")
	if err != nil {
		return nil, err
	}
	if err := migrate(db); err != nil {
		db.Close()
		return nil, Explain(err)
	}
	return db, nil
}

// OpenExisting opens the database for reading, and changes nothing.
// Its schema may be version 1, to which later ones only add.
// The error is fs.ErrNotExist if there is none, or it has no tables yet.
func OpenExisting(dir string) (*sql.DB, error) {
	if _, err := os.Stat(filepath.Join(dir, FileName)); err != nil {
		return nil, err
	}
	// mode=ro would leave -wal and -shm files behind.
	db, err := openCurrent(dir, "mode=rw&_query_only=1")
	if code := codeOf(err); code == sqlite3.ErrReadonly || code == sqlite3.ErrCantOpen {
		// In a read-only folder SQLite cannot make its -shm file. With no log, none is needed.
		if _, noLog := os.Stat(filepath.Join(dir, FileName+"-wal")); noLog != nil {
			db, err = openCurrent(dir, "mode=ro&immutable=1")
		}
	}
	return db, Explain(err)
}

func openCurrent(dir, settings string) (*sql.DB, error) {
	db, err := connect(dir, settings)
	if err != nil {
		return nil, err
	}
	found, err := version(db)
	switch {
	case err != nil:
	case found == 0:
		err = fs.ErrNotExist
	default:
		return db, nil
	}
	db.Close()
	return nil, err
}

func connect(dir, settings string) (*sql.DB, error) {
	path, err := filepath.Abs(filepath.Join(dir, FileName))
	if err != nil {
		return nil, err
	}
	address := url.URL{
		Scheme: "file", Path: filepath.ToSlash(path),
		RawQuery: fmt.Sprintf("%s&_busy_timeout=%d", settings, busyTimeout.Milliseconds()),
	}
	return sql.Open("sqlite3", address.String())
}

// turn queues this process's writers. Left to SQLite, each of a service's many runs would hold
// a connection and poll for the lock, and the unlucky ones would time out.
var turn = make(chan struct{}, 1)

// Write runs change in one transaction, which it commits unless change fails.
func Write(ctx context.Context, db *sql.DB, change func(*sql.Tx) error) error {
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-time.After(busyTimeout): // behind another program's lock, the waits must not add up
	case <-ctx.Done():
		return ctx.Err()
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return Explain(err)
	}
	if err := change(tx); err != nil {
		_ = tx.Rollback() // the first error is the one that matters
		return Explain(err)
	}
	return Explain(tx.Commit())
}

// Writer runs statements in a transaction until one fails, and prepares each only once.
type Writer struct {
	Tx *sql.Tx
	// Err is the first failure.
	Err      error
	prepared map[string]*sql.Stmt
}

// Exec runs a statement, unless an earlier one has failed.
func (w *Writer) Exec(statement string, args ...any) {
	if w.prepared == nil {
		w.prepared = map[string]*sql.Stmt{}
	}
	if w.Err == nil && w.prepared[statement] == nil {
		w.prepared[statement], w.Err = w.Tx.Prepare(statement)
	}
	if w.Err == nil {
		_, w.Err = w.prepared[statement].Exec(args...)
	}
}

func codeOf(err error) sqlite3.ErrNo {
	failure, _ := errors.AsType[sqlite3.Error](err)
	return failure.Code
}

type explained struct {
	error
	remedy string
}

func (e explained) Error() string { return FileName + ": " + e.error.Error() + "; " + e.remedy }
func (e explained) Unwrap() error { return e.error }

const moveAside = "restore it from a backup, or move it aside with its -wal and -shm files and run again. " +
	"The lake holds all progress, so no data is lost or repeated, " +
	"but rows inserted by SQL, tokens and the history live only in that file"

// Explain adds the way out to an error about a locked, damaged or unwritable database.
func Explain(err error) error {
	if _, done := errors.AsType[explained](err); done {
		return err
	}
	switch codeOf(err) {
	case sqlite3.ErrBusy, sqlite3.ErrLocked:
		return explained{err, "another program, such as a sqlite3 shell, has a transaction open: commit or close it, and run again"}
	case sqlite3.ErrCorrupt, sqlite3.ErrNotADB:
		return explained{err, "the file is damaged: " + moveAside}
	case sqlite3.ErrError:
		if strings.HasPrefix(err.Error(), "no such table") {
			return explained{err, "one of its tables was dropped or renamed: " + moveAside}
		}
	case sqlite3.ErrReadonly, sqlite3.ErrCantOpen, sqlite3.ErrPerm:
		return explained{err, "check that you may write to the file and to its folder"}
	case sqlite3.ErrFull, sqlite3.ErrIoErr:
		return explained{err, "check that the disk has room, and run again"}
	}
	return err
}
