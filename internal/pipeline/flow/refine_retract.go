package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// A flow follows a retraction by judging the retracted rows again, and deleting what comes of them by its values.
// So no row needs an id, and a stream that never sees a retraction pays nothing. Where that may
// not give what the rows once gave, the error is a cdc.Inexact, and the table is rebuilt.

// soleDefinitionKey has the flow's judgement in Progress.Shape for as long as it has judged all the rows.
const soleDefinitionKey = "sole definition"

// judgement stands for the part of a flow's definition that decides what becomes of a row.
func judgement(f *pipeline.Flow) string {
	spec := f.Rules()
	text := fmt.Sprintf("%q %q %q", f.Expressions(), spec.Expectations, f.Engine)
	for _, query := range f.Queries() {
		text += query.Text()
	}
	return fmt.Sprintf("%016x", xxh3.HashString(text))
}

func (r *refine) hasSoleDefinition() bool {
	return r.progress.Totals.Read == 0 || r.progress.Shape[soleDefinitionKey] == judgement(r.flow)
}

// isRepeatable reports whether each row that the flow has read would pass or fail now as it did then.
func (r *refine) isRepeatable() bool {
	_, isSameFate := r.set.VolatileColumns()
	return isSameFate && r.hasSoleDefinition() && r.flow.FollowsSource() && len(storedInputs(r.flow)) == 1
}

// followRetractions undoes what the flow made of retracted rows. It leaves in the changes only rows that are new and still stand.
func (r *refine) followRetractions(ctx context.Context, changes, malformed *lake.Changes) error {
	table := changes.Table
	if r.OnChange == pipeline.ReadChanges { // to a log of changes, a retraction is one more
		changes = &lake.Changes{}
	}
	retracts := isRetraction(r.flow, r.progress, r.source, slices.Concat(changes.Steps, malformed.Steps, r.listed.Steps))
	if !retracts && len(r.joined) == 0 {
		return nil
	}
	var went [3]*lake.Changes
	for i, all := range []*lake.Changes{changes, malformed, r.listed} {
		if went[i] = (&lake.Changes{}); all.Empty() || !retracts {
			continue
		}
		gone, came, err := all.Net(ctx, r.Session, r.OnChange == pipeline.SkipChanges)
		if err != nil {
			return err
		}
		went[i], *all = gone, *came
	}
	w := &withdrawal{refine: r, rows: went[0], malformed: went[1], snapshots: went[2], table: table}
	err := w.run(ctx, changes)
	if cause, isInexact := errors.AsType[cdc.Inexact](err); isInexact {
		return Rebuild{fmt.Sprintf("records of %s were taken back, and %s", r.flow.From, cause)}
	}
	r.progress.Withdrawn.Add(w.counts)
	if w.counts.Read > 0 && owes(r.progress, r.source) && r.Report.Reason == "" {
		r.Report.Reason = fmt.Sprintf("retracted records removed: %d", w.counts.Read)
	}
	return err
}

// withdrawal takes what a flow made of some rows out of its tables.
type withdrawal struct {
	*refine
	// rows, malformed and snapshots are what went from the source's tables, and table is its main one.
	rows, malformed, snapshots *lake.Changes
	table                      *lake.Table
	counts                     lake.Counts
	// inQuarantine is how many rows were found there. isSplit is set if equal ones were not.
	inQuarantine int64
	isSplit      bool
}

// run is given the source's rows that the flow has yet to read.
func (w *withdrawal) run(ctx context.Context, unread *lake.Changes) error {
	w.counts.Read = w.malformed.Rows()
	if !w.malformed.Empty() {
		records, err := w.malformed.Unordered(ctx, w.Session)
		if err != nil {
			return err
		}
		if _, err := w.fromQuarantine(ctx, records, w.malformed.Table.Schema, w.malformed.Table.Schema); err != nil {
			return err
		}
		w.inQuarantine, w.isSplit = 0, false
	}
	if Joins(w.flow) {
		return w.fromJoin(ctx, unread)
	}
	return w.byValue(ctx)
}

