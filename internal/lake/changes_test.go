package lake

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// feed appends the numbers 0, 1, 2, … to a table whose columns change as it goes.
type feed struct {
	t       *testing.T
	session *Session
	head    *Head
	rows    int
}

func (f *feed) change(do func(*Draft) error) {
	tx := f.head.Begin()
	if err := do(must(tx.Table(f.t.Context(), Target))); err != nil {
		f.t.Fatal(err)
	}
	f.head = must(tx.Commit(f.t.Context(), "TEST"))
}

func (f *feed) append(count int) {
	shapes := []string{"NULL AS s", "{'a': NULL} AS s", "{'a': 1, 'b': [NULL]} AS s", "{'a': 1.5::DOUBLE, 'b': [{'c': 'x'}]} AS s, 1 AS extra"}
	query := sqlb.Checked(fmt.Sprintf("SELECT range AS n, %s FROM range(%d, %d)", shapes[min(f.rows/60, len(shapes)-1)], f.rows, f.rows+count))
	ctx := f.t.Context()
	columns := must(f.session.Describe(ctx, query))
	f.change(func(table *Draft) error {
		must(table.Evolve(ctx, f.session, Incoming{Columns: columns, Rows: query}))
		_, err := table.Append(ctx, f.session, query, columns, Layout{Ordered: true})
		return err
	})
	f.rows += count
}

// follower checks that it gets each number once, in order.
type follower struct {
	at   Bookmark
	rows int64
}

func (r *follower) read(f *feed, maxRows int64) {
	ctx := f.t.Context()
	changes := must(f.head.Since(ctx, Target, r.at, maxRows))
	if !changes.AppendOnly() {
		f.t.Fatalf("after %+v, rows seem to have been removed", r.at)
	}
	rows := must(changes.Inserts(ctx, f.session, Read{Ordinal: "place", First: r.rows}))
	for _, row := range must(f.session.Rows(ctx, sqlb.F("SELECT n, place, s FROM ($1) ORDER BY place", rows))) {
		if row.Int(0) != r.rows || row.Int(1) != r.rows {
			f.t.Fatalf("after %+v, row %d is %v", r.at, r.rows, row)
		}
		r.rows++
	}
	r.at = changes.Next
}

func TestFollowersGetEachRowOnceThroughCompactionAndVacuum(t *testing.T) {
	ctx, l, random := t.Context(), newLake(t), rand.New(rand.NewPCG(3, 4))
	db := duck.New(duck.Config{})
	defer db.Close()
	f := &feed{t: t, session: l.Session(db.Session()), head: must(l.Open(ctx, orders))}
	defer f.session.Close()
	for range 3 {
		f.append(2)
	}
	// The first keeps up, the second stops in the middle of its first version, and the third comes late.
	followers := []*follower{{}, {}, {}}
	followers[1].read(f, 1)
	maintain := func() Vacuumed {
		f.change(func(table *Draft) error { _, err := table.Compact(ctx, f.session); return err })
		bookmarks := []Bookmark{followers[0].at, followers[1].at, followers[2].at}
		return must(f.head.Vacuum(ctx, 0, map[string][]Bookmark{f.head.InputKey(Target): bookmarks}))
	}
	for round := range 220 {
		f.append(1 + random.IntN(2))
		if random.IntN(8) == 0 {
			followers[0].read(f, random.Int64N(30))
		}
		if round > 150 && random.IntN(10) == 0 {
			followers[2].read(f, 1)
		}
		if random.IntN(20) == 0 {
			maintain()
		}
	}
	for i, r := range followers {
		for f.head.Changed(Target, r.at) {
			r.read(f, 50)
		}
		r.read(f, 0)
		if r.rows != int64(f.rows) {
			t.Errorf("follower %d got %d of %d rows", i, r.rows, f.rows)
		}
	}
	if vacuumed := maintain(); vacuumed.Files == 0 || vacuumed.LogEntries == 0 {
		t.Errorf("with every follower up to date, vacuum took %+v", vacuumed)
	}
	f.head = must(New(l.store).Open(ctx, orders))
	var fresh follower
	fresh.read(f, 0)
	if fresh.rows != int64(f.rows) {
		t.Errorf("after vacuum the table has %d of %d rows", fresh.rows, f.rows)
	}
	if names := must(f.head.Table(ctx, Target)).Schema.Names(); !slices.Equal(names, []string{"n", "s", "extra"}) {
		t.Errorf("the columns are %v", names)
	}
}

func TestAChangeOfTypeKeepsEveryValue(t *testing.T) {
	db := duck.New(duck.Config{})
	defer db.Close()
	for _, c := range []struct{ stored, incoming, want string }{
		{"7::BIGINT", "1.5::DOUBLE", "7.0"},
		{"9007199254740993", "1.5::DOUBLE", ""},
		{"'007'", "7", ""},
		{"1.25::DOUBLE", "1.5::DECIMAL(4,1)", "1.25"},
		{"[{'a': 9007199254740993}]", "[{'a': 0.5::DOUBLE}]", ""},
		{"{'a': 1, 'b': 'x'}", "{'b': 'y'}", "{'a': 1, 'b': x}"},
		{"MAP {'k': {'a': 1}}", "MAP {'k': {'b': 'x'}}", "{k={'a': 1, 'b': NULL}}"},
		{"MAP {'k': NULL}", "MAP {'k': [1]}", "{k=NULL}"},
		{"TIMESTAMPTZ '2026-01-02 03:04:05+00'", "DATE '2026-01-02'", "2026-01-02 03:04:05+00"},
	} {
		t.Run(c.stored+" then "+c.incoming, func(t *testing.T) {
			ctx, l := t.Context(), newLake(t)
			session := l.Session(db.Session())
			defer session.Close()
			table := must(must(l.Open(ctx, orders)).Begin().Table(ctx, Target))
			evolve := func(value string) (sqlb.SQL, schema.Schema, error) {
				query := sqlb.Checked("SELECT " + value + " AS v")
				columns := must(session.Describe(ctx, query))
				_, err := table.Evolve(ctx, session, Incoming{Columns: columns, Rows: query, Exact: true})
				return query, columns, err
			}
			query, columns, _ := evolve(c.stored)
			must(table.Append(ctx, session, query, columns, Layout{}))
			// No wanted value means that no type holds both.
			if _, _, err := evolve(c.incoming); (err != nil) != (c.want == "") {
				t.Fatalf("got the error %v, want the value %q", err, c.want)
			} else if got := must(session.Rows(ctx, must(table.Query(ctx, session))))[0][0].String; err == nil && got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
