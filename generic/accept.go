package generic

import (
	"slices"
	"strings"

	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// acceptance is what a request lets through in a job's next run, or nil.
func (r Request) acceptance(j *job) *flow.Acceptance {
	flows := slices.DeleteFunc(slices.Clone(j.flows), func(f *pipeline.Flow) bool {
		return f.Stream != j.stream || !strings.EqualFold(f.Node.String(), r.Table)
	})
	if len(r.Accept) == 0 || len(flows) == 0 {
		return nil
	}
	return &flow.Acceptance{Checks: r.Accept, Flows: flows, By: r.Actor}
}

// accept makes a run of the service let a held batch through. It loads nothing, since nobody has seen what would arrive.
func (r *run) accept(accepted flow.Acceptance) {
	r.accepted, r.options.Accept = accepted, accepted.Checks
	r.flows = slices.DeleteFunc(slices.Clone(r.flows), func(f *pipeline.Flow) bool { return f.Load != nil })
}