// byValue judges the rows again, and takes out what comes of them.
func (w *withdrawal) byValue(ctx context.Context) error {
	if w.rows.Empty() && (!w.Merge.FromSnapshots || w.malformed.Empty() && w.snapshots.Empty()) {
		return nil
	}
	w.rows.Table = w.table
	in, err := w.input(ctx, w.rows, 1)
	if err != nil {
		return err
	}
	if err := w.checkCarriedValues(ctx, in); err != nil {
		return err
	}
	others, err := w.fromQuarantine(ctx, in.Rows, in.Columns, rules.RejectedColumns(in.Columns))
	if err != nil {
		return err
	}
	if !w.Merge.FromSnapshots { // where a rejected row has kept its key from being deleted
		in.Rows = others
	}
	return w.fromTarget(ctx, in)
}

// fromQuarantine retracts the rows that are there, whatever today's rules would say of them, and selects the others.
// One that was discarded is among those. kept are the rows' columns under their names in the quarantine.
func (w *withdrawal) fromQuarantine(ctx context.Context, rows sqlb.SQL, columns, kept schema.Schema) (sqlb.SQL, error) {
	if w.Tx.Base().Tables[lake.Rejected].Rows == 0 {
		return rows, nil
	}
	table, err := w.Tx.Table(ctx, lake.Rejected)
	if err != nil {
		return rows, err
	}
	// The quarantine's columns may have other names and wider types, so each row gets its values in those beside its own.
	var compared schema.Schema
	var asStored, theirs []sqlb.SQL
	var ofReading []string
	for i, column := range columns {
		if stored, ok := table.Schema.Find(kept[i].Name); ok {
			stored.Name = fmt.Sprint(schema.HelperPrefix, "rejected", i)
			compared, theirs = append(compared, stored), append(theirs, sqlb.As(sqlb.Ident(kept[i].Name), stored.Name))
			asStored = append(asStored, sqlb.As(sqlb.Convert(sqlb.Ident(column.Name), column.Type, stored.Type), stored.Name))
			if column.Meta && readingColumns.Has(column.Name) {
				ofReading = append(ofReading, stored.Name)
			}
		}
	}
	rejected, err := table.QueryFiles(ctx, w.Session, table.Files(), lake.Read{Hidden: true, AnyOrder: true})
	if err != nil {
		return rows, err
	}
	rejected, sought := sqlb.Select(sqlb.Where(rejected, w.isMine()), theirs...), sqlb.Extend(rows, asStored...)
	if len(ofReading) > 0 { // it is read several times, and little of it came with these rows
		readings := sqlb.Select(sought, sqlb.F("DISTINCT $1", sqlb.Idents(ofReading...)))
		if rejected, err = w.Session.Stage(ctx, sqlb.Matching(rejected, readings, ofReading)); err != nil {
			return rows, err
		}
	}
	found, err := table.FindCopies(ctx, w.Session, lake.Copies{
		Rows: sqlb.Matching(sought, rejected, compared.Names()), Columns: compared, Among: w.isMine(), Computed: sqlb.List(theirs...),
	})
	if err != nil || found.Count == 0 {
		return rows, err
	}
	w.counts.Quarantined, w.inQuarantine, w.isSplit = w.counts.Quarantined+found.Count, found.Count, found.Count < found.Sought
	others := sqlb.Lacking(sought, rejected, compared.Names())
	return sqlb.Select(others, sqlb.Idents(append(columns.Names(), Arrival.Name)...)), table.RetractFound(ctx, w.Session, found)
}

// checkCarriedValues refuses events whose large values others of their key may have taken over: see FillUnchanged.
func (w *withdrawal) checkCarriedValues(ctx context.Context, in rules.Input) error {
	keys := historyKeys(ctx, w.env, w.flow, in.Columns)
	if keys == nil {
		return nil
	}
	bronze, _, err := w.env.rowsOf(ctx, w.Session, w.flow.From)
	if err != nil {
		return err
	}
	partial := func(events sqlb.SQL) sqlb.SQL {
		return sqlb.Select(sqlb.Where(events, sqlb.F("$1 IS NOT NULL", leftOut)), leftOut)
	}
	count, err := engine.Count(ctx, w.Session, sqlb.UnionAll(partial(in.Rows), partial(sqlb.Matching(bronze, in.Rows, keys))))
	if count > 0 {
		return cdc.Inexact("other events of their keys left values out")
	}
	return err
}

