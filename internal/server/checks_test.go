package server

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"ingest/generic"
)

func TestAStewardsCheckReadsOnlyWhatIsGranted(t *testing.T) {
	s, _ := newShop(t)
	check := func(sql string) string { return fmt.Sprintf(`"checks":[{"name":"c","sql":%q}]`, sql) }
	for _, fields := range []string{
		check("FROM silver.secret_pay"),
		check("FROM silver.nowhere"),
		`"enabled":false,` + check("FROM silver.secret_pay"),
		`"gold":[{"name":"copy","sql":"FROM silver.orders",` + check("FROM quarantine.secret_pay") + `}]`,
		`"private":true`,
	} {
		s.expect("steward", "PATCH /streams/orders", `{"fields":{`+fields+`}}`, 403, "!secret-")
	}
	s.expect("steward", "PATCH /streams/orders", `{"fields":{"contract":{"id":"bigint"},`+check("FROM this WHERE id < 0")+`}}`, 200)

	// An admin's check may quote a table that the steward must not see.
	s.expect("admin", "PATCH /streams/orders", `{"fields":{`+check("SELECT 'quoted-' || count(*) FROM silver.secret_pay")+`}}`, 200)
	must(s.workspace.Sync(t.Context(), generic.SyncOptions{Streams: []string{"orders"}}))
	s.expect("steward", "PATCH /streams/orders", `{"fields":{"checks":null}}`, 403)
	for _, route := range []string{"GET /events", "GET /graph", "GET /tables/silver.orders"} {
		s.expect("admin", route, "", 200, `= \"quoted-`)
		s.expect("steward", route, "", 200, `!= \"quoted-`)
	}
	s.expect("steward", "PATCH /streams/orders", `{"fields":{"enabled":false}}`, 200)
	s.expect("steward", "GET /events", "", 200, `!= \"quoted-`)
}

func TestChecksAreCounted(t *testing.T) {
	m, scraped := newMetrics(), httptest.NewRecorder()
	m.count(generic.Flow{Stream: "s", Target: "silver.s", Checks: []generic.Check{{Name: "once", Status: "failed"}}})
	m.handler().ServeHTTP(scraped, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	const want = `ingest_checks_total{check="once",result="failed",stream="s",target="silver.s"} 1`
	if !strings.Contains(scraped.Body.String(), want) {
		t.Errorf("the metrics lack %s", want)
	}
}
