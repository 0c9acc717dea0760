package refresh

import (
	"cmp"
	"slices"
	"strings"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// slotAt renders a slot. The filters name a column of its inner relation, or else of its result.
func (a algebra) slotAt(n int, when moment, filters []filter) sqlb.SQL {
	switch sl := a.slots[n]; {
	case sl.Query == nil && when == byName:
		return sqlb.Ident(sl.Clock)
	case sl.Query == nil && when == before:
		return sl.At(a.clock.before)
	case sl.Query == nil:
		return sl.At(a.clock.now)
	case sl.inner != nil:
		return a.render(sl.Query.(*sqlparse.Select), when, filters)
	default:
		return a.at(sl.Query, when, filters...)
	}
}

// A link says that a row of a SELECT depends only on those rows of a subquery in which a column equals one of its own.
type link struct{ outer, inner []string }

func (a algebra) links(s *sqlparse.Select, n int) (links []link) {
	sl := a.slots[n]
	if sl.inner == nil {
		if c, found := soleConjunct(s, n); found && c.Operator == sqlparse.In && a.isMember(c, n) {
			return []link{{c.Operands[0].Column(), fields(a.columnsOf(sl.Query)).Names()}}
		}
		return nil
	}
	if slices.Contains(slotsOf(&sqlparse.Select{From: s.From, Having: s.Having, Qualify: s.Qualify}), n) && !sl.lateral {
		return nil // a name may mean something else there
	}
	isInner := func(reference []string) bool { return strings.HasPrefix(reference[0], innerName) }
	for _, pair := range equalColumns(sl.Query.(*sqlparse.Select).Where) {
		if isInner(pair[0]) {
			pair[0], pair[1] = pair[1], pair[0]
		}
		unsure := sl.lateral && len(pair[0]) == 1 && s.From[len(s.From)-1].Relation != nil // a later source may have the name too
		if !isInner(pair[0]) && isInner(pair[1]) && !unsure {
			links = append(links, link{pair[0], pair[1]})
		}
	}
	return links
}

// isMember matches a column IN or NOT IN an uncorrelated slot.
func (a algebra) isMember(c sqlparse.Conjunct, n int) bool {
	return c.Operator >= sqlparse.In && c.Operands[0].Column() != nil && a.slots[n].Use == sqlparse.AsSet &&
		len(a.columnsOf(a.slots[n].Query)) == 1
}

// conjunctsWith returns the conditions of WHERE that hold a slot, or none if it is anywhere else too.
func conjunctsWith(s *sqlparse.Select, n int) (holding []sqlparse.Conjunct) {
	rest := *s
	rest.Where = sqlparse.Value{}
	if slices.Contains(slotsOf(&rest), n) {
		return nil
	}
	for _, c := range s.Where.Conjuncts() {
		if slices.Contains(c.SQL().Slots(), n) {
			holding = append(holding, c)
		}
	}
	return holding
}

func soleConjunct(s *sqlparse.Select, n int) (sqlparse.Conjunct, bool) {
	if holding := conjunctsWith(s, n); len(holding) == 1 {
		return holding[0], true
	}
	return sqlparse.Conjunct{}, false
}

// slotFilters says which rows of a subquery can matter to the touched rows of a source.
func (a algebra) slotFilters(s *sqlparse.Select, n int, changing sqlparse.Source, touched sqlb.SQL) (filters []filter) {
	if a.isClock(n) || isOptional(changing) || !a.isLarge(a.slots[n].Query) {
		return nil
	}
	for _, l := range a.links(s, n) {
		if a.supplies(changing, l.outer) {
			filters = append(filters, filter{column: l.inner, values: sqlb.Select(touched, sqlb.Ident(l.outer[len(l.outer)-1]))})
		}
	}
	return filters
}

// reach is the rows of a SELECT that a change in one of its slots may affect.
type reach struct {
	// condition is zero for all rows. With flips, they are those that meet it at one moment and not at the other.
	condition sqlb.SQL
	flips     bool
	// outer prunes the SELECT's sources, and inner the slot's.
	outer, inner []filter
}

// slotTerm is what the change in a slot does to a SELECT, once its sources and the slots before it
// have changed. The slot may be in the text of owner alone, whose rows come from the SELECT's.
func (a algebra) slotTerm(s, owner *sqlparse.Select, n int) Change {
	touched, changed := a.slotChange(n)
	if !changed {
		return Change{}
	}
	filled := func(text sqlb.SQL, when moment, filters []filter) sqlb.SQL {
		return text.Fill(func(m int) sqlb.SQL {
			switch {
			case m < n:
				return a.slotAt(m, now, nil)
			case m > n:
				return a.slotAt(m, before, nil)
			}
			return a.slotAt(n, when, filters)
		})
	}
	r := a.reach(s, owner, n, touched, func(text sqlb.SQL, when moment) sqlb.SQL { return filled(text, when, nil) })
	if r.condition.IsZero() {
		a.spendOnAll(s.From)
	}
	cost := int64(readCost)
	if a.slots[n].inner != nil { // an engine groups the outer rows to run a correlated subquery
		cost = groupCost
	}
	from := a.twice(cost, func() sqlb.SQL { return a.from(s, now, r.outer) })
	half := func(when, other moment) sqlb.SQL {
		query, condition := *s, r.condition
		if r.flips {
			condition = sqlb.F("$1 IS NOT TRUE", filled(condition, other, nil))
		}
		query.Where = sqlparse.Text(sqlb.And(condition, s.Where.SQL()))
		return filled(statement(&query, from), when, r.inner)
	}
	return Change{half(now, before), half(before, now)}
}

// slotChange stages the rows that a subquery, or its inner relation, has gained or lost.
func (a algebra) slotChange(n int) (touched sqlb.SQL, changed bool) {
	switch sl := a.slots[n]; {
	case sl.Query == nil:
		return touched, !a.clock.before.Equal(a.clock.now)
	case sl.inner != nil:
		touched = a.differing(sl.inner)
	case a.isLive(n):
		touched = a.differing(sl.Query)
	}
	return touched, !touched.IsZero()
}

// differing stages the rows that a relation has more or less often than before. It is zero if there are none.
func (a algebra) differing(relation sqlparse.Relation) sqlb.SQL {
	change := a.change(relation)
	if change.none() {
		return sqlb.SQL{}
	}
	names := fields(a.columnsOf(relation)).Names()
	plain := numbered("c", len(names))
	change = change.each(func(rows sqlb.SQL) sqlb.SQL { return rename(rows, plain) })
	signed := union(sqlb.Extend(change.Plus, sqlb.F("1 AS times")), sqlb.Extend(change.Minus, sqlb.F("-1 AS times")))
	rows := a.stage(sqlb.F("SELECT $1 FROM ($2) AS signed GROUP BY $1 HAVING sum(times) <> 0", sqlb.Idents(plain...), signed))
	if a.count(rows) == 0 {
		return sqlb.SQL{}
	}
	return rename(rows, names)
}

func (a algebra) reach(s, owner *sqlparse.Select, n int, touched sqlb.SQL, fill func(sqlb.SQL, moment) sqlb.SQL) (r reach) {
	sl := a.slots[n]
	for _, l := range a.links(owner, n) {
		values := sqlb.Select(touched, sqlb.Ident(l.inner[0]))
		r.outer = append(r.outer, filter{column: l.outer, values: values})
		visible := slices.DeleteFunc(slices.Clone(s.From), isTest)
		if !a.isText(over(cmp.Or(sl.inner, sl.Query), innerName), l.inner) || a.isText(visible, l.outer) {
			r.inner = append(r.inner, filter{column: l.inner, values: values})
		}
	}
	if sl.inner != nil {
		if sl.lateral || !slices.Contains(slotsOf(&sqlparse.Select{From: owner.From, Having: owner.Having, Qualify: owner.Qualify}), n) {
			meets := &sqlparse.Select{Columns: one(), Where: sl.Query.(*sqlparse.Select).Where}
			r.condition = sqlb.F("EXISTS ($1)", statement(meets, joined(over(nil, innerName)[0], touched)))
		}
		return r
	}
	if sl.Test != nil && a.isOverSources(s, sl.Test.Value) {
		differs := sqlb.F("($1) IS DISTINCT FROM ($2)", fill(sl.Test.SQL(), before), fill(sl.Test.SQL(), now))
		return reach{condition: differs, outer: a.passedOver(*sl.Test, n, fill)}
	}
	if conjunctsWith(owner, n) == nil {
		return reach{}
	}
	c, sole := soleConjunct(s, n)
	if sole && a.isMember(c, n) {
		operand, values := c.Operands[0], rename(touched, []string{"wanted"})
		r.condition = sqlb.F("$1 IN ($2)", operand.SQL(), values)
		if c.Operator == sqlparse.In {
			return r
		}
		// NULL is NOT IN an empty set only, and nothing is NOT IN a set that holds NULL.
		if a.count(sqlb.Where(values, sqlb.F("wanted IS NULL"))) == 0 {
			wanted := filter{column: operand.Column(), values: union(values, sqlb.F("SELECT NULL")), nulls: true}
			return reach{condition: sqlb.F("$1 OR $2 IS NULL", r.condition, operand.SQL()), outer: []filter{wanted}}
		}
	}
	r = reach{condition: sqlb.F("($1)", sqlparse.AllOf(conjunctsWith(s, n)).SQL()), flips: true}
	if sole {
		r.outer = a.passedOver(c, n, fill)
	}
	return r
}

// isOverSources reports whether a value has columns, all of which are those of a SELECT's sources.
func (a algebra) isOverSources(s *sqlparse.Select, value sqlparse.Value) bool {
	return value.HasColumn() && !value.Hidden && !slices.ContainsFunc(value.Parts, func(p sqlparse.Part) bool {
		supplies := func(source sqlparse.Source) bool {
			return source.Relation != nil && !isTest(source) && a.supplies(source, p.Column)
		}
		return p.Column != nil && !slices.ContainsFunc(s.From, supplies)
	})
}

// passedOver filters for the values that a limit on a column has passed over, as it moved with a slot.
func (a algebra) passedOver(c sqlparse.Conjunct, n int, fill func(sqlb.SQL, moment) sqlb.SQL) []filter {
	holds := func(operand sqlparse.Value) bool { return slices.Contains(operand.SQL().Slots(), n) }
	i := slices.IndexFunc(c.Operands, holds)
	if i < 0 || c.Operator >= sqlparse.In || slices.ContainsFunc(c.Operands[i+1:], holds) || i == 0 && len(c.Operands) > 2 {
		return nil
	}
	limit, limited := c.Operands[i], c.Operands[1-min(i, 1)]
	if limit.HasColumn() || slices.ContainsFunc(limit.SQL().Slots(), a.isCorrelated) {
		return nil
	}
	ends := union(sqlb.F("SELECT $1", fill(limit.SQL(), before)), sqlb.F("SELECT $1", fill(limit.SQL(), now)))
	if f, ok := keyFilter(limited, filter{values: ends, between: true}); ok {
		return []filter{f}
	}
	return nil
}
