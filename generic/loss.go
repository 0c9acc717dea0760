package generic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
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

// trial is what a trial rebuild has shown of a table or a sink downstream.
type trial struct {
	once   sync.Once
	loss   error
	isSafe atomic.Bool
}

func (r *run) trialOf(node *pipeline.Node) *trial {
	found, _ := r.trials.LoadOrStore(node, &trial{})
	return found.(*trial)
}

// checkLossDownstream refuses a full refresh of a node if a table or a sink that is rebuilt with it would lose rows.
// Its own turn would come too late: a table cannot go on from a source that was rebuilt.
func (r *run) checkLossDownstream(ctx context.Context, node *pipeline.Node) error {
	if !r.rebuilds[node] || r.options.AllowLoss {
		return nil
	}
	for _, f := range r.env.Graph.WithDownstream(node.Flows) {
		if f.Node == node || f.Refine == nil && f.Deliver == nil || !r.rebuilds[f.Node] || r.busy[f.Node.Name] || len(f.Problems) > 0 {
			continue
		}
		tried := r.trialOf(f.Node)
		tried.once.Do(func() {
			tried.loss = r.tryRebuild(ctx, f)
			tried.isSafe.Store(tried.loss == nil)
		})
		// A trial may fail for want of a column that its source has yet to gain. Then the table is checked in its turn.
		loss, isLoss := errors.AsType[flow.Loss](tried.loss)
		if !isLoss {
			continue
		}
		remedy := "to give that up, add --allow-loss"
		if f.Deliver != nil {
			remedy += fmt.Sprintf("; to send only what changes, name the streams to refresh, without %s", f.Name)
		}
		return fmt.Errorf("%s stays as it is, since %s would be rebuilt with it and lose %s; %s", node, f.Node, loss.What, remedy)
	}
	return nil
}

// tryRebuild rebuilds a table from its sources as they are, to compare the two, and commits nothing.
func (r *run) tryRebuild(ctx context.Context, f *pipeline.Flow) error {
	if f.Deliver != nil {
		return r.tryRestart(ctx, f)
	}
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
		defer a.tx.Discard(ctx)
		if _, err := a.rebuild(ctx, feeds, ""); err != nil {
			return err
		}
		return rebuilding.Compare(ctx, a.tx, cause)
	})
}

// tryRestart takes the first step of a sink's full refresh, which looks at the target and sends nothing.
// A target that is slow to answer must not hold up the tables: it is checked in its turn.
func (r *run) tryRestart(ctx context.Context, f *pipeline.Flow) error {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	t := &task{flow: f}
	defer t.close()
	return r.transact(ctx, f.Node, []*task{t}, func(a *attempt) error {
		defer clear(a.failed)
		if err := a.tx.Reset(ctx); err != nil {
			return err
		}
		_, err := a.step(ctx, t)
		return err
	})
}
