package flow

import (
	"context"

	"ingest/internal/lake"
)

// HasBacklog reports whether a table that a flow follows has changed since the flow's last batch.
func (e *Env) HasBacklog(ctx context.Context, progress lake.Progress) bool {
	for input, bookmark := range progress.Inputs {
		name, role := lake.ParseInputKey(input)
		if table, ok := e.Graph.Find(name.String()); ok && !progress.Done {
			if head, err := e.Head(ctx, table.Node); err == nil && head.Changed(role, bookmark) {
				return true
			}
		}
	}
	return false
}
