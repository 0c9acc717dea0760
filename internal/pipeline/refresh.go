package pipeline

import "ingest/internal/engine/sqlparse"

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
	if flow.Refresh != "incremental" {
		return
	}
	if reason := g.AlwaysFull(flow); reason != "" {
		flow.refuse("refresh", "refresh is incremental, but the view can only be recomputed in full: "+reason+"; change the SQL, or set refresh: auto")
	}
}
