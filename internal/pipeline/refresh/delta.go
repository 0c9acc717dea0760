package refresh

import (
	"slices"
	"strings"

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
	before               // those of the last refresh
	now
)

// algebra turns relations into SQL. The relations are linear: they hold no aggregate, window or
// DISTINCT, whose place the state of a stage has taken.
type algebra struct {
	*work
	leaves map[string]*leaf
}

// at returns a relation's rows. It may leave out those that a filter does not want.
func (a algebra) at(relation sqlparse.Relation, when moment, filters ...filter) sqlb.SQL {
	switch r := relation.(type) {
	case *sqlparse.Table:
		return a.leafAt(a.leaves[r.Name], when, filters)
	case *sqlparse.Union:
		if r.ByName {
			filters = nil
		}
		return unionOf(r, a.at(r.Left, when, filters...), a.at(r.Right, when, byPosition(r, filters)...))
	case *sqlparse.Select:
		return statement(r, a.from(r, when, throughColumns(r, filters)))
	default:
		return relation.(*sqlparse.Fixed).SQL
	}
}

func (a algebra) leafAt(l *leaf, when moment, filters []filter) sqlb.SQL {
	table := l.now
	switch {
	case when == never:
		return sqlb.Empty(table.Schema)
	case when == before && !l.change.none():
		table = attempt(a.work, l.before)
		if table == nil {
			return sqlb.SQL{}
		}
	}
	rows := a.scan(table, filters)
	if !table.Schema.Equal(l.now.Schema) {
		return sqlb.Conform(rows, table.Schema, l.now.Schema)
	}
	return rows
}

func unionOf(u *sqlparse.Union, left, right sqlb.SQL) sqlb.SQL {
	if u.ByName {
		return sqlb.F("($1) UNION ALL BY NAME ($2)", left, right)
	}
	return sqlb.UnionAll(left, right)
}

// from renders a FROM clause. The filters name columns as the SELECT's own expressions do.
func (a algebra) from(s *sqlparse.Select, when moment, filters []filter) sqlb.SQL {
	return sqlb.Join(" ", sqlb.Each(s.From, func(source sqlparse.Source) sqlb.SQL {
		if source.Left { // without some of its rows, others would join to NULLs
			return a.source(source, when, nil)
		}
		return a.source(source, when, filters)
	})...)
}

func (a algebra) source(source sqlparse.Source, when moment, filters []filter) sqlb.SQL {
	if source.Relation == nil {
		return sqlb.Join(" ", source.Join, source.Call, source.Alias, source.Condition)
	}
	return joined(source, a.at(source.Relation, when, intoSource(source, filters)...))
}

func joined(source sqlparse.Source, rows sqlb.SQL) sqlb.SQL {
	return sqlb.Join(" ", source.Join, sqlb.F("($1)", rows), source.Alias, source.Condition)
}

// statement renders a SELECT over a FROM clause.
func statement(s *sqlparse.Select, from sqlb.SQL) sqlb.SQL {
	clause := func(keyword, body sqlb.SQL) sqlb.SQL {
		if body.IsZero() {
			return body
		}
		return sqlb.Join(" ", keyword, body)
	}
	var distinct, order sqlb.SQL
	if len(s.DistinctOn) > 0 {
		distinct = sqlb.F("DISTINCT ON ($1)", sqlb.List(sqlb.Each(s.DistinctOn, sqlparse.Value.SQL)...))
		order = clause(sqlb.F("ORDER BY"), s.OrderBy)
	}
	columns := sqlb.List(sqlb.Each(s.Columns, func(c sqlparse.Column) sqlb.SQL { return c.SQL })...)
	return sqlb.Join(" ", sqlb.F("SELECT"), distinct, columns, sqlb.F("FROM"), from,
		clause(sqlb.F("WHERE"), s.Where.SQL()), clause(sqlb.F("GROUP BY"), s.GroupBy), clause(sqlb.F("HAVING"), s.Having.SQL()),
		clause(sqlb.F("WINDOW"), s.Windows), clause(sqlb.F("QUALIFY"), s.Qualify.SQL()), order)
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
		for k := range r.From {
			change = change.and(a.term(r, k))
		}
	}
	return change
}

