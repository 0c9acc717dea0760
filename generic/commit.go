package generic

import (
	"context"
	"errors"

	"ingest/internal/engine"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// work is one try at a transaction on a node. What its steps report counts only once it commits.
type work struct {
	run     *run
	tx      *lake.Tx
	reports map[*task]*flow.Report
	// failed is what the step that failed had to say.
	failed map[*task]flow.Report
}

// transact runs a transaction of some of a node's tasks, with the retries that all commits have.
func (r *run) transact(ctx context.Context, node *pipeline.Node, tasks []*task, try func(*work) error) error {
	var last *work
	err := r.writer.Transact(ctx, node, func(tx *lake.Tx) error {
		if last != nil {
			for _, t := range tasks {
				t.close() // a source's connection may be what broke
			}
		}
		last = &work{run: r, tx: tx, reports: map[*task]*flow.Report{}, failed: map[*task]flow.Report{}}
		return try(last)
	})
	if err != nil && last != nil {
		last.giveUp(err)
	}
	return err
}

// step adds a flow's next batch to the transaction.
func (w *work) step(ctx context.Context, t *task) (batch *flow.Batch, err error) {
	ctx = engine.WithFlow(ctx, &t.watch, t.flow.Name, t.flow.Node.String())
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
	for t := range w.reports {
		defer t.watch.Start(engine.Commit)()
	}
	head, warnings, err := w.run.writer.Commit(ctx, w.tx, operation)
	if err != nil {
		return err
	}
	changed := head != w.tx.Base()
	reports := w.reports
	w.tx, w.reports = head.Begin(), map[*task]*flow.Report{}
	for t, report := range reports {
		report.Warnings = append(report.Warnings, warnings...)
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
