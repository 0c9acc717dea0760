package refresh

import (
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// A slot is a subquery or the clock, at its place in a SELECT's text. A planned subquery gives the
// same rows each time that it is run for one moment, since all that could vary is in stages.
type slot struct {
	sqlparse.Slot
	planned, correlated, lateral bool
	// A correlated subquery that reads tables becomes a SELECT over inner, which stands alone.
	// Its WHERE holds the conditions that refer to the outer query.
	inner sqlparse.Relation
}

// innerName is the alias of a slot's inner relation, whose columns have names that start with it.
const innerName = "__inner"

func (p *plan) addSlot(query sqlparse.Relation, use sqlparse.Use) int {
	p.slots[len(p.slots)] = &slot{Slot: sqlparse.Slot{Query: query, Use: use}, planned: true, correlated: true}
	return len(p.slots) - 1
}

// slotsOf lists the slots in a SELECT's own text.
func slotsOf(s *sqlparse.Select) []int {
	var from sqlb.SQL
	for _, source := range s.From {
		from = sqlb.Join(" ", from, source.Call, source.Condition())
	}
	return statement(s, from).Slots()
}

// isLive reports whether what a slot gives may change.
func (a algebra) isLive(n int) bool { return a.slots[n].Query == nil || a.reads(a.slots[n].Query) }

func (a algebra) isCorrelated(n int) bool { return a.slots[n].correlated }

func (a algebra) isClock(n int) bool { return a.slots[n].Query == nil }

// standsAlone reports whether a relation refers to nothing outside it.
func (p *plan) standsAlone(relation sqlparse.Relation) bool {
	if p.err != nil {
		return true
	}
	p.columnsOf(relation)
	return !p.forgive()
}

func (p *plan) planSlot(sl *slot) {
	if sl.planned {
		return
	}
	sl.planned = true
	if sl.Query == nil {
		p.uses(Clock)
		return
	}
	sl.correlated = !p.standsAlone(sl.Query)
	switch {
	case !p.reads(sl.Query):
		if sl.correlated && !sl.lateral && p.anywhere(sl.Query, isGrouped) {
			p.refuse("an aggregate in a subquery that reads no table may belong to the outer query")
		}
		return
	case sl.correlated:
		p.planCorrelated(sl)
	case sl.Use == sqlparse.AsWhether:
		sl.Query = p.distinct(&sqlparse.Select{Columns: one(), From: over(p.linear(sl.Query), innerName)})
	default:
		sl.Query = p.linear(sl.Query)
		if sl.Use == sqlparse.AsSet && p.anywhere(sl.Query, p.isInput) {
			sl.Query = p.distinct(sl.Query)
		}
	}
	p.uses(Subquery)
}

func one() []sqlparse.Column {
	return []sqlparse.Column{column(constant(sqlb.Int(1)), innerName+"one")}
}

func isGrouped(relation sqlparse.Relation) bool {
	s, ok := relation.(*sqlparse.Select)
	return ok && s.Grouped
}

func (p *plan) planCorrelated(sl *slot) {
	query := sl.Query
	if distinct, ok := query.(*sqlparse.Distinct); ok && sl.Use != sqlparse.AsRows {
		query = distinct.Of
	}
	original, ok := query.(*sqlparse.Select)
	if !ok || len(original.Partitions)+len(original.DistinctOn) > 0 || original.Sets != nil {
		p.refuse("a correlated subquery has DISTINCT, a window function, grouping sets or a set operation")
		return
	}
	s := p.linearInputs(original)
	if sl.Use == sqlparse.AsWhether && s.Limit != nil && s.Limit.Count > 0 && s.Limit.Offset == 0 {
		s.Limit = nil
	}
	p.decorrelate(sl, s)
}

// decorrelate moves all that it can of a subquery, whose sources are linear, into a relation that stands alone.
func (p *plan) decorrelate(sl *slot, s *sqlparse.Select) {
	if !p.standsAlone(&sqlparse.Select{Columns: one(), From: s.From}) {
		p.refuse("a subquery refers to the outer query in its FROM")
		return
	}
	scope := &scope{plan: p, query: s}
	local, linked := scope.split()
	link := sqlparse.AllOf(linked)
	if link.Hidden || link.HasAggregate() || !scope.key(s.Where).Same(s.Where) {
		p.refuse("a subquery's condition on the outer query has an alias, an aggregate, a lambda or a method call")
		return
	}
	own := *s
	own.Where, scope.query, scope.link, scope.nested = sqlparse.AllOf(local), &own, linked, true
	var rest *sqlparse.Select
	switch {
	case s.Grouped && s.Limit != nil:
		p.refuse("a correlated subquery has both an aggregate and LIMIT")
	case s.Grouped:
		if rest = p.merged(scope, remerging); rest == nil {
			p.refuse("a correlated subquery has an aggregate that cannot be merged from parts")
		}
	case s.Limit != nil:
		rest = p.firstOfEach(scope)
	default:
		if sl.Use == sqlparse.AsWhether && !slices.ContainsFunc(own.Columns, func(c sqlparse.Column) bool { return c.Generates }) {
			own.Columns = one()
		}
		rest = scope.narrowed()
		if sl.Use != sqlparse.AsRows {
			rest.From[0].Relation = p.distinct(rest.From[0].Relation)
		}
	}
	if p.err != nil {
		return
	}
	if slices.ContainsFunc(slotsOf(rest), func(n int) bool { return p.isLive(n) || p.isCorrelated(n) }) {
		p.refuse("a correlated subquery has the clock or a further subquery beside its references to the outer query")
	}
	sl.Query, sl.inner = rest, rest.From[0].Relation
}

// split divides a subquery's conditions into those on its own columns alone, and those that refer to the outer query.
func (s *scope) split() (local, linked []sqlparse.Conjunct) {
	for _, c := range s.query.Where.Conjuncts() {
		if s.refersOut(c.Value) {
			linked = append(linked, c)
		} else {
			local = append(local, c)
		}
	}
	return local, linked
}

func (s *scope) refersOut(value sqlparse.Value) bool {
	return slices.ContainsFunc(value.Parts, func(p sqlparse.Part) bool { return p.Aggregate != nil || p.Column != nil && s.isOuter(p.Column) })
}

// isOuter reports whether a reference means nothing in the SELECT's sources.
func (s *scope) isOuter(reference []string) bool {
	named := func(source sqlparse.Source) bool { return !isTest(source) && isNamed(source, reference[0]) }
	if slices.ContainsFunc(s.query.From, named) {
		return false
	}
	if !s.isInput(reference[0]) {
		return true
	}
	column, _ := s.inputs.Find(reference[0])
	return len(reference) > 1 && !column.Type.IsNested() // an outer table may have a column's name
}

func isNamed(source sqlparse.Source, name string) bool { return strings.EqualFold(source.Name, name) }

// narrowed cuts a SELECT in two: an inner one, with its FROM and WHERE, that gives just the columns
// which are used, and the rest, which it returns.
func (s *scope) narrowed() *sqlparse.Select {
	var used []sqlparse.Value
	replace := func(value sqlparse.Value) sqlparse.Value {
		value = value.WithColumns(func(part sqlparse.Part) sqlparse.Part {
			if s.isOuter(part.Column) {
				return part
			}
			reference := sqlparse.Value{Parts: []sqlparse.Part{part}}
			used = addValue(used, reference)
			return sqlparse.Named(numbered(innerName, len(used))[slices.IndexFunc(used, reference.Same)]).Parts[0]
		})
		if value.Hidden {
			s.plan.refuse("it does not name each column that a subquery or a step over all rows needs (*, a lambda or a method call)")
		}
		return value
	}
	query := s.query
	rest := &sqlparse.Select{
		Where: mapConjuncts(s.link, replace), Having: replace(query.Having), Qualify: replace(query.Qualify), Windows: replace(query.Windows),
		Grouped: query.Grouped, GroupBy: query.GroupBy, Partitions: query.Partitions,
	}
	for i, c := range query.Columns {
		name := c.Name()
		if name == "" {
			name = numbered("__column", i+1)[i]
		}
		rest.Columns = append(rest.Columns, column(replace(c.Value), name))
	}
	if len(query.Keys) > 0 {
		for _, key := range query.Keys {
			rest.Keys = append(rest.Keys, replace(s.key(key)))
		}
		rest.GroupBy = groupBy(rest.Keys, query.Sets)
	}
	inner := &sqlparse.Select{Columns: aliased(used, innerName), From: query.From, Where: s.key(query.Where)}
	if len(used) == 0 {
		inner.Columns = one()
	}
	rest.From = over(inner, innerName)
	return rest
}

// mapConjuncts changes some conditions and their operands alike, and joins them.
func mapConjuncts(conjuncts []sqlparse.Conjunct, change func(sqlparse.Value) sqlparse.Value) sqlparse.Value {
	changed := make([]sqlparse.Conjunct, len(conjuncts))
	for i, c := range conjuncts {
		changed[i] = sqlparse.Conjunct{Value: change(c.Value), Operator: c.Operator}
		for _, operand := range c.Operands {
			changed[i].Operands = append(changed[i].Operands, change(operand))
		}
	}
	return sqlparse.AllOf(changed)
}
