package sqlparse

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"ingest/internal/engine/sqlb"
)

// maxSelects bounds inlining, which can double a query at each level.
const maxSelects = 200

// Shape gives the query as a Relation. If it has no such form, the result is nil and a reason.
// view returns the query of a named view.
func (q *Query) Shape(view func(name string) *Query) (Relation, string) {
	shared := &shaping{view: view}
	relation := shared.of(q)
	if shared.reason != "" {
		return nil, shared.reason
	}
	return relation, ""
}

// shaping is what the shapers of a query and of its named views share. After the first reason, results mean nothing.
type shaping struct {
	view    func(name string) *Query
	reason  string
	selects int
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
	if q.volatile != "" {
		return s.refuse("%s", q.volatile)
	}
	h := &shaper{s, q, map[int][]node{}, map[int]node{}, map[int]bool{}}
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
	return h.query(q.all(), nil)
}

// whyNotIncremental names what in this node makes a change of one row reach rows that cannot be found cheaply.
func whyNotIncremental(n node) string {
	switch kind := cmp.Or(n.class(), n.kind()); {
	case kind == "SUBQUERY" && n.class() != "":
		return "it has a subquery in an expression; a join can be refreshed incrementally"
	case kind == "LIMIT_MODIFIER", kind == "LIMIT_PERCENT_MODIFIER":
		return "it has LIMIT or OFFSET"
	case kind == "RECURSIVE_CTE_NODE":
		return "it is recursive"
	case kind == "PIVOT", kind == "COLLATE":
		return "it uses " + kind
	case kind == "POSITIONAL_REFERENCE":
		return "it refers to a column by position"
	case kind == "SET_OPERATION_NODE" && !strings.HasPrefix(n.text("setop_type"), "UNION"):
		return "it uses " + n.text("setop_type")
	case kind == "JOIN" && n.text("join_type") != "INNER" && n.text("join_type") != "LEFT":
		return "it has a " + n.text("join_type") + " join; only inner and left joins are refreshed incrementally"
	case kind == "JOIN" && n.text("ref_type") != "REGULAR" && n.text("ref_type") != "CROSS":
		return "it has a " + n.text("ref_type") + " join; only joins with ON or USING are refreshed incrementally"
	case n.child("at_clause") != nil:
		return "it reads a table AT a version or time"
	case len(n.list("group_sets")) > 1, n.text("type") == "GROUPING_FUNCTION":
		return "it uses ROLLUP, CUBE or GROUPING SETS"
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

// query reads [WITH …] term [UNION [ALL] [BY NAME] term]… [ORDER BY …].
func (h *shaper) query(part span, scope ctes) Relation {
	ts := h.tokens
	if ts.at(part.from).is("with") {
		part.from, scope = h.with(part, scope)
	}
	operator := -1
	for i := part.from; i < part.to; i = ts.next(i) {
		if ts.keyword(i, "union") {
			operator = i
		}
	}
	if operator < 0 {
		return h.term(part, scope)
	}
	right := operator + 1
	all := ts.at(right).is("all")
	if ts.at(right).is("all", "distinct") {
		right++
	}
	union := &Union{ByName: ts.at(right).is("by")}
	if union.ByName {
		right += 2
	}
	end := right
	for end < part.to && (!ts[end].is("order") || !ts.at(end+1).is("by")) {
		end = ts.next(end)
	}
	union.Left, union.Right = h.query(span{part.from, operator}, scope), h.term(span{right, end}, scope)
	var relation Relation = union
	if !all {
		relation = &Distinct{union}
	}
	return h.ordered(relation, span{end, part.to})
}

// ordered notes an ORDER BY that follows a union or a bracket.
func (h *shaper) ordered(relation Relation, rest span) Relation {
	if rest.empty() {
		return relation
	}
	if !h.tokens[rest.from].is("order") {
		return h.unreadable(rest.from)
	}
	return &Select{
		Columns: []Column{star()}, From: []Source{{Relation: relation, Alias: sqlb.F("AS __ordered")}},
		OrderBy: h.text(span{rest.from + 2, rest.to}),
	}
}

func star() Column { return Column{SQL: sqlb.F("*"), Value: Text(sqlb.F("*")), Many: true, Star: true} }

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
		return h.ordered(h.query(h.tokens.inside(part.from), scope), span{first.closedBy + 1, part.to})
	case first.is("values"):
		return &Fixed{h.text(part)}
	case !first.is("select", "from"):
		return h.unreadable(part.from)
	}
	clauses := h.clauses(part)
	if _, reads := clauses["from"]; !reads {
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
		Where: h.value(clauses["where"]), Having: h.value(clauses["having"]), Qualify: h.value(clauses["qualify"]),
		GroupBy: h.text(clauses["group"]), Windows: h.text(clauses["window"]), OrderBy: h.text(clauses["order"]),
		Columns: []Column{star()},
	}
	s.From = h.from(clauses["from"], clauses["where"], scope)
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
	}
	s.Grouped = !group.empty() || !clauses["having"].empty()
	for _, name := range []string{"select", "qualify", "order"} {
		s.Grouped = s.Grouped || h.holds(clauses[name], h.isAggregate)
		s.Partitions = append(s.Partitions, h.partitions(clauses[name], clauses["window"])...)
	}
	s.Grouped = s.Grouped || h.holds(clauses["window"], h.isAggregate)
	if distinct {
		s.OrderBy = sqlb.SQL{}
		return h.ordered(&Distinct{s}, h.orderClause(clauses))
	}
	return s
}

func (h *shaper) orderClause(clauses map[string]span) span {
	if order := clauses["order"]; !order.empty() {
		return span{order.from - 2, order.to}
	}
	return span{}
}

func (h *shaper) selectColumns(list span) []Column {
	var items []node
	for i := list.from; i < list.to && items == nil; i++ {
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
		c := Column{SQL: h.render(part, h.fixed), Many: n.find(ofClass("STAR")) != nil, Generates: n.find(h.isGenerator) != nil}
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

// keys reads a list in which a number stands for that entry of the select list.
func (h *shaper) keys(list span, columns []Column) []Value {
	var keys []Value
	for _, part := range h.tokens.split(list) {
		first := h.tokens[part.from]
		position, err := strconv.Atoi(first.value)
		switch {
		case first.is("(") && first.closedBy == part.to-1:
			keys = append(keys, h.keys(h.tokens.inside(part.from), columns)...)
		case first.is("grouping", "rollup", "cube"):
			h.unreadable(part.from)
		case err != nil || first.kind != word || part.to > part.from+1:
			keys = append(keys, h.value(part))
		case position < 1 || position > len(columns) || anyMany(columns[:position]):
			h.refuse("it groups by a position that follows a *")
		default:
			keys = append(keys, columns[position-1].Value)
		}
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
	for i := clause.from; i < clause.to; i++ {
		if h.tokens[i].is("over") && h.tokens.at(i-1).is(")", "nulls") && (h.tokens.at(i+1).is("(") || h.tokens.at(i+1).isName()) {
			lists = append(lists, h.partition(i+1, named))
		}
	}
	return lists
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
