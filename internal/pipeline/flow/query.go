package flow

import (
	"context"
	"errors"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
	"ingest/templates"
)

// bindQuery returns a flow's sql over the rows that stored gives for each table, and its columns.
func (e *Env) bindQuery(ctx context.Context, s *lake.Session, f *pipeline.Flow,
	stored func(pipeline.Table) (sqlb.SQL, schema.Schema, error),
) (sqlb.SQL, schema.Schema, error) {
	untyped := rules.Untyped{Queries: queriesOf(f, nil)}
	resolve := e.ResolverOf(func(of pipeline.Table) (sqlb.SQL, error) {
		rows, columns, err := stored(of)
		return untyped.Table(rows, columns), err
	})
	query, columns, err := untyped.Describe(ctx, s, func() (sqlb.SQL, error) { return f.Query.Bind(resolve) })
	return query, columns, sqlError(f, err)
}

// queriesOf adds a flow's query, and those of the named views beneath it.
func queriesOf(f *pipeline.Flow, queries []*sqlparse.Query) []*sqlparse.Query {
	if f.Query == nil || slices.Contains(queries, f.Query) {
		return queries
	}
	queries = append(queries, f.Query)
	for _, node := range f.Reads {
		if node.Kind == templates.View {
			queries = queriesOf(node.Flows[0], queries)
		}
	}
	return queries
}

// sqlError places an error in a flow's sql.
func sqlError(f *pipeline.Flow, err error) error {
	if _, waiting := errors.AsType[Waiting](err); waiting || err == nil {
		return err
	}
	return rules.InQuery(f.SQL, err)
}