// term is what the change of the kth source does to a SELECT, once the sources before it have
// changed and while those after it have not. The terms add up to the whole change.
func (a algebra) term(s *sqlparse.Select, k int) Change {
	changing := s.From[k]
	change := a.change(changing.Relation)
	if change.none() {
		return change
	}
	touched := union(change.Plus, change.Minus)
	var earlier, later []sqlb.SQL
	for j, source := range s.From {
		if j < k {
			earlier = append(earlier, a.source(source, now, a.joinFilters(s, k, j, touched)))
		} else if j > k {
			later = append(later, a.source(source, before, a.joinFilters(s, k, j, touched)))
		}
	}
	between := func(middle ...sqlb.SQL) sqlb.SQL {
		return statement(s, sqlb.Join(" ", slices.Concat(earlier, middle, later)...))
	}
	if !changing.Left {
		return change.each(func(rows sqlb.SQL) sqlb.SQL { return between(joined(changing, rows)) })
	}
	// A left join's result does not follow its right side row by row: a first match takes away
	// the row of NULLs. So the left rows that meet a changed row are joined both ways.
	meeting := changing
	meeting.Join = sqlb.F("SEMI JOIN")
	own := a.joinFilters(s, k, k, touched)
	return Change{
		Plus:  between(joined(meeting, touched), a.source(changing, now, own)),
		Minus: between(joined(meeting, touched), a.source(changing, before, own)),
	}
}

// joinFilters says which rows of the jth source can meet the touched rows of the kth.
func (a algebra) joinFilters(s *sqlparse.Select, k, j int, touched sqlb.SQL) (filters []filter) {
	changing, joining := s.From[k], s.From[max(j, k)]
	if changing.Left && j > k || changing.Renames || s.From[j].Relation == nil || !a.isLarge(s.From[j].Relation) {
		return nil
	}
	// A condition does not see past a comma, so a name in it may not mean what it seems to.
	if slices.ContainsFunc(s.From[min(j, k)+1:max(j, k)+1], func(source sqlparse.Source) bool { return source.Comma }) {
		return nil
	}
	pairs := slices.Clone(joining.Equal)
	for _, name := range joining.Using {
		pairs = append(pairs, [2][]string{{name}, {name}})
	}
	for _, pair := range pairs {
		for side := range pair {
			mine, theirs := pair[side], pair[1-side]
			if j == k {
				mine, theirs = theirs, mine
			}
			if a.supplies(changing, mine) && a.supplies(s.From[j], theirs) != (j == k && joining.Using == nil) {
				if j == k {
					theirs = mine
				}
				filters = append(filters, filter{column: theirs, values: sqlb.Select(touched, sqlb.Ident(mine[len(mine)-1]))})
				break
			}
		}
	}
	return filters
}

// supplies reports whether a column reference means one of a source's columns.
func (a algebra) supplies(source sqlparse.Source, column []string) bool {
	name, ok := within(source, column)
	return ok && fields(a.describe(a.at(source.Relation, never))).Has(name)
}

// within returns the name of the source's column that a reference may mean.
func within(source sqlparse.Source, column []string) (string, bool) {
	qualifier := strings.Join(column[:len(column)-1], ".")
	matches := qualifier == "" || strings.EqualFold(qualifier, source.Name) || len(column) == 3 && strings.EqualFold(column[1], source.Name)
	return column[len(column)-1], matches && !source.Renames
}

// isLarge reports whether a relation reads a table that is worth pruning.
func (a algebra) isLarge(relation sqlparse.Relation) bool {
	return anywhere(relation, func(r sqlparse.Relation) bool {
		table, ok := r.(*sqlparse.Table)
		return ok && a.leaves[table.Name].now.Rows() > smallTable
	})
}

// anywhere reports whether a relation, or one beneath it, matches.
func anywhere(relation sqlparse.Relation, matches func(sqlparse.Relation) bool) bool {
	var below []sqlparse.Relation
	switch r := relation.(type) {
	case nil:
		return false
	case *sqlparse.Union:
		below = append(below, r.Left, r.Right)
	case *sqlparse.Distinct:
		below = append(below, r.Of)
	case *sqlparse.Select:
		for _, source := range r.From {
			below = append(below, source.Relation)
		}
	}
	return matches(relation) || slices.ContainsFunc(below, func(r sqlparse.Relation) bool { return anywhere(r, matches) })
}
