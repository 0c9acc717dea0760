package flow

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

const (
	plain  = "name: u, source: in"
	first  = "id,v,seq\n1,a,1\n2,b,1\n"
	second = "id,v,seq\n2,c,3\n3,d,3\n"
	late   = "id,v,seq\n2,late,2\n"
)

func TestBatchesAddUpToTheTable(t *testing.T) {
	const values, history = "SELECT id, v FROM silver.u", "SELECT v, __START_AT, __END_AT FROM silver.u WHERE id = 2"
	for name, c := range map[string]struct {
		streams                []string
		query, want, technique string
	}{
		"append":    {[]string{plain + ", filter: id > 1"}, values, "2,b 2,c 2,late 3,d", Append},
		"dedupe":    {[]string{plain + ", dedupe_keys: id"}, values, "1,a 2,b 3,d", Append},
		"arrival":   {[]string{plain + ", cdc_keys: id"}, values, "1,a 2,late 3,d", "scd1"},
		"sequence":  {[]string{plain + ", cdc_keys: id, sequence_by: seq"}, values, "1,a 2,c 3,d", "scd1"},
		"history":   {[]string{plain + ", cdc_keys: id, sequence_by: seq, scd_type: 2"}, history, "b,1,2 c,3 late,2,3", "scd2"},
		"snapshots": {[]string{plain + ", cdc_keys: id, cdc_from: snapshots"}, values, "2,late", "scd1"},
		"a view over a named view": {
			[]string{plain, "name: Big, template: view, sql: FROM silver.U WHERE id > 1",
				"name: z, template: materialized_view, sql: 'SELECT id, count(*) AS n FROM BIG GROUP BY id'"},
			"FROM gold.z", "2,3 3,1", "aggregate",
		},
		"an aggregate in a streaming table": {
			[]string{plain, "name: z, template: streaming_table, source: silver.u, sql: SELECT count(*) AS n FROM silver.u"},
			"FROM silver.z", "5", "aggregate",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			x := newFixture(t, c.streams...)
			var report Report
			for i, text := range []string{first, second, late} {
				x.write(fmt.Sprintf("in/%d.csv", i), text)
				report = must(x.sync())
			}
			x.want(c.query, c.want)
			if report.Technique != c.technique {
				t.Errorf("the technique is %s, want %s", report.Technique, c.technique)
			}
			if idle := must(x.sync()); idle.Counts != (lake.Counts{}) {
				t.Errorf("with nothing new, it did %+v", idle.Counts)
			}
		})
	}
}

func TestABatchThatIsThrownAwayIsTakenAgain(t *testing.T) {
	x := newFixture(t, plain)
	x.write("in/a.csv", first)
	for _, f := range x.env.Graph.FlowsOf("u") {
		stepper := must(New(x.env, f))
		for _, outcome := range []error{errors.New("not committed"), nil} {
			b, _ := x.batch(f, func(b *Batch) error { return errors.Join(Step(t.Context(), x.env, f, stepper, b), outcome) })
			if b.Report.Written != 2 {
				t.Errorf("%s wrote %d rows", f.Node, b.Report.Written)
			}
		}
		must(0, stepper.Close())
	}
	x.want("SELECT id FROM silver.u", "1 2")
}

func TestAReplacedFileSwapsItsRows(t *testing.T) {
	x := newFixture(t, plain+", options: {on_change: replace}")
	x.write("in/a.csv", first)
	x.write("in/b.csv", late)
	must(x.sync())
	x.write("in/a.csv", second)
	if report := must(x.sync()); report.Technique != "swap" || report.Read != 2 {
		t.Errorf("got %+v", report)
	}
	x.want("SELECT v FROM silver.u", "c d late")
}

