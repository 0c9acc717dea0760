package cdc

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// Trimming leaves each key a floor: an expired event from which all that follows can be derived without those before it.
// In SCD 2 the event that opened the floor's version stays too, and earlier versions are never looked at again.
// A new event that is not above its key's floor cannot be placed.

// Floors is the role of the table that has the keys, lastKept and firstKept.
const Floors lake.Role = "floors"

// StoredAt is when an event or a rejected row was stored, in a table that has a retention and no other time.
var StoredAt = schema.Field{Name: prefix + "stored_at", Type: timeOrder.Type}

const (
	// lastKept is the sequence of a key's floor, and firstKept that of the first event which it has left.
	lastKept  = prefix + "last"
	firstKept = prefix + "first"
)

func (s shape) floorColumns() schema.Schema {
	return slices.Concat(s.keys, schema.Schema{{Name: firstKept, Type: s.sequenceType}, {Name: lastKept, Type: s.sequenceType}})
}

// readFloors selects the floors in the event store's types. It is zero if there are none.
func (s shape) readFloors(ctx context.Context, session *lake.Session, tx *lake.Tx) (sqlb.SQL, error) {
	if tx.IsReset() || tx.Base().Tables[Floors].Rows == 0 {
		return sqlb.SQL{}, nil
	}
	table, err := tx.Base().Table(ctx, Floors)
	if err != nil {
		return sqlb.SQL{}, err
	}
	was, _ := table.Schema.Find(lastKept)
	if countText(was.Type) != countText(s.sequenceType) {
		return sqlb.SQL{}, errors.New("the sequence has turned into text, which sorts otherwise, and some events have expired; " +
			"declare its type in `schema`, or rebuild the table with sync --full-refresh")
	}
	rows, err := table.Query(ctx, session)
	return sqlb.Conform(rows, table.Schema, s.floorColumns()), err
}

func countText(t schema.Type) (n int) {
	for _, part := range t.Fields {
		n += countText(part.Type)
	}
	if t.Kind == schema.String {
		n++
	}
	return n
}

// Trim expires the events that meet a condition, but for those that their keys cannot do without. The session must be DuckDB's.
func Trim(ctx context.Context, session *lake.Session, tx *lake.Tx, spec Spec, isOld sqlb.SQL) (int64, error) {
	store, err := tx.Table(ctx, Events)
	if err != nil {
		return 0, err
	}
	s := newShape(spec, store.Schema)
	floors, err := s.newFloors(ctx, session, tx, store, isOld)
	if err != nil {
		return 0, err
	}
	table, err := tx.Table(ctx, Floors)
	if err != nil {
		return 0, err
	}
	table.Clear()
	table.Schema = s.floorColumns()
	if _, err := table.Append(ctx, session, floors, table.Schema, lake.Layout{}); err != nil {
		return 0, err
	}
	own := s.wholeSequence()
	isSpent := sqlb.F("$1 < $2 AND $1 <> $3", own, sqlb.Ident(lastKept), sqlb.Ident(firstKept))
	if store.Schema.Has(SnapshotID) { // a key that a snapshot seems to lack would be deleted
		isSpent = sqlb.F("$1 < $2", own, sqlb.Ident(firstKept))
	}
	// Under other names, so that the condition's are the store's.
	renamed, same := []sqlb.SQL{sqlb.Idents(firstKept, lastKept)}, []sqlb.SQL{isSpent}
	for i, key := range s.keys.Names() {
		alias := fmt.Sprintf("%skey%d", prefix, i)
		renamed, same = append(renamed, sqlb.As(sqlb.Ident(key), alias)), append(same, sqlb.Same(sqlb.Ident(key), sqlb.Ident(alias)))
	}
	isBelow := sqlb.F("EXISTS (SELECT 1 FROM ($1) AS floors WHERE $2)", sqlb.Select(floors, renamed...), sqlb.And(same...))
	return store.Expire(ctx, session, isBelow)
}