// judgeAgain is judge for rows that the flow has read before. It reports nothing.
func (w *withdrawal) judgeAgain(ctx context.Context, in rules.Input) (*rules.Verdict, error) {
	if isTraced(w.flow) {
		in = withTrace(in)
	}
	in, err := w.describeEvents(ctx, in)
	if err != nil {
		return nil, err
	}
	return w.set.Judge(ctx, w.Session, in)
}

// fromTarget retracts what became of the rows that are not in the quarantine.
func (w *withdrawal) fromTarget(ctx context.Context, in rules.Input) error {
	verdict, err := w.judgeAgain(ctx, in)
	if err != nil {
		return err
	}
	read, accounted := verdict.Read, verdict.Written+w.inQuarantine
	if !w.Merge.FromSnapshots {
		read += w.inQuarantine
	}
	w.counts.Read += read
	// If rows may have fared otherwise then, each must have left something to find.
	isInDoubt := !w.isRepeatable() && accounted < max(read, w.rows.Rows())
	if verdict.Failure != nil || isInDoubt || w.isSplit {
		return cdc.Inexact("the stream may not judge them now as it did then") // such rows cannot be found again
	}
	batch := w.batchOf(verdict)
	firsts, err := w.firstsLeft(ctx, batch, verdict)
	if err != nil {
		return err
	}
	if w.Merge.IsCDC() {
		return w.fromEvents(ctx, batch, verdict, firsts)
	}
	if verdict.Written == 0 {
		return nil
	}
	return w.fromRows(ctx, batch, verdict, firsts)
}

// firstsLeft selects, for each of the dedupe_keys of some rows, the first row that the source still has.
// It is zero if the table has never had a duplicate.
func (w *withdrawal) firstsLeft(ctx context.Context, batch cdc.Batch, verdict *rules.Verdict) (sqlb.SQL, error) {
	var filtered int64
	for _, progress := range w.Tx.Flows {
		filtered += progress.Totals.Filtered
	}
	switch {
	case len(w.Merge.DedupeKeys) == 0 || filtered == 0 || verdict.Written == 0:
		return sqlb.SQL{}, nil
	case len(w.Tx.Flows) > 1:
		return sqlb.SQL{}, cdc.Inexact("a duplicate from another stream may take their place")
	case !w.isRepeatable():
		return sqlb.SQL{}, cdc.Inexact("the stream may not judge their duplicates now as it did then")
	}
	whole, err := w.source.Since(ctx, w.flow.From.Role, lake.Bookmark{}, 0)
	if err != nil {
		return sqlb.SQL{}, err
	}
	if whole.RowsOutOfOrder(false) > 0 {
		return sqlb.SQL{}, cdc.Inexact("it is not known which of their duplicates came first")
	}
	in, err := w.input(ctx, whole, 1)
	if err == nil {
		verdict, err = w.judgeAgain(ctx, in)
	}
	if err != nil {
		return sqlb.SQL{}, err
	}
	return w.Session.Stage(ctx, batch.FirstsOf(verdict.Passed))
}

func (w *withdrawal) fromEvents(ctx context.Context, batch cdc.Batch, verdict *rules.Verdict, firsts sqlb.SQL) (err error) {
	retraction := cdc.Retraction{Batch: batch, Firsts: firsts, HasExpired: w.source.Expired[w.flow.From.Role].Rows > 0}
	retraction.Volatile, _ = w.set.VolatileColumns()
	if w.Merge.FromSnapshots {
		if err := w.describeWithdrawn(ctx, &retraction, verdict); err != nil {
			return err
		}
	}
	w.counts.Written += verdict.Written
	return cdc.Retract(ctx, w.Session, w.Tx, retraction)
}

