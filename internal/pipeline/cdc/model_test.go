package cdc

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// event is a row of the model. A value of 0 is NULL.
type event struct {
	key, seq int
	op       string
	values   [2]int
	leftOut  [2]bool
	note     int // in except_columns
}

type arrived struct {
	event
	arrival  int
	snapshot int
	withheld bool
}

type snapshot struct {
	id, seq int
	rows    []event
	// withheld are the keys whose rows a rule rejected.
	withheld []int
	// filtered are the keys whose rows fail the filter.
	filtered []int
	partial  bool
}

type version struct {
	key, start, end int // end is 0 while it is open
	values          [2]int
}

// model is the definition of CDC, in the plainest code: it sorts all events and plays them.
type model struct {
	options
	events    []event // in arrival order
	snapshots []snapshot
}

// timeline returns what happens to a key, in order.
func (m model) timeline(key int) []event {
	offered := slices.Clone(m.events)
	for _, s := range m.snapshots {
		offered = append(offered, s.rows...)
		has := slices.ContainsFunc(s.rows, func(e event) bool { return e.key == key })
		if !has && (!s.partial || slices.Contains(s.filtered, key)) && !slices.Contains(s.withheld, key) {
			offered = append(offered, event{key: key, seq: s.seq, op: Delete})
		}
	}
	var timeline []event
	winners, seen := map[int]event{}, map[event]bool{}
	for _, e := range offered {
		if e.op == Truncate {
			timeline = append(timeline, e)
		} else if e.key == key && (!seen[e] || m.feed == "snapshots") {
			winners[e.seq], seen[e] = e, true
		}
	}
	timeline = slices.AppendSeq(timeline, maps.Values(winners))
	slices.SortStableFunc(timeline, func(a, b event) int { return cmp.Compare(a.seq, b.seq) })
	return timeline
}

func (m model) versions(key int) []version {
	var versions []version
	var open *version
	for _, e := range m.timeline(key) {
		if e.op != Upsert {
			if open != nil {
				open.end, open = e.seq, nil
			}
			continue
		}
		values := e.values
		for i := range values {
			if open != nil && (e.leftOut[i] || m.ignoreNulls && values[i] == 0) {
				values[i] = open.values[i]
			}
		}
		if open != nil && open.values[0] == values[0] && (m.tracked != "" || open.values[1] == values[1]) {
			open.values = values
			continue
		}
		if open != nil {
			open.end = e.seq
		}
		versions = append(versions, version{key: key, start: e.seq, values: values})
		open = &versions[len(versions)-1]
	}
	return versions
}

// table returns the rows, sorted, as the engine writes them.
func (m model) table() []string {
	var rows []string
	for key := range keyCount {
		for _, v := range m.versions(key) {
			cells := []string{strconv.Itoa(key / 3), "k" + strconv.Itoa(key%3), text("", v.values[0]), text("v", v.values[1])}
			if m.scd == 2 {
				cells = append(cells, m.spellSequence(v.start), m.spellSequence(v.end))
			} else if v.end != 0 {
				continue
			}
			rows = append(rows, strings.Join(cells, "|"))
		}
	}
	slices.Sort(rows)
	return rows
}

func text(prefix string, value int) string {
	if value == 0 {
		return ""
	}
	return prefix + strconv.Itoa(value)
}

func (m model) spellSequence(seq int) string {
	switch {
	case seq == 0:
		return ""
	case m.sequenceParts == 2:
		return fmt.Sprintf("{'s1': %d, 's2': %d}", seq/4, seq%4)
	case m.sequenceParts == 0 && m.feed == "snapshots":
		return fmt.Sprintf("1970-01-01 00:00:%02d+00", seq)
	}
	return strconv.Itoa(seq)
}
