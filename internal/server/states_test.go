package server

import (
	"database/sql"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ingest/generic"
	"ingest/internal/pipeline/rules"
	"ingest/internal/workspace/eventlog"
)

func TestQualityCountsEachRowOnce(t *testing.T) {
	const yaml = `streams: [{name: orders, source: landing, columns: [id, CAST(amount AS INT) AS amount],
  expectations: [{name: paid, expr: amount > 0, action: fail}], gold: [{name: copy, sql: FROM silver.orders}]}]`
	s := newSite(t, map[string]string{
		"metadata.yaml":  yaml,
		"landing/1.json": "{\"id\":1,\"amount\":\"5\"}\n{\"id\":2,\"amount\":\"-5\"}\n{\"id\":3,\"amount\":\"five\"}\n{\"id\":4,oops}\n",
	})
	expect := func(want string) {
		t.Helper()
		var got string
		const query = `SELECT group_concat(name || ' ' || failed || '/' || (passed + failed), ', ' ORDER BY name) FROM expectation_runs`
		if err := must(s.workspace.DB()).QueryRow(query).Scan(&got); err != nil || got != want {
			t.Errorf("the log has %q (%v), want %q", got, err, want)
		}
	}
	s.sync()
	s.sync()
	expect("paid 1/2")
	s.write("metadata.yaml", strings.Replace(yaml, "fail", "warn", 1))
	for _, again := range []bool{false, true} {
		must(s.workspace.Sync(t.Context(), generic.SyncOptions{FullRefresh: again, Wait: true}))
		expect("expression_error 1/4, malformed 1/4, paid 1/2")
	}

	run := must(s.workspace.Events()).Start("sync", "test", false)
	for i := range 70 {
		count := rules.Count{Name: "many", Action: rules.Warn, Passed: 10}
		if i == 69 {
			count.Passed, count.Failed = 4, 6
		}
		run.Flow(eventlog.Flow{Stream: "orders", Target: "silver.orders", Status: eventlog.OK, Started: time.Now(), Rules: []rules.Count{count}})
	}
	if err := run.Finish(eventlog.OK); err != nil {
		t.Fatal(err)
	}
	b := newBrowser(t, s.signInAddress())
	b.open("quality", "2 of 4 (50.0%)", "0 to 60.0%")
	for name, numbers := range map[string]string{
		"many": "60.0% 0.86% 6 700", "paid": "50.0% 50.0% 1 2", "malformed": "25.0% 25.0% 1 4", "expression_error": "25.0% 25.0% 1 4",
	} {
		b.until(fmt.Sprintf(`[...document.querySelectorAll('tr')].some((row) => row.innerText.trim().startsWith(%q) &&
			row.innerText.trim().replace(/\s+/g, ' ').endsWith(%q))`, name, numbers))
	}
	b.until("document.querySelectorAll('.bars.warn rect[height=\"26\"]').length === 1")
	b.shoot("quality-counts")
	b.open("table/silver.orders?tab=runs", "Runs 1–50")
	b.click("Older runs")
	b.sees("Runs 51–74")
	b.open("search?q=paid", "silver.orders")
	b.open("search?q=landing", "bronze.orders")
}

func TestPagesFollowTheStateOfADatabaseStream(t *testing.T) {
	dir := t.TempDir()
	db := must(sql.Open("sqlite3", filepath.Join(dir, "shop.db")))
	defer db.Close()
	must(db.Exec("CREATE TABLE stock (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO stock VALUES (1, 5)"))
	yaml := `streams:
  - {name: stock, source: "sqlite://shop.db", options: {table: stock, mode: cursor, cursor: id},
     expectations: [{name: some, expr: n > 0, action: fail}]}
  - {name: total, template: materialized_view, sql: SELECT sum(n) AS n FROM silver.stock}
`
	for i := range 4 {
		yaml += fmt.Sprintf("  - {name: lost_%d, source: nowhere}\n", i)
	}
	s := newWorkspace(t, dir, map[string]string{"metadata.yaml": yaml})
	s.sync()
	asked := make(chan []string, 1)
	server := httptest.NewServer(must(newHandler(handlerConfig{
		Workspace: s.workspace, Listen: "127.0.0.1:0", StartToken: s.tokens["starter"],
		RunNow: func(r generic.Request) error {
			asked <- r.Streams
			return nil
		},
	})))
	defer server.Close()
	s.url = server.URL
	b := newBrowser(t, s.signInAddress())
	b.open("table/silver.stock", "Up to date")
	must(db.Exec("INSERT INTO stock VALUES (2, -1)"))
	s.sync()
	b.sees("The last run of stock failed")

	s.sync("total")
	b.open("table/gold.total", "Blocked", "silver.stock was not brought up to date")
	b.open("")
	b.click("and 3 more")
	b.until("document.querySelectorAll('.notice.bad').length === 5")
	b.enter("filter", "tot")
	b.click("Run now (1 stream)")
	b.sees("A run is queued")
	if streams := <-asked; strings.Join(streams, " ") != "total" {
		t.Errorf("Run now asked for %q", streams)
	}
	b.open("events?stream=lost_1", "bronze.lost_1")
	b.until("!document.querySelector('table').innerText.includes('stock') && document.querySelector('[name=stream]').value === 'lost_1'")

	s.write("metadata.yaml", strings.Replace(yaml, "name: stock,", "name: stock, template: medalion,", 1))
	s.apply()
	b.open("", "stock is invalid", "silver.stock", "bronze.stock")
	b.open("table/silver.stock?tab=rows", "stock is invalid", "1 row")
	server.Close()
	b.sees("This view is out of date", "Unknown")
}

func TestQualityShowsTheExpressionErrorsOfAView(t *testing.T) {
	s := newSite(t, map[string]string{"landing/1.csv": "code\n7\nx\n", "metadata.yaml": `streams: [{name: codes, source: landing,
  gold: [{name: numbers, sql: FROM silver.codes, expectations: [{name: positive, expr: CAST(code AS INT) > 0}]}]}]`})
	s.sync()
	s.expect("starter", "GET /quality", "", 200, `"table":"gold.numbers","stream":"codes","name":"expression_error"`)
}
