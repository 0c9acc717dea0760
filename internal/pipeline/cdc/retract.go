package cdc

import (
	"context"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// Trace is where an event's record came from. Equal events of different loads differ in it, so a retraction takes the right one.
var Trace = schema.Schema{{Name: prefix + "source_file", Type: varchar}, {Name: prefix + "ingested_at", Type: timeOrder.Type}}

// traced are the columns of bronze that Trace is made from.
var traced = []string{schema.SourceFile, schema.IngestedAt}

// Inexact is the error of a retraction that cannot be followed row by row. It says why.
type Inexact string

func (i Inexact) Error() string { return string(i) }

// ErrExpiredFirst is for rows that may be duplicates, in a table that does not say when its own rows' records arrived.
const ErrExpiredFirst = Inexact("they cannot be told from equal ones that have expired")

// Retraction is rows that were once a flow's Batch, or part of some, and are taken back. Their Arrival means nothing.
type Retraction struct {
	Batch
	// Volatile are the columns that would get another value each time.
	Volatile []string
	// Firsts selects, as Rows does, the first row that is left of each of their dedupe_keys. It is zero if there was no duplicate.
	Firsts sqlb.SQL
	// HasExpired is set if the source has lost rows to its retention, so that Firsts may lack a key's first.
	HasExpired bool
	// Withdrawn selects the SnapshotID of the snapshots of which nothing is left.
	Withdrawn sqlb.SQL
}

// EmptiesTable is the condition for a stored event that deletes every key.
func EmptiesTable() sqlb.SQL { return opIs(Truncate, wipe) }

// EventsAreRows reports whether each upsert in a store with some columns shows the whole row that it gave its key.
func (s Spec) EventsAreRows(store schema.Schema) bool {
	return !s.IgnoreNullUpdates && !store.Has(unchanged) && len(s.TrackHistoryColumns)+len(s.TrackHistoryExceptColumns) == 0
}

// FirstsOf selects the first of some rows for each of the batch's dedupe_keys.
func (b Batch) FirstsOf(rows sqlb.SQL) sqlb.SQL {
	keys := pick(b.scope(), b.DedupeKeys)
	rivals := within(sqlb.Where(rows, allKnown(keys)), b.Rows, keys)
	return within(rows, sqlb.F("SELECT min($1) AS $1 FROM ($2) AS q GROUP BY $3", arrival, rivals, names(keys)), byArrival)
}

// retraction is a Retraction on its way through a CDC table.
type retraction struct {
	*run
	of Retraction
	// touched are queries of the events that left the store or came into it. With everyKey, no key can be ruled out.
	touched  []sqlb.SQL
	everyKey bool
	// isGuessed is set if an event's Arrival may not be its own.
	isGuessed bool
}

// Retract takes events out of the store, and derives their keys again from those that are left.
func Retract(ctx context.Context, s *lake.Session, tx *lake.Tx, of Retraction) error {
	target, err := tx.Table(ctx, lake.Target)
	if err != nil {
		return err
	}
	store, err := tx.Table(ctx, Events)
	if err != nil {
		return err
	}
	if !store.Exists() {
		return Inexact("the table has no record of its events")
	}
	r := &retraction{run: &run{Batch: of.Batch, s: s, tx: tx, target: target, store: store}, of: of}
	r.order, r.shape = r.ownOrder(), newShape(r.Spec, store.Schema)
	if err := r.checkUnexpired(ctx); err != nil {
		return err
	}
	if r.Snapshots != nil {
		err = r.removeFromSnapshots(ctx)
	} else {
		err = r.removeEvents(ctx)
	}
	if err != nil {
		return err
	}
	return target.AsRetraction(func() error { return r.deriveAgain(ctx) })
}

// removeEvents also stores the duplicates that the events displaced.
func (r *retraction) removeEvents(ctx context.Context) error {
	compared, err := r.comparedColumns(ctx)
	if err != nil {
		return err
	}
	events, firsts := r.inStore(r.Rows), r.inStore(r.of.Firsts)
	if !firsts.IsZero() { // an event that equals its key's first was a duplicate, or comes to the same
		events = sqlb.Lacking(events, firsts, compared.Names())
		if r.isGuessed = !compared.Has(Trace[1].Name); r.isGuessed && r.of.HasExpired {
			return ErrExpiredFirst
		}
	}
	gone, isWhole, err := r.remove(ctx, events, compared)
	if err == nil && !isWhole && firsts.IsZero() {
		err = Inexact("its events are not stored as the stream would make them now")
	}
	if err != nil {
		return err
	}
	if !r.Left.IsZero() && r.Snapshots == nil { // not all of these were stored
		if _, _, err := r.remove(ctx, r.inStore(r.Left), compared); err != nil {
			return err
		}
	}
	if firsts.IsZero() || gone.IsZero() {
		return nil
	}
	return r.promote(ctx, firsts, gone)
}

// inStore gives rows all the columns of the event store, in its types.
func (r *retraction) inStore(rows sqlb.SQL) sqlb.SQL {
	if rows.IsZero() {
		return rows
	}
	events, columns := r.asEvents(rows)
	return sqlb.Conform(events, columns, r.store.Schema)
}

// comparedColumns are those that an event has whenever it is made. Trace counts only if every stored event has it.
func (r *retraction) comparedColumns(ctx context.Context) (schema.Schema, error) {
	_, columns := r.asEvents(r.Rows)
	varying := append(mapped(r.of.Volatile, r.storedName), Arrival, sequencePrefix+Arrival, unchanged, StoredAt.Name)
	compared := r.store.Schema.Where(func(f schema.Field) bool { return columns.Has(f.Name) && !among(varying, f.Name) })
	if !compared.Has(Trace[1].Name) {
		return compared, nil
	}
	stored, err := r.readStore(ctx, r.store.Files())
	if err != nil {
		return nil, err
	}
	isUntraced := sqlb.F("$1 IS NULL", sqlb.Ident(Trace[1].Name))
	if r.Snapshots != nil {
		isUntraced = sqlb.And(isUntraced, opIs(Upsert))
	}
	untraced, err := engine.Count(ctx, r.s, sqlb.F("$1 LIMIT 1", sqlb.Where(stored, isUntraced)))
	return compared.Where(func(f schema.Field) bool { return untraced == 0 || !Trace.Has(f.Name) }), err
}

// remove deletes a stored event for each of some. It selects those that it found, if any, and reports whether that is all.
func (r *retraction) remove(ctx context.Context, events sqlb.SQL, compared schema.Schema) (gone sqlb.SQL, isWhole bool, err error) {
	found, err := r.store.FindCopies(ctx, r.s, lake.Copies{Rows: events, Columns: compared, NeedsTwins: true})
	if err != nil {
		return gone, false, err
	}
	if found.Count > 0 {
		if gone, err = found.Query(ctx, r.s); err != nil {
			return gone, false, err
		}
		if gone, err = r.s.Stage(ctx, gone); err != nil {
			return gone, false, err
		}
		r.touched, r.isGuessed = append(r.touched, gone), r.isGuessed || found.HasTwins
	}
	return gone, found.Count == found.Sought, r.store.Delete(ctx, r.s, found)
}

// promote stores each first row whose dedupe_keys a removed event had. Its own Arrival was not kept, so it gets that event's.
func (r *retraction) promote(ctx context.Context, firsts, gone sqlb.SQL) error {
	columns := sqlb.Each(r.store.Schema, func(f schema.Field) sqlb.SQL {
		if f.Name == Arrival {
			return right(f.Name)
		}
		return left(f.Name)
	})
	keys := pick(r.store.Schema, mapped(r.DedupeKeys, r.storedName))
	promoted, err := r.s.Stage(ctx,
		sqlb.F("SELECT $1 FROM ($2) AS a JOIN ($3) AS b ON $4", sqlb.List(columns...), firsts, gone, matching(keys)))
	if err != nil {
		return err
	}
	if err := r.add(ctx, sqlb.Where(promoted, opIs(Truncate)), r.store.Schema, barrierFile); err != nil {
		return err
	}
	err = r.add(ctx, sqlb.Where(promoted, sqlb.F("NOT $1", opIs(Truncate))), r.store.Schema, "")
	r.touched, r.isGuessed = append(r.touched, promoted), r.isGuessed || len(r.added) > 0
	return err
}

// removeFromSnapshots removes whole snapshots, with the deletes that they imply, and single rows of others.
func (r *retraction) removeFromSnapshots(ctx context.Context) error {
	if err := r.checkPlainSnapshots(ctx); err != nil {
		return err
	}
	withdrawn, err := r.store.DeleteWhere(ctx, r.s, sqlb.F("$1 IN ($2)", snapshotID, r.of.Withdrawn))
	if err != nil {
		return err
	}
	r.everyKey, r.Rows = withdrawn > 0, without(r.Rows, r.of.Withdrawn, bySnapshot)
	if err := r.removeEvents(ctx); err != nil {
		return err
	}
	held := pick(r.store.Schema, append(slices.Clone(r.Keys), SnapshotID, Op))
	holds := sqlb.Select(r.Snapshots.Withheld, names(held[:len(held)-1]), sqlb.As(sqlb.String(hold), Op))
	holds = sqlb.Conform(holds, slices.Concat(pick(r.scope(), r.Keys), held[len(r.Keys):]), held)
	if _, _, err := r.remove(ctx, holds, held); err != nil || len(r.touched) == 0 {
		return err
	}
	stored, err := r.readStore(ctx, notTagged(r.store.Files(), barrierFile))
	if err != nil {
		return err
	}
	emptied, err := engine.Count(ctx, r.s, without(union(r.touched...), stored, bySnapshot))
	if emptied > 0 {
		return Inexact("a snapshot has none of the stream's rows left")
	}
	return err
}

// checkPlainSnapshots refuses a store in which one snapshot's events depend on another's, or on its flaws.
func (r *retraction) checkPlainSnapshots(ctx context.Context) error {
	if !r.of.Firsts.IsZero() {
		return Inexact("its snapshots have duplicates")
	}
	stored, err := r.readStore(ctx, tagged(r.store.Files(), barrierFile))
	if err != nil {
		return err
	}
	stay := without(stored, r.of.Withdrawn, bySnapshot)
	flawed := sqlb.Select(sqlb.Where(stay, opIs(wipe, partial)), sqlb.F("1"))
	tied := sqlb.F("SELECT 1 FROM ($1) AS q GROUP BY $2 HAVING count(*) > 1", stored, names(r.store.Schema.Where(isSequence)))
	count, err := engine.Count(ctx, r.s, union(flawed, tied))
	if count > 0 {
		return Inexact("some of its snapshots are empty, are incomplete or share a sequence")
	}
	return err
}

// deriveAgain brings the touched keys' versions in line with the store.
func (r *retraction) deriveAgain(ctx context.Context) error {
	if len(r.touched) == 0 && !r.everyKey {
		return nil
	}
	r.past, r.added = r.store.Files(), nil
	fresh, err := r.readEvents(ctx, nil, true)
	if err != nil {
		return err
	}
	all, err := r.reachAll(ctx, fresh)
	if err == nil && !r.everyKey {
		all, err = r.narrow(ctx, all)
	}
	if err == nil && r.isGuessed {
		err = r.checkArrivalUnused(ctx, all.events)
	}
	if err != nil {
		return err
	}
	bars, err := r.readAllBarriers(ctx)
	if err != nil {
		return err
	}
	d, err := r.deriverOf(ctx, all, bars)
	if err != nil {
		return err
	}
	return r.deriveAndWrite(ctx, d, all)
}

// narrow leaves out the keys that no touched event has, unless one of those bears on every key.
func (r *retraction) narrow(ctx context.Context, all reach) (reach, error) {
	touched := union(r.touched...)
	truncates, err := engine.Count(ctx, r.s, sqlb.Where(touched, opIs(Truncate)))
	if err != nil || truncates > 0 {
		return all, err
	}
	if all.events, err = r.s.Stage(ctx, within(all.events, touched, r.shape.keys)); err != nil || all.old.IsZero() {
		return all, err
	}
	all.old = within(all.old, touched, r.shape.keys)
	return all, nil
}

// checkArrivalUnused refuses events among which the order of arrival decides anything.
func (r *retraction) checkArrivalUnused(ctx context.Context, events sqlb.SQL) error {
	const unknown = Inexact("the order of arrival decides between its events, and equal ones or duplicates leave that in doubt")
	if orderedBy(r.shape.order, arrivalOrder) {
		return unknown
	}
	distinct := sqlb.Select(events, sqlb.F("DISTINCT $1", sqlb.List(names(r.shape.stored), names(r.shape.extras), sequence, op)))
	ties, err := engine.Count(ctx, r.s, sqlb.F("SELECT 1 FROM ($1) AS q GROUP BY $2, $3 HAVING count(*) > 1",
		distinct, names(r.shape.keys), sequence))
	if ties > 0 {
		return unknown
	}
	return err
}
