package flow

import (
	"context"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// soleDefinitionKey has the flow's definition in Progress.Shape for as long as it has judged all the rows.
const soleDefinitionKey = "sole definition"

func (r *refine) hasSoleDefinition() bool {
	return r.progress.Totals.Read == 0 || r.progress.Shape[soleDefinitionKey] == r.flow.Digest()
}

// withdrawCut takes back what the flow made of records that were cut, and takes their retraction out of the changes.
// Where that cannot be done row by row, it asks for a rebuild, or leaves the retraction as a delete like any other.
func (r *refine) withdrawCut(ctx context.Context, changes, malformed *lake.Changes) error {
	f := r.flow
	// A swap starts over from the bookmarks, so nothing may be taken out of changes that need one.
	needsSwap := isTraced(f) && slices.ContainsFunc(slices.Concat(changes.Steps, malformed.Steps), func(step lake.Step) bool {
		return len(step.Removed) > 0 && !step.IsRetraction()
	})
	if cut, rest := malformed.Retracted(); cut != nil && !needsSwap {
		withdrawn, err := r.withdrawMalformed(ctx, cut)
		if err != nil {
			return err
		}
		r.progress.Withdrawn.Add(withdrawn)
		*malformed = *rest
	}
	// In a table with keys, a row's fate depends on other rows.
	isRowWise := !r.Merge.IsKeyed() && r.OnChange != pipeline.ReadChanges
	if cut, rest := changes.Retracted(); cut != nil && isRowWise && !needsSwap {
		undo := r.Tx.Savepoint()
		withdrawn, isExact, err := r.withdrawRows(ctx, cut)
		if err != nil {
			return err
		}
		if isExact {
			r.progress.Withdrawn.Add(withdrawn)
			*changes = *rest
		} else {
			undo()
		}
	}
	if !f.KeepsHistory() && slices.ContainsFunc(slices.Concat(changes.Steps, malformed.Steps), lake.Step.IsRetraction) {
		return Rebuild{"a record of " + f.From.String() + " that was cut has been completed"}
	}
	return nil
}

// withdrawMalformed counts a record that was discarded meanwhile as read, but no longer as quarantined.
func (r *refine) withdrawMalformed(ctx context.Context, cut *lake.Changes) (lake.Counts, error) {
	rows, err := cut.Inserts(ctx, r.Session, lake.Read{})
	if err != nil {
		return lake.Counts{}, err
	}
	table, err := r.Tx.Table(ctx, lake.Rejected)
	if err != nil {
		return lake.Counts{}, err
	}
	found, err := table.Retract(ctx, r.Session, rows, []string{schema.SourceFile, schema.Raw}, isFrom(r.flow))
	return lake.Counts{Read: cut.Rows(), Quarantined: found}, err
}

// withdrawRows judges the cut rows again, and deletes what comes of them. That is exact if it is all found, and either
// each row left something to find, or nothing that judged them can have changed.
func (r *refine) withdrawRows(ctx context.Context, cut *lake.Changes) (lake.Counts, bool, error) {
	f := r.flow
	in, err := r.input(ctx, cut, 1)
	if err != nil {
		return lake.Counts{}, false, err
	}
	mine, traced := sqlb.F("TRUE"), schema.Schema{}
	if isTraced(f) {
		in, mine, traced = withTrace(in), isFrom(f), trace
	}
	verdict, err := r.set.Judge(ctx, r.Session, in)
	if err != nil {
		return lake.Counts{}, false, err
	}
	isRepeatable := r.hasSoleDefinition() && len(f.Reads) == 1 && r.set.Volatile() == "" && f.FollowsSource()
	if verdict.Failure != nil || !isRepeatable && verdict.Written+verdict.Quarantined < max(cut.Rows(), verdict.Read) {
		return lake.Counts{}, false, nil //nolint:nilerr // rows that break a fail rule cannot be found again, so the table is rebuilt
	}
	passed, err := r.retract(ctx, lake.Target, verdict.Passed, slices.Concat(verdict.Columns, traced), verdict.Written, mine)
	if err != nil || !passed {
		return lake.Counts{}, false, err
	}
	arrived := verdict.RejectedColumns.Where(func(column schema.Field) bool { return !rules.Explanation.Has(column.Name) })
	rejected, err := r.retract(ctx, lake.Rejected, verdict.Rejected, arrived, verdict.Quarantined, isFrom(f))
	return lake.Counts{Read: verdict.Read, Written: verdict.Written, Quarantined: verdict.Quarantined}, rejected, err
}

// retract reports whether a table had all of so many rows. They are compared in the columns that it has, which must be of their types.
func (r *refine) retract(ctx context.Context, role lake.Role, rows sqlb.SQL, columns schema.Schema, count int64,
	mine sqlb.SQL,
) (bool, error) {
	if count == 0 {
		return true, nil
	}
	table, err := r.Tx.Table(ctx, role)
	if err != nil {
		return false, err
	}
	var compared []string
	for _, column := range columns {
		stored, isStored := slices.Concat(table.Schema, table.Hidden).Find(column.Name)
		if isStored && !stored.Type.Equal(column.Type) || !isStored && trace.Has(column.Name) {
			return false, nil
		}
		if isStored {
			compared = append(compared, column.Name)
		}
	}
	if len(compared) == 0 {
		return false, nil
	}
	found, err := table.Retract(ctx, r.Session, rows, compared, mine)
	return found == count, err
}
