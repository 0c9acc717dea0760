package server

import (
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"ingest/internal/ops"
	"ingest/internal/ops/access"
)

func TestOnboardSeeARuleFailFixItAndReplay(t *testing.T) {
	s := newSite(t, map[string]string{"metadata.yaml": "streams: []\n", "landing/1.csv": "id,amount\n41,10\n42,0\n43,-5\n"})
	b := newBrowser(t, s.signInAddress())
	for page, text := range map[string]string{
		"quality": "Nothing to measure", "quarantine": "Nothing is in quarantine", "events": "No events yet", "search?q=x": "Nothing matches",
	} {
		b.open(page, text)
		b.shoot("empty-" + page[:6])
	}
	b.open("", "No streams yet")
	b.shoot("empty-pipeline")

	b.click("Add the first stream")
	b.enter("name", "orders")
	b.enter("source", "landing")
	b.click("Add a rule")
	b.enter("rule-name", "paid")
	b.enter("rule-expr", "amont > 0")
	b.click("Review the plan")
	b.sees(`did you mean "amount"?`)
	b.shoot("new-problem")
	b.enter("rule-expr", "amount > 0")
	b.click("Review the plan")
	b.sees("Columns of bronze.orders", "silver.orders is new")
	b.shoot("new-plan")
	s.expect("starter", "GET /streams/orders", "", 404)
	b.click("Save and run")
	b.sees("1 row · 2 held") // the graph follows the run by itself

	b.click("Quality")
	b.sees("paid", "66.7%")
	b.open("table/silver.orders?tab=rows", "A sample of 1 row")
	b.enter("value", "42\r")
	b.click("Look in the quarantine")
	b.click("View")
	b.sees("Where it came from", "landing/1.csv")
	b.click("Close")

	b.click("Edit rules")
	b.enter("rule-expr", "amount >= 0")
	b.click("Review the plan")
	b.sees("Would reject 1 of 3 rows", "Applies to new rows")
	b.enter("rule-expr", "amount > -1")
	b.until("!document.body.innerText.includes('Save and run')") // what is saved is what was planned
	b.click("Review the plan")
	b.sees("Save and run")
	b.do(chromedp.KeyEvent("\r")) // the focus is on Save
	b.until("document.querySelector('.node')")

	b.open("quarantine/quarantine.orders?rule=paid")
	if saved := string(b.download("Download CSV", "quarantine.orders.csv")); !strings.Contains(saved, ",43,-5,") {
		t.Errorf("the download has %q", saved)
	}
	b.click("Replay 2 rows")
	b.sees("1 passed, 1 still failed")
	s.expect("starter", "GET /tables/silver.orders/rows", "", 200, `["42","0"]`, `["41","10"]`, "!43")
	b.click("Discard 1 row")
	b.sees("Discard 1 row?")
	b.shoot("discard")
	b.click("Discard")
	b.sees("This quarantine is empty")
}

func TestMarkupShowsAsText(t *testing.T) {
	const name, text = "<u>name</u>", "<img src=x id=planted><u>text</u>"
	s := newSite(t, map[string]string{
		"landing/<u>file.json": fmt.Sprintf(`{"id":1,%q:%[2]q}`+"\n"+`{"id":-1,%[1]q:%[2]q}`+"\n", name, text),
		"metadata.yaml": strings.ReplaceAll(`
streams:
  - {name: notes, source: landing, pipeline: "TEXT", owner: "TEXT", comment: "TEXT", tags: ["TEXT"], column_comments: {id: "TEXT"},
     expectations: [{name: sound, expr: "id > 0 OR 'TEXT' = ''", action: quarantine}]}
  - {name: failing, source: silver.notes, expectations: [{name: never, expr: id > 5, action: fail}]}
`, "TEXT", text),
	})
	s.sync()
	b := newBrowser(t, s.signInAddress())
	check := func() {
		t.Helper()
		if act(b, chromedp.Evaluate[bool]("document.querySelector('u, #planted') !== null")) {
			t.Errorf("markup became an element in %s", act(b, chromedp.Location()))
		}
	}
	for page, shown := range map[string]string{
		"": text, "table/silver.notes": name, "table/silver.notes?tab=rows": text, "table/silver.notes?tab=lineage&column=" + name: name,
		"table/silver.failing?tab=runs": "<u>", "quality": text, "events": "<u>", "search?q=<u>": name, "table/" + "%3Cu%3Enowhere": "<u>nowhere",
	} {
		b.open(page, shown)
		check()
	}
	b.open("quarantine/quarantine.notes", text)
	b.click("View")
	b.sees("<u>file.json")
	check()
	b.open("edit/notes")
	b.enter("rule-expr", "id > 5")
	b.click("Review the plan")
	b.sees("Would reject 2", "planted")
	check()
}

func TestSignInAndSeeOnlyWhatIsGranted(t *testing.T) {
	s, _ := newShop(t)
	b := newBrowser(t, s.signInAddress())
	b.sees("silver.secret_pay")
	b.until("!location.href.includes('token')")
	b.click("Sign out")
	b.open("", "Sign in")
	b.enter("token", "wrong\r")
	b.sees("That token is not valid")
	b.shoot("sign-in")
	b.enter("token", s.tokens["analyst"]+"\r")
	b.sees("gold.totals")
	b.until("!/silver|Run now|New stream/.test(document.body.innerText)")
	b.click("gold.totals")
	b.click("Lineage")
	b.sees("Not granted to you")
	b.shoot("lineage-hidden")
	if err := access.NewTokens(must(s.workspace.DB())).Revoke(t.Context(), "test", "analyst"); err != nil {
		t.Fatal(err)
	}
	b.click("Pipeline")
	b.sees("Sign in")
}

