package sqlparse

import (
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
)

var (
	joinKinds = map[string]JoinKind{"left": LeftJoin, "right": RightJoin, "full": FullJoin, "semi": SemiJoin, "anti": AntiJoin}
	joinWords = []string{"join", "inner", "left", "right", "full", "semi", "anti", "outer", "cross"}
)

// from reads a FROM clause as a chain of sources.
func (h *shaper) from(clause span, scope ctes) (sources []Source) {
	if clause.empty() {
		return []Source{{Relation: &Fixed{sqlb.F("SELECT 1 AS __one")}, Alias: sqlb.F("AS __one")}}
	}
	ts := h.tokens
	for i := clause.from; i < clause.to && h.reason == ""; {
		start := i
		for h.joins(i) {
			i++
		}
		source := Source{Join: h.text(span{start, i}), Comma: ts[start].is(",")}
		if i > start {
			source.Kind = joinKinds[fold(ts[start].value)]
		}
		if len(sources) > 0 == (i == start) {
			h.unreadable(i)
		}
		i = h.source(&source, i, scope)
		if ts.at(i).is("on", "using") && i < clause.to {
			condition := span{i, i}
			for condition.to < clause.to && !h.joins(condition.to) {
				condition.to = ts.next(condition.to)
			}
			h.joinCondition(&source, condition, scope)
			i = condition.to
		}
		sources = append(sources, source)
	}
	return sources
}

// joins reports whether the token at i is part of what stands between two sources.
func (h *shaper) joins(i int) bool {
	function := h.tokens.at(i).is("left", "right") && h.tokens.at(i+1).is("(")
	return h.tokens.at(i).is(",") || h.tokens.keyword(i, joinWords...) && !function
}

// source reads one entry and its alias, and returns the index after them.
func (h *shaper) source(source *Source, i int, scope ctes) int {
	ts, start := h.tokens, i
	if ts.at(i).is("lateral") {
		i++
	}
	parts, end := ts.dotted(i)
	var columns span
	switch ref := h.referenceAt(i); {
	case ts.at(end).is("(") && len(parts) > 0:
		end = ts.next(end)
		if ts.at(end).is("with") {
			end += 2 // WITH ORDINALITY
		}
		h.subqueries(span{i, end}, scope)
		source.Call = h.text(span{start, end})
	case ts.at(i).is("("):
		source.Relation, end = h.query(ts.inside(i), scope), ts.next(i)
	case ref != nil && ref.Layer == "":
		source.Relation, source.Name = h.of(h.view(ref.Name)), ref.alias
	case ref != nil:
		source.Relation, source.Name = &Table{ref.String()}, ref.alias
	case len(parts) == 1 && scope[strings.ToLower(parts[0])].build != nil:
		entry := scope[strings.ToLower(parts[0])]
		source.Relation, source.Name, columns = entry.build(), parts[0], entry.columns
	default:
		h.unreadable(i)
	}
	return h.alias(source, end, columns)
}

func (h *shaper) alias(source *Source, i int, columns span) int {
	ts := h.tokens
	explicit := ts.at(i).is("as")
	if explicit {
		i++
	}
	if explicit || ts.at(i).isName() && !ts.at(i).is(afterTable...) {
		source.Name = ts.at(i).value
		i++
		if ts.at(i).is("(") {
			if !columns.empty() {
				h.unreadable(i)
			}
			columns, i = span{i, ts.next(i)}, ts.next(i)
		}
	}
	source.Renames = !columns.empty()
	if source.Name != "" {
		source.Alias = sqlb.F("AS $1$2", sqlb.Ident(source.Name), h.text(columns))
	}
	return i
}

func (h *shaper) joinCondition(source *Source, clause span, scope ctes) {
	ts := h.tokens
	if ts[clause.from].is("using") {
		for _, name := range ts.split(ts.inside(clause.from + 1)) {
			source.Using = append(source.Using, ts[name.from].value)
		}
		return
	}
	for i := clause.from + 1; i < clause.to; i = ts.next(i) {
		if ts.keyword(i, "on", "using") { // a JOIN b JOIN c ON … ON … nests to the right
			h.unreadable(i)
		}
	}
	clause.from++
	h.subqueries(clause, scope)
	h.clocks(clause)
	source.On = h.condition(clause)
}

// text renders tokens without the aliases that keep names.
func (h *shaper) text(part span) sqlb.SQL { return h.render(part, edits{replace: h.replace}) }

// holds reports whether an expression within the tokens matches.
func (h *shaper) holds(part span, matches func(node) bool) bool {
	for i := part.from; i < part.to; i = h.step(i) {
		if h.slotEnds[i] == 0 && slices.ContainsFunc(h.nodes[i], matches) {
			return true
		}
	}
	return false
}

func (h *shaper) nodeAt(i int, matches func(node) bool) node {
	if found := slices.IndexFunc(h.nodes[i], matches); found >= 0 {
		return h.nodes[i][found]
	}
	return nil
}

