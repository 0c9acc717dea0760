package lake

import (
	"context"

	"ingest/internal/engine/sqlb"
)

// mostListedPlaces bounds the places that a condition spells out. For more, a join and a sort cost less.
const mostListedPlaces = 4096

// isPlacedAt is the condition for the rows at the places that a query gives. It needs no join, so the rows keep their order unsorted.
func isPlacedAt(ctx context.Context, s *Session, query sqlb.SQL) (sqlb.SQL, error) {
	rows, err := s.Rows(ctx, sqlb.F("$1 ORDER BY $2", sqlb.Select(query, foundPlace), foundPlace))
	if err != nil {
		return sqlb.SQL{}, err
	}
	places := make([]int64, len(rows))
	for i, row := range rows {
		places[i] = row.Int(0)
	}
	return searchFor(places), nil
}

// searchFor is a binary search among some sorted places.
func searchFor(places []int64) sqlb.SQL {
	if len(places) == 1 {
		return sqlb.F("$1 = $2", foundPlace, sqlb.Int(places[0]))
	}
	low, high := places[:len(places)/2], places[len(places)/2:]
	return sqlb.F("CASE WHEN $1 < $2 THEN $3 ELSE $4 END", foundPlace, sqlb.Int(high[0]), searchFor(low), searchFor(high))
}
