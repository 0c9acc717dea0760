package pipeline

import (
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/templates"
)

// Graph is every declared table, view and sink.
type Graph struct {
	Metadata *controltable.Metadata
	// Nodes are in an order in which each comes after all that it reads, cycles aside.
	Nodes []*Node
	// Invalid holds, by stream, the problems of streams that could not even be expanded.
	Invalid map[string][]controltable.Problem
	// Branch is set in a branch, and Untried then has what it cannot try.
	Branch  *Branch
	Untried []controltable.Problem

	// Renames are the streams that say renamed_from, and may.
	Renames []*Rename

	tables map[string]Table // by lower-case name
}

// Find returns the table with a name (layer.table, or a view's bare name), ignoring case.
func (g *Graph) Find(name string) (Table, bool) {
	table, ok := g.tables[strings.ToLower(name)]
	return table, ok
}

// TableNames lists every name that SQL may read.
func (g *Graph) TableNames() []string {
	var names []string
	for _, table := range g.tables {
		if table.Node.Kind != templates.Deliver {
			names = append(names, table.String())
		}
	}
	slices.Sort(names)
	return names
}

// Flows returns the flows that keep accepts, in the graph's order.
func (g *Graph) Flows(keep func(*Flow) bool) []*Flow {
	var flows []*Flow
	for _, node := range g.Nodes {
		for _, flow := range node.Flows {
			if keep(flow) {
				flows = append(flows, flow)
			}
		}
	}
	return flows
}

// FlowsOf returns a stream's flows.
func (g *Graph) FlowsOf(stream string) []*Flow {
	return g.Flows(func(f *Flow) bool { return strings.EqualFold(f.Name, stream) })
}

// WithDownstream returns some flows and all that depend on them, in the graph's order.
func (g *Graph) WithDownstream(flows []*Flow) []*Flow {
	return g.Following(flows, func(*Flow) bool { return true })
}

// Following is WithDownstream, going on only to the readers that follows accepts.
func (g *Graph) Following(flows []*Flow, follows func(*Flow) bool) []*Flow {
	chosen := map[*Flow]bool{}
	for queue := slices.Clone(flows); len(queue) > 0; queue = queue[1:] {
		flow := queue[0]
		if chosen[flow] {
			continue
		}
		chosen[flow] = true
		for _, reader := range flow.Node.Readers {
			if follows(reader) {
				queue = append(queue, reader)
			}
		}
	}
	return g.Flows(func(f *Flow) bool { return chosen[f] })
}

// Problems returns the problems of every stream that is switched on.
func (g *Graph) Problems() []controltable.Problem {
	problems := slices.Clone(g.Metadata.Problems)
	for _, stream := range g.Metadata.Streams {
		if stream.Enabled == nil || *stream.Enabled {
			problems = append(problems, g.Invalid[stream.Name]...)
		}
	}
	seen := map[controltable.Problem]bool{}
	for _, flow := range g.Flows((*Flow).IsEnabled) {
		for _, problem := range flow.Problems {
			if !seen[problem] {
				seen[problem], problems = true, append(problems, problem)
			}
		}
	}
	return problems
}
