package sqlparse

import (
	"slices"
	"strings"
)

// This file finds tables and calls from tokens alone, in text that gives no tree: Spark's own
// syntax, and a PIVOT that does not list its values.

// readsOnly reports whether the statement at start is a query.
func (s *source) readsOnly(start int) bool {
	ts := s.tokens
	for i := range ts {
		if ts.keyword(i, "insert", "update", "delete", "merge", "copy", "create", "into") &&
			(ts.at(i+1).isName() && !ts.at(i+1).is(clauseWords...) && !ts.at(i+1).is("as")) {
			return false
		}
	}
	return ts.at(start).is("(", "select", "with", "from", "values", "table", "pivot", "unpivot", "pivot_wider", "pivot_longer")
}

func (c *checked) scanCalls() error {
	ts := c.tokens
	for i, t := range ts {
		name := strings.ToLower(t.value)
		switch {
		case !t.isName():
		case ts.at(i + 1).is("("):
			if err := c.guardFunction(name, i); err != nil {
				return err
			}
			if t.is("transform") && ts.at(i-1).is("select") && c.runsScript(ts.next(i+1)) {
				return c.errorAt(i, "TRANSFORM … USING runs a program, which a stream's SQL may not")
			}
			c.noteCall(name, len(ts.split(ts.inside(i+1))))
		case t.is("using") && ts.at(i+1).kind == literal:
			return c.errorAt(i, "USING 'program' is not allowed in a stream's SQL")
		case t.kind == word && clockWords.has(name):
			c.noteVolatile("it uses the clock (" + name + ")")
		case c.tree == nil:
			c.noteColumn(t.value)
		}
		if t.is("tablesample") {
			c.noteVolatile("it takes a random sample")
		}
	}
	return nil
}

func (c *checked) runsScript(i int) bool { return c.tokens.at(i).is("using", "row", "recordwriter") }

var clauseWords = []string{"from", "where", "group", "having", "window", "qualify", "order", "limit", "offset", "fetch",
	"union", "intersect", "except", "select"}

var afterTable = append([]string{"on", "using", "join", "inner", "left", "right", "full", "cross", "natural", "semi", "anti",
	"asof", "positional", "lateral", "pivot", "unpivot", "tablesample", "at", "minus", "cluster", "distribute", "sort"},
	clauseWords...)

func (c *checked) scanTables() error {
	c.untried = true
	return c.scanLevel(c.all(), false)
}

// scanLevel reads one level of brackets. expected is whether a table may come first.
func (c *checked) scanLevel(level span, expected bool) error {
	ts := c.tokens
	inQuery, inFrom, inLateralView := expected, expected, false
	for i := level.from; i < level.to; i = ts.next(i) {
		var err error
		table := expected
		expected = false
		switch {
		case ts[i].closedBy > 0:
			err = c.scanLevel(ts.inside(i), table)
		case ts.at(i).is("select", "with", "values") && (i == level.from || !table):
			inQuery, inFrom = true, false
		case c.startsFrom(i) && (inQuery || i == level.from), ts.keyword(i, "join") && inQuery:
			inQuery, inFrom, expected = true, true, true
		case ts.keyword(i, "table", "pivot", "unpivot", "pivot_wider", "pivot_longer") && !inFrom,
			ts[i].is("table") && table:
			expected = ts.at(i+1).isName() && !ts.at(i+1).is(clauseWords...) || ts.at(i+1).is("(")
		case ts.keyword(i, "lateral"):
			inLateralView = inLateralView || ts.at(i+1).is("view")
			expected = !ts.at(i + 1).is("view")
		case ts[i].is(","): // after LATERAL VIEW … AS a, a bare name is another column
			expected = inFrom && (!inLateralView || ts.at(i+2).is(".", "("))
		case table:
			err = c.scanTable(i)
		case ts.keyword(i, clauseWords...) && !ts[i].is("from"), ts.at(i + 1).is("by"):
			inFrom = false
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// startsFrom tells a FROM clause from IS DISTINCT FROM.
func (s *source) startsFrom(i int) bool {
	return s.tokens.keyword(i, "from") && (!s.tokens.at(i-1).is("distinct") || !s.tokens.at(i-2).is("is", "not"))
}

func (c *checked) scanTable(i int) error {
	parts, end := c.tokens.dotted(i)
	after := c.tokens.at(end)
	switch {
	case len(parts) == 0 && c.lenient, c.tokens[i].is("values"):
		return nil
	case len(parts) == 0:
		return c.errorAt(i, "this is not a table: "+declaredOnly)
	case after.is("("):
		return c.guardTableFunction(strings.ToLower(strings.Join(parts, ".")), i)
	case len(parts) == 1 && c.definesCTE(parts[0]) && !looksLikeFile(parts):
		return nil
	}
	return c.addReference(i, after.isName() && !after.is(afterTable...))
}

// definesCTE looks for `name [(columns)] AS (` anywhere.
func (c *checked) definesCTE(name string) bool {
	ts := c.tokens
	return slices.ContainsFunc(indexes(ts), func(i int) bool {
		if !ts[i].isName() || !strings.EqualFold(ts[i].value, name) || !ts.at(i-1).is("with", "recursive", ",") {
			return false
		}
		i++
		if ts.at(i).is("(") {
			i = ts.next(i)
		}
		return ts.at(i).is("as") && ts.at(i+1).is("(", "materialized", "not")
	})
}

func indexes[T any](items []T) []int {
	all := make([]int, len(items))
	for i := range all {
		all[i] = i
	}
	return all
}
