package refresh

import (
	"slices"
	"strings"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
)

// Change is what happened to a bag of rows. A row may be in both halves; a zero half has no rows.
type Change struct{ Plus, Minus sqlb.SQL }

func (c Change) none() bool { return c.Plus.IsZero() && c.Minus.IsZero() }

func (c Change) each(transform func(sqlb.SQL) sqlb.SQL) Change {
	for _, half := range []*sqlb.SQL{&c.Plus, &c.Minus} {
		if !half.IsZero() {
			*half = transform(*half)
		}
	}
	return c
}

func (c Change) and(other Change) Change {
	return Change{union(c.Plus, other.Plus), union(c.Minus, other.Minus)}
}

// A leaf is a table that a relation reads: an input, or the state of a stage.
type leaf struct {
	now    *lake.Table
	before func() (*lake.Table, error)
	change Change
}

// moment says which rows of its leaves a relation is computed from.
type moment uint8

const (
	never  moment = iota // none: only the columns matter
	byName               // none: the text names the tables, and is only for comparing
	before               // those of the last refresh
	now
)

// algebra turns relations into SQL. The relations are linear: they hold no aggregate, window or
// DISTINCT, whose place the state of a stage has taken.
type algebra struct {
	*work
	leaves map[string]*leaf
	slots  map[int]*slot
	clock  struct{ before, now time.Time }
}

func (a algebra) columnsOf(relation sqlparse.Relation) []typed {
	return a.describe(a.at(relation, never))
}

// change returns what the leaves' changes do to a relation.
func (a algebra) change(relation sqlparse.Relation) (change Change) {
	switch r := relation.(type) {
	case *sqlparse.Table:
		return a.leaves[r.Name].change
	case *sqlparse.Union:
		// The other branch gives no rows, but has its say in the columns' names and types.
		empty := func(branch sqlparse.Relation) sqlb.SQL { return sqlb.Where(a.at(branch, never), sqlb.F("FALSE")) }
		left := a.change(r.Left).each(func(rows sqlb.SQL) sqlb.SQL { return unionOf(r, rows, empty(r.Right)) })
		return left.and(a.change(r.Right).each(func(rows sqlb.SQL) sqlb.SQL { return unionOf(r, empty(r.Left), rows) }))
	case *sqlparse.Select:
		return a.selectChange(r, r)
	}
	return change
}

// selectChange follows the changes of a SELECT's sources, and then those of the slots of owner,
// which is the SELECT itself or one with the same FROM and WHERE.
func (a algebra) selectChange(s, owner *sqlparse.Select) (change Change) {
	for _, each := range a.cases(s) {
		for k := range each.From {
			change = change.and(a.term(each, k))
		}
	}
	for _, n := range slotsOf(owner) {
		change = change.and(a.slotTerm(s, owner, n))
	}
	return change
}

// term is what the change of the kth source does to a SELECT, once the sources before it have
// changed and while those after it have not. The terms add up to the whole change.
func (a algebra) term(s *sqlparse.Select, k int) Change {
	changing := s.From[k]
	var change Change
	if isTest(changing) && changing.Relation != nil {
		change.Plus = a.differing(changing.Relation)
	} else {
		change = a.change(changing.Relation)
	}
	if change.none() {
		return change
	}
	touched := union(change.Plus, change.Minus)
	if isUnrelated(s, k) && !change.Minus.IsZero() && a.rowsRead(changing.Relation) < smallTable { // such as a total
		a.spendOnAll(s.From[:k])
	}
	var earlier, later []sqlb.SQL
	for j, source := range s.From {
		if j < k {
			earlier = append(earlier, a.source(source, now, a.joinFilters(s, k, j, touched)))
		} else if j > k {
			later = append(later, a.source(source, before, a.joinFilters(s, k, j, touched)))
		}
	}
	slots := map[int]sqlb.SQL{}
	for _, n := range slotsOf(s) {
		slots[n] = a.slotAt(n, before, a.slotFilters(s, n, changing, touched))
	}
	between := func(middle ...sqlb.SQL) sqlb.SQL {
		return statement(s, sqlb.Join(" ", slices.Concat(earlier, middle, later)...)).Fill(func(n int) sqlb.SQL { return slots[n] })
	}
	if !isOptional(changing) {
		return change.each(func(rows sqlb.SQL) sqlb.SQL { return between(joined(changing, rows)) })
	}
	// A left join's result does not follow its right side row by row: a first match takes away
	// the row of NULLs. So the left rows that meet a changed row are joined both ways.
	// So are those of a semi or anti join.
	meeting := joinedAs(changing, sqlparse.SemiJoin)
	own := a.joinFilters(s, k, k, touched)
	return Change{
		Plus:  between(joined(meeting, touched), a.source(changing, now, own)),
		Minus: between(joined(meeting, touched), a.source(changing, before, own)),
	}
}

