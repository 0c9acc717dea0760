package httpapi

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

type answers = map[string]string

func data(rest string, ids ...int) string { return `{"data":` + list(ids...) + rest + `}` }

const inData = `"records_path":"data",`

func TestPaging(t *testing.T) {
	for name, c := range map[string]struct {
		settings string
		answers  answers
	}{
		"Link, past an empty page": {``, answers{
			"/x":       `</x?p=9>; rel="last"; title="a, rel=next", </x?p=2,b>; rel="alternate NEXT"` + "\n" + list(1, 2),
			"/x?p=2,b": "<?p=3>; rel=next\n[]", "/x?p=3": "</x>; rel=first\n" + list(3),
		}},
		"Link between files": {``, answers{"/x": "</y>; rel=next\nv\nrecord-000001\nrecord-000002\n", "/y": "v\nrecord-000003\n"}},
		"a usual next URL":   {`"records_path":"data"`, answers{"/x": data(`,"@odata.nextLink":"/y"`, 1, 2), "/y": data(``, 3)}},
		"next URL": {inData + `"next_path":"$.meta.on"`, answers{
			"/x": data(`,"meta":{"on":"y?a=1"}`, 1), "/y?a=1": `{"data":null,"meta":{"on":"z"}}`, "/z": data(`,"meta":null`, 2, 3),
		}},
		"cursor": {inData + `"next_path":"n","page_param":"after","parameters":{"limit":2}`, answers{
			"/x?limit=2": data(`,"n":"a&b ="`, 1, 2), "/x?limit=2&after=a%26b%20%3D": data(`,"n":12345678901234567890`),
			"/x?limit=2&after=12345678901234567890": data(`,"n":""`, 3),
		}},
		"a cursor that ends on itself": {inData + `"paging":"cursor","next_path":"n"`, answers{
			"/x": data(`,"n":"a"`, 1, 2, 3), "/x?cursor=a": data(`,"n":"a"`),
		}},
		"the last record's id": {inData + `"next_field":"id","page_param":"after","more_path":"has_more"`, answers{
			"/x": data(`,"has_more":true`, 1, 2), "/x?after=2": data(`,"has_more":false`, 3),
		}},
		"offset, with short pages": {`"paging":"offset"`, answers{"/x?offset=0": list(1), "/x?offset=1": list(2, 3), "/x?offset=3": "204"}},
		"offset to a total": {inData + `"paging":"offset","page_param":"skip","total_path":"n"`, answers{
			"/x?skip=0": data(`,"n":3`, 1, 2), "/x?skip=2": data(`,"n":3`, 3),
		}},
		"page, to a 404":        {`"paging":"page"`, answers{"/x?page=1": list(1, 2), "/x?page=2": list(3)}},
		"page from 0":           {`"paging":"page","first_page":0`, answers{"/x?page=0": list(1, 2, 3), "/x?page=1": "[]"}},
		"none":                  {inData + `"paging":"none"`, answers{"/x": data(`,"next":"/y"`, 1, 2, 3)}},
		"lines, with a cursor":  {`"cursor":"id"`, answers{"/x": "\ufeff" + rec(1) + "\n" + rec(2) + "\n" + rec(3) + "\n"}},
		"lists on the way":      {`"records_path":"a[*].data"`, answers{"/x": `{"a":[` + data(``, 1) + `,` + data(``, 2, 3) + `]}`}},
		"a list that is absent": {inData + `"records_optional":true`, answers{"/x": data(`,"next":"/y"`, 1, 2, 3), "/y": `{"kind":"list"}`}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStream(t, script(t, c.answers)+"/x", c.settings)
			s.sync(1, 2, 3)
			s.sync()
		})
	}
}

func TestAReadThatIsNotWholeLoadsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		settings string
		answers  answers
		want     string
	}{
		"a loop of links": {``, answers{
			"/x": "</y>; rel=next\n" + list(1), "/y": "</x>; rel=next\n" + list(2),
		}, "page 2: the next page is one that was already read"},
		"a loop of cursors": {inData + `"paging":"cursor","next_path":"n"`, answers{
			"/x": data(`,"n":1`, 1), "/x?cursor=1": data(`,"n":1`, 2),
		}, "loop"},
		"an ignored offset":     {`"paging":"offset"`, answers{"/x?offset=0": list(1), "/x?offset=1": list(1)}, "options.page_param"},
		"too many pages":        {`"max_pages":1`, answers{"/x": "</y>; rel=next\n" + list(1)}, "options.max_pages"},
		"too large a page":      {`"cursor":"id","max_page_bytes":30`, answers{"/x": list(1, 2)}, "options.max_page_bytes"},
		"too many bytes":        {`"max_bytes":40`, answers{"/x": "</y>; rel=next\n" + list(1), "/y": list(2)}, "options.max_bytes"},
		"too large a stream":    {`"max_bytes":5000`, answers{"/x": strings.Repeat("a,b\n", 9000)}, "options.max_bytes"},
		"a page that is gone":   {`"paging":"page"`, answers{"/x?page=1": list(1), "/x?page=3": list(3)}, "page 2: the server answered 404"},
		"JSON that is cut":      {`"max_retries":0`, answers{"/x": "</y>; rel=next\n" + list(1), "/y": list(2, 3)[:40]}, "cut short"},
		"a mistyped path":       {`"records_path":"dta"`, answers{"/x": data(``, 1)}, `did you mean "data"`},
		"a mistyped next path":  {inData + `"next_path":"nxt"`, answers{"/x": data(`,"next":"/y"`, 1)}, "options.next_path"},
		"paging not set":        {`"records_path":"data"`, answers{"/x": data(`,"has_more":true`, 1)}, "options.paging"},
		"more, but not where":   {inData + `"next_path":"n","more_path":"m"`, answers{"/x": data(`,"n":null,"m":true`, 1)}, "not where"},
		"an error under 200":    {`"records_path":"data"`, answers{"/x": `{"data":null,"errors":["quota"]}`}, "quota"},
		"a lone error":          {``, answers{"/x": `{"ok":false,"error":"invalid_auth"}`}, "invalid_auth"},
		"a page with a mistake": {`"records_path":"data"`, answers{"/x": data(`,"next":"/y",`, 1)}, "paging: none"},
		"a login page":          {``, answers{"/x": "\n<!DOCTYPE html><title>Sign in</title>"}, "web page"},
		"no bytes":              {``, answers{"/x": ""}, "options.allow_empty"},
		"not JSON":              {`"cursor":"id"`, answers{"/x": "id\n1\n"}, "not JSON"},
		"fewer than the total":  {inData + `"total_path":"n"`, answers{"/x": data(`,"n":2`, 1)}, "ended after 1 records"},
		"a total that moves": {inData + `"paging":"page","total_path":"n"`, answers{
			"/x?page=1": data(`,"n":3`, 1), "/x?page=2": data(`,"n":2`, 3),
		}, "from 3 to 2"},
		"a link of other kinds": {``, answers{"/x": "<ftp://127.0.0.1/y>; rel=next\n" + list(1)}, "not an http or https URL"},
		"a missing field":       {`"required_fields":["ID","name"]`, answers{"/x": list(1)}, `lacks "name"`},
		"a mistyped cursor":     {`"cursor":"idd"`, answers{"/x": list(1)}, `did you mean "id"`},
		"a cursor of no order":  {`"cursor":"v"`, answers{"/x": list(1)}, "cursor_format: text"},
		"a lookback of no use":  {`"cursor":"id","lookback":"5m"`, answers{"/x": list(1)}, "epoch_s"},
	} {
		t.Run(name, func(t *testing.T) { newStream(t, script(t, c.answers)+"/x", c.settings).fails(c.want) })
	}
}

