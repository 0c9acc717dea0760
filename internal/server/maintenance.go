package server

import (
	"context"
	"errors"
	"time"

	"ingest/internal/fault"
	"ingest/internal/ops"
	"ingest/internal/workspace"
)

const upkeepPace = time.Hour

// keepMaintained now and then does the upkeep that is due on any table. Runs compact and expire their own, but do not vacuum.
func (s *service) keepMaintained(ctx context.Context) error {
	for wait := time.Minute; fault.Sleep(ctx, wait) == nil; wait = min(upkeepPace, max(s.Retain, time.Minute)) {
		if err := s.maintain(ctx); err != nil && ctx.Err() == nil {
			s.Log.Warn("maintenance failed", "error", s.Workspace.Scrub(err.Error()))
		}
	}
	return ctx.Err()
}

func (s *service) maintain(ctx context.Context) error {
	env, err := s.Workspace.Current(ctx)
	if err != nil {
		return err
	}
	groups, err := ops.Groups(ctx, env, nil)
	if err != nil {
		return err
	}
	due := workspace.Upkeep{Groups: groups, Retain: s.Retain, ByStream: true, OnlyDue: true, Wait: true}
	results, err := ops.Maintain(ctx, s.Workspace, env, due)
	for _, result := range results {
		if result.Err != nil {
			err = errors.Join(err, errors.New(result.Table+": "+result.Error))
		} else if result.Merged+result.Deleted > 0 || result.Expired > 0 {
			s.Log.Info("maintained", "target", result.Table, "files_merged", result.Merged, "files_deleted", result.Deleted,
				"rows_expired", result.Expired)
		}
	}
	return err
}
