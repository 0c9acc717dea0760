package cdc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Columns that say which snapshot a row is from.
const (
	// SnapshotID is text that no other snapshot has, and that tells a person which one it is.
	SnapshotID = prefix + "snapshot"
	// SnapshotTime is the time of its file.
	SnapshotTime = prefix + "snapshot_time"
	// Unsure is TRUE for a record whose key could not be read.
	Unsure = prefix + "unsure"
	// Place is a BIGINT that puts snapshots in the order of their arrival.
	Place = prefix + "place"
)

// Snapshots describes a batch of whole snapshots. Batch.Rows then has SnapshotID and SnapshotTime too.
type Snapshots struct {
	// Replay says that the rows belong to snapshots that were applied before. The rest is then not used.
	Replay bool
	// Withheld selects, as Batch.Rows does and with Unsure, the rows that rules dropped or quarantined.
	// Their keys are not missing.
	Withheld sqlb.SQL
	// Ignored selects the SnapshotID of the rows that the filter did not pick, or is zero. A snapshot that has no others is none.
	Ignored sqlb.SQL
	// Listed selects SnapshotID, SnapshotTime, Unsure and Place, once or more for a snapshot.
	// Nothing else tells of one that is empty, or has malformed records.
	Listed sqlb.SQL
	// LastArrival is the greatest Arrival before the batch.
	LastArrival int64
}

var (
	snapshotID = sqlb.Ident(SnapshotID)
	bySnapshot = schema.Schema{{Name: SnapshotID, Type: varchar}}
)

// storeSnapshots stores the rows as events and each snapshot as a barrier, from which deletes follow.
func (r *run) storeSnapshots(ctx context.Context, events, leaves sqlb.SQL, columns schema.Schema) error {
	if r.Snapshots.Replay {
		return r.add(ctx, union(events, leaves), columns, "")
	}
	if err := r.add(ctx, events, columns, ""); err != nil {
		return err
	}
	list, err := r.listSnapshots(ctx)
	if err != nil {
		return err
	}
	keyless := columns.Where(func(f schema.Field) bool { return isSequence(f) || among([]string{Op, Arrival, SnapshotID}, f.Name) })
	if err := r.add(ctx, list, keyless, barrierFile); err != nil {
		return err
	}
	keys := pick(columns, r.Keys)
	if !leaves.IsZero() { // a whole snapshot deletes them for being missing
		leaves = without(within(leaves, sqlb.Where(list, opIs(partial)), bySnapshot), r.Snapshots.Withheld, slices.Concat(keys, bySnapshot))
		if err := r.add(ctx, leaves, columns, ""); err != nil {
			return err
		}
	}
	held := sqlb.Select(r.Snapshots.Withheld, names(keys), arrival, snapshotID)
	if !r.repeated.IsZero() {
		held = union(held, sqlb.Select(r.repeated, names(keys), arrival, snapshotID))
	}
	asHold := append(sqlb.Each(columns.Where(isSequence).Names(), right), sqlb.As(sqlb.String(hold), Op))
	holds := sqlb.F("SELECT a.*, $1 FROM ($2) AS a JOIN ($3) AS b ON a.$4 = b.$4",
		sqlb.List(asHold...), sqlb.Where(held, allKnown(keys)), list, snapshotID)
	if err := r.add(ctx, holds, slices.Concat(keyless, keys), ""); err != nil {
		return err
	}
	return r.storeTiedDeletes(ctx)
}

// listSnapshots selects a barrier, in the event store's columns, for each snapshot that has a sequence.
func (r *run) listSnapshots(ctx context.Context) (sqlb.SQL, error) {
	summary, err := r.summarize(ctx)
	if err != nil {
		return sqlb.SQL{}, err
	}
	if err := r.checkSnapshots(ctx, summary); err != nil {
		return sqlb.SQL{}, err
	}
	stored, err := r.readBarriers(ctx, r.past)
	if err != nil {
		return sqlb.SQL{}, err
	}
	// An empty snapshot borrows the last arrival, and the greatest sequence, of those before it.
	soFar := sqlb.F("OVER (ORDER BY $1 ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)", sqlb.Ident(Place))
	kind := sqlb.F("CASE WHEN unsure THEN $1 WHEN own IS NULL THEN $2 ELSE $3 END",
		sqlb.String(partial), sqlb.String(wipe), sqlb.String(sweep))
	list := sqlb.Select(summary, snapshotID, sqlb.As(kind, Op),
		sqlb.F("coalesce($1, max($1) $2, $3) AS $1", arrival, soFar, sqlb.Int(r.Snapshots.LastArrival)),
		sqlb.F("CASE WHEN own IS NOT NULL OR unsure OR $1 IS NOT NULL THEN own ELSE greatest(max(own) $2, ($3)) END AS $4",
			arrival, soFar, sqlb.Select(stored, sqlb.F("max($1)", sequence)), sequence))
	parts := sqlb.Each(r.order, func(f schema.Field) sqlb.SQL {
		if len(r.order) == 1 {
			return sqlb.As(sequence, sequencePrefix+f.Name)
		}
		return sqlb.As(sqlb.Member(sequence, f.Name), sequencePrefix+f.Name)
	})
	return r.s.Stage(ctx, sqlb.Select(sqlb.Where(list, sqlb.F("$1 IS NOT NULL", sequence)), sqlb.List(parts...), op, arrival, snapshotID))
}

