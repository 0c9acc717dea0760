package flow

import (
	"context"
	"fmt"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
)

// newRows returns the rows that the source's changes amount to under options.on_change.
func (r *refine) newRows(ctx context.Context, b *Batch, changes *lake.Changes, read lake.Read) (rows sqlb.SQL, columns schema.Schema, err error) {
	switch {
	case r.OnChange == pipeline.ReadChanges:
		return r.asChanges(ctx, b, changes, read)
	case changes.AppendOnly():
		rows, err = changes.Inserts(ctx, b.Session, read)
	case r.OnChange == pipeline.SkipChanges:
		rows, err = insertsOnly(ctx, b, changes, read)
	case r.flow.FollowsSource() && holdsFiles(r.flow.From):
		err = r.replaced()
	default:
		err = fmt.Errorf("its source %s had updates or deletes, but a streaming table reads each row once; "+
			"make this a materialized_view, or set options.on_change to skip (take only inserts) or changes (take each change as a row), "+
			"or start again with: ingest sync --full-refresh %s", r.flow.From, r.flow.Name)
	}
	return rows, changes.Table.Schema, err
}

// holdsFiles reports whether a table loses rows only when a source's file or result is replaced.
func holdsFiles(table pipeline.Table) bool {
	return table.Node.Load() != nil || table.Role == lake.Target && slices.ContainsFunc(table.Node.Flows, isTraced)
}

// asChanges gives each change as a row. For CDC they are events, of which an update's old image is none.
func (r *refine) asChanges(ctx context.Context, b *Batch, changes *lake.Changes, read lake.Read) (sqlb.SQL, schema.Schema, error) {
	columns, addsOp := changeColumns(r.flow, changes.Table.Schema)
	if !addsOp {
		rows, err := changes.Query(ctx, b.Session, read)
		return rows, columns, err
	}
	change := sqlb.Ident(delta.ChangeType)
	value := sqlb.F("CASE WHEN $1 = $2 THEN $3 ELSE $4 END", change, sqlb.String(delta.Delete), sqlb.String(schema.OpDelete), sqlb.String(schema.OpUpdate))
	selected := sqlb.List(sqlb.Idents(columns[:len(columns)-1].Names()...), sqlb.As(value, schema.ChangeOp))
	rows, err := someChanges(ctx, b, changes, read, selected, sqlb.F("$1 <> $2", change, sqlb.String(delta.UpdatePreimage)))
	return rows, columns, err
}

// changeColumns returns the columns of a table's changes as a flow sees them. If addsOp is set, the last is one that the feed lacks.
func changeColumns(f *pipeline.Flow, table schema.Schema) (columns schema.Schema, addsOp bool) {
	columns = slices.Concat(table, lake.FeedColumns)
	switch {
	case f.SQL != "":
	case !f.Merge().IsCDC():
		columns[len(columns)-2].Meta, columns[len(columns)-1].Meta = false, false // a log of changes needs them
	case !columns.Has(schema.ChangeOp):
		return append(columns, schema.Field{Name: schema.ChangeOp, Type: schema.Of(schema.String), Meta: true}), true
	}
	return columns, false
}

// insertsOnly leaves out updates and deletes. A commit that rewrote files without a change feed is
// left out whole, since its new rows cannot be told from its rewritten ones.
func insertsOnly(ctx context.Context, b *Batch, changes *lake.Changes, read lake.Read) (sqlb.SQL, error) {
	known := *changes
	known.Steps = slices.DeleteFunc(slices.Clone(changes.Steps), func(step lake.Step) bool { return len(step.Removed) > 0 && len(step.Feed) == 0 })
	if skipped := len(changes.Steps) - len(known.Steps); skipped > 0 {
		b.Report.Warnings = append(b.Report.Warnings, fmt.Sprintf("skipped %d of the source's commits that rewrote rows, with any new rows in them", skipped))
	}
	isInsert := sqlb.F("$1 = $2", sqlb.Ident(delta.ChangeType), sqlb.String(delta.Insert))
	return someChanges(ctx, b, &known, read, sqlb.Idents(changes.Table.Schema.Names()...), isInsert)
}

// renumbered closes the gaps in a column of ordinals.
func renumbered(ordinal string, first int64) sqlb.SQL {
	return sqlb.As(sqlb.F("$1 + row_number() OVER (ORDER BY $2)", sqlb.Cast(sqlb.Int(first-1), Arrival.Type), sqlb.Ident(ordinal)), ordinal)
}

// someChanges selects from the changes that meet a condition, and numbers them without gaps.
func someChanges(ctx context.Context, b *Batch, changes *lake.Changes, read lake.Read, selected, condition sqlb.SQL) (sqlb.SQL, error) {
	rows, err := changes.Query(ctx, b.Session, read)
	if read.Ordinal != "" {
		selected = sqlb.List(selected, renumbered(read.Ordinal, read.First))
	}
	return sqlb.F("SELECT $1 FROM ($2) AS changed WHERE $3", selected, rows, condition), err
}
