package flow

import (
	"context"
	"fmt"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// keptVolumes is how many of a flow's last batches say what is usual.
const keptVolumes = 15

// written returns how many of its source's new rows a refine flow let through. A rebuild or a replay has none.
func (g *Gate) written(f *pipeline.Flow) int64 {
	if report := g.Reports[f]; !g.Tx.IsReset() && report.Technique != replayed && report.Read > 0 {
		return report.Written
	}
	return 0
}

// remember adds a batch to the flow's usual ones, in place of any that the transaction has added.
func (g *Gate) remember(f *pipeline.Flow, rows int64) {
	if progress, hasRun := g.Tx.Flows[f.ID()]; hasRun && rows > 0 {
		volumes := append(slices.Clip(g.Tx.Base().Flows[f.ID()].Volumes), rows)
		progress.Volumes = volumes[max(0, len(volumes)-keptVolumes):]
		g.Tx.Flows[f.ID()] = progress
	}
}

// changed returns how many rows a view gains or changes, however it was refreshed. It is 0 if new SQL is the cause.
func (g *Gate) changed(ctx context.Context, s *lake.Session, f *pipeline.Flow) (int64, error) {
	if g.isIdle || g.Tx.IsReset() || f.IsEdited(g.Tx.Base()) && g.Reports[f].Technique == Full {
		return 0, nil
	}
	rows, err := g.target.Incoming(ctx, s)
	if err != nil {
		return 0, err
	}
	return engine.Count(ctx, s, rows)
}

// weigh holds a batch's rows against those of its flow's earlier batches.
func (g *Gate) weigh(ctx context.Context, s *lake.Session, check *pipeline.Check) (_ Finding, err error) {
	f := check.Flow
	rows := g.written(f)
	if f.Materialize != nil {
		if rows, err = g.changed(ctx, s, f); err != nil {
			return Finding{}, err
		}
		g.remember(f, rows)
	}
	earlier := g.Tx.Base().Flows[f.ID()].Volumes
	if rows == 0 || len(earlier) == 0 {
		return Finding{isSkipped: true}, nil
	}
	least, most := check.Bounds()
	usual := median(earlier)
	// A first batch often holds all the past. Until others outvote it, it cannot make a later one look small.
	floor := usual
	if len(earlier) < 3 {
		floor = min(usual, median(earlier[1:]))
	}
	var bound string
	switch {
	case float64(rows) > most*usual:
		bound = fmt.Sprintf("more than %g times the usual %.0f", most, usual)
	case float64(rows) < least*floor:
		bound = fmt.Sprintf("less than %g times the usual %.0f", least, floor)
	default:
		return Finding{}, nil
	}
	return Finding{Summary: fmt.Sprintf("the batch has %s, %s", counted(rows, "row"), bound), Offending: rows}, nil
}

// median is 0 for no numbers.
func median(numbers []int64) float64 {
	sorted, n := slices.Sorted(slices.Values(numbers)), len(numbers)
	if n == 0 {
		return 0
	}
	return float64(sorted[(n-1)/2]+sorted[n/2]) / 2
}
