package ops

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ingest/controltable"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/metadata"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/internal/workspace/eventlog"
)

// safeRetention is long enough that vacuum takes nothing from a batch in progress, so it needs no lock.
const safeRetention = 6 * time.Hour

// Groups returns the lake's groups that some names mean: tables, or streams, even if their row is gone.
// No names mean all. Bronze comes first, and sinks last.
func Groups(ctx context.Context, env *flow.Env, names []string) ([]lake.Name, error) {
	all, err := env.Lake.Names(ctx, lake.Bronze, lake.Silver, lake.Gold, lake.Sinks)
	if err != nil || len(names) == 0 {
		return all, err
	}
	chosen := map[lake.Name]bool{}
	for _, name := range names {
		known := env.Graph.Metadata.Find(name) != nil
		for _, group := range all {
			if strings.EqualFold(group.String(), name) || isWrittenBy(ctx, env, group, name) {
				chosen[group], known = true, true
			}
		}
		if !known {
			var streams []string
			for _, stream := range env.Graph.Metadata.Streams {
				streams = append(streams, stream.Name)
			}
			return nil, fmt.Errorf("%w %q%s", controltable.ErrNotFound, name, fault.DidYouMean(name, streams))
		}
	}
	return slices.DeleteFunc(all, func(group lake.Name) bool { return !chosen[group] }), nil
}

func isWrittenBy(ctx context.Context, env *flow.Env, group lake.Name, stream string) bool {
	for _, f := range env.Graph.FlowsOf(stream) {
		if f.Node.Name == group {
			return true
		}
	}
	head, err := env.Lake.Open(ctx, group)
	if err != nil {
		return false
	}
	_, wrote := head.Flows[strings.ToLower(stream)]
	return wrote
}

// Maintenance says what to maintain.
type Maintenance struct {
	Groups []lake.Name
	// Retain is how long old versions stay readable. When negative, nothing is vacuumed.
	Retain time.Duration
	Wait   bool
}

// Maintained is what was done to one table and its companions.
type Maintained struct {
	Table string `json:"table"`
	// Merged is how many fewer files the tables have.
	Merged       int    `json:"files_merged"`
	Deleted      int    `json:"files_deleted"`
	DeletedBytes int64  `json:"bytes_deleted"`
	LogEntries   int    `json:"log_entries_deleted"`
	Err          error  `json:"-"`
	Error        string `json:"error,omitempty"`
}

// Maintain compacts and vacuums groups, one at a time. One that fails stops no other.
func Maintain(ctx context.Context, w *workspace.Workspace, env *flow.Env, m Maintenance) ([]Maintained, error) {
	var readers map[string][]lake.Bookmark
	var events []eventlog.Event
	results := []Maintained{}
	for _, name := range m.Groups {
		if name.Layer == lake.Sinks || ctx.Err() != nil {
			continue
		}
		result := Maintained{Table: name.String()}
		event := eventlog.Event{Target: name.String(), Level: eventlog.Info, Kind: "maintain"}
		result.Err = m.maintain(ctx, w, env, name, &readers, &result)
		if result.Err != nil {
			result.Error = w.Scrub(result.Err.Error())
			event.Level, event.Message = eventlog.Error, result.Error
		} else if result.Merged+result.Deleted > 0 {
			event.Message = fmt.Sprintf("%d files fewer after compaction; vacuum deleted %d (%s)", result.Merged, result.Deleted, metadata.Size(result.DeletedBytes))
		}
		results = append(results, result)
		if event.Message != "" {
			events = append(events, event)
		}
	}
	log, err := w.Events()
	if err == nil && len(events) > 0 {
		err = log.Add(ctx, events...)
	}
	return results, err
}

func (m Maintenance) maintain(ctx context.Context, w *workspace.Workspace, env *flow.Env, name lake.Name, readers *map[string][]lake.Bookmark, result *Maintained) error {
	locks := []lake.Name{name}
	if table, ok := env.Graph.Find(name.String()); ok && m.Retain >= 0 && m.Retain < safeRetention {
		// A flow that is reading the table now has no bookmark yet, and so short a retention does not cover it.
		for _, reader := range env.Graph.WithDownstream(table.Node.Readers) {
			if !slices.Contains(locks, reader.Node.Name) {
				locks = append(locks, reader.Node.Name)
			}
		}
	}
	unlock, err := w.LockAll(ctx, locks, m.Wait)
	if err != nil {
		return err
	}
	defer unlock()
	head, err := env.Lake.Open(ctx, name)
	if err != nil {
		return err
	}
	if head, err = compact(ctx, env, head, result); err != nil || m.Retain < 0 {
		return err
	}
	if m.Retain >= safeRetention {
		unlock()
	}
	// Bookmarks only move forward, so ones read earlier are safe; but a new reader's must be seen.
	if *readers == nil || len(locks) > 1 && hasNewReader(env, head, *readers) {
		if *readers, err = env.Lake.Readers(ctx); err != nil {
			return fmt.Errorf("nothing was vacuumed, since it is not known what flows have yet to read: %w", err)
		}
	}
	vacuumed, err := head.Vacuum(ctx, m.Retain, *readers)
	result.Deleted, result.DeletedBytes, result.LogEntries = vacuumed.Files, vacuumed.Bytes, vacuumed.LogEntries
	return err
}

func hasNewReader(env *flow.Env, head *lake.Head, readers map[string][]lake.Bookmark) bool {
	table, _ := env.Graph.Find(head.Name().String())
	current := slices.DeleteFunc(slices.Clone(readers[head.InputKey(lake.Target)]), head.Rebuilt)
	return len(current) < len(table.Node.Readers)
}

func compact(ctx context.Context, env *flow.Env, head *lake.Head, result *Maintained) (*lake.Head, error) {
	tx, session := head.Begin(), env.LocalSession()
	defer session.Close()
	merged := 0
	for _, role := range slices.Sorted(maps.Keys(head.Tables)) {
		if files := head.Tables[role].Files; files == 0 || files == 1 {
			continue
		}
		table, err := tx.Table(ctx, role)
		if err != nil {
			return nil, err
		}
		fewer, err := table.Compact(ctx, session)
		if err != nil {
			return nil, err
		}
		merged += fewer
	}
	head, err := tx.Commit(ctx, "OPTIMIZE")
	if head != nil {
		result.Merged = merged
	}
	return head, err
}
