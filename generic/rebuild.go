package generic

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// rebuild builds a node's tables again from all that feeds them, as one commit. A flow's own
// error that does not stop the others is left in its task.
func (r *run) rebuild(ctx context.Context, node *pipeline.Node, tasks []*task, reason string) error {
	if err := checkUnprotected(r.env.Graph, node); err != nil {
		return fmt.Errorf("%s, but %w", reason, err)
	}
	feeds, err := r.feedsOf(ctx, node, tasks)
	if err != nil {
		return err
	}
	for _, t := range feeds {
		if slices.Contains(tasks, t) {
			r.begin(t)
		} else {
			defer t.close()
		}
	}
	if err := r.checkLossDownstream(ctx, node); err != nil {
		return err
	}
	return r.transact(ctx, node, feeds, func(a *attempt) error {
		isBuilt, err := a.rebuild(ctx, feeds, reason)
		if isBuilt {
			err = a.checkLoss(ctx, tasks[0], reason)
		}
		if !isBuilt || err != nil {
			a.tx.Discard(ctx) // or each refused try would leave a copy of the table until it is vacuumed
			return err
		}
		return a.commit(ctx, lake.FullRefresh)
	})
}

// feedsOf adds to some tasks the streams that are switched off, or were not asked for: they have their share in the table too.
func (r *run) feedsOf(ctx context.Context, node *pipeline.Node, tasks []*task) (feeds []*task, err error) {
	head, err := r.env.Head(ctx, node)
	if err != nil {
		return nil, err
	}
	for _, f := range node.Flows {
		hasRows := f.HasShareIn(head)
		if i := slices.IndexFunc(tasks, func(t *task) bool { return t.flow == f }); i >= 0 {
			feeds = append(feeds, tasks[i])
		} else if hasRows && len(f.Problems) > 0 {
			return nil, fmt.Errorf("%s cannot be rebuilt without %s, which also feeds it: %w", node, f.Name, joinProblems(f.Problems))
		} else if hasRows {
			feeds = append(feeds, &task{flow: f})
		}
	}
	return feeds, nil
}

// rebuild fills the transaction, and reports whether it is one to commit.
func (a *attempt) rebuild(ctx context.Context, feeds []*task, reason string) (bool, error) {
	before := a.tx.Base()
	if err := a.tx.Reset(ctx); err != nil {
		return false, err
	}
	waiting := false
	for _, t := range feeds {
		t.err, t.partial = nil, false
		err := a.drain(ctx, t, reason)
		switch {
		case isWaiting(err) && before.Flows[t.flow.ID()].Totals.Read == 0:
			t.err, waiting = err, true
		case isWaiting(err):
			return false, fmt.Errorf("%s stays as it is, since it cannot be rebuilt: %s; restore that, "+
				"or to rebuild it without the rows of %s, delete that stream first", t.flow.Node, err.Error(), t.flow.Name)
		case err != nil:
			return false, err
		}
	}
	return len(a.tx.Flows) > 0 || !waiting && before.Batch > 0, nil
}

// drain adds all of a flow's batches to the transaction.
func (a *attempt) drain(ctx context.Context, t *task, reason string) error {
	for more := true; more; {
		batch, err := a.step(ctx, t)
		if err != nil {
			return err
		}
		a.reports[t].Technique, a.reports[t].Reason = flow.Full, reason
		t.err = errors.Join(append(batch.Unreadable, t.err)...)
		more, t.partial = batch.More, t.err != nil
		if batch.CommitNow {
			if err := a.commit(ctx, lake.FullRefresh); err != nil {
				return err
			}
		}
	}
	return nil
}
