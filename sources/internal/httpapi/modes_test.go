package httpapi

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"ingest/sources/internal/conformance"
)

// feed serves its records in pages of three, from strictly after the parameter since.
type feed struct {
	mu      sync.Mutex
	records []entry
	asked   []string
	// between runs before each page after the first.
	between func()
}

type entry struct{ token, at string }

func (f *feed) add(id int, at any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.records = append(f.records, entry{fmt.Sprintf("record-%06d", id), fmt.Sprint(at)})
}

func (f *feed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	since := r.FormValue("since")
	offset, _ := strconv.Atoi(r.FormValue("offset"))
	if offset > 0 && f.between != nil {
		f.between()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.URL.Path != "/feed" {
		http.NotFound(w, r)
		return
	}
	f.asked = append(f.asked, since)
	var items []string
	for _, e := range f.records {
		if e.at == "" || cmp.Or(cmp.Compare(len(e.at), len(since)), cmp.Compare(e.at, since)) > 0 {
			items = append(items, fmt.Sprintf(`{"v":%q,"at":%q}`, e.token, e.at))
		}
	}
	if offset+3 < len(items) {
		w.Header().Set("Link", fmt.Sprintf("<?since=%s&offset=%d>; rel=next", since, offset+3))
	}
	fmt.Fprint(w, "["+strings.Join(items[min(offset, len(items)):min(offset+3, len(items))], ",")+"]")
}

const byFeed = `"paging":"offset","cursor":"at","cursor_param":"since"`

func newFeed(t *testing.T, settings string) (*feed, *stream) {
	f := &feed{}
	return f, newStream(t, serve(t, f.ServeHTTP)+"/feed", byFeed+settings)
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Fixture {
		f, s := newFeed(t, "")
		count := 0
		return conformance.Fixture{
			Connector: Connector(), Config: s.config, Limit: 3, Unbounded: true,
			Missing: configOf(t, s.config.URL+"/absent", byFeed), MissingName: "/feed/absent",
			Produce: func(records []string) {
				for range records {
					f.add(count, count/4)
					count++
				}
			},
		}
	})
}

var noon = time.Date(2024, 3, 1, 12, 0, 0, 0, time.UTC)

func after(seconds int) string {
	return noon.Add(time.Duration(seconds) * time.Second).Format(time.RFC3339)
}

func TestTiesAndLateRecordsArriveOnce(t *testing.T) {
	for settings, format := range map[string]func(int) any{
		`,"lookback":"10s"`: func(n int) any { return after(n) },
		`,"lookback":10`:    func(n int) any { return n + 10 },
		`,"lookback":"10s","cursor_format":"epoch_s"`:  func(n int) any { return noon.Unix() + int64(n) },
		`,"lookback":"10s","cursor_format":"epoch_ms"`: func(n int) any { return noon.UnixMilli() + 1000*int64(n) + 7 },
		`,"lookback":"10d"`:                            func(n int) any { return noon.AddDate(0, 0, n).Format(time.DateOnly) },
	} {
		f, s := newFeed(t, settings)
		random, now, id := rand.New(rand.NewPCG(1, 2)), 0, 0
		for range 40 {
			var fresh []int
			for range random.IntN(5) {
				now += random.IntN(2) * random.IntN(7)
				at := format(now - random.IntN(2)*random.IntN(11))
				if random.IntN(20) == 0 {
					at = ""
				}
				f.add(id, at)
				fresh, id = append(fresh, id), id+1
			}
			s.sync(fresh...)
		}
		if f.asked[len(f.asked)-1] == "" || len(s.lake.At.Marks) > 12 {
			t.Errorf("%s: it last asked since %q, and keeps %d marks", settings, f.asked[len(f.asked)-1], len(s.lake.At.Marks))
		}
	}
}

func TestTextCursorKeepsTies(t *testing.T) {
	f, s := newFeed(t, `,"cursor_format":"text"`)
	f.add(1, "a")
	f.add(2, "b")
	s.sync(1, 2)
	f.add(3, "b")
	s.sync(3)
	s.sync()
	if last := f.asked[len(f.asked)-1]; last != "a" {
		t.Errorf("it asked since %q", last)
	}
}

