package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"ingest/controltable"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/metadata/secret"
	"ingest/templates"
)

// Builder holds what checking a stream takes.
type Builder struct {
	Dir     string
	Parser  *sqlparse.Parser
	Secrets *secret.Vault
	// Branch is set in a branch, where no flow runs until Graph.Divide says so.
	Branch *Branch
	// Sealed makes a graph for tests: see sealed.go.
	Sealed bool
}

// Build expands and checks every stream. It writes nothing. A stream's mistakes stay with its flows.
func (b Builder) Build(ctx context.Context, metadata *controltable.Metadata) *Graph {
	if b.Branch != nil {
		metadata = branchMetadata(*metadata)
	}
	g := &Graph{Metadata: metadata, Branch: b.Branch, Invalid: map[string][]controltable.Problem{}, tables: map[string]Table{}}
	var flows []*Flow
	for i := range metadata.Streams {
		if stream := &metadata.Streams[i]; !isSucceeded(metadata, stream) {
			flows = append(flows, b.expand(g, stream)...)
		}
	}
	if b.Sealed {
		flows = b.seal(flows)
	}
	// Streams that are switched on have the first claim to a name.
	for _, enabled := range []bool{true, false} {
		for _, flow := range flows {
			if flow.IsEnabled() == enabled {
				g.declare(flow)
			}
		}
	}
	g.nameQuarantines()
	flows = g.Flows(func(*Flow) bool { return true })
	for _, flow := range flows {
		b.qualifyNames(ctx, g, flow)
		b.link(ctx, g, flow)
		b.linkChecks(ctx, g, flow)
	}
	for _, flow := range flows {
		flow.builder.resolveOptions(flow)
	}
	for _, node := range g.Nodes {
		// Where arrival decides between events, a backfill's come before a live feed's.
		slices.SortStableFunc(node.Flows, func(a, b *Flow) int { return cmp.Compare(turn(a), turn(b)) })
		checkAgreement(node)
	}
	g.orderChecks()
	g.sort()
	b.refuseLoops(g)
	b.refusePrivatePaths(g)
	for _, flow := range flows {
		g.checkStreaming(flow)
		g.checkRefresh(flow)
		g.checkRetention(flow)
		flow.inherit()
	}
	g.checkRenames()
	return g
}

func turn(f *Flow) int {
	if f.IsBackfill() {
		return 0
	}
	return 1
}

func (b Builder) expand(g *Graph, stream *controltable.Stream) []*Flow {
	steps, problems := templates.Expand(stream.Row, g.Metadata.Templates)
	if len(steps) == 0 {
		g.Invalid[stream.Name] = slices.Clone(stream.Problems)
		for _, problem := range problems {
			// A field that is already wrong looks missing to the template.
			if len(stream.Problems) == 0 {
				g.Invalid[stream.Name] = append(g.Invalid[stream.Name], stream.Problem(problem.Field, problem.Message))
			}
		}
	}
	stamp := sync.OnceValue(func() lake.Stamp {
		return lake.Stamp{Row: stream.Name, Digest: stream.Stamp(), Edited: stream.EditedFields()}
	})
	flows := make([]*Flow, len(steps))
	for i, step := range steps {
		flows[i] = b.newFlow(stream, step)
		flows[i].stamp = stamp
		flows[i].findFolder()
	}
	return flows
}

// nodeOf returns the node that a step makes, without its flows.
func nodeOf(kind templates.Kind, step, target string) *Node {
	node := &Node{Kind: kind, Name: lake.ParseName(target)}
	switch kind {
	case templates.View:
		node.Name = lake.Name{Table: target}
	case templates.Deliver:
		node.Name = lake.Name{Layer: lake.Sinks, Table: step}
	default:
	}
	return node
}

