package flow

import (
	"context"
	"errors"
	"fmt"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// restoreGuard is a flow's check that no part of the lake was put back from an older copy.
type restoreGuard struct {
	env  *Env
	flow *pipeline.Flow
}

// Step runs a flow's next step, unless its table or its source went back. Then a table that is made from
// others is rebuilt, unless that proves to lose rows, and any other flow stops.
func Step(ctx context.Context, env *Env, f *pipeline.Flow, stepper Stepper, b *Batch) error {
	g := restoreGuard{env, f}
	err := g.checkInputs(ctx, b)
	if err == nil && !b.Tx.IsReset() {
		err = b.Tx.Base().Whole()
	}
	if err == nil {
		err = stepper.Step(ctx, b)
	}
	if torn, ok := errors.AsType[lake.Torn](err); ok && !b.Tx.IsReset() && (f.Materialize != nil || f.Refine != nil) {
		return Rebuild{torn.Cause}
	}
	return err
}

func (g restoreGuard) checkInputs(ctx context.Context, b *Batch) error {
	progress := b.Tx.Base().Flows[g.flow.ID()]
	if progress.Done && g.flow.Once || b.Tx.IsReset() && (b.FullRefresh || g.flow.Refine == nil) {
		return nil
	}
	for key, bookmark := range progress.Inputs {
		name, role := lake.ParseInputKey(key)
		// Another run may have got further than the head that this one has seen.
		if seen, ok := g.env.heads.Load(name); ok && seen.(*lake.Head).Precedes(role, bookmark) {
			g.env.heads.Delete(name)
		}
		// A view finds out for itself, and is recomputed.
		if from := g.flow.From.Node; g.flow.Materialize != nil || from == nil || from.Name != name {
			continue
		}
		source, err := g.env.Head(ctx, g.flow.From.Node)
		if err == nil {
			err = source.CheckBookmark(ctx, role, bookmark)
		}
		if errors.Is(err, lake.ErrDiverged) {
			err = g.diverged(err, b.Tx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// diverged decides for a flow whose source went back. A rebuild is refused if it lacks any of the table's rows.
// But what bronze has lost may also be a quarantined row, or an event that deleted one, and that would not show.
func (g restoreGuard) diverged(cause error, tx *lake.Tx) error {
	f := g.flow
	switch {
	case f.Deliver != nil:
		return sinkDiverged(f, cause)
	case f.From.Node.Load() != nil && (f.Merge().IsCDC() || tx.Base().Tables[lake.Rejected].Rows > 0):
		return fmt.Errorf("%w. %s stays as it is, since it may have taken in records that its source now lacks. Restore both from one "+
			"backup, or to rebuild it from what is there now, run: ingest sync --full-refresh %s", cause, f.Node, f.Name)
	case tx.IsReset():
		return nil
	}
	return Rebuild{cause.Error()}
}

func sinkDiverged(f *pipeline.Flow, cause error) error {
	return fmt.Errorf("%w, so the target may lack rows or get them twice; to send the whole table again, run: ingest sync --full-refresh %s",
		cause, f.Name)
}
