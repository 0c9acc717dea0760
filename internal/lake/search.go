package lake

import (
	"context"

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
