package refresh

import (
	"cmp"
	"slices"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// Planning one SELECT: its sources and slots first, then a stage for whatever in it is not linear.

// linearInputs returns a copy of a SELECT whose sources and subqueries are linear.
func (p *plan) linearInputs(original *sqlparse.Select) *sqlparse.Select {
	s, tables := *original, 0
	s.From = slices.Clone(s.From)
	for i := range s.From {
		source := &s.From[i]
		if p.reads(source.Relation) {
			tables++
		}
		_, stored := source.Relation.(*sqlparse.Table)
		if i == 0 || stored || source.Relation == nil || p.standsAlone(source.Relation) {
			source.Relation = p.linear(source.Relation)
			continue
		}
		n := p.addSlot(source.Relation, sqlparse.AsRows)
		p.slots[n].planned, p.slots[n].lateral = false, true
		source.Relation, source.Call = nil, sqlb.F("LATERAL ($1)", sqlb.Slot(n))
	}
	for _, n := range slotsOf(&s) {
		p.planSlot(p.slots[n])
	}
	for j := range s.From {
		p.planJoin(&s, j)
		if slices.ContainsFunc(s.From[j].On.SQL().Slots(), p.isClock) {
			p.refuse("it uses the clock in a join's condition on both sides, or in a right or full join")
		}
	}
	if tables > 1 {
		p.uses(Join)
	}
	return &s
}

func (p *plan) linearSelect(original *sqlparse.Select) sqlparse.Relation {
	if original.Limit != nil {
		return p.limited(original)
	}
	ordered := p.readsOrdered(original)
	s := p.linearInputs(original)
	if p.err != nil || !s.Grouped && len(s.Partitions) == 0 && len(s.DistinctOn) == 0 {
		return s
	}
	scope := newScope(p, s)
	scope.last, scope.ordered = sqlparse.Relation(original) == p.query, ordered
	if s.Grouped && len(s.DistinctOn) == 0 {
		if positions, found := scope.identity(); found && s.Sets == nil && len(s.Partitions) == 0 {
			p.identities[original] = positions
		}
		if grouped := p.grouped(scope); grouped != nil {
			return grouped
		}
	}
	return p.recomputed(scope)
}

// grouped makes a stage of a SELECT's groups alone, and finishes them above it. It returns nil if it cannot, or need not.
func (p *plan) grouped(scope *scope) sqlparse.Relation {
	s := scope.query
	windows := len(s.Partitions) > 0
	if windows && s.Sets == nil && len(scope.commonPartition()) > 0 {
		return nil
	}
	modes := []mode{merging}
	switch {
	case s.Sets != nil:
		modes = []mode{remerging}
	case len(scope.groupKeys()) == 0:
		modes = append(modes, remerging)
	case !scope.ordered && (windows || slices.ContainsFunc(slotsOf(&sqlparse.Select{Columns: s.Columns, Having: s.Having}), p.isLive)):
		modes = append(modes, recomputing)
	}
	for _, mode := range modes {
		switch finished := p.merged(scope, mode); {
		case finished == nil:
		case windows || finished.Grouped:
			return p.whole(finished, scope.outputNames(), scope.last)
		default:
			return finished
		}
	}
	return nil
}

func (p *plan) readsOrdered(s *sqlparse.Select) bool {
	return slices.ContainsFunc(s.From, func(source sqlparse.Source) bool { return p.anywhere(source.Relation, isOrdered) })
}

func isOrdered(relation sqlparse.Relation) bool {
	s, ok := relation.(*sqlparse.Select)
	return ok && !s.OrderBy.IsZero() && len(s.DistinctOn) == 0
}

// recomputed makes a stage that runs the SELECT again for the keys that a change touches.
func (p *plan) recomputed(scope *scope) sqlparse.Relation {
	s := scope.query
	var keys []sqlparse.Value
	switch {
	case scope.ordered:
		return p.refuse("an aggregate or a window function may depend on the ORDER BY of a subquery; order within the function")
	case len(s.DistinctOn) > 0 && (s.Grouped || len(s.Partitions) > 0):
		return p.refuse("it has DISTINCT ON together with an aggregate or a window function")
	case len(s.DistinctOn) > 0:
		for _, key := range s.DistinctOn {
			keys = append(keys, scope.aliasFirst(key))
		}
	case s.Sets != nil:
		return p.keyless(scope, "it has grouping sets, and an aggregate that cannot be merged from parts")
	case len(s.Partitions) > 0:
		if keys = scope.commonPartition(); len(keys) > 0 {
			return p.keyed(scope, keys, Partitions)
		}
		return p.keyless(scope, "its window functions have no PARTITION BY column in common, so one row can change all")
	default:
		if keys = scope.groupKeys(); len(keys) == 0 {
			return p.keyless(scope, "it has no GROUP BY columns, and an aggregate that cannot be merged from parts")
		}
	}
	return p.keyed(scope, keys, Groups)
}

func (p *plan) keyed(scope *scope, keys []sqlparse.Value, technique string) sqlparse.Relation {
	s := scope.query
	query := *s
	query.Columns = slices.Concat(s.Columns, aliased(keys, "__key"))
	return p.reader(&stage{query: &query, technique: technique, keys: keys, where: scope.key(s.Where)}, fields(p.columnsOf(s)).Names())
}

// keyless plans a SELECT in which any row can change the whole result. What it can spare is the
// work beneath: it stores the rows that are left after the joins and filters. If there are none, it refuses.
func (p *plan) keyless(scope *scope, refusal string) sqlparse.Relation {
	s, names := scope.query, fields(p.columnsOf(scope.query)).Names()
	if !p.anywhere(s, p.isInput) {
		return p.whole(s, names, scope.last)
	}
	selects := func(r sqlparse.Relation) bool {
		s, ok := r.(*sqlparse.Select)
		return ok && (len(s.From) > 1 || len(s.Where.Parts) > 0)
	}
	if !p.anywhere(s, selects) || slices.ContainsFunc(slices.Concat(s.Having.Parts, s.Qualify.Parts), scope.isAmbiguous) {
		return p.refuse("%s", refusal)
	}
	var rest *sqlparse.Select
	if len(s.From) == 1 && s.From[0].Relation != nil && slices.ContainsFunc(s.Columns, func(c sqlparse.Column) bool { return c.Many }) {
		copied := *s
		inner := &sqlparse.Select{Columns: []sqlparse.Column{sqlparse.Everything()}, From: s.From, Where: scope.key(s.Where)}
		rest, copied.From, copied.Where = &copied, over(inner, cmp.Or(s.From[0].Name, innerName)), sqlparse.Value{}
	} else if rest = scope.narrowed(); slices.ContainsFunc(slotsOf(rest), p.isCorrelated) {
		return p.refuse("%s", refusal)
	}
	inner := rest.From[0].Relation.(*sqlparse.Select)
	rest.From[0].Relation = p.reader(&stage{query: inner, technique: Rows}, fields(p.columnsOf(inner)).Names())
	return p.whole(rest, names, scope.last)
}

// whole runs a SELECT again whenever what it reads has changed. The view's last step needs no state for that.
func (p *plan) whole(s *sqlparse.Select, names []string, last bool) sqlparse.Relation {
	if last {
		p.uses(Whole)
		p.rerun = true
		return s
	}
	return p.reader(&stage{query: s, technique: Whole}, names)
}
