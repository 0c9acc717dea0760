package server

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The callers, in the order of each case's statuses: no token, a false one, a steward with no grants,
// then a viewer and a steward of the pipeline shop, and an admin.
var callers = []string{"", "forger", "stranger", "viewer", "steward", "admin"}

var (
	anyone      = []int{401, 401, 200, 200, 200, 200}
	ofShop      = []int{401, 401, 404, 200, 200, 200}
	ofHR        = []int{401, 401, 404, 404, 404, 200}
	changesShop = []int{401, 401, 404, 403, 200, 200}
	changesHR   = []int{401, 401, 404, 403, 404, 200}
)

// WHO in a body stands for the caller.
var routeCases = []struct {
	route, path, body string
	statuses          []int
}{
	{"GET /me", "/me", "", anyone},
	{"GET /graph", "/graph", "", anyone},
	{"GET /tables/{name}", "/tables/bronze.orders", "", ofShop},
	{"GET /tables/{name}", "/tables/gold.totals", "", ofShop},
	{"GET /tables/{name}", "/tables/sink.export", "", ofShop},
	{"GET /tables/{name}", "/tables/silver.secret_pay", "", ofHR},
	{"GET /tables/{name}/rows", "/tables/silver.orders/rows", "", ofShop},
	{"GET /tables/{name}/rows", "/tables/quarantine.secret_pay/rows", "", ofHR},
	{"GET /tables/{name}/runs", "/tables/gold.totals/runs", "", ofShop},
	{"GET /tables/{name}/runs", "/tables/silver.secret_failing/runs", "", ofHR},
	{"GET /tables/{name}/why", "/tables/gold.totals/why?where=true", "", ofShop},
	{"GET /tables/{name}/why", "/tables/silver.secret_pay/why?where=true", "", ofHR},
	{"GET /tables/{name}/loads", "/tables/silver.orders/loads", "", ofShop},
	{"GET /tables/{name}/loads", "/tables/silver.secret_pay/loads", "", ofHR},
	{"POST /tables/{name}/retract", "/tables/bronze.orders/retract", `{}`, []int{401, 401, 403, 403, 403, 400}},
	{"POST /tables/{name}/accept", "/tables/silver.orders/accept", `{"checks":{"c":1}}`, []int{401, 401, 404, 403, 409, 409}},
	{"GET /checks", "/checks", "", anyone},
	{"POST /streams/{name}/diff", "/streams/secret_pay/diff", `{"fields":{"owner":"WHO"}}`, changesHR},
	{"GET /lineage/{name}", "/lineage/orders", "", ofShop},
	{"GET /lineage/{name}", "/lineage/gold.totals", "", ofShop},
	{"GET /lineage/{name}", "/lineage/silver.orders?column=amount", "", ofShop},
	{"GET /lineage/{name}", "/lineage/silver.secret_pay.secret_salary", "", ofHR},
	{"GET /lineage/{name}", "/lineage/secre_pay", "", []int{401, 401, 404, 404, 404, 404}},
	{"GET /search", "/search?q=e", "", anyone},
	{"GET /events", "/events", "", anyone},
	{"GET /quality", "/quality", "", anyone},
	{"GET /quarantine", "/quarantine", "", anyone},
	{"GET /quarantine/{name}", "/quarantine/quarantine.orders", "", ofShop},
	{"GET /quarantine/{name}", "/quarantine/quarantine.secret_pay", "", ofHR},
	{"GET /quarantine/{name}/csv", "/quarantine/quarantine.orders/csv", "", ofShop},
	{"GET /quarantine/{name}/csv", "/quarantine/quarantine.secret_pay/csv", "", ofHR},
	{"POST /quarantine/{name}/replay", "/quarantine/quarantine.orders/replay", `{"all":true}`, changesShop},
	{"POST /quarantine/{name}/replay", "/quarantine/quarantine.secret_pay/replay", `{"all":true}`, changesHR},
	{"POST /quarantine/{name}/discard", "/quarantine/quarantine.orders/discard", `{"rule":"paid"}`, changesShop},
	{"POST /quarantine/{name}/discard", "/quarantine/quarantine.secret_pay/discard", `{"all":true}`, changesHR},
	{"POST /runs", "/runs", `{}`, []int{401, 401, 403, 403, 202, 202}},
	{"POST /runs", "/runs", `{"streams":["orders"]}`, []int{401, 401, 404, 403, 202, 202}},
	{"POST /runs", "/runs", `{"streams":["orders","secret_pay"]}`, []int{401, 401, 404, 403, 404, 202}},
	{"GET /form", "/form", "", []int{401, 401, 200, 403, 200, 200}},
	{"GET /streams/{name}", "/streams/totals", "", ofShop},
	{"GET /streams/{name}", "/streams/export", "", ofShop},
	{"GET /streams/{name}", "/streams/secret_pay", "", ofHR},
	{"GET /streams/{name}/history", "/streams/export/history", "", ofShop},
	{"GET /streams/{name}/history", "/streams/totals/history", "", ofShop},
	{"GET /streams/{name}/history", "/streams/secret_pay/history", "", ofHR},
	{"GET /conflicts", "/conflicts", "", anyone},
	{"POST /conflicts/{id}", "/conflicts/none", `{"keep":"stored"}`, []int{401, 401, 409, 403, 409, 409}},
	{"POST /plan", "/plan", newView, []int{401, 401, 403, 403, 200, 200}},
	{"POST /plan", "/plan", newSource, []int{401, 401, 403, 403, 403, 200}},
	{"POST /streams", "/streams", newView, []int{401, 401, 403, 403, 201, 201}},
	{"POST /streams", "/streams", newSource, []int{401, 401, 403, 403, 403, 201}},
	{"POST /streams/{name}/plan", "/streams/orders/plan", newRule, changesShop},
	{"POST /streams/{name}/plan", "/streams/secret_pay/plan", `{"fields":{"owner":"WHO"}}`, changesHR},
	{"PATCH /streams/{name}", "/streams/orders", newRule, changesShop},
	{"PATCH /streams/{name}", "/streams/orders", `{"fields":{"source":"elsewhere"}}`, []int{401, 401, 404, 403, 403, 200}},
	{"PATCH /streams/{name}", "/streams/secret_pay", `{"fields":{"owner":"WHO"}}`, changesHR},
}

