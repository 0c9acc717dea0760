package catalog

import (
	"context"
	"time"

	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline"
)

// head returns the one head at which the session sees a group.
func (s *QuerySession) head(ctx context.Context, group lake.Name) (*lake.Head, error) {
	return s.env.Head(ctx, &pipeline.Node{Name: group})
}

// current loads a table at its group's head. A batch reaches the group's logs one after the other,
// so their newest versions could show a table and its quarantine at different batches.
func (s *QuerySession) current(ctx context.Context, name lake.Name) (*lake.Table, error) {
	group, role, err := s.env.Lake.GroupOf(ctx, name)
	if err != nil {
		return nil, err
	}
	head, err := s.head(ctx, group)
	switch {
	case err != nil:
		return nil, err
	case head.Whole() != nil:
		return nil, head.Whole()
	case head.Batch == 0: // a table without a journal
		return s.env.Lake.Load(ctx, name, delta.Latest)
	case !head.Keeps(role, name):
		return nil, delta.ErrNoTable
	}
	return head.Table(ctx, role)
}

// asOf loads a table as it was at a time, but no later than current does.
func (s *QuerySession) asOf(ctx context.Context, name lake.Name, at time.Time) (*lake.Table, error) {
	now, unreadable := s.current(ctx, name) // the past may be whole where the present is not
	then, err := s.env.Lake.LoadAsOf(ctx, name, at)
	if err == nil && unreadable == nil && then.Version > now.Version {
		return now, nil
	}
	return then, err
}
