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
func (w *Workspace) Follow(ctx context.Context, env *flow.Env, writer *workspace.Run, changed []*pipeline.Node) (outcomes []Flow) {
	r := &run{limits: newLimits(), options: SyncOptions{Wait: true}, env: env, writer: writer}
	for _, node := range changed {
		r.flows = append(r.flows, node.Readers...)
	}
	r.flows = slices.DeleteFunc(env.Graph.WithDownstream(r.flows), func(f *pipeline.Flow) bool { return !f.IsEnabled() })
	r.execute(ctx, w, func() {})
	for _, f := range r.flows {
		outcomes = append(outcomes, r.outcome(r.tasks[f]))
	}
	return outcomes
}
