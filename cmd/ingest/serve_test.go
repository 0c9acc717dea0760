package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"ingest/generic"
	"ingest/internal/lake"
	"ingest/internal/testkit"
)

// journal collects text from several goroutines.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.text.WriteString(line + "\n")
}

func (j *journal) Write(text []byte) (int, error) {
	j.add(string(text))
	return len(text), nil
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

type served struct {
	*exec.Cmd
	url    string
	log    journal
	out    journal
	logged chan struct{}
}

func serveIn(t testing.TB, dir string, args ...string) *served {
	s := &served{Cmd: ingestIn(dir, append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...), logged: make(chan struct{})}
	s.Stdout = &s.out
	stderr, _ := s.StderrPipe()
	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Process.Kill() })
	lines := bufio.NewScanner(stderr)
	var first struct{ URL string }
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), &first) != nil {
		t.Fatalf("serve said %q", lines.Text())
	}
	s.url = first.URL
	go func() {
		defer close(s.logged)
		for lines.Scan() {
			s.log.add(lines.Text())
		}
	}()
	return s
}

func (s *served) stop(t testing.TB) {
	_ = s.Process.Signal(syscall.SIGTERM)
	<-s.logged
	if err := s.Wait(); err != nil {
		t.Errorf("SIGTERM gave %v\n%s", err, s.log.String())
	}
}

func (s *served) get(path string) string {
	request, _ := http.NewRequest(http.MethodGet, s.url+path, nil)
	_, token, _ := strings.Cut(s.out.String(), s.url+"/#token=")
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// await waits until some text holds all the parts. The limit only keeps a broken test from hanging.
func await(t testing.TB, text func() string, parts ...string) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for _, part := range parts {
		for !strings.Contains(text(), part) {
			if time.Now().After(deadline) {
				t.Fatalf("%q never showed in:\n%s", part, text())
			}
			time.Sleep(150 * time.Millisecond)
		}
	}
}

func answer(dir, sql string) func() string {
	return func() string {
		output, _ := ingestIn(dir, "query", "--format", "csv", sql).CombinedOutput()
		return string(output)
	}
}

// place writes a file all at once, as a careful producer does.
func place(t testing.TB, dir, name, text string) {
	path := filepath.Join(dir, name)
	_ = os.MkdirAll(filepath.Dir(path), 0o777)
	if err := os.WriteFile(path+".tmp", []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".tmp", path); err != nil {
		t.Fatal(err)
	}
}

func receiver(t *testing.T) (string, *journal) {
	received := &journal{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received.add(r.URL.Path + " " + string(body))
	}))
	t.Cleanup(server.Close)
	return server.URL, received
}

const servedMetadata = `
webhook: %s/hook
streams:
  - name: live
    source: live
    schedule: continuous
    expectations: [{name: positive, expr: n > 0, action: quarantine}]
    gold:
      - {name: total, sql: SELECT sum(n) AS n FROM silver.live}
      - {name: broken, sql: SELECT %s FROM silver.live}
  - {name: yearly, template: materialized_view, schedule: "0 0 1 1 *", sql: SELECT count(*) AS n FROM silver.live}
  - {name: quiet, source: quiet, schedule: "@every 1s", freshness: 2s}
  - {name: manual, source: quiet}
  - {name: down, template: sink, source: silver.live, target: blocked/out, format: json}
`

func TestServe(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	hook, alerts := receiver(t)
	place(t, dir, "metadata.yaml", fmt.Sprintf(servedMetadata, hook, "nothing"))
	place(t, dir, "live/1.json", `{"n":1}`+"\n"+`{"n":2}`)
	place(t, dir, "quiet/1.json", `{"n":1}`)
	place(t, dir, "blocked", "a file, where the sink wants a folder")
	mustRun(t, dir, "apply")
	_ = ingestIn(dir, "sync", "live").Run() // the broken view and the sink fail
	s := serveIn(t, dir)
	total := answer(dir, "FROM gold.total")

	// Neither a broken view nor a sink that is down holds up the stream.
	place(t, dir, "live/2.json", `{"n":10}`+strings.Repeat("\n"+`{"n":-1}`, 5))
	await(t, total, "n\n13\n")
	await(t, alerts.String, `"event":"failure","stream":"live","target":"gold.broken"`, `"event":"failure","stream":"down"`,
		`"event":"rejected_share","stream":"live"`, `"event":"freshness","stream":"quiet"`)
	if n := strings.Count(alerts.String(), `"target":"gold.broken"`); n != 1 {
		t.Errorf("want the one alert from sync, and none more from serve, got %d", n)
	}

	// Edits are picked up, a refused one changes nothing, and commands may run beside the service.
	place(t, dir, "metadata.yaml", "streams: [")
	await(t, s.log.String, "the last good definitions keep running")
	place(t, dir, "metadata.yaml", fmt.Sprintf(servedMetadata, hook, "n"))
	await(t, alerts.String, `"event":"recovery","stream":"live","target":"gold.broken"`)
	insert := exec.Command("sqlite3", "-cmd", ".timeout 20000", filepath.Join(dir, "control.db"),
		"INSERT INTO streams (name, source, schedule) VALUES ('late', 'quiet', '@every 1h'), ('forgotten', 'quiet', NULL)")
	if output, err := insert.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	await(t, answer(dir, "SELECT count(*) FROM silver.late"), "\n1\n")
	_ = os.Remove(filepath.Join(dir, "blocked"))
	mustRun(t, dir, "maintain", "--wait", "--retain", "0")
	place(t, dir, "live/3.json", `{"n":100}`)
	await(t, total, "n\n113\n")
	await(t, answer(dir, "SELECT sum(n) FROM 'blocked/out/**/*.json'"), "\n113\n")

	await(t, func() string { return s.get("/healthz") }, `"status":"ok"`)
	await(t, func() string { return s.get("/metrics") },
		`ingest_rows_total{outcome="quarantined",stream="live",target="silver.live"} 5`,
		`ingest_flow_healthy{stream="quiet",target="bronze.quiet"} 0`)
	s.stop(t)
	log := s.log.String()
	if strings.Count(log, "has no schedule: manual; set schedule") != 1 || strings.Count(log, "has no schedule: forgotten;") != 1 {
		t.Errorf("want each row without a schedule named once in:\n%s", log)
	}
	// A row keeps to its own schedule, and one without any is not run.
	got := answer(dir, "SELECT n, (SELECT count(*) FROM system.tables WHERE name LIKE '%manual') FROM gold.yearly")()
	if !strings.HasSuffix(got, "\n2,0\n") {
		t.Errorf("got %s", got)
	}
	mustRun(t, dir, "verify")
}