// supplies reports whether a column reference means one of a source's columns.
func (a algebra) supplies(source sqlparse.Source, column []string) bool {
	name, ok := within(source, column)
	return ok && fields(a.columnsOf(source.Relation)).Has(name)
}

// isText reports whether a reference means a column of text in one of some sources.
// Text that is compared with another type is converted, and then several texts may equal one value.
func (a algebra) isText(sources []sqlparse.Source, column []string) bool {
	return slices.ContainsFunc(sources, func(source sqlparse.Source) bool {
		if source.Relation == nil || !a.supplies(source, column) {
			return false
		}
		found, _ := fields(a.columnsOf(source.Relation)).Find(column[len(column)-1])
		return found.Type.Kind == schema.String
	})
}

// within returns the name of the source's column that a reference may mean.
func within(source sqlparse.Source, column []string) (string, bool) {
	qualifier := strings.Join(column[:len(column)-1], ".")
	matches := qualifier == "" || strings.EqualFold(qualifier, source.Name)
	return column[len(column)-1], matches && !source.Renames
}

// isLarge reports whether a relation reads a table that is worth pruning.
func (a algebra) isLarge(relation sqlparse.Relation) bool {
	return a.anywhere(relation, func(r sqlparse.Relation) bool {
		table, ok := r.(*sqlparse.Table)
		return ok && a.leaves[table.Name].now.Rows() > smallTable
	})
}

// isInput matches a table that is not the state of a stage.
func (a algebra) isInput(relation sqlparse.Relation) bool {
	table, ok := relation.(*sqlparse.Table)
	return ok && strings.Contains(table.Name, ".")
}

// reads reports whether a relation reads a table or the clock.
func (a algebra) reads(relation sqlparse.Relation) bool {
	return a.anywhere(relation, func(r sqlparse.Relation) bool { _, ok := r.(*sqlparse.Table); return ok || a.hasClock(r) })
}

// mayDiffer reports whether anything that a relation reads has changed.
func (a algebra) mayDiffer(relation sqlparse.Relation) bool {
	return a.anywhere(relation, func(r sqlparse.Relation) bool {
		table, ok := r.(*sqlparse.Table)
		return ok && !a.leaves[table.Name].change.none() || a.hasClock(r)
	})
}

func (a algebra) hasClock(relation sqlparse.Relation) bool {
	s, ok := relation.(*sqlparse.Select)
	return ok && slices.ContainsFunc(slotsOf(s), a.isClock)
}

// anywhere reports whether a relation, or one beneath it or in its slots, matches.
func (a algebra) anywhere(relation sqlparse.Relation, matches func(sqlparse.Relation) bool) bool {
	var below []sqlparse.Relation
	var slots []int
	switch r := relation.(type) {
	case nil:
		return false
	case *sqlparse.Fixed:
		slots = r.SQL.Slots()
	case *sqlparse.Union:
		below = append(below, r.Left, r.Right)
	case *sqlparse.Comparison:
		below = append(below, r.Left, r.Right)
	case *sqlparse.Distinct:
		below = append(below, r.Of)
	case *sqlparse.Select:
		slots = slotsOf(r)
		for _, source := range r.From {
			below = append(below, source.Relation)
		}
	}
	for _, n := range slots {
		below = append(below, a.slots[n].Query)
	}
	return matches(relation) || slices.ContainsFunc(below, func(r sqlparse.Relation) bool { return a.anywhere(r, matches) })
}
