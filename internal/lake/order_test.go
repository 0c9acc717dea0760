package lake

import (
	"math/rand/v2"
	"slices"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
)

func TestLayoutsKeepTheOrderOfArrival(t *testing.T) {
	db := duck.New(duck.Config{})
	defer db.Close()
	for name, partitionBy := range map[string][]string{"clustered later": nil, "partitioned": {"part"}} {
		t.Run(name, func(t *testing.T) {
			ctx, l, random := t.Context(), newLake(t), rand.New(rand.NewPCG(5, 6))
			f := &feed{t: t, session: l.Session(db.Session()), head: must(l.Open(ctx, orders))}
			defer f.session.Close()
			var want []int64
			for round := range 16 {
				f.change(func(table *Draft) (err error) {
					switch chance := random.IntN(6); {
					case round > 3 && chance == 0:
						_, err = table.Compact(ctx, f.session)
					case round > 3 && chance == 1:
						want = slices.DeleteFunc(want, func(n int64) bool { return n%7 == int64(round%7) })
						_, err = table.DeleteWhere(ctx, f.session, sqlb.F("n % 7 = $1", sqlb.Int(round%7)))
					default:
						query := sqlb.F("SELECT range AS n, range % 3 AS part, -range AS back FROM range($1, $2)", sqlb.Int(f.rows), sqlb.Int(f.rows+5))
						columns, layout := must(f.session.Describe(ctx, query)), Layout{Ordered: true}
						if round > 1 {
							layout.ClusterBy = []string{"back"}
						}
						for end := f.rows + 5; f.rows < end; f.rows++ {
							want = append(want, int64(f.rows))
						}
						must(table.Evolve(ctx, f.session, Incoming{Columns: columns, Rows: query, PartitionBy: partitionBy}))
						_, err = table.Append(ctx, f.session, query, columns, layout)
					}
					return err
				})
				if got := f.readInPieces(1 + random.Int64N(20)); !slices.Equal(got, want) {
					t.Fatalf("round %d: got %v, want %v", round, got, want)
				}
			}
		})
	}
}

// readInPieces returns the table's numbers by their ordinals, which must have no gaps.
func (f *feed) readInPieces(maxRows int64) (got []int64) {
	ctx := f.t.Context()
	for at := (Bookmark{}); f.head.Changed(Target, at); {
		changes := must(f.head.Since(ctx, Target, at, maxRows))
		rows := must(changes.Inserts(ctx, f.session, Read{Ordinal: "place", First: int64(len(got))}))
		for _, row := range must(f.session.Rows(ctx, sqlb.F("SELECT n, place FROM ($1) ORDER BY place", rows))) {
			if row.Int(1) != int64(len(got)) {
				f.t.Fatalf("row %d has the ordinal %d", len(got), row.Int(1))
			}
			got = append(got, row.Int(0))
		}
		at = changes.Next
	}
	return got
}
