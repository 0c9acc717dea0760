package pipeline

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestClassify(t *testing.T) {
	const keyed, sink = "source: in, cdc_keys: [a, b]", "template: sink, source: bronze.raw, target: "
	for _, c := range []struct {
		table, was, now string
		// fields are to blame. None means that the flow goes on.
		fields []string
	}{
		{"silver.u", "source: in", "source: in, filter: x, comment: y, cluster_by: z", nil},
		{"silver.u", keyed, "source: in, cdc_keys: [B, a]", nil},
		{"silver.u", keyed, "source: in, cdc_keys: a", []string{"cdc_keys"}},
		{"silver.u", keyed, keyed + ", scd_type: 2, ignore_null_updates: true", []string{"ignore_null_updates", "scd_type"}},
		{"silver.u", keyed, keyed + ", cdc_from: snapshots", []string{"cdc_from"}},
		{"silver.u", keyed + ", sequence_by: [s, t]", keyed + ", sequence_by: [t, s]", []string{"sequence_by"}},
		{"silver.u", "source: in", "source: in, partition_by: d", []string{"partition_by"}},
		{"silver.u", "source: in", "source: bronze.raw", []string{"source"}},
		{"bronze.u", "source: in", "source: 's3://bucket/in'", nil},
		{"bronze.u", "source: 'http://a/x'", "source: 'https://b/x'", nil},
		{"bronze.u", "source: 'mysql://a/x', options: {table: t}", "source: 'mariadb://a/x', options: {table: t}", nil},
		{"bronze.u", "source: in", "source: 'kafka://a/t'", []string{"source", "format"}},
		{"bronze.u", "source: in", "source: in, format: delta", []string{"source", "format"}},
		{"gold.u", "template: materialized_view, sql: SELECT 1", "template: materialized_view, sql: SELECT 2, partition_by: d", nil},
		{"sink.u", sink + "'kafka://a/t'", sink + "'kafka://b/t'", nil},
		{"sink.u", sink + "'kafka://a/t'", sink + "'kafka://a/other'", []string{"target"}},
		{"sink.u", sink + "out", sink + "./out/, cdc_keys: k", []string{"options", "cdc_keys"}},
	} {
		was, now := writerOf(t, build(t, raw, "name: u, "+c.was), c.table), writerOf(t, build(t, raw, "name: u, "+c.now), c.table)
		var fields []string
		if outdated := Classify(now, was.Shape(), now.Shape()); outdated != nil {
			fields = outdated.Fields
		}
		if !slices.Equal(fields, c.fields) {
			t.Errorf("%s, from %s to %s: got %v, want %v", c.table, c.was, c.now, fields, c.fields)
		}
	}
}

// These are in users' lakes, as the first release wrote them. A flow that gave others would stop, or seem edited.
func TestShapesStayAsTheyAreStored(t *testing.T) {
	g := build(t, "name: u, source: in, cdc_keys: [Zone, id], sequence_by: [t, s], scd_type: 2, gold: [{name: n, sql: FROM silver.u}]",
		"name: out, template: sink, source: silver.u, target: ./out/")
	for table, want := range map[string]Shape{
		"bronze.u": {
			"definition": "a94134e84e27a01a", "kind": "load", "partition_by": "", "template": "medallion",
			"the kind of source": "files",
		},
		"silver.u": {
			"cdc_from": "changes", "cdc_keys": "id, zone", "dedupe_keys": "", "definition": "4ef3a5663e582e56",
			"ignore_null_updates": "false", "kind": "refine", "partition_by": "", "scd_type": "2",
			"sequence_by": "t, s", "source": "bronze.u", "template": "medallion", "track_history_columns": "",
			"track_history_except_columns": "",
		},
		"gold.n": {
			"definition": "2200907f00499646", "kind": "materialize", "template": "medallion",
		},
		"sink.out": {
			"definition": "0b7abe1239dd4ddc", "kind": "deliver", "options.keys": "zone, id, __start_at", "source": "silver.u",
			"target": "out", "template": "sink",
		},
	} {
		got := writerOf(t, g, table).Shape()
		delete(got, positionKey)
		if !maps.Equal(got, want) {
			t.Errorf("%s:\n got %v\nwant %v", table, got, want)
		}
	}
}

func TestADigestCoversEachViewBeneathAStreamingTableOnce(t *testing.T) {
	g := build(t, raw, "name: a, template: view, sql: SELECT 1 AS k", "name: b, template: view, sql: SELECT 1 AS k",
		"name: c, template: view, sql: FROM b",
		"name: s, template: streaming_table, source: bronze.raw, sql: FROM bronze.raw JOIN a USING (k) JOIN c USING (k)")
	want := []string{shortDigest([]byte("SELECT 1 AS k")), shortDigest([]byte("FROM b"))}
	if got := strings.Fields(writerOf(t, g, "silver.s").Digest())[1:]; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// A kind is stored in each load flow's shape, and is all that the flows downstream know of its source.
func TestEachSchemeKeepsItsKindAndAbilities(t *testing.T) {
	for _, c := range []struct {
		kind, schemes                     string
		marksFiles, hasOffsets, tableRows bool
	}{
		{kind: "files", schemes: "file s3 gs azblob", marksFiles: true},
		{kind: "http", schemes: "http https"},
		{kind: "delta", schemes: "delta"},
		{kind: "kafka", schemes: "kafka", hasOffsets: true},
		{kind: "postgres", schemes: "postgres postgresql", tableRows: true},
		{kind: "mysql", schemes: "mysql MariaDB", tableRows: true},
		{kind: "sqlite", schemes: "sqlite", tableRows: true},
		{kind: "sqlserver", schemes: "sqlserver", tableRows: true},
		{kind: "unregistered", schemes: "Unregistered"},
	} {
		for scheme := range strings.FieldsSeq(c.schemes) {
			if got := SourceKind(scheme+"://x", ""); got != c.kind {
				t.Errorf("%s is of the kind %s, want %s", scheme, got, c.kind)
			}
		}
		got := Abilities(Shape{sourceKindKey: c.kind})
		if got.MarksFiles != c.marksFiles || got.HasOffsets != c.hasOffsets || got.TableRows != c.tableRows {
			t.Errorf("%s: got %+v", c.kind, got)
		}
	}
}
