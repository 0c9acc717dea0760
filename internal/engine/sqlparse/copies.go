package sqlparse

import (
	"slices"
	"strings"

	"ingest/internal/engine/schema"
)

// copied returns the parts of the name whose value an expression passes on, if need be under another type.
func (n node) copied() []string {
	switch arguments := n.children("children"); {
	case n.class() == "CAST":
		return n.child("child").copied()
	case len(arguments) == 1 && n.function() == "trim":
		return arguments[0].copied()
	case n.class() == "COLUMN_REF":
		return n.texts("column_names")
	}
	return nil
}

// Copies returns the column or nested field, with dots, whose value the expression passes on. It is "" for any other expression.
func (e *Expr) Copies() string { return strings.Join(e.tree.copied(), ".") }

// OnlyCopies reports whether an output that is made from one column alone is sure to be that column's value.
func (q *Query) OnlyCopies(column, output string) bool {
	column = column[strings.LastIndexByte(column, '.')+1:]
	mentions := func(n node) bool { return n.class() == "COLUMN_REF" && schema.HasName(n.texts("column_names"), column) }
	outermost, isCopy := true, true
	q.tree.walk(func(n node) bool {
		items := n.children("select_list")
		isCopy = isCopy && !slices.ContainsFunc(items, func(item node) bool {
			mayBeIt := !outermost || item.class() == "STAR" || strings.EqualFold(item.text("alias"), output)
			return mayBeIt && item.copied() == nil && item.find(mentions) != nil
		})
		outermost = false
		return isCopy
	})
	return isCopy
}
