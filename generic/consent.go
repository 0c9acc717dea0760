package generic

import (
	"context"
	"slices"

	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// consentFor returns what the user allowed a rebuild to do. That holds only for the tables and sinks that were asked for.
func (r *run) consentFor(f *pipeline.Flow) flow.Consent {
	if !r.rebuilds[f.Node] {
		return flow.Consent{}
	}
	return flow.Consent{AllowLoss: r.options.AllowLoss, TakeOver: r.options.TakeOver}
}

// checkStamp stops a flow whose row may have lost edits with control.db, unless the user accepts that row as it is.
func (r *run) checkStamp(ctx context.Context, f *pipeline.Flow) error {
	if r.options.AcceptDefinition && slices.Contains(r.streams, f.Stream) {
		return nil
	}
	return r.env.CheckStamp(ctx, f)
}
