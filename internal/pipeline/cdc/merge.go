package cdc

import (
	"context"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// reach is the part of a table that a batch may change.
type reach struct {
	// events are all that count for the touched keys.
	events sqlb.SQL
	// late is whether some of them were stored before the batch.
	late bool
	// old selects those keys' versions from files, with their lake.Address. It is zero if there are no files.
	old   sqlb.SQL
	files []delta.File
	// mayDiffer, if not zero, is the condition for the versions that may differ. old has no others.
	mayDiffer sqlb.SQL
}

// merge brings the target up to date with the events that takeIn added.
func (r *run) merge(ctx context.Context) error {
	if len(r.added) == 0 && !r.rederive {
		return nil
	}
	if err := r.sortOutForeign(ctx); err != nil {
		return err
	}
	bars, err := r.readAllBarriers(ctx)
	if err != nil {
		return err
	}
	if err := r.checkLateSnapshots(ctx, bars.fresh); err != nil {
		return err
	}
	touched, err := r.reach(ctx, bars)
	if err != nil {
		return err
	}
	d, err := r.deriverOf(ctx, touched, bars)
	if err != nil {
		return err
	}
	if bounded, ok := r.s.Session.(engine.Bounded); ok && touched.old.IsZero() && len(r.past) == 0 {
		return r.loadInPasses(ctx, bounded, d, touched)
	}
	return r.deriveAndWrite(ctx, d, touched)
}

func (r *run) readAllBarriers(ctx context.Context) (bars barriers, err error) {
	if bars.all, err = r.readBarriers(ctx, r.store.Files()); err == nil {
		bars.fresh, err = r.readBarriers(ctx, r.added)
	}
	return bars, err
}

func (r *run) deriverOf(ctx context.Context, touched reach, bars barriers) (d deriver, err error) {
	d = deriver{shape: r.shape, s: r.s, result: &r.result, ofSnapshots: r.store.Schema.Has(SnapshotID)}
	if hasBarriers(r.added) || touched.late && hasBarriers(r.past) || d.ofSnapshots {
		d.barriers = &bars
	}
	d.leftOut, err = r.findLeftOut(ctx, touched.events)
	return d, err
}

// loadInPasses takes a first load a share of its keys at a time, so that each sort fits in memory.
// Reading the events again for each share is cheaper than spilling them.
func (r *run) loadInPasses(ctx context.Context, session engine.Bounded, d deriver, all reach) error {
	const growthInMemory, mostPasses = 8, 8
	var size int64
	for _, file := range r.added {
		size += file.Size
	}
	limit := session.MemoryLimit()
	if limit == 0 || size*growthInMemory <= limit {
		return r.deriveAndWrite(ctx, d, all)
	}
	passes := min(mostPasses, size*growthInMemory/limit+1)
	for pass := range passes {
		share := reach{events: sqlb.Where(all.events, sqlb.F("hash($1) % $2 = $3", names(r.shape.keys), sqlb.Int(passes), sqlb.Int(pass)))}
		if err := session.Scoped(ctx, func() error { return r.deriveAndWrite(ctx, d, share) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) deriveAndWrite(ctx context.Context, d deriver, touched reach) error {
	versions, err := d.derive(ctx, touched.events)
	if err == nil {
		versions, err = r.withTimes(ctx, versions, touched.events)
	}
	if err != nil {
		return err
	}
	if !touched.mayDiffer.IsZero() {
		versions = sqlb.Where(versions, touched.mayDiffer)
	}
	touched.old = r.aboveFloors(touched.old)
	return r.write(ctx, touched, versions)
}

func hasBarriers(files []delta.File) bool { return len(tagged(files, barrierFile)) > 0 }

func (r *run) readStore(ctx context.Context, files []delta.File) (sqlb.SQL, error) {
	return r.store.QueryFiles(ctx, r.s, files, lake.Read{AnyOrder: true})
}

// readMoments reads only the keys and sequences of events. Planning a statement takes time for each column that it names.
func (r *run) readMoments(ctx context.Context, files []delta.File) (sqlb.SQL, error) {
	narrow := *r.store.Table
	narrow.Schema = slices.Concat(narrow.Schema.Where(isSequence), r.shape.keys)
	stored, err := narrow.QueryFiles(ctx, r.s, files, lake.Read{AnyOrder: true})
	return sqlb.Extend(stored, sqlb.As(r.shape.wholeSequence(), sequenceName)), err
}

func (r *run) readBarriers(ctx context.Context, files []delta.File) (sqlb.SQL, error) {
	stored, err := r.readStore(ctx, tagged(files, barrierFile))
	return sqlb.Select(stored, sqlb.As(r.shape.wholeSequence(), sequenceName), op), err
}

// beforePastBarrier is the condition for a sequence that does not follow every barrier of earlier batches.
func (r *run) beforePastBarrier(ctx context.Context) (sqlb.SQL, error) {
	earlier, err := r.readBarriers(ctx, r.past)
	return sqlb.F("$1 <= ($2)", sequence, sqlb.Select(earlier, sqlb.F("max($1)", sequence))), err
}

func (r *run) readEvents(ctx context.Context, files []delta.File, fresh bool) (sqlb.SQL, error) {
	stored, err := r.readStore(ctx, notTagged(files, barrierFile))
	return r.shape.events(stored, fresh), err
}

// readVersions reads files of the target, with the event store's types and each lake.Address. The first file has the index first.
func (r *run) readVersions(ctx context.Context, files []delta.File, first int) (sqlb.SQL, error) {
	return r.versionsIn(ctx, r.target.Table, files, first)
}

func (r *run) versionsIn(ctx context.Context, target *lake.Table, files []delta.File, first int) (sqlb.SQL, error) {
	rows, err := target.QueryAddressed(ctx, r.s, files, first)
	index := schema.Schema{lake.Address}
	if !target.Schema.Equal(r.shape.version) {
		rows = sqlb.Conform(rows, slices.Concat(target.Schema, index), slices.Concat(r.shape.version, index))
	}
	return rows, err
}

func (r *run) findLeftOut(ctx context.Context, events sqlb.SQL) ([]string, error) {
	if !r.shape.extras.Has(unchanged) {
		return nil, nil
	}
	items := sqlb.Select(events, sqlb.Either("unnest($1) AS item", "explode($1) AS item", sqlb.Ident(unchanged)))
	rows, err := r.s.Rows(ctx, sqlb.Select(items, sqlb.F("DISTINCT item")))
	var columns []string
	for _, row := range rows {
		columns = append(columns, row[0].String)
	}
	return columns, err
}

func (r *run) reach(ctx context.Context, bars barriers) (reach, error) {
	fresh, err := r.readEvents(ctx, r.added, true)
	if err != nil {
		return reach{}, err
	}
	everything := r.rederive || len(r.past) == 0
	if !everything && hasBarriers(r.added) && hasBarriers(r.past) {
		// A barrier that is not the last bears on keys that a later one has already deleted.
		isOvertaken, err := r.beforePastBarrier(ctx)
		if err != nil {
			return reach{}, err
		}
		overtaken, err := engine.Count(ctx, r.s, sqlb.Where(bars.fresh, isOvertaken))
		everything = overtaken > 0
		if err != nil {
			return reach{}, err
		}
	}
	if everything {
		return r.reachAll(ctx, fresh)
	}
	return r.reachTouched(ctx, fresh, bars)
}

func (r *run) reachAll(ctx context.Context, fresh sqlb.SQL) (all reach, err error) {
	all = reach{events: fresh, late: len(r.past) > 0, files: r.target.Files()}
	if all.late {
		past, err := r.readEvents(ctx, r.past, false)
		all.events = union(past, fresh)
		if err != nil {
			return reach{}, err
		}
	}
	if len(all.files) > 0 {
		all.old, err = r.readVersions(ctx, all.files, 0)
	}
	return all, err
}

func (r *run) reachTouched(ctx context.Context, fresh sqlb.SQL, bars barriers) (touched reach, err error) {
	s := r.shape
	sequences, keys := spanOf(r.added, s.leading()), span{}
	if !hasBarriers(r.added) {
		keys = spanOf(r.added, s.keys[0])
	}
	past, files := keys.overlapping(notTagged(r.past, barrierFile)), keys.overlapping(r.target.Files())
	notEarlier, err := r.notEarlier(ctx)
	if err != nil {
		return reach{}, err
	}
	freshKeys, err := r.readMoments(ctx, notTagged(r.added, barrierFile))
	if err != nil {
		return reach{}, err
	}
	late, err := r.findLateKeys(ctx, sequences.reaching(past, s.leading().Name), notEarlier, freshKeys, bars)
	if err != nil {
		return reach{}, err
	}
	touched = reach{events: fresh, late: !late.IsZero(), files: notTagged(files, closedFile)}
	if len(touched.files) > 0 {
		if hasBarriers(r.added) {
			touched.old, err = r.readVersions(ctx, touched.files, 0)
		} else {
			touched.old, err = r.findVersions(ctx, touched.files, freshKeys, keys)
		}
		if err != nil {
			return reach{}, err
		}
		seeds := touched.old
		if touched.late {
			seeds = without(seeds, late, s.keys)
		}
		touched.events = union(fresh, s.seeds(seeds))
	}
	if !touched.late {
		return touched, nil
	}
	history, err := r.findEvents(ctx, past, late, keys)
	if err != nil {
		return reach{}, err
	}
	touched.events = union(touched.events, history)
	if !s.history {
		return touched, nil
	}
	// What ended before the batch's first event stays as it is.
	endsLater := notEarlier(s.leadingPart(sqlb.Ident(EndAt)))
	touched.mayDiffer, files = sqlb.Or(s.isOpen(), endsLater), tagged(files, closedFile)
	if len(s.order) == 1 {
		files = sequences.reaching(files, EndAt)
	}
	if len(files) == 0 {
		return touched, nil
	}
	closed, err := r.readVersions(ctx, files, len(touched.files))
	touched.old, touched.files = union(touched.old, within(sqlb.Where(closed, endsLater), late, s.keys)), append(touched.files, files...)
	return touched, err
}

// notEarlier returns a test that the first part of a sequence is not before all of the batch's.
// It compares with a literal, by which the engine skips most of a file.
func (r *run) notEarlier(ctx context.Context) (func(sqlb.SQL) sqlb.SQL, error) {
	leading := r.shape.leading()
	if leading.Type.IsNested() || leading.Type.Kind == schema.Binary {
		return func(sqlb.SQL) sqlb.SQL { return sqlb.F("TRUE") }, nil
	}
	stored, err := r.readMoments(ctx, r.added)
	if err != nil {
		return nil, err
	}
	least, err := engine.One(ctx, r.s, sqlb.Select(stored, sqlb.F("min($1)", sqlb.Ident(leading.Name))))
	return func(value sqlb.SQL) sqlb.SQL {
		return sqlb.F("$1 >= $2", value, sqlb.Cast(sqlb.String(least[0].String), leading.Type))
	}, err
}

// findLateKeys selects the keys for which something new does not follow everything old. It is zero if there are none.
func (r *run) findLateKeys(ctx context.Context, recent []delta.File, notEarlier func(sqlb.SQL) sqlb.SQL,
	fresh sqlb.SQL, bars barriers,
) (sqlb.SQL, error) {
	keys := names(r.shape.keys)
	var late []sqlb.SQL
	if len(recent) > 0 {
		stored, err := r.readMoments(ctx, recent)
		if err != nil {
			return sqlb.SQL{}, err
		}
		past := sqlb.Where(stored, notEarlier(sqlb.Ident(r.shape.leading().Name)))
		earliest := sqlb.F("SELECT $1, min($2) AS $2 FROM ($3) AS q GROUP BY $1", keys, sequence, fresh)
		late = append(late, sqlb.F("SELECT $1 FROM ($2) AS a JOIN ($3) AS b ON $4 AND a.$5 >= b.$5",
			lefts(r.shape.keys), past, earliest, matching(r.shape.keys), sequence))
		if hasBarriers(r.added) {
			firstBarrier := sqlb.Select(bars.fresh, sqlb.F("min($1)", sequence))
			late = append(late, sqlb.Select(sqlb.Where(past, sqlb.F("$1 >= ($2)", sequence, firstBarrier)), keys))
		}
	}
	if hasBarriers(r.past) {
		isOvertaken, err := r.beforePastBarrier(ctx)
		if err != nil {
			return sqlb.SQL{}, err
		}
		late = append(late, sqlb.Select(sqlb.Where(fresh, isOvertaken), keys))
	}
	if len(late) == 0 {
		return sqlb.SQL{}, nil
	}
	staged, err := r.s.Stage(ctx, sqlb.Select(union(late...), sqlb.F("DISTINCT $1", keys)))
	if err != nil {
		return sqlb.SQL{}, err
	}
	if count, err := engine.Count(ctx, r.s, staged); err != nil || count == 0 {
		return sqlb.SQL{}, err
	}
	return staged, nil
}
