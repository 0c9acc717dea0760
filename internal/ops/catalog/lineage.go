package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/engine/schema"
	"ingest/internal/lake"
	"ingest/internal/ops/access"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
	"ingest/templates"
)

// Lineage is the part of the graph that leads to and from some tables, or a column.
type Lineage struct {
	// Roots are the IDs of what was asked about.
	Roots []string `json:"roots"`
	Nodes []Node   `json:"nodes"`
	Edges []Edge   `json:"edges"`
}

// Node is a table, a column, or a place outside the lake.
type Node struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Kind is a layer, view or sink; source or destination outside the lake; or hidden.
	Kind   string `json:"kind"`
	Table  string `json:"table,omitempty"`
	Column string `json:"column,omitempty"`
	// Side is root, upstream or downstream.
	Side string `json:"side"`
}

// Edge says that data goes from one node to another.
type Edge struct {
	From   string `json:"from"`
	To     string `json:"to"`
	Stream string `json:"stream,omitempty"`
	// How is a word for the step, or a column's expression.
	How string `json:"how,omitempty"`
}

// The sides of a node.
const (
	Root       = "root"
	Upstream   = "upstream"
	Downstream = "downstream"
)

// point is a place in the lineage. With outside set, it is that flow's source or destination.
type point struct {
	table   pipeline.Table
	column  string
	outside *pipeline.Flow
}

// link leads to a neighbour of a point, by way of a flow.
type link struct {
	point
	flow *pipeline.Flow
	how  string
}

type tracer struct {
	*Catalog
	Lineage
	ids    map[point]string
	taken  map[string]bool
	linked map[Edge]bool
}

// Trace follows a subject to each of some sides. It stops at what lies outside the scope.
func (c *Catalog) Trace(ctx context.Context, subject Subject, sides ...string) (Lineage, error) {
	t := tracer{Catalog: c, Lineage: Lineage{Edges: []Edge{}}, ids: map[point]string{}, taken: map[string]bool{}, linked: map[Edge]bool{}}
	var roots []point
	for _, table := range mainTables(subject.Tables) {
		roots = append(roots, point{table: table, column: subject.Column})
		t.Roots = append(t.Roots, t.node(roots[len(roots)-1], Root))
	}
	for _, side := range sides {
		seen := map[point]bool{}
		for queue := slices.Clone(roots); len(queue) > 0 && ctx.Err() == nil; queue = queue[1:] {
			at := queue[0]
			if seen[at] || at.outside != nil || !c.scope.Sees(at.table) {
				continue
			}
			seen[at] = true
			for _, next := range t.neighbours(ctx, at, side) {
				queue = append(queue, t.connect(at, next, side))
			}
		}
	}
	return t.Lineage, ctx.Err()
}

func (t *tracer) connect(at point, next link, side string) point {
	if !t.scope.Sees(next.table) {
		next.column = ""
	}
	edge, to := Edge{From: t.ids[at], To: t.node(next.point, side)}, next.table
	if side == Upstream {
		edge.From, edge.To, to = edge.To, edge.From, at.table
	}
	if t.scope.Sees(to) {
		edge.Stream, edge.How = next.flow.Name, t.scope.Redact(next.how)
	}
	if !t.linked[edge] {
		t.linked[edge], t.Edges = true, append(t.Edges, edge)
	}
	return next.point
}

func (t *tracer) node(p point, side string) string {
	if id, ok := t.ids[p]; ok {
		return id
	}
	n := Node{Kind: p.table.Layer(), Table: p.table.String(), Column: p.column, Side: side}
	switch {
	case !t.scope.Sees(p.table):
		n = Node{ID: fmt.Sprintf("hidden:%d", len(t.Nodes)), Name: access.Hidden, Kind: "hidden", Side: side}
	case p.outside == nil:
		n.Name = strings.TrimSuffix(n.Table+"."+n.Column, ".")
		n.ID = n.Name
	default:
		address := p.outside.Definition.Source
		n.Kind, n.Table = "source", ""
		if p.outside.Kind == templates.Deliver {
			n.Kind, address = "destination", p.outside.Definition.Target
		}
		n.ID, n.Name = strings.TrimSuffix(n.Kind+":"+p.table.Node.Name.Table+"."+n.Column, "."), t.outside(address, p.outside)
	}
	t.ids[p] = n.ID
	if !t.taken[n.ID] {
		t.taken[n.ID], t.Nodes = true, append(t.Nodes, n)
	}
	return n.ID
}

