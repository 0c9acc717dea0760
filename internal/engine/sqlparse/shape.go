package sqlparse

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine/sqlb"
)

// maxSelects bounds inlining, which can double a query at each level.
const maxSelects = 200

// Shaped is a query as a Relation, and what stands in the slots of its text.
type Shaped struct {
	Root  Relation
	Slots []Slot
}

// Shape gives the query as a Relation. If it has no such form, the result is nil and a reason.
// view returns the query of a named view.
func (q *Query) Shape(view func(name string) *Query) (*Shaped, string) {
	shared := &shaping{view: view}
	relation := shared.of(q)
	if shared.reason != "" {
		return nil, shared.reason
	}
	return &Shaped{relation, shared.slots}, ""
}

// shaping is what the shapers of a query and of its named views share. After the first reason, results mean nothing.
type shaping struct {
	view    func(name string) *Query
	reason  string
	selects int
	slots   []Slot
}

// shaper reads clauses from the tokens, which keep the text, and what they mean from the tree.
type shaper struct {
	*shaping
	*Query
	// nodes has the expressions, and owners the SELECT whose list holds them, by token.
	nodes  map[int][]node
	owners map[int]node
	// lambdas has the column references that may be the parameters of a lambda.
	lambdas map[int]bool
	// replace has the query's own edits, and the slots. slotEnds has where each slot ends.
	replace  map[int]edit
	slotEnds map[int]int
	// tested has the tokens of the clause at hand whose clocks have their slots.
	tested map[int]bool
}

// ctes builds each WITH query in scope afresh for each use.
type ctes map[string]cte

type cte struct {
	build   func() Relation
	columns span
}

func (s *shaping) refuse(format string, args ...any) Relation {
	s.reason = cmp.Or(s.reason, fmt.Sprintf(format, args...))
	return &Fixed{}
}

func (s *shaping) of(q *Query) Relation {
	if q == nil || q.tree == nil {
		return s.refuse("it uses syntax that only Spark reads")
	}
	h := &shaper{s, q, map[int][]node{}, map[int]node{}, map[int]bool{}, map[int]edit{}, map[int]int{}, map[int]bool{}}
	maps.Copy(h.replace, q.fixed.replace)
	q.tree.walk(func(n node) bool {
		if reason := whyNotIncremental(n); reason != "" {
			s.refuse("%s", reason)
		}
		h.index(n)
		return true
	})
	if s.reason != "" {
		return &Fixed{}
	}
	relation := h.query(q.all(), nil)
	if q.volatile != "" {
		h.checkVolatile()
	}
	return relation
}

// whyNotIncremental names what in this node makes a change of one row reach rows that cannot be found cheaply.
func whyNotIncremental(n node) string {
	switch kind := cmp.Or(n.class(), n.kind()); {
	case kind == "LIMIT_PERCENT_MODIFIER":
		return "its LIMIT is a percentage"
	case kind == "RECURSIVE_CTE_NODE":
		return "it is recursive"
	case kind == "PIVOT", kind == "COLLATE":
		return "it uses " + kind
	case kind == "POSITIONAL_REFERENCE":
		return "it refers to a column by position"
	case kind == "JOIN" && n.text("ref_type") != "REGULAR" && n.text("ref_type") != "CROSS":
		return "it has a " + n.text("ref_type") + " join; only joins with ON or USING are refreshed incrementally"
	case n.child("at_clause") != nil:
		return "it reads a table AT a version or time"
	case n.child("sample") != nil:
		return whyVolatile(n)
	}
	return ""
}

func (h *shaper) index(n node) {
	if n.class() != "" {
		h.nodes[h.tokenOf(n)] = append(h.nodes[h.tokenOf(n)], n)
	}
	for _, item := range n.children("select_list") {
		item.walk(func(below node) bool {
			h.owners[h.tokenOf(below)] = n
			return true
		})
	}
	if n.class() != "LAMBDA" {
		return
	}
	parameters := map[string]bool{}
	first := func(ref node) string { return strings.ToLower(strings.Join(ref.texts("column_names")[:1], "")) }
	n.child("lhs").walk(func(ref node) bool {
		if ref.class() == "COLUMN_REF" {
			parameters[first(ref)] = true
		}
		return true
	})
	n.walk(func(ref node) bool {
		if ref.class() == "COLUMN_REF" && parameters[first(ref)] {
			h.lambdas[h.tokenOf(ref)] = true
		}
		return true
	})
}

