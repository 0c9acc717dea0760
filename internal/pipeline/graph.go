package pipeline

import (
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/templates"
)

// Graph is every declared table, view and sink.
type Graph struct {
	Metadata *controltable.Metadata
	// Nodes are in an order in which each comes after all that it reads, cycles aside.
	Nodes []*Node
	// Invalid holds, by row, the problems of rows that could not even be expanded.
	Invalid map[string][]controltable.Problem

	tables map[string]Table // by lower-case name
}

// Node is a table with its companions, a named view, or a sink.
type Node struct {
	// Name has the layer lake.Sinks for a sink, and none for a view.
	Name lake.Name
	Kind templates.Kind
	// Flows write it; only a refined table has more than one.
	Flows []*Flow
	// Quarantine is the name of its table in the quarantine layer, if it can have one.
	Quarantine string
	// Readers are the flows that read it directly.
	Readers []*Flow
}

// Table is one of a node's tables.
type Table struct {
	Node *Node
	Role lake.Role
}

// Flow is a step of a control row, placed in the graph.
type Flow struct {
	templates.Flow
	Stream *controltable.Stream
	Node   *Node
	// From is the table in Source, for a flow that has one.
	From Table
	// Reads are the nodes that it reads directly, From's too.
	Reads []*Node
	// Inputs are the tables of those nodes that it names: a quarantine is not its node's target.
	Inputs []Table
	// Query is SQL, parsed.
	Query *sqlparse.Query
	// Problems keep the flow from running.
	Problems []controltable.Problem

	// RefineOptions are a refine flow's options, with their variables filled in.
	RefineOptions
	// ReplacesFiles is set for a load flow under which a changed file's rows are swapped for its new ones.
	ReplacesFiles bool
	// Unresolved says why it is not known here how a refine flow keeps its rows, such as a variable that is not set.
	// Its options and CDCFrom then mean nothing, and it must not write.
	Unresolved error

	// isPure is set if SQL reads nothing but the flow's source: no other table, and not the clock.
	isPure bool
}

// String is layer.table, a view's name, or sink.name.
func (n *Node) String() string {
	switch n.Kind {
	case templates.View:
		return n.Name.Table
	case templates.Deliver:
		return "sink." + n.Name.Table
	default:
		return n.Name.String()
	}
}

func (t Table) String() string {
	if t.Role != lake.Target {
		return lake.Quarantine + "." + t.Node.Quarantine
	}
	return t.Node.String()
}

// ID is the key of the flow's progress in its node's journal.
func (f *Flow) ID() string { return strings.ToLower(f.Step) }

// IsEnabled reports whether the flow's row is switched on.
func (f *Flow) IsEnabled() bool { return f.Enabled == nil || *f.Enabled }

// IsRemote reports whether the flow's source may be a server.
func (f *Flow) IsRemote() bool {
	return strings.Contains(f.Source, "://") || strings.Contains(f.Source, "${")
}

// IsBackfill reports whether the flow, or the load that it follows, runs once.
func (f *Flow) IsBackfill() bool {
	return f.Once || f.From.Node != nil && f.From.Node.Kind == templates.Load && f.From.Node.Flows[0].Once
}

// KeepsHistory reports whether a flow's rows tell of what tables once held, which a rebuild cannot find again.
func (f *Flow) KeepsHistory() bool {
	switch {
	case f.Kind != templates.Refine:
		return false
	case !f.FollowsSource() || f.OnChange == SkipChanges || f.Unresolved != nil:
		return true
	default:
		return f.OnChange == ReadChanges && (len(f.CDCKeys) == 0 || f.SCDType == 2)
	}
}

// Dialect is the dialect of the row's SQL.
func (f *Flow) Dialect() sqlb.Dialect {
	if f.Engine == "spark" {
		return sqlb.Spark
	}
	return sqlb.DuckDB
}

// Problem places a message about one of the flow's fields in its row.
func (f *Flow) Problem(field, message string) controltable.Problem {
	return f.Stream.Problem(f.Origin(field), message)
}

func (f *Flow) refuse(field, message string) {
	f.Problems = append(f.Problems, f.Problem(field, message))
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

// FlowsOf returns a row's flows.
func (g *Graph) FlowsOf(row string) []*Flow {
	return g.Flows(func(f *Flow) bool { return strings.EqualFold(f.Name, row) })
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

// Problems returns the problems of every row that is switched on.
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
