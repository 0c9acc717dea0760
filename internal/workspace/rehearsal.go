package workspace

import (
	"context"

	"ingest/controltable"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
)

// Sealed returns an Env for tests of some metadata. It has no lake yet, and none of the settings.
func (r *Resources) Sealed(ctx context.Context, metadata controltable.Metadata) (*flow.Env, error) {
	metadata.Settings = controltable.Settings{}
	built := pipeline.Builder{Dir: r.config.Dir, Parser: r.parser, Secrets: r.secrets, Sealed: true}.Build(ctx, &metadata)
	return &flow.Env{Dir: r.config.Dir, Graph: built, Parser: r.parser, Secrets: r.secrets, Duck: r.duck}, ctx.Err()
}

// Unrecorded begins a run that leaves nothing in control.db, for a lake that is no part of the workspace.
func (r *Resources) Unrecorded(env *flow.Env) *Run {
	return &Run{Run: &eventlog.Run{}, env: env, memory: &r.memory}
}
