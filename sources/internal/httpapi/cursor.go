package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"slices"
	"strings"
	"time"

	"ingest/internal/connector"
	"ingest/internal/decode/record"
	"ingest/internal/fault"
	"ingest/sources"
)

// The cursor mode takes every record at or above a floor, and every record that has no cursor. The
// position remembers a hash of each, so a tie or a late arrival is told from a repeat. The floor is
// the highest cursor less the lookback, and never falls. The API's own filter only saves traffic.
// With no lookback set, a time gets a default one, and below an id the numbers that no record had are still taken.

type cursorState struct {
	Field string  `json:"field"`
	From  string  `json:"from"`
	Scale scale   `json:"scale,omitempty"`
	Floor *string `json:"floor,omitempty"`
	// Layout is how the records write a time.
	Layout string `json:"layout,omitempty"`
	// Under is the highest text seen below the floor, since no step can be taken down from a text.
	Under string          `json:"under,omitempty"`
	Gaps  *connector.Gaps `json:"gaps,omitempty"`
}

const (
	noCursor    = "null"
	groupPrefix = "at "
	// clockSkew is how far ahead of this machine a change may be dated and still be one of just now.
	clockSkew = time.Minute
	// defaultLookback covers the transactions, replicas and search indexes behind an API, none of which can be seen.
	defaultLookback = 15 * time.Minute
)

// sieve lets through the records that are new.
type sieve struct {
	*landing
	state  cursorState
	window *connector.CursorWindow
	// floor is the last read's, and nextFloor this one's so far. Either may be nil.
	floor, nextFloor *point
	lookback         *big.Rat
	gaps             connector.GapFinder
	// began caps a time. A later one may belong to a change that was made after an earlier page
	// had been read, and one in the future must not hide all that come before that day.
	began *point

	// shifted is set if a record after the first page changed while the pages were being read. Where pages
	// go by position, that may have moved another record onto a page that had already been read.
	shifted bool
	pages   int

	kept      []sighting
	afterTrim int

	present    bool
	names      []string
	unreadable string
	// counted is set if the pages go by offset or number.
	counted bool
}

type sighting struct {
	at   *point
	hash uint64
}

func (s *source) newSieve(last *cursorState, marks map[string]string, out sources.Writer) (*sieve, error) {
	state := cmp.Or(last, &cursorState{Field: s.options.Cursor, From: s.name})
	v := &sieve{landing: s.newLanding(out), state: *state, window: connector.NewCursorWindow(marks)}
	if !strings.EqualFold(v.state.Field, s.options.Cursor) {
		return nil, fmt.Errorf("this stream has read by the cursor %s, and would now read by %s; %s",
			v.state.Field, s.options.Cursor, connector.Reread)
	}
	if v.state.Floor != nil {
		v.floor = v.state.Scale.parse(*v.state.Floor)
		v.nextFloor = v.floor
	}
	return v, nil
}

func (v *sieve) firstCall() *call {
	if v.floor == nil || v.state.Scale == byText {
		return v.since(v.state.Under)
	}
	from := v.floor
	if v.state.Gaps != nil {
		from = &point{number: big.NewRat(v.state.Gaps.From, 1)}
	}
	return v.since(v.state.Scale.below(from, v.options.CursorFormat, v.state.Layout))
}

func (s *source) readByCursor(ctx context.Context, last *cursorState, marks map[string]string, out sources.Writer,
) (*cursorState, map[string]string, error) {
	v, err := s.newSieve(last, marks, out)
	if err != nil {
		return nil, nil, err
	}
	defer v.discard()
	began := time.Now()
	pages := s.newPager(v.firstCall(), out.Scratch)
	err = pages.walk(ctx, func(p *page) error {
		v.counted = pages.options.counts()
		v.pages++
		if v.began == nil {
			if date, err := http.ParseTime(p.header.Get("Date")); err == nil { // the server's clock may be behind
				began = began.Add(min(0, time.Until(date)))
			}
			v.began = pointOf(began)
		}
		return v.each(p, v.visit)
	})
	if err == nil {
		err = v.checkCursors()
	}
	if err == nil && v.state.From != s.name && v.floor != nil && !s.options.Moved {
		err = v.window.CheckSameRows()
	}
	v.state.From = s.name
	if err == nil {
		err = v.deliver(ctx, func(file *sources.File) { file.Name, file.Modified = s.name, began })
	}
	if err != nil {
		return nil, nil, err
	}
	changes := v.finish()
	if v.records == 0 && len(changes) == 0 && (last == nil || last.From == v.state.From) {
		return nil, nil, nil
	}
	return &v.state, changes, nil
}

func (v *sieve) visit(it *item) error {
	at, err := v.place(it)
	if err != nil {
		return err
	}
	id := v.id(at)
	if id != nil {
		v.gaps.Add(*id)
	}
	if at != nil && v.floor != nil && at.compare(v.floor) < 0 {
		if id != nil && v.state.Gaps.Has(*id) {
			return v.add(it)
		}
		return nil
	}
	if at != nil && (v.state.Scale != byTime || at.compare(v.began) <= 0) {
		if floor := at.less(v.lookback); v.nextFloor == nil || floor.compare(v.nextFloor) > 0 {
			v.nextFloor = floor
		}
	}
	mayShift := v.counted && v.state.Scale == byTime
	if mayShift && v.pages > 1 && at != nil && at.compare(v.began) > 0 && at.compare(pointOf(time.Now().Add(clockSkew))) < 0 {
		v.shifted = true
	}
	v.kept = append(v.kept, sighting{at, it.hash})
	if len(v.kept) > 2*v.afterTrim && !mayShift {
		v.trim()
	}
	if v.window.Meet(it.hash) {
		return nil
	}
	return v.add(it)
}