func TestASilentSinkHoldsNoTable(t *testing.T) {
	t.Parallel()
	address, connected := testkit.Silent(t)
	r := newRig(t, `streams:
  - {name: t, source: landing}
  - {name: out, template: sink, source: silver.t, target: "postgres://u@`+address+`/d?sslmode=disable", options: {timeout: 1h}}`)
	r.write("landing/1.csv", "id,v\n1,a\n")
	start := func(args ...string) *journal {
		command, said := r.command(args...), &journal{}
		command.Stderr = said
		r.must(command.Start())
		t.Cleanup(func() { _ = command.Wait() }) // the test's context has ended it
		return said
	}
	start("sync")
	<-connected

	// Neither the run that is stuck in the sink, nor one that waits for it, keeps others from the tables.
	r.write("landing/2.csv", "id,v\n2,b\n")
	await(t, start("sync", "--wait", "--full-refresh").String, "waiting for sink.out")
	r.want("SELECT id FROM silver.t", "1", "2")
	r.run(0, "maintain", "--wait", "silver.t")
	r.write("landing/3.csv", "id,v\n3,c\n")
	r.run(exitBusy, "sync")
	r.want("SELECT id FROM silver.t", "1", "2", "3")
}

func TestDropWarnsOnceWhenBusy(t *testing.T) {
	t.Parallel()
	r := newRig(t, "streams: [{name: t, source: landing}, {name: reader, source: silver.t}]")
	r.write("landing/1.csv", "id,v\n1,a\n")
	r.run(0, "sync")
	w, err := generic.Open(generic.Config{Dir: r.dir})
	r.must(err)
	defer w.Close()
	unlock, err := w.LockAll(t.Context(), []lake.Name{lake.ParseName("silver.t")}, false)
	r.must(err)
	defer unlock()
	if _, said := r.run(exitBusy, "drop", "t"); strings.Count(said, "reader reads silver.t") != 1 {
		t.Errorf("drop said:\n%s", said)
	}
}

func TestOpenLineageEvents(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	address, events := receiver(t)
	place(t, dir, "landing/1.csv", "id,n\n1,5\n")
	place(t, dir, "metadata.yaml", "openlineage: "+address+`
webhook: http://127.0.0.1:1/secret-path
streams:
  - {name: s, source: landing, gold: [{name: bad, sql: SELECT nothing FROM silver.s}]}`)
	output, _ := ingestIn(dir, "sync").CombinedOutput()
	if !strings.Contains(string(output), "warning: a notification to the webhook") || strings.Contains(string(output), "secret-path") {
		t.Errorf("a webhook that is down gave:\n%s", output)
	}
	var got []string
	for line := range strings.Lines(events.String()) {
		type dataset struct{ Name string }
		var event struct {
			EventType       string
			Inputs, Outputs []dataset
		}
		body, ok := strings.CutPrefix(line, "/api/v1/lineage ")
		if err := json.Unmarshal([]byte(body), &event); err != nil || !ok {
			t.Fatalf("%v: %s", err, line)
		}
		got = append(got, event.EventType+" "+filepath.Base(filepath.Dir(event.Outputs[0].Name))+"<"+filepath.Base(event.Inputs[0].Name))
	}
	want := "START bronze<landing, COMPLETE bronze<landing, START silver<s, COMPLETE silver<s, START gold<s, FAIL gold<s"
	if strings.Join(got, ", ") != want {
		t.Errorf("got %v", got)
	}
}

func TestServePrintsASignInAddressUntilAnAdminHasAToken(t *testing.T) {
	t.Parallel()
	r := newRig(t, "streams: []")
	first := serveIn(t, r.dir)
	await(t, func() string { return first.get("/api/v1/me") }, `"role":"admin"`)
	first.stop(t)
	_, token, _ := strings.Cut(strings.TrimSpace(first.out.String()), "#token=")
	r.storesNo(token, "")
	if strings.Contains(first.log.String(), token) {
		t.Error("the token is in the log")
	}

	r.run(0, "token", "create", "ops", "--role", "admin")
	second := serveIn(t, r.dir)
	second.out.add(second.url + "/#token=" + token)
	await(t, func() string { return second.get("/api/v1/me") }, "not valid")
	second.stop(t)
	if strings.Count(second.out.String(), "#token=") != 1 {
		t.Errorf("serve printed %q", second.out.String())
	}
}
