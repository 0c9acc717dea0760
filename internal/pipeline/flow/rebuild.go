package flow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
)

// Loss is the error of a rebuild that would give up rows which cannot be had again.
type Loss struct {
	Flow *pipeline.Flow
	// What says which rows, and why.
	What string
}

func (l Loss) Error() string {
	flags := "--full-refresh"
	if l.Flow.Load != nil {
		flags += " --reread"
	}
	return fmt.Sprintf("%s stays as it is, since a rebuild would lose %s; to give that up, run: ingest sync %s --allow-loss %s",
		l.Flow.Node, l.What, flags, l.Flow.Name)
}

// Rebuilding is a table that is being built again.
//
// A table is as a rule a function of its source, and may change as much as its rules do. Only where there is cause
// to doubt that, and always in bronze, must each of its rows be found again among the new ones.
type Rebuilding struct {
	Env *Env
	// Flow is one of those that write the table, and Stepper what ran it.
	Flow    *pipeline.Flow
	Stepper Stepper
	// Asked is set if the user asked for the rebuild, and HistoryChecked if HistoryDoubt was ruled out before it.
	Asked, HistoryChecked bool

	// isRetracting is set if the table is to give up what it made of retracted records.
	isRetracting bool
}

// Check returns a Loss if the transaction lacks rows that the table had, and that no later rebuild would bring back.
func (r Rebuilding) Check(ctx context.Context, tx *lake.Tx) error {
	var cause string
	var err error
	switch {
	case r.Flow.Share != 0: // a branch holds no only copy
	case r.Flow.Load != nil:
		cause, err = "the source no longer gives them", r.checkExpired(ctx, tx)
	case r.Flow.Refine != nil:
		cause, err = r.doubt(ctx, tx.Base())
	default: // a view holds nothing of its own, and a sink looks at its target itself
	}
	if cause == "" || err != nil {
		return err
	}
	return r.Compare(ctx, tx, cause)
}

// doubt says why a refined table may hold rows that its sources do not, or is empty.
func (r Rebuilding) doubt(ctx context.Context, before *lake.Head) (string, error) {
	if before.Batch == 0 {
		return "there is no record of where they came from", nil
	}
	for _, f := range r.Flow.Node.Flows {
		if f.From.Node == nil || before.Flows[f.ID()].Totals.Written == 0 {
			continue
		}
		source, err := r.Env.Head(ctx, f.From.Node)
		if err != nil {
			return "", err
		}
		passage, err := source.PassageSince(ctx, f.From.Role, before.Flows[f.ID()].Inputs[source.InputKey(f.From.Role)], before.Time)
		switch {
		case err != nil:
			return "", err
		case passage.Broken:
			return fmt.Sprintf("its source %s was started again, or put back from a backup", f.From), nil
		case passage.Edited:
			return fmt.Sprintf("another tool deleted or changed rows of its source %s", f.From), nil
		}
	}
	if r.HistoryChecked {
		return "", nil
	}
	for _, f := range r.Flow.Node.Flows {
		owed, err := r.Env.owedBy(ctx, f, before.Flows[f.ID()])
		if err != nil {
			return "", err
		}
		r.isRetracting = r.isRetracting || len(owed) > 0
		if len(owed) == 0 || !Joins(f) {
			continue
		}
		if cause, err := r.joinDoubt(ctx, f, before); cause != "" || err != nil {
			return cause, err
		}
	}
	return r.HistoryDoubt(before), nil
}

