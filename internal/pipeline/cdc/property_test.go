package cdc

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

var seedFlag = flag.Uint64("seed", 1, "seed of the property test")

const keyCount = 18

type options struct {
	scd, sequenceParts int
	// feed is changes, truncates or snapshots.
	feed string
	// tracked is "", "listed" or "excepted"; the last two track only the first value.
	tracked              string
	ignoreNulls, leftOut bool
	// dedupe keeps the first event of each key and sequence.
	dedupe bool
	// filter makes some rows leave.
	filter bool
}

func everyCombination() []options {
	var all []options
	for _, history := range []options{{scd: 1}, {scd: 2}, {scd: 2, tracked: "listed"}, {scd: 2, tracked: "excepted"}} {
		for _, feed := range []string{"changes", "truncates", "snapshots"} {
			all = append(all, options{scd: history.scd, tracked: history.tracked, feed: feed,
				sequenceParts: 1, dedupe: true, filter: history.scd == 2})
			for n := range 12 {
				o := history
				o.feed, o.sequenceParts, o.ignoreNulls, o.leftOut = feed, n%3, n/3%2 == 1, n/6 == 1
				o.filter = (n+len(all))%4 < 2
				if !o.leftOut || feed != "snapshots" { // only a change log leaves values out
					all = append(all, o)
				}
			}
		}
	}
	return all
}

func (o options) row() Spec {
	row := Spec{
		Keys: []string{"K1", "k2"}, SequenceBy: []string{"s1", "s2"}[:o.sequenceParts], History: o.scd == 2,
		IgnoreNullUpdates: o.ignoreNulls, ExceptColumns: []string{"s1", "s2", "note"},
	}
	if o.feed == "truncates" {
		row.ApplyAsTruncates = "op = 'truncate'"
	}
	if o.dedupe {
		row.DedupeKeys = []string{"k1", "k2", "s1"}
	}
	switch o.tracked {
	case "listed":
		row.TrackHistoryColumns = []string{"a"}
	case "excepted":
		row.TrackHistoryExceptColumns = []string{"B"}
	}
	return row
}

var (
	testColumns = schema.Schema{
		{Name: "k1", Type: bigint}, {Name: "k2", Type: varchar}, {Name: "a", Type: bigint}, {Name: "b", Type: varchar},
		{Name: "s1", Type: bigint}, {Name: "s2", Type: bigint}, {Name: "note", Type: bigint},
	}
	testMeta    = schema.Schema{{Name: schema.ChangeUnchanged, Type: schema.ListOf(varchar), Meta: true}}
	testHelpers = schema.Schema{
		{Name: Op, Type: varchar}, {Name: Arrival, Type: bigint},
		{Name: SnapshotID, Type: varchar}, timeOrder, {Name: Unsure, Type: schema.Of(schema.Bool)},
	}
)

// values selects rows of literals as typed columns.
func values(columns schema.Schema, rows [][]sqlb.SQL) sqlb.SQL {
	if len(rows) == 0 {
		return sqlb.Empty(columns)
	}
	typed := sqlb.Each(columns, func(f schema.Field) sqlb.SQL { return sqlb.As(sqlb.Cast(sqlb.Ident(f.Name), f.Type), f.Name) })
	listed := sqlb.Each(rows, func(row []sqlb.SQL) sqlb.SQL { return sqlb.F("($1)", sqlb.List(row...)) })
	return sqlb.F("SELECT $1 FROM (VALUES $2) AS listed($3)", sqlb.List(typed...), sqlb.List(listed...), names(columns))
}

func (o options) selectRows(rows []arrived, withheld bool) sqlb.SQL {
	null := sqlb.F("NULL")
	var literals [][]sqlb.SQL
	for _, e := range rows {
		k1, k2, a, b, s1, s2, leftOut := null, null, null, null, sqlb.Int(e.seq), null, null
		if e.op != Truncate {
			k1, k2 = sqlb.Int(e.key/3), sqlb.String(fmt.Sprint("k", e.key%3))
		}
		if e.values[0] != 0 {
			a = sqlb.Int(e.values[0])
		}
		if e.values[1] != 0 {
			b = sqlb.String(text("v", e.values[1]))
		}
		switch o.sequenceParts {
		case 0:
			s1 = null
		case 2:
			s1, s2 = sqlb.Int(e.seq/4), sqlb.Int(e.seq%4)
		}
		if listed := map[[2]bool][]string{{true, false}: {"A"}, {false, true}: {"b"}, {true, true}: {"a", "b"}}[e.leftOut]; listed != nil {
			leftOut = sqlb.Array(sqlb.Each(listed, sqlb.String)...)
		}
		if e.withheld == withheld {
			literals = append(literals, []sqlb.SQL{
				k1, k2, a, b, s1, s2, sqlb.Int(e.note), leftOut, sqlb.String(e.op), sqlb.Int(e.arrival),
				sqlb.Int(e.snapshot), sqlb.Time(time.Unix(int64(e.seq), 0)), sqlb.F("FALSE"),
			})
		}
	}
	return values(slices.Concat(testColumns, testMeta, testHelpers), literals)
}

