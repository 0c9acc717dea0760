package flow

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
)

// expiredRow is the row of an event whose record has expired from bronze.
const expiredRow = -1

// expiredEvents returns what the CDC table's store still says of expired records: of some keys, and, with alsoTheirs, of the subjects'.
func (o *owners) expiredEvents(ctx context.Context, gone map[lake.Role]lake.Expiry, s pipeline.Subject, keys []string,
	alsoTheirs bool,
) (map[string][]keyEvent, error) {
	expired, merge := gone[lake.Target], o.reader.Merge()
	if expired.Rows == 0 || len(keys) == 0 && !alsoTheirs || len(o.keys) != len(merge.Keys) {
		return nil, nil
	}
	head, err := o.env.Head(ctx, o.reader.Node)
	if err != nil {
		return nil, err
	}
	store, err := head.Table(ctx, cdc.Events)
	if err != nil || !store.Schema.Has(cdc.Trace[1].Name) {
		return nil, err
	}
	paths := o.env.projectedPaths(ctx, o.reader, []string{s.Path})
	if len(paths) == 0 {
		return nil, nil
	}
	s.Path = paths[0]
	inStore := owners{subjectFinder: o.subjectFinder, keying: keying{keys: merge.Keys}}
	inStore.subjects = []pipeline.Subject{s}
	if len(o.sequence) > 0 {
		inStore.sequence = sequenceIn(store.Schema)
	}
	rows, err := store.Query(ctx, o.session)
	if err != nil {
		return nil, err
	}
	rows = sqlb.Where(rows, sqlb.F("$1 < $2", sqlb.Ident(cdc.Trace[1].Name), sqlb.Time(expired.Before)))
	if alsoTheirs {
		isTheirs, err := inStore.condition(ctx, rows, store.Schema)
		if err != nil {
			return nil, err
		}
		theirs, err := inStore.keysIn(ctx, rows, store.Schema, isTheirs)
		if err != nil {
			return nil, err
		}
		keys = slices.Concat(keys, theirs)
	}
	events, err := inStore.events(ctx, s, sqlb.Where(rows, isAmong(inStore.key(store.Schema), keys)), store.Schema, sqlb.String(""))
	return withRow(events, expiredRow), err
}

func withRow(events map[string][]keyEvent, row int64) map[string][]keyEvent {
	for _, of := range events {
		for i := range of {
			of[i].row = row
		}
	}
	return events
}

// sequenceIn returns the columns that order an event store. Any other table has none.
func sequenceIn(columns schema.Schema) []string {
	return columns.Where(func(f schema.Field) bool { return strings.HasPrefix(f.Name, schema.HelperPrefix+"by_") }).Names()
}

// withUnnamed adds to the condition for the subjects' rows, in a CDC table or its event store, those that are theirs by their key.
func (e Erasure) withUnnamed(ctx context.Context, f subjectFinder, node *pipeline.Node, table *lake.Table, isTheirs sqlb.SQL,
) (_ sqlb.SQL, err error) {
	merge := node.Flows[0].Merge()
	isKey := func(s pipeline.Subject) bool { return holdsPath(merge.Keys, s.Path) }
	if !merge.IsCDC() || slices.ContainsFunc(f.subjects, isKey) {
		return isTheirs, nil
	}
	isLast := len(sequenceIn(table.Schema)) == 0 && !merge.History // the row is its key's last event, and only the store has the others
	if isLast {
		if table, err = e.Env.Table(ctx, pipeline.Table{Node: node, Role: cdc.Events}); err != nil {
			return isTheirs, err
		}
	}
	order := []string{cdc.StartAt}
	if sequence := sequenceIn(table.Schema); len(sequence) > 0 {
		order = slices.Concat(sequence, []string{cdc.Arrival})
	}
	rows, err := table.Query(ctx, f.session)
	if err != nil {
		return isTheirs, err
	}
	namesThem, err := f.condition(ctx, rows, table.Schema)
	if err != nil || namesThem.IsZero() {
		return isTheirs, err
	}
	unnamed := sqlb.And(f.namesNobody(table.Schema))
	const held = "SELECT * FROM ($1) AS q WINDOW w AS (PARTITION BY $2 ORDER BY $3) QUALIFY $4 AND coalesce(last_value($5 IGNORE NULLS) " +
		"OVER w, first_value($5 IGNORE NULLS) OVER (w ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING))"
	picks, identity := unnamed, slices.Concat(merge.Keys, order)
	if isLast {
		picks, identity = sqlb.And(picks, sqlb.F("lead(1) OVER w IS NULL")), merge.Keys
	}
	holder := sqlb.F("CASE WHEN $1 THEN TRUE WHEN NOT $2 THEN FALSE END", namesThem, unnamed)
	rows = sqlb.Matching(rows, sqlb.Where(rows, namesThem), merge.Keys)
	isHeld, err := oneOfRows(ctx, f.session, sqlb.F(held, rows, sqlb.Idents(merge.Keys...), sqlb.Idents(order...), picks, holder), identity)
	return sqlb.Or(isTheirs, isHeld), err
}
