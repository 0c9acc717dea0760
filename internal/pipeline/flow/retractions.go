package flow

import (
	"context"
	"fmt"
	"slices"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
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
	}
	if isNews {
		progress.Retractions = followed
		b.Tx.Flows[f.ID()] = progress
	}
	return nil
}

// checkJoined asks for a rebuild when a retraction has reached a table that the flow looks values up in.
// Which of its rows took a retracted value is not recorded.
func (r *refine) checkJoined(ctx context.Context) error {
	if len(storedInputs(r.flow)) < 2 || r.progress.Done {
		return nil
	}
	owed, err := r.env.owedBy(ctx, r.flow, r.progress)
	for _, table := range owed {
		if table != r.flow.From {
			return Rebuild{fmt.Sprintf("records were retracted from %s, whose values it may have copied", table)}
		}
	}
	return err
}
