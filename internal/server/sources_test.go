package server

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"ingest/internal/ops/access"
	"ingest/internal/testkit"
)

func TestAStewardAddsStreamsOnlyFromGrantedPlaces(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	topic, other := broker.Topic("finance.pay", 1), broker.Topic("hr.pay", 1)
	broker.Produce(topic, 0, `{"id":77}`)
	s := newSite(t, map[string]string{
		"metadata.yaml": fmt.Sprintf(`grants: [{principal: ana, pipeline: billing, sources: [landing/finance, %q]},
  {principal: ana, pipeline: more}, {principal: bob, pipeline: billing}]`, broker.URL("finance.*")),
		"landing/finance/in/1.csv": "id,amount\n1,10\n2,-5\n3,7\n4,0\n",
		"landing/finance2/1.csv":   "id,amount\n1,999\n",
	})
	link := func(name, to string) {
		if err := os.Symlink(filepath.Join(s.dir, to), filepath.Join(s.dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	link("landing/finance/out", "landing/finance2")
	s.token("ana", access.Steward)
	s.token("bob", access.Steward)
	stream := func(source, more string) string {
		return fmt.Sprintf(`{"fields":{"name":"pay","pipeline":"billing","source":%q%s}}`, source, more)
	}
	for _, source := range []string{
		"landing", "landing/finance2", "landing/finance*", "landing/finance/../finance2", "landing/finance/{..,in}/finance2", "silver.pay",
		"file://landing/finance/../finance2", filepath.Join(s.dir, "landing/finance2"), "sqlite://landing/finance/a.db", "${place}",
		broker.URL(other), broker.URL(topic, other), broker.URL("*"), broker.URL(),
	} {
		s.expect("ana", "POST /plan", stream(source, ""), 403)
	}
	for _, more := range []string{
		`,"options":{"archive":"landing/finance2"}`, `,"options":{"within":"landing"}`, `,"options":"{\"archive\":\"x\"}"`, `,"format":"delta"`,
		`,"pipeline":"more"`, `,"target":"other"`, `,"template":"sink"`,
	} {
		s.expect("ana", "POST /plan", stream("landing/finance/in", more), 403)
	}
	s.expect("ana", "POST /plan", stream(broker.URL(topic), `,"options":{"topics":["`+other+`"]}`), 403, "topics")
	s.expect("ana", "POST /streams", stream("landing/finance/out", ""), 422, "leads out of landing/finance", "!999")
	s.expect("bob", "POST /plan", stream("landing/finance/in", ""), 403)
	s.expect("ana", "POST /streams", stream(broker.URL(topic), `,"format":"json"`), 201)
	s.sync("pay")
	s.expect("ana", "GET /tables/silver.pay/rows", "", 200, `"77"`)
	s.expect("ana", "PATCH /streams/pay", `{"fields":{"source":"landing/finance2"}}`, 403)

	b := newBrowser(t, s.url+"/#token="+s.tokens["bob"])
	b.open("new", "You can add views, but not a source")
	b.click("Sign out")
	b.enter("token", s.tokens["ana"]+"\r")
	b.sees("For the pipeline billing: landing/finance")
	b.enter("name", "bills")
	b.enter("source", "landing/finance/in")
	b.enter("filter", "id > 1")
	b.click("Add a rule")
	b.enter("rule-name", "paid")
	b.enter("rule-expr", "amount > 0")
	b.click("Review the plan")
	b.sees("Would remove 1 of 4 rows in the files that wait", "Would reject 2 of 3 rows in the files that wait")
	b.shoot("onboard")
	b.click("Save and run")
	b.sees("1 row · 2 held")

	link("landing/finance/in/2.csv", "landing/finance2/1.csv")
	link("landing/finance/in/more", "landing/finance2")
	s.sync("bills")
	s.expect("ana", "GET /tables/bronze.bills/rows", "", 200, `"10"`, `!"999"`)
	s.expect("ana", "GET /tables/bronze.bills", "", 200, "leads out of landing/finance")
}
