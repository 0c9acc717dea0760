package generic

import (
	"context"
	"slices"

	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

// Follow is for ingest's own commands, and no part of the API. It brings all that reads some tables up to date,
// as part of a run that holds their locks. It reads no source.
func (w *Workspace) Follow(ctx context.Context, env *flow.Env, writer *workspace.Run, changed []*pipeline.Node) []Flow {
	r := &run{limits: newLimits(), options: SyncOptions{Wait: true}, env: env, writer: writer}
	for _, node := range changed {
		r.flows = append(r.flows, node.Readers...)
	}
	r.flows = slices.DeleteFunc(env.Graph.WithDownstream(r.flows), func(f *pipeline.Flow) bool { return !f.IsEnabled() })
	return r.outcomes(ctx, w)
}

// Rehearse runs some flows as a sync does, in a lake that is the caller's alone: it takes no lock, and leaves no record.
// It returns the outcome of each. Like Follow, it is no part of the API.
func (w *Workspace) Rehearse(ctx context.Context, env *flow.Env, flows []*pipeline.Flow, onNotice func(Notice)) []Flow {
	r := &run{limits: newLimits(), selection: selection{flows: flows}, env: env, writer: w.Unrecorded(env)}
	r.options.OnNotice = onNotice
	return r.outcomes(ctx, w)
}

func (r *run) outcomes(ctx context.Context, w *Workspace) (outcomes []Flow) {
	r.execute(ctx, w, func() {})
	for _, f := range r.flows {
		outcomes = append(outcomes, r.outcome(r.tasks[f]))
	}
	return outcomes
}
