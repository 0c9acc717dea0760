package sqlparse

import (
	"slices"
	"strings"
	"time"

	"ingest/internal/engine/sqlb"
)

// Slot is what stands at a sqlb.Slot in the text of a relation: a subquery, without its brackets, or the clock.
type Slot struct {
	// Query is nil for the clock.
	Query Relation
	Use   Use
	// Clock is the name by which the text reads the clock.
	Clock string
	// Test is the comparison that holds the clock, if that is after WHEN, or in FILTER or count_if.
	Test *Conjunct
}

// Use says how much of a subquery's result matters.
type Use uint8

// The uses of a subquery.
const (
	AsRows    Use = iota // a scalar subquery
	AsSet                // IN, ANY and ALL: which rows, but not how often
	AsWhether            // EXISTS
)

// The readings of the clock that can be written for any time.
const (
	instantClocks names = `now current_timestamp get_current_timestamp transaction_timestamp`
	dateClocks    names = `today current_date curdate`
	localClocks   names = `localtimestamp current_localtimestamp`
)

// At is what the clock reads at a time.
func (s Slot) At(t time.Time) sqlb.SQL {
	switch {
	case dateClocks.has(s.Clock):
		return sqlb.F("CAST($1 AS DATE)", sqlb.Time(t))
	case localClocks.has(s.Clock):
		return sqlb.Either("CAST($1 AS TIMESTAMP)", "CAST($1 AS TIMESTAMP_NTZ)", sqlb.Time(t))
	}
	return sqlb.F("($1)", sqlb.Time(t))
}

func (h *shaper) addSlot(part span, slot Slot) {
	h.replace[part.from], h.slotEnds[part.from] = edit{part.to, sqlb.Slot(len(h.slots))}, part.to
	h.slots = append(h.slots, slot)
}

// step goes to the next token that is not within a slot.
func (h *shaper) step(i int) int { return max(i+1, h.slotEnds[i]) }

// subqueries puts a slot in place of each subquery in some expressions.
func (h *shaper) subqueries(part span, scope ctes) {
	ts := h.tokens
	for i := part.from; i < part.to; i++ {
		if !h.startsQuery(i) {
			continue
		}
		inside, slot := ts.inside(i), Slot{}
		switch before := ts.at(i - 1); {
		case before.is("exists"):
			slot.Use = AsWhether
		case before.is("in", "any", "some", "all") && !ts.at(i-2).is("(", "select") && ts.at(inside.to+1).kind != symbol:
			slot.Use = AsSet
		case before.is("in") && ts.at(inside.to+1).is(")", ","):
			slot.Use = AsSet
		case before.is("array"):
			h.refuse("it makes an ARRAY of a subquery")
		}
		delete(h.replace, inside.from) // of an earlier use of the same WITH query
		delete(h.slotEnds, inside.from)
		slot.Query = h.query(inside, scope)
		h.addSlot(inside, slot)
		i = inside.to
	}
}

func (h *shaper) startsQuery(i int) bool {
	ts := h.tokens
	switch first := ts.at(i + 1); {
	case !ts.at(i).is("(") || ts.at(i-1).is("trim"):
		return false
	case first.is("("):
		return h.startsQuery(i+1) && ts.at(ts.next(i+1)).is("union", "except", "intersect", "order", "limit", "offset")
	default:
		return first.is("select", "with", "from") || first.is("values") && ts.at(i+2).is("(")
	}
}

// clocks puts a slot in place of each reading of the clock in a condition.
func (h *shaper) clocks(part span) {
	ts := h.tokens
	for i := part.from; i < part.to; i = h.step(i) {
		name, end := strings.ToLower(ts[i].value), i+1
		known := instantClocks.has(name) || dateClocks.has(name) || localClocks.has(name)
		if h.tested[i] || ts[i].kind != word || !known || ts.at(end).is(".") || h.nodeAt(i, isVolatile) == nil {
			continue
		}
		if ts.at(end).is("(") {
			end = ts.next(end)
		}
		h.addSlot(span{i, end}, Slot{Clock: name})
	}
}

// testedClocks puts a slot in place of each reading of the clock that is compared with a row's columns to choose a value.
func (h *shaper) testedClocks(clause span) {
	for i := clause.from; i < clause.to; i = h.step(i) {
		condition := h.conditionAt(i, clause.to)
		if condition.empty() || h.holds(condition, h.isAggregate) || h.holds(condition, ofClass("WINDOW")) {
			continue
		}
		first := len(h.slots)
		h.clocks(condition)
		if len(h.slots) == first {
			continue
		}
		for _, test := range h.conjuncts(condition) {
			for _, n := range test.SQL().Slots() {
				if n >= first {
					h.slots[n].Test = &test
				}
			}
		}
		for j := condition.from; j < condition.to; j++ {
			h.tested[j] = true
		}
		i = condition.to
	}
}

// conditionAt returns the condition that the token at i introduces, if any.
func (h *shaper) conditionAt(i, end int) span {
	ts := h.tokens
	switch {
	case ts[i].is("filter", "count_if", "countif") && ts.at(i+1).is("(") && len(ts.split(ts.inside(i+1))) == 1:
		inside := ts.inside(i + 1)
		if ts[inside.from].is("where") {
			inside.from++
		}
		return inside
	case ts.keyword(i, "when"):
		for _, j := range h.outermost(span{i + 1, end}) {
			if ts.keyword(j, "then") {
				return span{i + 1, j}
			}
		}
	}
	return span{}
}

func isVolatile(n node) bool { return whyVolatile(n) != "" }

func whyVolatile(n node) string {
	var c checked
	c.record(n)
	return c.volatile
}

// checkVolatile refuses what may give another result each time, and did not become a slot.
func (h *shaper) checkVolatile() {
	h.tree.walk(func(n node) bool {
		i := h.tokenOf(n)
		switch why := whyVolatile(n); {
		case why != "" && (n.class() == "" || h.slotEnds[i] == 0):
			h.refuse("%s", why)
		case slices.ContainsFunc(append(n.texts("column_name_alias"), n.text("alias")), isClockWord):
			h.refuse("%s", h.volatile) // the word may mean the alias
		}
		return true
	})
}

func isClockWord(name string) bool { return clockWords.has(strings.ToLower(name)) }