// trial feeds random batches to a table and to the model.
type trial struct {
	*fixture
	model
	random *rand.Rand
	seen   map[[2]int]bool
	// quarantined are withheld rows of snapshots, which may be replayed.
	quarantined []arrived
	// committed are the table's rows as its change feed tells them.
	committed []string
	bookmark  lake.Bookmark
}

// admit reports whether an event gets past dedupe_keys.
func (tr *trial) admit(e event) bool {
	if !tr.dedupe || e.op == Truncate {
		return true
	}
	first := !tr.seen[[2]int{e.key, e.seq}]
	tr.seen[[2]int{e.key, e.seq}] = true
	return first
}

// fails reports whether the next row fails the filter.
func (tr *trial) fails() bool { return tr.filter && tr.random.IntN(5) == 0 }

func (tr *trial) selectLeft(left []arrived) sqlb.SQL {
	if len(left) == 0 {
		return sqlb.SQL{}
	}
	return tr.selectRows(left, false)
}

func (tr *trial) randomEvent(key, seq int) event {
	e := event{key: key, seq: seq, op: Upsert, values: [2]int{tr.random.IntN(3), tr.random.IntN(3)}}
	for i := range e.leftOut {
		e.leftOut[i] = tr.leftOut && tr.random.IntN(4) == 0
		if e.leftOut[i] {
			e.values[i] = 0
		}
	}
	return e
}

// randomSequence mostly moves on from batch to batch, so that keys are both on time and late.
func (tr *trial) randomSequence(batch, lateOneIn int) int {
	if tr.random.IntN(lateOneIn) == 0 {
		return 1 + tr.random.IntN(8*batch+12)
	}
	return 1 + 8*batch + tr.random.IntN(8)
}

func (tr *trial) changes(number int) Batch {
	var rows, left []arrived
	lateOneIn := []int{1, 8, 1000}[tr.random.IntN(3)]
	for range []int{0, 3, 20, 45, 45}[tr.random.IntN(5)] {
		e := tr.randomEvent(tr.random.IntN(keyCount), tr.randomSequence(number, lateOneIn))
		switch chance := tr.random.IntN(100); {
		case chance < 15:
			e.op = Delete
		case chance < 18 && tr.feed == "truncates":
			e.op = Truncate
		case chance >= 80 && lateOneIn < 1000 && len(tr.events) > 0:
			e = tr.events[tr.random.IntN(len(tr.events))]
			if chance >= 97 {
				e.note++
			} else if chance >= 93 {
				e = tr.randomEvent(e.key, e.seq)
			}
		}
		tr.arrivals++
		if tr.sequenceParts == 0 {
			e.seq = tr.arrivals
		}
		if e.op == Upsert && tr.fails() {
			gone := event{key: e.key, seq: e.seq, op: Leave, note: e.note}
			left = append(left, arrived{event: gone, arrival: tr.arrivals})
			gone.op = Delete
			tr.events = append(tr.events, gone)
			continue
		}
		rows = append(rows, arrived{event: e, arrival: tr.arrivals})
		if tr.admit(e) {
			tr.events = append(tr.events, e)
		}
	}
	batch := Batch{Spec: tr.row(), Columns: testColumns, Rows: tr.selectRows(rows, false), Left: tr.selectLeft(left)}
	if tr.leftOut {
		batch.Meta = testMeta
	}
	return batch
}

func (tr *trial) randomSnapshot(number int) (snapshot, []arrived) {
	s := snapshot{id: len(tr.snapshots), seq: tr.randomSequence(number, 4), partial: tr.random.IntN(8) == 0}
	if len(tr.snapshots) > 0 && tr.random.IntN(5) == 0 {
		s.seq = tr.snapshots[tr.random.IntN(len(tr.snapshots))].seq
	}
	if tr.sequenceParts == 0 && tr.random.IntN(8) == 0 {
		return s, nil
	}
	var rows []arrived
	for key := range keyCount {
		if key > 0 && tr.random.IntN(4) == 0 {
			continue
		}
		tr.arrivals++
		row := arrived{event: tr.randomEvent(key, s.seq), arrival: tr.arrivals, snapshot: s.id, withheld: tr.random.IntN(8) == 0}
		if tr.fails() {
			row.event, row.withheld = event{key: key, seq: s.seq, op: Leave}, false
			rows, s.filtered = append(rows, row), append(s.filtered, key)
			continue
		}
		rows = append(rows, row)
		if row.withheld {
			tr.quarantined = append(tr.quarantined, row)
		}
		if row.withheld || !tr.admit(row.event) {
			s.withheld = append(s.withheld, key)
		} else {
			s.rows = append(s.rows, row.event)
		}
	}
	return s, rows
}

