package flow

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// checkNewFeed looks at a stream that first feeds a table which holds the rows of one that no longer does.
// It may be that stream under a new name, and would then repeat them.
func (r *refine) checkNewFeed(ctx context.Context) error {
	f, fed := r.flow, r.Tx.Base().Flows
	if _, known := fed[f.ID()]; known || len(fed) == 0 {
		return nil
	}
	if harmless, err := r.absorbsRepeats(ctx); harmless || err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(fed)) {
		var former *pipeline.Flow
		if i := slices.IndexFunc(f.Node.Flows, func(other *pipeline.Flow) bool { return other.ID() == id }); i >= 0 {
			former = f.Node.Flows[i]
		}
		leaves := former == nil && r.Tx.IsReset() // a rebuild keeps the rows of one that is only switched off
		isAnother := former != nil && (former.IsEnabled() || former.Rules().Filter != r.Rules.Filter || former.SQL != f.SQL)
		if leaves || isAnother || fed[id].Totals.Written == 0 {
			continue
		}
		remedy := fmt.Sprintf("delete the stream %s if it is still there, and run: ingest sync --full-refresh %s", id, f.Name)
		repeats, err := r.readsTheSame(ctx, fed[id].Shape["source"])
		if err != nil {
			return err
		}
		if repeats {
			return fmt.Errorf("%s already holds the rows that %s took from the same source, and %s would repeat them; "+
				"give the stream its old name back (or, if these are other rows, sync once with both streams), or %s", f.Node, id, f.Name, remedy)
		}
		r.Report.warn(fmt.Sprintf("%s also holds the rows of %s, which no longer feeds it; "+
			"%s reads other records. To keep only those, %s", f.Node, id, f.Name, remedy))
	}
	return nil
}

// absorbsRepeats reports whether a row that arrives again changes nothing. Keys see to that, but
// not in a history without a sequence, where each arrival is a new event.
func (r *refine) absorbsRepeats(ctx context.Context) (bool, error) {
	f := r.flow
	if len(r.Merge.DedupeKeys) > 0 || !r.Merge.History {
		return r.Merge.IsKeyed(), nil
	}
	table, err := r.source.Table(ctx, f.From.Role)
	return err == nil && r.hasSequence(table.Schema), err
}

// readsTheSame reports whether the flow's source is another table, or has one of the same files or records.
// If that table is gone, the rows that it gave to the target stand for it.
func (r *refine) readsTheSame(ctx context.Context, other string) (bool, error) {
	if strings.EqualFold(other, r.flow.From.String()) {
		return true, nil
	}
	former, err := r.env.Lake.Open(ctx, lake.ParseName(other))
	if err != nil {
		return false, err
	}
	if !former.Has(lake.Target) {
		former = r.Tx.Base()
	}
	if r.sourceAbilities(r.source).MarksFiles {
		if shared, err := shareFile(ctx, r.source, former); shared || err != nil {
			return shared, err
		}
	}
	return r.shareRecord(ctx, r.source, former)
}

func shareFile(ctx context.Context, a, b *lake.Head) (bool, error) {
	theirs, err := b.Marks(ctx)
	if err != nil {
		return false, err
	}
	ours, err := a.Marks(ctx)
	for file, mark := range ours {
		if theirs[file] == mark {
			return true, nil
		}
	}
	return false, err
}

// provenance are the columns of bronze that say where a record is from, and are the same whenever it is read.
var provenance = []string{schema.SourceFile, schema.Topic, schema.Partition, schema.Offset, schema.MessageTime}

// shareRecord reports whether two tables have a record with the same values and the same provenance.
// A server's address would not tell: it has many forms, and a new stream may start where the old one ended.
func (r *refine) shareRecord(ctx context.Context, a, b *lake.Head) (bool, error) {
	if !a.Has(lake.Target) || !b.Has(lake.Target) {
		return false, nil
	}
	session := r.env.LocalSession()
	defer session.Close()
	var rows [2]sqlb.SQL
	var columns [2]schema.Schema
	for i, head := range []*lake.Head{a, b} {
		table, err := head.Table(ctx, lake.Target)
		if err != nil {
			return false, err
		}
		if rows[i], err = table.Query(ctx, session); err != nil {
			return false, err
		}
		columns[i] = table.Schema
	}
	shared := columns[0].Where(func(c schema.Field) bool {
		return columns[1].Has(c.Name) && (!c.Meta || slices.Contains(provenance, c.Name))
	})
	if len(shared.Data()) == 0 {
		return false, nil
	}
	values := sqlb.List(sqlb.Each(shared.Names(), func(name string) sqlb.SQL {
		if name == schema.SourceFile { // its folder may have moved
			return sqlb.F("parse_filename($1)", sqlb.Ident(name))
		}
		return sqlb.Text(sqlb.Ident(name))
	})...)
	same, err := engine.Count(ctx, session, sqlb.F("SELECT $1 FROM ($2) INTERSECT SELECT $1 FROM ($3)", values, rows[0], rows[1]))
	return same > 0, err
}
