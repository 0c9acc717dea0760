package sqlparse

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
)

// Restriction is what a WHERE asks of one column, if the table has a column of that name.
type Restriction struct {
	Column string
	// MayHold is a condition on the columns low and high. It is FALSE only if no value between them can pass.
	MayHold sqlb.SQL
}

// Restrictions returns, by TableRef.Index, what a query's WHERE clauses ask of the tables directly beneath them.
// Leaving out rows that fail one does not change the result.
func (p *Parser) Restrictions(ctx context.Context, q *Query) (map[int][]Restriction, error) {
	var selects []node
	q.tree.walk(func(n node) bool {
		if n.kind() == "SELECT_NODE" && n.child("where_clause") != nil && n.child("sample") == nil {
			selects = append(selects, n)
		}
		return true
	})
	found := map[int][]Restriction{}
	for _, query := range selects {
		for _, condition := range conjunctsOf(query.child("where_clause")) {
			column, mayHold := overBounds(condition)
			if mayHold == nil {
				continue
			}
			text, err := p.deserialize(ctx, mayHold)
			if err != nil {
				return nil, err
			}
			for _, ref := range q.restricted(query.child("from_table"), column) {
				found[ref] = append(found[ref], Restriction{column[len(column)-1], text})
			}
		}
	}
	return found, nil
}

func conjunctsOf(condition node) (conjuncts []node) {
	if condition.text("type") != "CONJUNCTION_AND" {
		return []node{condition}
	}
	for _, child := range condition.children("children") {
		conjuncts = append(conjuncts, conjunctsOf(child)...)
	}
	return conjuncts
}

// restricted returns the references in a FROM that a column may belong to. An outer join is no obstacle,
// since the NULLs that it would put in place of a row left out fail every comparison too.
func (q *Query) restricted(from node, column []string) []int {
	if from.child("sample") != nil || len(from.list("column_name_alias")) > 0 {
		return nil
	}
	if from.kind() == "JOIN" && slices.Contains([]string{"REGULAR", "NATURAL", "CROSS"}, from.text("ref_type")) {
		refs := q.restricted(from.child("left"), column)
		if slices.Contains([]string{"INNER", "LEFT", "RIGHT", "FULL"}, from.text("join_type")) {
			refs = append(refs, q.restricted(from.child("right"), column)...)
		}
		return refs
	}
	ref, name := q.referenceAt(q.tokenOf(from)), from.text("alias")
	if name == "" {
		name = from.text("table_name")
	}
	if from.kind() != "BASE_TABLE" || ref == nil || len(column) > 2 || len(column) == 2 && !strings.EqualFold(column[0], name) {
		return nil
	}
	return []int{ref.Index}
}

// overBounds turns a comparison of one column with constants into a test of the column's bounds. It returns nil for any other condition.
func overBounds(condition node) (column []string, mayHold node) {
	kind, left, right := condition.text("type"), condition.child("left"), condition.child("right")
	var alternatives []node
	switch children := condition.children("children"); {
	case kind == "CONJUNCTION_OR":
		for i, child := range children {
			other, alternative := overBounds(child)
			if alternative == nil || i > 0 && !slices.Equal(column, other) {
				return nil, nil
			}
			column, alternatives = other, append(alternatives, alternative)
		}
		return column, conjunction("OR", alternatives...)
	case kind == "COMPARE_IN" && isAgainstConstants(children[0], children[1:]...):
		for _, value := range children[1:] {
			alternatives = append(alternatives, conjunction("AND", reaches(value), startsBy(value)))
		}
		return children[0].texts("column_names"), conjunction("OR", alternatives...)
	case kind == "COMPARE_BETWEEN" && isAgainstConstants(condition.child("input"), condition.child("lower"), condition.child("upper")):
		return condition.child("input").texts("column_names"),
			conjunction("AND", reaches(condition.child("lower")), startsBy(condition.child("upper")))
	case condition.class() != "COMPARISON":
		return nil, nil
	}
	isAbove, isBelow := strings.HasPrefix(kind, "COMPARE_GREATER"), strings.HasPrefix(kind, "COMPARE_LESS")
	if !isAgainstConstants(left, right) {
		left, right, isAbove, isBelow = right, left, isBelow, isAbove
	}
	switch column = left.texts("column_names"); {
	case !isAgainstConstants(left, right):
	case isAbove:
		return column, reaches(right)
	case isBelow:
		return column, startsBy(right)
	case kind == "COMPARE_EQUAL":
		return column, conjunction("AND", reaches(right), startsBy(right))
	}
	return nil, nil
}

func isAgainstConstants(column node, values ...node) bool {
	varies := func(n node) bool {
		switch n.class() {
		case "", "CONSTANT", "CAST":
			return false
		case "FUNCTION":
			return randomFunctions.has(n.function()) || forbiddenFunctions.has(n.function())
		}
		return !isClock(n)
	}
	isVariable := func(value node) bool { return value.find(varies) != nil }
	return column.class() == "COLUMN_REF" && !isClock(column) && !slices.ContainsFunc(values, isVariable)
}

func isClock(n node) bool {
	names := n.texts("column_names")
	return len(names) == 1 && isClockWord(names[0])
}

func reaches(value node) node  { return compareBound("high", "COMPARE_GREATERTHANOREQUALTO", value) }
func startsBy(value node) node { return compareBound("low", "COMPARE_LESSTHANOREQUALTO", value) }

func compareBound(bound, comparison string, value node) node {
	column := node{"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": []string{bound}}
	return node{"class": "COMPARISON", "type": comparison, "left": column, "right": value}
}

func conjunction(kind string, conditions ...node) node {
	if len(conditions) == 1 {
		return conditions[0]
	}
	return node{"class": "CONJUNCTION", "type": "CONJUNCTION_" + kind, "children": conditions}
}

// deserialize has DuckDB write an expression as SQL.
func (p *Parser) deserialize(ctx context.Context, expression node) (sqlb.SQL, error) {
	query := node{
		"type": "SELECT_NODE", "select_list": []node{expression}, "from_table": node{"type": "EMPTY"},
		"cte_map": node{}, "aggregate_handling": "STANDARD_HANDLING",
	}
	tree, err := json.Marshal(node{"statements": []node{{"node": query}}})
	if err != nil {
		return sqlb.SQL{}, err
	}
	text, err := p.db.Text(ctx, sqlb.F("SELECT json_deserialize_sql($1)", sqlb.String(string(tree))))
	return sqlb.Checked(strings.TrimPrefix(text, "SELECT ")), err
}
