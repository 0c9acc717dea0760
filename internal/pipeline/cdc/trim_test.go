package cdc

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"ingest/internal/engine/sqlb"
)

// With events expiring between batches, the table is still the model's, given the events that were not too late.
func TestTrimmingChangesNoRow(t *testing.T) {
	const sample = 7
	for n, o := range everyCombination() {
		if o.dedupe || (n+int(*seedFlag))%sample != 0 {
			continue
		}
		t.Run(fmt.Sprintf("%+v", o), func(t *testing.T) {
			t.Parallel()
			tr := &trial{fixture: newFixture(t), model: model{options: o}, random: rand.New(rand.NewPCG(*seedFlag, uint64(n)))}
			late := map[int]bool{}
			for number := range 4 {
				batch := tr.changes
				if o.feed == "snapshots" {
					batch, tr.quarantined = tr.snapshotBatch, nil
				}
				result, err := Apply(t.Context(), tr.s, tr.tx, batch(number))
				if errors.Is(err, errLateSnapshot) {
					return
				}
				if must(result, err).Late.Count > 0 {
					for _, row := range must(tr.s.Rows(t.Context(), result.Late.Rows)) {
						late[int(row.Int(0))] = true
					}
				}
				applied := model{options: o, snapshots: tr.snapshots}
				for i, e := range tr.events {
					if !late[i+1] {
						applied.events = append(applied.events, e)
					}
				}
				if got, want := tr.rows(), applied.table(); !slices.Equal(got, want) {
					t.Fatalf("seed %d, batch %d:\n got %v\nwant %v\nevents %v\nlate %v", *seedFlag, number, got, want, tr.events, late)
				}
				if tr.commit(); tr.head.Tables[Events].Rows > 0 {
					must(Trim(t.Context(), tr.s, tr.tx, o.row(), sqlb.F("$1 <= $2", arrival, sqlb.Int(tr.arrivals-tr.random.IntN(10)))))
					tr.commit()
				}
			}
		})
	}
}

func TestTrimmingLeavesAKeyAtMostTwoEvents(t *testing.T) {
	for scd := 1; scd <= 2; scd++ {
		o := options{scd: scd, sequenceParts: 1, feed: "changes"}
		f := newFixture(t)
		var rows []arrived
		for n := 1; n <= 90; n++ {
			rows = append(rows, arrived{event: event{key: n % 3, seq: n, op: Upsert, values: [2]int{1 + n/20, 1}}, arrival: n})
		}
		f.apply(Batch{Spec: o.row(), Columns: testColumns, Rows: o.selectRows(rows, false)})
		f.commit()
		if expired := must(Trim(t.Context(), f.s, f.tx, o.row(), sqlb.F("TRUE"))); expired != int64(90-3*scd) {
			t.Errorf("in SCD %d, %d of 90 events expired", scd, expired)
		}
	}
}
