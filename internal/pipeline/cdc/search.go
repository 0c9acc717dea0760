package cdc

import (
	"context"
	"math/bits"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// stageKeys stages those of some files' rows whose keys another query has. The first of those keys lies in a span.
func (r *run) stageKeys(ctx context.Context, rows sqlb.SQL, files []delta.File, wanted sqlb.SQL, keys span) (sqlb.SQL, error) {
	if stored := lake.RowsIn(files); stored >= worthSifting {
		mayMatch, err := r.sieve(ctx, wanted, stored)
		if err != nil {
			return sqlb.SQL{}, err
		}
		rows = sqlb.Where(rows, sqlb.And(keys.holds(), mayMatch))
	}
	return r.s.Stage(ctx, within(rows, wanted, r.shape.keys))
}

// worthSifting is the fewest stored rows for which a search is cheaper than reading them all.
var worthSifting int64 = 100_000

// sieve returns a condition that all rows with the wanted keys meet, and few others: a bit for the hash of the first key.
// Unlike a join, DuckDB tests it before it decodes a row's other columns.
func (r *run) sieve(ctx context.Context, wanted sqlb.SQL, stored int64) (sqlb.SQL, error) {
	const bitsPerKey, mostKeys, leastGain = 32, 100_000, 16
	key, count := r.shape.keys[0], lake.RowsIn(r.added)
	if r.s.Dialect() != sqlb.DuckDB || key.Type.IsNested() || count > min(mostKeys, stored/leastGain) {
		return sqlb.F("TRUE"), nil
	}
	last := sqlb.Int(1<<bits.Len64(uint64(count*bitsPerKey)) - 1)
	bit := sqlb.F("CAST(hash($1) & $2 AS INTEGER)", sqlb.Cast(sqlb.Ident(key.Name), key.Type), last)
	set, err := engine.One(ctx, r.s, sqlb.Select(wanted, sqlb.F("hex(CAST(bitstring_agg($1, 0, $2) AS BLOB))", bit, last)))
	if err != nil || !set[0].Valid {
		return sqlb.F("TRUE"), err
	}
	return sqlb.F("get_bit(CAST(unhex($1) AS BIT), $2) = 1", sqlb.String(set[0].String), bit), nil
}
