package server

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ingest/generic"
	"ingest/internal/ops/access"
)

// site is a workspace with the workbench and the service that runs its streams.
type site struct {
	t         *testing.T
	dir, url  string
	workspace *generic.Workspace
	tokens    map[string]string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newWorkspace(t *testing.T, dir string, files map[string]string) *site {
	s := &site{t: t, dir: dir, tokens: map[string]string{"starter": access.NewToken()}}
	for name, text := range files {
		s.write(name, text)
	}
	s.workspace = must(generic.Open(generic.Config{Dir: s.dir}))
	t.Cleanup(func() { s.workspace.Close() })
	s.apply()
	return s
}

func newSite(t *testing.T, files map[string]string) *site {
	return newWorkspace(t, t.TempDir(), files).serve()
}

func (s *site) serve() *site {
	requests, stopped := make(chan generic.Request, 100), make(chan error)
	ctx, stop := context.WithCancel(context.Background())
	go func() { stopped <- s.workspace.Serve(ctx, generic.ServeOptions{Requests: requests}) }()
	s.t.Cleanup(func() {
		stop()
		<-stopped
	})
	return s.listen(func(r generic.Request) error {
		requests <- r
		return nil
	})
}

func (s *site) listen(runNow func(generic.Request) error) *site {
	ok := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	return s.mount(handlerConfig{
		Workspace: s.workspace, Listen: "127.0.0.1:0", StartToken: s.tokens["starter"], RunNow: runNow, Metrics: ok, Health: ok,
	})
}

// mount serves on loopback, whatever address the handler is told.
func (s *site) mount(config handlerConfig) *site {
	server := httptest.NewServer(must(newHandler(config)))
	s.t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// signInAddress is what `ingest serve` prints.
func (s *site) signInAddress() string { return s.url + "/#token=" + s.tokens["starter"] }

func (s *site) write(name, text string) {
	path := filepath.Join(s.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		s.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) apply() {
	if _, report, err := s.workspace.Apply(s.t.Context(), "test"); err != nil || !report.OK() {
		s.t.Fatal(err, report.Refusals, report.Conflicts)
	}
}

func (s *site) sync(streams ...string) {
	must(s.workspace.Sync(s.t.Context(), generic.SyncOptions{Streams: streams, Wait: true}))
}

func (s *site) token(name string, role access.Role) {
	s.tokens[name] = must(access.NewTokens(must(s.workspace.DB())).Create(s.t.Context(), "test", access.Principal{Name: name, Role: role}))
}

type answer struct {
	status int
	body   string
	header http.Header
}

// request calls a path of the server as someone. Headers are names and values in turn.
func (s *site) request(who, method, path, body string, headers ...string) answer {
	request := must(http.NewRequest(method, s.url+path, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	if token := s.tokens[who]; token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	return answer{response.StatusCode, string(must(io.ReadAll(response.Body))), response.Header}
}

// expect calls the API, and checks the status and that the answer has each text, or lacks one that starts with !.
func (s *site) expect(who, call, body string, status int, texts ...string) answer {
	s.t.Helper()
	method, path, _ := strings.Cut(call, " ")
	got := s.request(who, method, apiRoot+path, body)
	if got.status != status {
		s.t.Errorf("%s %s as %q: status %d, want %d: %s", call, body, who, got.status, status, got.body)
	}
	for _, text := range texts {
		if text, unwanted := strings.CutPrefix(text, "!"); strings.Contains(got.body, text) == unwanted {
			s.t.Errorf("%s %s as %q: has %q is %t in %s", call, body, who, text, unwanted, got.body)
		}
	}
	return got
}

func (a answer) into(value any) {
	if err := json.Unmarshal([]byte(a.body), value); err != nil {
		panic(err)
	}
}

// Everything about the pipeline hr has "secret" in it, and each address outside the lake has "outside".
const shopYAML = `
vars: {password: secret-variable, least: 0}
grants:
  - {principal: viewer, pipeline: shop}
  - {principal: steward, pipeline: shop}
  - {principal: polisher, layer: silver}
  - {principal: analyst, layer: gold}
  - {principal: auditor, tag: sales}
  - {principal: promoted, pipeline: shop, role: admin}
  - {principal: demoted, pipeline: shop, role: viewer}
  - {principal: monitor, layer: system}
streams:
  - name: orders
    pipeline: shop
    source: orders
    tags: [sales]
    options: {min_age: 0s}
    columns: ["* EXCLUDE (card)"]
    expectations:
      - {name: paid, expr: "amount > ${least}", action: quarantine}
  - name: secret_pay
    pipeline: hr
    source: outside-secret
    comment: secret comment
    expectations:
      - {name: secret_rule, expr: secret_salary < 5, action: quarantine}
  - name: secret_failing
    pipeline: hr
    source: silver.orders
    expectations:
      - {name: secret_never, expr: amount > 100, action: fail}
  - name: totals
    template: materialized_view
    pipeline: shop
    sql: SELECT sum(amount) AS amount, (SELECT count(*) FROM silver.secret_pay) AS staff FROM silver.orders
  - name: export
    template: sink
    pipeline: shop
    source: silver.orders
    target: outside-folder
    format: json
`

func newShop(t *testing.T) (s *site, runs *[]string) {
	s = newWorkspace(t, t.TempDir(), map[string]string{
		"metadata.yaml":        shopYAML,
		"orders/1.csv":         "id,amount,note,card\n1,10,fine,card-1\n2,-5,=1+1,card-2\n3,-7,plain,card-3\n4,-9,last,card-4\n",
		"outside-secret/1.csv": "secret_name,secret_salary\nsecret-ann,1\nsecret-bob,9\n",
	})
	s.sync()
	for role, names := range map[access.Role]string{
		access.Viewer: "viewer analyst auditor promoted monitor", access.Steward: "steward polisher demoted stranger", access.Admin: "admin",
	} {
		for name := range strings.FieldsSeq(names) {
			s.token(name, role)
		}
	}
	s.tokens["forger"], runs = "ingest_never_made", &[]string{}
	return s.listen(func(r generic.Request) error {
		*runs = append(*runs, r.Actor+": "+strings.Join(r.Streams, " "))
		return nil
	}), runs
}
