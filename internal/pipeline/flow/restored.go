package flow

import (
	"context"
	"errors"
	"fmt"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// checkInputs sees to it that no table which a flow has read was put back from an older copy.
func (e *Env) checkInputs(ctx context.Context, f *pipeline.Flow, b *Batch) error {
	progress := b.Tx.Base().Flows[f.ID()]
	if progress.Done && f.Once || b.Tx.IsReset() && (b.FullRefresh || f.Refine == nil) {
		return nil
	}
	for key, bookmark := range progress.Inputs {
		name, role := lake.ParseInputKey(key)
		// Another run may have got further than the head that this one has seen.
		if seen, ok := e.heads.Load(name); ok && seen.(*lake.Head).Precedes(role, bookmark) {
			e.heads.Delete(name)
		}
		// A view finds out for itself, and is recomputed.
		if from := f.From.Node; f.Materialize != nil || from == nil || from.Name != name {
			continue
		}
		source, err := e.Head(ctx, f.From.Node)
		if err == nil {
			err = source.CheckBookmark(ctx, role, bookmark)
		}
		if errors.Is(err, lake.ErrDiverged) {
			err = diverged(f, err, b.Tx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// diverged decides for a flow whose source went back. A rebuild is refused if it lacks any of the table's rows.
// But what bronze has lost may also be a quarantined row, or an event that deleted one, and that would not show.
func diverged(f *pipeline.Flow, cause error, tx *lake.Tx) error {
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
