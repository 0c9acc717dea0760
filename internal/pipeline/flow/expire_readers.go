package flow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/refresh"
)

// readersAllow returns the time before which every reader has taken the table's rows, and needs them no more.
// If that is before the one that is due, it says why.
func (x *expiry) readersAllow(ctx context.Context, due time.Time) (cutoff time.Time, cause string, err error) {
	if x.of.Role == cdc.Events {
		return due, "", nil
	}
	for _, f := range x.env.Graph.Flows(func(f *pipeline.Flow) bool { return f.Node.View() == nil && readsTable(f, x.of) }) {
		if cause, err = x.needsAll(ctx, f); cause != "" || err != nil {
			return time.Time{}, cause, err
		}
	}
	// The lake also knows the readers whose streams are invalid, or deleted.
	groups, err := x.env.Lake.Names(ctx, lake.Silver, lake.Gold, lake.Sinks)
	if err != nil {
		return time.Time{}, "", err
	}
	cutoff = due
	for _, group := range groups {
		head, err := x.env.Head(ctx, &pipeline.Node{Name: group})
		if err != nil {
			return time.Time{}, "", fmt.Errorf("nothing expired, since it is not known what flows have yet to read: %w", err)
		}
		for _, id := range slices.Sorted(maps.Keys(head.Flows)) {
			unread, err := x.firstUnread(ctx, head.Flows[id])
			if err != nil {
				return time.Time{}, "", err
			}
			if unread.Before(cutoff) {
				cutoff, cause = unread, hasYetToRead(id)
			}
		}
	}
	return cutoff, cause, nil
}

func hasYetToRead(stream string) string {
	return fmt.Sprintf("%s has yet to read them; let it run, or delete that stream and run: ingest drop %[1]s", stream)
}

// firstUnread returns when the oldest row arrived that a flow has yet to hear of.
func (x *expiry) firstUnread(ctx context.Context, progress lake.Progress) (time.Time, error) {
	source, role := x.tx.Base(), x.of.Role
	bookmark, reads := progress.Inputs[source.InputKey(role)]
	switch {
	case !reads || progress.Done || !source.Changed(role, bookmark):
		return x.now, nil
	case bookmark.Files != 0:
		return time.Time{}, nil
	}
	changes, err := source.Since(ctx, role, bookmark, 0)
	if errors.Is(err, lake.ErrHistoryGone) { // it will start over
		return time.Time{}, nil
	} else if err != nil {
		return time.Time{}, err
	}
	rows, err := changes.Query(ctx, x.session, lake.Read{Hidden: true, AnyOrder: true})
	if err != nil {
		return time.Time{}, err
	}
	return x.firstArrival(ctx, rows)
}

// needsAll says why a reader needs all of the table's rows, or is empty.
func (x *expiry) needsAll(ctx context.Context, f *pipeline.Flow) (string, error) {
	head, err := x.env.Head(ctx, f.Node)
	if err != nil {
		return "", err
	}
	progress := head.Flows[f.ID()]
	_, hasRead := progress.Inputs[x.tx.Base().InputKey(x.of.Role)]
	again := fmt.Sprintf("%s reads them again whenever it runs; let it read a silver table instead", f.Node)
	switch {
	case progress.Done && f.Once, f.Stream.IsRemoved() && !writes(head, f.ID()):
		return "", nil
	case f.Materialize == nil && f.From.Node != x.of.Node:
		return again, nil
	case !hasRead || len(f.Problems) > 0 && f.Materialize != nil:
		return hasYetToRead(f.Name), nil
	case f.Refine != nil && historyKeys(ctx, x.env, f, x.table.Schema) != nil:
		return f.Name + " looks up in them the large values that its source's log leaves out", nil
	case f.Materialize == nil:
		return "", nil
	}
	follows, err := x.followsChanges(ctx, f, head)
	if follows || err != nil {
		return "", err
	}
	return again, nil
}

// followsChanges reports whether a view needs only its inputs' new rows.
func (x *expiry) followsChanges(ctx context.Context, f *pipeline.Flow, head *lake.Head) (bool, error) {
	view, err := x.env.View(ctx, f)
	if err != nil {
		return false, err
	}
	session := x.env.Session(f)
	defer session.Close()
	usual, _, err := view.Explain(ctx, session, head)
	rereads := func(technique string) bool { return technique != refresh.Rows && technique != refresh.Aggregate }
	return !slices.ContainsFunc(strings.Split(usual.Technique, "+"), rereads), err
}

// tablesRead is storedInputs, and the malformed records that a flow takes into its quarantine.
func tablesRead(f *pipeline.Flow) []pipeline.Table {
	tables := storedInputs(f)
	if f.Refine != nil && f.FromLoad() != nil && f.SQL == "" {
		tables = append(tables, pipeline.Table{Node: f.From.Node, Role: lake.Malformed})
	}
	return tables
}

func readsTable(f *pipeline.Flow, table pipeline.Table) bool {
	return slices.Contains(tablesRead(f), table)
}
