package generic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"ingest/internal/engine"
	"ingest/internal/fault"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/pipeline/rules"
	"ingest/internal/workspace"
	"ingest/templates"
)

// postponed is the status of a flow that the run will come back to.
const postponed = "postponed"

// task is one flow's part in a run.
type task struct {
	flow    *pipeline.Flow
	stepper flow.Stepper
	status  string
	err     error
	// partial is a failure after which what could be read was committed, so flows downstream go on.
	partial bool
	changed bool
	// more is set when the last batch left a backlog.
	more   bool
	report flow.Report
	// tried is how the rules fared on a batch that was not committed, and that the next try reads again.
	tried   []rules.Count
	started time.Time
	elapsed time.Duration
	watch   engine.Stopwatch
}

// runNode runs a node's flows, one after the other, since they share its journal.
func (r *run) runNode(ctx context.Context, node *pipeline.Node, tasks []*task, lastRound bool) {
	var ready []*task
	var blocked *task
	for _, t := range tasks {
		status, err := r.blocker(ctx, t.flow)
		if status != "" || node.Kind == templates.View {
			r.end(t, status, err)
			blocked = t
		} else {
			ready = append(ready, t)
		}
	}
	if len(ready) == 0 {
		return
	}
	finish := func(t *task, err error) {
		if fault.IsTransient(err) && !lastRound && !t.partial {
			r.end(t, postponed, err)
		} else {
			r.end(t, statusOf(ctx, err), err)
		}
	}
	reason := "a full refresh was asked for"
	for !r.rebuilds[node] && len(ready) > 0 {
		err := r.advance(ctx, ready[0])
		if rebuild, ok := errors.AsType[flow.Rebuild](err); ok {
			reason = rebuild.Reason
			break
		}
		finish(ready[0], err)
		ready = ready[1:]
	}
	if len(ready) == 0 {
		return
	}
	var err error
	if blocked != nil {
		err = fmt.Errorf("%s cannot be rebuilt without %s, which also feeds it: %w", node, blocked.flow.Name, blocked.err)
	} else {
		err = r.rebuild(ctx, node, ready, reason)
	}
	for _, t := range ready {
		t.partial = t.partial && err == nil // nothing was committed
		finish(t, errors.Join(err, t.err))
	}
}

func statusOf(ctx context.Context, err error) string {
	if err == nil {
		return OK
	}
	if isWaiting(err) {
		return Waiting
	}
	if ctx.Err() != nil {
		return Canceled
	}
	return Failed
}

// isWaiting reports whether an error says nothing but that a flow waits. Joined to a failure, that is a failure.
func isWaiting(err error) bool {
	switch err := err.(type) { //nolint:errorlint // errors.As is content with any one part
	case flow.Waiting:
		return true
	case interface{ Unwrap() error }:
		return isWaiting(err.Unwrap())
	case interface{ Unwrap() []error }:
		return !slices.ContainsFunc(err.Unwrap(), func(part error) bool { return !isWaiting(part) })
	}
	return false
}

// blocker returns the status of a flow that cannot start, and why.
func (r *run) blocker(ctx context.Context, f *pipeline.Flow) (string, error) {
	switch {
	case len(f.Problems) > 0:
		return Failed, joinProblems(f.Problems)
	case ctx.Err() != nil:
		return Canceled, ctx.Err()
	case r.busy[f.Node.Name], errors.Is(r.unrenamed[f], workspace.ErrBusy):
		return Busy, workspace.ErrBusy
	case r.unrenamed[f] != nil:
		return Failed, r.unrenamed[f]
	}
	for _, read := range f.Reads {
		for _, upstream := range read.Flows {
			t := r.tasks[upstream]
			if t == nil || t.partial {
				continue
			}
			// What bronze took before its source failed goes on. And a rebuild from bronze needs no source at all.
			if t.status == Failed && read.Kind == templates.Load && (t.changed || r.rebuilds[f.Node] && !r.rebuilds[read]) {
				continue
			}
			switch t.status {
			case Failed, Skipped:
				return Skipped, fmt.Errorf("%s was not brought up to date", read)
			case Busy, postponed:
				return t.status, t.err
			}
		}
	}
	if err := r.env.CheckView(ctx, f); err != nil {
		return statusOf(ctx, err), err
	}
	return "", nil
}

// advance commits a flow's batches until it has no more.
func (r *run) advance(ctx context.Context, t *task) error {
	r.begin(t)
	var unreadable []error
	// A continuous load gives its table up after each batch, so that flows downstream keep pace.
	for more := true; more; more = t.more && !r.job.isContinuousLoad() {
		err := r.transact(ctx, t.flow.Node, []*task{t}, func(w *attempt) error {
			batch, err := w.step(ctx, t)
			if err != nil {
				return err
			}
			if err := w.commit(ctx, "SYNC"); err != nil {
				return err
			}
			t.more, unreadable = batch.More, append(unreadable, batch.Unreadable...)
			return nil
		})
		if err != nil {
			return err
		}
	}
	t.partial = len(unreadable) > 0
	return errors.Join(unreadable...)
}
