package pipeline

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/templates"
)

// fullName returns what a bare name means: a named view, or layer.table; or "" if nothing has it.
// A stream's name stands for its table: in a medallion, the silver one.
func (g *Graph) fullName(name string) string {
	for _, candidate := range []string{name, lake.Silver + "." + name} {
		if table, ok := g.Find(candidate); ok {
			return table.String()
		}
	}
	own := g.FlowsOf(name)
	for _, kind := range []templates.Kind{templates.Refine, templates.Materialize, templates.Load} {
		i := slices.IndexFunc(own, func(f *Flow) bool { return f.Kind == kind && strings.EqualFold(f.Step, name) })
		if i >= 0 {
			return own[i].Node.String()
		}
	}
	for _, layer := range []string{lake.Gold, lake.Bronze} {
		if table, ok := g.Find(layer + "." + name); ok {
			return table.String()
		}
	}
	return ""
}

// qualifyNames gives each table in a flow's source and SQL its layer, so that nothing later meets a bare name.
// What cannot be parsed is left for link to report.
func (b Builder) qualifyNames(ctx context.Context, g *Graph, f *Flow) {
	row, changed := &f.Definition, false
	set := func(text *string, qualified string) {
		if qualified != "" && qualified != *text {
			*text, changed = qualified, true
		}
	}
	if f.Kind == templates.Refine && !strings.Contains(row.Source, ".") {
		set(&row.Source, g.fullName(row.Source))
	}
	if row.SQL != "" {
		if query, err := b.Parser.Query(ctx, row.SQL, f.Dialect()); err == nil {
			set(&row.SQL, query.WithFullNames(g.fullName))
		}
	}
	for i := range row.Checks {
		if query, err := b.Parser.Query(ctx, row.Checks[i].SQL, f.Dialect()); err == nil {
			set(&row.Checks[i].SQL, query.WithFullNames(func(name string) string {
				if name == This || name == Batch {
					return ""
				}
				return g.fullName(name)
			}))
		}
	}
	expressions := []*string{&row.Filter, &row.ApplyAsDeletes, &row.ApplyAsTruncates}
	for i := range row.Columns {
		expressions = append(expressions, &row.Columns[i])
	}
	for i := range row.Expectations {
		expressions = append(expressions, &row.Expectations[i].Expr)
	}
	for _, text := range expressions {
		if !sqlparse.MayReadTables(*text) {
			continue
		}
		if item, err := b.Parser.Item(ctx, *text, f.Dialect()); err == nil {
			set(text, item.WithFullNames(g.fullName))
		}
	}
	f.SQL = row.SQL
	switch {
	case !changed:
	case f.Refine != nil:
		f.Refine.Rules, f.Refine.Merge = rulesOf(row), mergeOf(row)
	case f.Materialize != nil:
		f.Materialize = viewOf(row)
	case f.Deliver != nil:
		f.Deliver.Rules.Filter, f.Deliver.Rules.Columns = row.Filter, row.Columns
	}
}