func TestChangesDuringAReadAndFutureTimesDoNotRaiseTheFloor(t *testing.T) {
	f, s := newFeed(t, `,"paging":"link"`)
	for id := range 4 {
		f.add(id, after(id))
	}
	soon := func(seconds time.Duration) string {
		return time.Now().Add(seconds * time.Second).UTC().Format(time.RFC3339)
	}
	f.between = sync.OnceFunc(func() {
		f.records[0] = entry{"record-000010", soon(1)} // on a page that was already read
		f.add(11, soon(2))
		f.add(12, "2999-01-01T00:00:00Z")
	})
	s.sync(0, 1, 2, 3, 11, 12)
	f.add(13, after(5))
	s.sync(10, 13)
	s.sync()
}

func TestARecordThatSlipsBetweenPagesIsTakenNextTime(t *testing.T) {
	f, s := newFeed(t, "")
	for id := range 5 {
		f.add(id, after(id))
	}
	f.between = sync.OnceFunc(func() { // record 0 is edited and moves to the end, so record 3 moves to the first page
		f.records = f.records[1:]
		f.add(10, time.Now().Add(time.Second).UTC().Format(time.RFC3339))
	})
	s.sync(0, 1, 2, 4, 10)
	s.sync(3)
	s.sync()
}

func TestAnAnswerThatForgetsRecordsRepeatsNone(t *testing.T) {
	f, s := newFeed(t, `,"lookback":"1m"`)
	f.add(1, after(0))
	f.add(2, after(1))
	s.sync(1, 2)
	all := f.records
	f.records = nil
	s.sync()
	f.records = all
	s.sync()
}

func TestAChangedModeOrCursorStopsTheStream(t *testing.T) {
	f, s := newFeed(t, "")
	f.add(1, 5)
	s.sync(1)
	f.add(2, after(0))
	s.fails("was a number and is now a time")
	for _, settings := range []string{`"cursor":"v"`, ``} {
		s.config = configOf(t, s.config.URL, settings)
		s.fails("--reread")
	}
}

func TestSnapshots(t *testing.T) {
	pages := answers{"/x": list(1, 2)}
	s := newStream(t, script(t, pages)+"/x", `"drop_fields":["meta.took"]`)
	first := s.sync(1, 2).Handed[0]
	pages["/x"] = `[{"v":"record-000002", "id":2, "new":null},` + rec(1) + `]`
	if batch := s.sync(); batch.Advance.Cursor != nil {
		t.Errorf("an equal snapshot moved the position to %s", batch.Advance.Cursor)
	}
	pages["/x"] = `[{"v":"record-000001","meta":{"took":1}}]`
	s.sync(1)
	pages["/x"] = `[{"v":"record-000001","meta":{"took":2}}]`
	s.sync()
	pages["/x"] = "[]"
	empty := s.sync().Handed
	if len(empty) != 1 || !empty[0].Replaces || empty[0].Name != first.Name || !empty[0].Modified.After(first.Modified) {
		t.Errorf("got %+v after %+v", empty, first)
	}
}

func TestAFileIsReadAgainOnlyWhenItChanges(t *testing.T) {
	content, etag, downloads := "v\nrecord-000001\n", `"1"`, 0
	s := newStream(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", etag)
		if r.Header.Get("If-None-Match") == etag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		downloads++
		w.Header().Set("Content-Disposition", `attachment; filename="a.csv"`)
		fmt.Fprint(w, content)
	})+"/export", "")
	if format := s.sync(1).Handed[0].Format; format != "csv" {
		t.Errorf("the format is %q", format)
	}
	s.sync()
	etag = `"2"`
	s.sync()
	s.sync()
	content, etag = "v\nrecord-000002\n", `"3"`
	s.sync(2)
	if downloads != 3 {
		t.Errorf("%d downloads, want 3", downloads)
	}
}
