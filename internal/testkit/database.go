package testkit

import (
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
)

// DatabasePassword is the administrator's. Tests look for it in what must not hold it.
const DatabasePassword = "db-s3cret-word"

// DatabaseServer is a running server. Starting one takes seconds, so let subtests share it, each with a Database.
type DatabaseServer struct {
	driver string
	// url and dsn give a database's address as ingest and as the driver take it.
	url, dsn func(database string) string

	admin     *sql.DB
	databases atomic.Int64
}

// Database makes an empty database, and returns the administrator's URL of it and a pool of
// connections, which take several statements at once.
func (s *DatabaseServer) Database(t testing.TB) (string, *sql.DB) {
	t.Helper()
	name := fmt.Sprint("db", s.databases.Add(1))
	if _, err := s.admin.Exec("CREATE DATABASE " + name); err != nil {
		t.Fatal(err)
	}
	return s.url(name), s.open(t, name)
}

func (s *DatabaseServer) open(t testing.TB, database string) *sql.DB {
	t.Helper()
	db, err := sql.Open(s.driver, s.dsn(database))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}
