package flow

import (
	"context"
	"fmt"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
	"ingest/sources"
)

func (r *refine) technique() string {
	switch {
	case !r.Merge.IsCDC():
		return Append
	case r.Merge.History:
		return "scd2"
	}
	return "scd1"
}

// storeKeyed applies dedupe_keys and CDC to the rows that passed.
func (r *refine) storeKeyed(ctx context.Context, b *Batch, verdict *rules.Verdict, from news) (err error) {
	if err := r.checkKeys(ctx, verdict.Columns); err != nil {
		return err
	}
	batch := cdc.Batch{Spec: r.Merge, Columns: verdict.Columns, Meta: verdict.Meta, Origins: verdict.Origins, Rows: verdict.Passed}
	batch.PartitionBy, batch.ClusterBy = r.flow.PartitionBy, r.flow.ClusterBy
	batch.Left, batch.Exact = verdict.Left, r.incoming(verdict).Exact
	batch.Backfill, batch.Order = r.flow.IsBackfill(), r.describeOrder(b, verdict, from)
	if r.Merge.FromSnapshots {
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
	if f.Rules().Filter == "" || !f.Merge().IsCDC() {
		return in, nil
	}
	source, err := r.env.Head(ctx, f.From.Node)
	if err != nil {
		return in, err
	}
	in.TableRows = f.Merge().FromSnapshots || f.SQL == "" && r.sourceAbilities(source).TableRows
	for _, other := range f.Node.Flows {
		if other == f || other.IsBackfill() || !other.IsEnabled() || !f.SharesSource(other) {
			continue
		}
		partner, err := rules.Parse(ctx, r.env.Parser, f.Dialect(), rules.Spec{Filter: other.Rules().Filter}, cdc.Spec{})
		if err != nil {
			return in, fmt.Errorf("%s, which shares the source and the target: %s", other.Name, err.Error())
		}
		in.Partners = append(in.Partners, partner)
	}
	return in, nil
}

// sourceAbilities are those of the connector behind the bronze table that the flow reads. They are zero for any other table.
func (r *refine) sourceAbilities(source *lake.Head) sources.Connector {
	return pipeline.Abilities(source.Flows[r.flow.From.Node.Flows[0].ID()].Shape)
}
