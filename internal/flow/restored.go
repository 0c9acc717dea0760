package flow

import (
	"context"
	"errors"
	"fmt"

	"ingest/internal/graph"
	"ingest/internal/lake"
	"ingest/templates"
)

// restoreGuard is a flow's check that no part of the lake was put back from an older copy.
type restoreGuard struct {
	env  *Env
	flow *graph.Flow
}

// Step runs a flow's next step, unless its table or its source went back. Then a table that is made from
// others is rebuilt, unless that proves to lose rows, and any other flow stops.
func Step(ctx context.Context, env *Env, f *graph.Flow, stepper Stepper, b *Batch) error {
	g := restoreGuard{env, f}
	err := g.checkInputs(ctx, b)
	if err == nil && !b.Tx.IsReset() {
		err = b.Tx.Base().Whole()
	}
	if err == nil {
		err = stepper.Step(ctx, b)
	}
	if torn, ok := errors.AsType[lake.Torn](err); ok && !b.Tx.IsReset() && (f.Kind == templates.Materialize || f.Kind == templates.Refine) {
		return Rebuild{torn.Cause}
	}
	return err
}

func (g restoreGuard) checkInputs(ctx context.Context, b *Batch) error {
	progress := b.Tx.Base().Flows[g.flow.ID()]
	if progress.Done && g.flow.Once || b.Tx.IsReset() {
		return nil
	}
	for key, bookmark := range progress.Inputs {
		name, role := lake.ParseInputKey(key)
		// Another run may have got further than the head that this one has seen.
		if seen, ok := g.env.heads.Load(name); ok && seen.(*lake.Head).Precedes(role, bookmark) {
			g.env.heads.Delete(name)
		}
		// A view finds out for itself, and is recomputed.
		if from := g.flow.From.Node; g.flow.Kind == templates.Materialize || from == nil || from.Name != name {
			continue
		}
		source, err := g.env.Head(ctx, g.flow.From.Node)
		if err == nil {
			err = source.CheckBookmark(ctx, role, bookmark)
		}
		if errors.Is(err, lake.ErrDiverged) {
			err = g.diverged(err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// diverged decides for a flow whose source went back.
func (g restoreGuard) diverged(cause error) error {
	if g.flow.Kind == templates.Deliver {
		return sinkDiverged(g.flow, cause)
	}
	return Rebuild{cause.Error()}
}

func sinkDiverged(f *graph.Flow, cause error) error {
	return fmt.Errorf("%w, so the target may lack rows or get them twice; to send the whole table again, run: ingest sync --full-refresh %s",
		cause, f.Name)
}
