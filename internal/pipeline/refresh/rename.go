package refresh

import (
	"context"
	"encoding/json"

	"ingest/internal/lake"
)

// Succeed returns the memory with which the view goes on from another that differs only in its inputs' names.
// It is nil if the head's progress is not that other view's.
func (v *View) Succeed(ctx context.Context, session *lake.Session, head *lake.Head, former *View) (json.RawMessage, error) {
	m := v.remembered(head)
	if m.Definition != former.definition() || m.Definition == v.definition() {
		return nil, nil
	}
	was, err := former.prepare(ctx, session, head)
	if err != nil {
		return nil, err
	}
	now, err := v.prepare(ctx, session, head)
	if err != nil {
		return nil, err
	}
	m.Definition = v.definition()
	if m.Types == was.types {
		m.Types = now.types
	}
	if was.plan != nil && now.plan != nil && m.Stages == was.plan.digest() {
		m.Stages = now.plan.digest()
	}
	return json.Marshal(m)
}
