package flow

import (
	"context"

	"ingest/internal/engine/sqlb"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// quarantineLate sets aside the events that came after those around them had expired.
func (r *refine) quarantineLate(ctx context.Context, verdict *rules.Verdict, late cdc.Late) error {
	if late.Count == 0 {
		return nil
	}
	r.Report.Quarantined += late.Count
	r.Report.Add(Report{Reasons: map[string]int64{rules.TooLate: late.Count}})
	r.Report.Written -= late.Count - late.Left
	r.Report.Filtered -= late.Left
	rows := verdict.RejectAll(rules.TooLate, "a later event of its key has expired under retain.events; a full refresh puts it in its place")
	return r.quarantine(ctx, sqlb.Matching(rows, late.Rows, []string{Arrival.Name}), verdict.RejectedColumns, late.Count)
}
