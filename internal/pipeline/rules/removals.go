package rules

import (
	"context"
	"errors"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Premature reports whether Judge may have failed only because every row is a delete or a truncate.
// Those need not have the columns that the first upsert will bring.
func (s *Set) Premature(ctx context.Context, session engine.Session, in Input, cause error) bool {
	if _, inExpression := errors.AsType[Error](cause); !inExpression || !s.merge.IsCDC() {
		return false
	}
	j := &judge{set: s, session: session, in: in}
	var removes []sqlb.SQL
	if j.hasChangeOps() {
		removes = append(removes, sqlb.OneOf(schema.ChangeOp, schema.OpDelete, schema.OpTruncate))
	}
	for _, e := range []*expression{s.deletes, s.truncates} {
		if e == nil {
			continue
		}
		// A condition on a column that has not come yet holds for no row.
		if value, err := e.Bind(in.Resolve); err == nil {
			if _, err := session.Describe(ctx, j.over(in.Rows, sqlb.As(value, "removes"))); err == nil {
				removes = append(removes, sqlb.Cast(value, schema.Of(schema.Bool)))
			}
		}
	}
	if len(removes) == 0 {
		return false
	}
	removals := sqlb.F("count(CASE WHEN $1 THEN 1 END) AS removals", sqlb.Or(removes...))
	counts, err := engine.One(ctx, session, j.over(in.Rows, sqlb.F("count(*) AS events"), removals))
	return err == nil && counts.Int(0) > 0 && counts.Int(0) == counts.Int(1)
}
