package refresh

import (
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// scope says what the names in one SELECT mean. A name is a column of its sources if they have
// one, and otherwise an alias from its select list.
type scope struct {
	plan   *plan
	query  *sqlparse.Select
	inputs schema.Schema // described on first need
	// last is set for the view's own SELECT, and ordered if a source has ORDER BY.
	last, ordered bool
	// nested is set for a correlated subquery. link then has its conditions on the outer query, which query lacks.
	nested bool
	link   []sqlparse.Conjunct
}

func newScope(p *plan, query *sqlparse.Select) *scope { return &scope{plan: p, query: query} }

func (s *scope) outputNames() []string {
	names := make([]string, len(s.query.Columns))
	for i, c := range s.query.Columns {
		names[i] = c.Name()
		if names[i] == "" && s.nested {
			names[i] = numbered("__column", i+1)[i]
		} else if names[i] == "" {
			return fields(s.plan.columnsOf(s.query)).Names()
		}
	}
	return names
}

func (s *scope) isInput(name string) bool {
	if s.inputs == nil {
		s.inputs = fields(s.plan.columnsOf(&sqlparse.Select{Columns: []sqlparse.Column{sqlparse.Everything()}, From: s.query.From}))
	}
	return s.inputs.Has(name)
}

// alias returns the position of the entry, among the first so many, that a reference may name, or -1.
func (s *scope) alias(reference []string, visible int) int {
	if len(reference) == 0 {
		return -1
	}
	for i, c := range slices.Backward(s.query.Columns[:visible]) {
		if strings.EqualFold(c.Alias, reference[0]) && !c.Value.Same(sqlparse.Named(c.Alias)) {
			return i
		}
	}
	return -1
}

// expand replaces the aliases of the first so many entries by what they stand for.
func (s *scope) expand(value sqlparse.Value, visible int) sqlparse.Value {
	if i := s.alias(value.Column(), visible); len(value.Column()) == 1 && i >= 0 && !s.isInput(value.Column()[0]) {
		return s.entry(i)
	}
	expanded := sqlparse.Value{Bucket: value.Bucket, Hidden: value.Hidden}
	for _, part := range value.Parts {
		if i := s.alias(part.Column, visible); len(part.Column) == 1 && i >= 0 && !s.isInput(part.Column[0]) {
			expanded = splice(expanded, s.entry(i))
			continue
		}
		if part.Aggregate != nil {
			call := *part.Aggregate
			call.Argument, call.Filter = s.expand(call.Argument, visible), s.expand(call.Filter, visible)
			part.Aggregate = &call
		}
		expanded.Parts = append(expanded.Parts, part)
	}
	if len(expanded.Parts) > mostParts {
		s.plan.refuse("its aliases refer to each other too often")
		return value
	}
	expanded.And = mapConjuncts(value.And, func(each sqlparse.Value) sqlparse.Value { return s.expand(each, visible) }).And
	return expanded
}

// mostParts bounds the expansion of aliases, which can double an expression at each step.
const mostParts = 5000

func splice(outer, inner sqlparse.Value) sqlparse.Value {
	opening, closing := []sqlparse.Part{{SQL: sqlb.F("("), Edge: true}}, []sqlparse.Part{{SQL: sqlb.F(")"), Edge: true}}
	parts := slices.Concat(outer.Parts, opening, inner.Parts, closing)
	return sqlparse.Value{Parts: parts, Hidden: outer.Hidden || inner.Hidden}
}

func (s *scope) entry(i int) sqlparse.Value {
	if s.plan.err != nil {
		return s.query.Columns[i].Value
	}
	return s.expand(s.query.Columns[i].Value, i)
}

// key expands a GROUP BY or DISTINCT ON entry, which may be a copy of an entry of the select list.
func (s *scope) key(value sqlparse.Value) sqlparse.Value {
	return s.expand(value, len(s.query.Columns))
}

// aliasFirst expands an entry of DISTINCT ON, where an alias hides a column.
func (s *scope) aliasFirst(value sqlparse.Value) sqlparse.Value {
	if i := s.alias(value.Column(), len(s.query.Columns)); i >= 0 {
		if s.isInput(value.Column()[0]) {
			s.plan.refuse("in its DISTINCT ON, %s is both a column and an alias", value.Column()[0])
		}
		return s.entry(i)
	}
	return s.key(value)
}

func (s *scope) groupKeys() (keys []sqlparse.Value) {
	for _, key := range s.query.Keys {
		keys = addValue(keys, s.key(key))
	}
	for i, c := range s.query.Columns {
		if !s.query.GroupByAll {
			break
		}
		if c.Many || c.Generates || slices.ContainsFunc(c.SQL.Slots(), s.plan.isCorrelated) {
			s.plan.refuse("its GROUP BY ALL goes with a *, COLUMNS, unnest or a correlated subquery; list the columns")
		}
		if value := s.entry(i); !value.HasAggregate() && !value.HasWindow() && value.HasColumn() {
			keys = addValue(keys, value)
		}
	}
	return keys
}

// identity finds each GROUP BY key in the select list.
func (s *scope) identity() (positions []int, found bool) {
	var entries []sqlparse.Value
	for i, c := range s.query.Columns {
		entries = append(entries, s.entry(i))
		if c.Many || c.Generates {
			return nil, false
		}
	}
	for _, key := range s.groupKeys() {
		positions = append(positions, slices.IndexFunc(entries, key.Same))
	}
	return positions, !slices.Contains(positions, -1)
}

// commonPartition returns what every window function is partitioned by.
func (s *scope) commonPartition() (common []sqlparse.Value) {
	for i, list := range s.query.Partitions {
		var keys []sqlparse.Value
		for _, written := range list {
			key := s.key(written)
			// After grouping, a name that is both a column and an alias may mean either.
			inexact := s.query.Grouped && slices.ContainsFunc(written.Parts, s.isAmbiguous)
			if !inexact && !key.HasAggregate() && key.HasColumn() && (i == 0 || slices.ContainsFunc(common, key.Same)) {
				keys = addValue(keys, key)
			}
		}
		common = keys
	}
	return common
}

func (s *scope) isAmbiguous(part sqlparse.Part) bool {
	return s.alias(part.Column, len(s.query.Columns)) >= 0 && s.isInput(part.Column[0])
}

func addValue(values []sqlparse.Value, value sqlparse.Value) []sqlparse.Value {
	if slices.ContainsFunc(values, value.Same) {
		return values
	}
	return append(values, value)
}
