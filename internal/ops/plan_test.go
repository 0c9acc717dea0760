package ops_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/ops"
)

const metadata = `
streams:
  - {name: a, source: in.csv, columns: [id, n * 2 AS twice, code, op], cdc_keys: id, apply_as_deletes: op = 'D'}
  - {name: named, template: view, sql: SELECT * FROM silver.a}
  - {name: total, template: materialized_view, sql: SELECT sum(twice) AS total FROM named}
  - {name: raw, template: raw, source: in.csv}
  - {name: streamed, template: streaming_table, source: bronze.raw, sql: SELECT id AS k FROM bronze.raw}
  - {name: out, template: sink, source: silver.streamed, target: out}
  - {name: keyed, source: in.csv, cdc_keys: id}
  - {name: mirror, template: sink, source: silver.keyed, target: mirror}
  - {name: db, enabled: false, source: "postgres://me:${env:NOT_SET_HERE}@127.0.0.1:1/db", options: {table: t}}
  - {name: api, enabled: false, template: raw, source: "http://127.0.0.1:1/t", options: {cursor: id}}
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// summary writes the classes of a stream's fields, tables and readers, and what its rules reject.
func summary(s ops.PlannedStream) string {
	var parts []string
	for _, d := range s.Fields {
		parts = append(parts, fmt.Sprintf("%s: %s", d.Field, d.Class))
	}
	for _, t := range append(s.Tables, s.Downstream...) {
		parts = append(parts, fmt.Sprintf("%s %s: %s, %d from %d", t.Action, t.Name, t.Class, t.Rows, t.InputRows))
	}
	for _, r := range s.Rules {
		parts = append(parts, strings.TrimSpace(fmt.Sprintf("%d of %d fail, %d shown %.25s", r.Failed, r.Checked, len(r.Examples), r.Note)))
	}
	return strings.Join(parts, "; ")
}

func TestProposedRows(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	for name, text := range map[string]string{
		"metadata.yaml": metadata, "in.csv": "id,n,code,op\n1,1,7,U\n2,2,x,U\n3,,9,U\n4,4,1,U\n5,5,2,U\n6,,3,D\n",
	} {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	w := must(generic.Open(generic.Config{Dir: dir}))
	defer w.Close()
	if result := must(w.Sync(ctx, generic.SyncOptions{})); result.Status != generic.OK {
		t.Fatalf("%+v", result)
	}
	const below = "; follow named: new rows, 0 from 5; follow gold.total: new rows, 1 from 5"
	const stopsStreamed = "sql: needs full refresh; change silver.streamed: needs full refresh, 6 from 6; follow sink.out: new rows, 0 from 6"
	for _, c := range []struct{ row, field, value, want string }{
		{"a", "owner", `"ana"`, "owner: cosmetic"},
		{
			"a", "expectations", `[{"name": "r", "expr": "twice > 8", "action": "fail"}]`,
			"expectations: new rows; change silver.a: new rows, 5 from 6" + below + "; 4 of 5 fail, 3 shown",
		},
		{
			"a", "expectations", `[{"name": "r", "expr": "code::INT > 0"}]`,
			"expectations: new rows; change silver.a: new rows, 5 from 6" + below + "; 0 of 4 fail, 0 shown an expression fails on 1",
		},
		{
			"a", "scd_type", `2`,
			"scd_type: needs full refresh; change silver.a: needs full refresh, 5 from 6; " +
				"follow named: recompute, 0 from 5; follow gold.total: recompute, 1 from 5",
		},
		{"named", "sql", `"FROM silver.a LIMIT 1"`, "sql: recompute; change named: recompute, 0 from 5; follow gold.total: recompute, 1 from 5"},
		{
			"total", "expectations", `[{"name": "r", "expr": "total < 0"}]`,
			"expectations: recompute; change gold.total: recompute, 1 from 5; 1 of 1 fail, 1 shown",
		},
		{"total", "target", `"sums"`, "target: recompute; create gold.sums: recompute, 0 from 5; leave gold.total: cosmetic, 1 from 5"},
		{
			"streamed", "sql", `"SELECT id + 1 AS k, n FROM bronze.raw"`,
			"sql: new rows; change silver.streamed: new rows, 6 from 6; follow sink.out: new rows, 0 from 6",
		},
		{"streamed", "sql", `"FROM bronze.raw"`, stopsStreamed},
		{"streamed", "sql", `"SELECT [id] AS k FROM bronze.raw"`, stopsStreamed},
		{"streamed", "sql", `"SELECT DISTINCT id AS k FROM bronze.raw"`, stopsStreamed},
		{
			"a", "except_columns", `["op"]`, "except_columns: needs full refresh; change silver.a: needs full refresh, 5 from 6; " +
				"follow named: recompute, 0 from 5; follow gold.total: recompute, 1 from 5",
		},
		{
			"raw", "source", `"kafka://127.0.0.1:1/t"`,
			"source: needs full refresh; change bronze.raw: needs full refresh, 6 from 0; " +
				"follow silver.streamed: needs full refresh, 6 from 6; follow sink.out: new rows, 0 from 6",
		},
		{"out", "target", `"./out/"`, "target: new rows; change sink.out: new rows, 0 from 6"},
		{"out", "target", `"elsewhere"`, "target: needs full refresh; change sink.out: needs full refresh, 0 from 6"},
		{"out", "options", `{"keys": "k"}`, "options: needs full refresh; change sink.out: needs full refresh, 0 from 6"},
		{"mirror", "options", `{"keys": "id"}`, "options: new rows; change sink.mirror: new rows, 0 from 6"},
		{
			"keyed", "scd_type", `2`,
			"scd_type: needs full refresh; change silver.keyed: needs full refresh, 6 from 6; follow sink.mirror: needs full refresh, 0 from 6",
		},
		{"db", "options", `{"table": "u"}`, "options: new rows; change bronze.db: new rows, 0 from 0; follow silver.db: new rows, 0 from 0"},
		{
			"db", "options", `{"table": "t", "cursor": "id"}`,
			"options: needs full refresh; change bronze.db: needs full refresh, 0 from 0; follow silver.db: needs full refresh, 0 from 0",
		},
		{
			"db", "cdc_keys", `["id"]`,
			"cdc_keys: needs full refresh; change bronze.db: needs full refresh, 0 from 0; change silver.db: needs full refresh, 0 from 0",
		},
		{"api", "options", `{"cursor": "id", "lookback": 5}`, "options: new rows; change bronze.api: new rows, 0 from 0"},
		{"api", "options", `{"cursor": "seen"}`, "options: needs full refresh; change bronze.api: needs full refresh, 0 from 0"},
	} {
		proposed := controltable.Fields{"name": []byte(`"` + c.row + `"`), c.field: []byte(c.value)}
		outcome := must(controltable.Preview(ctx, dir, controltable.Proposal{Rows: []controltable.Fields{proposed}, SkipYAML: true}))
		p := must(ops.MakePlan(ctx, must(w.Env(ctx, outcome.After)), outcome))
		if len(p.Streams) != 1 || len(p.Problems) > 0 {
			t.Errorf("%s.%s: got %+v", c.row, c.field, p)
		} else if got := summary(p.Streams[0]); got != c.want {
			t.Errorf("%s.%s:\n got %s\nwant %s", c.row, c.field, got, c.want)
		}
	}
}
