package flow

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"ingest/controltable"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
	"ingest/templates"
)

func (r *refine) technique() string {
	switch {
	case len(r.flow.CDCKeys) == 0:
		return Append
	case r.flow.SCDType == 2:
		return "scd2"
	}
	return "scd1"
}

// storeKeyed applies dedupe_keys and CDC to the rows that passed.
func (r *refine) storeKeyed(ctx context.Context, b *Batch, verdict *rules.Verdict, from news) (err error) {
	if err := r.checkKeys(ctx, verdict.Columns); err != nil {
		return err
	}
	batch := cdc.Batch{Row: r.flow.Row, Columns: verdict.Columns, Meta: verdict.Meta, Origins: verdict.Origins, Rows: verdict.Passed}
	batch.Left, batch.Exact = verdict.Left, r.incoming(verdict).Exact
	batch.Row.Once, batch.Order = r.flow.IsBackfill(), r.describeOrder(b, verdict, from)
	if r.flow.CDCFrom == "snapshots" {
		if batch.Rows, batch.Snapshots, err = r.snapshots(ctx, b, verdict, from); err != nil {
			return err
		}
		if err := r.labelFiltered(ctx, b, &batch, verdict, from); err != nil {
			return err
		}
	}
	result, err := cdc.Apply(ctx, b.Session, b.Tx, batch)
	b.Report.Written -= result.Duplicates
	b.Report.Filtered += result.Duplicates
	b.Report.SchemaChanges = append(b.Report.SchemaChanges, result.Changes...)
	b.Report.Warnings = append(b.Report.Warnings, result.Warnings...)
	return err
}

// labelFiltered tells CDC which snapshots the filtered rows are from.
func (r *refine) labelFiltered(ctx context.Context, b *Batch, batch *cdc.Batch, verdict *rules.Verdict, from news) error {
	if verdict.Filtered == 0 {
		return nil
	}
	label, err := r.snapshotLabeller(ctx, b, from.source)
	if !verdict.Left.IsZero() {
		batch.Left = label(verdict.Left)
	}
	if !verdict.Ignored.IsZero() {
		batch.Snapshots.Ignored = label(verdict.Ignored)
	}
	return err
}

// describeEvents adds to an input what a filter must know of change events.
func (r *refine) describeEvents(ctx context.Context, in rules.Input) (rules.Input, error) {
	f := r.flow
	if f.Filter == "" || len(f.CDCKeys) == 0 {
		return in, nil
	}
	kind, err := sourceKindOf(ctx, r.env, f)
	if err != nil {
		return in, err
	}
	in.TableRows = f.CDCFrom == "snapshots" || f.SQL == "" && slices.Contains([]string{"postgres", "mysql", "sqlite"}, kind)
	for _, other := range f.Node.Flows {
		if other == f || other.IsBackfill() || !other.IsEnabled() || !shareSource(f, other) {
			continue
		}
		partner, err := rules.Parse(ctx, r.env.Parser, controltable.Row{Filter: other.Filter}, f.Dialect())
		if err != nil {
			return in, fmt.Errorf("%s, which shares the source and the target: %s", other.Name, err.Error())
		}
		in.Partners = append(in.Partners, partner)
	}
	return in, nil
}

// sourceKindOf returns the SourceKind of the bronze table that a flow reads, or "" for any other table.
func sourceKindOf(ctx context.Context, env *Env, f *pipeline.Flow) (string, error) {
	source, err := env.Head(ctx, f.From.Node)
	if err != nil {
		return "", err
	}
	return source.Flows[f.From.Node.Flows[0].ID()].Shape[sourceKindKey], nil
}

// shareSource reports whether two flows see the same rows.
func shareSource(a, b *pipeline.Flow) bool {
	if a.From.Node == nil || b.From.Node == nil || a.SQL != b.SQL {
		return false
	}
	x, y := a.From.Node.Flows[0], b.From.Node.Flows[0]
	return a.From == b.From || x.Kind == templates.Load && y.Kind == templates.Load && x.Source == y.Source && reflect.DeepEqual(x.Options, y.Options)
}
