package generic

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"ingest/internal/lake"
	"ingest/internal/workspace"
)

// Upkeep may take a share of the time that a run's flows took, or a little if that is more.
const (
	upkeepShare = 4
	leastUpkeep = time.Second
)

// rename carries out renamed_from before any flow looks at the lake.
func (r *run) rename(ctx context.Context, w *Workspace) {
	var done []string
	done, r.unrenamed = w.Rename(ctx, r.env, r.options.Actor, r.options.Wait)
	for _, message := range done {
		r.notify(Notice{Message: message})
	}
}

// keepUp does the upkeep that is due on the run's tables. Its failure is only a warning: the rows are as the flows left them.
func (r *run) keepUp(ctx context.Context, w *Workspace, took time.Duration) {
	groups := slices.DeleteFunc(r.tableNames(), func(name lake.Name) bool { return r.busy[name] })
	// So that a table that always fails, or takes all the time, does not keep the others waiting.
	rand.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	upkeep := workspace.Upkeep{
		Groups: groups, Retain: workspace.UsualRetention, ByStream: true, OnlyDue: true, Budget: max(leastUpkeep, took/upkeepShare),
	}
	if r.job != nil { // the service vacuums by its own retention, beside the runs
		upkeep.Retain = -1
	}
	for _, result := range w.Maintain(ctx, r.writer, upkeep) {
		if result.Err != nil {
			result.Warnings = append(result.Warnings, "the upkeep of "+result.Table+" failed, and no row is affected: "+result.Error)
		}
		for _, warning := range result.Warnings {
			if r.job == nil || !r.job.hasWarned(warning) {
				r.notify(Notice{Warning: true, Message: warning})
			}
		}
	}
}