// newFloors selects each key's highest floor.
func (s shape) newFloors(ctx context.Context, session *lake.Session, tx *lake.Tx, store *lake.Draft, isOld sqlb.SQL) (sqlb.SQL, error) {
	events, err := store.Query(ctx, session)
	if err != nil {
		return events, err
	}
	keys, ends := names(s.keys), opIs(Delete, Leave)
	old, whole, gone := sqlb.Ident(prefix+"old"), sqlb.Ident(prefix+"whole"), sqlb.Ident(prefix+"gone")
	events = sqlb.Extend(events, sqlb.As(s.wholeSequence(), sequenceName))
	// A truncate or a snapshot bears on every key, so all stay below one that may yet be retracted.
	bearsOnAll := opIs(Truncate)
	if store.Schema.Has(SnapshotID) {
		bearsOnAll = opIs(Upsert)
	}
	young := sqlb.Select(sqlb.Where(events, sqlb.F("$1 AND NOT $2", bearsOnAll, isOld)), sqlb.F("min($1)", sequence))
	isOld = sqlb.F("($1 AND coalesce($2 < ($3), TRUE))", isOld, sequence, young)
	events = sqlb.Select(sqlb.Where(events, sqlb.F("NOT $1", opIs(Truncate, sweep, partial, wipe))), keys, sequence,
		sqlb.F("$1 AS $2, $3 AS $4, $5 AS $6", isOld, old, sqlb.Or(ends, s.standsAlone()), whole, ends, gone))
	// A point is the events of one key and sequence.
	points, err := session.Stage(ctx, sqlb.F("SELECT $1, $2, bool_and($3) AS $3, bool_and($4) AS $4, bool_and($5) AS $5 "+
		"FROM ($6) AS q GROUP BY $1, $2", keys, sequence, old, whole, gone, events))
	if err != nil {
		return points, err
	}
	first, last := sqlb.Ident(firstKept), sqlb.Ident(lastKept)
	settled := sqlb.F("SELECT * FROM ($1) AS q QUALIFY bool_and($2) OVER (PARTITION BY $3 ORDER BY $4)", points, old, keys, sequence)
	floors := sqlb.F("SELECT $1, max($2) AS $3, max($2) AS $4, arg_max($5, $2) AS $5 FROM ($6) AS q WHERE $7 GROUP BY $1",
		keys, sequence, first, last, gone, settled, whole)
	if s.history {
		if floors, err = s.withOpeners(ctx, session, tx, floors, sqlb.Where(points, whole), gone); err != nil {
			return floors, err
		}
	}
	earlier, err := s.readFloors(ctx, session, tx)
	if err != nil {
		return earlier, err
	}
	all := union(sqlb.Select(floors, keys, first, last), earlier)
	return session.Stage(ctx, sqlb.F("SELECT $1, max($2) AS $2, max($3) AS $3 FROM ($4) AS q GROUP BY $1", keys, first, last, all))
}

// standsAlone is the condition that an upsert takes no value from the events before it.
func (s shape) standsAlone() sqlb.SQL {
	conditions := []sqlb.SQL{opIs(Upsert)}
	if s.extras.Has(unchanged) {
		conditions = append(conditions, sqlb.F("coalesce(len($1), 0) = 0", sqlb.Ident(unchanged)))
	}
	for _, name := range s.values.Names() {
		if s.ignoreNulls {
			conditions = append(conditions, sqlb.F("($1 IS NOT NULL OR count($1) OVER (PARTITION BY $2 ORDER BY $3) = 0)",
				sqlb.Ident(name), names(s.keys), sequence))
		}
	}
	return sqlb.And(conditions...)
}

// withOpeners lowers firstKept to the start of the floor's version. A key whose version starts with no whole event gets no floor.
func (s shape) withOpeners(ctx context.Context, session *lake.Session, tx *lake.Tx, floors, whole, gone sqlb.SQL) (sqlb.SQL, error) {
	target, err := tx.Base().Table(ctx, lake.Target)
	if err != nil {
		return floors, err
	}
	versions, err := target.Query(ctx, session)
	holds := sqlb.F("$1 <= $2 AND ($3 IS NULL OR $3 > $2)", right(StartAt), left(lastKept), right(EndAt))
	opened := sqlb.F("SELECT $1, $2 AS $3, $4 FROM ($5) AS a JOIN ($6) AS b ON $7 AND $8", lefts(s.keys), right(StartAt),
		sqlb.Ident(firstKept), left(lastKept), floors, versions, matching(s.keys), holds)
	opened = sqlb.F("SELECT a.* FROM ($1) AS a SEMI JOIN ($2) AS b ON $3 AND $4 = $5",
		opened, whole, matching(s.keys), left(firstKept), right(sequenceName))
	return union(opened, sqlb.Select(sqlb.Where(floors, gone), names(s.floorColumns()))), err
}

