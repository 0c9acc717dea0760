package cdc

import (
	"context"

	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// worthSifting is the fewest stored rows for which a search is cheaper than reading them all.
var worthSifting int64 = 100_000

// sifted returns a table for reading the rows of some keys from some of its files.
func (r *run) sifted(ctx context.Context, table *lake.Table, files []delta.File, keys sqlb.SQL, inside span) (*lake.Table, error) {
	const leastGain = 16
	count := lake.RowsIn(r.added)
	if lake.RowsIn(files) < max(worthSifting, leastGain*count) {
		return table, nil
	}
	return table.Sifted(ctx, r.s, lake.Wanted{Column: r.shape.keys[0], Rows: keys, Count: count, Inside: inside.holds})
}

// findVersions stages the versions in some files of the keys that a query has, which lie in a span.
func (r *run) findVersions(ctx context.Context, files []delta.File, keys sqlb.SQL, inside span) (sqlb.SQL, error) {
	target, err := r.sifted(ctx, r.target.Table, files, keys, inside)
	if err != nil {
		return sqlb.SQL{}, err
	}
	versions, err := r.versionsIn(ctx, target, files, 0)
	if err != nil {
		return sqlb.SQL{}, err
	}
	return r.s.Stage(ctx, within(sqlb.Where(versions, inside.holds(r.shape.firstKey())), keys, r.shape.keys))
}

// findEvents is findVersions for files of earlier events.
func (r *run) findEvents(ctx context.Context, files []delta.File, keys sqlb.SQL, inside span) (sqlb.SQL, error) {
	store, err := r.sifted(ctx, r.store.Table, files, keys, inside)
	if err != nil {
		return sqlb.SQL{}, err
	}
	stored, err := store.QueryFiles(ctx, r.s, files, lake.Read{AnyOrder: true})
	if err != nil {
		return sqlb.SQL{}, err
	}
	return r.s.Stage(ctx, within(r.shape.events(sqlb.Where(stored, inside.holds(r.shape.firstKey())), false), keys, r.shape.keys))
}

func (s shape) firstKey() sqlb.SQL { return sqlb.Ident(s.keys[0].Name) }