func (h *shaper) value(part span) Value {
	var v Value
	plain := part.from
	flush := func(end int) {
		if plain < end {
			v.Parts = append(v.Parts, Part{SQL: sqlb.F(" $1 ", h.text(span{plain, end}))})
		}
	}
	for i := part.from; i < part.to; {
		if h.slotEnds[i] > 0 {
			i = h.step(i)
			continue
		}
		piece, end := h.part(i)
		v.Hidden = v.Hidden || h.lambdas[i] || h.nodeAt(i, isMethodCall) != nil
		if end == i {
			i++
			continue
		}
		flush(i)
		piece.SQL = h.text(span{i, end})
		if piece.Edge || piece.Over {
			piece.SQL = sqlb.F(" $1 ", piece.SQL)
		}
		if piece.Aggregate != nil {
			call := h.value(span{i + 1, end})
			call.Parts = slices.Insert(call.Parts, 0, Part{SQL: h.text(span{i, i + 1})})
			call.Hidden = call.Hidden || h.holds(span{i, end}, ofClass("STAR"))
			piece.Aggregate.Call = call
		}
		v.Parts, plain, i = append(v.Parts, piece), end, end
	}
	flush(part.to)
	v.Bucket = h.isBucket(part, v)
	return v
}

// isMethodCall matches x.f(), whose x is not a column reference in the tree.
func isMethodCall(n node) bool {
	return n.class() == "FUNCTION" && n.text("schema") != "" && n.text("schema") != "main"
}

// part reads the column reference or the aggregate at i, if there is one.
func (h *shaper) part(i int) (Part, int) {
	ts := h.tokens
	parts, end := ts.dotted(i)
	if h.nodeAt(i, ofClass("COLUMN_REF")) != nil && !h.lambdas[i] {
		return Part{Column: h.withoutLayer(i, parts)}, end
	}
	if h.isOver(i) {
		return Part{Over: true}, i + 1
	}
	n := h.nodeAt(i, h.isAggregate)
	switch {
	case n != nil:
	case ts.at(i).is("(", ")", ","), ts.keyword(i, "by", "asc", "desc", "nulls", "order", "rows", "range") && len(h.nodes[i]) == 0:
		return Part{Edge: true}, i + 1
	default:
		return Part{}, i
	}
	call := &Aggregate{Function: n.function()}
	if len(parts) != 1 || !ts.at(end).is("(") || ts.at(i-1).is(".") {
		return Part{Aggregate: call}, i + 1
	}
	arguments := ts.inside(end)
	end = ts.next(end)
	if ts.at(end).is("within") {
		return Part{Aggregate: call}, ts.next(end + 2)
	}
	call.Distinct = n.flag("distinct")
	call.Simple = !n.flag("export_state") && len(n.child("order_bys").list("orders")) == 0 &&
		len(n.list("children")) <= 1 && n.find(ofClass("STAR")) == nil
	if ts.at(arguments.from).is("all", "distinct") {
		arguments.from++
	}
	call.Argument = h.value(arguments)
	if ts.at(end).is("filter") && ts.at(end+1).is("(") {
		filter := ts.inside(end + 1)
		if ts.at(filter.from).is("where") {
			filter.from++
		}
		call.Filter, end = h.value(filter), ts.next(end+1)
	}
	return Part{Aggregate: call}, end
}

// withoutLayer gives layer.table.column as its text is written out, under the table's alias.
func (h *shaper) withoutLayer(i int, parts []string) []string {
	if _, rewritten := h.fixed.replace[i]; !rewritten || len(parts) < 3 {
		return parts
	}
	for _, ref := range h.refs {
		if ref.alias != "" && strings.EqualFold(ref.String(), parts[0]+"."+parts[1]) {
			return slices.Concat([]string{ref.alias}, parts[2:])
		}
	}
	return parts
}

// isBucket matches time_bucket(width, c), date_trunc(unit, c), tumble(c, width), CAST(c AS DATE) and c::DATE.
func (h *shaper) isBucket(part span, v Value) bool {
	ts, columns := h.tokens, 0
	for _, p := range v.Parts {
		if p.Column != nil || p.Aggregate != nil {
			columns++
		}
	}
	if columns != 1 || v.Hidden || len(v.SQL().Slots()) > 0 {
		return false
	}
	column := func(s span) bool { p, end := h.part(s.from); return end == s.to && p.Column != nil }
	if ts.at(part.to-1).is("date") && ts.at(part.to-2).is(":") {
		return column(span{part.from, part.to - 3})
	}
	if !ts.at(part.from+1).is("(") || ts.next(part.from+1) != part.to {
		return false
	}
	inside := ts.inside(part.from + 1)
	arguments := ts.split(inside)
	switch name := ts[part.from]; {
	case name.is("time_bucket", "date_trunc"):
		return len(arguments) == 2 && column(arguments[1])
	case name.is("tumble"):
		return column(arguments[0])
	case name.is("cast"):
		return ts.at(inside.to-1).is("date") && column(span{inside.from, inside.to - 2})
	}
	return false
}
