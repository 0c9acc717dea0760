package flow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// origin is the hidden column, in a quarantine or beside a trace, that names the flow which wrote the row.
var origin = schema.Field{Name: "__ingest_flow", Type: schema.Of(schema.String)}

func isFrom(origins lake.Origins, f *pipeline.Flow) sqlb.SQL {
	return sqlb.OneOf(origin.Name, origins.Label(f.ID()))
}

// label is the flow's value of origin.
func (r *refine) label() sqlb.SQL { return sqlb.String(r.Tx.Origins.Label(r.flow.ID())) }

func (r *refine) isMine() sqlb.SQL { return isFrom(r.Tx.Origins, r.flow) }

// store writes a judged batch: what passed to the target, and what was rejected to its quarantine.
func (r *refine) store(ctx context.Context, verdict *rules.Verdict) error {
	if err := r.storePassed(ctx, verdict); err != nil {
		return err
	}
	target, err := r.Tx.Table(ctx, lake.Target)
	if err != nil {
		return err
	}
	// Of the streams that feed one table, one without comments does not erase another's.
	if len(r.flow.Node.Flows) == 1 || r.flow.Comment != "" || len(r.flow.ColumnComments) > 0 {
		target.Annotate(r.flow.Comment, r.flow.ColumnComments)
	}
	return r.quarantine(ctx, verdict.Rejected, verdict.RejectedColumns, verdict.Quarantined)
}

func (r *refine) storePassed(ctx context.Context, verdict *rules.Verdict) error {
	if r.Merge.IsKeyed() {
		return r.storeKeyed(ctx, verdict)
	}
	target, err := r.Tx.Table(ctx, lake.Target)
	if err != nil {
		return err
	}
	in := lake.Incoming{Columns: verdict.Columns, Rows: verdict.Passed, Exact: len(r.flow.Node.Flows) == 1, PartitionBy: r.flow.PartitionBy}
	selected := sqlb.Idents(verdict.Columns.Names()...)
	if isTraced(r.flow) {
		in.Hidden = append(slices.Clone(trace), origin)
		selected = sqlb.List(selected, sqlb.Idents(trace.Names()...), sqlb.As(r.label(), origin.Name))
	}
	changes, err := target.Evolve(ctx, r.Session, in)
	r.Report.SchemaChanges = append(r.Report.SchemaChanges, changes...)
	if err != nil || verdict.Written == 0 {
		return err
	}
	if r.passesOn(verdict) {
		copied, err := target.AppendCopies(ctx, r.Session, r.changes, verdict.Columns)
		if err != nil || copied != nil {
			return checkWritten(lake.RowsIn(copied), verdict.Written, err)
		}
	}
	layout := r.appendLayout(target, verdict.Written)
	layout.Rows = verdict.Written
	if layout.Places != "" {
		selected = sqlb.List(selected, sqlb.Ident(layout.Places))
	}
	rows := sqlb.F("SELECT $1 FROM ($2) AS passed", selected, verdict.Passed)
	if layout.Ordered && r.isShuffled() {
		rows = sqlb.F("$1 ORDER BY $2", rows, sqlb.Ident(Arrival.Name))
	} else if layout.Ordered { // Spark turns a subquery in an expression into a join, which keeps no order
		rows = sqlb.Either("$1", "$1 ORDER BY $2", rows, sqlb.Ident(Arrival.Name))
	}
	files, err := target.Append(ctx, r.Session, rows, slices.Concat(in.Columns, in.Hidden), layout)
	return checkWritten(lake.RowsIn(files), verdict.Written, err)
}

// passesOn reports whether the batch's rows go into the target just as the source has them.
func (r *refine) passesOn(verdict *rules.Verdict) bool {
	isPlain := r.flow.SQL == "" && r.OnChange != pipeline.ReadChanges && r.turns == nil && len(r.flow.ClusterBy) == 0
	return isPlain && verdict.Unchanged && r.changes != nil && r.changes.Rows() == verdict.Written
}

func checkWritten(written, want int64, err error) error {
	if err == nil && written != want {
		return fmt.Errorf("%d rows were counted but %d written, so nothing was committed; "+
			"an expression must give the same result each time for the same row", want, written)
	}
	return err
}

// quarantine appends rejected rows, which have the given columns and Arrival. The table is kept
// in step with those columns even when there are none.
func (r *refine) quarantine(ctx context.Context, rows sqlb.SQL, columns schema.Schema, count int64) error {
	f := r.flow
	r.Tx.Quarantine = f.Node.Quarantine
	table, err := r.Tx.Table(ctx, lake.Rejected)
	if err != nil {
		return err
	}
	hidden := schema.Schema{Arrival, origin}
	rows = sqlb.Extend(rows, sqlb.As(r.label(), origin.Name))
	if !columns.Has(schema.IngestedAt) && f.Retention()[lake.Rejected] > 0 || table.Hidden.Has(cdc.StoredAt.Name) {
		rows, hidden = sqlb.Extend(rows, sqlb.As(sqlb.Time(time.Now()), cdc.StoredAt.Name)), append(hidden, cdc.StoredAt)
	}
	in := lake.Incoming{Columns: columns, Hidden: hidden, Rows: rows, Exact: len(f.Node.Flows) == 1, OrText: true}
	if _, err := table.Evolve(ctx, r.Session, in); err != nil || count == 0 {
		return err
	}
	files, err := table.Append(ctx, r.Session, rows, slices.Concat(columns, hidden), lake.Layout{})
	return checkWritten(lake.RowsIn(files), count, err)
}

// WithMalformedReason gives a bronze table's malformed records the column _failed_rules.
func WithMalformedReason(rows sqlb.SQL, columns schema.Schema) (sqlb.SQL, schema.Schema) {
	reason := sqlb.As(sqlb.Array(sqlb.String(rules.Malformed)), schema.FailedRules)
	return sqlb.Extend(rows, reason), slices.Concat(rules.Unexplained(columns), rules.Explanation)
}