func (tr *trial) snapshotBatch(number int) Batch {
	batch := Batch{Spec: tr.row(), Columns: testColumns, Snapshots: &Snapshots{LastArrival: int64(tr.arrivals)}}
	var rows []arrived
	batch.Snapshots.Replay = len(tr.quarantined) > 0 && tr.random.IntN(5) == 0
	if batch.Snapshots.Replay {
		rows, tr.quarantined = tr.quarantined, nil
		for _, row := range rows {
			if tr.admit(row.event) {
				tr.snapshots[row.snapshot].rows = append(tr.snapshots[row.snapshot].rows, row.event)
			}
		}
		batch.Rows = tr.selectRows(rows, true)
		return batch
	}
	var listed [][]sqlb.SQL
	for range 1 + tr.random.IntN(2) {
		s, more := tr.randomSnapshot(number)
		tr.snapshots, rows = append(tr.snapshots, s), append(rows, more...)
		listed = append(listed, []sqlb.SQL{sqlb.Int(s.id), sqlb.Time(time.Unix(int64(s.seq), 0)),
			sqlb.String(fmt.Sprint(s.partial)), sqlb.Int(s.id)})
	}
	leaves := func(row arrived) bool { return row.op == Leave }
	batch.Left = tr.selectLeft(slices.DeleteFunc(slices.Clone(rows), func(row arrived) bool { return !leaves(row) }))
	rows = slices.DeleteFunc(rows, leaves)
	batch.Rows, batch.Snapshots.Withheld = tr.selectRows(rows, false), tr.selectRows(rows, true)
	batch.Snapshots.Listed = values(slices.Concat(testHelpers[2:], schema.Schema{{Name: Place, Type: bigint}}), listed)
	return batch
}

// checkFeed plays the last commit's change feed, and checks that it names no row that stayed the same.
func (tr *trial) checkFeed(minimal bool) {
	t := tr.t
	changes := must(tr.head.Since(t.Context(), lake.Target, tr.bookmark, 0))
	tr.bookmark = changes.Next
	var gone, come []string
	images := 0
	for _, line := range tr.lines(must(changes.Query(t.Context(), tr.s, lake.Read{}))) {
		cells := strings.Split(line, "|")
		row, change := strings.Join(cells[:len(cells)-2], "|"), cells[len(cells)-2]
		if change == delta.Insert || change == delta.UpdatePostimage {
			come = append(come, row)
		} else {
			gone = append(gone, row)
		}
		images += map[string]int{delta.UpdatePreimage: 1, delta.UpdatePostimage: -1}[change]
	}
	tr.committed = append(tr.committed, come...)
	for _, row := range gone {
		i := slices.Index(tr.committed, row)
		if i < 0 || minimal && slices.Contains(come, row) {
			t.Fatalf("the feed removes %s, which the table lacked or still has", row)
		}
		tr.committed = slices.Delete(tr.committed, i, i+1)
	}
	slices.Sort(tr.committed)
	if images != 0 || !slices.Equal(tr.committed, tr.table()) {
		t.Fatalf("the feed gives\n%v\nwith %d unpaired images; want\n%v", tr.committed, images, tr.table())
	}
}

func TestAnyOrderGivesTheModelsTable(t *testing.T) {
	for n, o := range everyCombination() {
		t.Run(fmt.Sprintf("%+v", o), func(t *testing.T) {
			t.Parallel()
			tr := &trial{fixture: newFixture(t), model: model{options: o}, seen: map[[2]int]bool{},
				random: rand.New(rand.NewPCG(*seedFlag, uint64(n)))}
			const batches = 4
			for number, uncommitted := 0, 1; number < batches; number, uncommitted = number+1, uncommitted+1 {
				// Half of the trials have deletion vectors, but for one batch in four.
				if err := tr.tx.UseVectors(t.Context(), tr.s, n%2 == 0 && tr.random.IntN(4) > 0); err != nil {
					t.Fatal(err)
				}
				if o.feed == "snapshots" {
					tr.apply(tr.snapshotBatch(number))
				} else {
					tr.apply(tr.changes(number))
				}
				if got, want := tr.rows(), tr.table(); !slices.Equal(got, want) {
					t.Fatalf("seed %d, batch %d:\n got %v\nwant %v\nevents %v\nsnapshots %v", *seedFlag, number, got, want, tr.events, tr.snapshots)
				}
				if number == batches-1 || tr.random.IntN(4) > 0 {
					tr.commit()
					tr.checkFeed(uncommitted == 1)
					uncommitted = 0
				}
			}
			tr.checkNoOverlap()
		})
	}
}

// checkNoOverlap does not trust the model: each version must end, and no later than the next begins.
func (tr *trial) checkNoOverlap() {
	check := sqlb.F("SELECT k1, k2 FROM ($1) GROUP BY ALL HAVING count(*) > 1", must(tr.target().Query(tr.t.Context(), tr.s)))
	if tr.scd == 2 {
		check = sqlb.F(`FROM ($1) WINDOW w AS (PARTITION BY k1, k2 ORDER BY __START_AT) QUALIFY __END_AT <= __START_AT
			OR lead(__START_AT) OVER w IS NOT NULL AND (__END_AT IS NULL OR __END_AT > lead(__START_AT) OVER w)`,
			must(tr.target().Query(tr.t.Context(), tr.s)))
	}
	if wrong := tr.lines(check); len(wrong) > 0 {
		tr.t.Errorf("versions overlap: %v", wrong)
	}
}
