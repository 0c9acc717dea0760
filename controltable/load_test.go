package controltable_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"ingest/controltable"
)

func TestSQLAndYAMLGiveTheSameRow(t *testing.T) {
	bySQL, byYAML := newWorkspace(t), newWorkspace(t)
	bySQL.write("rules.json", `[{"name":"adult","expr":"age >= 18","action":"quarantine"}]`)
	bySQL.sql(`
	  INSERT INTO streams (name, source, format, cdc_keys, sequence_by, columns, scd_type, once, protected, max_rejected, filter, expectations)
	  VALUES ('users', 'landing/users', 'JSON', 'id, "Zone"', '["seq"]', 'id, round(x, 2) AS y',
	  '2', 'true', 1, 0.25, '', readfile('rules.json'))`)
	byYAML.yaml(`x-base: &base {source: landing/users, format: jsonl}
streams:
  - <<: *base
    name: users
    cdc_keys: [id, Zone]
    sequence_by: seq
    columns: [id, "round(x, 2) AS y"]
    scd_type: 2
    once: yes
    protected: true
    max_rejected: .25
    filter:
    expectations:
      - {name: adult, expr: age >= 18, action: quarantine}`)
	for _, w := range []workspace{bySQL, byYAML} {
		stream := w.load("").Streams[0]
		w.equal(fmt.Sprint(stream.Problems)+encode(stream.Row), `[]{"name":"users","template":"medallion","pipeline":"default","enabled":true,`+
			`"source":"landing/users","format":"json","columns":["id","round(x, 2) AS y"],`+
			`"expectations":[{"name":"adult","expr":"age >= 18","action":"quarantine"}],"max_rejected":0.25,`+
			`"cdc_keys":["id","Zone"],"sequence_by":["seq"],"scd_type":2,"once":true,"protected":true}`)
	}
}

func TestTheTableHasEveryFieldAndAuditsIt(t *testing.T) {
	w := newWorkspace(t)
	var names []string
	for _, f := range controltable.RowFields() {
		names = append(names, f.Name)
	}
	slices.Sort(names) // migrations add columns at the end
	w.equal(w.sql("SELECT group_concat(name) FROM (SELECT name FROM pragma_table_info('streams') ORDER BY 1)"), strings.Join(names, ","))
	w.sql("INSERT INTO streams VALUES ('x'" + strings.Repeat(", 'x'", len(names)-1) + ")")
	w.equal(w.sql("SELECT group_concat(key) FROM (SELECT e.key FROM streams_history, json_each(new) e ORDER BY 1)"), strings.Join(names, ","))
}

func TestOneBadRowHidesNoOther(t *testing.T) {
	cases := []struct{ set, says string }{
		{`expectations = '[{"name": "r", "expr": "x",}]'`, "expectations: invalid JSON"},
		{`expectations = '[{"name": "r", "expr": "x", "acton": "drop"}]'`, `did you mean "action"`},
		{`expectations = '[{"name": "r"}]'`, `"expr" is missing`},
		{`expectations = 'age > 1'`, "want a list of maps"},
		{`expectations = '[{"name": "r", "expr": "x"}, {"name": "R", "expr": "y"}]'`, "expectations[1].name: duplicate"},
		{`expectations = '[{"name": "null_key", "expr": "x"}]'`, "reserved"},
		{`gold = '[{"name": "../g", "sql": "x"}]'`, "gold[0].name"},
		{`gold = '[{"name": "g", "sql": "x"}, {"name": "G", "sql": "y"}]'`, "two views"},
		{`options = '{"a": 1, "a": 2}'`, "twice"},
		{`options = '[1]'`, "want a map"},
		{`name = '../up'`, "not a valid name"},
		{`name = ''`, `"name" is missing`},
		{`name = ' padded'`, "spaces around"},
		{`enabled = 'maybe'`, "want true or false"},
		{`format = 'parket'`, `did you mean "parquet"`},
		{`schedule = 'TZ=UTC'`, "not a schedule"},
		{`freshness = '2'`, "not a duration"},
		{`max_rejected = 5`, "from 0 to 1"},
		{`max_rejected = 'NaN'`, "from 0 to 1"},
		{`schema = '{"zip": "varchr"}'`, "schema.zip"},
		{`sequence_by = 'seq'`, "without cdc_keys"},
		{`scd_type = 2`, "without cdc_keys"},
		{`cdc_keys = 'id', scd_type = 3`, "choose from 1, 2"},
		{`cdc_keys = 'id, ID'`, "listed twice"},
		{`cdc_keys = 'id', except_columns = 'ID'`, "must be stored"},
		{`cdc_keys = 'id', track_history_columns = 'a'`, "set scd_type to 2"},
		{`cdc_keys = 'id', scd_type = 2, track_history_columns = 'a', track_history_except_columns = 'b'`, "contradicts"},
		{`filter = 'k = ''${env:KEY}'''`, "cannot go into SQL"},
		{`comment = '${file:/x}'`, "only in source"},
		{`source = '${HOME}/in'`, "${env:HOME}"},
		{`filter = 'a = ‘x’'`, "curly quotes"},
		{`owner = x'fc'`, "not UTF-8"},
		{`owner = x'fffe4100'`, "not UTF-8"},
	}
	w := newWorkspace(t)
	script := "INSERT INTO streams (name, source, scd_type, comment, filter) VALUES ('good', 'in', 1, '“fine”', 'a = ''’''');"
	for i, c := range cases {
		script += fmt.Sprintf("INSERT INTO streams (name, pipeline) VALUES ('r%d', %[1]d); UPDATE streams SET %s WHERE name = 'r%[1]d';",
			i, c.set)
	}
	w.sql(script)
	streams := w.load("").Streams
	w.equal(fmt.Sprint(len(streams)), fmt.Sprint(len(cases)+1))
	for _, stream := range streams {
		i := len(cases) - 1 // the last case loses its pipeline
		_, _ = fmt.Sscan(stream.Pipeline, &i)
		if stream.Name == "good" {
			w.equal(fmt.Sprint(stream.Problems), "[]")
		} else if w.contains(stream.Problems, cases[i].says, "control.db, row "+stream.Name); len(stream.Problems) != 1 || !*stream.Enabled {
			t.Errorf("%s: want one problem in an enabled row, got %v", cases[i].set, stream.Problems)
		}
	}
}

