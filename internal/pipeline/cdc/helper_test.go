package cdc

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/storage"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var db = duck.New(duck.Config{})

// fixture is one silver table in a lake of its own.
type fixture struct {
	partitionBy, clusterBy []string

	t    testing.TB
	dir  string
	lake *lake.Lake
	s    *lake.Session
	head *lake.Head
	tx   *lake.Tx
	// arrivals is the last Arrival given out.
	arrivals int
}

func newFixture(t testing.TB) *fixture {
	dir := t.TempDir()
	l := lake.New(storage.NewFolder(dir))
	f := &fixture{t: t, dir: dir, lake: l, s: l.Session(db.Session())}
	f.head = must(l.Open(t.Context(), lake.Name{Layer: lake.Silver, Table: "t"}))
	t.Cleanup(func() {
		if err := errors.Join(f.s.Close(), l.Close()); err != nil {
			t.Error(err)
		}
	})
	f.tx = f.head.Begin()
	return f
}

func (f *fixture) apply(batch Batch) Result {
	f.t.Helper()
	result, err := Apply(f.t.Context(), f.s, f.tx, batch)
	if err != nil {
		f.t.Fatal(err)
	}
	return result
}

func (f *fixture) commit() {
	f.head = must(f.tx.Commit(f.t.Context(), "test"))
	f.tx = f.head.Begin()
}

func (f *fixture) target() *lake.Draft { return must(f.tx.Table(f.t.Context(), lake.Target)) }

// lines runs a query, and returns its rows sorted, with | between values.
func (f *fixture) lines(query sqlb.SQL) []string {
	var lines []string
	for _, row := range must(f.s.Rows(f.t.Context(), query)) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cell.String
		}
		lines = append(lines, strings.Join(cells, "|"))
	}
	slices.Sort(lines)
	return lines
}

func (f *fixture) rows() []string { return f.lines(must(f.target().Query(f.t.Context(), f.s))) }
