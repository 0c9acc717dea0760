package ops

import (
	"context"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/flow"
)

// pairing says how the rows of two forms of a table are compared.
type pairing struct {
	// keys is nil if rows have no identity, and empty if the table has one row.
	keys    []string
	ignored []string
	// hasSums is set for an aggregate.
	hasSums bool
	// isRenumbered is set if SCD 2 versions start at numbers of arrival, which the two forms may have counted differently.
	isRenumbered bool
}

// pairingOf finds a table's keys in its definition, and the columns that differ whenever it is built again.
func pairingOf(ctx context.Context, env *flow.Env, table pipeline.Table, columns schema.Schema) pairing {
	p := pairing{ignored: []string{schema.IngestedAt, delta.CommitVersion}}
	for _, f := range table.Node.Flows {
		if f.Query != nil {
			p.ignored = append(p.ignored, f.Query.RunColumns()...)
		}
		for _, text := range f.Rules().Columns {
			if item, err := env.Parser.Item(ctx, text, f.Dialect()); err == nil && item.Expr != nil && item.TellsOfRun() {
				p.ignored = append(p.ignored, item.Name)
			}
		}
	}
	if table.Role != lake.Target {
		p.ignored = append(p.ignored, schema.Error) // it quotes the rules
	}
	if table.Role != lake.Target || len(table.Node.Flows) == 0 {
		return p
	}
	switch f := table.Node.Flows[0]; {
	case f.Merge().IsCDC() && f.Merge().History:
		p.keys = append(slices.Clone(f.Merge().Keys), cdc.StartAt)
	case f.Merge().IsCDC():
		p.keys = f.Merge().Keys
	case f.Materialize != nil && f.Query != nil:
		if keys, isGrouped := f.Query.GroupKeys(columns.Names()); isGrouped {
			p.keys, p.hasSums = orEmpty(keys), true
		}
	}
	return p
}

// countsArrivalsAnew reports whether an SCD 2 table's versions start at numbers of arrival that a rebuild may not give again.
// It gives the same ones to one stream's records, unless some were set aside or taken back.
func countsArrivalsAnew(node *pipeline.Node, before *lake.Head, columns schema.Schema) bool {
	start, _ := columns.Find(cdc.StartAt)
	if len(node.Flows) == 0 || len(node.Flows[0].Merge().SequenceBy) > 0 || start.Type.Kind != schema.Int64 {
		return false
	}
	isDisturbed := len(node.Flows) > 1
	for _, progress := range before.Flows {
		isDisturbed = isDisturbed || progress.Totals.Quarantined+progress.Withdrawn.Read > 0
	}
	return isDisturbed && node.Flows[0].Merge().History
}

// lacking returns the first of some columns that one of some tables lacks, or "".
func lacking(columns []string, tables ...*lake.Table) string {
	for _, name := range columns {
		if slices.ContainsFunc(tables, func(table *lake.Table) bool { return table.Exists() && !table.Schema.Has(name) }) {
			return name
		}
	}
	return ""
}
