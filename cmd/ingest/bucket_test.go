package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"ingest/internal/lake/storage"
	"ingest/internal/testkit"
)

const bucketMetadata = `
lake: %[1]s/lake
streams:
  - name: events
    source: %[1]s/landing
    format: json
    options: {max_files: 1}
    expectations: [{name: small, expr: id %% 10 < 9, action: quarantine}]
    gold: [{name: totals, sql: "SELECT id %% 2 AS odd, count(*) AS events FROM silver.events GROUP BY ALL"}]
`

// site is a folder in a bucket, with a landing zone and a lake in it.
type site struct {
	*testing.T
	*testkit.S3Proxy
	url   string
	files int
}

func TestBucket(t *testing.T) {
	server := testkit.StartS3(t)
	server.Use(t)
	for name, test := range map[string]func(*site){
		"NewHost": testNewHost, "RacingHosts": testRacingHosts, "Killed": testKilledInBucket,
		"BadNetwork": testBadNetwork, "Idle": testIdleRequests, "Refused": testRefusedBucket, "DeltaSource": testDeltaInBucket,
		"Renamed": testRenamedInBucket,
		"Branch":  testBranchOfBucket,
		"Forget":  testForgetInBucket,
		"Retract": testRetractInBucket,
	} {
		t.Run(name, func(t *testing.T) {
			s := &site{T: t, S3Proxy: server.Proxy(t), url: testkit.S3Folder()}
			t.Setenv("AWS_ENDPOINT_URL", s.URL)
			test(s)
		})
	}
}

// host returns a workspace that has only the YAML.
func (s *site) host() *rig { return newRig(s.T, fmt.Sprintf(bucketMetadata, s.url)) }

// land uploads files of ten rows.
func (s *site) land(files int) {
	location, err := storage.ParseLocation(s.url+"/landing?endpoint="+s.URL, storage.BucketOptions{})
	for ; files > 0 && err == nil; files, s.files = files-1, s.files+1 {
		var rows strings.Builder
		for id := range 10 {
			fmt.Fprintf(&rows, "{\"id\":%d}\n", 10*s.files+id)
		}
		err = location.Open().Put(s.Context(), fmt.Sprintf("%s%03d.json", location.Folder(), s.files), strings.NewReader(rows.String()))
	}
	if err != nil {
		s.Fatal(err)
	}
}

// check wants each landed row once, as a host with an empty cache sees the lake.
func (s *site) check() {
	s.Helper()
	r := s.host()
	r.want(`SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM bronze.events), (SELECT sum(events) FROM gold.totals)
		FROM (SELECT id FROM silver.events UNION ALL SELECT id FROM quarantine.events)`,
		fmt.Sprintf("%[1]d,%[1]d,%[1]d,%d", 10*s.files, 9*s.files))
	r.run(0, "verify")
}

func testNewHost(s *site) {
	old, fresh := s.host(), s.host()
	for _, r := range []*rig{old, fresh, old} {
		s.land(2)
		r.run(0, "sync")
	}
	fresh.run(0, "maintain", "--retain", "0")
	s.land(1)
	old.run(0, "sync")
	s.check()
	old.want("SELECT min(_source_file) FROM bronze.events", s.url+"/landing/000.json")
	if _, err := os.Stat(old.path("lake")); err == nil {
		s.Error("there is a lake in the workspace")
	}
}

func testRacingHosts(s *site) {
	s.land(4)
	// The first commit of each host waits for the other's, so they do race.
	var arrived atomic.Int32
	both := make(chan struct{})
	s.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/bronze/events/_ingest/journal/") {
			if arrived.Add(1) == 2 {
				close(both)
			}
			select {
			case <-both:
			case <-r.Context().Done():
			}
		}
		server.ServeHTTP(w, r)
	})
	var hosts sync.WaitGroup
	for _, r := range []*rig{s.host(), s.host()} {
		hosts.Go(func() {
			if output, err := r.command("sync").CombinedOutput(); err != nil {
				s.Errorf("%v\n%s", err, output)
			}
		})
	}
	hosts.Wait()
	s.check()
}

// Each run dies as its nth write takes effect, for a rising n, and the next is on another host.
func testKilledInBucket(s *site) {
	s.land(3)
	hosts, kills := []*rig{s.host(), s.host()}, 0
	for ; ; kills++ {
		command, started, writes := hosts[kills%2].command("sync"), make(chan struct{}), 0
		s.Set(testkit.When(func(r *http.Request) bool {
			if r.Method == http.MethodPut && !strings.HasSuffix(r.URL.Path, "_probe") {
				writes++
				return writes == 1+kills%5+kills/5
			}
			return false
		}, func(_ http.ResponseWriter, r *http.Request, server http.Handler) {
			server.ServeHTTP(httptest.NewRecorder(), r)
			<-started
			_ = command.Process.Kill()
			<-r.Context().Done()
		}))
		hosts[0].must(command.Start())
		close(started)
		if err := command.Wait(); err == nil {
			break
		} else if command.ProcessState.Exited() {
			s.Fatal(err)
		}
	}
	s.Set(nil)
	s.check()
	if kills < 5 {
		s.Errorf("only %d runs were killed", kills)
	}
}

func testBadNetwork(s *site) {
	s.land(3)
	random := rand.New(rand.NewPCG(1, 2))
	sometimes := func(*http.Request) bool { return random.IntN(5) == 0 }
	var turn atomic.Int32
	s.Set(testkit.When(sometimes, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		[]testkit.S3Fault{testkit.Throttle, testkit.LoseAnswer}[turn.Add(1)%2](w, r, server)
	}))
	s.host().run(0, "sync")
	s.Set(nil)
	s.check()
	if turn.Load() < 10 {
		s.Errorf("only %d requests were spoiled", turn.Load())
	}
}

func testIdleRequests(s *site) {
	r := s.host()
	s.land(15)
	r.run(0, "sync")
	r.run(0, "sync")
	s.Take()
	r.run(0, "sync")
	// The lake's identity, the source's listing, and four for each of bronze, silver and the view.
	requests := s.Take()
	if len(requests) > 14 || slices.ContainsFunc(requests, func(request string) bool { return !strings.HasPrefix(request, "GET ") }) {
		s.Errorf("an idle run made %d requests:\n%s", len(requests), strings.Join(requests, "\n"))
	}
}

func testRefusedBucket(s *site) {
	s.land(1)
	r := s.host()
	s.Set(testkit.When(func(r *http.Request) bool { return r.Method == http.MethodPut },
		func(http.ResponseWriter, *http.Request, http.Handler) {}))
	r.syncFails("does not honour conditional writes")
	s.Set(nil)
	s.Setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
	if stderr := r.syncFails("access was refused", "AWS_ACCESS_KEY_ID"); strings.Contains(stderr, "hunter2") {
		s.Error(stderr)
	}
}

func testDeltaInBucket(s *site) {
	s.land(2)
	s.host().run(0, "sync")
	r := newRig(s.T, "streams: [{name: copy, source: '"+s.url+"/lake/silver/events', format: delta}]")
	r.run(0, "sync")
	r.want("SELECT count(DISTINCT id), count(*) FROM silver.copy", "18,18")
}
