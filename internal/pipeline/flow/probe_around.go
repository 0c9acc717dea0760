package flow

import (
	"context"
	"slices"

	"ingest/internal/pipeline"
)

// ProbeAround is Probe for some flows and their readers. It leaves the rest of the graph out,
// but for what they read, so that its cost does not grow with the workspace.
func ProbeAround(ctx context.Context, env *Env, flows []*pipeline.Flow) (*Findings, error) {
	needed := map[*pipeline.Node]bool{}
	for flows = env.Graph.WithDownstream(flows); len(flows) > 0; flows = flows[1:] {
		for _, node := range append([]*pipeline.Node{flows[0].Node}, flows[0].Reads...) {
			if !needed[node] {
				needed[node], flows = true, append(flows, node.Flows...)
			}
		}
	}
	part := *env.Graph
	part.Nodes = slices.DeleteFunc(slices.Clone(part.Nodes), func(node *pipeline.Node) bool { return !needed[node] })
	return Probe(ctx, env.Over(&part))
}

// Over returns an Env like this one for a graph. It looks at the lake afresh.
func (e *Env) Over(g *pipeline.Graph) *Env {
	return &Env{Dir: e.Dir, Graph: g, Lake: e.Lake, Duck: e.Duck, Spark: e.Spark, Parser: e.Parser, Secrets: e.Secrets}
}