func (h *shaper) unreadable(i int) Relation {
	return h.refuse("incremental refresh does not cover its syntax at %q", h.tokens.at(i).value)
}

// query reads [WITH …] terms [ORDER BY …] [LIMIT …].
func (h *shaper) query(part span, scope ctes) Relation {
	ts := h.tokens
	if ts.at(part.from).is("with") {
		part.from, scope = h.with(part, scope)
	}
	end := h.setOperator(part)
	if end < 0 {
		return h.term(part, scope)
	}
	for end < part.to && (!ts[end].is("order", "limit", "offset", "fetch") || !h.startsClause(end)) {
		end = ts.next(end)
	}
	return h.followed(h.terms(span{part.from, end}, scope), span{end, part.to}, scope)
}

// setOperator finds the one that applies last, or gives -1. INTERSECT binds most tightly.
func (h *shaper) setOperator(part span) int {
	ts, last := h.tokens, -1
	for i := part.from; i < part.to; i = ts.next(i) {
		isOperator := ts[i].is("union", "except", "intersect") && h.startsClause(i)
		if isOperator && (!ts[i].is("intersect") || last < 0 || ts[last].is("intersect")) {
			last = i
		}
	}
	return last
}

// terms reads term [{UNION | EXCEPT | INTERSECT} [ALL] [BY NAME] term]….
func (h *shaper) terms(part span, scope ctes) Relation {
	ts, operator := h.tokens, h.setOperator(part)
	if operator < 0 {
		return h.term(part, scope)
	}
	next := operator + 1
	all := ts.at(next).is("all")
	if ts.at(next).is("all", "distinct") {
		next++
	}
	byName := ts.at(next).is("by")
	if byName {
		next += 2
	}
	left, right := h.terms(span{part.from, operator}, scope), h.terms(span{next, part.to}, scope)
	switch {
	case !ts[operator].is("union"):
		return &Comparison{Left: left, Right: right, Except: ts[operator].is("except"), All: all}
	case all:
		return &Union{left, right, byName}
	}
	return &Distinct{&Union{left, right, byName}}
}

// Everything is the entry *.
func Everything() Column {
	return Column{SQL: sqlb.F("*"), Value: Text(sqlb.F("*")), Many: true, Star: true}
}

func (h *shaper) with(part span, outer ctes) (int, ctes) {
	ts, i, scope := h.tokens, part.from+1, outer
	if ts.at(i).is("recursive") {
		i++
	}
	for {
		name, entry := strings.ToLower(ts.at(i).value), cte{}
		i++
		if ts.at(i).is("(") {
			entry.columns, i = span{i, ts.next(i)}, ts.next(i)
		}
		for ts.at(i).is("as", "not", "materialized") {
			i++
		}
		if !ts.at(i).is("(") {
			h.unreadable(i)
			return part.to, scope
		}
		body, visible := ts.inside(i), scope
		entry.build = func() Relation { return h.query(body, visible) }
		scope = ctes{}
		maps.Copy(scope, visible)
		scope[name] = entry
		i = ts.next(i)
		if !ts.at(i).is(",") {
			return i, scope
		}
		i++
	}
}

