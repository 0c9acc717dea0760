package templates_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ingest/controltable"
	"ingest/templates"
)

// expand applies YAML, and returns the first row's flows and all problems as text.
func expand(t testing.TB, yaml string) (flows []templates.Flow, problems string) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "metadata.yaml"), []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	outcome, err := controltable.Preview(t.Context(), dir, controltable.Proposal{})
	if err != nil {
		t.Fatal(err)
	}
	if !outcome.OK() {
		return nil, fmt.Sprint(outcome.Refusals)
	}
	stream := outcome.After.Streams[0]
	if len(stream.Problems) > 0 {
		return nil, fmt.Sprint(stream.Problems)
	}
	flows, found := templates.Expand(stream.Row, outcome.After.Templates)
	for _, p := range found {
		problems += stream.Problem(p.Field, p.Message).Error() + "\n"
	}
	return flows, problems
}

// show writes each flow on a line, without the fields that all of a row's flows share.
func show(flows []templates.Flow) string {
	var lines []string
	for _, f := range flows {
		row := f.Row
		row.Name, row.Template, row.Pipeline, row.Enabled, row.Engine, row.Source, row.Target = "", "", "", nil, "", "", ""
		var rest strings.Builder
		encoder := json.NewEncoder(&rest)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(row)
		settings := strings.Trim(strings.TrimPrefix(rest.String(), `{"name":""`), ",\n")
		line := fmt.Sprintf("%s %s: %s -> %s %s", f.Kind, f.Step, f.Source, f.Target, strings.TrimSuffix(settings, "}"))
		lines = append(lines, strings.TrimSpace(line))
	}
	return strings.Join(lines, "\n")
}

// unwrap joins the indented lines of what a test wants to those before them.
func unwrap(want string) string { return strings.ReplaceAll(strings.TrimSpace(want), "\n  ", "") }

func TestBuiltIns(t *testing.T) {
	for _, c := range []struct{ row, want string }{
		{`{name: u, source: in, format: json, options: {a: 1}, target: silver.people, cdc_keys: id, partition_by: d, once: true,
		  comment: c, gold: [{name: u, sql: SELECT 1, expectations: [{name: r, expr: x}]}]}`, `
load u: in -> bronze.u "format":"json","options":{"a":1},"schema_evolution":"evolve",
  "cdc_keys":["id"],"scd_type":1,"cdc_from":"changes","once":true,"comment":"c"
refine u: bronze.u -> silver.people "format":"json","cdc_keys":["id"],"scd_type":1,"cdc_from":"changes","partition_by":["d"],"comment":"c"
materialize u:  -> gold.u "expectations":[{"name":"r","expr":"x","action":"warn"}],"sql":"SELECT 1","refresh":"auto"`},
		{`{name: u, source: Bronze.v, options: {a: 1}, filter: x}`, `refine u: bronze.v -> silver.u "options":{"a":1},"filter":"x"`},
		{`{name: u, source: gold.csv, template: raw, cluster_by: k, scd_type: 1}`,
			`load u: gold.csv -> bronze.u "schema_evolution":"evolve","cluster_by":["k"]`},
		{`{name: u, template: materialized_view, sql: q, target: silver.x}`, `materialize u:  -> silver.x "sql":"q","refresh":"auto"`},
		{`{name: u, template: streaming_table, source: silver.a, sql: q, target: gold.x, dedupe_keys: k}`,
			`refine u: silver.a -> gold.x "dedupe_keys":["k"],"sql":"q"`},
		{`{name: u, template: view, sql: q}`, `view u:  -> u "sql":"q"`},
		{`{name: u, template: sink, source: gold.a, target: "kafka://${env:HOST}/t"}`, `deliver u: gold.a -> kafka://${env:HOST}/t`},
	} {
		flows, problems := expand(t, "streams:\n- "+strings.ReplaceAll(c.row, "\t", ""))
		if got := show(flows); got != unwrap(c.want) || problems != "" {
			t.Errorf("%s\n got %s%s\nwant %s", c.row, got, problems, c.want)
		}
	}
}

