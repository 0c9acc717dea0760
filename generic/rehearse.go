package generic

import (
	"context"

	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// Rehearse runs some flows as a sync does, in a lake that is the caller's alone: it takes no lock, and leaves no record.
// It returns the outcome of each. It is for ingest's own commands: its types are internal, and no part of the API.
func (w *Workspace) Rehearse(ctx context.Context, env *flow.Env, flows []*pipeline.Flow, onNotice func(Notice)) []Flow {
	r := &run{limits: newLimits(), selection: selection{flows: flows}, env: env, writer: w.Unrecorded(env)}
	r.options.OnNotice = onNotice
	r.execute(ctx, w, func() {})
	outcomes := make([]Flow, len(flows))
	for i, f := range flows {
		outcomes[i] = r.outcome(r.tasks[f])
	}
	return outcomes
}