// summarize selects one row for each snapshot: its own sequence, the greatest that a row of it has, and its last arrival.
func (r *run) summarize(ctx context.Context) (sqlb.SQL, error) {
	own, listed := sqlb.Ident(r.order[0].Name), sqlb.F("NULL")
	if len(r.order) > 1 {
		own = sqlb.F("CASE WHEN $1 THEN $2 END", allKnown(r.order), sqlb.Struct(r.order.Names(), sqlb.Each(r.order.Names(), sqlb.Ident)))
	} else if orderedBy(r.order, timeOrder) {
		listed = own
	}
	unsure, place := sqlb.Ident(Unsure), sqlb.Ident(Place)
	records := union(
		sqlb.Select(r.Rows, snapshotID, arrival, sqlb.F("$1 AS passed, $1 AS given, FALSE AS $2, NULL AS $3", own, unsure, place)),
		sqlb.Select(r.Snapshots.Withheld, snapshotID, arrival, sqlb.F("NULL, $1, $2, NULL", own, unsure)))
	if !r.Left.IsZero() {
		records = union(records, sqlb.Select(r.Left, snapshotID, arrival, sqlb.F("NULL, $1, FALSE, NULL", own)))
	}
	files := r.Snapshots.Listed
	if !r.Snapshots.Ignored.IsZero() {
		files = without(files, without(r.Snapshots.Ignored, records, bySnapshot), bySnapshot)
	}
	records = union(records, sqlb.Select(files, snapshotID, sqlb.F("NULL, NULL, $1, $2, $3", listed, unsure, place)))
	return r.s.Stage(ctx, sqlb.F("SELECT $1, max($2) AS $2, coalesce(min(passed), min(given)) AS own, max(passed) AS highest, "+
		"bool_or($3) AS unsure, min($4) AS $4 FROM ($5) AS q GROUP BY $1", snapshotID, arrival, unsure, place, records))
}

func (r *run) checkSnapshots(ctx context.Context, summary sqlb.SQL) error {
	const mostWarnings = 10
	flawed, err := r.s.Rows(ctx, sqlb.F("SELECT $1, own, highest, CASE WHEN own <> highest THEN 1 ELSE 0 END AS varies FROM ($2) AS q "+
		"WHERE own <> highest OR unsure OR own IS NULL AND $3 IS NOT NULL ORDER BY varies DESC, $1 LIMIT $4",
		snapshotID, summary, arrival, sqlb.Int(mostWarnings)))
	for _, row := range flawed {
		if row.Int(3) == 1 {
			return fmt.Errorf("sequence_by (%s) must be the same in all rows of a snapshot, but %s has %s and %s; to order snapshots by their "+
				"files' times, remove sequence_by and run sync --full-refresh; or correct the file and run sync --full-refresh --reread --allow-loss",
				strings.Join(r.order.Names(), ", "), row[0].String, row[1].String, row[2].String)
		}
		r.result.warn("the snapshot %s has records whose key or sequence cannot be read, so the keys that it lacks were not deleted; "+
			"the next whole snapshot will delete them", row[0].String)
	}
	return err
}

// storeTiedDeletes writes out the deletes of snapshots that share a sequence. A sweep spares a key
// that any of them has, but between an upsert and a delete the last to arrive must win.
func (r *run) storeTiedDeletes(ctx context.Context) error {
	all, err := r.readStore(ctx, tagged(r.store.Files(), barrierFile))
	if err != nil {
		return err
	}
	fresh, err := r.readStore(ctx, tagged(r.added, barrierFile))
	if err != nil {
		return err
	}
	parts, keys, id := r.store.Schema.Where(isSequence), r.shape.keys, pick(r.store.Schema, []string{SnapshotID})
	all = within(sqlb.Where(all, opIs(sweep, partial)), sqlb.Where(fresh, opIs(sweep, partial)), parts)
	shared := sqlb.F("SELECT $1 FROM ($2) AS q GROUP BY $1 HAVING count(DISTINCT $3) > 1", names(parts), all, snapshotID)
	if count, err := engine.Count(ctx, r.s, shared); err != nil || count == 0 {
		return err
	}
	events, err := r.readStore(ctx, notTagged(r.store.Files(), barrierFile))
	if err != nil {
		return err
	}
	events = within(sqlb.Where(events, sqlb.F("$1 IS NOT NULL", snapshotID)), shared, parts)
	asDelete := sqlb.List(right(SnapshotID), right(Arrival), sqlb.As(sqlb.String(Delete), Op))
	pairs := sqlb.F("SELECT a.*, $1 FROM ($2) AS a JOIN ($3) AS b ON $4", asDelete,
		sqlb.Select(events, sqlb.F("DISTINCT $1, $2", names(parts), names(keys))), sqlb.Where(all, opIs(sweep)), matching(parts))
	columns := slices.Concat(parts, keys, pick(r.store.Schema, []string{SnapshotID, Arrival, Op}))
	return r.add(ctx, without(pairs, events, slices.Concat(keys, id)), columns, "")
}
