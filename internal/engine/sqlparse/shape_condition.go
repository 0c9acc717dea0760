package sqlparse

import (
	"slices"

	"ingest/internal/engine/sqlb"
)

// Conjunct is one of the conditions that AND joins. Operator and Operands are set if it is a plain comparison.
type Conjunct struct {
	Value
	Operator Operator
	Operands []Value
}

// Operator is the kind of a comparison.
type Operator uint8

// The comparisons. The second operand of In and NotIn is a subquery.
const (
	Equals  Operator = iota + 1
	Ordered          // <, <=, >, >= and BETWEEN
	In
	NotIn
)

// Conjuncts returns the conditions that a value requires all of.
func (v Value) Conjuncts() []Conjunct {
	if len(v.And) == 0 && len(v.Parts) > 0 {
		return []Conjunct{{Value: v}}
	}
	return v.And
}

// AllOf joins conditions with AND.
func AllOf(conjuncts []Conjunct) Value {
	all := Value{And: conjuncts}
	for i, conjunct := range conjuncts {
		if i > 0 {
			all.Parts = append(all.Parts, Part{SQL: sqlb.F(" AND ")})
		}
		all.Parts = slices.Concat(all.Parts, []Part{{SQL: sqlb.F("(")}}, conjunct.Parts, []Part{{SQL: sqlb.F(")")}})
		all.Hidden = all.Hidden || conjunct.Hidden
	}
	return all
}

// condition is value, cut into conjuncts too.
func (h *shaper) condition(part span) Value {
	v := h.value(part)
	if !part.empty() {
		v.And = h.conjuncts(part)
	}
	return v
}

// outermost lists the tokens that are within no bracket and no CASE.
func (h *shaper) outermost(part span) (indexes []int) {
	ts, depth := h.tokens, 0
	for i := part.from; i < part.to; i = ts.next(i) {
		switch {
		case ts.keyword(i, "case"):
			depth++
		case ts.keyword(i, "end"):
			depth--
		case depth == 0:
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (h *shaper) conjuncts(part span) (conjuncts []Conjunct) {
	ts := h.tokens
	if ts[part.from].is("(") && ts.next(part.from) == part.to && !h.startsQuery(part.from) {
		return h.conjuncts(ts.inside(part.from))
	}
	if len(ts.operands(part, "or")) > 1 {
		return []Conjunct{{Value: h.value(part)}}
	}
	parts := ts.operands(part, "and")
	if len(parts) == 1 {
		return []Conjunct{h.comparison(part)}
	}
	for _, conjunct := range parts {
		conjuncts = append(conjuncts, h.conjuncts(conjunct)...)
	}
	return conjuncts
}

// loose are the words that bind no more tightly than a comparison.
var loose = []string{
	"not", "is", "isnull", "notnull", "in", "between", "and", "symmetric", "like", "ilike", "similar", "any", "all", "some",
}

func (h *shaper) comparison(part span) Conjunct {
	ts, conjunct := h.tokens, Conjunct{Value: h.value(part)}
	spelling, start := "", part.from
	var operands []span
	for _, i := range h.outermost(part) {
		if !ts[i].is("<", ">", "=", "!", "@", "~", "&") && !ts.keyword(i, loose...) && (!ts[i].is("-") || !ts.at(i+1).is(">")) {
			continue
		}
		if start < i || i == part.from {
			operands, spelling = append(operands, span{start, i}), spelling+" "
		}
		spelling, start = spelling+fold(ts[i].value), i+1
	}
	operands = append(operands, span{start, part.to})
	operator := map[string]Operator{
		" =": Equals, " ==": Equals, " <": Ordered, " <=": Ordered, " >": Ordered, " >=": Ordered, " between and": Ordered,
		" in": In, " notin": NotIn,
	}[spelling]
	isSubquery := h.startsQuery(start) && ts.next(start) == part.to
	if operator == 0 || operator >= In && !isSubquery || slices.ContainsFunc(operands, span.empty) {
		return conjunct
	}
	conjunct.Operator = operator
	for _, operand := range operands {
		conjunct.Operands = append(conjunct.Operands, h.value(operand))
	}
	return conjunct
}