func TestAFlowWaitsForItsSource(t *testing.T) {
	x := newFixture(t, plain+", gold: [{name: g, sql: FROM silver.u}]", "name: out, template: sink, source: gold.g, target: out")
	for table, source := range map[string]string{"silver.u": "bronze.u", "gold.g": "silver.u", "sink.out": "gold.g"} {
		if _, err := x.run(x.flow(table)); !errors.Is(err, Waiting{source}) {
			t.Errorf("%s: got %v", table, err)
		}
	}
}

func TestProbeForetellsWhatStopsASync(t *testing.T) {
	for edit, stops := range map[string]bool{
		"filter: id > 2": false, "columns: ['*', 1 AS one]": false, "columns: [id, seq]": true, "dedupe_keys: id": true,
	} {
		x := newFixture(t, plain)
		x.write("in/a.csv", first)
		must(x.sync())
		x.write("in/b.csv", second)
		x.define(plain + ", " + edit)
		foretold := must(Probe(t.Context(), x.env)).Outdated[x.flow("silver.u")] != nil
		_, err := x.sync()
		_, stopped := errors.AsType[*pipeline.Outdated](err)
		if foretold != stops || stopped != stops || err != nil && !stopped {
			t.Errorf("%s: foretold %v, and sync gave %v", edit, foretold, err)
		}
	}
}

func TestAQuarantinedRowMovesOnce(t *testing.T) {
	x := newFixture(t, plain+", expectations: [{name: r, expr: id = 1, action: quarantine}]")
	x.write("in/a.csv", first)
	x.write("in/b.csv", second)
	must(x.sync())
	x.define(plain + ", expectations: [{name: r, expr: id < 3, action: quarantine}]")
	f := x.flow("silver.u")
	must(x.batch(f, func(b *Batch) error { return Discard(t.Context(), x.env, f, b, Choice{Where: "v = 'b'"}) }))
	for range 2 {
		must(x.batch(f, func(b *Batch) error { return Replay(t.Context(), x.env, f, b, Choice{Rule: "r"}) }))
	}
	x.want("SELECT v FROM silver.u", "a c")
	x.want("SELECT v FROM quarantine.u", "d")
	totals := must(x.env.Head(t.Context(), f.Node)).Flows[f.ID()].Totals
	if totals != (lake.Counts{Read: 4, Written: 2, Dropped: 1, Quarantined: 1}) {
		t.Errorf("the totals are %+v", totals)
	}
}

func TestARebuildThatLacksRowsIsALoss(t *testing.T) {
	x := newFixture(t, plain)
	x.write("in/a.csv", first)
	x.write("in/b.csv", late)
	must(x.sync())
	f := x.flow("bronze.u")
	rebuild := func(b *Batch) error {
		stepper := must(New(x.env, f))
		defer stepper.Close()
		must(0, errors.Join(b.Tx.Reset(t.Context()), Step(t.Context(), x.env, f, stepper, b)))
		return Rebuilding{Env: x.env, Flow: f, Stepper: stepper, Asked: true}.Check(t.Context(), b.Tx)
	}
	must(x.batch(f, rebuild))
	must(0, os.Remove(filepath.Join(x.env.Dir, "in/b.csv")))
	_, err := x.batch(f, rebuild)
	if loss, _ := errors.AsType[Loss](err); !strings.HasPrefix(loss.What, "1 of its 3 rows") {
		t.Errorf("got %v", err)
	}
}

func TestASinkGetsEachRowOnce(t *testing.T) {
	x := newFixture(t, plain, "name: z, template: sink, source: silver.u, target: out, format: csv, columns: [v], filter: id > 1")
	for i, text := range []string{first, second} {
		x.write(fmt.Sprintf("in/%d.csv", i), text)
		must(x.sync())
		must(x.sync())
	}
	var lines []string
	for _, file := range must(filepath.Glob(filepath.Join(x.env.Dir, "out/*.csv"))) {
		lines = append(lines, strings.Fields(string(must(os.ReadFile(file))))...)
	}
	if !slices.Equal(lines, []string{"v", "b", "v", "c", "d"}) {
		t.Errorf("the files hold %v", lines)
	}
}
