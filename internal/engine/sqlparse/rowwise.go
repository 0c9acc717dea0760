package sqlparse

import "strings"

// IsRowWise reports whether the SQL only joins, filters and computes: no row of a table can hide another, or add to its value.
func (c *checked) IsRowWise() bool {
	combines := func(n node) bool {
		isModifier := strings.HasSuffix(n.kind(), "_MODIFIER") && n.kind() != "ORDER_MODIFIER"
		isSet := n.kind() == "SET_OPERATION_NODE" || n.kind() == "RECURSIVE_CTE_NODE" || n.kind() == "PIVOT"
		isByPlace := n.text("ref_type") == "ASOF" || n.text("ref_type") == "POSITIONAL"
		return isModifier || isSet || isByPlace || c.isAggregate(n) || n.class() == "WINDOW"
	}
	return c.tree != nil && c.tree.find(combines) == nil
}
