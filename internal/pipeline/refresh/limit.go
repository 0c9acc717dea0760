package refresh

import (
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
)

// limited makes a stage of the first rows of a SELECT, with the values that order them.
func (p *plan) limited(original *sqlparse.Select) sqlparse.Relation {
	s, limit := *original, *original.Limit
	s.Limit, s.Columns, limit.Order = nil, slices.Clone(s.Columns), nil
	if len(original.Limit.Order) == 0 && p.readsOrdered(original) {
		return p.refuse("its LIMIT may depend on the ORDER BY of a subquery; put the two together")
	}
	if len(original.Limit.Order) == 0 && sqlparse.Relation(original) == p.query && !p.anywhere(original, isGrouped) {
		return p.refuse("its LIMIT has no ORDER BY, so the query stops at the first rows that it finds")
	}
	outputs := fields(p.columnsOf(&s)).Names()
	scope, width := &scope{plan: p, query: original}, len(outputs)
	for _, key := range original.Limit.Order {
		positions := scope.positions(key, outputs)
		if positions == nil {
			width++
			positions, s.Columns = []int{width}, append(s.Columns, column(key.Value, numbered("__order", width)[width-1]))
		}
		for _, position := range positions {
			limit.Order = append(limit.Order, sqlparse.OrderKey{Position: position, Direction: key.Direction})
		}
	}
	first := func(rows sqlparse.Relation, count, offset int) sqlparse.Relation {
		query := &sqlparse.Select{
			Columns: []sqlparse.Column{sqlparse.Everything()}, From: over(rows, "ranked", numbered("c", width)...),
			Limit: &sqlparse.Limit{Count: count, Offset: offset, Order: limit.Order},
		}
		return p.reader(&stage{query: query, technique: Top}, slices.Concat(outputs, numbered("__order", width)[len(outputs):]))
	}
	rows := first(p.linear(&s), limit.Count+limit.Offset, 0)
	if limit.Offset > 0 {
		rows = first(rows, limit.Count, limit.Offset)
	}
	if reader, ok := rows.(*sqlparse.Select); ok {
		reader.Columns = reader.Columns[:len(outputs)]
	}
	return rows
}

// positions finds an entry of ORDER BY in the select list, from 1. It is nil if the entry is not there.
func (s *scope) positions(key sqlparse.OrderKey, outputs []string) (found []int) {
	if key.Position > 0 {
		return []int{key.Position}
	}
	name := key.Value.Column()
	for i, output := range outputs {
		if key.All || len(name) == 1 && strings.EqualFold(name[0], output) {
			found = append(found, i+1)
		}
	}
	aliases := 0
	for _, c := range s.query.Columns {
		if len(name) == 1 && strings.EqualFold(c.Name(), name[0]) {
			aliases++
		}
	}
	mixed := aliases > 0 && slices.ContainsFunc(s.query.Columns, func(c sqlparse.Column) bool { return c.Many }) && s.isInput(name[0])
	if !key.All && (len(found) > 1 || aliases > 1 || mixed) || found == nil && slices.ContainsFunc(key.Value.Parts, s.isAmbiguous) {
		s.plan.refuse("a name in its ORDER BY may mean two things")
	}
	return found
}

// updateTop merges new rows into the first ones. Only when one of these goes does it look at all rows.
func (p *plan) updateTop(st *stage, state *lake.Draft) {
	source := st.query.From[0]
	change := p.change(source.Relation)
	if change.none() {
		return
	}
	stored, lost := p.read(state.Table, state.Files(), lake.Read{}), false
	if change.Minus.IsZero() {
		change.Plus = asStored(change.Plus, state.Schema)
	} else {
		change = p.net(change, state.Schema).Change
		lost = !change.Minus.IsZero() && p.count(sqlb.Matching(change.Minus, stored, st.names())) > 0
	}
	switch {
	case lost || st.query.Limit.Offset > 0 && !change.none():
		p.swap(st, state, p.at(st.query, now))
	case !change.Plus.IsZero():
		native := sqlb.Each(st.columns, func(c typed) sqlb.SQL { return c.read().SQL() })
		p.swap(st, state, statement(st.query, joined(source, sqlb.Select(union(stored, change.Plus), native...))))
	}
}

// firstOfEach keeps, for a correlated subquery with LIMIT, the first rows for each value that the outer query may ask for.
func (p *plan) firstOfEach(scope *scope) *sqlparse.Select {
	s := scope.query
	var keys []sqlparse.Value
	for _, c := range scope.link {
		own := slices.IndexFunc(c.Operands, func(operand sqlparse.Value) bool { return !scope.refersOut(operand) })
		if c.Operator != sqlparse.Equals || own < 0 || len(c.Operands[1-own].Column()) == 0 {
			keys = nil
			break
		}
		keys = append(keys, c.Operands[own])
		key := p.columnsOf(&sqlparse.Select{Columns: aliased(c.Operands[own:own+1], "__key"), From: s.From})
		if len(key) == 1 && key[0].Type.Kind == schema.String && key[0].native == "" {
			// Compared with a number, '1' and '01' would be one key. This fails to bind unless the other side is text too.
			isText := sqlb.Either("length($1) >= 0", "typeof($1) = 'string' OR assert_true(FALSE) IS NULL", c.Operands[1-own].SQL())
			scope.link = append(scope.link, sqlparse.Conjunct{Value: constant(isText)})
		}
	}
	var order []sqlb.SQL
	names := make([]string, len(s.Columns))
	for i, c := range s.Columns {
		names[i] = c.Name()
	}
	for _, key := range s.Limit.Order {
		values := []sqlparse.Value{scope.key(key.Value)}
		if positions := scope.positions(key, names); positions != nil {
			values = nil
			for _, position := range positions {
				values = append(values, scope.entry(min(position, len(names))-1))
			}
		}
		for _, value := range values {
			order = append(order, sqlb.Join(" ", value.SQL(), key.Direction))
		}
	}
	if len(keys) == 0 || len(order) == 0 || slices.ContainsFunc(s.Columns, func(c sqlparse.Column) bool { return c.Generates }) {
		p.refuse("a correlated subquery has LIMIT, and lacks ORDER BY or refers to the outer query other than by equal columns")
		return nil
	}
	rest := scope.narrowed()
	inner := rest.From[0].Relation.(*sqlparse.Select)
	inner.Partitions = [][]sqlparse.Value{keys}
	inner.Qualify = sqlparse.Text(sqlb.F("row_number() OVER (PARTITION BY $1 ORDER BY $2) BETWEEN $3 AND $4",
		groupBy(keys, nil), sqlb.List(order...), sqlb.Int(s.Limit.Offset+1), sqlb.Int(s.Limit.Offset+s.Limit.Count)))
	rest.From[0].Relation = p.keyed(newScope(p, inner), keys, Partitions)
	return rest
}
