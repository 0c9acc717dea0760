package sqlserver

import (
	"testing"

	"ingest/sources/internal/conformance"
)

func TestCursorWaitsForOpenTransactions(t *testing.T) {
	s := suite(t)
	d := s.New(t)
	s.OpenTransactions(t, d, d.URL)

	d.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, version rowversion)")
	stream, tx := d.Stream(t, `{"table": "t", "cursor": "version"}`), d.Begin(t, "INSERT INTO t (id) VALUES (1)")
	d.Exec(t, "INSERT INTO t (id) VALUES (2)")
	conformance.Want(t, stream.Sync(), "id", "2")
	if err := tx.Commit(); err != nil {
		t.Fatal(err)
	}
	conformance.Want(t, stream.Sync(), "id", "1")
}
