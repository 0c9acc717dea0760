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
		isCovered := slices.Contains(h.owners.covered, f)
		if !isCovered || len(f.Node.Flows) > 1 {
			unnamed, takeovers, err = e.countByKey(ctx, &h.owners, f, rows, columns)
		}
		if err == nil && isCovered && !h.takeovers.IsZero() && len(h.owners.kept) == 0 {
			takeovers, err = engine.Count(ctx, h.owners.session, h.takeovers)
		}
		switch retract := fmt.Sprintf("ingest retract %s --where CONDITION", load.Name); {
		case err != nil:
			return err
		case unnamed > 0:
			h.Unsafe = fmt.Errorf("nothing was taken out, since %d record(s) name nobody, but may be the subjects' by their key in %s, "+
				"which ingest cannot tell from bronze; first take out the subjects' records, and those of these that are theirs, "+
				"in each stream that has some, as with: %s",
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

// countByKey counts, in a CDC table's store, the events that name nobody and the takeovers that bronze would misjudge.
// If the store cannot tell, it counts all of bronze's rows that name nobody.
func (e Erasure) countByKey(ctx context.Context, inBronze *owners, f *pipeline.Flow, bronze sqlb.SQL, columns schema.Schema,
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
	isCovered := slices.Contains(inBronze.covered, f)
	if !isCovered && (isBehind || isUnnamed.IsZero()) {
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
	// Bronze judges a covered table's events by its own records alone, which it knows by their time of arrival.
	isOwn := sqlb.F("FALSE")
	if isCovered = isCovered && store.Schema.Has(cdc.Trace[1].Name); isCovered {
		arrivals := sqlb.Select(bronze, sqlb.Ident(schema.IngestedAt))
		isOwn = sqlb.F("coalesce($1 IN ($2), FALSE)", sqlb.Ident(cdc.Trace[1].Name), arrivals)
	}
	events = sqlb.Where(sqlb.Matching(events, sqlb.Where(events, isTheirs), keys), sqlb.OneOf(cdc.Op, cdc.Upsert, cdc.Delete))
	events = sqlb.Extend(events, sqlb.As(isOwn, ownEvent), sqlb.F("CASE WHEN $1 THEN TRUE WHEN NOT $2 THEN FALSE END AS $3",
		isTheirs, isUnnamed, sqlb.Ident(namesSubject)))
	held, taken := verdictsBy(keys, store.Schema)
	if isCovered {
		heldThere, takenThere := verdictsBy(append(slices.Clone(keys), ownEvent), store.Schema)
		held, taken = sqlb.F("$1 <> $2", held, heldThere), sqlb.F("$1 AND NOT $2", taken, takenThere)
	}
	verdicts := sqlb.Select(events, sqlb.As(held, "held"), sqlb.As(taken, "taken"))
	row, err := engine.One(ctx, finder.session, sqlb.Select(verdicts, sqlb.F("count(*) FILTER (held), count(*) FILTER (taken)")))
	if err != nil {
		return 0, 0, err
	}
	return row.Int(0), row.Int(1), nil
}

// Columns that countByKey adds to events. namesSubject is NULL for one that names nobody.
const ownEvent, namesSubject = schema.HelperPrefix + "own", schema.HelperPrefix + "named"

// verdictsBy says, among the events that agree in some columns, whether one is a subject's by its key, and whether it is a takeover.
func verdictsBy(columns []string, store schema.Schema) (isHeld, isTakeover sqlb.SQL) {
	ascending := func(name string) sqlb.SQL { return sqlb.F("$1 NULLS FIRST", sqlb.Ident(name)) }
	order := sqlb.Each(append(sequenceIn(store), cdc.Arrival), ascending)
	over, named := sqlb.F("OVER (PARTITION BY $1 ORDER BY $2)", sqlb.Idents(columns...), sqlb.List(order...)), sqlb.Ident(namesSubject)
	return sqlb.F("($1 IS NULL AND coalesce(lag($1 IGNORE NULLS) $2, lead($1 IGNORE NULLS) $2, FALSE))", named, over),
		sqlb.F("coalesce($1 AND NOT lag($1 IGNORE NULLS) $2 AND lag($3) $2, FALSE)", named, over, sqlb.OneOf(cdc.Op, cdc.Upsert))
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
