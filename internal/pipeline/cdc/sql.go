package cdc

import (
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

var (
	bigint  = schema.Of(schema.Int64)
	varchar = schema.Of(schema.String)

	op      = sqlb.Ident(Op)
	arrival = sqlb.Ident(Arrival)
)

func opIs(values ...string) sqlb.SQL { return sqlb.OneOf(Op, values...) }

func names(columns schema.Schema) sqlb.SQL { return sqlb.Idents(columns.Names()...) }

// pick returns the named columns, which must exist.
func pick(columns schema.Schema, wanted []string) schema.Schema {
	picked := make(schema.Schema, len(wanted))
	for i, name := range wanted {
		picked[i], _ = columns.Find(name)
	}
	return picked
}

// union joins, by position, the queries that are not empty.
func union(queries ...sqlb.SQL) sqlb.SQL {
	queries = slices.DeleteFunc(queries, sqlb.SQL.IsZero)
	if len(queries) == 1 {
		return queries[0]
	}
	return sqlb.F("SELECT * FROM ($1) AS q", sqlb.UnionAll(queries...))
}

// left and right read a column of a join's sides, which are always named a and b.
func left(name string) sqlb.SQL  { return sqlb.F("a.$1", sqlb.Ident(name)) }
func right(name string) sqlb.SQL { return sqlb.F("b.$1", sqlb.Ident(name)) }

func lefts(columns schema.Schema) sqlb.SQL { return sqlb.List(sqlb.Each(columns.Names(), left)...) }

// matching compares the keys of a join's sides.
func matching(keys schema.Schema) sqlb.SQL {
	return sqlb.And(sqlb.Each(keys, func(f schema.Field) sqlb.SQL {
		if f.Type.IsNested() { // may hold a NULL
			return sqlb.Same(left(f.Name), right(f.Name))
		}
		return sqlb.F("$1 = $2", left(f.Name), right(f.Name))
	})...)
}

// within keeps the rows whose keys another query has.
func within(rows, other sqlb.SQL, keys schema.Schema) sqlb.SQL {
	return sqlb.F("SELECT a.* FROM ($1) AS a SEMI JOIN ($2) AS b ON $3", rows, other, matching(keys))
}

// without keeps the rows whose keys another query lacks.
func without(rows, other sqlb.SQL, keys schema.Schema) sqlb.SQL {
	return sqlb.F("SELECT a.* FROM ($1) AS a ANTI JOIN ($2) AS b ON $3", rows, other, matching(keys))
}

func countIf(condition sqlb.SQL) sqlb.SQL { return sqlb.F("count(CASE WHEN $1 THEN 1 END)", condition) }

// allKnown is the condition that none of some columns is NULL.
func allKnown(columns schema.Schema) sqlb.SQL {
	return sqlb.And(sqlb.Each(columns, func(f schema.Field) sqlb.SQL { return sqlb.F("$1 IS NOT NULL", sqlb.Ident(f.Name)) })...)
}
