package flow

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"ingest/internal/decode"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/sources"
)

var ingestedAt = schema.Field{Name: schema.IngestedAt, Type: schema.Of(schema.Timestamp), Meta: true}

// store writes what the source handed over, if anything, into bronze and its companions.
func (l *load) store(ctx context.Context, b *Batch, decoded *decode.Batch, progress *lake.Progress, redefined bool) error {
	progress.Rescuing = l.stillRescuing(progress.Rescuing)
	if decoded != nil {
		totals := progress.Totals
		result, err := timedFinish(ctx, decoded)
		if err == nil && (len(result.Files) > 0 || result.Rows+result.MalformedRows > 0) {
			err = l.write(ctx, b, result, &totals)
		}
		rescuing := progress.Rescuing
		if err == nil {
			rescuing, err = l.rescuingAfter(ctx, b.Session, rescuing, result)
		}
		skipsDeletes := result.Skipped > 0 && !l.IsChangeLog && len(l.Keys) == 0
		if err == nil && skipsDeletes {
			err = l.refuseLostDeletes(result.Skipped)
		}
		// A file that changed under the engine explains any failure, and spoils any success.
		if verifier, ok := l.source.(sources.Verifier); ok {
			if changed := verifier.Verify(ctx); changed != nil {
				return changed
			}
		}
		if err != nil {
			return err
		}
		progress.Totals, progress.Rescuing = totals, rescuing
		if skipsDeletes {
			progress.SkippedTombstones += result.Skipped
		}
		if result.Memory != nil {
			progress.Memory = result.Memory
		}
	}
	if !redefined && decoded == nil {
		return nil
	}
	bronze, err := b.Tx.Table(ctx, lake.Target)
	if err == nil {
		bronze.Annotate(l.flow.Comment, l.flow.ColumnComments)
	}
	return err
}

func (l *load) write(ctx context.Context, b *Batch, result decode.Result, totals *lake.Counts) error {
	if l.connection.Config.Snapshots && !l.connection.AllowEmpty {
		if err := refuseEmptySnapshots(result.Files); err != nil {
			return err
		}
	}
	// _ingested_at tells batches apart, so it must rise even if the clock does not.
	now := time.Now().Truncate(time.Microsecond)
	if earliest := b.Tx.Base().Time.Add(time.Millisecond); now.Before(earliest) {
		now = earliest
	}
	var replaced []string
	for _, file := range result.Files {
		if file.File.Replaces {
			replaced = append(replaced, file.File.Name)
		}
		if len(file.Guesses) > 0 {
			b.Report.Guesses = append(b.Report.Guesses, describeGuesses(file))
		}
	}
	sieve, err := l.sieve(ctx, b)
	if err != nil {
		return err
	}
	defer sieve.report(&b.Report, &l.warnings)
	landing := landing{batch: b, now: now, replaced: replaced, files: result.Files, totals: totals, sieve: sieve}
	landing.unbounded = len(result.Files) > 0 && result.Files[0].File.IsDump() && l.flow.Dialect() != sqlb.Spark
	copied := restatementIn(result.Files)
	if err := landing.checkHeld(ctx, l.flow, copied != nil); err != nil {
		return err
	}
	if copied != nil {
		return landing.writeDifference(ctx, copied, result, l)
	}
	if err := landing.write(ctx, lake.Target, result.Parts, result.Schema, result.Rows, l); err != nil {
		return err
	}
	wasCut := slices.ContainsFunc(result.Files, func(file decode.FileReport) bool { return len(file.CutMalformed) > 0 })
	if result.MalformedRows > 0 || len(replaced) > 0 || wasCut {
		if err := landing.write(ctx, lake.Malformed, result.Malformed, result.MalformedSchema, result.MalformedRows, nil); err != nil {
			return err
		}
	}
	b.Report.Counts = lake.Counts{
		Read: result.Rows + result.MalformedRows, Written: result.Rows, Quarantined: result.MalformedRows, Rescued: result.Rescued,
	}
	if err := l.leaveOutRetracted(ctx, b, landing); err != nil {
		return err
	}
	if l.connection.Config.Snapshots {
		return landing.listSnapshots(ctx, result.Files)
	}
	return nil
}