// setAsideLate takes out of the batch's events and leaves those that come too late, and tells of them in the result.
func (r *run) setAsideLate(ctx context.Context, events, leaves sqlb.SQL, columns schema.Schema) (sqlb.SQL, sqlb.SQL, error) {
	if r.floors.IsZero() || r.Snapshots != nil && !r.Snapshots.Replay {
		return events, leaves, nil
	}
	s := r.shape
	all := sqlb.Extend(sqlb.Conform(union(events, leaves), columns, r.store.Schema), sqlb.As(s.wholeSequence(), sequenceName))
	late := sqlb.F("SELECT a.* FROM ($1) AS a SEMI JOIN ($2) AS b ON $3 AND $4 <= $5",
		sqlb.Where(all, sqlb.F("NOT $1", opIs(Truncate))), r.floors, matching(s.keys), left(sequenceName), right(lastKept))
	if s.history { // it would close versions whose events are gone
		highest := sqlb.Select(r.floors, sqlb.F("max($1)", sqlb.Ident(lastKept)))
		late = union(late, sqlb.Where(all, sqlb.F("$1 AND $2 <= ($3)", opIs(Truncate), sequence, highest)))
	}
	late, err := r.s.Stage(ctx, late)
	if err != nil {
		return events, leaves, err
	}
	if count, err := engine.Count(ctx, r.s, late); err != nil || count == 0 {
		return events, leaves, err
	}
	// One that is still stored changes nothing by coming again.
	stored, err := r.readStore(ctx, r.past)
	if err != nil {
		return events, leaves, err
	}
	content := slices.Concat(r.store.Schema.Where(isSequence).Names(), s.stored.Names(), s.extras.Names(), []string{Op})
	if late, err = r.s.Stage(ctx, sqlb.Select(sqlb.Lacking(late, stored, content), arrival, op)); err != nil {
		return events, leaves, err
	}
	counts, err := engine.One(ctx, r.s, sqlb.Select(late, sqlb.F("count(*)"), countIf(opIs(Leave))))
	if err != nil {
		return events, leaves, err
	}
	r.result.Late = Late{Rows: late, Count: counts.Int(0), Left: counts.Int(1)}
	if !leaves.IsZero() {
		leaves = without(leaves, late, byArrival)
	}
	return without(events, late, byArrival), leaves, nil
}

// Late are a batch's events that came after those around them had expired, and were not applied.
type Late struct {
	// Rows selects their Arrival. Left is how many of them were in Batch.Left.
	Rows        sqlb.SQL
	Count, Left int64
}

var errLateSnapshot = errors.New("a snapshot is older than events that have expired, so nothing was written; " +
	"take it out with ingest retract, or to put it in its place, rebuild the table with sync --full-refresh")

// checkLateSnapshots refuses a snapshot from before a floor, unless only each key's last event counts. Its deletes cannot be set aside.
func (r *run) checkLateSnapshots(ctx context.Context, fresh sqlb.SQL) error {
	if r.floors.IsZero() || r.Snapshots == nil || !r.shape.history && !r.shape.ignoreNulls {
		return nil
	}
	highest := sqlb.Select(r.floors, sqlb.F("max($1)", sqlb.Ident(lastKept)))
	late, err := engine.Count(ctx, r.s, sqlb.Where(fresh, sqlb.F("$1 < ($2)", sequence, highest)))
	if late > 0 {
		return errLateSnapshot
	}
	return err
}

// aboveFloors leaves out the versions whose events have expired, so that they stay as they are.
func (r *run) aboveFloors(versions sqlb.SQL) sqlb.SQL {
	if r.floors.IsZero() || versions.IsZero() || !r.shape.history {
		return versions
	}
	return sqlb.F("SELECT a.* FROM ($1) AS a ANTI JOIN ($2) AS b ON $3 AND $4 < $5",
		versions, r.floors, matching(r.shape.keys), left(StartAt), right(firstKept))
}

// checkUnexpired refuses to take back events that may have expired, or be floors.
func (r *retraction) checkUnexpired(ctx context.Context) (err error) {
	if r.floors, err = r.shape.readFloors(ctx, r.s, r.tx); err != nil || r.floors.IsZero() {
		return err
	}
	const expired = Inexact("some of the events are older than retain.events")
	if !r.Meta.Has(schema.IngestedAt) {
		return expired
	}
	before := sqlb.Time(r.tx.Expired[Events].Before)
	old, err := engine.Count(ctx, r.s, sqlb.Where(union(r.Rows, r.Left), sqlb.F("$1 < $2", sqlb.Ident(schema.IngestedAt), before)))
	if old > 0 {
		return expired
	}
	return err
}
