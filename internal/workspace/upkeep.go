package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"ingest/internal/lake"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
)

const (
	// UsualRetention is how long old versions stay readable, unless a stream or a flag says otherwise.
	UsualRetention = 7 * 24 * time.Hour
	// safeRetention is long enough that vacuum takes nothing from a batch in progress, so it needs no lock.
	safeRetention = 6 * time.Hour
)

// Upkeep says what to expire, compact and vacuum.
type Upkeep struct {
	Groups []lake.Name
	// Retain is how long old versions stay readable. When negative, nothing is vacuumed.
	Retain time.Duration
	// ByStream puts a stream's own retain.versions before Retain.
	ByStream bool
	Wait     bool
	// OnlyDue leaves out what is not yet worth doing, and passes over a table that another run holds.
	OnlyDue bool
	// Budget, unless it is zero, is the time after which the rest is left for the next run.
	Budget time.Duration
}

// Maintained is what was done to one table and its companions.
type Maintained struct {
	Table string `json:"table"`
	// Merged is how many fewer files the tables have.
	Merged       int      `json:"files_merged"`
	Expired      int64    `json:"rows_expired"`
	Deleted      int      `json:"files_deleted"`
	DeletedBytes int64    `json:"bytes_deleted"`
	LogEntries   int      `json:"log_entries_deleted"`
	Warnings     []string `json:"warnings,omitempty"`
	Err          error    `json:"-"`
	Error        string   `json:"error,omitempty"`
}

// maintainer is the state of one call of Maintain.
type maintainer struct {
	Upkeep
	*Run
	resources *Resources
	// until is when the budget runs out, or zero.
	until time.Time
	// readers are every flow's bookmarks, read when a vacuum first needs them.
	readers map[string][]lake.Bookmark
	expirer *flow.Expirer
}

// chores are what a group needs.
type chores struct{ expire, compact, vacuum bool }

// Maintain expires, compacts and vacuums groups, one at a time, as part of a run. One that fails stops no other.
func (r *Resources) Maintain(ctx context.Context, run *Run, options Upkeep) []Maintained {
	m := &maintainer{Upkeep: options, Run: run, resources: r, expirer: flow.NewExpirer(run.env)}
	results := []Maintained{}
	for _, name := range m.Groups {
		if name.Layer == lake.Sinks || !run.env.Lake.Owns(name) || ctx.Err() != nil {
			continue
		}
		node := &pipeline.Node{Name: name} // a table may outlive its stream
		if table, ok := run.env.Graph.Find(name.String()); ok && table.Node.Name == name {
			node = table.Node
		}
		if m.chores(ctx, node) == (chores{}) {
			continue
		}
		if m.isSpent() {
			break
		}
		if m.until.IsZero() && m.Budget > 0 {
			m.until = time.Now().Add(m.Budget)
		}
		result := Maintained{Table: name.String()}
		result.Err = m.maintain(ctx, node, &result)
		if !m.OnlyDue || !errors.Is(result.Err, ErrBusy) && ctx.Err() == nil {
			results = append(results, m.record(node, result))
		}
	}
	return results
}

func (m *maintainer) isSpent() bool { return !m.until.IsZero() && time.Now().After(m.until) }

func (m *maintainer) retention(node *pipeline.Node) time.Duration {
	if m.ByStream && m.Retain >= 0 && len(node.Flows) > 0 {
		return node.KeepsVersions(m.Retain)
	}
	return m.Retain
}

// chores goes by the head that the run has seen, and reads nothing else.
func (m *maintainer) chores(ctx context.Context, node *pipeline.Node) chores {
	retain, now := m.retention(node), time.Now()
	if !m.OnlyDue {
		return chores{expire: len(node.Retention()) > 0, compact: true, vacuum: retain >= 0}
	}
	head, err := m.env.Head(ctx, node)
	if err != nil || head.Whole() != nil { // its flows say so
		return chores{}
	}
	return chores{flow.NeedsExpiry(node, head, now), head.NeedsCompaction(), retain >= 0 && head.NeedsVacuum(retain, now)}
}

func (m *maintainer) record(node *pipeline.Node, result Maintained) Maintained {
	event := eventlog.Event{Target: result.Table, Kind: "maintain"}
	if len(node.Flows) > 0 {
		event.Stream = node.Flows[0].Name
	}
	for _, warning := range result.Warnings {
		event.Level, event.Message = eventlog.Warning, warning
		m.Event(event)
	}
	if result.Merged+result.Deleted > 0 {
		event.Level, event.Message = eventlog.Info, fmt.Sprintf("%d files fewer after compaction; vacuum deleted %d (%s)",
			result.Merged, result.Deleted, metadata.Size(result.DeletedBytes))
		m.Event(event)
	}
	if result.Err != nil {
		result.Error = m.resources.Scrub(result.Err.Error())
		event.Level, event.Message = eventlog.Error, result.Error
		m.Event(event)
	}
	return result
}

