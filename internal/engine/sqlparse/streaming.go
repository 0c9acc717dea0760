package sqlparse

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Grain is what one row of a query's result stands for, in terms of a table that the query is given in batches.
type Grain uint8

const (
	// Static rows do not come from the table.
	Static Grain = iota
	// PerRow rows each come from one of its rows, so the results of the batches add up to the whole.
	PerRow
	// PerGroup rows sum up groups of its rows, so they must be computed over all batches so far.
	PerGroup
	// PerBatch rows depend on where the batches are cut.
	PerBatch
)

// Streaming says how a query behaves when one of its tables comes in batches.
type Streaming struct {
	Grain Grain
	// Cause names what makes the grain PerBatch.
	Cause string
	// Sorts is set if PerRow rows pass an ORDER BY, and Shuffles if they pass anything else that may change their order.
	Sorts, Shuffles bool
}

// Streaming follows a table (layer.table) through the query. view answers for a named view.
func (q *Query) Streaming(table string, view func(name string) Streaming) Streaming {
	s := streamer{Query: q, table: table, view: view}
	if q.tree == nil {
		return s.fromTokens()
	}
	return s.query(q.tree)
}

// streamer is a scope of a query.
type streamer struct {
	*Query
	table string
	view  func(name string) Streaming
	ctes  map[string]Streaming
}

// cutBy is the result of a step that looks at several rows together. Over groups it is harmless, since they are all there.
func (s Streaming) cutBy(cause string) Streaming {
	if s.Grain == PerRow {
		return Streaming{Grain: PerBatch, Cause: cause}
	}
	return s
}

func (s Streaming) grouped() Streaming {
	if s.Grain == Static {
		return s
	}
	return Streaming{Grain: PerGroup}
}

// beside is the result of putting rows next to those of another input. cause applies if both come from the table.
func (s Streaming) beside(other Streaming, cause string) Streaming {
	switch {
	case other.Grain == Static:
		s.Shuffles = s.Grain == PerRow
		return s
	case s.Grain == Static:
		return other.beside(s, cause)
	case s.Grain == PerGroup && other.Grain == PerGroup:
		return s
	}
	return Streaming{Grain: PerBatch, Cause: cmp.Or(s.Cause, other.Cause, cause)}
}

func (s streamer) with(name string, result Streaming) streamer {
	ctes := map[string]Streaming{}
	maps.Copy(ctes, s.ctes)
	ctes[fold(name)], s.ctes = result, ctes
	return s
}

func (s streamer) query(n node) Streaming {
	for _, entry := range n.ctes() {
		s = s.with(entry.text("key"), s.query(cteQuery(entry)))
	}
	var result Streaming
	switch n.kind() {
	case "SET_OPERATION_NODE":
		result = setOperation(n.text("setop_type"), n.flag("setop_all"), s.query(n.child("left")), s.query(n.child("right")))
	case "RECURSIVE_CTE_NODE":
		first := s.query(n.child("left"))
		result = setOperation("UNION", n.flag("union_all"), first, s.with(n.text("cte_name"), first).query(n.child("right")))
	default:
		result = s.selection(n)
	}
	return s.modified(n, result)
}

func setOperation(operator string, all bool, left, right Streaming) Streaming {
	switch {
	case !strings.HasPrefix(operator, "UNION"):
		return left.cutBy(operator).beside(right.cutBy(operator), operator)
	case !all:
		return left.beside(right, "").grouped()
	case left.Grain == PerRow && right.Grain == PerRow:
		return Streaming{Grain: PerRow, Sorts: left.Sorts || right.Sorts, Shuffles: true}
	}
	const cause = "a UNION ALL with rows that are not the source's own"
	return left.cutBy(cause).beside(right.cutBy(cause), cause)
}

func (s streamer) selection(n node) Streaming {
	result := s.withSubqueries(n, s.from(n.child("from_table")), "from_table", "cte_map")
	if n.child("sample") != nil {
		result = result.cutBy("a sample")
	}
	has := func(matches func(node) bool) bool {
		computed := slices.Concat(n.children("select_list"), n.children("modifiers"), []node{n.child("qualify")})
		return slices.ContainsFunc(computed, func(part node) bool { return part.find(matches) != nil })
	}
	if len(n.list("group_sets")) > 0 || n.text("aggregate_handling") == "FORCE_AGGREGATES" || n.child("having") != nil || has(s.isAggregate) {
		result = result.grouped()
	}
	if n.child("qualify") != nil {
		result = result.cutBy("QUALIFY")
	}
	if has(ofClass("WINDOW")) {
		result = result.cutBy("a window function")
	}
	return result
}