const (
	newView   = `{"fields":{"name":"view_WHO","template":"materialized_view","pipeline":"shop","sql":"SELECT id FROM silver.orders"}}`
	newSource = `{"fields":{"name":"load_WHO","pipeline":"shop","source":"orders"}}`
	newRule   = `{"fields":{"expectations":[{"name":"by_WHO","expr":"amount < 0"}]}}`
)

func TestEveryRouteAgainstEveryRole(t *testing.T) {
	s, _ := newShop(t)
	tested := map[string]bool{}
	for _, c := range routeCases {
		method, _, _ := strings.Cut(c.route, " ")
		tested[c.route] = true
		for i, who := range callers {
			got := s.expect(who, method+" "+c.path, strings.ReplaceAll(c.body, "WHO", who), c.statuses[i])
			// An answer may repeat the name that was asked for, and the manual's words, but nothing else of hr's.
			asked := strings.Contains(c.path+c.body, "secret") || c.path == "/form"
			if leak := regexp.MustCompile(`secret[-_ ]\w+|outside-\w+|min_age`).FindString(got.body); who != "admin" && !asked && leak != "" {
				t.Errorf("%s %s shows %q to %q: %s", method, c.path, leak, who, got.body)
			}
		}
	}
	for _, r := range routes {
		if !tested[r.method+" "+r.path] {
			t.Errorf("%s %s has no case", r.method, r.path)
		}
	}
	for who, status := range map[string]int{"": 401, "forger": 401, "viewer": 403, "steward": 403, "monitor": 200, "admin": 200} {
		if got := s.request(who, "GET", "/metrics", ""); got.status != status {
			t.Errorf("/metrics as %q: status %d, want %d", who, got.status, status)
		}
		if got := s.request(who, "GET", "/healthz", ""); got.status != 200 {
			t.Errorf("/healthz as %q: status %d", who, got.status)
		}
	}
}

func TestManualListsTheRoutes(t *testing.T) {
	var documented, served []string
	manual := string(must(os.ReadFile("../../docs/reference/api.md")))
	for _, row := range regexp.MustCompile("(?m)^\\| `([A-Z]+ /[^`]*)` \\| (\\w+) \\|").FindAllStringSubmatch(manual, -1) {
		documented = append(documented, row[1]+" "+row[2])
	}
	for _, r := range routes {
		served = append(served, r.method+" "+r.path+" "+r.least.String())
	}
	slices.Sort(documented)
	slices.Sort(served)
	if !slices.Equal(documented, served) {
		t.Errorf("docs/reference/api.md has\n%s\nbut the routes are\n%s", strings.Join(documented, "\n"), strings.Join(served, "\n"))
	}
}
