package sqlparse

import (
	"slices"
	"strings"
)

// GroupKeys returns the columns that tell apart the rows of a query which aggregates: none, if it has one row.
// It is false for any other query, and if a key is not selected. columns are the names of the result's.
func (q *Query) GroupKeys(columns []string) ([]string, bool) {
	return q.groupKeys(q.tree, nil, columns)
}

// groupKeys also looks through a SELECT that only takes columns from one subquery or WITH query.
func (q *Query) groupKeys(n node, ctes []node, columns []string) (keys []string, ok bool) {
	if n.kind() != "SELECT_NODE" {
		return nil, false
	}
	items := n.children("select_list")
	aggregates := func(item node) bool { return item.find(q.isAggregate) != nil }
	groups := n.children("group_expressions")
	switch {
	case n.text("aggregate_handling") == "FORCE_AGGREGATES":
		groups = slices.DeleteFunc(slices.Clone(items), func(item node) bool {
			return aggregates(item) || q.tellsOfRun(item) || item.class() == "CONSTANT"
		})
	case len(groups) == 0 && !slices.ContainsFunc(items, aggregates):
		return q.keysPassedOn(n, slices.Concat(ctes, n.ctes()))
	}
	for _, group := range groups {
		i := slices.IndexFunc(items, func(item node) bool { return sameExpression(item, group) })
		if i < 0 && group.class() == "CONSTANT" {
			i = whole(group.child("value")["value"]) - 1
		} else if i < 0 {
			i = slices.IndexFunc(items, func(item node) bool { return isColumn(group, item.text("alias")) })
		}
		if i < 0 || i >= len(items) {
			return nil, false
		}
		name := nameOf(items[i])
		if len(columns) == len(items) {
			name = columns[i]
		}
		if name == "" {
			return nil, false
		}
		keys = append(keys, name)
	}
	return keys, true
}

func (q *Query) keysPassedOn(n node, ctes []node) (keys []string, ok bool) {
	from, items := n.child("from_table"), n.children("select_list")
	inner := from.child("subquery").child("node")
	for i, entry := range ctes {
		if from.text("schema_name") == "" && strings.EqualFold(entry.text("key"), from.text("table_name")) {
			inner, ctes = cteQuery(entry), ctes[:i]
			break
		}
	}
	keys, ok = q.groupKeys(inner, ctes, nil)
	for k, key := range keys {
		if i := slices.IndexFunc(items, func(item node) bool { return isColumn(item, key) }); i >= 0 {
			keys[k] = nameOf(items[i])
		} else if !slices.ContainsFunc(items, ofClass("STAR")) {
			return nil, false
		}
	}
	return keys, ok
}

// nameOf returns an entry's alias, or the name of a bare column, or "".
func nameOf(item node) string {
	if parts := item.texts("column_names"); item.text("alias") == "" && len(parts) > 0 {
		return parts[len(parts)-1]
	}
	return item.text("alias")
}

func isColumn(n node, name string) bool {
	parts := n.texts("column_names")
	return len(parts) > 0 && strings.EqualFold(parts[len(parts)-1], name)
}

// sameExpression compares parse trees, apart from aliases, places in the text, and qualifiers that only one has.
func sameExpression(a, b node) bool {
	if left, right := a.texts("column_names"), b.texts("column_names"); len(left) > 0 && len(right) > 0 {
		shared := min(len(left), len(right))
		return slices.EqualFunc(left[len(left)-shared:], right[len(right)-shared:], strings.EqualFold)
	}
	for key, value := range a {
		switch value.(type) {
		case map[string]any, []any:
		default:
			if key != "alias" && !strings.HasPrefix(key, "query_location") && value != b[key] {
				return false
			}
		}
	}
	members := func(n node) (all []node) {
		n.members(func(_ string, member node) { all = append(all, member) })
		return all
	}
	return slices.EqualFunc(members(a), members(b), sameExpression)
}

// RunColumns names the entries of a query that tell only of the run, such as now() AS loaded_at.
func (q *Query) RunColumns() (names []string) {
	for _, item := range q.tree.children("select_list") {
		if q.tellsOfRun(item) {
			names = append(names, nameOf(item))
		}
	}
	return names
}

// TellsOfRun reports whether an expression reads the clock or draws lots, and reads no column.
func (e *Expr) TellsOfRun() bool { return e.tellsOfRun(e.tree) }

func (c *checked) tellsOfRun(n node) bool {
	seen := checked{source: c.source}
	n.walk(func(below node) bool {
		seen.record(below)
		return true
	})
	readsColumn := slices.ContainsFunc(seen.columns, func(name string) bool { return !clockWords.has(strings.ToLower(name)) })
	return seen.volatile != "" && !readsColumn
}
