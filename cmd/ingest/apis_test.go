package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// webHost serves bodies by path and query, and can be changed between runs.
type webHost struct {
	URL    string
	bodies sync.Map
}

func newWebHost(t *testing.T) *webHost {
	s := &webHost{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, found := s.bodies.Load(r.URL.RequestURI()); found {
			fmt.Fprint(w, body)
		} else {
			http.Error(w, "nothing at "+r.URL.RequestURI(), http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// storesNo wants a text to be in no file of the workspace, but for one.
func (r *rig) storesNo(text, except string) {
	r.Helper()
	r.must(filepath.WalkDir(r.dir, func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); path != r.path(except) && bytes.Contains(content, []byte(text)) {
			r.Errorf("%s holds %s", path, text)
		}
		return err
	}))
}

func TestAPISnapshots(t *testing.T) {
	t.Parallel()
	api := newWebHost(t)
	serve := func(first, second string) {
		api.bodies.Store("/path-s3cret/users", `{"body":{"users":[`+first+`]},"next":"?p=2"}`)
		api.bodies.Store("/path-s3cret/users?p=2", `{"body":{"users":[`+second+`]},"next":null}`)
	}
	r := newRig(t, fmt.Sprintf(`streams:
  - {name: plain, format: json, source: &url '%s/${file:key}/users', options: &options {records_path: body.users, max_retries: 0}}
  - {name: keyed, source: *url, options: *options, cdc_keys: [id], scd_type: 2}`, api.URL))
	r.write("key", "path-s3cret")
	serve(`{"id":1,"n":12345678901234567890123}`, `{"id":2,"n":5}, 7`)
	r.run(0, "sync")
	r.run(0, "sync")
	r.want("SELECT id, n, _source_file FROM bronze.keyed", "1,12345678901234567890123,"+api.URL+"/${file:key}/users",
		"2,5,"+api.URL+"/${file:key}/users")
	r.want("SELECT _raw FROM quarantine.plain", "7")

	serve(`{"id":2,"n":6}`, `{"id":3,`)
	r.syncFails("page 2")
	serve(`{"id":2,"n":6}`, `{"id":3,"n":7}`)
	r.run(0, "sync")
	r.want("SELECT id, n FROM silver.plain", "2,6", "3,7")
	r.want("SELECT id, __END_AT IS NULL FROM silver.keyed", "1,false", "2,false", "2,true", "3,true")

	api.bodies.Store("/path-s3cret/users?p=2", "Try again later")
	r.syncFails("no record in it can be read")
	serve(``, ``)
	r.syncFails("options.allow_empty")
	r.want("SELECT count(*) FROM silver.plain", "0")
	api.bodies.Clear()
	if stderr := r.syncFails("404"); strings.Contains(stderr, "s3cret") {
		t.Errorf("the secret is in:\n%s", stderr)
	}
	r.storesNo("s3cret", "key")
}

func TestFileURLs(t *testing.T) {
	t.Parallel()
	files := newWebHost(t)
	packed := func(text string) string {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		fmt.Fprint(w, text)
		w.Close()
		return out.String()
	}
	files.bodies.Store("/a.csv.gz?v=1", packed("id;zip\n1;007\n"))
	files.bodies.Store("/b", "{\"id\":1}\nbroken\n{\"id\":2}\n")
	r := newRig(t, fmt.Sprintf("streams: [{name: a, source: '%s/a.csv.gz?v=1'}, {name: b, source: '%[1]s/b'}]", files.URL))
	r.run(0, "sync")
	r.want("SELECT id FROM silver.b UNION ALL SELECT -count(*) FROM quarantine.b", "1", "2", "-1")

	parquet, _ := filepath.Glob(r.path("lake/silver/a/*.parquet"))
	content, err := os.ReadFile(parquet[0])
	r.must(err)
	files.bodies.Store("/c", string(content))
	r.run(0, "add", files.URL+"/c", "--write")
	next := packed("id;zip\n1;007\n2;008\n")
	files.bodies.Store("/a.csv.gz?v=1", next[:len(next)-6])
	r.syncFails("a.csv.gz")
	r.want("SELECT * FROM silver.a UNION ALL SELECT * FROM silver.c", "1,007", "1,007")
	files.bodies.Store("/a.csv.gz?v=1", next)
	r.run(0, "sync")
	r.want("SELECT * FROM silver.a", "1,007", "2,008")

	files.bodies.Store("/feed", `{"op":"c","after":{"id":1},"source":{"lsn":1}}`)
	r.run(0, "add", files.URL+"/feed", "--write")
	r.run(0, "sync")
	files.bodies.Store("/feed", `{"op":"c","after":{"id":2},"source":{"lsn":2}}`)
	r.run(0, "sync")
	r.want("SELECT id FROM silver.feed", "1", "2")
}

// org stands in for Salesforce: the token endpoint, and queryAll with its pages.
type org struct {
	mu       sync.Mutex
	accounts []account
	session  int
	results  [][]map[string]any
}

type account struct {
	id, name string
	second   int
	deleted  bool
}

var soql = regexp.MustCompile(`^SELECT (.+) FROM Account WHERE SystemModstamp >= (\S{19}Z) AND \(.+\) ORDER BY SystemModstamp$`)

func (o *org) set(accounts ...account) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.accounts = accounts
}

func (o *org) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	locator, isMore := strings.CutPrefix(r.URL.Path, "/services/data/v61.0/query/01g-")
	switch query := soql.FindStringSubmatch(r.FormValue("q")); {
	case r.URL.Path == "/services/oauth2/token" && r.PostFormValue("client_secret") == "s3cret&+" &&
		r.PostFormValue("grant_type") == "client_credentials":
		fmt.Fprintf(w, `{"access_token":"00D!s3cret%d","token_type":"Bearer","issued_at":"1"}`, o.session)
	case r.Header.Get("Authorization") != fmt.Sprint("Bearer 00D!s3cret", o.session):
		http.Error(w, `[{"message":"Session expired or invalid","errorCode":"INVALID_SESSION_ID"}]`, http.StatusUnauthorized)
	case isMore:
		from, _ := strconv.Atoi(locator)
		o.page(w, from)
	case r.URL.Path == "/services/data/v61.0/queryAll" && query != nil:
		o.results = append(o.results, o.query(query[1], query[2]))
		o.page(w, 0)
	default:
		http.Error(w, `[{"errorCode":"MALFORMED_QUERY"}]`, http.StatusBadRequest)
	}
}