func (m *maintainer) maintain(ctx context.Context, node *pipeline.Node, result *Maintained) error {
	locks, retain := []lake.Name{node.Name}, m.retention(node)
	mayVacuum := m.chores(ctx, node).vacuum
	if mayVacuum && retain < safeRetention {
		// A flow that is reading the table now has no bookmark yet, and so short a retention does not cover it.
		for _, reader := range m.env.Graph.WithDownstream(node.Readers) {
			if !slices.Contains(locks, reader.Node.Name) {
				locks = append(locks, reader.Node.Name)
			}
		}
	}
	unlock, err := m.resources.LockAll(ctx, locks, m.Wait)
	if err != nil {
		return err
	}
	defer unlock()
	m.env.Forget(node) // a run may have committed, or done all this, before the lock was had
	due := m.chores(ctx, node)
	var failures []error
	if due.expire {
		failures = append(failures, m.expire(ctx, node, result))
	}
	if due.compact {
		failures = append(failures, m.compact(ctx, node, result))
	}
	// Where that failed, an old version may be what mends the table.
	if err := errors.Join(failures...); err != nil || !due.vacuum || !mayVacuum {
		return err
	}
	if retain >= safeRetention {
		unlock()
	}
	return m.vacuum(ctx, node, len(locks) > 1, result)
}

// change commits what a function does to a group, and leaves no file behind if that fails.
func (m *maintainer) change(ctx context.Context, node *pipeline.Node, operation string, do func(*lake.Tx, *lake.Session) error) error {
	return m.Transact(ctx, node, func(tx *lake.Tx) error {
		if len(tx.Base().Tables) == 0 {
			return nil
		}
		session := m.env.LocalSession()
		defer session.Close()
		if err := do(tx, session); err != nil {
			tx.Discard(ctx)
			return err
		}
		if m.OnlyDue { // or it would stay due
			tx.Force()
		}
		_, warnings, err := m.Commit(ctx, tx, operation)
		if len(warnings) > 0 { // vacuum must not go on without the checkpoint
			return errors.New(warnings[0])
		}
		return err
	})
}

func (m *maintainer) expire(ctx context.Context, node *pipeline.Node, result *Maintained) error {
	var outcome flow.Expired
	err := m.change(ctx, node, "EXPIRE", func(tx *lake.Tx, session *lake.Session) (err error) {
		outcome, err = m.expirer.Expire(ctx, node, tx, session)
		return err
	})
	if err != nil {
		return err
	}
	result.Expired, result.Warnings = outcome.Rows, outcome.Warnings
	for _, message := range outcome.Messages {
		m.Event(eventlog.Event{
			Stream: node.Flows[0].Name, Target: result.Table, Level: eventlog.Info, Kind: "expire", Message: message + ", by " + m.actor,
		})
	}
	return nil
}

func (m *maintainer) compact(ctx context.Context, node *pipeline.Node, result *Maintained) error {
	merged := 0
	err := m.change(ctx, node, "OPTIMIZE", func(tx *lake.Tx, session *lake.Session) error {
		tables := tx.Base().Tables
		merged = 0
		for _, role := range slices.Sorted(maps.Keys(tables)) {
			if files := tables[role].Files; files == 0 || files == 1 {
				delete(tx.Upkeep.Files, role)
				continue
			}
			table, err := tx.Table(ctx, role)
			if err != nil {
				return err
			}
			fewer, isDone, err := table.CompactUntil(ctx, session, m.until, node.RowsChange(role))
			merged += fewer
			if err != nil || !isDone {
				return err
			}
			tx.Upkeep.Files[role] = len(table.Files())
		}
		tx.Upkeep.Compacted = tx.Base().Batch + 1
		return nil
	})
	if err == nil {
		result.Merged = merged
	}
	return err
}

func (m *maintainer) vacuum(ctx context.Context, node *pipeline.Node, holdsReaders bool, result *Maintained) error {
	head, err := m.env.Head(ctx, node)
	if err != nil {
		return err
	}
	// Bookmarks only move forward, so ones read earlier are safe; but a new reader's must be seen.
	if m.readers == nil || holdsReaders && hasNewReader(node, head, m.readers) {
		if m.readers, err = m.env.Lake.Readers(ctx); err != nil {
			return fmt.Errorf("nothing was vacuumed, since it is not known what flows have yet to read: %w", err)
		}
	}
	began := time.Now().UTC().Truncate(time.Millisecond)
	vacuumed, err := head.VacuumUntil(ctx, m.retention(node), m.readers, m.until)
	result.Deleted, result.DeletedBytes, result.LogEntries = vacuumed.Files, vacuumed.Bytes, vacuumed.LogEntries
	if err != nil || vacuumed.Unfinished || !m.OnlyDue {
		return err
	}
	return m.change(ctx, node, "VACUUM", func(tx *lake.Tx, _ *lake.Session) error {
		tx.Upkeep.Vacuumed = began
		if !vacuumed.Spared && tx.Base().Batch == head.Batch {
			tx.Upkeep.Clean = head.Batch + 1
		}
		return nil
	})
}

func hasNewReader(node *pipeline.Node, head *lake.Head, readers map[string][]lake.Bookmark) bool {
	current := slices.DeleteFunc(slices.Clone(readers[head.InputKey(lake.Target)]), head.Rebuilt)
	return len(current) < len(node.Readers)
}
