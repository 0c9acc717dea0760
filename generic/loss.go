package generic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

// checkLoss refuses a rebuild that would lose rows for good.
func (a *attempt) checkLoss(ctx context.Context, t *task, reason string) error {
	r, node := a.run, t.flow.Node
	rebuilding := flow.Rebuilding{
		Env: r.env, Flow: t.flow, Stepper: t.stepper, Asked: r.rebuilds[node], HistoryChecked: r.trialOf(node).isSafe.Load(),
	}
	err := rebuilding.Check(ctx, a.tx)
	loss, isLoss := errors.AsType[flow.Loss](err)
	switch {
	case isLoss && r.consentFor(t.flow).AllowLoss:
		if a.reports[t] == nil {
			a.reports[t] = &flow.Report{}
		}
		a.reports[t].Warnings = append(a.reports[t].Warnings, fmt.Sprintf("%s gave up %s; until it is vacuumed, the old table is version %d",
			node, loss.What, a.tx.Base().Tables[lake.Target].Version))
		return nil
	case isLoss && !r.rebuilds[node]:
		return fmt.Errorf("%s, but %w", reason, err)
	}
	return err
}

// trial is what a trial rebuild has shown of a table that keeps a history.
type trial struct {
	once   sync.Once
	loss   error
	isSafe atomic.Bool
}

func (r *run) trialOf(node *pipeline.Node) *trial {
	found, _ := r.trials.LoadOrStore(node, &trial{})
	return found.(*trial)
}

// checkLossDownstream refuses a full refresh of a node if a history downstream would be lost with it.
// That table's own turn would come too late: it cannot go on from a source that was rebuilt.
func (r *run) checkLossDownstream(ctx context.Context, node *pipeline.Node) error {
	if !r.rebuilds[node] || r.options.AllowLoss {
		return nil
	}
	for _, f := range r.env.Graph.WithDownstream(node.Flows) {
		if f.Node == node || f.Kind != templates.Refine || !r.rebuilds[f.Node] || !f.KeepsHistory() {
			continue
		}
		tried := r.trialOf(f.Node)
		tried.once.Do(func() {
			tried.loss = r.tryRebuild(ctx, f)
			tried.isSafe.Store(tried.loss == nil)
		})
		// A trial may fail for want of a column that its source has yet to gain. Then the table is checked in its turn.
		if loss, isLoss := errors.AsType[flow.Loss](tried.loss); isLoss {
			return fmt.Errorf("%s stays as it is, since %s would be rebuilt with it and lose %s; to give that up, add --allow-loss",
				node, f.Node, loss.What)
		}
	}
	return nil
}

// tryRebuild rebuilds a table from its sources as they are, to compare the two, and commits nothing.
func (r *run) tryRebuild(ctx context.Context, f *pipeline.Flow) error {
	rebuilding := flow.Rebuilding{Env: r.env, Flow: f, Asked: true}
	head, err := r.env.Head(ctx, f.Node)
	if err != nil {
		return err
	}
	cause := rebuilding.HistoryDoubt(head)
	if cause == "" {
		return nil
	}
	feeds, err := r.feedsOf(ctx, f.Node, nil)
	if err != nil {
		return err
	}
	for _, t := range feeds {
		defer t.close()
	}
	return r.transact(ctx, f.Node, feeds, func(a *attempt) error {
		defer clear(a.failed) // what it has to say, it says in its turn
		if _, err := a.rebuild(ctx, feeds, ""); err != nil {
			return err
		}
		return rebuilding.Compare(ctx, a.tx, cause)
	})
}
