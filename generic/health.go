package generic

import (
	"context"
	"sync"
	"time"

	"ingest/internal/fault"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/health"
)

// watchDuration looks at the run's health from when it may have passed a max_duration, so that one which hangs is told of.
func (r *run) watchDuration(ctx context.Context, w *Workspace) (stop func()) {
	var shortest time.Duration
	for _, f := range r.flows {
		if limit := health.MaxDuration(f); limit > 0 && (shortest == 0 || limit < shortest) {
			shortest = limit
		}
	}
	if shortest == 0 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		pace := min(max(shortest/10, 250*time.Millisecond), time.Minute)
		for wait := shortest; fault.Sleep(ctx, wait) == nil; wait = pace {
			r.writer.Show()
			if r.job == nil { // a service looks by itself
				w.Notifier().Watch(ctx, r.env, nil)
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// hasChanged reports whether the run committed anything of a flow.
func (r *run) hasChanged(f *pipeline.Flow) bool { return r.tasks[f] != nil && r.tasks[f].changed }

// isSlow reports whether a flow alone has taken longer than its stream may. That is recorded even if it had nothing to do.
func (t *task) isSlow() bool {
	limit := health.MaxDuration(t.flow)
	return limit > 0 && t.elapsed > limit
}
