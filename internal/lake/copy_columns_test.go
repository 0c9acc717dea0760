package lake

import (
	"reflect"
	"slices"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

func TestCopiedColumnsAreWhatAWriteGives(t *testing.T) {
	db := duck.New(duck.Config{})
	defer db.Close()
	ctx := t.Context()
	session := newLake(t).Session(db.Session())
	defer session.Close()
	query := sqlb.F(`SELECT 'secret' || range AS left_out, {a: [range, NULL], b: {c: 'x' || range % 7}} AS nested, range AS n,
		MAP {'k': range} AS pairs, NULL AS nothing, nullif(range % 5, 0) / 4 AS share FROM range(130000)`)
	all := must(session.Describe(ctx, query))
	wanted := schema.Schema{all[5], all[2], all[1], all[4]}
	retyped, lacking := slices.Clone(wanted), append(slices.Clone(wanted), schema.Field{Name: "later", Type: all[2].Type})
	retyped[1].Type = schema.Of(schema.Float64)
	newFeed := func() *feed { return &feed{t: t, session: session, head: must(newLake(t).Open(ctx, orders))} }
	source := newFeed()
	source.change(func(table *Draft) error {
		must(table.Evolve(ctx, session, Incoming{Columns: all, Exact: true}))
		must(table.Append(ctx, session, query, all, Layout{Ordered: true}))
		_, err := table.Evolve(ctx, session, Incoming{Columns: lacking, Exact: true})
		return err
	})
	changes := must(source.head.Since(ctx, Target, Bookmark{}, 0))
	for i, columns := range []schema.Schema{wanted, retyped, lacking} {
		newFeed().change(func(table *Draft) error {
			must(table.Evolve(ctx, session, Incoming{Columns: columns, Exact: true}))
			copies := must(table.AppendCopies(ctx, session, changes, columns))
			if (len(copies) == 1) != (i == 0) || len(table.Files()) != len(copies) {
				t.Fatalf("%v: %d copies", columns, len(copies))
			}
			if i > 0 {
				return nil
			}
			written := must(table.Append(ctx, session, query, all, Layout{Ordered: true}))
			paths := must(table.Paths(ctx, session, slices.Concat(copies, written)))
			digest := sqlb.F("sum(hash(COLUMNS(*), file_row_number))")
			read := func(path string) any {
				return must(session.Rows(ctx, sqlb.F("SELECT $1 FROM read_parquet($2)", digest, sqlb.String(path))))
			}
			if got, want := read(paths[0]), read(paths[1]); !reflect.DeepEqual(got, want) || copies[0].Stats != written[0].Stats {
				t.Errorf("the copy has %v and %s; want %v and %s", got, copies[0].Stats, want, written[0].Stats)
			}
			return nil
		})
	}
}
