package lake

import (
	"testing"
	"time"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
)

func TestCompactionKeepsFilesSmallWhereChangingARowRewritesOne(t *testing.T) {
	db := duck.New(duck.Config{})
	defer db.Close()
	ctx, l := t.Context(), newLake(t)
	f := &feed{t: t, session: l.Session(db.Session()), head: must(l.Open(ctx, orders))}
	defer f.session.Close()
	for _, rows := range []int{300_000, 300_000, 1, 1} { // a hash takes 8 bytes
		f.change(func(table *Draft) error {
			query := sqlb.F("SELECT (hash(range) >> 1)::BIGINT AS n FROM range($1)", sqlb.Int(rows))
			columns := must(f.session.Describe(ctx, query))
			must(table.Evolve(ctx, f.session, Incoming{Columns: columns, Rows: query}))
			_, err := table.Append(ctx, f.session, query, columns, Layout{Ordered: true})
			return err
		})
	}
	for _, step := range []struct {
		hasVectors bool
		files      int
	}{{false, 3}, {true, 1}} {
		f.change(func(table *Draft) error {
			table.DeletionVectors = step.hasVectors
			_, _, err := table.CompactUntil(ctx, f.session, time.Time{}, true)
			return err
		})
		if got := f.head.Tables[Target].Files; got != step.files {
			t.Errorf("%+v: %d files", step, got)
		}
	}
}