func (o *org) query(fields, since string) []map[string]any {
	records := []map[string]any{}
	for _, a := range o.accounts {
		at := time.Date(2024, 3, 1, 12, 0, a.second, 0, time.UTC)
		record := map[string]any{
			"Id": a.id, "Name": a.name, "IsDeleted": a.deleted, "SystemModstamp": at.Format("2006-01-02T15:04:05.000-0700"),
			"Owner": map[string]any{"attributes": map[string]any{"type": "User"}, "Alias": "ann"},
		}
		for name := range record {
			if fields != "FIELDS(STANDARD)" && !strings.Contains(fields, name) {
				delete(record, name)
			}
		}
		record["attributes"] = map[string]any{"type": "Account", "url": "/sobjects/Account/" + a.id}
		if at.Format(time.RFC3339) >= since {
			records = append(records, record)
		}
	}
	return records
}

// page sends two records, and ends the session, so that each page needs a new token.
func (o *org) page(w http.ResponseWriter, from int) {
	all := o.results[len(o.results)-1]
	to := min(from+2, len(all))
	answer := map[string]any{"totalSize": len(all), "done": to == len(all), "records": all[from:to]}
	o.session++
	if to < len(all) {
		answer["nextRecordsUrl"] = fmt.Sprint("/services/data/v61.0/query/01g-", to)
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func TestSalesforceStandIn(t *testing.T) {
	t.Parallel()
	o := &org{}
	server := httptest.NewServer(o)
	defer server.Close()
	row := "streams: [{name: %s, template: salesforce, source: '" + server.URL +
		"', params: {object: Account, client_id: app, client_secret: '${file:key}'%s}}]"
	r := newRig(t, fmt.Sprintf(row, "accounts", ""))
	r.write("key", "s3cret&+")
	r.run(0, "sync")
	a, b, c := account{"001a", "Acme", 0, false}, account{"001b", "Bolt", 5000, false}, account{"001c", "Cog", 5000, false}
	o.set(a, b, c)
	r.run(0, "sync")
	r.want("SELECT Id, Name, Owner, SystemModstamp = TIMESTAMPTZ '2024-03-01 12:00:00Z' FROM silver.accounts WHERE Id = '001a'",
		"001a,Acme,{'Alias': ann},true")

	late, tied := account{"001d", "Dyn", 4900, false}, account{"001e", "Eel", 5000, false}
	o.set(late, c, tied, account{"001a", "Acme 2", 5001, false}, account{"001b", "Bolt", 5002, true})
	r.run(0, "sync")
	r.run(0, "sync")
	r.want("SELECT Id, Name FROM silver.accounts", "001a,Acme 2", "001c,Cog", "001d,Dyn", "001e,Eel")
	r.want("SELECT count(*) FROM bronze.accounts", "7")
	r.want("SELECT column_name FROM (DESCRIBE silver.accounts)", "Id", "IsDeleted", "Name", "Owner", "SystemModstamp")

	r.write("metadata.yaml", fmt.Sprintf(row, "few", ", fields: [Id, Name, SystemModstamp]"))
	r.syncFails(`lacks "IsDeleted"`)
	r.write("metadata.yaml", fmt.Sprintf(row, "few", ", fields: [Id, Name, SystemModstamp], deleted: '', where: \"Name != 'x&y'\""))
	r.run(0, "sync")
	r.want("SELECT count(*) FROM silver.few", "5")
	r.storesNo("s3cret", "key")
}
