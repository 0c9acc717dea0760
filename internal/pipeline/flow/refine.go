package flow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// batchRows bounds a batch of a backlog. One commit upstream is never split.
const batchRows = 8_000_000

// Arrival numbers the rows that reach a table, over all its flows and batches.
var Arrival = schema.Field{Name: cdc.Arrival, Type: schema.Of(schema.Int64)}

// refine is one batch of a flow that takes a table's new rows through rules into another table.
type refine struct {
	*pipeline.Refine
	*Batch
	env  *Env
	flow *pipeline.Flow
	set  *rules.Set

	// source is the head that the batch reads, and progress the flow's, with its bookmarks moved past what has been read.
	// changes, malformed and listed are what is new in the source's tables. A replay has none of these.
	source                     *lake.Head
	progress                   lake.Progress
	changes, malformed, listed *lake.Changes

	// joined are the tables that the flow looks values up in, and whose retractions it has yet to follow.
	joined []pipeline.Table

	// columns lists those of the rows that were judged.
	columns string
	// turns is set while a shared table is rebuilt.
	turns *interleaving
}

func newRefine(env *Env, f *pipeline.Flow, b *Batch) *refine {
	return &refine{Refine: f.Refine, Batch: b, env: env, flow: f}
}

func (r *refine) step(ctx context.Context) (err error) {
	f := r.flow
	r.Report.Technique = r.technique()
	if f.Unresolved != nil {
		return f.Unresolved
	}
	shape := f.Shape()
	if err := f.CheckShape(r.Tx, shape); err != nil {
		return err
	}
	if r.source, err = r.env.Head(ctx, f.From.Node); err != nil {
		return err
	}
	stored := r.Tx.Flows[f.ID()]
	r.progress, r.columns = stored, stored.Shape[pipeline.ColumnsKey]
	r.progress.Inputs = map[string]lake.Bookmark{}
	maps.Copy(r.progress.Inputs, stored.Inputs)
	if r.joined, err = r.owedJoins(ctx); err != nil {
		return err
	}
	if done, err := r.upToDate(shape); done || err != nil {
		return err
	}
	if r.set, err = r.env.parseRules(ctx, f); err != nil {
		return err
	}
	if !r.source.Has(f.From.Role) {
		return Waiting{f.From.String()}
	}
	if err := r.checkSkippedDeletes(); err != nil {
		return err
	}
	if err := r.checkNewFeed(ctx); err != nil {
		return err
	}
	if r.turns, err = r.planTurns(ctx); err != nil {
		return err
	}
	if r.hasSoleDefinition() {
		shape[soleDefinitionKey] = judgement(f)
	}
	if err := r.take(ctx); err != nil {
		return err
	}
	if r.columns != "" {
		shape[pipeline.ColumnsKey] = r.columns
	}
	r.progress.Shape, r.progress.Done = shape, r.runsOnce() && !r.More
	r.record(r.progress, r.Report.Counts)
	return nil
}

// record stores the flow's progress, with what the batch did added to its totals.
func (r *refine) record(progress lake.Progress, counts lake.Counts) {
	progress.Totals.Add(counts)
	if counts.Written > 0 {
		progress.LastPassed = time.Now().UTC()
	}
	if isTraced(r.flow) {
		progress.Traced += counts.Written
	}
	r.Tx.Flows[r.flow.ID()] = progress
}

func (r *refine) technique() string {
	switch {
	case !r.Merge.IsCDC():
		return Append
	case r.Merge.History:
		return "scd2"
	}
	return "scd1"
}

// runsOnce leaves `once` to the load flow of a stream that has one, which may need several runs to finish.
func (r *refine) runsOnce() bool {
	upstream := r.flow.From.Node.Flows[0]
	return r.flow.Once && (upstream.Load == nil || upstream.Step != r.flow.Step)
}

// inputs are the source's tables that the flow follows.
func (r *refine) inputs() []lake.Role {
	roles := []lake.Role{r.flow.From.Role}
	if r.flow.FromLoad() != nil && r.flow.SQL == "" {
		roles = append(roles, lake.Malformed)
	}
	if r.Merge.FromSnapshots {
		roles = append(roles, lake.Snapshots)
	}
	return roles
}

func (r *refine) upToDate(shape pipeline.Shape) (bool, error) {
	isRebuilt := r.source.Rebuilt(r.bookmark(r.flow.From.Role))
	switch {
	case r.progress.Done && r.flow.Once:
		return true, nil
	case isRebuilt && r.source.Batch == 0:
		return false, sourceGone(r.flow)
	case isRebuilt: // the rebuild is refused if the table proves to hold rows that its source no longer does
		return false, Rebuild{r.flow.From.String() + " was rebuilt"}
	}
	hasChanged := slices.ContainsFunc(r.inputs(), func(role lake.Role) bool { return r.source.Changed(role, r.bookmark(role)) })
	return !hasChanged && len(r.joined) == 0 && r.progress.Shape[pipeline.DefinitionKey] == shape[pipeline.DefinitionKey], nil
}

func (r *refine) bookmark(role lake.Role) lake.Bookmark {
	return r.progress.Inputs[r.source.InputKey(role)]
}

// advance returns the changes to one of the source's tables, and moves the flow's bookmark past them.
func (r *refine) advance(ctx context.Context, role lake.Role, maxRows int64) (*lake.Changes, error) {
	changes, err := changesSince(ctx, r.source, role, r.bookmark(role), maxRows)
	if err == nil && r.source.Has(role) {
		r.progress.Inputs[r.source.InputKey(role)] = changes.Next
	}
	return changes, err
}

