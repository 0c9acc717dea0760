package flow

import (
	"context"
	"errors"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// bindQuery returns a flow's sql over the rows that stored gives for each table, and its columns.
func (e *Env) bindQuery(ctx context.Context, s *lake.Session, f *pipeline.Flow,
	stored func(pipeline.Table) (sqlb.SQL, schema.Schema, error),
) (sqlb.SQL, schema.Schema, error) {
	untyped := rules.Untyped{Queries: f.Queries()}
	resolve := e.ResolverOf(func(of pipeline.Table) (sqlb.SQL, error) {
		rows, columns, err := stored(of)
		return untyped.Table(rows, columns), err
	})
	query, columns, err := untyped.Describe(ctx, s, func() (sqlb.SQL, error) { return f.Query.Bind(resolve) })
	return query, columns, sqlError(f, err)
}

// sqlError places an error in a flow's sql.
func sqlError(f *pipeline.Flow, err error) error {
	if _, waiting := errors.AsType[Waiting](err); waiting || err == nil {
		return err
	}
	return rules.InQuery(f.SQL, err)
}