// HistoryDoubt says why a table may tell of what others once held, or is empty.
func (r Rebuilding) HistoryDoubt(before *lake.Head) string {
	if r.Flow.Share != 0 {
		return ""
	}
	for _, id := range slices.Sorted(maps.Keys(before.Flows)) {
		declared := slices.ContainsFunc(r.Flow.Node.Flows, func(f *pipeline.Flow) bool { return f.ID() == id })
		if !declared && before.Flows[id].Totals.Written > 0 {
			return fmt.Sprintf("it holds rows of %s, which no longer feeds it", id)
		}
	}
	for _, f := range r.Flow.Node.Flows {
		progress := before.Flows[f.ID()]
		// Whoever edits a query and asks for a rebuild wants other rows.
		joins := len(f.Inputs) > 1 && progress.Shape[pipeline.DefinitionKey] == f.Digest()
		switch {
		case !f.KeepsHistory() || progress.Totals.Written == 0:
		case f.OnChange() == pipeline.SkipChanges || f.OnChange() == pipeline.ReadChanges:
			return fmt.Sprintf("%s keeps what %s once held", f.Name, f.From)
		case (joins || !r.Asked) && !r.isRetracting:
			return fmt.Sprintf("%s made them from what its tables held at the time", f.Name)
		}
	}
	return ""
}

// Compare returns a Loss with a cause if the transaction lacks any of the table's records.
func (r Rebuilding) Compare(ctx context.Context, tx *lake.Tx, cause string) error {
	before, id := tx.Base(), r.Flow.ID()
	c := comparison{session: r.Env.LocalSession(), isBronze: r.Flow.Load != nil}
	defer c.session.Close()
	c.byOffset = pipeline.Abilities(before.Flows[id].Shape).HasOffsets && pipeline.Abilities(tx.Flows[id].Shape).HasOffsets
	var allReadAgain bool
	var found shortfall
	var err error
	if c.readAgain, allReadAgain, err = r.filesReadAgain(ctx, tx); err == nil {
		c.tables, err = r.tables(ctx, tx)
	}
	if err == nil {
		found, err = c.run(ctx)
	}
	_, outOfMemory := errors.AsType[engine.MemoryError](err)
	switch {
	case err != nil && (ctx.Err() != nil || fault.IsTransient(err) || outOfMemory):
		return err
	case err != nil && allReadAgain && tx.Flows[id].Totals.Read >= before.Flows[id].Totals.Read:
		return nil // a reread is how a damaged bronze table is mended
	case err != nil:
		return Loss{r.Flow, fmt.Sprintf("rows that cannot be counted, as the old table cannot be read (%v)", err)}
	case found.lost == 0:
		return nil
	case found.file != "":
		cause += ", as with " + found.file
	}
	return Loss{r.Flow, fmt.Sprintf("%d of its %d rows for good (%s)", found.lost, found.of, cause)}
}

// rereader is a source that can tell by its marks which files it has read again as they were.
type rereader interface {
	ReadAgain(before, after map[string]string) map[string]bool
}

// filesReadAgain is nil for a flow that reads no files.
func (r Rebuilding) filesReadAgain(ctx context.Context, tx *lake.Tx) (names map[string]bool, all bool, err error) {
	l, ok := r.Stepper.(*load)
	if !ok {
		return nil, false, nil
	}
	files, ok := l.source.(rereader)
	if !ok {
		return nil, false, nil
	}
	before, err := tx.Base().Marks(ctx)
	if err != nil {
		return nil, false, err
	}
	after, err := tx.Marks(ctx)
	names = files.ReadAgain(before, after)
	return names, len(names) > 0 && !slices.Contains(slices.Collect(maps.Values(names)), false), err
}

// tables returns the tables that hold the flow's records, or none if they had none.
func (r Rebuilding) tables(ctx context.Context, tx *lake.Tx) (tables []rebuiltTable, err error) {
	before, roles := tx.Base(), []lake.Role{lake.Target}
	if r.Flow.Load != nil && (before.Has(lake.Malformed) || tx.Flows[r.Flow.ID()].Totals.Quarantined > 0) {
		roles = append(roles, lake.Malformed)
	}
	for _, role := range roles {
		old, err := before.Table(ctx, role)
		if (before.Batch == 0 || before.Whole() != nil) && role == lake.Target { // its journal may be lost, or behind
			old, err = r.Env.Lake.Load(ctx, before.Name(), delta.Latest)
			if errors.Is(err, delta.ErrNoTable) {
				return nil, nil
			}
		}
		if err != nil {
			return nil, err
		}
		now, err := tx.Table(ctx, role)
		if err != nil {
			return nil, err
		}
		tables = append(tables, rebuiltTable{old, now.Table})
	}
	return tables, nil
}
