// Package flow does the work of one batch of each kind of flow. It changes only the transaction that
// it is given: package generic decides when to run it, and commits.
package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// Stepper runs one flow, a bounded batch at a time.
type Stepper interface {
	// Step puts the next batch into batch.Tx. With nothing new, it leaves that untouched.
	// The batch may be thrown away, and Step called again with a new one.
	Step(ctx context.Context, batch *Batch) error
	// Committed is called when all the steps so far are durable. Its error is only a warning.
	Committed(ctx context.Context, head *lake.Head) error
	Close() error
}

// Batch is one call of Step.
type Batch struct {
	Tx      *lake.Tx
	Session *lake.Session
	// FullRefresh is set when the user asked for one, even if this table is not rebuilt.
	FullRefresh bool
	// Consent is set only if the user asked for this table to be rebuilt.
	Consent Consent

	// Report is for Step to fill in. It counts once the batch is committed.
	Report Report
	// More asks for another Step.
	More bool
	// CommitNow asks for a commit before the next Step, even in the middle of a rebuild.
	CommitNow bool
	// Unreadable makes the flow report failure although what it could read is committed.
	Unreadable []error
}

// Report says what a flow did.
type Report struct {
	lake.Counts
	// Technique is how the table was brought up to date, and Reason why, where that needs saying.
	Technique, Reason string
	// Engine is set when the flow did not run on the engine that its row names.
	Engine        string
	Rules         []rules.Count
	SchemaChanges []string
	// Guesses say what was detected about each file.
	Guesses  []string
	Warnings []string
}

// Add folds in a later batch's report.
func (r *Report) Add(later Report) {
	r.Counts.Add(later.Counts)
	if later.Technique != "" && (r.Technique == "" || r.Technique == Noop) {
		r.Technique, r.Reason = later.Technique, later.Reason
	}
	if later.Engine != "" {
		r.Engine = later.Engine
	}
	for _, count := range later.Rules {
		if i := slices.IndexFunc(r.Rules, func(c rules.Count) bool { return c.Name == count.Name }); i >= 0 {
			r.Rules[i].Passed, r.Rules[i].Failed = r.Rules[i].Passed+count.Passed, r.Rules[i].Failed+count.Failed
		} else {
			r.Rules = append(r.Rules, count)
		}
	}
	r.SchemaChanges, r.Guesses = append(r.SchemaChanges, later.SchemaChanges...), append(r.Guesses, later.Guesses...)
	for _, warning := range later.Warnings {
		if !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
}

// Techniques that more than one kind of flow reports.
const (
	Noop   = "noop"
	Append = "append"
	Full   = "full"
)

// Rebuild, as Step's error, asks for the whole table to be built again from its sources, by all its flows.
type Rebuild struct{ Reason string }

func (r Rebuild) Error() string { return r.Reason }

// Waiting, as Step's error, says that a table which the flow reads has no columns yet. That is no failure.
type Waiting struct{ For string }

func (w Waiting) Error() string { return w.For + " has no data yet" }

// New returns the stepper of a flow that stores or delivers something.
func New(env *Env, f *pipeline.Flow) (Stepper, error) {
	switch {
	case f.Load != nil:
		return acrossEngines(newLoad(env, f), f), nil
	case f.Refine != nil:
		return acrossEngines(newRefine(env, f), f), nil
	case f.Materialize != nil:
		return acrossEngines(&materialize{env: env, flow: f}, f), nil
	case f.Deliver != nil:
		return &deliver{env: env, flow: f}, nil
	}
	return nil, fmt.Errorf("a %s flow cannot be run", f.Kind)
}

// stateless is the rest of a Stepper that keeps nothing between steps.
type stateless struct{}

func (stateless) Committed(context.Context, *lake.Head) error { return nil }
func (stateless) Close() error                                { return nil }

// Place gives an error about one of a flow's expressions its file and line.
func Place(f *pipeline.Flow, err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var placed []error
		for _, part := range joined.Unwrap() {
			if _, aboutAField := errors.AsType[rules.Error](part); !aboutAField {
				return err
			}
			placed = append(placed, Place(f, part))
		}
		return errors.Join(placed...)
	}
	if cause, ok := errors.AsType[rules.Error](err); ok {
		return fmt.Errorf("%s: %w", f.Stream.Locate(f.Origin(cause.Field)), cause.Err)
	}
	return err
}
