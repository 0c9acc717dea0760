package pipeline

import (
	"fmt"
	"slices"

	"ingest/internal/engine/sqlparse"
	"ingest/internal/pipeline/refresh"
	"ingest/templates"
)

// readsOnly reports whether a flow's result depends on one table alone.
func readsOnly(f *Flow, source Table) bool {
	return f.Query.Volatile() == "" && !slices.ContainsFunc(f.Inputs, func(input Table) bool {
		if view := input.Node.View(); view != nil {
			return len(view.Problems) > 0 || !readsOnly(view, source)
		}
		return input != source
	})
}

// checkStreaming sees to it that a streaming table does not depend on where its source is cut into batches.
// One that aggregates becomes a materialized view.
func (g *Graph) checkStreaming(f *Flow) {
	if f.Kind != templates.Refine || f.Query == nil || f.From.Node == nil {
		return
	}
	result, isKnown := g.streaming(f)
	merge := f.Refine.Merge
	f.isPure = isKnown && readsOnly(f, f.From)
	switch {
	case !isKnown:
	case result.Grain == sqlparse.Static:
		f.refuse("sql", "a streaming table's sql must read its source, "+f.From.String())
	case result.Grain == sqlparse.PerBatch:
		f.refuse("sql", fmt.Sprintf("the sql has %s, so its result would depend on how the rows of %s are cut into batches; "+
			"use template: materialized_view, without source, which sees all rows (with target: %s it keeps its name)",
			result.Cause, f.From, f.Node))
	case result.Grain == sqlparse.PerGroup:
		f.becomeAggregate()
	case merge.IsCDC() && len(merge.SequenceBy) == 0 && !merge.FromSnapshots && (result.Sorts || result.Shuffles):
		f.refuse("sql", "without sequence_by, a key's last row to arrive wins, but a join, subquery, UNION or ORDER BY in the sql "+
			"does not keep the order of arrival; set sequence_by")
	case len(merge.DedupeKeys) > 0 && result.Sorts:
		f.refuse("sql", "ORDER BY sorts one batch at a time, so it cannot choose the row that dedupe_keys keeps; "+
			"remove it, or use cdc_keys with sequence_by")
	}
}

// streaming follows a flow's source through its SQL and the named views beneath, unless one of those is invalid.
func (g *Graph) streaming(f *Flow) (result sqlparse.Streaming, isKnown bool) {
	isKnown = true
	views := map[string]sqlparse.Streaming{}
	var view func(name string) sqlparse.Streaming
	view = func(name string) sqlparse.Streaming {
		query := g.viewQuery(name)
		if _, seen := views[name]; !seen && query != nil {
			views[name] = query.Streaming(f.From.String(), view)
		}
		isKnown = isKnown && query != nil
		return views[name]
	}
	result = f.Query.Streaming(f.From.String(), view)
	return result, isKnown
}

// viewQuery returns a named view's query, or nil if the view is invalid, as one in a cycle is.
func (g *Graph) viewQuery(name string) *sqlparse.Query {
	if view, ok := g.Find(name); ok && len(view.Node.Flows[0].Problems) == 0 {
		return view.Node.Flows[0].Query
	}
	return nil
}

func (f *Flow) becomeAggregate() {
	const whole = "the sql has an aggregate or DISTINCT, so the table has one row for each group of all the source's rows"
	switch {
	case len(f.Node.Flows) > 1:
		f.refuse("target", fmt.Sprintf("%s and cannot share %s with other streams; let them all feed one table, and aggregate that",
			whole, f.Node))
		return
	case f.Refine.Merge.IsCDC():
		f.refuse("cdc_keys", whole+"; remove cdc_keys, or apply them in a table of their own and aggregate that")
	case len(f.Refine.Merge.DedupeKeys) > 0:
		f.refuse("dedupe_keys", whole+"; remove dedupe_keys, or apply them in a table of their own and aggregate that")
	case f.Refine.OnChange != FailOnChange:
		f.refuse("options.on_change", whole+", and cannot follow on_change; use template: materialized_view to follow updates and deletes, "+
			"or set on_change on a streaming table of its own and aggregate that")
	}
	f.Kind, f.Node.Kind = templates.Materialize, templates.Materialize
	f.Refine, f.Materialize = nil, viewOf(&f.Definition)
}

// AlwaysFull says why a materialized view's SQL cannot be refreshed incrementally, as far as its text tells, or is "".
func (g *Graph) AlwaysFull(flow *Flow) string {
	if flow.Query == nil || len(flow.Problems) > 0 {
		return ""
	}
	invalid := false
	_, reason := flow.Query.Shape(func(name string) *sqlparse.Query {
		query := g.viewQuery(name)
		invalid = invalid || query == nil
		return query
	})
	if invalid {
		return ""
	}
	return reason
}

func (g *Graph) checkRefresh(flow *Flow) {
	if flow.Materialize == nil || flow.Materialize.Demand != refresh.Incremental {
		return
	}
	if reason := g.AlwaysFull(flow); reason != "" {
		flow.refuse("refresh", refresh.NotIncremental(reason).Error())
	}
}
