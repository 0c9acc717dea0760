package server

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit"
)

func TestWhyKeepsToTheGrants(t *testing.T) {
	s, _ := newShop(t)
	why := func(table, where string) string {
		return "GET /tables/" + table + "/why?where=" + url.QueryEscape(where)
	}
	s.expect("viewer", why("silver.orders", "id = 2"), "", 200, `"fate":"quarantined"`, `"quarantine":"quarantine.orders"`)
	// With silver alone, neither a rejected record nor a column that only bronze has can be asked about.
	s.expect("polisher", why("silver.orders", "id < 3"), "", 200, `"fate":"present"`, "no grant", "!quarantined", "!card-")
	s.expect("polisher", why("silver.orders", "card = 'card-1'"), "", 400, "no column")
	s.expect("viewer", why("gold.totals", "secret_salary > 0"), "", 400, "!secret-")
	for _, where := range []string{
		"", "id IN (SELECT 1 FROM silver.secret_pay)", "true) OR (true", "true; SELECT 1", "EXISTS (FROM read_csv('orders/1.csv'))",
	} {
		s.expect("viewer", why("silver.orders", where), "", 400, "!secret-")
	}
	s.expect("admin", why("sink.export", "true"), "", 400, "is a sink")

	const noRules = `{"fields":{"expectations":null}}`
	s.expect("polisher", "POST /streams/orders/diff", noRules, 403)
	s.expect("steward", "POST /streams/orders/diff", noRules, 200, `"table":"silver.orders","added":3`, "!secret")
	s.expect("polisher", "GET /tables/silver.orders/loads", "", 200, `"loads":[]`)
}

func TestFindComparesByValue(t *testing.T) {
	s := newWorkspace(t, t.TempDir(), map[string]string{
		"metadata.yaml": `streams: [{name: t, source: in, options: {min_age: 0s}, schema: {price: "decimal(9,2)"}}]`,
		"in/1.jsonl": `{"id": 2, "price": 56.80, "name": " Ann ", "at": "2026-03-01T10:00:00Z", "ok": true}
{"id": 9007199254740993, "price": 3, "name": "Bo", "at": "2026-03-02T10:00:00Z", "ok": false}
`,
	}).listen(nil)
	s.sync()
	for value, rows := range map[string]int{
		"56.8": 1, " 56.800 ": 1, "56.801": 0, "2.0": 1, "1.5": 0, "1": 0, "Ann": 1, "TRUE": 1, "2026-03-01T12:00:00+02:00": 1,
		"9007199254740993": 1, "9007199254740992": 0, "' OR true --": 0,
	} {
		var page struct{ Matching int }
		s.expect("starter", "GET /tables/silver.t/rows?value="+url.QueryEscape(value), "", 200).into(&page)
		if page.Matching != rows {
			t.Errorf("%q finds %d rows, want %d", value, page.Matching, rows)
		}
	}
}

func TestExplainARowAndAcceptABatchInTheBrowser(t *testing.T) {
	orders := "order_id,customer_id,amount\n141,7,0\n142,141,500\n143,7,600\n"
	for id := range 60 {
		orders += fmt.Sprintf("%d,9,56.80\n", 1000+id)
	}
	s := newWorkspace(t, t.TempDir(), map[string]string{"landing/1.csv": orders, "metadata.yaml": `
streams:
  - name: orders
    source: landing
    options: {min_age: 0s}
    expectations:
      - {name: paid, expr: amount > 0, action: drop}
      - {name: small, expr: amount < 100, action: quarantine}
    checks: [{name: one_per_order, unique: [order_id]}]
`})
	s.sync()
	s.write("landing/2.csv", "order_id,customer_id,amount\n1000,8,1\n")
	s.sync()
	s.write("landing/3.csv", "order_id,customer_id,amount\n1001,6,1\n")
	b := newBrowser(t, s.serve().signInAddress())

	b.open("table/silver.orders?tab=rows", "A sample of 50 rows")
	b.enter("value", " 56.8\r")
	b.sees("1–50 of 60 rows")
	b.click("Next")
	b.sees("51–60 of 60 rows", "1059")
	b.enter("value", "141\r")
	b.sees("Dropped", "It broke paid", "landing/1.csv")
	b.until("!/Look in the quarantine|142/.test(document.querySelector('main').innerText)") // 142's customer is 141
	b.shoot("why")
	b.enter("where", "order_id = 143\r")
	b.click("Look in the quarantine")
	b.sees("600")
	b.until("!document.querySelector('main table').innerText.includes('500')")

	b.open("table/silver.orders?tab=rows&where=customer_id%3D8", "held back by the check one_per_order")
	b.do(chromedp.EmulateViewport(375, 800))
	for _, page := range []string{"table/silver.orders?tab=rows&where=customer_id%3D8", "events", "table/silver.orders?tab=loads", "quality"} {
		b.open(page)
		b.until("document.querySelector('td:is(.prose, .message)').offsetWidth > 280")
	}
	b.sees("holds a batch")
	b.shoot("checks")
	s.expect("starter", "POST /tables/silver.orders/accept", `{"checks":{"one_per_order":7}}`, 409)
	b.click("Accept…")
	b.click("Accept the batch")
	b.until("/accepted\\s+by /.test(document.querySelector('main').innerText)")
	s.expect("starter", "GET /tables/silver.orders/rows?column=customer_id&value=8", "", 200, `"matching":1`)
	s.expect("starter", "GET /tables/silver.orders/loads", "", 200, "!3.csv") // nobody had seen it
}

