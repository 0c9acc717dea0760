package sqlparse

import (
	"maps"
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
)

// A row's expressions run beside columns that ingest adds. So what speaks of all columns, or of
// some by a pattern, is rewritten here to name them.

// edited returns a copy with further edits, which reads further columns.
func (e *Expr) edited(more map[int]edit, reads ...string) *Expr {
	copied := *e
	copied.fixed.replace, copied.columns = map[int]edit{}, slices.Concat(e.columns, reads)
	maps.Copy(copied.fixed.replace, e.fixed.replace)
	maps.Copy(copied.fixed.replace, more)
	return &copied
}

// patterns finds each COLUMNS(…) outside subqueries.
func (e *Expr) patterns() (found []span) {
	if e.spark() || e.tree.find(func(n node) bool { return n.flag("columns") }) == nil {
		return nil
	}
	for ts, i := e.tokens, 0; i < len(ts); i++ {
		if ts[i].is("(") && ts.at(i+1).is("select", "with", "from") {
			i = ts[i].closedBy
		} else if ts[i].is("columns") && ts.at(i+1).is("(") {
			found, i = append(found, span{i, ts.next(i + 1)}), ts[i+1].closedBy
		}
	}
	return found
}

// unpacked widens a pattern to the *COLUMNS(…) or UNPACK(COLUMNS(…)) that it is in, if any.
func (e *Expr) unpacked(pattern span) (span, bool) {
	switch ts := e.tokens; {
	case ts.at(pattern.from-1).is("*") && ts.at(pattern.from-2).is("(", "[", ","):
		return span{pattern.from - 1, pattern.to}, true
	case ts.at(pattern.from-2).is("unpack") && ts.at(pattern.to).is(")"):
		return span{pattern.from - 2, pattern.to + 1}, true
	}
	return pattern, false
}

// Expand returns the expression once for each column that its COLUMNS(…) stands for, and so just
// once if it has none. match gives the columns of one COLUMNS(…).
func (e *Expr) Expand(match func(pattern sqlb.SQL) ([]string, error)) ([]*Expr, error) {
	var repeated []span
	var columns []string
	for _, pattern := range e.patterns() {
		names, err := match(e.render(pattern, edits{}))
		if err != nil {
			return nil, err
		}
		changes := func(t token) bool { return t.is("replace", "rename") }
		switch whole, unpacked := e.unpacked(pattern); {
		case e.tokens[pattern.from+2].is("*") && slices.ContainsFunc(e.tokens[pattern.from:pattern.to], changes):
			return nil, e.errorAt(pattern.from, "REPLACE and RENAME go with a plain *, not with COLUMNS")
		case unpacked:
			e = e.edited(map[int]edit{whole.from: {whole.to, sqlb.Idents(names...)}}, names...)
		case columns != nil && !slices.Equal(columns, names):
			return nil, e.errorAt(pattern.from, "each COLUMNS in one expression must stand for the same columns")
		default:
			repeated, columns = append(repeated, pattern), names
		}
	}
	if len(repeated) == 0 {
		return []*Expr{e}, nil
	}
	each := make([]*Expr, len(columns))
	for i, name := range columns {
		named := map[int]edit{}
		for _, pattern := range repeated {
			named[pattern.from] = edit{pattern.to, sqlb.Ident(name)}
		}
		each[i] = e.edited(named, name)
	}
	return each, nil
}

// WithRow puts a struct of some columns wherever a table's name stands for its whole row, as in to_json(orders).
func (e *Expr) WithRow(table string, columns []string) *Expr {
	isRow := func(n node) bool {
		parts := n.texts("column_names")
		return len(parts) == 1 && strings.EqualFold(parts[0], table)
	}
	isParameter := func(n node) bool {
		return n.class() == "LAMBDA" && n.child("lhs").find(isRow) != nil
	}
	if e.tree.find(isRow) == nil || e.tree.find(isParameter) != nil {
		return e
	}
	row, rows := sqlb.F("($1)", sqlb.Struct(columns, sqlb.Each(columns, sqlb.Ident))), map[int]edit{}
	e.tree.find(func(n node) bool {
		if isRow(n) {
			rows[e.tokenOf(n)] = edit{e.tokenOf(n) + 1, row}
		}
		return false
	})
	return e.edited(rows, columns...)
}

// Roots returns, in lower case, the first name of each reference: the columns that an expression reads, without their members.
// It is not complete if the expression also reads some in another way: by a pattern, by position, or as x in x.f().
func (e *Expr) Roots() (names []string, isComplete bool) {
	isComplete = e.tree != nil
	e.tree.walk(func(n node) bool {
		if parts := n.texts("column_names"); len(parts) > 0 && !clockWords.has(strings.ToLower(parts[0])) {
			names = append(names, strings.ToLower(parts[0]))
		}
		isComplete = isComplete && !isMethodCall(n) && n.class() != "STAR" && n.class() != "POSITIONAL_REFERENCE"
		return true
	})
	slices.Sort(names)
	return slices.Compact(names), isComplete
}

// Renamed puts other SQL in place of some of the Roots.
func (e *Expr) Renamed(names map[string]sqlb.SQL) *Expr {
	edits := map[int]edit{}
	e.tree.walk(func(n node) bool {
		if parts := n.texts("column_names"); len(parts) > 0 && !names[strings.ToLower(parts[0])].IsZero() {
			edits[e.tokenOf(n)] = edit{e.tokenOf(n) + 1, names[strings.ToLower(parts[0])]}
		}
		return true
	})
	return e.edited(edits)
}