func TestNamesDifferBeyondCase(t *testing.T) {
	w := newWorkspace(t)
	w.sql("INSERT OR IGNORE INTO streams (name) VALUES ('a'), ('A'), ('ä'), ('Ä')")
	streams := w.load("").Streams
	w.equal(fmt.Sprint(len(streams)), "3")
	w.contains(streams[2].Problems, "ignoring case")
}

func TestVariablesAndEnvironments(t *testing.T) {
	w := newWorkspace(t)
	w.equal(w.yaml(`
lake: ${root}/lake
vars: {root: /dev, landing: "${root}/in", who: O'Brien, keys: [a, b], live: false, db: "postgres://u:${env:PW}@h/d", loop: "${loop}"}
environments:
  prod: {vars: {root: /prod}, spark: "sc://h", live: true}
  flat: {landing: x, lake: "s3://b", extra: 1}
streams:
  - {name: a, source: "${landing}/a", filter: "who = '${who}' AND t <> '$${x}'", cdc_keys: "${keys}", enabled: "${live}"}
  - {name: b, source: "${db}", options: {k: "${file:/run/k}"}, dedupe_keys: ["${keys}", c]}
  - {name: c, filter: "${db}", source: "${landng}", owner: "${extra}", comment: "${loop}"}`), "insert a\ninsert b\ninsert c")
	w.sql("INSERT INTO streams (name, source) VALUES ('d', '${landing}/d')")
	w.equal(w.sql("SELECT source FROM streams WHERE name = 'a'"), "${landing}/a")
	for env, want := range map[string]string{
		"":     `[{"lake":"/dev/lake"},"/dev/in/a",false,"/dev/in/d"]`,
		"prod": `[{"lake":"/prod/lake","spark":"sc://h"},"/prod/in/a",true,"/prod/in/d"]`,
		"flat": `[{"lake":"s3://b"},"x/a",false,"x/d"]`,
	} {
		m := w.load(env)
		w.equal(encode([]any{m.Settings, m.Find("a").Source, m.Find("a").Enabled, m.Find("d").Source}), want)
	}
	m := w.load("")
	a, b := m.Find("a"), m.Find("b")
	w.equal(encode([]any{a.Filter, a.CDCKeys, b.Source, b.Options, b.DedupeKeys, b.Problems, b.Warnings}),
		`["who = 'O''Brien' AND t <> '${x}'",["a","b"],"postgres://u:${env:PW}@h/d",{"k":"${file:/run/k}"},["a","b","c"],null,null]`)
	w.contains(m.Find("c").Problems, "metadata.yaml:10:15: stream c: filter: a secret cannot",
		"did you mean ${landing}", "--env flat", "refers to itself")
	if _, err := w.Load(t.Context(), "prd"); !errors.Is(err, controltable.ErrUnknownEnvironment) || !strings.Contains(err.Error(), `"prod"`) {
		t.Errorf("got %v", err)
	}
	w.yaml("lake: ${nowhere}")
	w.contains(w.load("").Problems, "metadata.yaml: lake: unknown variable")
}

func TestVariablesCannotGrowWithoutBound(t *testing.T) {
	w := newWorkspace(t)
	yaml := "streams: [{name: a, source: '${v30}'}, {name: b, tags: '${l30}'}]\nvars:\n  v0: x\n  l0: [x]\n"
	for i := 1; i <= 30; i++ {
		yaml += fmt.Sprintf("  v%d: ${v%d}${v%[2]d}\n  l%[1]d: ['${l%[2]d}', '${l%[2]d}']\n", i, i-1)
	}
	w.yaml(yaml)
	for _, stream := range w.load("").Streams {
		w.contains(stream.Problems, "1 MiB")
	}
}

// BenchmarkSync measures what each sync pays for 1,000 rows of unchanged YAML.
func BenchmarkSync(b *testing.B) {
	w := newWorkspace(b)
	yaml := "vars: {root: landing}\nstreams:\n"
	for i := range 1000 {
		yaml += fmt.Sprintf("  - {name: s%d, source: '${root}/%[1]d', format: csv, cdc_keys: [id], expectations: [{name: r, expr: n > 0}]}\n", i)
	}
	w.yaml(yaml)
	b.Run("apply", func(b *testing.B) {
		for b.Loop() {
			_, err := w.Apply(b.Context(), "bench", false)
			w.must(err)
		}
	})
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			w.load("")
		}
	})
}
