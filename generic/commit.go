package generic

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"ingest/internal/engine"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

var (
	flowRetry = fault.Backoff{Tries: 3, First: 100 * time.Millisecond, Longest: 2 * time.Second}
	// Losing to a rival means that the rival got work done, so it is worth many more tries.
	conflictRetry = fault.Backoff{Tries: 30, First: 20 * time.Millisecond, Longest: time.Second}
)

// slowTry is how long a try that timed out may have taken, and still be repeated at once.
const slowTry = 5 * time.Second

// work is one try at a transaction on a node. What its steps report counts only once it commits.
type work struct {
	run     *run
	tx      *lake.Tx
	reports map[*task]*flow.Report
	// failed is what the step that failed had to say.
	failed map[*task]flow.Report
}

// retrying runs a transaction until it commits, fails for good, or has had its tries. Each try starts
// from what the lake holds by then, so one that committed without hearing so is not repeated.
func (r *run) retrying(ctx context.Context, node *pipeline.Node, tasks []*task, try func(*work) error) error {
	alone := false
	for failures, conflicts := 0, 0; ; {
		w := &work{run: r, reports: map[*task]*flow.Report{}, failed: map[*task]flow.Report{}}
		began := time.Now()
		err := w.attempt(ctx, node, alone, try)
		if err == nil {
			return nil
		}
		r.env.Forget(node)
		var wait time.Duration
		_, outOfMemory := errors.AsType[engine.MemoryError](err)
		switch {
		case outOfMemory && !alone:
			alone = true
		case errors.Is(err, lake.ErrConflict) && conflicts < conflictRetry.Tries:
			conflicts++
			wait = conflictRetry.Wait(conflicts)
			// The rival may have read more than this run has seen.
			for _, t := range tasks {
				r.env.ForgetInputs(t.flow)
			}
		case fault.IsTransient(err) && failures+1 < flowRetry.Tries && (!fault.IsTimeout(err) || time.Since(began) < slowTry):
			failures++
			wait = flowRetry.Wait(failures)
		default:
			w.giveUp(err)
			return err
		}
		for _, t := range tasks {
			t.close() // a source's connection may be what broke
		}
		if err := fault.Sleep(ctx, wait); err != nil {
			return err
		}
	}
}

func (w *work) attempt(ctx context.Context, node *pipeline.Node, alone bool, try func(*work) error) (err error) {
	if alone {
		w.run.memory.Lock()
		defer w.run.memory.Unlock()
	} else if node.Kind != templates.Deliver { // a sink may wait long for its target, and must not make others wait
		w.run.memory.RLock()
		defer w.run.memory.RUnlock()
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a fault in ingest stopped this flow, and no data was lost; please report it: %v\n%s", cause, debug.Stack())
		}
	}()
	head, err := w.run.env.Head(ctx, node)
	if err != nil {
		return err
	}
	w.tx = head.Begin()
	return try(w)
}

// step adds a flow's next batch to the transaction.
func (w *work) step(ctx context.Context, t *task) (batch *flow.Batch, err error) {
	if err := w.run.checkStamp(ctx, t.flow); err != nil {
		return nil, err
	}
	if t.stepper == nil {
		if t.stepper, err = flow.New(w.run.env, t.flow); err != nil {
			return nil, err
		}
	}
	batch = &flow.Batch{Tx: w.tx, Session: w.run.env.Session(t.flow), FullRefresh: w.run.options.FullRefresh}
	defer batch.Session.Close()
	batch.Consent = w.run.consentFor(t.flow)
	batch.Session.Warn = func(message string) { batch.Report.Warnings = append(batch.Report.Warnings, message) }
	if err := flow.Step(ctx, w.run.env, t.flow, t.stepper, batch); err != nil {
		w.failed[t] = batch.Report
		return nil, flow.Place(t.flow, err)
	}
	w.run.env.Stamp(w.tx, t.flow)
	if w.reports[t] == nil {
		w.reports[t] = &flow.Report{}
	}
	w.reports[t].Add(batch.Report)
	return batch, nil
}

// commit makes the steps so far durable, and only then tells their sources and the user.
func (w *work) commit(ctx context.Context, operation string) error {
	head, err := w.tx.Commit(ctx, operation)
	if head == nil {
		return err
	}
	changed := head != w.tx.Base()
	w.run.env.Publish(head)
	reports := w.reports
	w.tx, w.reports = head.Begin(), map[*task]*flow.Report{}
	for t, report := range reports {
		if err != nil {
			report.Warnings = append(report.Warnings, "the batch is committed, but tidying up after it failed: "+err.Error())
		}
		if err := t.stepper.Committed(ctx, head); err != nil && ctx.Err() == nil {
			report.Warnings = append(report.Warnings, err.Error())
		}
		w.run.record(t, *report, changed)
	}
	return nil
}

// giveUp keeps what explains a failure: the warnings, and how the rules fared.
func (w *work) giveUp(err error) {
	if _, rebuilding := errors.AsType[flow.Rebuild](err); rebuilding {
		return
	}
	for t, report := range w.failed {
		w.run.record(t, flow.Report{Technique: report.Technique, Rules: report.Rules, Warnings: report.Warnings}, false)
	}
}

func (t *task) close() {
	if t.stepper != nil {
		_ = t.stepper.Close() // all that it read is committed or thrown away by now
		t.stepper = nil
	}
}
