package lake

import (
	"slices"
	"strings"
	"testing"
	"time"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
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

func TestAChangeOfTypeKeepsFilesSmall(t *testing.T) {
	db := duck.New(duck.Config{})
	defer db.Close()
	ctx, l := t.Context(), newLake(t)
	f := &feed{t: t, session: l.Session(db.Session()), head: must(l.Open(ctx, orders))}
	defer f.session.Close()
	for _, kind := range []string{"INTEGER", "INTEGER", "BIGINT"} {
		f.change(func(table *Draft) error {
			query := sqlb.Checked("SELECT (hash(range) >> 1)::BIGINT AS n, 1::" + kind + " AS v FROM range(300000)")
			columns := must(f.session.Describe(ctx, query))
			must(table.Evolve(ctx, f.session, Incoming{Columns: columns, Rows: query}))
			_, err := table.Append(ctx, f.session, query, columns, Layout{Ordered: true})
			return err
		})
	}
	if got := f.head.Tables[Target]; got.Files != 3 || got.Rows != 900_000 {
		t.Errorf("%d rows in %d files", got.Rows, got.Files)
	}
}

func TestDeleteMarksOrRewritesAndKeepsTheOrder(t *testing.T) {
	db := duck.New(duck.Config{})
	defer db.Close()
	ctx, l := t.Context(), newLake(t)
	f := &feed{t: t, session: l.Session(db.Session()), head: must(l.Open(ctx, orders))}
	defer f.session.Close()
	f.append(6)
	f.append(6)
	for _, step := range []struct {
		hasVectors      bool
		condition, want string
		marked          int
	}{
		{true, "n IN (1, 7)", "0 2 3 4 5 6 8 9 10 11", 2},
		{true, "n IN (1, 2, 9)", "0 3 4 5 6 8 10 11", 2},
		{false, "n IN (8, 11)", "0 3 4 5 6 10", 1},
		{false, "n BETWEEN 3 AND 4", "0 5 6 10", 0},
	} {
		f.change(func(table *Draft) error {
			table.DeletionVectors = step.hasVectors
			_, err := table.RetractWhere(ctx, f.session, sqlb.Checked(step.condition))
			return err
		})
		table := must(f.head.Table(ctx, Target))
		var left []string
		for _, row := range must(f.session.Rows(ctx, sqlb.Select(must(table.QueryFiles(ctx, f.session, table.Files(), Read{})), sqlb.F("n")))) {
			left = append(left, row[0].String)
		}
		marked := slices.DeleteFunc(table.Files(), func(file delta.File) bool { return !isMarked(file) })
		if got := strings.Join(left, " "); got != step.want || len(marked) != step.marked {
			t.Errorf("%+v: %s, with %d marked files", step, got, len(marked))
		}
	}
}