func (g *Graph) declare(flow *Flow) {
	node := nodeOf(flow.Kind, flow.Step, flow.Definition.Target)
	key := strings.ToLower(node.String())
	taken, exists := g.tables[key]
	switch {
	case !exists:
		g.tables[key], g.Nodes = Table{node, lake.Target}, append(g.Nodes, node)
	case taken.Node.Kind == templates.Refine && flow.Kind == templates.Refine && taken.Node.Name == node.Name &&
		!slices.ContainsFunc(taken.Node.Flows, func(other *Flow) bool { return other.ID() == flow.ID() }):
		node = taken.Node
	default:
		if flow.IsEnabled() {
			// Neither runs: the one that came first by name may be the newcomer.
			owner := taken.Node.Flows[0]
			message := fmt.Sprintf("both %s and %s make %s; give one of them another name", owner.Name, flow.Name, taken.Node)
			owner.refuse("target", message)
			g.Invalid[flow.Name] = append(g.Invalid[flow.Name], flow.Problem("target", message))
		}
		return
	}
	flow.Node, node.Flows = node, append(node.Flows, flow)
}

// nameQuarantines gives each table's quarantine its name, or layer_name where a lower layer has that.
func (g *Graph) nameQuarantines() {
	for _, layer := range []string{lake.Silver, lake.Gold, lake.Bronze} {
		for _, node := range g.Nodes {
			if node.Name.Layer != layer {
				continue
			}
			name, role := node.Name.Table, lake.Rejected
			_, taken := g.Find(lake.Quarantine + "." + name)
			if layer == lake.Bronze {
				role = lake.Malformed
				if taken {
					continue
				}
			}
			for taken {
				name = layer + "_" + name
				_, taken = g.Find(lake.Quarantine + "." + name)
			}
			node.Quarantine = name
			g.tables[strings.ToLower(lake.Quarantine+"."+name)] = Table{node, role}
		}
	}
}

// link finds what a flow reads.
func (b Builder) link(ctx context.Context, g *Graph, flow *Flow) {
	if flow.Kind == templates.Refine || flow.Kind == templates.Deliver {
		flow.From = g.read(flow, "source", flow.Definition.Source)
		if flow.From.Node != nil && flow.From.Node.Kind == templates.View {
			flow.refuse("source", flow.Definition.Source+" is a view, which has no new rows of its own; name the stored table that it reads")
		}
	}
	if flow.SQL != "" {
		var err error
		if flow.Query, err = b.Parser.Query(ctx, flow.SQL, flow.Dialect()); err != nil {
			flow.refuse("sql", err.Error())
		} else {
			g.readAll(flow, "sql", flow.Query.Refs())
		}
	}
	// Parsing starts DuckDB, so expressions that cannot read a table wait until they are needed.
	texts := flow.Expressions()
	for _, field := range slices.Sorted(maps.Keys(texts)) {
		if sqlparse.MayReadTables(texts[field]) {
			if item, err := b.Parser.Item(ctx, texts[field], flow.Dialect()); err != nil {
				flow.refuse(field, err.Error())
			} else {
				g.readAll(flow, field, item.Refs())
			}
		}
	}
}

const noTimeTravel = "AT (…) works in ingest query only: vacuum would take that version away from a stream"

func (g *Graph) readAll(flow *Flow, field string, refs []sqlparse.TableRef) {
	for _, ref := range refs {
		g.read(flow, field, ref.String())
		if ref.At != nil {
			flow.refuse(field, noTimeTravel)
		}
	}
}

// findFor returns a table that a flow may read. If there is none, it refuses the flow and returns the zero Table.
func (g *Graph) findFor(flow *Flow, field, name string) Table {
	table, ok := g.Find(name)
	if !ok || table.Node.Kind == templates.Deliver {
		hint := g.DidYouMean(name, g.TableNames())
		if heir := successorOf(g.Metadata, name[strings.IndexByte(name, '.')+1:], nil); heir != nil {
			hint = fmt.Sprintf("; %s was renamed to %s", heir.RenamedFrom, heir.Name)
		}
		flow.refuse(field, fmt.Sprintf("%s reads %s, which no valid stream makes%s", flow.Node, name, hint))
		return Table{}
	}
	if flow.refusePrivate(field, table) {
		return Table{}
	}
	return table
}

func (g *Graph) read(flow *Flow, field, name string) Table {
	table := g.findFor(flow, field, name)
	if table.Node == nil {
		return table
	}
	if !slices.Contains(flow.Inputs, table) {
		flow.Inputs = append(flow.Inputs, table)
	}
	if !slices.Contains(flow.Reads, table.Node) {
		flow.Reads, table.Node.Readers = append(flow.Reads, table.Node), append(table.Node.Readers, flow)
	}
	return table
}
