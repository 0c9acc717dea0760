package pipeline

import (
	"fmt"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/fault"
	"ingest/internal/lake"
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

// DidYouMean is the end of a message about a name that no table has: that name with a layer, else the nearest known one.
func (g *Graph) DidYouMean(name string, known []string) string {
	for _, layer := range []string{lake.Silver, lake.Gold, lake.Bronze} {
		if table, ok := g.Find(layer + "." + name); ok {
			return fmt.Sprintf("; did you mean %q?", table.String())
		}
	}
	return fault.DidYouMean(name, known)
}

// WhyInvalid returns the first problem of a stream that could not be expanded, or nil for any other name.
func (g *Graph) WhyInvalid(name string) error {
	if stream := g.Metadata.Find(name); stream != nil && len(g.Invalid[stream.Name]) > 0 {
		return g.Invalid[stream.Name][0]
	}
	return nil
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
		if stream.IsEnabled() {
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
