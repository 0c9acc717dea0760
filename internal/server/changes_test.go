package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"ingest/generic"
	"ingest/internal/ops/access"
	"ingest/internal/testkit"
)

func TestActionsTakeOnlyTheQuarantinedMessagesThatWereShown(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	topic := broker.Topic("payments", 1)
	produce := func(from, to int) {
		var messages []string
		for id := from; id <= to; id++ {
			messages = append(messages, fmt.Sprintf(`{"id":%d,"kind":"k%d","amount":-1}`, id, id%2))
		}
		broker.Produce(topic, 0, messages...)
	}
	s := newSite(t, map[string]string{"metadata.yaml": fmt.Sprintf(
		"streams: [{name: pay, source: %q, format: json, expectations: [{name: paid, expr: amount > 0, action: quarantine}]}]",
		broker.URL(topic))})
	produce(1, 130)
	s.sync()
	b := newBrowser(t, s.signInAddress())
	tickFirst := func() { act(b, chromedp.Evaluate[bool]("document.querySelector('td input').click(), true")) }

	b.open("quarantine/quarantine.pay", "1–50 of 130")
	tickFirst()
	b.click("Older")
	b.sees("51–100 of 130", "Discard 1 row")
	tickFirst()
	b.click("Newer")
	b.sees("1–50 of 130")
	b.until("document.querySelector('td input').checked")
	if saved := string(b.download("Download CSV of 2 rows", "quarantine.pay.csv")); strings.Count(saved, "\r\n") != 3 {
		t.Errorf("the download has %q", saved)
	}
	b.click("Discard 2 rows")
	b.sees("Discard 2 rows?")
	b.click("Discard")
	b.sees("Discarded 2 rows.", "1–50 of 128")

	// A search's action covers every page of it, and nothing that arrives later.
	b.open("quarantine/quarantine.pay?column=kind&value=k1&offset=50", "51–65 of 65")
	produce(131, 140)
	s.sync()
	b.click("Discard 65 rows")
	b.sees("Discard 65 rows?")
	b.click("Discard")
	b.sees("Discarded 65 rows.", "1–5 of 5")

	s.expect("starter", "PATCH /streams/pay", `{"fields":{"filter":"id > 10"}}`, 200)
	b.open("quarantine/quarantine.pay", "1–50 of 73")
	produce(141, 150)
	s.sync()
	b.click("Replay 73 rows")
	b.sees("Remove 5 rows?")
	s.expect("starter", "GET /quarantine/quarantine.pay", "", 200, `"matching":83`)
	b.click("Replay and remove")
	b.sees("Replayed 73 rows: 0 passed, 68 still failed, 5 dropped or filtered.", "1–50 of 78")

	// After a full refresh, the same ids are other rows.
	must(s.workspace.Sync(t.Context(), generic.SyncOptions{Streams: []string{"pay"}, FullRefresh: true, Wait: true}))
	b.click("Discard 78 rows")
	b.sees("Discard 78 rows?")
	b.click("Discard")
	b.sees("was rebuilt since these rows were shown")
	s.expect("starter", "GET /quarantine/quarantine.pay", "", 200, `"matching":140`)
}

func TestFormsKeepEditsAndConflictsAreSettled(t *testing.T) {
	const yaml = `
grants: [{principal: ana, pipeline: shop}, {principal: bob, pipeline: shop, role: viewer}]
streams: [{name: orders, pipeline: shop, source: landing, expectations: [{name: paid, expr: amount > 0}]}]`
	s := newSite(t, map[string]string{"metadata.yaml": yaml, "landing/1.csv": "id,amount\n1,10\n2,3\n"})
	s.sync()
	s.token("ana", access.Steward)
	s.token("bob", access.Steward)
	b := newBrowser(t, s.url+"/#token="+s.tokens["ana"])
	const asksOnReload = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"

	b.do(chromedp.EmulateViewport(375, 800))
	b.open("table/silver.orders", "amount > 0")
	b.until("document.querySelector('td.condition').offsetWidth > 280")
	b.shoot("phone-rules")
	b.open("edit/orders", "Edit orders")
	b.until("document.querySelector('[name=rule-expr]').offsetWidth > 280 && !(" + asksOnReload + ")")
	b.shoot("phone-form")
	b.do(chromedp.EmulateViewport(1280, 800))
	b.enter("rule-expr", "amount > 5")
	b.until(asksOnReload)
	b.click("Events")
	b.sees("Leave without saving?")
	b.click("Cancel")
	b.until("location.hash === '#/edit/orders' && document.querySelector('[name=rule-expr]').value === 'amount > 5'")

	const theirs = `{"version":1,"fields":{"expectations":[{"name":"paid","expr":"amount > 0"},{"name":"has_id","expr":"id > 0"}]}}`
	for range 2 { // a request that is repeated is no conflict
		s.expect("starter", "PATCH /streams/orders", theirs, 200, `"version":2`)
	}
	const view = `{"fields":{"name":"ids","template":"view","pipeline":"shop","sql":"SELECT id FROM silver.orders"}}`
	s.expect("ana", "POST /streams", view, 201)
	s.expect("ana", "POST /streams", view, 200, `"version":1`)
	s.expect("ana", "POST /streams", strings.Replace(view, "id FROM", "amount FROM", 1), 409, "already")
	b.click("Review the plan")
	b.sees("was changed while this form was open", "Would warn of 1 of 2 rows")
	b.until("!document.querySelector('.plan').innerText.includes('has_id')")
	b.shoot("stale-form")
	b.click("Save and run")
	b.sees("Rows in quarantine")
	s.expect("ana", "GET /streams/orders", "", 200, "has_id", `amount \u003e 5`)

	s.write("metadata.yaml", strings.Replace(yaml, "amount > 0}", "amount > 1}, {name: strict, expr: id < 9, action: fail}", 1))
	must(s.workspace.ApplyYAML(t.Context(), "test"))
	b.sees("1 conflict with the YAML")
	b.open("table/silver.orders", "1 conflict with the YAML", "strict", "has_id")
	var seen struct{ Conflicts []conflict }
	s.expect("bob", "GET /conflicts", "", 200, `"may_settle":false`).into(&seen)
	s.expect("bob", "POST /conflicts/"+seen.Conflicts[0].ID, `{"keep":"written"}`, 403)
	b.click("Review")
	b.sees("paid: amount > 5", "paid: amount > 1")
	b.shoot("conflict")
	b.click("Take the file’s")
	b.sees("There are no conflicts")
	s.expect("ana", "GET /streams/orders", "", 200, "has_id", "strict", `amount \u003e 1`)
}
