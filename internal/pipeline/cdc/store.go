package cdc

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// Columns of the event store, beside the sequence, Op, Arrival and the target's own.
const (
	// unchanged lists, in lower case, the columns whose value the event did not carry.
	unchanged = prefix + "unchanged"
	// asidePrefix marks a column that the target does not store, but that tells events apart.
	asidePrefix = prefix + "aside_"
)

// run is one batch on its way into a CDC table.
type run struct {
	Batch
	s             *lake.Session
	tx            *lake.Tx
	target, store *lake.Draft
	result        Result

	// order are the columns of Rows that make the sequence.
	order schema.Schema
	// past and added are the store's files before the batch, and those that the batch added.
	past, added []delta.File
	// rederive is set when no row of the target can be taken as right.
	rederive bool
	shape    shape
	// repeated selects the rows of snapshots that dedupe_keys removed.
	repeated sqlb.SQL
	// floors selects those of the keys whose events have begun to expire, or is zero.
	floors sqlb.SQL
}

// takeIn adds the batch to the event store, and gives the target the store's columns.
func (r *run) takeIn(ctx context.Context) error {
	if err := r.resolveOrder(ctx); err != nil {
		return err
	}
	if err := r.checkTextOrder(ctx); err != nil {
		return err
	}
	if err := r.checkExceptions(); err != nil {
		return err
	}
	events, columns := r.asEvents(r.Rows)
	before, leaves := storedOrder(r.store.Schema), r.leaves()
	if _, err := r.store.Evolve(ctx, r.s, lake.Incoming{Columns: columns, Rows: union(events, leaves), Exact: r.Exact}); err != nil {
		return storeError{err}
	}
	// Under another type the same values may sort otherwise: 9 is below 10, but '9' is not below '10'.
	r.rederive = r.rederive || len(before) > 0 && !before.Equal(storedOrder(r.store.Schema))
	if err := r.makeRoom(ctx, events, columns); err != nil {
		return err
	}
	r.past, r.shape = r.store.Files(), newShape(r.Spec, r.store.Schema)
	if err := r.evolveTarget(ctx); err != nil {
		return err
	}
	events, err := r.dropDuplicates(ctx, events, columns)
	if err != nil {
		return err
	}
	if r.floors, err = r.shape.readFloors(ctx, r.s, r.tx); err != nil {
		return err
	}
	if events, leaves, err = r.setAsideLate(ctx, events, leaves, columns); err != nil {
		return err
	}
	if r.Snapshots != nil {
		return r.storeSnapshots(ctx, events, leaves, columns)
	}
	if r.ApplyAsTruncates != "" || r.Meta.Has(schema.ChangeOp) || r.Columns.Has(schema.ChangeOp) {
		if err := r.add(ctx, sqlb.Where(events, opIs(Truncate)), columns, barrierFile); err != nil {
			return err
		}
		events = sqlb.Where(events, sqlb.F("NOT $1", opIs(Truncate)))
	}
	return r.add(ctx, union(events, leaves), columns, "")
}

// leaves returns Left as events, or nothing. Keys may be unique only among the rows that pass the
// filter, as in a history of which it takes the open versions: so a row that passes at the same moment stays.
func (r *run) leaves() sqlb.SQL {
	if r.Left.IsZero() {
		return r.Left
	}
	gone := r.Left
	if moment := r.moment(); !moment.IsZero() {
		same := slices.Concat(pick(r.scope(), r.Keys), pick(r.scope(), r.SequenceBy), schema.Schema{{Name: prefix + "moment"}})
		timed := func(rows sqlb.SQL) sqlb.SQL { return sqlb.Extend(rows, sqlb.As(moment, prefix+"moment")) }
		staying := sqlb.Where(r.Rows, opIs(Upsert))
		gone = without(timed(gone), timed(staying), same)
	}
	events, _ := r.asEvents(gone)
	return events
}

// moment returns what the rows of one state of the source table share. It is NULL, or nothing, for events that follow one another.
func (r *run) moment() sqlb.SQL {
	has, position := r.scope().Has, sqlb.Ident(schema.ChangeSequence)
	switch {
	case r.Snapshots != nil:
		return snapshotID
	case r.Meta.Has(delta.CommitVersion):
		return sqlb.Ident(delta.CommitVersion)
	case has(schema.ChangeSequence) && has(schema.ChangeUnchanged) && has(schema.ChangeOp): // a database's log
		return sqlb.F("CASE WHEN $1 = $2 THEN $3 END", sqlb.Ident(schema.ChangeOp), sqlb.String(schema.OpSnapshot), position)
	case has(schema.ChangeSequence): // a Delta table's version
		return position
	case has(schema.IngestedAt) && len(r.SequenceBy) > 0: // one query
		return sqlb.Ident(schema.IngestedAt)
	}
	return sqlb.SQL{}
}

func (r *run) add(ctx context.Context, events sqlb.SQL, columns schema.Schema, kind string) error {
	if kind == "" && r.Backfill {
		kind = backfillFile
	}
	layout := lake.Layout{Rows: r.Count}
	if kind != "" {
		layout.Tags = tag(kind)
	}
	files, err := r.store.Append(ctx, r.s, events, columns, layout)
	r.added = append(r.added, files...)
	return err
}

// storedName returns the event store's name for a column of Rows.
func (r *run) storedName(name string) string {
	switch {
	case among(r.Keys, name), r.Columns.Has(name) && !among(r.ExceptColumns, name):
		return name
	case r.order.Has(name):
		return sequencePrefix + name
	}
	return asidePrefix + name
}

