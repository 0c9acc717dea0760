package workspace

import (
	"ingest/internal/lake"
	"ingest/internal/pipeline/flow"
)

// ClearLeftovers deletes the rows that dead runs have left on this machine, and its copies of a bucket's files.
func (r *Resources) ClearLeftovers(env *flow.Env) {
	r.spill.ClearLeftovers()
	env.Lake.ClearLeftovers()
	lake.SweepTemp("")
	if shared, _ := r.SharedFolder(env.Graph.Metadata.Settings.SparkShared); shared != "" { // an error would have kept the lake from opening
		lake.SweepTemp(shared)
	}
}
