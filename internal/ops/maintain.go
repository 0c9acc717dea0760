package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/internal/workspace/eventlog"
)

// safeRetention is long enough that vacuum takes nothing from a batch in progress, so it needs no lock.
const safeRetention = 6 * time.Hour

// Groups returns the lake's groups that some names mean: tables, or streams, even deleted ones.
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
			return nil, UnknownStream(env.Graph, name)
		}
	}
	return slices.DeleteFunc(all, func(group lake.Name) bool { return !chosen[group] }), nil
}

// UnknownStream returns the error for a name that no stream has, with the nearest that one does.
func UnknownStream(g *pipeline.Graph, name string) error {
	var names []string
	for _, stream := range g.Metadata.Streams {
		names = append(names, stream.Name)
	}
	return fmt.Errorf("%w %q%s", controltable.ErrNotFound, name, fault.DidYouMean(name, names))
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

// maintainer is the state of one call of Maintain.
type maintainer struct {
	Maintenance
	workspace *generic.Workspace
	env       *flow.Env
	run       *workspace.Run
	// readers are every flow's bookmarks, read when a vacuum first needs them.
	readers map[string][]lake.Bookmark
}

// Maintain compacts and vacuums groups, one at a time. One that fails stops no other.
func Maintain(ctx context.Context, w *generic.Workspace, env *flow.Env, options Maintenance) ([]Maintained, error) {
	run, err := w.StartRun(env, "maintain", workspace.Actor(), true)
	if err != nil {
		return nil, err
	}
	m := &maintainer{Maintenance: options, workspace: w, env: env, run: run}
	results, status := []Maintained{}, eventlog.OK
	for _, name := range m.Groups {
		if name.Layer == lake.Sinks || !env.Lake.Owns(name) || ctx.Err() != nil {
			continue
		}
		result := Maintained{Table: name.String()}
		event := eventlog.Event{Target: name.String(), Level: eventlog.Info, Kind: "maintain"}
		result.Err = m.maintain(ctx, name, &result)
		if result.Err != nil {
			result.Error, status = w.Scrub(result.Err.Error()), eventlog.Failed
			event.Level, event.Message = eventlog.Error, result.Error
			run.Event(event)
		} else if result.Merged+result.Deleted > 0 {
			event.Message = fmt.Sprintf("%d files fewer after compaction; vacuum deleted %d (%s)",
				result.Merged, result.Deleted, metadata.Size(result.DeletedBytes))
			run.Event(event)
		}
		results = append(results, result)
	}
	return results, run.Finish(status)
}

func (m *maintainer) maintain(ctx context.Context, name lake.Name, result *Maintained) error {
	locks := []lake.Name{name}
	if table, ok := m.env.Graph.Find(name.String()); ok && m.Retain >= 0 && m.Retain < safeRetention {
		// A flow that is reading the table now has no bookmark yet, and so short a retention does not cover it.
		for _, reader := range m.env.Graph.WithDownstream(table.Node.Readers) {
			if !slices.Contains(locks, reader.Node.Name) {
				locks = append(locks, reader.Node.Name)
			}
		}
	}
	unlock, err := m.workspace.LockAll(ctx, locks, m.Wait)
	if err != nil {
		return err
	}
	defer unlock()
	var head *lake.Head
	node := &pipeline.Node{Name: name} // a table may outlive its stream
	m.env.Forget(node)                 // a run may have committed before the lock was had
	err = m.run.Transact(ctx, node, func(tx *lake.Tx) (err error) {
		head, result.Merged, err = m.compact(ctx, tx)
		return err
	})
	if err != nil || m.Retain < 0 {
		return err
	}
	if m.Retain >= safeRetention {
		unlock()
	}
	// Bookmarks only move forward, so ones read earlier are safe; but a new reader's must be seen.
	if m.readers == nil || len(locks) > 1 && hasNewReader(m.env, head, m.readers) {
		if m.readers, err = m.env.Lake.Readers(ctx); err != nil {
			return fmt.Errorf("nothing was vacuumed, since it is not known what flows have yet to read: %w", err)
		}
	}
	vacuumed, err := head.Vacuum(ctx, m.Retain, m.readers)
	result.Deleted, result.DeletedBytes, result.LogEntries = vacuumed.Files, vacuumed.Bytes, vacuumed.LogEntries
	return err
}

func hasNewReader(env *flow.Env, head *lake.Head, readers map[string][]lake.Bookmark) bool {
	table, _ := env.Graph.Find(head.Name().String())
	current := slices.DeleteFunc(slices.Clone(readers[head.InputKey(lake.Target)]), head.Rebuilt)
	return len(current) < len(table.Node.Readers)
}

// compact merges small files, and returns the new head and how many fewer files there are.
func (m *maintainer) compact(ctx context.Context, tx *lake.Tx) (*lake.Head, int, error) {
	session := m.env.LocalSession()
	defer session.Close()
	merged, tables := 0, tx.Base().Tables
	for _, role := range slices.Sorted(maps.Keys(tables)) {
		if files := tables[role].Files; files == 0 || files == 1 {
			continue
		}
		table, err := tx.Table(ctx, role)
		if err != nil {
			return nil, 0, err
		}
		fewer, err := table.Compact(ctx, session)
		if err != nil {
			return nil, 0, err
		}
		merged += fewer
	}
	head, warnings, err := m.run.Commit(ctx, tx, "OPTIMIZE")
	if err != nil {
		return nil, 0, err
	}
	if len(warnings) > 0 { // vacuum must not go on without the checkpoint
		err = errors.New(warnings[0])
	}
	return head, merged, err
}
