package pipeline

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"ingest/controltable"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/refresh"
	"ingest/internal/pipeline/rules"
)

var parser = sqlparse.New(duck.New(duck.Config{}))

// build returns the graph of some streams, each a YAML map without its braces.
func build(t *testing.T, streams ...string) *Graph {
	t.Helper()
	dir, yaml := t.TempDir(), "streams:\n- {"+strings.Join(streams, "}\n- {")+"}\n"
	if err := os.WriteFile(filepath.Join(dir, "metadata.yaml"), []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	outcome, err := controltable.Preview(t.Context(), dir, controltable.Proposal{})
	if err != nil || !outcome.OK() {
		t.Fatal(err, outcome)
	}
	return Builder{Dir: dir, Parser: parser, Secrets: secret.New(dir)}.Build(t.Context(), outcome.After)
}

// writerOf returns the first flow of a table, view or sink, which must be valid.
func writerOf(t *testing.T, g *Graph, name string) *Flow {
	t.Helper()
	table, ok := g.Find(name)
	if !ok || len(g.Problems()) > 0 {
		t.Fatalf("looking for %s among %v: %v", name, g.TableNames(), g.Problems())
	}
	return table.Node.Flows[0]
}

const raw = "name: raw, template: raw, source: in"

func TestEachKindOfFlowGetsItsSpec(t *testing.T) {
	g := build(t,
		"name: u, source: in, format: debezium, schema: {id: int}, filter: a, max_rejected: 0.5, expectations: [{name: r, expr: b}], "+
			"cdc_keys: id, sequence_by: [s, t], scd_type: 2, apply_as_deletes: d, track_history_columns: c, ignore_null_updates: true",
		"name: files, template: raw, source: more, options: {on_change: replace}",
		"name: log, source: silver.u, options: {on_change: changes}, dedupe_keys: k, columns: [x]",
		"name: total, template: materialized_view, sql: FROM silver.u, refresh: full, partition_by: p",
		"name: sums, template: streaming_table, source: bronze.files, sql: SELECT sum(n) AS n FROM bronze.files",
		"name: out, template: sink, source: silver.u, target: out, filter: f, cdc_keys: id",
		"name: named, template: view, sql: FROM silver.u")
	for table, want := range map[string]any{
		"bronze.u": &Load{
			Format: "debezium", Hints: map[string]string{"id": "int"}, Evolution: "evolve", Keys: []string{"id"}, IsChangeLog: true,
		},
		"bronze.files": &Load{Evolution: "evolve", ReplacesFiles: true},
		"silver.u": &Refine{
			Rules: rules.Spec{Filter: "a", MaxRejected: new(0.5), Expectations: []rules.Expectation{{Name: "r", Expr: "b", Action: "warn"}}},
			Merge: cdc.Spec{
				Keys: []string{"id"}, SequenceBy: []string{"s", "t"}, History: true, ApplyAsDeletes: "d",
				TrackHistoryColumns: []string{"c"}, IgnoreNullUpdates: true,
			},
			RefineOptions: RefineOptions{OnChange: FailOnChange},
		},
		"silver.log": &Refine{
			Rules: rules.Spec{Columns: []string{"x"}}, Merge: cdc.Spec{DedupeKeys: []string{"k"}},
			RefineOptions: RefineOptions{OnChange: ReadChanges},
		},
		"gold.total":  &refresh.Spec{SQL: "FROM silver.u", Demand: refresh.Full, PartitionBy: []string{"p"}},
		"silver.sums": &refresh.Spec{SQL: "SELECT sum(n) AS n FROM bronze.files", Alias: "files"},
		"sink.out":    &Deliver{Rules: rules.Spec{Filter: "f"}, Keys: []string{"id"}},
		"named":       nil,
	} {
		f := writerOf(t, g, table)
		var set []any
		for _, spec := range []any{f.Load, f.Refine, f.Materialize, f.Deliver} {
			if !reflect.ValueOf(spec).IsNil() {
				set = append(set, spec)
			}
		}
		if want == nil && len(set) > 0 || want != nil && (len(set) != 1 || !reflect.DeepEqual(set[0], want)) {
			t.Errorf("%s:\n got %+v\nwant %+v", table, set, want)
		}
	}
}

func TestAKeyedTableThatIsReadWholeHoldsSnapshots(t *testing.T) {
	const table = "name: u, source: 'sqlite://a.db', options: {table: t}, cdc_keys: id"
	for stream, want := range map[string]bool{table: true, table + ", sequence_by: s": false, "name: u, source: in, cdc_keys: id": false} {
		if got := writerOf(t, build(t, stream), "silver.u").Refine.Merge.FromSnapshots; got != want {
			t.Errorf("%s: got %v", stream, got)
		}
	}
}

func TestNodesComeAfterWhatTheyRead(t *testing.T) {
	g := build(t, "name: a, template: sink, source: gold.b, target: out", "name: b, template: materialized_view, sql: FROM c",
		"name: c, template: view, sql: FROM silver.d", "name: d, source: in, filter: id IN (FROM bronze.raw)", raw)
	if got := fmt.Sprint(g.Nodes); got != "[bronze.d bronze.raw silver.d c gold.b sink.a]" {
		t.Errorf("got %s", got)
	}
	var downstream []*Node
	for _, f := range g.WithDownstream(g.FlowsOf("raw")) {
		downstream = append(downstream, f.Node)
	}
	if got := fmt.Sprint(downstream); got != "[bronze.raw silver.d c gold.b sink.a]" {
		t.Errorf("downstream of raw are %s", got)
	}
}

func TestTheGraphRefuses(t *testing.T) {
	const streaming = "name: s, template: streaming_table, source: bronze.raw, "
	for _, c := range []struct {
		streams []string
		says    string
	}{
		{[]string{"name: a, template: view, sql: FROM b", "name: b, template: view, sql: FROM a"}, "cycle: a reads b reads a"},
		{[]string{"name: a, template: view, sql: FROM bronze.ra"}, `which no valid stream makes; did you mean "bronze.raw"?`},
		{[]string{"name: a, template: raw, source: x, target: raw"}, "both a and raw make bronze.raw"},
		{[]string{"name: a, source: x, cdc_keys: k", "name: b, source: y, target: a"}, "disagree about cdc_keys (k and none)"},
		{[]string{"name: a, template: sink, source: bronze.raw, target: in/out"}, "they would go round for ever"},
		{[]string{"name: a, source: bronze.raw, options: {on_change: never}"}, "options.on_change"},
		{[]string{"name: a, source: 'quue://x'"}, `unknown kind of source "quue"`},
		{[]string{"name: a, template: materialized_view, sql: FROM bronze.raw LIMIT 1 PERCENT, refresh: incremental"},
			"only be recomputed in full"},
		{[]string{streaming + "sql: SELECT 1"}, "must read its source"},
		{[]string{streaming + "sql: FROM bronze.raw LIMIT 1"}, "cut into batches"},
		{[]string{streaming + "sql: SELECT DISTINCT k FROM bronze.raw, cdc_keys: k"}, "remove cdc_keys"},
		{[]string{streaming + "sql: FROM bronze.raw ORDER BY k, dedupe_keys: k"}, "ORDER BY sorts one batch at a time"},
	} {
		if got := fmt.Sprint(build(t, append(c.streams, raw)...).Problems()); !strings.Contains(got, c.says) {
			t.Errorf("%v:\n got %s\nwant %s", c.streams, got, c.says)
		}
	}
}