func (t *tracer) neighbours(ctx context.Context, at point, side string) (links []link) {
	if side == Upstream {
		for _, f := range at.table.Node.Flows {
			links = append(links, t.inputs(ctx, f, at)...)
		}
		return links
	}
	if f := at.table.Node.Flows[0]; f.Kind == templates.Deliver {
		return []link{{point{at.table, at.column, f}, f, ""}}
	}
	for _, f := range at.table.Node.Readers {
		for _, output := range t.outputs(ctx, f, at.column != "") {
			reached := t.reached(ctx, f, at, output)
			for _, input := range t.inputs(ctx, f, output) {
				overlaps := input.table == at.table && (isWithin(input.column, at.column) || isWithin(at.column, input.column))
				if reached == nil && overlaps {
					links = append(links, link{output, f, input.how})
				}
			}
			links = append(links, reached...)
		}
	}
	return links
}

func isWithin(member, column string) bool { return strings.HasPrefix(member, column+".") }

// reached returns an output that is made from a point itself, or just those of its members that are.
func (t *tracer) reached(ctx context.Context, f *pipeline.Flow, from, output point) (links []link) {
	if output.column != "" {
		for _, member := range at(t.derive(ctx, f).of(output.table.Role), output.column).Members {
			links = append(links, t.reached(ctx, f, from, point{table: output.table, column: output.column + "." + member.Name})...)
		}
	}
	if links != nil {
		return links
	}
	for _, input := range t.inputs(ctx, f, output) {
		if input.point == from {
			links = append(links, link{output, f, input.how})
		}
	}
	return links
}

// outputs lists the tables that a flow writes, or their columns.
func (t *tracer) outputs(ctx context.Context, f *pipeline.Flow, byColumn bool) (points []point) {
	tables := []pipeline.Table{f.Node.Target()}
	// Every table may have a quarantine. It is shown where a rule sends rows there, or something reads it.
	if rejected, ok := f.Node.Rejected(); ok && t.scope.Sees(rejected) {
		if slices.ContainsFunc(f.Node.Readers, func(reader *pipeline.Flow) bool { return slices.Contains(reader.Inputs, rejected) }) ||
			quarantines(f) {
			tables = append(tables, rejected)
		}
	}
	for _, table := range tables {
		if !byColumn {
			points = append(points, point{table: table})
			continue
		}
		for _, name := range t.columnNames(ctx, table) {
			points = append(points, point{table: table, column: name})
		}
	}
	return points
}

func quarantines(f *pipeline.Flow) bool {
	return slices.ContainsFunc(f.Definition.Expectations, func(rule controltable.Expectation) bool { return rule.Action == rules.Quarantine })
}

// inputs lists what a flow makes one of its tables or columns from.
func (t *tracer) inputs(ctx context.Context, f *pipeline.Flow, of point) (links []link) {
	switch {
	case f.Kind == templates.Load && of.column == schema.IngestedAt:
	case f.Kind == templates.Load:
		for _, field := range t.sourceFields(ctx, f, of.column) {
			links = append(links, link{point{of.table, field, f}, f, f.Definition.Format})
		}
	case of.column == "":
		for _, input := range f.Inputs {
			links = append(links, link{point{table: input}, f, step(f, input, of.table)})
		}
	default:
		column := at(t.derive(ctx, f).of(of.table.Role), of.column)
		for _, origin := range column.From {
			if table, ok := t.env.Graph.Find(origin.Table); ok {
				links = append(links, link{point{table: table, column: t.spelling(ctx, table, origin.Column)}, f, column.how})
			}
		}
	}
	return links
}

// spelling returns a column's name as its table has it, since SQL may write it in any case.
func (t *tracer) spelling(ctx context.Context, table pipeline.Table, column string) string {
	for _, name := range t.columnNames(ctx, table) {
		if strings.EqualFold(name, column) {
			return name
		}
	}
	return column
}

func step(f *pipeline.Flow, input, output pipeline.Table) string {
	switch {
	case output.Role != lake.Target:
		return "rejected rows"
	case f.Kind == templates.Materialize || f.Kind == templates.View:
		return "query"
	case input != f.From:
		return "lookup"
	case f.Kind == templates.Deliver:
		return "delivery"
	case len(f.Definition.CDCKeys) > 0:
		return fmt.Sprintf("SCD %d", f.Definition.SCDType)
	}
	return "new rows"
}
