package lake

import (
	"context"
	"math/bits"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// mostListed bounds the values that a condition spells out. For more, a join costs less.
const mostListed = 4096

// isListed is the condition that a whole-number column has one of the values, none NULL, that it has in a query with some rows.
// Unlike a join or a long IN list, it keeps the rows' order, and DuckDB tests it before it decodes their other columns.
func isListed(ctx context.Context, s *Session, column, query sqlb.SQL) (sqlb.SQL, error) {
	rows, err := s.Rows(ctx, sqlb.F("SELECT DISTINCT $1 FROM ($2) AS q ORDER BY 1", column, query))
	if err != nil {
		return sqlb.SQL{}, err
	}
	values := make([]int64, len(rows))
	for i, row := range rows {
		values[i] = row.Int(0)
	}
	return searchFor(column, values), nil
}

// searchFor is a binary search among some sorted values.
func searchFor(column sqlb.SQL, values []int64) sqlb.SQL {
	if len(values) == 1 {
		return sqlb.F("$1 = $2", column, sqlb.Int(values[0]))
	}
	low, high := values[:len(values)/2], values[len(values)/2:]
	return sqlb.F("CASE WHEN $1 < $2 THEN $3 ELSE $4 END", column, sqlb.Int(high[0]), searchFor(column, low), searchFor(column, high))
}

// Wanted are the values that a column has in a query of about Count rows.
type Wanted struct {
	Column schema.Field
	Rows   sqlb.SQL
	Count  int64
	// Inside is a condition that they all meet.
	Inside func(value sqlb.SQL) sqlb.SQL
}

// Sifted returns the table for a reader that wants only the rows with some values. Queries of it give all those rows
// and few others, by a bit for each value's hash. It is not for Read.Ordinal.
func (t *Table) Sifted(ctx context.Context, s *Session, wanted Wanted) (*Table, error) {
	const bitsPerValue, mostValues = 64, 100_000
	column, count := wanted.Column, wanted.Count
	own, _ := t.Schema.Find(column.Name)
	if s.Dialect() != sqlb.DuckDB || count > mostValues || column.Type.IsNested() || !own.Type.Equal(column.Type) {
		return t, nil
	}
	last := sqlb.Int(int64(1)<<bits.Len64(uint64(max(count, 1)*bitsPerValue)) - 1)
	bit := func(value sqlb.SQL) sqlb.SQL {
		return sqlb.F("CAST(hash($1) & $2 AS INTEGER)", sqlb.Cast(value, own.Type.Stored()), last)
	}
	bitmap := sqlb.F("hex(CAST(bitstring_agg($1, 0, $2) AS BLOB))", bit(sqlb.Ident(own.Name)), last)
	set, err := engine.One(ctx, s, sqlb.Select(wanted.Rows, bitmap))
	if err != nil || !set[0].Valid {
		return t, err
	}
	sifted := *t
	sifted.sieve = &engine.Sieve{Column: own.Name, Passes: func(value sqlb.SQL) sqlb.SQL {
		return sqlb.And(sqlb.F("get_bit(CAST(unhex($1) AS BIT), $2) = 1", sqlb.String(set[0].String), bit(value)), wanted.Inside(value))
	}}
	return &sifted, nil
}
