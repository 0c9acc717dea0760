package flow

import (
	"context"
	"errors"
	"fmt"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// Resolver binds the names in users' SQL to whole tables at their heads.
func (e *Env) Resolver(ctx context.Context, s *lake.Session) sqlparse.Resolver {
	return e.ResolverOf(func(of pipeline.Table) (sqlb.SQL, error) {
		rows, _, err := e.rowsOf(ctx, s, of)
		return rows, err
	})
}

func (e *Env) rowsOf(ctx context.Context, s *lake.Session, of pipeline.Table) (sqlb.SQL, schema.Schema, error) {
	table, err := e.Table(ctx, of)
	if err != nil {
		return sqlb.SQL{}, nil, err
	}
	rows, err := table.Query(ctx, s)
	return rows, table.Schema, err
}

// Rows returns all the rows of a table or a named view, and their columns.
func (e *Env) Rows(ctx context.Context, s *lake.Session, of pipeline.Table) (sqlb.SQL, schema.Schema, error) {
	view := of.Node.View()
	if view == nil {
		return e.rowsOf(ctx, s, of)
	}
	if len(view.Problems) > 0 {
		return sqlb.SQL{}, nil, invalidView(view)
	}
	return e.Query(ctx, s, view)
}

// Query returns a flow's sql over whole tables, and its columns.
func (e *Env) Query(ctx context.Context, s *lake.Session, f *pipeline.Flow) (sqlb.SQL, schema.Schema, error) {
	return e.bindQuery(ctx, s, f, func(of pipeline.Table) (sqlb.SQL, schema.Schema, error) { return e.rowsOf(ctx, s, of) })
}

// ResolverOf binds the names in users' SQL: a named view to its query, and a stored table to what stored gives.
func (e *Env) ResolverOf(stored func(pipeline.Table) (sqlb.SQL, error)) sqlparse.Resolver {
	var resolve sqlparse.Resolver
	resolve = func(ref sqlparse.TableRef) (sqlb.SQL, error) {
		table, ok := e.Graph.Find(ref.String())
		if !ok {
			return sqlb.SQL{}, fmt.Errorf("no stream makes %s", ref)
		}
		view := table.Node.View()
		if view == nil {
			return stored(table)
		}
		if len(view.Problems) > 0 { // a cycle is one, so this recursion ends
			return sqlb.SQL{}, invalidView(view)
		}
		return view.Query.Bind(resolve)
	}
	return resolve
}

// parseRules checks a flow's expressions.
func (e *Env) parseRules(ctx context.Context, f *pipeline.Flow) (*rules.Set, error) {
	return rules.Parse(ctx, e.Parser, f.Dialect(), f.Rules(), f.Merge())
}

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

func invalidView(view *pipeline.Flow) error {
	return fmt.Errorf("the view %s is invalid: %w", view.Node, view.Problems[0])
}