// describeWithdrawn is describeSnapshots for a retraction.
func (w *withdrawal) describeWithdrawn(ctx context.Context, retraction *cdc.Retraction, verdict *rules.Verdict) error {
	files, err := w.snapshotFiles(ctx)
	if err != nil {
		return err
	}
	gone, unread := sqlb.Empty(snapshotColumns), sqlb.Empty(snapshotColumns)
	for rows, changes := range map[*sqlb.SQL]*lake.Changes{&gone: w.snapshots, &unread: w.listed} {
		if !changes.Empty() {
			if *rows, err = changes.Unordered(ctx, w.Session); err != nil {
				return err
			}
		}
	}
	known, id := sqlb.UnionAll(files, gone), []string{cdc.SnapshotID}
	staying := sqlb.Lacking(files, unread, []string{schema.SourceFile, schema.IngestedAt})
	retraction.Rows, retraction.Snapshots = labelled(retraction.Rows, known), &cdc.Snapshots{Withheld: labelled(verdict.Withheld, known)}
	retraction.Withdrawn, err = w.Session.Stage(ctx,
		sqlb.Select(sqlb.Lacking(labelled(gone, known), labelled(staying, known), id), sqlb.Idents(id...)))
	return err
}

// fromRows retracts rows from a table that only grows. The duplicates that they displaced come in.
func (w *withdrawal) fromRows(ctx context.Context, batch cdc.Batch, verdict *rules.Verdict, firsts sqlb.SQL) error {
	target, err := w.Tx.Table(ctx, lake.Target)
	if err != nil {
		return err
	}
	volatile, _ := w.set.VolatileColumns()
	columns, copies := slices.Concat(verdict.Columns, verdict.Meta), lake.Copies{NeedsTwins: isOrderRead(w.flow.Node)}
	if isTraced(w.flow) {
		columns, copies.Among = slices.Concat(columns, trace), w.isMine()
	}
	copies.Columns = slices.Concat(target.Schema, target.Hidden).Where(func(f schema.Field) bool {
		isGiven := verdict.Columns.Has(f.Name) || target.Hidden.Has(f.Name) && columns.Has(f.Name)
		return isGiven && !slices.Contains(volatile, f.Name)
	})
	if len(copies.Columns) == 0 {
		return cdc.Inexact("no column tells their rows from others")
	}
	copies.Rows = sqlb.Conform(verdict.Passed, columns, copies.Columns)
	if !firsts.IsZero() { // a row that equals its key's first was a duplicate, or comes to the same
		copies.Rows = sqlb.Lacking(copies.Rows, sqlb.Conform(firsts, columns, copies.Columns), copies.Columns.Names())
		if copies.Among, err = w.unexpired(ctx, target); err != nil {
			return err
		}
	}
	found, err := target.FindCopies(ctx, w.Session, copies)
	var rivals int64
	if err == nil && !firsts.IsZero() {
		rivals, err = engine.Count(ctx, w.Session, firsts)
	}
	switch {
	case err != nil:
		return err
	case found.Count < verdict.Written && firsts.IsZero():
		return cdc.Inexact("their rows are not stored as the stream would make them now")
	case copies.NeedsTwins && (found.HasTwins || rivals > 0):
		return cdc.Inexact("the order of its rows matters further on, and equal ones or duplicates leave that in doubt")
	}
	before := target.Rows()
	if err = target.RetractFound(ctx, w.Session, found); err == nil && found.Count > 0 && rivals > 0 {
		batch.Rows, batch.Order = firsts, cdc.Order{Shuffled: true}
		_, err = cdc.Apply(ctx, w.Session, w.Tx, batch)
	}
	w.counts.Written += before - target.Rows()
	return err
}

// unexpired is the condition for a deduplicated row whose record the source still had. Any other only equals a retracted duplicate.
func (w *withdrawal) unexpired(ctx context.Context, target *lake.Draft) (sqlb.SQL, error) {
	expired, arrived := w.source.Expired[w.flow.From.Role], sqlb.Ident(cdc.Trace[1].Name)
	if expired.Rows == 0 {
		return sqlb.SQL{}, nil
	}
	if !target.Hidden.Has(cdc.Trace[1].Name) {
		return sqlb.SQL{}, cdc.ErrExpiredFirst
	}
	undated, err := target.Find(ctx, w.Session, sqlb.F("$1 IS NULL", arrived))
	if err == nil && undated.Count > 0 {
		err = cdc.ErrExpiredFirst
	}
	return sqlb.F("$1 >= $2", arrived, sqlb.Time(expired.Before)), err
}
