package generic

import (
	"context"
	"errors"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/pipeline/rules"
)

// attempt is one try at a transaction on a node. What its steps report counts only once it commits.
type attempt struct {
	run     *run
	tx      *lake.Tx
	reports map[*task]*flow.Report
	// failed is what the step that failed had to say.
	failed map[*task]flow.Report
}

// transact runs a transaction of some of a node's tasks, with the retries that all commits have.
func (r *run) transact(ctx context.Context, node *pipeline.Node, tasks []*task, try func(*attempt) error) error {
	var last *attempt
	err := r.writer.Transact(ctx, node, func(tx *lake.Tx) error {
		if last != nil {
			for _, t := range tasks {
				t.close() // a source's connection may be what broke
			}
		}
		last = &attempt{run: r, tx: tx, reports: map[*task]*flow.Report{}, failed: map[*task]flow.Report{}}
		return try(last)
	})
	if err != nil && last != nil {
		last.giveUp(err)
	}
	return err
}

// step adds a flow's next batch to the transaction.
func (a *attempt) step(ctx context.Context, t *task) (batch *flow.Batch, err error) {
	ctx = engine.WithFlow(ctx, &t.watch, t.flow.Name, t.flow.Node.String())
	// The stream may have lost edits with control.db.
	accepted := a.run.options.AcceptDefinition && slices.Contains(a.run.streams, t.flow.Stream)
	if !accepted {
		if err := a.run.env.CheckStamp(ctx, t.flow); err != nil {
			return nil, err
		}
	}
	if t.stepper == nil {
		t.stepper, err = flow.New(a.run.env, t.flow)
		if err != nil {
			return nil, err
		}
	}
	batch = &flow.Batch{Tx: a.tx, Session: a.run.env.Session(t.flow), FullRefresh: a.run.options.FullRefresh}
	defer batch.Session.Close()
	batch.Consent = a.run.consentFor(t.flow)
	batch.Session.Warn = func(message string) { batch.Report.Warnings = append(batch.Report.Warnings, message) }
	if err := flow.Step(ctx, a.run.env, t.flow, t.stepper, batch); err != nil {
		a.failed[t] = batch.Report
		return nil, flow.Place(t.flow, err)
	}
	a.run.env.Stamp(a.tx, t.flow)
	if a.reports[t] == nil {
		a.reports[t] = &flow.Report{}
	}
	a.reports[t].Add(batch.Report)
	return batch, nil
}

// consentFor returns what the user allowed a flow to do. That holds only for the sources, tables and sinks that were asked for.
func (r *run) consentFor(f *pipeline.Flow) flow.Consent {
	switch {
	case r.rebuilds[f.Node]:
		return flow.Consent{AllowLoss: r.options.AllowLoss, TakeOver: r.options.TakeOver}
	case f.Load != nil && slices.Contains(r.streams, f.Stream):
		return flow.Consent{TakeOver: r.options.TakeOver, Resync: r.options.Resync}
	}
	return flow.Consent{}
}

// commit makes the steps so far durable, and only then tells their sources and the user.
func (a *attempt) commit(ctx context.Context, operation string) error {
	byFlow := map[*pipeline.Flow]*flow.Report{}
	for t, report := range a.reports {
		defer t.watch.Start(engine.Commit)()
		byFlow[t.flow] = report
	}
	head, warnings, err := a.run.writer.Publish(ctx, a.tx, operation, byFlow)
	if err != nil {
		for t, report := range a.reports {
			a.failed[t] = flow.Report{Technique: report.Technique, Checks: slices.DeleteFunc(report.Checks, isAccepted)}
		}
		return err
	}
	changed := head != a.tx.Base()
	reports := a.reports
	a.tx, a.reports = head.Begin(), map[*task]*flow.Report{}
	for t, report := range reports {
		report.Warnings = append(report.Warnings, warnings...)
		if err := t.stepper.Committed(ctx, head); err != nil && ctx.Err() == nil {
			report.Warnings = append(report.Warnings, err.Error())
		}
		a.run.record(t, *report, changed)
	}
	return nil
}

// isAccepted picks what stays off the record of a batch that was not published after all.
func isAccepted(check rules.CheckResult) bool { return check.Status == rules.CheckAccepted }

// giveUp keeps what explains a failure: the warnings, and how the rules and checks fared.
func (a *attempt) giveUp(err error) {
	if _, rebuilding := errors.AsType[flow.Rebuild](err); rebuilding {
		return
	}
	for t, report := range a.failed {
		t.tried = report.Rules
		a.run.record(t, flow.Report{Technique: report.Technique, Checks: report.Checks, Warnings: report.Warnings}, false)
	}
}

func (t *task) close() {
	if t.stepper != nil {
		_ = t.stepper.Close() // all that it read is committed or thrown away by now
		t.stepper = nil
	}
}