// refuseLostDeletes fails a batch that skipped tombstones which a table downstream would take for deletes.
func (l *load) refuseLostDeletes(tombstones int64) error {
	for _, reader := range l.flow.Node.Readers {
		if reader.Merge().IsCDC() {
			return fmt.Errorf("%d tombstones would be skipped, and %s would keep the keys that they delete; "+
				"give this stream the topic's key as cdc_keys, or give that stream the topic as its source", tombstones, reader.Node)
		}
	}
	return nil
}

// checkSkippedDeletes keeps a CDC flow from beginning on a bronze table that lacks its source's deletes.
func (r *refine) checkSkippedDeletes() error {
	load := r.flow.FromLoad()
	if load == nil || !r.Merge.IsCDC() || r.progress.Totals.Read > 0 || r.Consent.AllowLoss {
		return nil
	}
	skipped := r.source.Flows[load.ID()].SkippedTombstones
	if skipped == 0 {
		return nil
	}
	return fmt.Errorf("%s lacks %d tombstones, which were skipped while %s had no cdc_keys, so deleted keys would stay; "+
		"with the topic's key as its cdc_keys, run: ingest sync --full-refresh --reread %[3]s. To keep those keys, "+
		"run: ingest sync --full-refresh --allow-loss %s", r.flow.From, skipped, load.Name, r.flow.Name)
}

func describeGuesses(file decode.FileReport) string {
	var guesses []string
	for _, name := range slices.Sorted(maps.Keys(file.Guesses)) {
		guesses = append(guesses, fmt.Sprintf("%s=%q", name, file.Guesses[name]))
	}
	return file.File.Name + ": " + strings.Join(guesses, " ")
}

// landing writes one batch into the tables of bronze.
type landing struct {
	batch    *Batch
	now      time.Time
	files    []decode.FileReport
	replaced []string
	// unbounded is set for rows that the source landed itself.
	unbounded bool
	// totals are the flow's, from which replaced rows are taken off.
	totals *lake.Counts
	sieve  *sieve
}

// withIngestedAt puts _ingested_at before _rescued_data, or last.
func withIngestedAt(columns schema.Schema) schema.Schema {
	at := columns.Index(schema.RescuedData)
	if at < 0 {
		at = len(columns)
	}
	return slices.Insert(slices.Clone(columns), at, ingestedAt)
}

// write appends parts to one table. For bronze itself, target gives its layout.
func (l landing) write(ctx context.Context, role lake.Role, parts []engine.Part, columns schema.Schema, rows int64, target *load) error {
	session := l.batch.Session
	table, err := l.batch.Tx.Table(ctx, role)
	if err != nil {
		return err
	}
	in, layout := lake.Incoming{Columns: withIngestedAt(columns), Exact: true}, lake.Layout{Ordered: true}
	if target != nil {
		in.PartitionBy, layout.ClusterBy = target.flow.PartitionBy, target.flow.ClusterBy
	}
	if target != nil || rows > 0 {
		changes, err := table.Evolve(ctx, session, in)
		l.batch.Report.SchemaChanges = append(l.batch.Report.SchemaChanges, changes...)
		if err != nil {
			return err
		}
	}
	if err := l.retractCut(ctx, role, table, columns); err != nil {
		return err
	}
	if len(l.replaced) > 0 {
		deleted, err := table.DeleteWhere(ctx, session, sqlb.OneOf(schema.SourceFile, l.replaced...))
		if err != nil {
			return err
		}
		l.discount(role, deleted)
	}
	if rows == 0 {
		return nil
	}
	written, err := l.appendParts(ctx, role, table, parts, columns, layout)
	if err != nil {
		return err
	}
	if written != rows {
		return fmt.Errorf("the source has %d records but the engine read %d, so nothing was committed; "+
			"if no file changed meanwhile, this is a fault in ingest", rows, written)
	}
	return nil
}