func TestUserTemplates(t *testing.T) {
	for name, c := range map[string]struct{ yaml, want string }{
		"rows stamped from params": {`
vars: {root: in}
templates:
  pair:
    params:
      region: text
      key: {type: identifier, default: id}
      least: {default: 0}
      extra: {type: sql, required: false}
    streams:
      - {name: "${name}_all", source: "${root}/${params.region}", dedupe_keys: ["{{ key }}"], filter: "${extra}"}
      - name: ${name}
        template: materialized_view
        sql: SELECT ${key} FROM silver.${name}_all WHERE r = ${region} AND s LIKE '${param:region}%' AND n > {{params.least}}
streams: [{name: u, template: pair, params: {region: "o'x"}, owner: ana}]`, `
load u_all: in/o'x -> bronze.u_all "schema_evolution":"evolve","owner":"ana"
refine u_all: bronze.u_all -> silver.u_all "dedupe_keys":["id"],"owner":"ana"
materialize u:  -> gold.u "sql":"SELECT id FROM silver.u_all WHERE r = 'o''x' AND s LIKE 'o''x%' AND n > 0",
  "refresh":"auto","owner":"ana"`},

		"the only stream takes the row's other fields": {`
templates:
  api:
    params: {object: identifier, fields: list of identifier, note: text}
    streams:
      - source: https://h/${object}?n=${note|url}
        options: {query: "SELECT ${fields}", page: 1}
        expectations: [{name: keyed, expr: id > 0}]
streams: [{name: u, template: api, params: {object: A, fields: "a, b", note: x&y z},
  options: {page: 2}, expectations: [{name: own, expr: x}]}]`, `
load u: https://h/A?n=x%26y%20z -> bronze.u "options":{"page":2,"query":"SELECT a, b"},"schema_evolution":"evolve"
refine u: bronze.u -> silver.u "expectations":[{"name":"own","expr":"x","action":"warn"},
  {"name":"keyed","expr":"id > 0","action":"warn"}]`},

		"flows, loops and conditions": {`
templates:
  split:
    params: {regions: "text[]", condition: sql, summary: {default: false}}
    flows:
      - {kind: refine, for_each: "${regions}", source: "${source}", target: "${name}_${item}",
         filter: "${condition} AND r = ${item} AND r IN (${regions})"}
      - {kind: view, when: "${summary}", sql: SELECT 1}
streams: [{name: u, template: split, source: bronze.b, params: {regions: [eu, us], condition: a OR b}}]`, `
refine u: bronze.b -> silver.u_eu "filter":"(a OR b) AND r = 'eu' AND r IN ('eu', 'us')"
refine u: bronze.b -> silver.u_us "filter":"(a OR b) AND r = 'us' AND r IN ('eu', 'us')"`},

		"a built-in replaced by one that uses it": {`
templates: {raw: {streams: [{template: raw, format: csv}]}}
streams: [{name: u, template: raw, source: in}]`, `
load u: in -> bronze.u "format":"csv","schema_evolution":"evolve"`},
	} {
		if flows, problems := expand(t, c.yaml); show(flows) != unwrap(c.want) || problems != "" {
			t.Errorf("%s:\n got %s%s\nwant %s", name, show(flows), problems, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	const definitions = `
templates:
  typed:
    params: {col: identifier, n: {default: 1}, cond: {type: sql, default: x}}
    streams: [{source: in, filter: "${col} > ${n} AND ${cond}"}]
  a: {streams: [{template: b}]}
  b: {streams: [{template: a}]}
  typo: {params: {region: {default: x}}, streams: [{source: "${regoin}"}]}
  texty: {params: [cond], streams: [{source: in, filter: "${cond}"}]}
  two: {streams: [{source: in}, {source: in}]}
  named: {params: [part], streams: [{name: "${name}_${part}", source: in}]}
  leaky: {params: [key], streams: [{source: in, filter: "k = ${key}"}]}
`
	for _, c := range []struct{ row, says string }{
		{`template: medalion, source: in`, `metadata.yaml:1:21: stream u: template: unknown template "medalion"; did you mean "medallion"?`},
		{`format: csv`, "needs `source`"},
		{`template: view`, "needs `sql`"},
		{`template: sink, source: silver.a`, "needs `target`"},
		{`template: raw, source: in, sql: SELECT 1`,
			"sql: the template raw does not use this field; remove it, or set `template` to one that does: " +
				"materialized_view, medallion, streaming_table, view"},
		{`template: raw, source: in, filter: x`, "filter: the template raw does not use"},
		{`source: bronze.a, schema: {a: int}`, "schema: has no effect when the source is a table"},
		{`template: raw, source: bronze.a`, "is a table"},
		{`template: streaming_table, source: in/a`, "write layer.table"},
		{`source: in, target: ../x`, `target: "../x" is not a valid table name`},
		{`source: in, target: "${env:T}"`, "not a valid table name"},
		{`source: in, target: quarantine.x`, "cannot write to quarantine"},
		{`source: in, params: {a: 1}`, "no such parameter"},
		{`template: typed`, `needs the parameter "col"`},
		{`template: typed, params: {col: a, cnd: b}`, `params.cnd: the template typed has no such parameter; did you mean "cond"?`},
		{`template: typed, params: {col: "a OR 1"}`, "params.col: want an identifier"},
		{`template: typed, params: {col: a, n: 1 OR 1}`, "want a number"},
		{`template: typed, params: {col: a, cond: "x) --"}`, "closes its quotes"},
		{`template: a`, "cycle: a -> b -> a"},
		{`template: typo`,
			`in the template typo: source: ${regoin} is not a parameter, a variable or a field of the stream; did you mean "region"?`},
		{`template: texty, params: {cond: a > 1}`, "`type: sql`"},
		{`template: two`, "two steps named u write bronze.u"},
		{`template: named, params: {part: /../x}`, "not a valid name"},
		{`template: leaky, params: {key: "${env:K}"}`, "cannot go into SQL"},
	} {
		flows, problems := expand(t, "streams: [{name: u, "+c.row+"}]"+definitions)
		if flows != nil || !strings.Contains(problems, c.says) {
			t.Errorf("%s:\n got %s\nwant %s", c.row, problems, c.says)
		}
	}
}

func TestMistakesInADefinitionRefuseTheFile(t *testing.T) {
	for definition, says := range map[string]string{
		`{streams: [{sorce: x}]}`:                       `did you mean "source"`,
		`{params: {a: idntifier}, streams: [{sql: x}]}`: `did you mean "identifier"`,
		`{params: {a: {defalt: 1}}, flows: []}`:         `did you mean "default"`,
		`{flows: [{kind: lod}]}`:                        `did you mean "load"`,
		`{streams: [{schedule: "${cron}"}]}`:            "on the stream that uses the template",
		`{doc: x}`:                                      "makes nothing",
	} {
		_, problems := expand(t, "templates: {t: "+definition+"}")
		if !strings.Contains(problems, says) || !strings.Contains(problems, "metadata.yaml:1:") {
			t.Errorf("%s:\n got %s\nwant %s", definition, problems, says)
		}
	}
}

func TestAFlowKnowsWhereItsFieldsCameFrom(t *testing.T) {
	flows, _ := expand(t, "streams: [{name: u, source: in, filter: x, gold: [{name: a, sql: q}, "+
		"{name: b, sql: q, expectations: [{name: r, expr: x}]}]}]")
	if got := flows[1].Origin("filter") + " " + flows[3].Origin("expectations.0.expr"); got != "filter gold.1.expectations.0.expr" {
		t.Errorf("got %s", got)
	}
}

func BenchmarkExpand(b *testing.B) {
	rules := []controltable.Expectation{{Name: "r", Expr: "n > 0"}}
	row := controltable.Row{Name: "u", Source: "in", CDCKeys: []string{"id"}, Expectations: rules}
	for b.Loop() {
		if flows, _ := templates.Expand(row, nil); len(flows) != 2 {
			b.Fatal(flows)
		}
	}
}
