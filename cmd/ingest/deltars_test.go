package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ingest/generic"
	"ingest/internal/testkit"
)

const awkwardMetadata = `
streams:
  - name: things
    source: landing
    columns:
      - "*"
      - CASE id % 7 WHEN 0 THEN 'nan'::DOUBLE WHEN 1 THEN 'inf'::DOUBLE ELSE id / 3 END AS ratio
      - (id / 7)::FLOAT AS single
      - ((id - 30) * 1234567890123.456789)::DECIMAL(30,6) AS wide
      - id % 3 = 0 AS flag
      - (id / 8)::DECIMAL(9,3) AS narrow
      - id::UTINYINT AS small
      - uuid() AS token
      - encode(text) AS bytes
      - ts::DATE AS day
    expectations: [{name: some, expr: id % 10 <> 3, action: quarantine}]
    gold: [{name: totals, sql: "SELECT region, sum(id) AS total, count(*) FROM silver.things GROUP BY region"}]
  - {name: parts, source: bronze.things, columns: [id, region, ts::DATE AS day, id % 2 = 0 AS even], partition_by: [region, day, even]}
  - {name: latest, source: bronze.things, columns: [id % 5 AS k, id, text], cdc_keys: [k], sequence_by: [id], scd_type: 2}
  - {name: copied, source: bronze.things, columns: [tags, price, later, id, never, text, ts]}
`

func landAwkward(t *testing.T, dir string, batch int) {
	var lines strings.Builder
	for id := 2 * batch; id < 2*batch+2; id++ {
		region := []string{`"a b/c=d%"`, `"Zürich+1:2"`, "null"}[id%3]
		if id%10 == 1 && id > 20 { // delta-rs reads such a partition, but cannot name a folder to rewrite it
			region = `"Zürich` + strings.Repeat(" é", 100) + `"`
		}
		price, later := fmt.Sprint(id), "null"
		if batch >= 20 {
			price, later = price+".25", fmt.Sprintf(`{"x":%d}`, id)
		}
		fmt.Fprintf(&lines, `{"id":%d,"region":%s,"text":"%s%03d",`+
			`"ts":"2026-01-0%dT10:00:00.%06dZ","price":%s,"later":%s,"never":null,"tags":["a",null]}`+"\n",
			id, region, strings.Repeat("é", 25+id%12), id, 1+id%2, 1+id*997, price, later)
	}
	if err := os.WriteFile(filepath.Join(dir, "landing", fmt.Sprintf("%03d.json", batch)), []byte(lines.String()), 0o666); err != nil {
		t.Fatal(err)
	}
}

func TestDeltaRSReadsEveryTable(t *testing.T) {
	t.Parallel()
	python, dir := testkit.Python(t), t.TempDir()
	_ = os.Mkdir(filepath.Join(dir, "landing"), 0o777)
	if err := os.WriteFile(filepath.Join(dir, "metadata.yaml"), []byte(awkwardMetadata), 0o666); err != nil {
		t.Fatal(err)
	}
	workspace, err := generic.Open(generic.Config{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	defer workspace.Close()
	sync := func(from, to int) {
		for batch := from; batch < to; batch++ {
			landAwkward(t, dir, batch)
			if result, err := workspace.Sync(t.Context(), generic.SyncOptions{}); err != nil || result.Status != generic.OK {
				t.Fatalf("%+v, %v", result, err)
			}
		}
	}
	script := func(args ...string) {
		t.Helper()
		path, _ := filepath.Abs("testdata/deltars.py")
		command := exec.Command(python, append([]string{path}, args...)...)
		command.Dir = dir
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
	}
	sync(0, 53)
	// Without the entries before it, a reader must use the checkpoint.
	for _, table := range []string{"bronze/things", "silver/things", "silver/parts"} {
		old, _ := filepath.Glob(filepath.Join(dir, "lake", table, "_delta_log", "000000000000000000[0-4]?.json"))
		for _, entry := range old {
			_ = os.Remove(entry)
		}
	}
	script("compare")
	mustRun(t, dir, "maintain", "--retain", "0")
	script("compare")

	// And we carry on after delta-rs has deleted rows and written a checkpoint of its own.
	script("delete")
	sync(53, 54)
	got := mustRun(t, dir, "query", "--format", "csv", "SELECT min(id), max(id), count(day), count_if(even) FROM silver.parts")
	if !strings.HasSuffix(got, "\n10,107,98,49\n") {
		t.Errorf("got %s", got)
	}
}