func TestEndlessEmptyPagesAreRefused(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"data":[],"next":"/%s1"}`, r.URL.Path[1:])
	})
	newStream(t, url+"/", `"records_path":"data"`).fails("1000 pages in a row were empty")
}

func TestOptionsThatContradictEachOther(t *testing.T) {
	for settings, want := range map[string]string{
		`"mode":"cursor"`:                            "needs options.cursor",
		`"lookback":"1m"`:                            "belong to mode: cursor",
		`"cursor":"a","lookback":"soon"`:             "neither a duration",
		`"cursor":"a","parameters":{"q":"{cursor}"}`: "cursor_start",
		`"paging":"cursor"`:                          "next_path",
		`"paging":"link","next_path":"n"`:            "no use",
		`"page_param":"p"`:                           "needs paging",
		`"token":"a","username":"b"`:                 "choose one",
		`"client_id":"a"`:                            "token_url",
		`"headers":{"A":"b\r\nC: d"}`:                "line break",
	} {
		newStream(t, "http://127.0.0.1:1/x", settings).fails(want)
	}
}

func TestPagingThatNoOptionNames(t *testing.T) {
	const byData = `"records_path":"data"`
	for name, c := range map[string]struct {
		query, settings string
		answers         answers
		refusal         string
	}{
		"offset": {"?limit=9&offset=0", ``, answers{
			"": list(1, 2), "/x?limit=9&offset=2": list(3), "/x?limit=9&offset=3": "[]",
		}, ""},
		"offset and a cursor": {"?offset=0", `"cursor":"id"`, answers{"": list(1, 2), "/x?offset=2": list(3), "/x?offset=3": "[]"}, ""},
		"page, to a flag":     {"?page=1", byData, answers{"": data(`,"has_more":true`, 1), "/x?page=2": data(`,"has_more":false`, 2, 3)}, ""},
		"page, to a 404":      {"?per_page=9&page=0", ``, answers{"": list(1, 2, 3)}, ""},
		"the only page":       {"?page=1", byData, answers{"": data(`,"next":null`, 1, 2, 3)}, ""},
		"a short page":        {"?limit=4", ``, answers{"": list(1, 2, 3)}, ""},
		"none":                {"?offset=0&limit=3", `"paging":"none"`, answers{"": list(1, 2, 3)}, ""},
		"an ignored offset":   {"?offset=0", ``, answers{"": list(1, 2, 3), "/x?offset=3": list(1, 2, 3)}, "repeats an earlier page"},
		"a later page":        {"?page=4", ``, answers{"": list(1, 2, 3)}, "the parameter page"},
		"a full page":         {"?pageSize=3", ``, answers{"": list(1, 2, 3)}, "pageSize allows"},
		"a file":              {"?$limit=9", ``, answers{"": "v\nrecord-000001\nrecord-000002\nrecord-000003\n"}, "$limit"},
		"a full page, linked": {"?pageSize=3", `"paging":"link"`, answers{"": list(1, 2, 3)}, ""},
		"a full last page":    {"?limit=3", byData + `,"next_path":"n"`, answers{"": data(``, 1, 2, 3)}, ""},
		"a total":             {"", byData, answers{"": data(`,"meta":{"pagination":{"total":7}}`, 1, 2, 3)}, "is 7"},
		"a count of pages":    {"", byData, answers{"": data(`,"totalPages":2`, 1, 2, 3)}, "totalPages"},
	} {
		t.Run(name, func(t *testing.T) {
			c.answers["/x"+c.query] = c.answers[""]
			s := newStream(t, script(t, c.answers)+"/x"+c.query, c.settings)
			if c.refusal == "" {
				s.sync(1, 2, 3)
			} else {
				s.fails(c.refusal, "options.paging")
			}
		})
	}
	message := script(t, answers{"/x?page=1": list(1), "/x?page=2": `{"message":"no"}`})
	newStream(t, message+"/x?page=1", ``).fails("not a list", "options.paging")
	newStream(t, script(t, answers{"/x?page=1": list(1), "/x?page=3": list(3)})+"/x?page=1", ``).fails("404", "options.paging")
	newStream(t, script(t, answers{"/x": data(``, 1, 2)})+"/x", ``).fails("options.records_path to data")
}

func TestRecordsThatMoveBetweenCountedPages(t *testing.T) {
	stream := func(first, second string) *stream {
		pages := answers{"/x?page=1": first, "/x?page=2": second, "/x?page=3": data(``)}
		return newStream(t, script(t, pages)+"/x", `"records_path":"data","paging":"page"`)
	}
	stream(data(`,"total":4`, 1, 2), data(`,"total":3`, 4)).fails("from 4 to 3")
	stream(data(`,"total":3`, 1, 2), data(`,"total":4`, 2, 3)).fails("from 3 to 4")
	stream(data(`,"total":3`, 1, 2), data(`,"total":4`, 3, 4)).sync(1, 2, 3, 4)
	stream(data(`,"total":2`, 1, 2), data(`,"total":1`, 3)).sync(1, 2, 3)
}

func TestACursorFollowsANewURLOnlyToTheSameRecords(t *testing.T) {
	url := script(t, answers{"/v1": list(4, 5), "/v2": list(4, 5, 6), "/other": list(1, 7)})
	s := newStream(t, url+"/v1", `"cursor":"id"`)
	s.sync(4, 5)
	s.config.URL = url + "/v2"
	s.sync(6)
	s.config.URL = url + "/other"
	s.fails("new address", "options.moved", "--reread")
	s.config = configOf(t, url+"/other", `"cursor":"id","moved":true`)
	s.sync(7)
	s.config = configOf(t, url+"/other", `"cursor":"id"`)
	s.sync()
}
