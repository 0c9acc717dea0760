package server

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"ingest/generic"
	"ingest/internal/ops/access"
)

func (s *site) tablesOf(who string) string {
	var graph struct{ Nodes []node }
	s.expect(who, "GET /graph", "", 200).into(&graph)
	var names []string
	for _, n := range graph.Nodes {
		names = append(names, n.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestGrantsChooseTablesAndNewOnesInheritThem(t *testing.T) {
	s, runs := newShop(t)
	s.expect("admin", "POST /streams", `{"fields":{"name":"later","template":"materialized_view","tags":["Sales"],"sql":"SELECT 1 AS one"}}`,
		201)
	for who, want := range map[string]string{
		"stranger": "",
		"viewer":   "bronze.orders gold.totals silver.orders sink.export",
		"analyst":  "gold.later gold.totals",
		"auditor":  "bronze.orders gold.later silver.orders",
		"polisher": "silver.orders silver.secret_failing silver.secret_pay",
	} {
		if got := s.tablesOf(who); got != want {
			t.Errorf("%s sees %q, want %q", who, got, want)
		}
	}

	s.expect("promoted", "POST /runs", `{}`, 202)
	s.expect("promoted", "PATCH /streams/orders", `{"fields":{"source":"elsewhere"}}`, 403)
	s.expect("demoted", "POST /runs", `{"streams":["orders"]}`, 403)
	s.expect("demoted", "POST /quarantine/quarantine.orders/discard", `{"all":true}`, 403)
	s.expect("polisher", "GET /quarantine/quarantine.orders", "", 404)
	if want := []string{"promoted: export orders totals"}; !slices.Equal(*runs, want) {
		t.Errorf("runs are %q, want %q", *runs, want)
	}

	s.write("metadata.yaml", strings.Replace(shopYAML, "  - {principal: analyst, layer: gold}\n", "", 1))
	s.apply()
	if got := s.tablesOf("analyst"); got != "" {
		t.Errorf("after the grant ended, analyst sees %q", got)
	}
}

func TestStewardCannotReachBeyondTheGrants(t *testing.T) {
	s, _ := newShop(t)
	rule := func(expr string) string { return fmt.Sprintf(`{"expectations":[{"name":"r","expr":%q}]}`, expr) }
	for _, c := range []struct {
		who, stream, fields string
		status              int
	}{
		{"steward", "orders", rule("amount < (SELECT max(secret_salary) FROM silver.secret_pay)"), 403},
		{"steward", "orders", rule(`EXISTS (FROM "Quarantine"."Secret_Pay")`), 403},
		{"steward", "orders", rule("EXISTS (FROM silver.nowhere)"), 403},
		{"steward", "orders", rule("note <> '${password}'"), 403},
		{"steward", "orders", `{"comment":"\u0024{password}"}`, 403},
		{"steward", "orders", `{"expectations":"[{\"name\":\"r\",\"expr\":\"note <> '\\u0024{password}'\"}]"}`, 403},
		{"steward", "orders", `{"comment":"${env:HOME}"}`, 403},
		{"steward", "orders", rule("EXISTS (FROM read_csv('orders/1.csv'))"), 422},
		{"steward", "orders", rule("EXISTS (FROM 'orders/1.csv')"), 422},
		{"steward", "orders", `{"filter":"id IN (SELECT secret_salary FROM bronze.secret_pay)"}`, 403},
		{"steward", "orders", `{"gold":[{"name":"copy","sql":"FROM silver.secret_pay"}]}`, 403},
		{"steward", "orders", `{"enabled":false,"gold":[{"name":"totals","sql":"FROM silver.secret_pay"}]}`, 403},
		{"steward", "orders", `{"enabled":false,"sql":"FROM silver.secret_pay"}`, 403},
		{"steward", "orders", `{"options":{"min_age":"1s"}}`, 403},
		{"steward", "orders", `{"params":{"a":1}}`, 403},
		{"steward", "orders", `{"tags":["public"]}`, 403},
		{"steward", "orders", `{"pipeline":"hr"}`, 403},
		{"steward", "orders", `{"template":"raw"}`, 403},
		{"steward", "export", `{"target":"elsewhere"}`, 403},
		{"steward", "totals", `{"sql":"FROM silver.orders"}`, 403},
		{"polisher", "orders", `{"columns":["*"]}`, 403},
		{"polisher", "orders", `{"enabled":false}`, 403},
		{"polisher", "orders", rule("_rescued_data LIKE '%4%'"), 403},
		{"polisher", "orders", `{"gold":[{"name":"copy","sql":"FROM silver.orders"}]}`, 403},
	} {
		s.expect(c.who, "PATCH /streams/"+c.stream, `{"fields":`+c.fields+`}`, c.status, "!secret-", "!card-")
	}
	for _, fields := range []string{
		`"name":"v","template":"view","pipeline":"shop","sql":"FROM silver.secret_pay"`,
		`"name":"v","template":"view","pipeline":"hr","sql":"FROM silver.orders"`,
		`"name":"v","template":"view","sql":"FROM silver.orders"`,
		`"name":"v","template":"materialized_view","pipeline":"shop","target":"silver.secret_pay","sql":"SELECT 1"`,
		`"name":"v","template":"sink","pipeline":"shop"`,
	} {
		s.expect("steward", "POST /plan", `{"fields":{`+fields+`}}`, 403)
		s.expect("steward", "POST /streams", `{"fields":{`+fields+`}}`, 403)
	}
	s.expect("admin", "GET /streams/orders", "", 200, `"version":1`)
	s.expect("steward", "PATCH /streams/orders", `{"fields":`+rule("amount >= ${least}")+`}`, 200)
	s.expect("steward", "PATCH /streams/orders",
		`{"fields":{"gold":[{"name":"a","sql":"FROM silver.orders"},{"name":"b","sql":"FROM gold.a"}]}}`, 200)
	s.expect("steward", "PATCH /streams/totals", `{"fields":{"comment":"All of it.","enabled":false}}`, 200)
	s.expect("steward", "PATCH /streams/totals", `{"fields":{"enabled":true}}`, 403, "!secret")
}

func TestARuleOnColumnsThatAreNotStoredTakesTheInputsGrant(t *testing.T) {
	s, _ := newShop(t)
	s.expect("admin", "POST /streams",
		`{"fields":{"name":"keyed","pipeline":"shop","source":"bronze.orders","cdc_keys":["id"],"except_columns":["card"]}}`, 201)
	probe := `{"fields":{"expectations":[{"name":"r","expr":"card LIKE 'card-1%'"}]}}`
	s.expect("polisher", "POST /streams/keyed/plan", probe, 403, "!bronze.orders")
	s.expect("steward", "POST /streams/keyed/plan", probe, 200, `"failed":3`)
}

func TestRowsOfAnInputStayWithItsGrant(t *testing.T) {
	s, _ := newShop(t)
	body := `{"fields":{"expectations":[{"name":"big","expr":"amount > 5","action":"drop"}]}}`
	s.expect("steward", "POST /streams/orders/plan", body, 200, `"failed":3`, "card-2", `"hidden_tables":1`)
	s.expect("polisher", "POST /streams/orders/plan", body, 200, `"failed":3`, "!card-", "!bronze.orders", "withheld")

	// The error of a `fail` rule quotes a row of the input, so it takes a grant on that.
	s.write("orders/2.csv", "id,amount,note,card\n5,1,new,card-5\n")
	s.expect("admin", "PATCH /streams/orders", `{"fields":{"expectations":[{"name":"big","expr":"amount > 5","action":"fail"}]}}`, 200)
	s.sync("orders")
	for _, call := range []string{
		"GET /graph", "GET /tables/silver.orders", "GET /tables/silver.orders/runs", "GET /events?table=silver.orders",
	} {
		s.expect("viewer", call, "", 200, "new")
		s.expect("polisher", call, "", 200, "withheld", "!card-", "!1.csv", "!2.csv")
	}
}

func TestChangesAreAuditedUnderThePrincipal(t *testing.T) {
	s, _ := newShop(t)
	lenient := `{"version":1,"fields":{"expectations":[{"name":"paid","expr":"amount > -6","action":"quarantine"}]}}`
	s.expect("steward", "PATCH /streams/orders", lenient, 200, `"version":2`)
	s.expect("admin", "PATCH /streams/orders", strings.Replace(lenient, "-6", "-7", 1), 409, "steward has changed orders")
	s.expect("viewer", "GET /streams/orders/history", "", 200, `"actor":"steward"`)
	s.expect("steward", "POST /quarantine/quarantine.orders/replay", `{}`, 400)
	s.expect("steward", "POST /quarantine/quarantine.orders/replay", `{"rule":"paid"}`, 200, `"read":3,"written":1`)
	var held struct{ Page grid }
	s.expect("steward", "GET /quarantine/quarantine.orders?column=id&value=3", "", 200, `"matching":1`).into(&held)
	s.expect("promoted", "POST /quarantine/quarantine.orders/discard", `{"ids":["`+*held.Page.Rows[0][0]+`"]}`, 200, `"dropped":1`)
	s.expect("viewer", "GET /quarantine/quarantine.orders", "", 200, `"matching":1`, "last", "!plain")
	s.expect("steward", "POST /runs", `{"streams":["orders"]}`, 202)
	s.expect("viewer", "GET /events", "", 200, "replay by steward", "discard by promoted", "steward asked for a run", "!token")
	s.expect("admin", "GET /events", "", 200, "test created the admin token admin")
}

func TestBadRequestsSayWhy(t *testing.T) {
	s, _ := newShop(t)
	for _, c := range []struct {
		call, body string
		status     int
		text       string
	}{
		{"GET /nowhere", "", 404, "no route"},
		{"GET /events?limit=0", "", 400, "limit must be"},
		{"GET /events?level=loud", "", 400, "level must be"},
		{"GET /tables/silver.orders/rows?column=nope&value=1", "", 400, "no column"},
		{"GET /tables/silver.orders/rows?value=%27%20OR%20true--", "", 200, `"rows":[]`},
		{"GET /quarantine/quarantine.orders?rule=%27)%20OR%20true--", "", 200, `"matching":0`},
		{"GET /tables/sink.export/rows", "", 400, "keeps no rows"},
		{"GET /quarantine/silver.orders", "", 404, "not a quarantine"},
		{"POST /runs", `{"stream":"orders"}`, 400, "unknown field"},
		{"POST /runs", `{"streams":["` + strings.Repeat("x", largestBody) + `"]}`, 413, "1 MiB"},
		{"POST /streams", `{"fields":{"source":"orders"}}`, 422, "needs a name"},
		{"POST /streams", `{"fields":{"name":"a b","source":"orders"}}`, 422, "name"},
		{"POST /streams", `{"fields":{"name":"ORDERS","source":"orders"}}`, 409, "already"},
		{"POST /streams", `{"fields":{"name":"fresh"}}`, 422, "source"},
		{"POST /streams", `{"fields":{"name":"fresh","sorce":"orders"}}`, 422, "source"},
		{"PATCH /streams/orders", `{"fields":{"name":"other"}}`, 422, "identity"},
		{"PATCH /streams/orders", `{"fields":{"filter":"amont > 0"}}`, 422, "amount"},
		{"PATCH /streams/orders", `{"fields":{"gold":[{"name":"totals","sql":"SELECT 1"}]}}`, 422, "both orders and totals"},
	} {
		s.expect("admin", c.call, c.body, c.status, c.text)
	}
}

func TestOtherSitesAndHostsAreRefused(t *testing.T) {
	s := newWorkspace(t, t.TempDir(), map[string]string{"metadata.yaml": "streams: []\n"}).listen(func(generic.Request) error { return nil })
	for _, c := range []struct {
		method, path string
		status       int
		headers      []string
	}{
		{"GET", "/", 200, nil},
		{"GET", "/", 200, []string{"Sec-Fetch-Site", "cross-site"}},
		{"GET", "/api/v1/me", 200, []string{"Host", "localhost:9000"}},
		{"GET", "/api/v1/me", 200, []string{"Host", "[::1]:9000"}},
		{"POST", "/api/v1/runs", 202, []string{"Origin", s.url}},
		{"GET", "/", 403, []string{"Host", "other.example"}},
		{"GET", "/healthz", 403, []string{"Host", "other.example"}},
		{"GET", "/metrics", 403, []string{"Host", "localhost.other.example"}},
		{"GET", "/api/v1/me", 403, []string{"Host", "127.0.0.1.other.example:80"}},
		{"GET", "/api/v1/me", 403, []string{"Sec-Fetch-Site", "cross-site"}},
		{"POST", "/api/v1/runs", 403, []string{"Sec-Fetch-Site", "same-site"}},
		{"POST", "/api/v1/runs", 403, []string{"Origin", "http://other.example"}},
		{"POST", "/api/v1/runs", 403, []string{"Origin", "null"}},
		{"POST", "/api/v1/runs", 415, []string{"Content-Type", "text/plain"}},
		{"GET", "/api/v1/me", 401, []string{"Authorization", ""}},
		{"GET", "/metrics", 401, []string{"Authorization", "Bearer "}},
	} {
		got := s.request("starter", c.method, c.path, "{}", c.headers...)
		if got.status != c.status || got.header.Get("Content-Security-Policy") != policy {
			t.Errorf("%s %s with %q: status %d, want %d; headers %v", c.method, c.path, c.headers, got.status, c.status, got.header)
		}
	}
}

func TestLoopbackTakesATokenAlsoWhenThereIsNone(t *testing.T) {
	s := newWorkspace(t, t.TempDir(), map[string]string{"metadata.yaml": "streams: []\n"}).listen(nil)
	s.expect("", "GET /me", "", 401)
	s.expect("starter", "GET /me", "", 200, `"role":"admin"`)
	s.token("last", access.Viewer)
	if err := access.NewTokens(must(s.workspace.DB())).Revoke(t.Context(), "test", "last"); err != nil {
		t.Fatal(err)
	}
	s.expect("last", "GET /me", "", 401)
	s.expect("", "GET /me", "", 401)
}

func TestBeyondLoopbackTakesTokens(t *testing.T) {
	s := newWorkspace(t, t.TempDir(), map[string]string{"metadata.yaml": "streams: []\n"})
	// New binds nothing: these addresses are only what it is told.
	exposed := []handlerConfig{
		{Listen: "0.0.0.0:1"}, {Listen: ":1"}, {Listen: "[::]:1"}, {Listen: "127.0.0.1:1", Hosts: []string{"lake.example"}},
	}
	for _, config := range exposed {
		config.Workspace = s.workspace
		if _, err := newHandler(config); !errors.Is(err, errNoTokens) {
			t.Errorf("%s %v: got %v", config.Listen, config.Hosts, err)
		}
	}
	s.token("ops", access.Admin)
	s.mount(handlerConfig{Workspace: s.workspace, Listen: "0.0.0.0:1", Hosts: []string{"Lake.example"}})
	for host, status := range map[string]int{"lake.example:443": 200, "192.0.2.7": 200, "other.example": 403} {
		if got := s.request("ops", "GET", apiRoot+"/me", "", "Host", host); got.status != status {
			t.Errorf("host %s: status %d, want %d", host, got.status, status)
		}
	}
	if err := access.NewTokens(must(s.workspace.DB())).Revoke(t.Context(), "test", "ops"); err != nil {
		t.Fatal(err)
	}
	s.expect("ops", "GET /me", "", 401)
	s.expect("starter", "GET /me", "", 401)
	s.expect("", "GET /me", "", 401)
}

func TestCSVIsSafeInASpreadsheet(t *testing.T) {
	for text, want := range map[string]string{
		"-5.25": "-5.25", "1e+20": "1e+20", "plain": `"plain"`, "": `""`, `say "a"`: `"say ""a"""`, "2026-03-01": `"2026-03-01"`,
		"=1+1": `"'=1+1"`, "+1": `"'+1"`, "-1+1": `"'-1+1"`, "@A1": `"'@A1"`, "  =1": `"'  =1"`, "＝1": `"'＝1"`,
		"\tx": "\"'\tx\"", "a;=1": `"a;'=1"`, "a\n=1": "\"a\n'=1\"",
	} {
		if got := spreadsheetCell(text); got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
	s, _ := newShop(t)
	got := s.expect("viewer", "GET /quarantine/quarantine.orders/csv?rule=paid", "", 200)
	records := must(csv.NewReader(strings.NewReader(strings.TrimPrefix(got.body, "\ufeff"))).ReadAll())
	if len(records) != 4 || !slices.Equal(records[3][1:4], []string{"2", "-5", "'=1+1"}) {
		t.Errorf("got %q", records)
	}
}

func TestSeriesKeepsItsSum(t *testing.T) {
	for _, n := range []int{0, 1, mostPoints, mostPoints + 1, 1000} {
		s, runs := seriesOf(slices.Repeat([]point{{Runs: 1, Failed: 2}}, n)), 0
		for _, p := range s.Points {
			runs += p.Runs
			if p.Runs == 0 {
				t.Errorf("of %d runs, a point has none", n)
			}
		}
		if len(s.Points) != min(n, mostPoints) || runs != n || s.Total.Failed != int64(2*n) {
			t.Errorf("%d runs give %+v", n, s)
		}
	}
}
