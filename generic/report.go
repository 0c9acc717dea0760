package generic

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"
	"time"

	"ingest/controltable"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
)

// mostGuesses bounds how many files' guesses one flow puts in the event log in one run.
const mostGuesses = 1000

func (r *run) notify(notice Notice) {
	if r.options.OnNotice != nil {
		r.observing.Lock()
		defer r.observing.Unlock()
		r.options.OnNotice(notice)
	}
}

func (r *run) observe(outcome Flow) {
	if r.options.OnFlow != nil {
		r.observing.Lock()
		defer r.observing.Unlock()
		r.options.OnFlow(outcome)
	}
}

func (r *run) event(f *pipeline.Flow, level, kind, message string) eventlog.Event {
	event := eventlog.Event{Level: level, Kind: kind, Message: r.env.Secrets.Scrub(message)}
	if f != nil {
		event.Stream, event.Target = f.Name, f.Node.String()
	}
	r.writer.Event(event)
	return event
}

func (r *run) warn(f *pipeline.Flow, message string) {
	if r.job != nil && r.job.hasWarned(message) {
		return
	}
	event := r.event(f, eventlog.Warning, "warning", message)
	r.notify(Notice{Warning: true, Stream: event.Stream, Message: event.Message})
}

func joinProblems(problems []controltable.Problem) error {
	errs := make([]error, len(problems))
	for i, problem := range problems {
		problem.Stream = "" // the flow's report names it
		errs[i] = problem
	}
	return errors.Join(errs...)
}

// reportInvalid fails the chosen streams that have no flows to speak for them.
func (r *run) reportInvalid() []Flow {
	failed := []Flow{}
	for _, stream := range r.streams {
		if !stream.IsEnabled() {
			r.warn(nil, stream.Name+" is disabled, so it does not run")
			continue
		}
		for _, problem := range stream.Warnings {
			r.warn(nil, problem.Error())
		}
		if problems := r.env.Graph.Invalid[stream.Name]; len(problems) > 0 {
			message := r.env.Secrets.Scrub(joinProblems(problems).Error())
			outcome := Flow{Stream: stream.Name, Status: Failed, Expectations: []Expectation{}, Checks: []Check{}, Error: message}
			r.writer.Flow(eventlog.Flow{Stream: stream.Name, Status: Failed, Started: time.Now(), Error: outcome.Error})
			r.observe(outcome)
			failed = append(failed, outcome)
		}
	}
	return failed
}

func (r *run) begin(t *task) {
	if t.status == Running {
		return
	}
	t.status, t.err, t.tried, t.started = Running, nil, nil, time.Now()
	r.writer.Flow(eventlog.Flow{Stream: t.flow.Name, Target: t.flow.Node.String(), Status: Running, Started: t.started})
	r.observe(r.outcome(t))
}

// record adds a batch's report to its flow's.
func (r *run) record(t *task, report flow.Report, changed bool) {
	for i, warning := range report.Warnings {
		if !slices.Contains(t.report.Warnings, warning) && !slices.Contains(report.Warnings[:i], warning) {
			r.warn(t.flow, warning)
		}
	}
	for _, change := range report.SchemaChanges {
		r.event(t.flow, eventlog.Info, "schema_change", change)
	}
	report.Guesses = report.Guesses[:min(len(report.Guesses), mostGuesses-len(t.report.Guesses))]
	for _, guess := range report.Guesses {
		r.event(t.flow, eventlog.Info, "guess", guess)
	}
	t.report.Add(report)
	t.changed = t.changed || changed
	if changed && t.status == Running {
		r.observe(r.outcome(t))
	}
}

func (r *run) end(t *task, status string, err error) {
	if r.job.isContinuousLoad() && (err == nil || t.partial) {
		r.job.source, t.stepper = t.stepper, nil
	}
	t.close()
	if t.status == Running {
		t.elapsed += time.Since(t.started)
	} else if t.started.IsZero() {
		t.started = time.Now()
	}
	t.status, t.err = cmp.Or(status, OK), err
	if status == postponed || t.flow.Node.Name.Layer == "" && status != Failed {
		return
	}
	r.writer.Flow(r.entry(t))
	r.observe(r.outcome(t))
}

func (r *run) entry(t *task) eventlog.Flow {
	outcome := r.outcome(t)
	return eventlog.Flow{
		Stream: outcome.Stream, Target: outcome.Target, Status: t.status, Started: t.started, Seconds: outcome.Seconds,
		Technique: outcome.Technique, Reason: outcome.Reason, Error: outcome.Error, Counts: t.report.Counts, Rules: t.report.Rules,
		Tried: t.tried, Reasons: t.report.Reasons, Rebuilt: t.changed && t.report.Technique == flow.Full,
		Checks: t.report.Checks, Times: t.watch.Times(), Idle: !t.changed && t.status != Failed && !t.isSlow(),
	}
}

func (r *run) outcome(t *task) Flow {
	elapsed, report := t.elapsed, t.report
	if t.status == Running {
		elapsed += time.Since(t.started)
	}
	outcome := Flow{
		Stream: t.flow.Name, Target: t.flow.Node.String(), Status: t.status, Changed: t.changed,
		Read: report.Read, Written: report.Written, Dropped: report.Dropped, Quarantined: report.Quarantined,
		Filtered: report.Filtered, Rescued: report.Rescued, Seconds: math.Round(elapsed.Seconds()*1000) / 1000,
		Technique: report.Technique, Reason: report.Reason, Engine: report.Engine, Expectations: []Expectation{}, Checks: []Check{},
	}
	report.Rules = slices.Clone(report.Rules)
	report.Add(flow.Report{Rules: t.tried})
	for _, count := range report.Rules {
		outcome.Expectations = append(outcome.Expectations, Expectation(count))
	}
	for _, result := range report.Checks {
		outcome.Checks = append(outcome.Checks, Check(result))
	}
	if t.err != nil {
		outcome.Error = r.env.Secrets.Scrub(withRemedy(t.err).Error())
	}
	return outcome
}

// withRemedy adds the way out to an error about a full disk.
func withRemedy(err error) error {
	if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return err
	}
	lines := slices.Compact(strings.Split(err.Error(), "\n")) // each write after the first repeats it
	return fmt.Errorf("%s; nothing was lost: free some space (ingest maintain may help), and run sync again", strings.Join(lines, "; "))
}
