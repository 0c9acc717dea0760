// Package catalog answers what a table is, where its values come from, and where something is to be found.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/ops/access"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

// ErrNotFound marks a name that means nothing, or nothing within the scope.
var ErrNotFound = errors.New("not found")

// Catalog answers one person's questions at one moment. It is not safe for concurrent use.
type Catalog struct {
	env   *flow.Env
	scope *access.Scope

	columns map[pipeline.Table]schema.Schema
	derived map[*pipeline.Flow]derivation
	// foreseen has what the loads that have yet to run would remember.
	foreseen map[*pipeline.Flow][]byte
}

// New returns the part of a lake's catalog that lies within a scope.
func New(env *flow.Env, scope *access.Scope) *Catalog {
	return &Catalog{env: env, scope: scope, columns: map[pipeline.Table]schema.Schema{}, derived: map[*pipeline.Flow]derivation{}}
}

// Subject is what a name means: a stream's tables, one table, or one of its columns.
type Subject struct {
	Name   string
	Tables []pipeline.Table
	Column string
}

// Resolve reads a stream's name, a view's, layer.table or layer.table.column.
// A stream or a view may stand for layer.table before a column.
func (c *Catalog) Resolve(ctx context.Context, name string) (Subject, error) {
	if tables := c.tablesNamed(name); len(tables) > 0 {
		return Subject{Name: name, Tables: tables}, nil
	}
	if err := c.env.Graph.WhyInvalid(name); err != nil && c.scope.IsAdmin() {
		return Subject{}, err
	}
	// A column's name may have dots of its own, so the table is the first one or two parts.
	parts := strings.SplitN(name, ".", 3)
	for n := len(parts) - 1; n > 0; n-- {
		if tables := c.tablesNamed(strings.Join(parts[:n], ".")); len(tables) > 0 {
			return c.resolveColumn(ctx, mainTables(tables)[0], strings.Join(parts[n:], "."))
		}
	}
	var known []string
	for _, table := range c.scope.Tables() {
		known = append(known, table.String(), table.Node.Flows[0].Name)
	}
	slices.Sort(known)
	return Subject{}, fmt.Errorf("%w: no stream or table is named %q%s", ErrNotFound, name, fault.DidYouMean(name, slices.Compact(known)))
}

func (c *Catalog) tablesNamed(name string) (tables []pipeline.Table) {
	if table, ok := c.scope.Find(name); ok {
		return []pipeline.Table{table}
	}
	for _, f := range c.env.Graph.FlowsOf(name) {
		if table := f.Node.Target(); c.scope.Sees(table) && !slices.Contains(tables, table) {
			tables = append(tables, table)
		}
	}
	if len(tables) > 0 || strings.Contains(name, ".") {
		return tables
	}
	for _, layer := range []string{lake.Silver, lake.Gold, lake.Bronze} {
		if table, ok := c.scope.Find(layer + "." + name); ok {
			return []pipeline.Table{table}
		}
	}
	return nil
}

func (c *Catalog) resolveColumn(ctx context.Context, table pipeline.Table, column string) (Subject, error) {
	c.foresee(ctx, table)
	names := c.columnNames(ctx, table)
	i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, column) })
	switch {
	case len(names) == 0:
		return Subject{}, fmt.Errorf("%w: the columns of %s are not known yet; run ingest sync", ErrNotFound, table)
	case i < 0:
		if path := memberPath(c.schemaOf(ctx, table), column); path != nil {
			column = strings.Join(path, ".")
			return Subject{Name: table.String() + "." + column, Tables: []pipeline.Table{table}, Column: column}, nil
		}
		return Subject{}, fmt.Errorf("%w: %s has no column %q%s", ErrNotFound, table, column, fault.DidYouMean(column, names))
	}
	return Subject{Name: table.String() + "." + names[i], Tables: []pipeline.Table{table}, Column: names[i]}, nil
}

// mainTables picks those of a stream's tables that its name stands for: silver, in a medallion.
func mainTables(tables []pipeline.Table) []pipeline.Table {
	refined := slices.DeleteFunc(slices.Clone(tables), func(t pipeline.Table) bool { return t.Node.Kind != templates.Refine })
	if len(refined) > 0 {
		return refined
	}
	return tables
}

// stored loads a table. It is nil for one that has no data yet, or is never stored.
func (c *Catalog) stored(ctx context.Context, of pipeline.Table) (*lake.Table, error) {
	if !of.Node.IsStored() {
		return nil, nil
	}
	table, err := c.env.Table(ctx, of)
	if _, none := errors.AsType[flow.Waiting](err); none {
		return nil, nil
	}
	return table, err
}

// schemaOf returns a table's or a named view's columns, or nil if they cannot be told.
// A table that cannot be read counts as unknown here; its status says why.
func (c *Catalog) schemaOf(ctx context.Context, of pipeline.Table) schema.Schema {
	columns, known := c.columns[of]
	if known {
		return columns
	}
	if of.Node.Kind == templates.View {
		columns = c.describeQuery(ctx, of.Node.Flows[0])
	} else if table, err := c.stored(ctx, of); err == nil && table != nil {
		columns = table.Schema
	}
	c.columns[of] = columns
	return columns
}

func (c *Catalog) describeQuery(ctx context.Context, f *pipeline.Flow) schema.Schema {
	if f.Query == nil || len(f.Problems) > 0 { // a cycle is a problem, so this recursion ends
		return nil
	}
	query, err := f.Query.Bind(c.env.ResolverOf(func(of pipeline.Table) (sqlb.SQL, error) {
		if columns := c.schemaOf(ctx, of); len(columns) > 0 {
			return sqlb.Empty(columns), nil
		}
		return sqlb.SQL{}, flow.Waiting{For: of.String()}
	}))
	if err != nil {
		return nil
	}
	session := c.env.LocalSession()
	defer session.Close()
	columns, _ := session.Describe(ctx, query) // nil for SQL that only Spark binds
	return columns
}

// foresee finds the columns of tables that have no data yet, and of what reads them, from the local files that wait.
func (c *Catalog) foresee(ctx context.Context, tables ...pipeline.Table) {
	var empty []*pipeline.Flow
	for _, table := range tables {
		if from := table.Node.Flows[0].From; table.Node.Kind == templates.Deliver && from.Node != nil {
			table = from
		}
		if len(c.schemaOf(ctx, table.Node.Target())) == 0 {
			empty = append(empty, table.Node.Flows...)
		}
	}
	if len(empty) == 0 {
		return
	}
	found, _ := flow.ProbeAround(ctx, c.env, empty) // fails only when canceled
	for table, columns := range found.Columns {
		if len(c.schemaOf(ctx, table)) == 0 {
			c.columns[table] = columns
		}
	}
	c.foreseen = found.Memories
	clear(c.derived)
}

// Flow finds the flow that the event log calls by its stream and its table, or returns nil.
func Flow(g *pipeline.Graph, stream, target string) *pipeline.Flow {
	if table, ok := g.Find(target); ok {
		for _, f := range table.Node.Flows {
			if strings.EqualFold(f.Name, stream) {
				return f
			}
		}
	}
	return nil
}