// modified applies DISTINCT, ORDER BY and LIMIT.
func (s streamer) modified(n node, result Streaming) Streaming {
	for _, modifier := range n.children("modifiers") {
		switch kind := modifier.kind(); {
		case kind == "ORDER_MODIFIER":
			result.Sorts = result.Grain == PerRow
		case kind != "DISTINCT_MODIFIER":
			result = result.cutBy("LIMIT or OFFSET")
		case len(modifier.list("distinct_on_targets")) > 0:
			result = result.cutBy("DISTINCT ON")
		default:
			result = result.grouped()
		}
	}
	return result
}

// withSubqueries adds the subqueries in a node's expressions, leaving out some of its members.
func (s streamer) withSubqueries(n node, result Streaming, except ...string) Streaming {
	const cause = "a subquery over the source"
	n.members(func(key string, member node) {
		switch {
		case slices.Contains(except, key):
		case key == "subquery":
			result = result.beside(s.query(member.child("node")).cutBy(cause), cause)
		default:
			result = s.withSubqueries(member, result)
		}
	})
	return result
}

func (s streamer) from(n node) Streaming {
	var result Streaming
	switch n.kind() {
	case "BASE_TABLE":
		result = s.named(n.text("schema_name"), n.text("table_name"))
	case "SUBQUERY":
		result = s.query(n.child("subquery").child("node"))
	case "JOIN":
		result = s.withSubqueries(n, join(n, s.from(n.child("left")), s.from(n.child("right"))), "left", "right")
	case "PIVOT":
		result = s.withSubqueries(n, s.from(n.child("source")), "source")
		if len(n.list("unpivot_names")) == 0 {
			result = result.grouped()
		}
	default:
		result = s.withSubqueries(n, result)
	}
	if n.child("sample") != nil {
		result = result.cutBy("a sample")
	}
	return result
}

func (s streamer) named(layer, name string) Streaming {
	result, isCTE := s.ctes[fold(name)]
	switch {
	case layer == "" && isCTE:
		return result
	case layer == "":
		return s.view(strings.ToLower(name))
	case strings.EqualFold(layer+"."+name, s.table):
		return Streaming{Grain: PerRow}
	}
	return Streaming{}
}

// join refuses the sides on which a row that is missing from this batch would show in the result.
func join(n node, left, right Streaming) Streaming {
	const outer = "an outer join that keeps the rows which the source does not match"
	switch kind := n.text("join_type"); {
	case n.text("ref_type") == "POSITIONAL":
		left, right = left.cutBy("a POSITIONAL join"), right.cutBy("a POSITIONAL join")
	case left.Grain != Static && right.Grain != Static:
	case kind == "FULL":
		left, right = left.cutBy(outer), right.cutBy(outer)
	case kind == "RIGHT":
		left = left.cutBy(outer)
	case kind == "LEFT":
		right = right.cutBy(outer)
	case kind != "INNER":
		right = right.cutBy("the source on the right of a SEMI or ANTI join")
	}
	if n.text("ref_type") == "ASOF" {
		right = right.cutBy("the source on the right of an ASOF join")
	}
	return left.beside(right, "a join of the source with itself")
}

// fromTokens answers for Spark's own syntax, which gives no tree. Only one plain SELECT that starts from the table can be told.
func (s streamer) fromTokens() Streaming {
	var result Streaming
	isPlain := true
	for i, ref := range s.refs {
		input := s.named(ref.Layer, ref.Name)
		result, isPlain = result.beside(input, "a join of the source with itself"), isPlain && (i == 0 || input.Grain == Static)
	}
	selects, groups := 0, false
	for i, t := range s.tokens {
		name, next := strings.ToLower(t.value), s.tokens.at(i+1)
		switch {
		case s.tokens.keyword(i, "select"):
			selects, groups = selects+1, groups || next.is("distinct")
		case next.is("(") && (aggregates.has(name) || isSparkAggregate(name)), t.is("group") && next.is("by"):
			groups = true
		case s.tokens.keyword(i, "over", "limit", "offset", "qualify", "tablesample", "union", "intersect", "minus"),
			t.is("right", "full") && next.is("join", "outer"):
			isPlain = false
		case next.is("by"):
			result.Sorts = true
		}
	}
	switch {
	case result.Grain != Static && (!isPlain || selects > 1):
		return Streaming{Grain: PerBatch, Cause: "syntax that only Spark reads, in more than one plain SELECT from the source"}
	case groups:
		return result.grouped()
	}
	return result
}
