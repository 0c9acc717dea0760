package lake

import (
	"context"
	"errors"
	"io/fs"
	"slices"
)

// Losses returns, as changes that only add rows, what a table lost in each commit that can still be read, oldest first.
// Rows that expired are not among them.
func (h *Head) Losses(ctx context.Context, s *Session, role Role) (losses []*Changes, err error) {
	table, err := h.Table(ctx, role)
	if err != nil || !table.Exists() {
		return nil, err
	}
	for version := table.Version; version > 0; version-- {
		went, err := table.lostAt(ctx, s, version)
		if errors.Is(err, ErrMissingFile) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrHistoryGone) {
			break // vacuum goes from the oldest on
		} else if err != nil {
			return nil, err
		}
		if !went.Empty() {
			losses = append(losses, went)
		}
	}
	slices.Reverse(losses)
	return losses, nil
}

func (t *Table) lostAt(ctx context.Context, s *Session, version int64) (*Changes, error) {
	commit := &Changes{Table: t, Next: Bookmark{Version: version - 1}}
	actions, err := t.lake.log(t.root).Entry(ctx, version)
	if err != nil {
		return nil, err
	}
	if step, err := newStep(version, actions, nil); err != nil || len(step.Removed) == 0 {
		return commit, err
	}
	if err := commit.readLog(ctx, version, 0); err != nil {
		return nil, err
	}
	went, _, err := commit.Net(ctx, s, false)
	return went, err
}
