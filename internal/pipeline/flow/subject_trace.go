package flow

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/pipeline"
)

// columnsOf returns a stored table's columns, for lineage.
func (e *Env) columnsOf(ctx context.Context) sqlparse.ColumnsOf {
	return func(name string) schema.Schema {
		of, ok := e.Graph.Find(name)
		if !ok || !of.Node.IsStored() {
			return nil
		}
		table, err := e.Table(ctx, of)
		if err != nil {
			return nil // whoever reads the table meets the error
		}
		return table.Schema
	}
}

// subjectPaths returns where a table's rows have a kind of subject's value, as it was in the source.
func (e *Env) subjectPaths(ctx context.Context, of pipeline.Table, kind string) []string {
	paths := of.Node.SubjectPaths(kind)
	for _, f := range of.Node.Flows {
		if f.Load != nil || len(f.Problems) > 0 { // a cycle is a problem, so this recursion ends
			continue
		}
		arrived := e.arrivedPaths(ctx, f, kind)
		if of == f.Node.Target() {
			arrived = e.projectedPaths(ctx, f, arrived)
		}
		paths = append(paths, arrived...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// arrivedPaths is subjectPaths for a flow's rows before its `columns`.
func (e *Env) arrivedPaths(ctx context.Context, f *pipeline.Flow, kind string) (paths []string) {
	if f.Query == nil {
		return e.subjectPaths(ctx, f.From, kind)
	}
	for _, output := range f.Query.Lineage(e.columnsOf(ctx)) {
		if len(output.From) != 1 || !f.Query.OnlyCopies(output.From[0].Column, output.Name) {
			continue
		}
		if from, ok := e.Graph.Find(output.From[0].Table); ok {
			paths = append(paths, movedPaths(e.subjectPaths(ctx, from, kind), output.From[0].Column, output.Name)...)
		}
	}
	return paths
}

// projectedPaths follows some paths through a flow's `columns`.
func (e *Env) projectedPaths(ctx context.Context, f *pipeline.Flow, arrived []string) (paths []string) {
	columns := f.Rules().Columns
	if len(columns) == 0 {
		return arrived
	}
	for _, text := range columns {
		item, err := e.Parser.Item(ctx, text, f.Dialect())
		if err != nil {
			continue // the flow fails with it
		}
		star := cmp.Or(item.Star, item.Qualified)
		if star == nil {
			paths = append(paths, movedPaths(arrived, cmp.Or(item.Column, item.Copies()), item.Name)...)
			continue
		}
		changed := slices.Clone(star.Exclude)
		for _, replaced := range star.Replace {
			changed, paths = append(changed, replaced.Column), append(paths, movedPaths(arrived, replaced.Expr.Copies(), replaced.Column)...)
		}
		for _, renamed := range star.Rename {
			changed, paths = append(changed, renamed.From), append(paths, movedPaths(arrived, renamed.From, renamed.To)...)
		}
		for _, path := range arrived {
			if !slices.ContainsFunc(changed, func(name string) bool { return len(movedPaths([]string{path}, name, name)) > 0 }) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// movedPaths returns the paths that lead into a column or field, as they are when that has a new name.
func movedPaths(paths []string, from, to string) (moved []string) {
	for _, path := range paths {
		if rest, leads := below(path, from); leads && from != "" {
			moved = append(moved, strings.TrimSuffix(to+"."+rest, "."))
		}
	}
	return moved
}
