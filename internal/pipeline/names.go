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
// A stream's name stands for its table: in a medallion, the silver one. What a removed stream left behind comes last.
func (g *Graph) fullName(name string) string {
	var candidates []*Node
	named := func(names ...string) {
		for _, each := range names {
			if table, ok := g.Find(each); ok {
				candidates = append(candidates, table.Node)
			}
		}
	}
	named(name, lake.Silver+"."+name)
	own := g.FlowsOf(name)
	for _, kind := range []templates.Kind{templates.Refine, templates.Materialize, templates.Load} {
		for _, f := range own {
			if f.Kind == kind && strings.EqualFold(f.Step, name) {
				candidates = append(candidates, f.Node)
			}
		}
	}
	named(lake.Gold+"."+name, lake.Bronze+"."+name)
	if len(candidates) == 0 {
		return ""
	}
	isKept := func(node *Node) bool { return slices.ContainsFunc(node.Flows, (*Flow).IsEnabled) }
	return candidates[max(0, slices.IndexFunc(candidates, isKept))].String()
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
