package flow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
)

// A retraction need not change a table's rows to matter downstream: a join may have copied a value that has been overwritten since.
// So each group counts the retractions that have reached it, and each flow notes how many of its inputs' it has followed.

// storedInputs returns the tables that a flow reads, also through named views.
func storedInputs(f *pipeline.Flow) (tables []pipeline.Table) {
	for _, reader := range append([]*pipeline.Flow{f}, f.Views()...) {
		for _, table := range reader.Inputs {
			if table.Node.View() == nil && !slices.Contains(tables, table) {
				tables = append(tables, table)
			}
		}
	}
	return tables
}

// owes reports whether a flow has read a table before a retraction reached it, and has yet to follow that.
func owes(progress lake.Progress, input *lake.Head) bool {
	followed, isKnown := progress.Retractions[input.Name().String()]
	hasRead := progress.Totals.Read > 0 || len(progress.Inputs) > 0
	return hasRead && (isKnown || progress.Retractions == nil) && input.Retractions > followed
}

// isRetraction reports whether a flow is to undo what it made of the rows that its source lost in some commits.
func isRetraction(f *pipeline.Flow, progress lake.Progress, source *lake.Head, steps []lake.Step) bool {
	isOwed, isView := owes(progress, source), f.From.Node.Flows[0].Materialize != nil
	var retracts, changes bool
	for _, step := range steps {
		if len(step.Removed) > 0 {
			// A view does not say which of its changes a retraction caused, nor does a table that can have no change feed.
			is := step.IsRetraction() || isOwed && (isView || len(step.Feed) == 0)
			retracts, changes = retracts || is, changes || step.Foreign || !is && !holdsFiles(f.From)
		}
	}
	return retracts && (!changes || f.OnChange() == pipeline.SkipChanges)
}

// owedBy returns the tables whose retractions a flow with some progress has yet to follow.
func (e *Env) owedBy(ctx context.Context, f *pipeline.Flow, progress lake.Progress) (owed []pipeline.Table, err error) {
	for _, table := range storedInputs(f) {
		head, err := e.Head(ctx, table.Node)
		if err != nil {
			return nil, err
		}
		if owes(progress, head) {
			owed = append(owed, table)
		}
	}
	return owed, nil
}

// noteRetractions records that a flow has caught up with its inputs. It adds no commit to a run in which nothing happened.
func (e *Env) noteRetractions(ctx context.Context, f *pipeline.Flow, b *Batch) error {
	progress, isKnown := b.Tx.Flows[f.ID()]
	if !isKnown || b.More && !b.Tx.IsReset() && progress.Retractions != nil || f.Refine == nil && f.Materialize == nil {
		return nil
	}
	followed, isNews := map[string]int64{}, b.Report.Read > 0 || b.Tx.IsReset()
	joined := map[string]lake.Bookmark{}
	for _, table := range storedInputs(f) {
		head, err := e.Head(ctx, table.Node)
		if err != nil {
			return err
		}
		name := head.Name().String()
		followed[name], isNews = head.Retractions, isNews || head.Retractions != progress.Retractions[name]
		if owes(b.Tx.Base().Flows[f.ID()], head) {
			b.Tx.Retractions = b.Tx.Base().Retractions + 1
		}
		for _, role := range []lake.Role{table.Role, cdc.Events} {
			if f.Refine != nil && table != f.From && head.Has(role) {
				joined[head.InputKey(role)] = head.Bookmark(role)
			}
		}
	}
	if isNews {
		progress.Retractions, progress.Joined = followed, nil
		if len(joined) > 0 {
			progress.Joined = joined
		}
		b.Tx.Flows[f.ID()] = progress
	}
	return nil
}

// owedJoins returns the tables that the flow looks values up in, and that a retraction has reached since.
func (r *refine) owedJoins(ctx context.Context) ([]pipeline.Table, error) {
	if !Joins(r.flow) || r.progress.Done {
		return nil, nil
	}
	owed, err := r.env.owedBy(ctx, r.flow, r.progress)
	return slices.DeleteFunc(owed, func(table pipeline.Table) bool { return table == r.flow.From }), err
}

// joinDoubt says why a rebuild that follows a retraction may give a table's other rows values that they did not have, or is empty.
// An erasure accepts that.
func (r Rebuilding) joinDoubt(ctx context.Context, f *pipeline.Flow, before *lake.Head) (string, error) {
	forgotten, err := r.Env.Lake.Forgotten(ctx)
	if err != nil || len(forgotten.Unfinished) > 0 {
		return "", err
	}
	session, versionAt := r.Env.LocalSession(), before.Clock(ctx, lake.Target)
	defer session.Close()
	for _, joined := range slices.DeleteFunc(storedInputs(f), func(table pipeline.Table) bool { return table == f.From }) {
		last, err := r.Env.lastArrival(ctx, session, joined.Node)
		if err != nil {
			return "", err
		}
		version, err := versionAt(last)
		if err != nil || version != -1 {
			return fmt.Sprintf("%s has had new records since some were made, and all would get its values of today", joined), err
		}
	}
	return "", nil
}

// lastArrival returns when the latest of the records came that a node is made of.
func (e *Env) lastArrival(ctx context.Context, s *lake.Session, node *pipeline.Node) (last time.Time, err error) {
	if node.Load() != nil {
		rows, columns, err := e.rowsOf(ctx, s, node.Target())
		if err != nil || !columns.Has(schema.IngestedAt) {
			return last, err
		}
		row, err := engine.One(ctx, s, sqlb.Select(rows, sqlb.F("epoch_us(max($1))", sqlb.Ident(schema.IngestedAt))))
		if err != nil {
			return last, err
		}
		return time.UnixMicro(row.Int(0)), nil
	}
	for _, f := range node.Flows {
		for _, input := range storedInputs(f) {
			at, err := e.lastArrival(ctx, s, input.Node)
			if err != nil {
				return last, err
			}
			last = slices.MaxFunc([]time.Time{last, at}, time.Time.Compare)
		}
	}
	return last, nil
}
