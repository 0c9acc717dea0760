package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"ingest/internal/testkit"
)

// branch makes a branch in which some text of the YAML is replaced.
func (r *rig) branch(old, edited string) *rig {
	b := &rig{r.TB, r.TempDir()}
	r.run(0, "branch", b.dir)
	text, err := os.ReadFile(b.path("metadata.yaml"))
	r.must(err)
	b.write("metadata.yaml", strings.Replace(string(text), old, edited, 1))
	return b
}

func testBranchOfBucket(s *site) {
	parent := s.host()
	s.land(2)
	parent.run(0, "sync")
	s.land(1)
	s.Take()
	s.Set(testkit.When(func(r *http.Request) bool { return r.Method != http.MethodGet && r.Method != http.MethodHead },
		func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			s.Errorf("a branch sent %s %s", r.Method, r.URL)
			testkit.Refuse(w, r, http.StatusForbidden, "AccessDenied", "This key only reads.")
		}))
	b := parent.branch("10 < 9", "10 < 8")
	if requests := s.Take(); len(requests) > 0 {
		s.Fatalf("making a branch read the lake: %v", requests)
	}
	b.run(0, "sync")
	b.run(0, "maintain", "--retain", "0")
	b.want("SELECT sum(events) FROM gold.totals", "16")

	// A pull request's job has only the YAML.
	job := newRig(s.T, strings.Replace(fmt.Sprintf(bucketMetadata, s.url), "10 < 9", "10 < 8", 1))
	if plan, _ := job.run(0, "plan", "--diff"); !strings.Contains(plan, "silver.events: 0 added, 2 removed") {
		s.Fatal(plan)
	}
	if requests := strings.Join(s.Take(), "\n"); strings.Contains(requests, "landing") {
		s.Fatalf("a branch read the parent's source:\n%s", requests)
	}
}

func TestServedBranchFollowsItsParentAndTellsNobody(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	hook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
	defer hook.Close()
	parent := newRig(t, `streams:
  - {name: s, source: landing}
  - {name: total, template: materialized_view, sql: SELECT sum(n) AS total FROM silver.s}
`)
	parent.write("landing/1.csv", "n\n1\n")
	parent.run(0, "sync")
	b := parent.branch("streams:", fmt.Sprintf(`webhook: %[1]s
openlineage: %[1]s
streams:
  - {name: twice, template: materialized_view, sql: SELECT 2 * total AS n FROM gold.total}
  - {name: bad, template: materialized_view, sql: FROM silver.s, expectations: [{name: no, expr: n < 0, action: fail}]}`, hook.URL))
	b.run(exitFailed, "sync")
	server := serveIn(t, b.dir)
	parent.write("landing/2.csv", "n\n20\n")
	parent.run(0, "sync")
	await(t, func() string { return strings.Join(b.rows("FROM gold.twice"), "") }, "42")
	await(t, func() string { return server.get("/api/v1/graph") }, "inherited")
	server.stop(t)
	if calls.Load() > 0 {
		t.Errorf("a branch made %d calls to its webhook", calls.Load())
	}
}