func changesSince(ctx context.Context, source *lake.Head, role lake.Role, from lake.Bookmark, maxRows int64) (*lake.Changes, error) {
	changes, err := source.Since(ctx, role, from, maxRows)
	if errors.Is(err, lake.ErrHistoryGone) {
		return nil, fmt.Errorf("%w; rebuild this table with sync --full-refresh", err)
	}
	return changes, err
}

// nextArrival returns the number of the next row to reach the table.
func nextArrival(tx *lake.Tx) int64 {
	next := int64(1)
	for _, progress := range tx.Flows {
		next += progress.Totals.Read
	}
	return next
}

func hasWritten(tx *lake.Tx) bool {
	for _, progress := range tx.Flows {
		if progress.Totals.Written > 0 {
			return true
		}
	}
	return false
}

// take reads the next batch of the source, and judges and stores it.
func (r *refine) take(ctx context.Context) error {
	limit := int64(batchRows)
	if r.Merge.FromSnapshots || len(r.flow.Node.Checks) > 0 || owes(r.progress, r.source) || len(r.joined) > 0 {
		limit = 0 // a snapshot is judged whole, and so is a backlog whose later rows may cure a check or be a retraction
	} else if r.Merge.IsCDC() {
		limit *= 8 // each batch may rewrite every open version, which costs more than spilling one sort
	}
	start := maps.Clone(r.progress.Inputs)
	changes, err := r.advance(ctx, r.flow.From.Role, limit)
	if err != nil {
		return err
	}
	r.More = changes.More
	// Records that could not be parsed come with the last batch, and count towards its max_rejected.
	malformed := &lake.Changes{}
	if slices.Contains(r.inputs(), lake.Malformed) && !r.More {
		if malformed, err = r.advance(ctx, lake.Malformed, 0); err != nil {
			return err
		}
	}
	if r.listed = (&lake.Changes{}); r.Merge.FromSnapshots {
		if r.listed, err = r.advance(ctx, lake.Snapshots, 0); err != nil {
			return err
		}
	}
	if err := r.followRetractions(ctx, changes, malformed); err != nil {
		return err
	}
	hasLostRows := !changes.AppendOnly() || !malformed.AppendOnly()
	if hasLostRows && isTraced(r.flow) && r.progress.Traced == r.progress.Totals.Written {
		r.progress.Inputs = start
		return r.swap(ctx)
	}
	bad, err := r.unparsedIn(ctx, malformed)
	if err != nil {
		return err
	}
	rows, err := r.input(ctx, changes, nextArrival(r.Tx))
	if err != nil {
		return err
	}
	if err := r.checkLateValues(ctx, rows); err != nil {
		return err
	}
	if rows, err = FillUnchanged(ctx, r.env, r.Session, r.flow, rows); err != nil {
		return err
	}
	r.changes, r.malformed = changes, malformed
	var in *rules.Input
	if len(rows.Columns.Data()) > 0 || !changes.Empty() {
		in = &rows
	}
	return r.admit(ctx, in, bad)
}

// admit judges and stores a batch's rows, if it has any, and sets its malformed records aside.
func (r *refine) admit(ctx context.Context, in *rules.Input, bad unparsed) (err error) {
	var verdict *rules.Verdict
	if in != nil {
		in.Rows = r.turns.renumber(r.flow, in.Rows, slices.Concat(in.Columns, in.Carry))
		if verdict, err = r.judge(ctx, *in); err != nil {
			return err
		}
	}
	first := nextArrival(r.Tx) + r.Report.Read
	r.Report.Add(Report{Counts: lake.Counts{Read: bad.count, Quarantined: bad.count}, Reasons: map[string]int64{rules.Malformed: bad.count}})
	if err := r.Rules.CheckShare(r.Report.Counts); err != nil {
		return err
	}
	if verdict != nil {
		err = r.store(ctx, verdict)
	}
	if err != nil || bad.count == 0 {
		return err
	}
	rows, columns, err := bad.rows(first)
	if err != nil {
		return err
	}
	rows, columns = WithMalformedReason(r.turns.renumber(r.flow, rows, columns), columns)
	return r.quarantine(ctx, rows, columns, bad.count)
}

// judge evaluates the rules and adds the outcome to the report. A broken `fail` rule is its error.
func (r *refine) judge(ctx context.Context, in rules.Input) (*rules.Verdict, error) {
	if isTraced(r.flow) {
		in = withTrace(in)
	}
	in, err := r.describeEvents(ctx, in)
	if err != nil {
		return nil, err
	}
	verdict, err := r.set.Judge(ctx, r.Session, in)
	if err == nil {
		r.Report.Add(Report{Counts: verdict.Counts, Rules: verdict.Rules, Reasons: verdict.Reasons})
		r.Report.warn(verdict.Warning)
		err = verdict.Failure
	}
	if err != nil && !hasWritten(r.Tx) && r.set.Premature(ctx, r.Session, in, err) {
		return nil, Waiting{r.flow.From.String()}
	}
	if err == nil && len(verdict.Columns) == 0 {
		return nil, fmt.Errorf("the records of %s have no columns; see ingest query 'FROM %[1]s'", r.flow.From)
	}
	if err != nil {
		return nil, err
	}
	var warning string
	if r.columns, warning, err = checkColumns(ctx, r.flow, r.Tx, verdict); err != nil {
		return nil, err
	}
	r.Report.warn(warning)
	return verdict, r.checkDeletesOrdered(ctx, verdict)
}
