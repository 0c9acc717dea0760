package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Step is a change to the workspace, and the command that follows it.
type Step struct {
	Name    string
	Prepare func(t testing.TB, dir string)
	Args    []string
	// Limit is the rule's bound that the stored rows have been judged by.
	Limit int
	// StaleViews is set when the command leaves the views for the next sync.
	StaleViews bool
}

const metadata = `
streams:
  - name: events
    source: landing
    format: json
    options: {max_files: 1}
    expectations: [{name: small, expr: n < %d, action: quarantine}]
    gold: [{name: totals, sql: "SELECT k, sum(n) AS total, count(*) AS events FROM silver.events GROUP BY k"}]
  - name: history
    source: bronze.events
    columns: [k, n, id]
    cdc_keys: [k]
    sequence_by: [id]
    scd_type: 2
    gold: [{name: open, sql: "SELECT k, n FROM silver.history WHERE __END_AT IS NULL"}]
`

func write(t testing.TB, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
}

// Scenario returns the scenario, with files of so many rows.
func Scenario(rows int) []Step {
	const files = 4
	// The ids of later files fall between those of earlier ones, so their events are late.
	land := func(t testing.TB, dir string, file int, fraction, tail string) {
		var text strings.Builder
		for i := range rows {
			fmt.Fprintf(&text, `{"id":%d,"k":%d,"n":%d%s}`+"\n", i*files+file, i%max(3, rows/10), (i*37+file*11)%100, fraction)
		}
		write(t, filepath.Join(dir, "landing", fmt.Sprint(file, ".json")), text.String()+tail)
	}
	rule := func(t testing.TB, dir string, limit int) {
		write(t, filepath.Join(dir, "metadata.yaml"), fmt.Sprintf(metadata, limit))
	}
	limitTo := func(limit int) func(testing.TB, string) {
		return func(t testing.TB, dir string) { rule(t, dir, limit) }
	}
	nothing := func(testing.TB, string) {}
	return []Step{
		{Name: "first load", Args: []string{"sync"}, Limit: 50, Prepare: func(t testing.TB, dir string) {
			rule(t, dir, 50)
			land(t, dir, 0, "", "{\"id\":\n")
			land(t, dir, 1, "", "")
		}},
		{Name: "increment", Args: []string{"sync"}, Limit: 50, Prepare: func(t testing.TB, dir string) { land(t, dir, 2, "", "") }},
		{Name: "widening", Args: []string{"sync"}, Limit: 50, Prepare: func(t testing.TB, dir string) { land(t, dir, 3, ".5", "") }},
		{Name: "replay", Args: []string{"quarantine", "replay", "events"}, Limit: 80, StaleViews: true, Prepare: limitTo(80)},
		{Name: "maintain", Args: []string{"maintain", "--retain", "0"}, Limit: 80, StaleViews: true, Prepare: nothing},
		{Name: "lagging view", Args: []string{"sync"}, Limit: 80, Prepare: nothing},
		{Name: "full refresh", Args: []string{"sync", "--full-refresh", "--reread"}, Limit: 30, Prepare: limitTo(30)},
	}
}

// Check returns a query that gives the name of each table that is wrong after the step.
func (s Step) Check(dir string) string {
	type pair struct{ name, got, want string }
	rejected := fmt.Sprint("FROM landed WHERE n >= ", s.Limit, " UNION ALL SELECT NULL, NULL, NULL")
	const history = "SELECT k, n, id, lead(id) OVER (PARTITION BY k ORDER BY id) FROM landed"
	pairs := []pair{
		{"bronze", "SELECT id, k, n FROM bronze.events", "FROM landed"},
		{"silver", "SELECT id, k, n FROM silver.events", fmt.Sprint("FROM landed WHERE n < ", s.Limit)},
		{"quarantine", "SELECT id, k, n FROM quarantine.events", rejected},
		{"history", "SELECT k, n, __START_AT, __END_AT FROM silver.history", history},
		{"open", "FROM gold.open", "SELECT k, arg_max(n, id) FROM landed GROUP BY k"},
	}
	if !s.StaleViews {
		totals := fmt.Sprint("SELECT k, sum(n), count(*) FROM landed WHERE n < ", s.Limit, " GROUP BY k")
		pairs = append(pairs, pair{"totals", "FROM gold.totals", totals})
	}
	var checks []string
	for _, p := range pairs {
		const differ = "SELECT '%s' AS wrong WHERE EXISTS ((%s) EXCEPT ALL (%s)) OR EXISTS ((%[3]s) EXCEPT ALL (%[2]s))"
		checks = append(checks, fmt.Sprintf(differ, p.name, p.got, p.want))
	}
	return fmt.Sprintf(`WITH landed AS (FROM read_json('%s/landing/*.json', format = 'newline_delimited', ignore_errors = true,
		columns = {id: 'BIGINT', k: 'BIGINT', n: 'DOUBLE'}) WHERE id IS NOT NULL) `, dir) + strings.Join(checks, " UNION ALL ")
}
