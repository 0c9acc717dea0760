// Package flow does the work of one batch of each kind of flow. It changes only the transaction that
// it is given: package generic decides when to run it, and commits.
//
// Start at Step. Each kind of flow has a file of its name, and those that begin with that name hold its special cases:
// load, refine, materialize and deliver. Beside the run itself, quarantine.go replays and discards rejected rows,
// rebuild.go checks that a rebuild loses nothing, and probe.go is the dry run behind validate and plan.
package flow

import (
	"context"
	"errors"
	"fmt"

	"ingest/internal/fault"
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

// Rebuild, as Step's error, asks for the whole table to be built again from its sources, by all its flows.
type Rebuild struct{ Reason string }

func (r Rebuild) Error() string { return r.Reason }

// Waiting, as Step's error, says that a table which the flow reads has no columns yet. That is no failure.
type Waiting struct{ For string }

func (w Waiting) Error() string { return w.For + " has no data yet" }

// New returns the stepper of a flow that stores or delivers something.
func New(env *Env, f *pipeline.Flow) (Stepper, error) {
	switch {
	case f.Share == pipeline.Sampled:
		return stateless(sample{env, f}.step), nil
	case f.Load != nil:
		return newLoad(env, f), nil
	case f.Refine != nil:
		return stateless(func(ctx context.Context, b *Batch) error { return newRefine(env, f, b).step(ctx) }), nil
	case f.Materialize != nil:
		return stateless((&materialize{env, f}).step), nil
	case f.Deliver != nil:
		return &deliver{env: env, flow: f}, nil
	}
	return nil, fmt.Errorf("a %s flow cannot be run", f.Kind)
}

// stateless is a Stepper that keeps nothing between steps.
type stateless func(context.Context, *Batch) error

func (s stateless) Step(ctx context.Context, b *Batch) error  { return s(ctx, b) }
func (stateless) Committed(context.Context, *lake.Head) error { return nil }
func (stateless) Close() error                                { return nil }

// Step runs a flow's next step, unless its table or its source went back. Then a table that is made from
// others is rebuilt, unless that proves to lose rows, and any other flow stops.
func Step(ctx context.Context, env *Env, f *pipeline.Flow, stepper Stepper, b *Batch) error {
	if f.Share != 0 {
		return stepInBranch(ctx, env, f, stepper, b)
	}
	return step(ctx, env, f, stepper, b)
}

func step(ctx context.Context, env *Env, f *pipeline.Flow, stepper Stepper, b *Batch) error {
	err := env.checkInputs(ctx, f, b)
	if err == nil && !b.Tx.IsReset() {
		err = b.Tx.Base().Whole()
	}
	if err == nil && f.Materialize == nil { // a view may replace the transaction
		err = b.Tx.UseVectors(ctx, b.Session, f.Node.HasVectors())
	}
	if err == nil {
		err = env.admit(ctx, f, b.Tx)
	}
	var missed map[string]int64
	if err == nil {
		missed, err = env.checkStart(ctx, f, b)
	}
	if err == nil {
		err = stepper.Step(ctx, b)
		warnOfEngines(f, b)
	}
	if progress, begun := b.Tx.Flows[f.ID()]; begun && missed != nil {
		progress.Missed = missed
		b.Tx.Flows[f.ID()] = progress
	}
	if err == nil {
		err = env.noteRetractions(ctx, f, b)
	}
	torn, isTorn := errors.AsType[lake.Torn](err)
	if isTorn && !b.Tx.IsReset() && (f.Materialize != nil || f.Refine != nil) {
		return Rebuild{torn.Cause}
	}
	return err
}

// warnOfEngines names the views of another engine that a flow has read. Their SQL ran on the flow's.
func warnOfEngines(f *pipeline.Flow, b *Batch) {
	if b.Report.Read == 0 || f.Deliver != nil {
		return
	}
	for _, node := range f.Reads {
		if view := node.View(); view != nil && view.Engine != f.Engine {
			b.Report.warn(fmt.Sprintf("the view %s has engine: %s, but here its SQL runs on %s; give both streams one engine",
				node, view.Engine, f.Engine))
		}
	}
}

func sourceGone(f *pipeline.Flow) error {
	return fmt.Errorf("its source %s is gone from the lake; restore that, or drop this stream", f.From)
}

// Place gives an error about one of a flow's expressions its file and line.
func Place(f *pipeline.Flow, err error) error {
	var placed []error
	for _, part := range fault.Parts(err) {
		cause, isAboutAField := errors.AsType[rules.Error](part)
		if !isAboutAField {
			return err
		}
		placed = append(placed, fmt.Errorf("%s: %w", f.Stream.Locate(f.Origin(cause.Field)), cause.Err))
	}
	return errors.Join(placed...)
}

// Consent is what the user has allowed a run to do.
type Consent struct {
	AllowLoss bool `json:"allow_loss,omitempty"`
	// TakeOver lets a sink replace another lake's in its target, and a source go on in a lake that has moved.
	TakeOver bool `json:"take_over,omitempty"`
	// Resync has a source copy its table again.
	Resync bool `json:"-"`
}