// asEvents gives rows the event store's columns. The sequence comes first, where files have statistics.
func (r *run) asEvents(rows sqlb.SQL) (sqlb.SQL, schema.Schema) {
	var columns schema.Schema
	var values []sqlb.SQL
	add := func(name string, t schema.Type, value sqlb.SQL) {
		if !columns.Has(name) {
			columns, values = append(columns, schema.Field{Name: name, Type: t}), append(values, sqlb.As(value, name))
		}
	}
	for _, f := range r.order {
		add(sequencePrefix+f.Name, f.Type, sqlb.Ident(f.Name))
	}
	add(Op, varchar, op)
	add(Arrival, bigint, arrival)
	for _, f := range slices.Concat(r.Columns, pick(r.scope(), r.Keys), pick(r.scope(), r.DedupeKeys)) {
		add(r.storedName(f.Name), f.Type, r.eventValue(f))
	}
	if f, ok := r.scope().Find(schema.ChangeUnchanged); ok && f.Type.Equal(schema.ListOf(varchar)) {
		add(unchanged, f.Type, r.unchangedOutputs())
	}
	if r.Snapshots != nil {
		add(SnapshotID, varchar, sqlb.Ident(SnapshotID))
	}
	for i, name := range traced {
		if f, ok := r.Meta.Find(name); ok && f.Type.Equal(Trace[i].Type) {
			add(Trace[i].Name, f.Type, sqlb.Ident(name))
		}
	}
	if r.Expires && !columns.Has(Trace[1].Name) || r.store.Schema.Has(StoredAt.Name) {
		add(StoredAt.Name, StoredAt.Type, sqlb.Time(time.Now()))
	}
	return sqlb.Select(rows, values...), columns
}

// unchangedOutputs turns the source's list of columns that an event left out into one of output columns.
func (r *run) unchangedOutputs() sqlb.SQL {
	given := sqlb.Ident(schema.ChangeUnchanged)
	outputs := sqlb.Each(r.Columns, func(f schema.Field) sqlb.SQL {
		origins, computed := r.Origins[f.Name]
		if !computed {
			origins = []string{f.Name}
		}
		return sqlb.F("CASE WHEN $1 THEN $2 END", sqlb.ContainsAnyName(given, origins), sqlb.String(strings.ToLower(f.Name)))
	})
	return sqlb.F("CASE WHEN $1 IS NOT NULL THEN $2 END", given, sqlb.Compact(sqlb.Array(outputs...)))
}

// checkExceptions refuses an unknown name in except_columns, since the column that was meant would be stored.
// One in track_history_except_columns can only open a version too many.
func (r *run) checkExceptions() error {
	isUnknown := func(name string) bool {
		return !r.scope().Has(name) && !r.store.Schema.Has(name) && !r.store.Schema.Has(asidePrefix+name)
	}
	for _, name := range r.ExceptColumns {
		// Lakeflow's pipelines leave out _rescued_data by habit, also where it is gone already.
		if isUnknown(name) && !among(r.Awaited, name) && !strings.EqualFold(name, schema.RescuedData) {
			return fmt.Errorf("except_columns: there is no column %q (if the source has yet to send it, declare it in `schema`)%s",
				name, fault.DidYouMean(name, r.Columns.Names()))
		}
	}
	for _, name := range r.TrackHistoryExceptColumns {
		if isUnknown(name) {
			r.result.warn("track_history_except_columns: there is no column %q%s", name, fault.DidYouMean(name, r.Columns.Names()))
		}
	}
	return nil
}

// storeError shows an error about the event store's columns under the names that the user knows.
type storeError struct{ error }

func (e storeError) Error() string {
	return strings.NewReplacer(sequencePrefix, "", asidePrefix, "").Replace(e.error.Error())
}

func (e storeError) Unwrap() error { return e.error }

func (r *run) evolveTarget(ctx context.Context) (err error) {
	r.target.ChangeFeed = true
	r.result.Changes, err = r.target.Evolve(ctx, r.s, lake.Incoming{Columns: r.shape.version, Exact: true, PartitionBy: r.PartitionBy})
	// A column that comes later still goes before __START_AT.
	r.target.Schema = pick(r.target.Schema, append(r.shape.version.Names(),
		r.target.Schema.Where(func(f schema.Field) bool { return !r.shape.version.Has(f.Name) }).Names()...))
	return err
}

func (r *run) dropDuplicates(ctx context.Context, events sqlb.SQL, columns schema.Schema) (sqlb.SQL, error) {
	if len(r.DedupeKeys) == 0 {
		return events, nil
	}
	var keys []string
	for _, name := range r.DedupeKeys {
		keys = append(keys, r.storedName(name))
	}
	duplicates, count, err := findDuplicates(ctx, r.s, r.store, events, pick(columns, keys))
	r.result.Duplicates += count
	if err != nil || count == 0 {
		return events, err
	}
	if r.Snapshots != nil {
		r.repeated = within(r.Rows, duplicates, byArrival)
	}
	return without(events, duplicates, byArrival), nil
}

const smallFile, mostSmallFiles = 1 << 20, 64

// tidyStore merges the store's files once many are small, so that a late event does not open thousands.
func (r *run) tidyStore(ctx context.Context) error {
	if len(filesWhere(r.store.Files(), func(file delta.File) bool { return file.Size < smallFile })) < mostSmallFiles {
		return nil
	}
	_, err := r.store.Compact(ctx, r.s)
	return err
}
