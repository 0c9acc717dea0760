package generic

import (
	"context"
	"time"

	"ingest/controltable"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/eventlog"
)

// hasOwnSchedule reports whether a stream runs only on its own schedule, not whenever what it reads changes.
func hasOwnSchedule(stream *controltable.Stream) bool {
	plan, err := metadata.ParseSchedule(stream.Schedule)
	return stream.Schedule != "" && err == nil && !plan.Continuous
}

// lastRuns returns when each stream last ran to its end. One that failed, or was cut short, has no entry.
// Nor has one whose run is dated in the future: the clock was wrong then, or is now.
func (w *Workspace) lastRuns(ctx context.Context, g *pipeline.Graph) (map[*controltable.Stream]time.Time, error) {
	events, err := w.Events()
	if err != nil {
		return nil, err
	}
	statuses, err := events.Statuses(ctx)
	last, unfinished := map[*controltable.Stream]time.Time{}, map[*controltable.Stream]bool{}
	for _, f := range g.Flows(func(f *pipeline.Flow) bool { return f.Node.Name.Layer != "" }) {
		status := statuses[eventlog.StatusKey(f.Name, f.Node.String())]
		if status.Status != OK && status.Status != Waiting && status.Status != Running || status.CheckedAt.After(time.Now()) {
			unfinished[f.Stream] = true
		} else if earliest, ok := last[f.Stream]; !ok || status.CheckedAt.Before(earliest) {
			last[f.Stream] = status.CheckedAt
		}
	}
	for stream := range unfinished {
		delete(last, stream)
	}
	return last, err
}

// nextRun returns when a stream is due, or zero if it has no schedule. However many times were missed, that is once.
func nextRun(stream *controltable.Stream, last time.Time) time.Time {
	if stream.Schedule == "" {
		return time.Time{}
	}
	plan, err := metadata.ParseSchedule(stream.Schedule)
	if err != nil || last.IsZero() { // running it is what reports a bad schedule
		return time.Unix(0, 0)
	}
	return plan.Next(last)
}

func (w *Workspace) dueNow(ctx context.Context, g *pipeline.Graph) (func(*controltable.Stream) bool, error) {
	last, err := w.lastRuns(ctx, g)
	now := time.Now()
	return func(stream *controltable.Stream) bool {
		next := nextRun(stream, last[stream])
		return !next.IsZero() && !next.After(now)
	}, err
}
