package flow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/refresh"
)

// Once rows have expired, what was made of them cannot be made again. This file refuses whatever would try.

func expiryKey(head *lake.Head, role lake.Role) string { return head.Epoch + " " + string(role) }

// hasTaken reports whether rows have expired from a table since a flow began.
func hasTaken(progress lake.Progress, source *lake.Head, role lake.Role) bool {
	return source.Expired[role].Rows > progress.Missed[expiryKey(source, role)]
}

func describeExpired(of string, expired lake.Expiry) string {
	return fmt.Sprintf("%d rows of %s, which arrived before %s and have expired", expired.Rows, of, expired.Before.Format(time.RFC3339))
}

// checkStart refuses a flow that starts, or starts over, without rows that have expired. It returns how many those are.
func (e *Env) checkStart(ctx context.Context, f *pipeline.Flow, b *Batch) (missed map[string]int64, err error) {
	if _, begun := b.Tx.Flows[f.ID()]; begun {
		return nil, nil
	}
	before, hasRun := b.Tx.Base().Flows[f.ID()]
	for _, table := range tablesRead(f) {
		source, err := e.Head(ctx, table.Node)
		if err != nil {
			return nil, err
		}
		expired := source.Expired[table.Role]
		switch {
		case expired.Rows == 0:
			continue
		case b.Consent.AllowLoss || !hasTaken(before, source, table.Role):
		case hasRun:
			return nil, Loss{f, "what came of " + describeExpired(table.Node.String(), expired)}
		default:
			return nil, fmt.Errorf("%s would lack %s; to start it from the rows that are left, run: ingest sync --full-refresh --allow-loss %s",
				f.Node, describeExpired(table.Node.String(), expired), f.Name)
		}
		if missed == nil {
			missed = map[string]int64{}
		}
		missed[expiryKey(source, table.Role)] = expired.Rows
	}
	return missed, nil
}

// runView refreshes a view, which may follow the changes of an input that has lost rows to expiry, but not read it again.
func runView(ctx context.Context, f *pipeline.Flow, view *refresh.View, b *Batch) (refresh.Result, error) {
	var lost string
	for name, input := range view.Inputs {
		if !b.Tx.IsReset() && hasTaken(b.Tx.Flows[f.ID()], input.Head, input.Role) {
			lost, input.Head = max(lost, describeExpired(name, input.Head.Expired[input.Role])), input.Head.WithoutRows()
			view.Inputs[name] = input
		}
	}
	result, err := view.Run(ctx, b.Session, b.Tx.Base())
	if errors.Is(err, lake.ErrIncomplete) {
		return result, fmt.Errorf("it must be recomputed (%s), but %w", result.Reason, Loss{f, "what came of " + lost})
	}
	return result, err
}

// checkExpired refuses to read a source again unless it gave every file again, since the rows that have expired cannot be compared.
func (r Rebuilding) checkExpired(ctx context.Context, tx *lake.Tx) error {
	before := tx.Base()
	for _, role := range []lake.Role{lake.Target, lake.Malformed} {
		if r.Flow.Load == nil || before.Expired[role].Rows == 0 {
			continue
		}
		if _, all, err := r.filesReadAgain(ctx, tx); all || err != nil {
			return err
		}
		return Loss{r.Flow, "from the tables after it what came of " + describeExpired(r.Flow.Node.String(), before.Expired[role]) +
			", unless the source still gives them"}
	}
	return nil
}

// checkHeld refuses a batch that corrects rows which have expired: the tables after bronze would keep them beside the new ones.
func (l landing) checkHeld(ctx context.Context, f *pipeline.Flow, isCopy bool) error {
	tx := l.batch.Tx
	if tx.Expired[lake.Target].Rows+tx.Expired[lake.Malformed].Rows == 0 {
		return nil
	}
	remedy := "to start over from what the source has now, run: ingest sync --full-refresh --reread --allow-loss " + f.Name
	if isCopy {
		return fmt.Errorf("a new copy cannot be compared with %s, since some of its rows have expired; %s", f.Node, remedy)
	}
	for _, file := range l.replaced {
		held, err := l.holds(ctx, file)
		if err != nil {
			return err
		}
		if !held {
			return fmt.Errorf("%s has changed, but its rows have expired from %s, so they cannot be replaced; put the file back as it was, "+
				"or remove it, or give it a new name to load it as new rows; or %s", file, f.Node, remedy)
		}
	}
	return nil
}

// holds reports whether bronze still has a file's rows. They expire together.
func (l landing) holds(ctx context.Context, file string) (bool, error) {
	table, err := l.batch.Tx.Table(ctx, lake.Target)
	if err != nil || !table.Exists() {
		return false, err
	}
	rows, err := table.Query(ctx, l.batch.Session)
	if err != nil {
		return false, err
	}
	count, err := engine.Count(ctx, l.batch.Session, sqlb.Where(rows, sqlb.OneOf(schema.SourceFile, file)))
	return count > 0, err
}