func TestRetractALoadAndCompareRowsInTheBrowser(t *testing.T) {
	s := newWorkspace(t, t.TempDir(), map[string]string{
		"metadata.yaml": "streams: [{name: orders, source: landing, format: csv, options: {min_age: 0s}}]",
		"landing/1.csv": "id,amount\n1,5\n2,6\n", "landing/2.csv": "id,amount\n3,7\n",
		"landing/bad.csv.gz": "\x1f\x8b\x08" + strings.Repeat("x", 40),
	})
	s.sync()
	b := newBrowser(t, s.serve().signInAddress())
	b.open("table/silver.orders?tab=loads&file=1.csv", "Held back", "bad.csv.gz", "1 load")
	b.shoot("loads")
	b.click("Retract…")
	b.sees("Rows after")
	b.until(`/silver.orders\s+3\s+2\s+0\s+1/.test(document.querySelector('dialog').innerText)`)
	b.shoot("retract")
	s.expect("starter", "GET /tables/bronze.orders/loads", "", 200, "1.csv")
	b.click("Retract 2 records")
	b.sees("No loads")
	s.sync()
	b.open("table/silver.orders?tab=rows&value=2", "Retracted", "landing/1.csv")

	b.open("edit/orders")
	b.click("Add a rule")
	b.enter("rule-name", "small")
	b.enter("rule-expr", "amount < 7")
	b.click("Review the plan")
	b.click("Compare the rows")
	b.sees("0 added, 1 removed, 0 changed", "id: 3")
	b.shoot("diff")
}

func TestExplainAndRetractMessagesInTheBrowser(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	topic := broker.Topic("clicks", 1)
	const first, second = `{"site": "x", "id": 1, "page": "a"}`, `{"site": "x", "id": 1, "page": "b"}`
	broker.Produce(topic, 0, first, `{"site": "x", "id": 2, "page": oops`, second, first)
	s := newWorkspace(t, t.TempDir(), map[string]string{
		"metadata.yaml": fmt.Sprintf("streams: [{name: clicks, source: %q, format: json, cdc_keys: [site, id]}]", broker.URL(topic)),
	})
	s.sync()
	b := newBrowser(t, s.serve().signInAddress())
	b.open("table/silver.clicks?tab=rows&value=2", "Malformed", "partition 0, offset 1")
	b.until(`document.querySelector('[name=where]').value === "trim(\"site\") = '2' OR id = 2"`)
	b.open("table/silver.clicks?tab=rows&where=_offset%3D0", "Superseded", "partition 0, offset 2")
	b.open("table/silver.clicks?tab=rows&where=_offset%3D3", "It is in silver.clicks")
	b.open("table/silver.clicks?tab=loads")
	b.until("document.querySelector('tbody button').click() ?? true") // the newest, however the messages were batched
	b.click("Retract ")
	b.sees("Retracted ")
	s.sync()
	s.expect("starter", "GET /tables/silver.clicks/why?where=_offset%3D3", "", 200, `"fate":"retracted"`, `"offset":"3"`)
}

func TestWhyTellsTheFateOfEachMessage(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	topic := broker.Topic("pay", 1)
	for _, message := range [][2]string{{"1", "5"}, {"1", "5"}, {"2", "0"}, {"3", "500"}, {"4", "13"}, {"5", "6"}, {"5", ""}} {
		record := &kgo.Record{Topic: topic, Key: fmt.Appendf(nil, `{"id": %s}`, message[0])}
		if message[1] != "" { // or else it is a tombstone
			record.Value = fmt.Appendf(nil, `{"id": %s, "amount": %s}`, message[0], message[1])
		}
		broker.Send(record)
	}
	const rules = `format: json, filter: amount <> 13,
    expectations: [{name: paid, expr: amount > 0, action: drop}, {name: small, expr: amount < 100, action: quarantine}]`
	s := newWorkspace(t, t.TempDir(), map[string]string{"metadata.yaml": fmt.Sprintf(`streams:
  - {name: first, source: %q, dedupe_keys: [id], %s}
  - {name: latest, source: %[1]q, cdc_keys: [id], %s}`, broker.URL(topic), rules)}).listen(nil)
	s.sync()
	for table, want := range map[string]string{
		"first":  "0 present, 1 duplicate, 2 dropped, 3 quarantined, 4 filtered, 5 present",
		"latest": "0 superseded, 1 present, 2 dropped, 3 quarantined, 4 filtered, 5 deleted, 6 deleted",
	} {
		var answer struct {
			Records []struct{ Offset, Fate string }
		}
		s.expect("starter", "GET /tables/silver."+table+"/why?where=true", "", 200).into(&answer)
		var got []string
		for _, record := range answer.Records {
			got = append(got, record.Offset+" "+record.Fate)
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s: got %q, want %s", table, got, want)
		}
	}
}
