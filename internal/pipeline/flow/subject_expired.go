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
		inStore.sequence = store.Schema.Where(func(f schema.Field) bool { return strings.HasPrefix(f.Name, schema.HelperPrefix+"by_") }).Names()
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
