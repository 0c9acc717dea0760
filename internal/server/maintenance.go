package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"ingest/internal/lake"
	"ingest/internal/ops"
	"ingest/internal/workspace"
)

const (
	// compactEvery is how many runs may add files to a table before they are merged.
	compactEvery = 30
	vacuumPace   = time.Hour
)

// compactions knows which tables are due for compaction.
type compactions struct {
	mu      sync.Mutex
	changes map[string]int
	due     chan struct{}
}

func newCompactions() *compactions {
	return &compactions{changes: map[string]int{}, due: make(chan struct{}, 1)}
}

func (j *compactions) changed(table string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.changes[table]++
	if j.changes[table] >= compactEvery {
		select {
		case j.due <- struct{}{}:
		default:
		}
	}
}

func (j *compactions) take() (tables []lake.Name) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for table, changes := range j.changes {
		if name := lake.ParseName(table); changes >= compactEvery {
			delete(j.changes, table)
			if name.Layer != "sink" {
				tables = append(tables, name)
			}
		}
	}
	return tables
}

// keepMaintained compacts the tables that change often, and now and then maintains them all.
func (s *service) keepMaintained(ctx context.Context) error {
	pace := min(vacuumPace, max(s.Retain, time.Minute))
	vacuum := time.NewTimer(time.Minute)
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.compactions.due:
			err = s.maintain(ctx, ops.Maintenance{Groups: s.compactions.take(), Retain: -1, Wait: true})
		case <-vacuum.C:
			err = s.maintain(ctx, ops.Maintenance{Retain: s.Retain, Wait: true})
			vacuum.Reset(pace)
		}
		if err != nil && ctx.Err() == nil {
			s.Log.Warn("maintenance failed", "error", s.Workspace.Scrub(err.Error()))
		}
	}
}

func (s *service) maintain(ctx context.Context, m ops.Maintenance) error {
	env, err := s.Workspace.Current(ctx)
	if err == nil && m.Retain >= 0 {
		m.Groups, err = ops.Groups(ctx, env, nil)
	}
	if err != nil {
		return err
	}
	results, err := ops.Maintain(ctx, s.Workspace, env, m)
	for _, result := range results {
		if result.Err != nil && !errors.Is(result.Err, workspace.ErrBusy) {
			err = errors.Join(err, errors.New(result.Table+": "+result.Error))
		} else if result.Merged+result.Deleted > 0 {
			s.Log.Info("maintained", "target", result.Table, "files_merged", result.Merged, "files_deleted", result.Deleted)
		}
	}
	return err
}
