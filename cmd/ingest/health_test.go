package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// alerted is a workspace whose webhook notes each alert as "event target".
type alerted struct {
	t        *testing.T
	dir, url string

	mu       sync.Mutex
	refusing bool
	alerts   []string
	messages string
}

func newAlerted(t *testing.T) *alerted {
	t.Parallel()
	a := &alerted{t: t, dir: t.TempDir()}
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		var alert struct{ Event, Target, Message string }
		if err := json.NewDecoder(r.Body).Decode(&alert); err != nil || a.refusing {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		a.alerts, a.messages = append(a.alerts, strings.TrimSpace(alert.Event+" "+alert.Target)), a.messages+alert.Message+"\n"
	}))
	t.Cleanup(hook.Close)
	a.url = hook.URL
	return a
}

func (a *alerted) declare(stream string) {
	place(a.t, a.dir, "metadata.yaml", "webhook: "+a.url+"\nstreams: [{name: s, "+stream+"}]")
}

func (a *alerted) refuse(refusing bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refusing = refusing
}

func (a *alerted) said() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.messages
}

// sync runs one, and checks the alerts since the last check.
func (a *alerted) sync(want string, flags ...string) {
	a.t.Helper()
	output, _ := ingestIn(a.dir, append([]string{"sync"}, flags...)...).CombinedOutput()
	a.mu.Lock()
	defer a.mu.Unlock()
	if got := strings.Join(a.alerts, ", "); got != want {
		a.t.Fatalf("the alerts are %q, want %q\n%s%s", got, want, a.messages, output)
	}
	a.alerts = nil
}

func (a *alerted) status(healthy bool, want string) {
	a.t.Helper()
	output, err := ingestIn(a.dir, "status", "--offline").CombinedOutput()
	if healthy != (err == nil) || !strings.Contains(string(output), want) {
		a.t.Fatalf("status gave %v, and lacks %q:\n%s", err, want, output)
	}
}

func TestSyncAlertsOnceOnFreshness(t *testing.T) {
	a := newAlerted(t)
	place(t, a.dir, "landing/1.csv", "n\n1\n")
	a.declare("source: landing, schedule: '@yearly', freshness: 1h")
	a.sync("", "--due")
	a.declare("source: landing, schedule: '@yearly', freshness: 1ms")
	a.sync("freshness bronze.s", "--due") // though nothing is due
	a.sync("")
	a.declare("source: landing, schedule: '@yearly', freshness: 1h")
	a.sync("recovery bronze.s", "--due")
	a.sync("")
}

func TestAViewThatBreaksItsContractFailsOnce(t *testing.T) {
	a := newAlerted(t)
	const streams = "source: landing}, {name: m, template: materialized_view, sql: FROM v}, " +
		"{name: v, template: view, sql: FROM silver.s, contract: "
	a.declare(streams + "{n: bigint}")
	place(t, a.dir, "landing/1.json", `{"n": 1}`)
	a.sync("")
	place(t, a.dir, "landing/2.json", `{"n": 1.5}`)
	a.sync("failure v")
	a.sync("")
	a.status(false, "v would break its contract")
	a.declare(streams + "{n: double}")
	a.sync("recovery v")
	a.status(true, "")
}

func TestATableStarvedByItsFilterIsStale(t *testing.T) {
	a := newAlerted(t)
	const stream = "source: landing, filter: n > 1, cdc_keys: [n], gold: [{name: g, sql: FROM silver.s WHERE false}], freshness: "
	a.declare(stream + "1h")
	place(t, a.dir, "landing/1.csv", "n\n1\n")
	a.sync("freshness silver.s")
	a.status(false, "have let none through")
	place(t, a.dir, "landing/2.csv", "n\n2\n")
	a.sync("recovery silver.s")
	place(t, a.dir, "landing/3.csv", "n\n0\n")
	a.sync("")
	a.status(true, "")
	a.declare(stream + "1ms")
	a.sync("freshness bronze.s, freshness silver.s")
}

func TestAColumnWhoseValuesAreAllRescuedIsStale(t *testing.T) {
	a := newAlerted(t)
	a.declare("source: landing, schema: {n: bigint, a.b: bigint}")
	for i, batch := range []struct{ lines, want string }{
		{`{"n":1,"a":{"b":1}} {"n":"x","empty":{}} {"n":"y","empty":{}}`, ""},
		{`{"n":"one"}`, ""},
		{`{"n":"two"} {"n":null}`, "freshness bronze.s"},
		{`{"n":"three"} {"m":1}`, ""},
		{`{"n":4}`, "recovery bronze.s"},
		{`{"n":5,"a":{"b":"x"}} {"a":{"b":"y"}}`, "freshness bronze.s"},
	} {
		place(t, a.dir, fmt.Sprintf("landing/%d.json", i), strings.ReplaceAll(batch.lines, " ", "\n")+"\n")
		a.sync(batch.want)
	}
	a.status(false, "the column a.b")
	a.declare("source: landing, schema: {n: bigint, a.b: varchar}")
	a.sync("recovery bronze.s")
}

func TestMaxDuration(t *testing.T) {
	a := newAlerted(t)
	arrived := make(chan struct{})
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		<-arrived
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `[{"n":1}]`)
	}))
	defer api.Close()
	release := sync.OnceFunc(func() { close(arrived) })
	defer release()
	a.declare("source: '" + api.URL + "', max_duration: 1ms")
	hanging := ingestIn(a.dir, "sync")
	if err := hanging.Start(); err != nil {
		t.Fatal(err)
	}
	await(t, a.said, "still running")
	release()
	if err := hanging.Wait(); err != nil {
		t.Fatal(err)
	}
	a.status(false, "its max_duration is 1ms")
	a.sync("max_duration bronze.s")
	a.declare("source: '" + api.URL + "', max_duration: 1h")
	a.sync("recovery bronze.s")
	a.status(true, "")
}

func TestAlertsWaitForTheWebhook(t *testing.T) {
	a := newAlerted(t)
	a.declare("source: landing")
	a.refuse(true)
	a.sync("")
	place(t, a.dir, "landing/1.csv", "n\n1\n")
	a.sync("")
	a.refuse(false)
	a.sync("failure bronze.s, recovery bronze.s")
	a.declare("source: landing, template: none")
	a.sync("failure")
	a.sync("")
	a.declare("source: landing, filter: nothing")
	a.sync("failure silver.s, recovery")
	a.declare("source: landing, enabled: false")
	a.sync("recovery silver.s")
}

func TestRivalSyncsAlertOnce(t *testing.T) {
	a := newAlerted(t)
	place(t, a.dir, "landing/1.csv", "n\n1\n")
	a.declare("source: landing")
	a.sync("")
	a.declare("source: landing, freshness: 1ms")
	var rivals sync.WaitGroup
	for range 3 {
		rivals.Go(func() { _ = ingestIn(a.dir, "sync").Run() })
	}
	rivals.Wait()
	a.sync("freshness bronze.s")
}

func TestAJumpInRejectedRowsBeginsAndEnds(t *testing.T) {
	a := newAlerted(t)
	a.declare("source: landing, expectations: [{name: positive, expr: n > 0, action: drop}]")
	for i, batch := range []struct{ rows, want string }{
		{strings.Repeat("1\n", 100), ""}, {"0\n0\n0\n", "rejected_share silver.s"}, {"0\n0\n0\n0\n", ""}, {"1\n", "recovery silver.s"},
	} {
		place(t, a.dir, fmt.Sprintf("landing/%d.csv", i), "n\n"+batch.rows)
		a.sync(batch.want)
	}
}
