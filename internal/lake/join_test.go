package lake

import (
	"slices"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

func TestCompactionCopiesLargeFilesRowGroups(t *testing.T) {
	const large, usual, wider = leastGroupRows + 7, "[range] AS list", "[range] AS list, 1 AS extra"
	type batch struct {
		rows    int
		columns string
	}
	db := duck.New(duck.Config{})
	defer db.Close()
	for name, test := range map[string]struct {
		batches []batch
		// marks deletes row 5 by a deletion vector.
		marks  bool
		groups int
	}{
		"among small ones":  {batches: []batch{{2, usual}, {3, usual}, {large, usual}, {large, usual}, {4, usual}, {1, usual}}, groups: 4},
		"not a marked one":  {batches: []batch{{large, usual}, {large, usual}, {1, usual}}, marks: true, groups: 3},
		"nor an older kind": {batches: []batch{{large, usual}, {1, wider}}, groups: 1},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, l := t.Context(), newLake(t)
			f := &feed{t: t, session: l.Session(db.Session()), head: must(l.Open(ctx, orders))}
			defer f.session.Close()
			var want []int64
			for _, b := range test.batches {
				f.change(func(table *Draft) error {
					query := sqlb.F("SELECT range AS n, $1 FROM range($2, $3)", sqlb.Checked(b.columns), sqlb.Int(len(want)), sqlb.Int(len(want)+b.rows))
					columns := must(f.session.Describe(ctx, query))
					must(table.Evolve(ctx, f.session, Incoming{Columns: columns, Rows: query}))
					_, err := table.Append(ctx, f.session, query, columns, Layout{Ordered: true})
					return err
				})
				for range b.rows {
					want = append(want, int64(len(want)))
				}
			}
			if test.marks {
				want = slices.Delete(want, 5, 6)
				f.change(func(table *Draft) error {
					table.DeletionVectors = true
					_, err := table.DeleteWhere(ctx, f.session, sqlb.F("n = 5"))
					return err
				})
			}
			f.change(func(table *Draft) error {
				_, err := table.Compact(ctx, f.session)
				return err
			})
			table := must(f.head.Table(ctx, Target))
			paths := must(table.Paths(ctx, f.session, table.Files()))
			if groups := must(delta.CountGroups(paths[0])); len(paths) != 1 || groups != test.groups {
				t.Errorf("%d files, the first with %d row groups, want one with %d", len(paths), groups, test.groups)
			}
			var got []int64
			for _, row := range must(f.session.Rows(ctx, sqlb.F("SELECT n FROM read_parquet($1) WHERE list = [n]", sqlb.String(paths[0])))) {
				got = append(got, row.Int(0))
			}
			if !slices.Equal(got, want) {
				t.Errorf("the file has %d rows, want %d in the order of their arrival", len(got), len(want))
			}
		})
	}
}
