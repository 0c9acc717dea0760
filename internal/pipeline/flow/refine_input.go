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
	"ingest/internal/pipeline/rules"
)

// inputOf returns an input that lacks only its rows and their columns.
func (r *refine) inputOf(ctx context.Context) rules.Input {
	return rules.Input{Name: r.flow.From.Node.Name.Table, Carry: schema.Schema{Arrival}, Resolve: r.env.Resolver(ctx, r.Session)}
}

// input returns the source's new rows, after the flow's SQL if it has any, numbered from first.
func (r *refine) input(ctx context.Context, changes *lake.Changes, first int64) (rules.Input, error) {
	in := r.inputOf(ctx)
	read := lake.Read{Ordinal: Arrival.Name, First: first, AnyOrder: true}
	if r.flow.SQL != "" {
		read = lake.Read{}
	}
	var err error
	in.Rows, in.Columns, err = r.newRows(ctx, changes, read)
	if err != nil || r.flow.SQL == "" {
		return in, err
	}
	query, columns, err := r.env.bindQuery(ctx, r.Session, r.flow, func(of pipeline.Table) (sqlb.SQL, schema.Schema, error) {
		if of == r.flow.From {
			return in.Rows, in.Columns, nil
		}
		return r.env.rowsOf(ctx, r.Session, of)
	})
	in.Columns = columns
	if err != nil {
		return in, err
	}
	if changes.Empty() {
		in.Rows = sqlb.Empty(append(slices.Clone(in.Columns), Arrival)) // an aggregate gives a row even of no rows
		return in, nil
	}
	// Staged, because the numbers must stay with their rows from one reading to the next.
	number := sqlb.Either("row_number() OVER ()", "row_number() OVER (ORDER BY monotonically_increasing_id())")
	number = sqlb.F("$1 + $2", sqlb.Cast(number, Arrival.Type), sqlb.Int(first-1))
	in.Rows, err = r.Session.Stage(ctx, sqlb.Extend(query, sqlb.As(number, Arrival.Name)))
	return in, sqlError(r.flow, err)
}

// newRows returns the rows that the source's changes amount to under options.on_change.
func (r *refine) newRows(ctx context.Context, changes *lake.Changes, read lake.Read) (rows sqlb.SQL, columns schema.Schema, err error) {
	switch {
	case r.OnChange == pipeline.ReadChanges:
		return r.asChanges(ctx, changes, read)
	case changes.AppendOnly():
		rows, err = changes.Inserts(ctx, r.Session, read)
	case r.OnChange == pipeline.SkipChanges:
		rows, err = r.insertsOnly(ctx, changes, read)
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
func (r *refine) asChanges(ctx context.Context, changes *lake.Changes, read lake.Read) (sqlb.SQL, schema.Schema, error) {
	columns, addsOp := changeColumns(r.flow, changes.Table.Schema)
	if !addsOp {
		rows, err := changes.Query(ctx, r.Session, read)
		return rows, columns, err
	}
	isDelete := sqlb.OneOf(delta.ChangeType, delta.Delete)
	value := sqlb.F("CASE WHEN $1 THEN $2 ELSE $3 END", isDelete, sqlb.String(schema.OpDelete), sqlb.String(schema.OpUpdate))
	selected := sqlb.List(sqlb.Idents(columns[:len(columns)-1].Names()...), sqlb.As(value, schema.ChangeOp))
	rows, err := r.someChanges(ctx, changes, read, selected, sqlb.F("NOT $1", sqlb.OneOf(delta.ChangeType, delta.UpdatePreimage)))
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
func (r *refine) insertsOnly(ctx context.Context, changes *lake.Changes, read lake.Read) (sqlb.SQL, error) {
	known := *changes
	isOpaque := func(step lake.Step) bool { return len(step.Removed) > 0 && len(step.Feed) == 0 }
	known.Steps = slices.DeleteFunc(slices.Clone(changes.Steps), isOpaque)
	if skipped := len(changes.Steps) - len(known.Steps); skipped > 0 {
		r.Report.warn(fmt.Sprintf("skipped %d of the source's commits that rewrote rows, with any new rows in them", skipped))
	}
	return r.someChanges(ctx, &known, read, sqlb.Idents(changes.Table.Schema.Names()...), sqlb.OneOf(delta.ChangeType, delta.Insert))
}

// renumbered closes the gaps in a column of ordinals.
func renumbered(ordinal string, first int64) sqlb.SQL {
	return sqlb.As(sqlb.F("$1 + row_number() OVER (ORDER BY $2)", sqlb.Cast(sqlb.Int(first-1), Arrival.Type), sqlb.Ident(ordinal)), ordinal)
}

// someChanges selects from the changes that meet a condition, and numbers them without gaps.
func (r *refine) someChanges(ctx context.Context, changes *lake.Changes, read lake.Read, selected, condition sqlb.SQL) (sqlb.SQL, error) {
	rows, err := changes.Query(ctx, r.Session, read)
	if read.Ordinal != "" {
		selected = sqlb.List(selected, renumbered(read.Ordinal, read.First))
	}
	return sqlb.Select(sqlb.Where(rows, condition), selected), err
}

// unparsed are a batch's malformed records.
type unparsed struct {
	count int64
	// rows numbers them from first, in Arrival.
	rows func(first int64) (sqlb.SQL, schema.Schema, error)
}

func (r *refine) unparsedIn(ctx context.Context, malformed *lake.Changes) (unparsed, error) {
	switch {
	case malformed.AppendOnly():
		return unparsed{count: malformed.Rows(), rows: func(first int64) (sqlb.SQL, schema.Schema, error) {
			rows, err := malformed.Inserts(ctx, r.Session, lake.Read{Ordinal: Arrival.Name, First: first})
			return rows, malformed.Table.Schema, err
		}}, nil
	case r.flow.KeepsHistory(): // so the replaced records stay too
		found, err := r.readingsIn(ctx, malformed)
		return found.unparsed(ctx, r.Session), err
	}
	return unparsed{}, r.replaced()
}

func (r *refine) replaced() error {
	return Rebuild{"rows of " + r.flow.From.String() + " were replaced"}
}
