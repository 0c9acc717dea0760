package workspace

import "ingest/internal/pipeline/flow"

// ClearLeftovers deletes the rows that dead runs have left on this machine, and its copies of a bucket's files.
func (r *Resources) ClearLeftovers(env *flow.Env) {
	r.spill.ClearLeftovers()
	env.Lake.ClearLeftovers()
}