func (h *shaper) term(part span, scope ctes) Relation {
	first := h.tokens.at(part.from)
	h.selects++
	if h.selects > maxSelects {
		return h.refuse("with its views inlined it has more than %d SELECTs", maxSelects)
	}
	switch {
	case h.reason != "":
		return &Fixed{}
	case first.is("("):
		return h.followed(h.query(h.tokens.inside(part.from), scope), span{first.closedBy + 1, part.to}, scope)
	case first.is("values"):
		h.subqueries(part, scope)
		return &Fixed{h.text(part)}
	case !first.is("select", "from"):
		return h.unreadable(part.from)
	}
	clauses := h.clauses(part)
	known := len(h.slots)
	for _, name := range []string{"select", "where", "group", "having", "window", "qualify", "order"} {
		h.subqueries(clauses[name], scope)
		if h.volatile != "" && (name == "select" || name == "having") {
			h.testedClocks(clauses[name])
		}
		if name == "where" || name == "having" || name == "qualify" {
			h.clocks(clauses[name])
		}
		clear(h.tested)
	}
	if clauses["from"].empty() && len(h.slots) == known && !h.holds(part, h.isAggregate) {
		return &Fixed{h.text(part)}
	}
	return h.selectOf(clauses, scope)
}

// clauses cuts a SELECT at its keywords. Each span leaves out the keyword.
func (h *shaper) clauses(part span) map[string]span {
	clauses := map[string]span{}
	for i := part.from; i < part.to; {
		name, start := strings.ToLower(h.tokens[i].value), i+1
		if name == "group" || name == "order" {
			start++
		}
		for i = start; i < part.to && !h.startsClause(i); {
			i = h.tokens.next(i)
		}
		clauses[name] = span{start, i}
	}
	return clauses
}

func (h *shaper) selectOf(clauses map[string]span, scope ctes) Relation {
	ts := h.tokens
	s := &Select{
		Where: h.condition(clauses["where"]), Having: h.value(clauses["having"]), Qualify: h.value(clauses["qualify"]),
		GroupBy: h.text(clauses["group"]), Windows: h.value(clauses["window"]), OrderBy: h.text(clauses["order"]),
		Columns: []Column{Everything()},
	}
	s.From = h.from(clauses["from"], scope)
	distinct := false
	if list, written := clauses["select"]; written {
		s.Columns = h.selectColumns(h.selectList(list.from - 1))
		distinct = ts.at(list.from).is("distinct")
		if distinct && ts.at(list.from+1).is("on") {
			s.DistinctOn, distinct = h.keys(ts.inside(list.from+2), s.Columns), false
		}
	}
	group := clauses["group"]
	s.GroupByAll = group.to == group.from+1 && ts.at(group.from).is("all", "*")
	if !s.GroupByAll {
		s.Keys = h.keys(group, s.Columns)
		s.Sets = h.sets(group, clauses)
	}
	s.Grouped = !group.empty() || !clauses["having"].empty()
	for _, name := range []string{"select", "qualify", "order"} {
		s.Grouped = s.Grouped || h.holds(clauses[name], h.isAggregate)
		s.Partitions = append(s.Partitions, h.partitions(clauses[name], clauses["window"])...)
	}
	s.Grouped = s.Grouped || h.holds(clauses["window"], h.isAggregate)
	if distinct {
		s.OrderBy = sqlb.SQL{}
		return h.ordered(&Distinct{s}, clauses, s.Columns)
	}
	s.Limit = h.limit(clauses, s.Columns)
	return s
}

func (h *shaper) selectColumns(list span) []Column {
	var items []node
	for i := list.from; i < list.to && items == nil; i = h.step(i) {
		items = h.owners[i].children("select_list")
	}
	parts := h.tokens.split(list)
	if len(items) != len(parts) {
		h.unreadable(list.from)
		return nil
	}
	columns := make([]Column, len(parts))
	for i, part := range parts {
		n, body := items[i], part
		c := Column{SQL: h.render(part, edits{h.replace, h.fixed.after})}
		c.Many, c.Generates = n.find(ofClass("STAR")) != nil, n.find(h.isGenerator) != nil
		if n.text("alias") != "" {
			c.Alias, body = h.withoutAlias(part)
		}
		c.Value = h.value(body)
		c.Value.Hidden = c.Value.Hidden || c.Many
		c.Star, c.Qualifier = n.class() == "STAR" && h.tokens[part.to-1].is("*"), n.text("relation_name")
		columns[i] = c
	}
	return columns
}

