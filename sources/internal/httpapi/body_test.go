package httpapi

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ingest/internal/metadata"
)

// posts answers each POST of JSON by its query and body.
func posts(t *testing.T, answers answers) string {
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		answer, found := answers[r.URL.RawQuery+string(body)]
		if !found || r.Method != http.MethodPost || r.Header.Get("Content-Type") != "application/json" {
			http.Error(w, r.Method+" "+r.URL.RawQuery+string(body), http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, answer)
	})
}

func TestPagingInABody(t *testing.T) {
	const records = `"records_path":"data",`
	for name, c := range map[string]struct {
		settings string
		answers  answers
	}{
		"a token that looks like JSON": {records + `"body":{"q":"a"},"next_path":"n","page_param":"page.after"`, answers{
			`{"q":"a"}`: data(`,"n":"\",\"q\":\"b"`, 1), `{"q":"a","page":{"after":"\",\"q\":\"b"}}`: data(`,"n":"7"`, 2),
			`{"q":"a","page":{"after":"7"}}`: data(`,"n":null`, 3),
		}},
		"a list from the last record": {records + `"body":{},"next_field":"sort","page_param":"search_after"`, answers{
			`{}`: `{"data":[` + rec(1) + `,` + rec(2) + `,{"v":"record-000003","sort":[9007199254740993,"x"]}]}`,
			`{"search_after":[9007199254740993,"x"]}`: data(``),
		}},
		"an offset that the body has": {`"body":{"offset":0,"limit":2}`, answers{
			`{"offset":0,"limit":2}`: list(1, 2), `{"offset":2,"limit":2}`: list(3), `{"offset":3,"limit":2}`: "[]",
		}},
		"a page in the query": {`"body":{"n":1.50},"paging":"page","page_param":"?p"`, answers{
			`p=1{"n":1.50}`: list(1, 2, 3), `p=2{"n":1.50}`: "[]",
		}},
		"a link": {records + `"body":{"q":null}`, answers{`{"q":null}`: data(`,"next":"?x"`, 1), `x{"q":null}`: data(``, 2, 3)}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStream(t, posts(t, c.answers), c.settings)
			s.sync(1, 2, 3)
			s.sync()
		})
	}
	newStream(t, posts(t, answers{`{"limit":2}`: list(1, 2)}), `"body":{"limit":2}`).fails("limit allows")
	newStream(t, posts(t, nil), `"body":{"a":[1]},"paging":"page","page_param":"a.b"`).fails("no place")
}

func TestACursorInABody(t *testing.T) {
	s := newStream(t, posts(t, answers{
		`{"filters":[{"op":"gt"}]}`: list(1, 2), `{"filters":[{"op":"gt","id":1}]}`: list(2, 3),
	}), `"body":{"filters":[{"op":"gt"}]},"cursor":"id","lookback":0,"cursor_param":"filters.0.id"`)
	s.sync(1, 2)
	s.sync(3)
	s = newStream(t, posts(t, answers{`{"query":"v>a\"b"}`: list(1)}),
		`"body":{"query":"v>{cursor}"},"cursor":"v","cursor_format":"text","cursor_start":"a\"b"`)
	s.sync(1)
}

func TestGraphQL(t *testing.T) {
	const paged = `query($at: String) { shop { orders(first: 2, after: $at) { edges {cursor} pageInfo { hasNextPage endCursor } } } }`
	const unpaged = `{ shop { orders(first: 2) { edges { node { id } } } } }`
	body := func(query, rest string) string { return `{"query":"` + query + `"` + rest + `}` }
	page := func(info, errors string, ids ...int) string {
		var edges []string
		for _, id := range ids {
			edges = append(edges, `{"node":`+rec(id)+`}`)
		}
		return `{"data":{"shop":{"orders":{"edges":[` + strings.Join(edges, ",") + `],"pageInfo":{` + info + `}}}}` + errors + `}`
	}
	const more, last = `"hasNextPage":true,"endCursor":"Mg=="`, `"hasNextPage":false,"endCursor":"Mw=="`
	read := func(query, first, second string) *stream {
		url := posts(t, answers{body(query, ``): first, body(query, `,"variables":{"at":"Mg=="}`): second})
		return newStream(t, url, `"records_path":"data.shop.orders.edges.node","body":`+body(query, ``))
	}
	read(paged, page(more, ``, 1, 2), page(last, `,"errors":[]`, 3)).sync(1, 2, 3)
	read(paged, page(more, ``, 1, 2), page(last, `,"errors":[{"message":"not allowed"}]`, 3)).fails("page 2", "not allowed")
	read(paged, `{"errors":[{"message":"no such field"}]}`, ``).fails("no such field")
	read(unpaged, page(more, ``, 1), ``).fails("hasNextPage", "after: $after")
	read(unpaged, page(``, ``, 1, 2), ``).fails("as long as the query allows")
	read(unpaged, page(last, ``, 1, 2), ``).sync(1, 2)
	read(unpaged, page(``, ``, 1), ``).sync(1)
	read(`mutation { wipe }`, ``, ``).fails("mutation")
	pathless := read(paged, page(more, ``, 1, 2), ``)
	pathless.config.Options.(*options).RecordsPath = ""
	pathless.fails("set options.records_path to data.shop.orders.edges.node")
	search := posts(t, answers{`{}`: data(`,"_shards":{"failed":1}`, 1)})
	newStream(t, search, `"records_path":"data","body":{}`).fails("not whole")
}

