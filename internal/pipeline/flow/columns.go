package flow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// checkColumns returns the list of the columns that a flow now stores. Its error is Outdated if the flow's rows have others:
// each column would then be NULL in a part of the table. The warning is about columns that an edit added.
func checkColumns(ctx context.Context, f *pipeline.Flow, tx *lake.Tx, verdict *rules.Verdict) (list, warning string, err error) {
	merge := f.Refine.Merge
	isStored := func(c schema.Field) bool {
		return !schema.HasName(merge.ExceptColumns, c.Name) || schema.HasName(merge.Keys, c.Name)
	}
	list = pipeline.ListColumns(verdict.Columns.Where(isStored))
	progress := tx.Flows[f.ID()]
	was, isKnown := progress.Shape[pipeline.ColumnsKey]
	if progress.Totals.Written == 0 || was == list || !isKnown && len(tx.Flows) > 1 {
		return list, "", nil
	}
	if !isKnown { // the first release recorded none, but a table with one flow has that flow's columns
		target, err := tx.Table(ctx, lake.Target)
		if err != nil {
			return "", "", err
		}
		added := slices.Concat(merge.Keys, []string{cdc.StartAt, cdc.EndAt})
		isOwn := func(c schema.Field) bool { return !schema.HasName(added, c.Name) || verdict.Columns.Has(c.Name) }
		was = pipeline.ListColumns(target.Schema.Where(isOwn))
	}
	if outdated := pipeline.Classify(f, pipeline.Shape{pipeline.ColumnsKey: was}, pipeline.Shape{pipeline.ColumnsKey: list}); outdated != nil {
		return "", "", cmp.Or(checkRemoved(f, pipeline.ColumnsMissing(was, list)), error(outdated))
	}
	if added := pipeline.ColumnsMissing(list, was); len(added) > 0 && progress.Shape[pipeline.DefinitionKey] != f.Digest() {
		warning = fmt.Sprintf("the new column %s is NULL in the rows that %s already has; to fill it in, run: ingest sync --full-refresh %s",
			strings.Join(added, ", "), f.Node, f.Name)
	}
	return list, warning, nil
}

// checkTypes finds, without changing it, whether a stored table could take the columns that a flow gives a blank one.
func checkTypes(ctx context.Context, f *pipeline.Flow, blank *Batch, stored *lake.Tx) error {
	for _, role := range []lake.Role{lake.Target, cdc.Events} {
		fresh, err := blank.Tx.Table(ctx, role)
		if err != nil {
			return err
		}
		table, err := stored.Table(ctx, role)
		if err != nil {
			return err
		}
		conflict, err := table.Conflict(ctx, blank.Session, lake.Incoming{Columns: fresh.Schema, Exact: len(f.Node.Flows) == 1})
		if err != nil {
			return err
		}
		if conflict != "" {
			return pipeline.TypeConflict(conflict)
		}
	}
	return nil
}

// checkSinkColumns is checkColumns for a sink that writes a table. A file or a message names its own columns.
func checkSinkColumns(f *pipeline.Flow, progress lake.Progress, columns schema.Schema) (string, error) {
	list := pipeline.ListColumns(columns)
	outdated := pipeline.Classify(f, progress.Shape, pipeline.Shape{pipeline.ColumnsKey: list})
	if outdated != nil && progress.Totals.Written > 0 {
		return "", outdated
	}
	return list, nil
}
