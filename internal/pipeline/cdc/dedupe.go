package cdc

import (
	"context"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

var byArrival = schema.Schema{{Name: Arrival, Type: bigint}}

// appendFirsts is dedupe_keys without CDC. The target is its own record of the keys seen;
// it hides those that are not among its columns, such as a message's _key.
func appendFirsts(ctx context.Context, s *lake.Session, target *lake.Draft, b Batch) (result Result, err error) {
	hidden := pick(b.scope(), b.DedupeKeys).Where(func(f schema.Field) bool { return !b.Columns.Has(f.Name) })
	if b.Meta.Has(schema.IngestedAt) { // it tells a row from an equal duplicate once its own record has expired
		hidden, b.Rows = append(hidden, Trace[1]), sqlb.Extend(b.Rows, sqlb.As(sqlb.Ident(schema.IngestedAt), Trace[1].Name))
	}
	columns := slices.Concat(b.Columns, hidden)
	in := lake.Incoming{Columns: b.Columns, Hidden: hidden, Rows: b.Rows, Exact: b.Exact, PartitionBy: b.PartitionBy}
	if result.Changes, err = target.Evolve(ctx, s, in); err != nil {
		return result, err
	}
	displaced, err := b.mergeWith(ctx, s, target, lake.Place.Name, b.Rows, columns, func(name string) string { return name })
	if err != nil {
		return result, err
	}
	duplicates, count, err := findDuplicates(ctx, s, target, b.Rows, pick(columns, b.DedupeKeys))
	if err != nil {
		return result, err
	}
	rows, layout := b.Rows, lake.Layout{Ordered: true, ClusterBy: b.ClusterBy}
	result.Duplicates = count + displaced
	if count > 0 {
		rows = without(rows, duplicates, byArrival)
	}
	switch {
	case b.Merged:
		layout.Ordered, layout.Places = false, Arrival
	case b.Shuffled || count > 0:
		rows = sqlb.F("$1 ORDER BY $2", sqlb.Select(rows, names(columns)), arrival)
	default:
		rows = sqlb.Either("$1", "$1 ORDER BY $2", sqlb.Select(rows, names(columns)), arrival) // only DuckDB has kept the order
	}
	_, err = target.Append(ctx, s, rows, columns, layout)
	return result, err
}

// findDuplicates selects the Arrival of each row whose key an earlier row has, or the table has.
// A row with a NULL in its key, such as a delete, is no duplicate.
func findDuplicates(ctx context.Context, s *lake.Session, table *lake.Draft, rows sqlb.SQL, keys schema.Schema) (sqlb.SQL, int64, error) {
	seen, err := table.QueryFiles(ctx, s, table.Files(), lake.Read{Hidden: true, AnyOrder: true})
	if err != nil {
		return sqlb.SQL{}, 0, err
	}
	if table.Schema.Has(Op) { // an event store, where a hold stands for a row that may yet be replayed
		seen = sqlb.Where(seen, opIs(Upsert, Delete, Truncate))
	}
	if table.Schema.Has(SnapshotID) { // a snapshot's deletes are of keys that it lacked, so none has arrived
		seen = sqlb.Where(seen, sqlb.Or(opIs(Upsert), sqlb.F("$1 IS NULL", snapshotID)))
	}
	stored := pick(slices.Concat(table.Schema, table.Hidden), keys.Names())
	rows = sqlb.Conform(rows, slices.Concat(keys, byArrival), slices.Concat(stored, byArrival))
	rows = sqlb.Where(rows, allKnown(keys))
	firsts := sqlb.F("SELECT $1, min($2) AS $2 FROM ($3) AS q GROUP BY $1", names(keys), arrival, rows)
	if table.Rows() > 0 {
		firsts = without(firsts, seen, stored)
	}
	duplicates, err := s.Stage(ctx, sqlb.Select(without(rows, firsts, byArrival), arrival))
	if err != nil {
		return sqlb.SQL{}, 0, err
	}
	count, err := engine.Count(ctx, s, duplicates)
	return duplicates, count, err
}
