package controldb

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"strconv"
	"time"

	"github.com/mattn/go-sqlite3"
)

// Version N of the schema is every file NNN_*.sql, in name order. A released file never changes.
//
//go:embed migrations/*.sql
var migrations embed.FS

func scripts() []fs.DirEntry {
	entries, _ := migrations.ReadDir("migrations") // embedded, so it is there
	return entries
}

func versionOf(script fs.DirEntry) int {
	n, _ := strconv.Atoi(script.Name()[:3])
	return n
}

func latest() int {
	all := scripts()
	return versionOf(all[len(all)-1])
}

type querier interface {
	QueryRow(query string, args ...any) *sql.Row
}

func version(db querier) (found int, err error) {
	if err := db.QueryRow("PRAGMA user_version").Scan(&found); err != nil {
		return 0, err
	}
	if found > latest() {
		return 0, fmt.Errorf("%s has schema version %d, and this ingest knows versions up to %d; use a newer ingest",
			FileName, found, latest())
	}
	return found, nil
}

func migrate(db *sql.DB) error {
	if found, err := version(db); err != nil || found == latest() {
		return err
	}
	if err := useWAL(db); err != nil {
		return err
	}
	return Write(context.Background(), db, func(tx *sql.Tx) error {
		// Another process may have done the work while this one waited for the lock.
		found, err := version(tx)
		if err != nil || found == latest() {
			return err
		}
		for _, script := range scripts() {
			if versionOf(script) <= found {
				continue
			}
			text, _ := migrations.ReadFile("migrations/" + script.Name())
			if _, err := tx.Exec(string(text)); codeOf(err) == sqlite3.ErrError {
				return explained{err, "it has tables that ingest did not make: " + moveAside}
			} else if err != nil {
				return err
			}
		}
		if err := renewStreamsView(tx); err != nil {
			return err
		}
		_, err = tx.Exec("PRAGMA user_version = " + strconv.Itoa(latest()))
		return err
	})
}

// renewStreamsView gives streams_json every column of streams, so that a migration has only to add its own.
func renewStreamsView(tx *sql.Tx) error {
	const list = `SELECT group_concat(printf('%Q, CAST("%w" AS TEXT)', name, name), ', ') FROM pragma_table_info('streams')`
	var members string
	if err := tx.QueryRow(list).Scan(&members); err != nil {
		return err
	}
	_, err := tx.Exec(`DROP VIEW streams_json;
		CREATE VIEW streams_json AS SELECT name, json_patch('{}', json_object(` + members + `)) AS cells FROM streams`)
	return err
}

// useWAL retries by itself, because SQLite skips the busy timeout when two connections switch at once.
func useWAL(db *sql.DB) error {
	for deadline := time.Now().Add(busyTimeout); ; time.Sleep(5 * time.Millisecond) {
		_, err := db.Exec("PRAGMA journal_mode = WAL")
		if codeOf(err) != sqlite3.ErrBusy || time.Now().After(deadline) {
			return err
		}
	}
}