// appendParts returns how many records the engine read. Each run's files are stored while the engine writes the next.
func (l landing) appendParts(
	ctx context.Context, role lake.Role, table *lake.Draft, parts []engine.Part, columns schema.Schema, layout lake.Layout,
) (read int64, err error) {
	session := l.batch.Session
	var stored int64
	var storing errgroup.Group
	storing.SetLimit(1) // files are named in the order in which they are stored
	defer func() { err = cmp.Or(storing.Wait(), err); read += stored }()
	isRegrouped := len(table.PartitionBy)+len(layout.ClusterBy) > 0 // more writes would scatter what belongs together
	runs := l.runs(parts, isRegrouped)
	for _, run := range runs {
		query, err := session.Read(ctx, run, columns)
		if err != nil {
			return 0, err
		}
		others, err := l.sieve.sift(ctx, role, query, columns)
		if err != nil {
			return 0, err
		}
		l.sieve.caught[role], read = l.sieve.caught[role]+others.caught, read+others.caught
		query = sqlb.Extend(others.rows, sqlb.As(sqlb.Time(l.now), schema.IngestedAt))
		layout.From = run
		add, err := table.Prepare(ctx, session, query, append(slices.Clone(others.columns), ingestedAt), layout)
		if err != nil {
			return 0, err
		}
		store := func() error {
			files, err := add()
			stored += lake.RowsIn(files)
			return err
		}
		if len(runs) > 1 && !table.HasPlaces() && len(l.sieve.subjects) == 0 { // else the next run looks at the table
			storing.Go(store)
		} else if err := store(); err != nil {
			return 0, err
		}
	}
	return read, nil
}

// discount takes rows that have left a table off the flow's totals.
func (l landing) discount(role lake.Role, rows int64) {
	l.totals.Read -= rows
	if role == lake.Target {
		l.totals.Written -= rows
	} else {
		l.totals.Quarantined -= rows
	}
}

// retractCut takes back what was loaded of the records that grown files have now completed.
func (l landing) retractCut(ctx context.Context, role lake.Role, table *lake.Draft, columns schema.Schema) error {
	for _, file := range l.files {
		parts, compared := file.Cut, append(columns.Data().Names(), schema.SourceFile)
		if role == lake.Malformed {
			parts, compared = file.CutMalformed, []string{schema.Raw}
		}
		if len(parts) == 0 {
			continue
		}
		cut, err := l.batch.Session.Read(ctx, parts, columns)
		if err != nil {
			return err
		}
		found, err := table.Retract(ctx, l.batch.Session, cut, compared, sqlb.OneOf(schema.SourceFile, file.File.Name))
		if err != nil {
			return err
		}
		l.discount(role, found)
		var loaded int64
		for _, part := range parts {
			loaded += part.Rows
		}
		if found != loaded && l.batch.Tx.Retractions == 0 && len(l.sieve.subjects) == 0 { // either may have taken it first
			return fmt.Errorf("the last record of %s was cut when it was loaded, and bronze no longer has it as it reads now, "+
				"so it cannot be corrected; put back the options that it was read with, or run sync --full-refresh --reread", file.File.Name)
		}
	}
	return nil
}

// runs splits a batch into writes. One that has no bound, such as a database's first copy, goes two parts for each core at a time.
func (l landing) runs(parts []engine.Part, isRegrouped bool) [][]engine.Part {
	cores := runtime.GOMAXPROCS(0)
	if l.unbounded {
		return slices.Collect(slices.Chunk(parts, 2*cores))
	}
	if _, isLocal := l.batch.Session.Session.(engine.Bounded); !isLocal {
		return [][]engine.Part{parts}
	}
	return engine.Runs(parts, cores, !isRegrouped)
}
