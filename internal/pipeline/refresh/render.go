package refresh

import (
	"slices"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// at returns a relation's rows. It may leave out those that a filter does not want.
func (a algebra) at(relation sqlparse.Relation, when moment, filters ...filter) sqlb.SQL {
	switch r := relation.(type) {
	case *sqlparse.Table:
		if when == byName {
			return sqlb.Ident(r.Name)
		}
		return a.leafAt(a.leaves[r.Name], when, filters)
	case *sqlparse.Union:
		if r.ByName {
			filters = nil
		}
		return unionOf(r, a.at(r.Left, when, filters...), a.at(r.Right, when, byPosition(r, filters)...))
	case *sqlparse.Comparison: // only to be described, or of constants
		operator := map[bool]sqlb.SQL{true: sqlb.F("EXCEPT"), false: sqlb.F("INTERSECT")}[r.Except]
		return sqlb.F("($1) $2 $3 ($4)", a.at(r.Left, when), operator, map[bool]sqlb.SQL{true: sqlb.F("ALL")}[r.All], a.at(r.Right, when))
	case *sqlparse.Distinct:
		return sqlb.F("SELECT DISTINCT * FROM ($1) AS repeated", a.at(r.Of, when))
	case *sqlparse.Select:
		return a.render(r, when, throughColumns(r, filters))
	default:
		return a.fill(relation.(*sqlparse.Fixed).SQL, when)
	}
}

// render is at, for filters that name columns as the SELECT's own expressions do.
func (a algebra) render(s *sqlparse.Select, when moment, filters []filter) sqlb.SQL {
	return a.fill(statement(s, a.from(s, when, filters)), when)
}

func (a algebra) fill(text sqlb.SQL, when moment) sqlb.SQL {
	return text.Fill(func(n int) sqlb.SQL { return a.slotAt(n, when, nil) })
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

// from renders a FROM clause, and leaves its own slots open.
func (a algebra) from(s *sqlparse.Select, when moment, filters []filter) sqlb.SQL {
	sources := make([]sqlb.SQL, len(s.From))
	for i, source := range s.From {
		// Without some rows of the optional side of a join, others would join to NULLs.
		if isOptional(source) || source.Kind == sqlparse.FullJoin || slices.ContainsFunc(s.From[i+1:], keepsUnmatched) {
			sources[i] = a.source(source, when, nil)
		} else {
			sources[i] = a.source(source, when, filters)
		}
	}
	return sqlb.Join(" ", sources...)
}

func (a algebra) source(source sqlparse.Source, when moment, filters []filter) sqlb.SQL {
	if source.Relation == nil {
		return sqlb.Join(" ", source.Join, source.Call, source.Alias, source.Condition())
	}
	return joined(source, a.at(source.Relation, when, intoSource(source, filters)...))
}

func joined(source sqlparse.Source, rows sqlb.SQL) sqlb.SQL {
	return sqlb.Join(" ", source.Join, sqlb.F("($1)", rows), source.Alias, source.Condition())
}

// statement renders a SELECT over a FROM clause, and leaves its slots open.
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
	if s.Limit != nil {
		order = s.Limit.SQL()
	}
	columns := sqlb.List(sqlb.Each(s.Columns, func(c sqlparse.Column) sqlb.SQL { return c.SQL })...)
	return sqlb.Join(" ", sqlb.F("SELECT"), distinct, columns, sqlb.F("FROM"), from,
		clause(sqlb.F("WHERE"), s.Where.SQL()), clause(sqlb.F("GROUP BY"), s.GroupBy), clause(sqlb.F("HAVING"), s.Having.SQL()),
		clause(sqlb.F("WINDOW"), s.Windows.SQL()), clause(sqlb.F("QUALIFY"), s.Qualify.SQL()), order)
}

// over is a FROM clause of one relation. It renames the columns, if names are given.
func over(relation sqlparse.Relation, name string, columns ...string) []sqlparse.Source {
	source := sqlparse.Source{Relation: relation, Name: name, Alias: sqlb.F("AS $1", sqlb.Ident(name)), Renames: len(columns) > 0}
	if source.Renames {
		source.Alias = sqlb.F("$1($2)", source.Alias, sqlb.Idents(columns...))
	}
	return []sqlparse.Source{source}
}

func column(value sqlparse.Value, name string) sqlparse.Column {
	return sqlparse.Column{SQL: sqlb.As(value.SQL(), name), Value: value, Alias: name}
}

func aliased(values []sqlparse.Value, prefix string) []sqlparse.Column {
	columns := make([]sqlparse.Column, len(values))
	for i, name := range numbered(prefix, len(values)) {
		columns[i] = column(values[i], name)
	}
	return columns
}

// constant is a value that refers to no column.
func constant(text sqlb.SQL) sqlparse.Value {
	return sqlparse.Value{Parts: []sqlparse.Part{{SQL: text}}}
}

// groupBy writes a GROUP BY list, with the text of its grouping sets, if any, around the keys.
func groupBy(keys []sqlparse.Value, sets []sqlb.SQL) sqlb.SQL {
	if sets == nil {
		return sqlb.List(sqlb.Each(keys, sqlparse.Value.SQL)...)
	}
	text := sets[0]
	for i, key := range keys {
		text = sqlb.Join(" ", text, key.SQL(), sets[i+1])
	}
	return text
}
