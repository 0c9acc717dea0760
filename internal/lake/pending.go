package lake

import (
	"context"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// Alters reports, without loading anything, whether the batch changes a table's rows or columns.
func (tx *Tx) Alters(role Role) bool {
	draft, ok := tx.drafts[role]
	return ok && slices.ContainsFunc(draft.entries(), func(e entry) bool { return e.relevant })
}

// entries returns the Delta commits that the draft would make now.
func (d *Draft) entries() []entry {
	trial := *d
	trial.sealed = slices.Clip(d.sealed)
	trial.seal(true)
	return trial.sealed
}

// Incoming returns a SELECT of the rows that the batch adds to the table, and of the new form of those that it changes.
// In a rebuild that is all rows.
func (d *Draft) Incoming(ctx context.Context, s *Session) (sqlb.SQL, error) {
	if d.tx.reset {
		return d.Query(ctx, s)
	}
	columns, _, err := columnsOf(d.base.Metadata)
	if err != nil {
		return sqlb.SQL{}, err
	}
	var came, went []source
	for _, entry := range d.entries() {
		step, err := newStep(0, entry.actions, columns)
		if err != nil {
			return sqlb.SQL{}, err
		}
		columns = step.after.Where(func(f schema.Field) bool { return !d.Hidden.Has(f.Name) })
		switch {
		case len(step.Feed) > 0 && len(step.Removed) > 0:
			came = append(came, source{files: step.Feed, columns: slices.Concat(columns, FeedColumns[:1])})
			continue
		case schema.StructOf(columns...).Stored().Extends(schema.StructOf(step.before...).Stored()): // else no row is as it was
			went = append(went, source{files: step.Removed, columns: step.before, change: delta.Delete})
		}
		came = append(came, source{files: step.Added, columns: columns, change: delta.Insert})
	}
	plus, err := d.rowsOf(ctx, s, came)
	if err != nil || !slices.ContainsFunc(went, func(from source) bool { return len(from.files) > 0 }) {
		return plus, err
	}
	minus, err := d.rowsOf(ctx, s, went) // a rewritten file brings its other rows back
	return sqlb.F("SELECT * FROM (($1) EXCEPT ALL ($2)) AS incoming", plus, minus), err
}

// rowsOf reads files as the draft's columns. Of a change data feed it takes the rows that came.
func (d *Draft) rowsOf(ctx context.Context, s *Session, sources []source) (sqlb.SQL, error) {
	var queries []sqlb.SQL
	for _, from := range sources {
		if len(from.files) == 0 {
			continue
		}
		rows, err := d.scan(ctx, s, from.files, from.columns, Read{AnyOrder: true})
		if err != nil {
			return sqlb.SQL{}, err
		}
		if from.change == "" {
			rows = sqlb.Where(rows, sqlb.OneOf(delta.ChangeType, delta.Insert, delta.UpdatePostimage))
		}
		queries = append(queries, sqlb.Conform(rows, from.columns, d.Schema))
	}
	if len(queries) == 0 {
		return sqlb.Empty(d.Schema), nil
	}
	return sqlb.F("SELECT * FROM ($1) AS parts", sqlb.UnionAll(queries...)), nil
}