// keySpans finds the expressions in a GROUP BY list, within its brackets and grouping sets.
func (h *shaper) keySpans(list span) (keys []span) {
	ts := h.tokens
	for _, part := range ts.split(list) {
		bracket := part.from
		if ts[bracket].is("grouping") && ts.at(bracket+1).is("sets") {
			bracket += 2
		} else if ts[bracket].is("rollup", "cube") {
			bracket++
		}
		if ts.at(bracket).is("(") && ts.next(bracket) == part.to && !h.startsQuery(bracket) {
			keys = append(keys, h.keySpans(ts.inside(bracket))...)
		} else {
			keys = append(keys, part)
		}
	}
	return keys
}

// sets returns the text around the keys of a GROUP BY that has grouping sets, or nil.
func (h *shaper) sets(list span, clauses map[string]span) (around []sqlb.SQL) {
	hasSets := func(part span) bool { return h.tokens[part.from].is("grouping", "rollup", "cube") }
	asks := func(n node) bool { return n.text("type") == "GROUPING_FUNCTION" }
	found := slices.ContainsFunc(h.tokens.split(list), hasSets)
	for _, clause := range clauses {
		found = found || clause != clauses["from"] && h.holds(clause, asks)
	}
	if !found {
		return nil
	}
	start := list.from
	for _, key := range h.keySpans(list) {
		around, start = append(around, h.text(span{start, key.from})), key.to
	}
	return append(around, h.text(span{start, list.to}))
}

// keys reads a list in which a number stands for that entry of the select list.
func (h *shaper) keys(list span, columns []Column) []Value {
	var keys, written []Value
	for _, part := range h.keySpans(list) {
		first := h.tokens[part.from]
		position, err := strconv.Atoi(first.value)
		switch {
		case !h.holds(part, func(node) bool { return true }) && len(h.text(part).Slots()) == 0: // the tree has a repeated key once
			i := slices.IndexFunc(written, h.value(part).Same)
			if i < 0 {
				h.unreadable(part.from)
				return nil
			}
			keys = append(keys, keys[i])
		case err != nil || first.kind != word || part.to > part.from+1:
			keys = append(keys, h.value(part))
		case position < 1 || position > len(columns) || anyMany(columns[:position]):
			h.refuse("it groups by a position that follows a *")
			return nil
		default:
			keys = append(keys, columns[position-1].Value)
		}
		written = append(written, h.value(part))
	}
	return keys
}

func anyMany(columns []Column) bool {
	for _, c := range columns {
		if c.Many {
			return true
		}
	}
	return false
}

// partitions returns the PARTITION BY list of each OVER in a clause.
func (h *shaper) partitions(clause, named span) (lists [][]Value) {
	for i := clause.from; i < clause.to; i = h.step(i) {
		if h.isOver(i) {
			lists = append(lists, h.partition(i+1, named))
		}
	}
	return lists
}

func (h *shaper) isOver(i int) bool {
	ts := h.tokens
	return ts[i].is("over") && ts.at(i-1).is(")", "nulls") && (ts.at(i+1).is("(") || ts.at(i+1).isName())
}

// partition reads the window at i: a name, or a bracket that may start with one.
func (h *shaper) partition(i int, named span) (keys []Value) {
	ts := h.tokens
	if ts.at(i).is("(") {
		inside := ts.inside(i)
		i++
		if ts.at(i).is("partition") && ts.at(i+1).is("by") {
			end := i + 2
			for end < inside.to && !h.endsPartition(end) {
				end = ts.next(end)
			}
			for _, part := range ts.split(span{i + 2, end}) {
				keys = append(keys, h.value(part))
			}
			return keys
		}
	}
	for _, definition := range ts.split(named) {
		if strings.EqualFold(ts[definition.from].value, ts.at(i).value) {
			return h.partition(definition.from+2, span{named.from, definition.from})
		}
	}
	return nil
}

func (h *shaper) endsPartition(i int) bool {
	return h.tokens.keyword(i, "order", "rows", "range", "groups") && len(h.nodes[i]) == 0
}
