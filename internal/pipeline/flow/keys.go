package flow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// originOf returns the input columns that a flow's `columns` makes a column from, and whether it only renames one.
func originOf(ctx context.Context, parser *sqlparse.Parser, f *pipeline.Flow, name string) (inputs []string, isPlain bool) {
	for _, text := range f.Rules().Columns {
		item, err := parser.Item(ctx, text, f.Dialect())
		switch {
		case err != nil: // the flow itself reports it
		case item.Star != nil:
			for _, renaming := range item.Star.Rename {
				if strings.EqualFold(renaming.To, name) {
					return []string{renaming.From}, true
				}
			}
			for _, replacement := range item.Star.Replace {
				if strings.EqualFold(replacement.Column, name) {
					return replacement.Expr.Columns(), false
				}
			}
		case strings.EqualFold(item.Name, name) && item.Column != "":
			return []string{item.Column}, true
		case strings.EqualFold(item.Name, name):
			return item.Columns(), false
		}
	}
	return []string{name}, true
}

// sourceKeys returns the row's cdc_keys under the names that they have before `columns` renames them.
// Tombstones and changed keys are told by those.
func (l *load) sourceKeys(ctx context.Context) []string {
	keys := slices.Clone(l.Keys)
	for _, reader := range l.flow.KeyedReaders() {
		for i, key := range l.Keys {
			if inputs, isPlain := originOf(ctx, l.env.Parser, reader, key); isPlain {
				keys[i] = inputs[0]
			}
		}
	}
	return keys
}

// checkDeletesOrdered stops the flow when a source's deletes, which carry only a key, lack the row's sequence_by.
// In quarantine no replay could place them, and their rows would stay for good.
func (r *refine) checkDeletesOrdered(ctx context.Context, b *Batch, verdict *rules.Verdict) error {
	if verdict.Quarantined == 0 || len(r.Merge.SequenceBy) == 0 || !verdict.Meta.Has(schema.ChangeOp) {
		return nil
	}
	lost, err := engine.Count(ctx, b.Session, sqlb.F("SELECT * FROM ($1) AS rejected WHERE $2 IN ($3, $4) AND $5", verdict.Rejected,
		sqlb.Ident(schema.ChangeOp), sqlb.String(schema.OpDelete), sqlb.String(schema.OpTruncate),
		sqlb.Contains(sqlb.Ident(schema.FailedRules), sqlb.String(rules.NullSequence))))
	if lost > 0 {
		return rules.Error{Field: "sequence_by", Err: fmt.Errorf("%d deletes have no value for sequence_by, so their rows would stay in %s; "+
			"nothing was written. To go by the source's own order, remove sequence_by and run: ingest sync --full-refresh %s",
			lost, r.flow.Node, r.flow.Name)}
	}
	return err
}