// place returns a record's cursor, or nil if it has none.
func (v *sieve) place(it *item) (at *point, err error) {
	value := member(&it.value, v.options.Cursor)
	v.present = v.present || value != nil
	if !v.present && v.names == nil {
		v.names = memberNames(&it.value)
	}
	if value == nil || value.Kind == record.Null || value.Kind == record.String && value.Text == "" {
		return nil, nil
	}
	at, on, layout := measure(strings.Clone(value.Text), v.options.CursorFormat)
	switch {
	case at == nil || value.Kind != record.String && value.Kind != record.Number:
		v.unreadable = cmp.Or(strings.Clone(value.Text), "a list or an object")
		return nil, nil
	case v.state.Scale == "":
		v.state.Scale, v.state.Layout = on, layout
	case v.state.Scale != on:
		return nil, fmt.Errorf("the cursor %s was a %s and is now a %s; %s", v.options.Cursor, v.state.Scale, on, connector.Reread)
	}
	if v.lookback == nil {
		v.lookback, err = v.lookbackAt(at)
	}
	return at, err
}

// lookbackAt returns options.lookback, or the default for a cursor like this one.
func (v *sieve) lookbackAt(at *point) (*big.Rat, error) {
	seconds := int64(defaultLookback / time.Second)
	switch {
	case v.options.Lookback != "" || v.state.Scale == byText:
		return v.state.Scale.distance(v.options.Lookback)
	case v.state.Scale == byTime:
		return big.NewRat(seconds, 1), nil
	}
	// A number may count time since 1970. If it is an id all the same, a lookback does no harm.
	number, _ := at.number.Float64()
	for _, perSecond := range []int64{1, 1e3, 1e6, 1e9} {
		if since := number / float64(perSecond); since > 1e9 && since < 4e9 {
			return big.NewRat(seconds*perSecond, 1), nil
		}
	}
	return new(big.Rat), nil
}

// id returns a cursor that is a whole number, unless a lookback is in force.
func (v *sieve) id(at *point) *int64 {
	if at == nil || v.state.Scale != byNumber || v.options.Lookback != "" || v.lookback == nil || v.lookback.Sign() != 0 {
		return nil
	}
	if !at.number.IsInt() || !at.number.Num().IsInt64() {
		return nil
	}
	return new(at.number.Num().Int64())
}

func (v *sieve) checkCursors() error {
	name := v.options.Cursor
	switch {
	case v.names != nil && !v.present && v.state.Scale == "":
		return fmt.Errorf("options.cursor: no record has %q%s", name, fault.DidYouMean(name, v.names))
	case v.unreadable != "" && v.state.Scale == "":
		return fmt.Errorf("options.cursor: %s is %q, neither a number nor an ISO 8601 time; "+
			"if it grows in the order of its bytes, set options.cursor_format: text", name, v.excerpt([]byte(v.unreadable)))
	case v.unreadable != "":
		v.warn(fmt.Sprintf("the cursor %s is %q in some record, which is read as if it had none", name, v.excerpt([]byte(v.unreadable))))
	}
	return nil
}

// trim forgets what the floor has passed.
func (v *sieve) trim() {
	v.kept = slices.DeleteFunc(v.kept, func(s sighting) bool {
		passed := s.at != nil && v.nextFloor != nil && s.at.compare(v.nextFloor) < 0
		if passed {
			v.state.Under = max(v.state.Under, s.at.text)
		}
		return passed
	})
	v.afterTrim = len(v.kept)
}

// group names the mark for a cursor: times go by the second, numbers by the hundred.
func (v *sieve) group(at *point) *point {
	if at.number == nil {
		return at
	}
	whole := at.whole()
	if v.state.Scale == byNumber {
		whole.Sub(whole, new(big.Int).Mod(whole, big.NewInt(100)))
	}
	return &point{number: new(big.Rat).SetInt(whole)}
}

// finish sets the new floor, and returns the changes to the marks.
func (v *sieve) finish() map[string]string {
	if v.shifted {
		v.nextFloor = v.floor
		v.warn("records changed while the pages were being read, which can hide others, " +
			"so the next sync asks for the same range again; paging by a link or a cursor avoids this")
	}
	v.trim()
	for _, s := range v.kept {
		if s.at == nil {
			v.window.Keep(noCursor, s.hash)
		} else {
			v.window.Keep(groupPrefix+v.group(s.at).String(), s.hash)
		}
	}
	if v.nextFloor != nil {
		v.state.Floor = new(v.nextFloor.String())
	}
	if floor := v.id(v.nextFloor); floor != nil {
		v.state.Gaps = v.gaps.Below(*floor, v.id(v.floor), v.state.Gaps)
	} else if v.lookback != nil {
		v.state.Gaps = nil
	}
	changes := v.window.Changes()
	// A group that is missing from one answer, as from a replica that lags, may be back in the next.
	maps.DeleteFunc(changes, func(name, mark string) bool {
		text, hasCursor := strings.CutPrefix(name, groupPrefix)
		at := v.state.Scale.parse(text)
		return mark == "" && (!hasCursor || v.nextFloor == nil || at != nil && at.compare(v.group(v.nextFloor)) >= 0)
	})
	return changes
}
