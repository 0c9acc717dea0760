package flow

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
	"ingest/sources"
)

// storeKeyed applies dedupe_keys and CDC to the rows that passed.
func (r *refine) storeKeyed(ctx context.Context, verdict *rules.Verdict) error {
	if err := r.checkKeys(ctx, verdict.Columns); err != nil {
		return err
	}
	batch := r.batchOf(verdict)
	if r.Merge.FromSnapshots {
		if err := r.describeSnapshots(ctx, &batch, verdict); err != nil {
			return err
		}
	}
	result, err := cdc.Apply(ctx, r.Session, r.Tx, batch)
	r.Report.Written -= result.Duplicates
	r.Report.Filtered += result.Duplicates
	r.Report.SchemaChanges = append(r.Report.SchemaChanges, result.Changes...)
	r.Report.Warnings = append(r.Report.Warnings, result.Warnings...)
	if err != nil {
		return err
	}
	return r.quarantineLate(ctx, verdict, result.Late)
}

func (r *refine) batchOf(verdict *rules.Verdict) cdc.Batch {
	f := r.flow
	batch := cdc.Batch{
		Spec: r.Merge, PartitionBy: f.PartitionBy, ClusterBy: f.ClusterBy, Backfill: f.IsBackfill(), Exact: len(f.Node.Flows) == 1,
		Columns: verdict.Columns, Meta: verdict.Meta, Origins: verdict.Origins, Expires: f.Retention()[cdc.Events] > 0,
		Rows: verdict.Passed, Count: verdict.Written, Left: verdict.Left, Order: r.describeOrder(verdict),
	}
	if load := f.FromLoad(); load != nil {
		isSent := func(name string) bool { return r.changes != nil && r.changes.Table.Schema.Has(name) }
		batch.Awaited = slices.DeleteFunc(slices.Collect(maps.Keys(load.Load.Hints)), isSent)
	}
	return batch
}

// describeEvents adds to an input what a filter must know of change events.
func (r *refine) describeEvents(ctx context.Context, in rules.Input) (rules.Input, error) {
	f := r.flow
	if r.Rules.Filter == "" || !r.Merge.IsCDC() {
		return in, nil
	}
	source, err := r.env.Head(ctx, f.From.Node)
	if err != nil {
		return in, err
	}
	in.TableRows = r.Merge.FromSnapshots || f.SQL == "" && r.sourceAbilities(source).TableRows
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

// checkDeletesOrdered stops the flow when a source's deletes, which carry only a key, lack the stream's sequence_by.
// In quarantine no replay could place them, and their rows would stay for good.
func (r *refine) checkDeletesOrdered(ctx context.Context, verdict *rules.Verdict) error {
	if verdict.Quarantined == 0 || len(r.Merge.SequenceBy) == 0 || !verdict.Meta.Has(schema.ChangeOp) {
		return nil
	}
	isDelete := sqlb.OneOf(schema.ChangeOp, schema.OpDelete, schema.OpTruncate)
	lost, err := engine.Count(ctx, r.Session, sqlb.Where(verdict.Rejected, sqlb.And(isDelete, rules.Broke(rules.NullSequence))))
	if lost > 0 {
		return rules.Error{Field: "sequence_by", Err: fmt.Errorf("%d deletes have no value for sequence_by, so their rows would stay in %s; "+
			"nothing was written. To go by the source's own order, remove sequence_by and run: ingest sync --full-refresh %s",
			lost, r.flow.Node, r.flow.Name)}
	}
	return err
}