func TestPagesOfTheDemo(t *testing.T) {
	dir := t.TempDir()
	must(ops.LandDemo(dir))
	s := newWorkspace(t, dir, nil).serve()
	for range 6 {
		s.sync()
		must(ops.LandDemo(dir))
	}
	s.sync()
	b := newBrowser(t, s.signInAddress())
	b.do(chromedp.EmulateViewport(960, 512))
	b.sees("gold.revenue_by_country")
	b.shoot("workbench") // the picture in docs
	b.do(chromedp.EmulateViewport(1280, 800))
	for _, page := range [][3]string{
		{"table", "table/silver.orders", "One row for each order placed."},
		{"table-rows", "table/silver.customers?tab=rows", "@example.com"},
		{"table-lineage", "table/silver.orders?tab=lineage", "landing/orders"},
		{"table-column", "table/gold.revenue_by_country?tab=lineage&column=revenue", "bronze.orders"},
		{"table-runs", "table/silver.orders?tab=runs", "rule paid"},
		{"table-history", "table/silver.orders?tab=history", "Created with 6 columns"},
		{"quality", "quality", "usual_size"},
		{"quarantines", "quarantine", "quarantine.orders"},
		{"events", "events", "written"},
		{"search", "search?q=revenue", "gold.daily_revenue.revenue"},
		{"quarantine", "quarantine/quarantine.orders", "malformed"},
	} {
		b.open(page[1], page[2])
		b.shoot(page[0])
	}
	b.click("View")
	b.shoot("quarantine-row")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.until("!document.querySelector('dialog')")
	b.do(chromedp.KeyEvent("/"))
	b.until("document.activeElement.name === 'q'")
	b.enter("q", "email\r")
	b.sees("silver.customers.email")
	b.do(chromedp.KeyEvent("\t\t\r")) // past the list itself, to its first link
	b.sees("Source · email")
	b.open("edit/orders")
	b.enter("rule-expr", "quantity <= 3")
	b.click("Review the plan")
	b.sees("Would warn of")
	b.shoot("edit")
	b.click("Pipeline")
	b.click("Leave")
	b.sees("Rows in quarantine")

	s.write("landing/orders/late.json", `{"order_id":null,"customer_id":"n/a","channel":"web","quantity":1,"amount":5.00,`+
		`"ordered_at":"2026-04-01T00:00:00Z","coupon":"A"}`+"\n")
	s.write("metadata/more.yaml", "streams:\n  - {name: returns, source: landing/customers, freshness: 1ms, pipeline: support}\n"+
		"  - {name: typo, template: medalion, source: x}\n")
	s.sync()
	b.open("", "silver.orders failed", "typo is invalid")
	b.shoot("failing-pipeline")
	b.do(chromedp.Click("button.theme"))
	for _, page := range [][3]string{
		{"pipeline", "", "Blocked"}, {
			"table", "table/silver.orders?tab=runs", "has_id",
		}, {"quality", "quality", "Rescued values"}, {"missing", "table/silver.nope", "Not found"},
	} {
		b.open(page[1], page[2])
		b.shoot("failing-dark-" + page[0])
	}
	b.open("edit/typo", "Edit typo", `did you mean "medallion"?`)
	b.shoot("failing-dark-edit")
	b.do(chromedp.EmulateViewport(420, 800))
	b.open("table/silver.orders", "has_id")
	b.shoot("narrow")
}

func TestGraphOfAThousandStreams(t *testing.T) {
	yaml := "streams:\n"
	for i := range 1000 {
		source := "landing"
		if i == 777 {
			source = "missing"
		}
		yaml += fmt.Sprintf("  - {name: feed_%04d, source: %s, pipeline: region_%d}\n", i, source, min(i/100, 7))
	}
	s := newSite(t, map[string]string{"metadata.yaml": yaml, "landing/1.csv": "id\n1\n"})
	s.sync("feed_0777", "feed_0700", "feed_0701", "feed_0001")
	b := newBrowser(t, s.signInAddress())
	b.open("", "2,000", "bronze.feed_0777 failed")
	b.shoot("thousand")
	b.click("region_7")
	b.until("document.querySelector('.node')?.innerText.includes('feed_0777') && document.querySelectorAll('.node').length < 100")
	b.shoot("thousand-open")
	b.enter("filter", "feed_0420")
	b.until("document.querySelectorAll('.node').length === 2")
}

func TestPagesUseNoMarkupAndNoNetwork(t *testing.T) {
	forbidden := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|document\.write|eval\(|https?://[^\s'"]+`)
	err := fs.WalkDir(ui, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			for _, found := range forbidden.FindAllString(string(must(ui.ReadFile(path))), -1) {
				if found != "http://www.w3.org/2000/svg" {
					t.Errorf("%s has %s", path, found)
				}
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