func TestABodyStaysWithItsOrigin(t *testing.T) {
	var elsewhere atomic.Value
	other := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		elsewhere.Store(r.Method + string(body))
		fmt.Fprint(w, list(1))
	})
	own := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var body map[string]any
		switch _ = json.NewDecoder(r.Body).Decode(&body); r.URL.Path {
		case "/307":
			http.Redirect(w, r, other, http.StatusTemporaryRedirect)
		case "/303":
			http.Redirect(w, r, other, http.StatusSeeOther)
		case "/echo":
			http.Redirect(w, r, "/echo/", http.StatusFound)
		default:
			w.WriteHeader(http.StatusBadRequest)
			_ = json.NewEncoder(w).Encode(body)
		}
	})
	const settings = `"body":{"login":{"api_key":"s3cr<t&\"x"}}`
	if newStream(t, own+"/307", settings).fails("own origin"); elsewhere.Load() != nil {
		t.Errorf("another origin got %v", elsewhere.Load())
	}
	if newStream(t, own+"/303", settings).sync(1); elsewhere.Load() != "GET" {
		t.Errorf("another origin got %v", elsewhere.Load())
	}
	newStream(t, own+"/echo", settings).fails(`"api_key":"***"`)
	problems := metadata.DecodeOptions(metadata.Options{"body": []byte(`"s3cret"`)}, defaults())
	if got := fmt.Sprint(problems); got != "[options.body: want a map]" {
		t.Errorf("a body of text gave %s", got)
	}
}

func TestA404AfterAFullPage(t *testing.T) {
	const byPage = `"paging":"page","records_path":"data"`
	pages := func(first, third string) *stream {
		all := answers{"/x?page=1": first}
		if third != "" {
			all["/x?page=3"] = third
		}
		return newStream(t, script(t, all)+"/x", byPage)
	}
	pages(data(``, 1, 2), ``).sync(1, 2)
	pages(data(`,"total":2`, 1, 2), ``).sync(1, 2)
	pages(data(``, 1, 2), data(``, 5)).fails("page 2", "404", "the page after it is there")
	pages(data(`,"total":3`, 1, 2), ``).fails("404", `"total" is 3`)
	pages(data(`,"has_more":true`, 1, 2), ``).fails("404", "has_more")
	newStream(t, script(t, answers{})+"/x", byPage).fails("404", "check the source's URL")

	// The server answers 404 to every request from the second to the last of an outage.
	outage := func(last int32) *stream {
		var requests atomic.Int32
		return newStream(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			answer, found := answers{"1": data(``, 1, 2), "2": data(``, 3)}[r.URL.Query().Get("page")]
			if n := requests.Add(1); !found || n > 1 && n <= last {
				w.WriteHeader(http.StatusNotFound)
			}
			fmt.Fprint(w, answer)
		}), byPage)
	}
	outage(2).sync(1, 2, 3)
	outage(99).fails("now for the page before it")
}

func TestRateLimitsInAnyUnit(t *testing.T) {
	const longest = 5 * time.Minute
	for reset, want := range map[string][2]time.Duration{
		"30": {30 * time.Second, 30 * time.Second}, "45000": {45 * time.Second, 45000 * time.Second},
		"1767225630": {30 * time.Second, 30 * time.Second}, "1767225630500": {30500 * time.Millisecond, 30500 * time.Millisecond},
		"1767225630000000": {30 * time.Second, 30 * time.Second}, "2026-01-01T00:01Z": {time.Minute, time.Minute},
	} {
		header := http.Header{"Date": {"Thu, 01 Jan 2026 00:00:00 GMT"}, "X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {reset}}
		wait, found := readWait(header)
		if got := [2]time.Duration{wait.after(1, longest), wait.after(2, longest)}; !found || got != want {
			t.Errorf("%s gave %v", reset, got)
		}
	}
}

func TestASilentServerGetsTwoTries(t *testing.T) {
	silent := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	newStream(t, silent, `"timeout":"50ms","max_wait":"5ms"`).fails("options.timeout", "second try")
}
