package flow

import (
	"context"
	"fmt"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
)

// Bronze follows the keys of one CDC table, and cannot always close a row in it. Where that is not enough, the records stay.

// keyedAfter returns the flows that first apply a table's rows as changes, directly or through tables without keys.
func keyedAfter(node *pipeline.Node) (flows []*pipeline.Flow) {
	for _, f := range node.Readers {
		switch {
		case f.Refine == nil || f.From != node.Target() || len(f.Problems) > 0: // a cycle is a problem
		case !f.Merge().IsCDC():
			flows = append(flows, keyedAfter(f.Node)...)
		case !f.Merge().FromSnapshots: // a snapshot deletes the keys that it lacks
			flows = append(flows, f)
		}
	}
	return flows
}

// checkKeyed sets Unsafe if taking the records out of bronze would leave a subject's event in a CDC table, or reopen another's row.
func (e Erasure) checkKeyed(ctx context.Context, h *Holding, load *pipeline.Flow, rows sqlb.SQL, columns schema.Schema) (err error) {
	for _, f := range keyedAfter(load.Node) {
		var unnamed, takeovers int64
		switch {
		case !slices.Contains(h.owners.covered, f):
			unnamed, takeovers, err = e.countByKey(ctx, h.owners.subjectFinder, f, rows, columns)
		case !h.takeovers.IsZero() && len(h.owners.kept) == 0:
			takeovers, err = engine.Count(ctx, h.owners.session, h.takeovers)
		}
		switch retract := fmt.Sprintf("ingest retract %s --where CONDITION", load.Name); {
		case err != nil:
			return err
		case unnamed > 0:
			h.Unsafe = fmt.Errorf("nothing was taken out, since %d record(s) name nobody, but may be the subjects' by their key in %s, "+
				"which ingest cannot work out from bronze; first take out the subjects' records, and those of these that are theirs, with: %s",
				unnamed, f.Node, retract)
			return nil
		case takeovers > 0:
			h.Unsafe = fmt.Errorf("nothing was taken out, since the subjects took a key of %s from someone else %d time(s), whose row may "+
				"be current again without them; to accept that, first take out the subjects' records, also any that name nobody, with: %s",
				f.Node, takeovers, retract)
		}
	}
	return nil
}

// countByKey counts, in a CDC table's store, the subjects' events that name nobody, and those that replaced someone else's row.
// If the store cannot tell, it counts all of bronze's rows that name nobody.
func (e Erasure) countByKey(ctx context.Context, inBronze subjectFinder, f *pipeline.Flow, bronze sqlb.SQL, columns schema.Schema,
) (unnamed, takeovers int64, err error) {
	paths, keys := e.Env.subjectPaths(ctx, f.Node.Target(), e.Kind), f.Merge().Keys
	isKey := func(s pipeline.Subject) bool {
		return f.From.Node.Load() != nil && f.SQL == "" && holdsPath(e.Env.valuesBehind(ctx, f, columns, keys), s.Path)
	}
	if slices.ContainsFunc(inBronze.subjects, isKey) || slices.ContainsFunc(paths, func(path string) bool { return holdsPath(keys, path) }) {
		return 0, 0, nil
	}
	head, err := e.Env.Head(ctx, f.Node)
	if err != nil {
		return 0, 0, err
	}
	store, err := head.Table(ctx, cdc.Events)
	if err != nil {
		return 0, 0, err
	}
	isBehind, err := e.Env.isBehind(ctx, f)
	if err != nil {
		return 0, 0, err
	}
	finder := e.finder(inBronze.session, paths)
	isUnnamed := finder.namesNobody(store.Schema)
	if isBehind || isUnnamed.IsZero() {
		unnamed, err = engine.Count(ctx, finder.session, sqlb.Where(bronze, sqlb.Or(inBronze.namesNobody(columns))))
	}
	if err != nil || unnamed > 0 || isUnnamed.IsZero() {
		return unnamed, 0, err
	}
	events, err := store.Query(ctx, finder.session)
	if err != nil {
		return 0, 0, err
	}
	isTheirs, err := finder.condition(ctx, events, store.Schema)
	if err != nil || isTheirs.IsZero() {
		return 0, 0, err
	}
	const counts = "SELECT count(*) FILTER (named IS NULL AND coalesce(before, after)), count(*) FILTER (named AND NOT before AND was_open) " +
		"FROM (SELECT $4 AS named, lag($5) OVER w AS was_open, lag($4 IGNORE NULLS) OVER w AS before, lead($4 IGNORE NULLS) OVER w AS after " +
		"FROM ($1) AS q WINDOW w AS (PARTITION BY $2 ORDER BY $3)) AS turns"
	events = sqlb.Matching(events, sqlb.Where(events, isTheirs), keys)
	named := sqlb.F("(CASE WHEN $1 THEN TRUE WHEN NOT $2 THEN FALSE END)", isTheirs, isUnnamed)
	events = sqlb.Where(events, sqlb.OneOf(cdc.Op, cdc.Upsert, cdc.Delete))
	order := sqlb.Idents(append(sequenceIn(store.Schema), cdc.Arrival)...)
	row, err := engine.One(ctx, finder.session, sqlb.F(counts, events, sqlb.Idents(keys...), order, named, sqlb.OneOf(cdc.Op, cdc.Upsert)))
	if err != nil {
		return 0, 0, err
	}
	return row.Int(0), row.Int(1), nil
}

// isBehind reports whether a flow, or one before it, has yet to take some of its source's rows.
func (e *Env) isBehind(ctx context.Context, f *pipeline.Flow) (bool, error) {
	if f.Refine == nil || len(f.Problems) > 0 {
		return false, nil
	}
	if unread, err := e.Unread(ctx, f); err != nil || len(unread) > 0 {
		return true, err
	}
	for _, earlier := range f.From.Node.Flows {
		if isBehind, err := e.isBehind(ctx, earlier); err != nil || isBehind {
			return true, err
		}
	}
	return false, nil
}

// namesNobody is the condition for a row without a subject. It is zero if the columns have no place for one.
func (f subjectFinder) namesNobody(columns schema.Schema) sqlb.SQL {
	var unnamed []sqlb.SQL
	for _, subject := range f.subjects {
		for _, l := range locatorsAt(columns, subject.Path, sqlb.Ident) {
			unnamed = append(unnamed, sqlb.F("$1 IS NULL", l.expr))
		}
	}
	if len(unnamed) == 0 {
		return sqlb.SQL{}
	}
	return sqlb.And(unnamed...)
}
