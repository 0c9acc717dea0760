package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
)

// The names by which a check's SQL reads the table as it would be, and what is being added to it.
const (
	This  = "this"
	Batch = "batch"
)

// Check judges a table before a batch is published. It holds for every flow that writes the table,
// but for one of volume, which is about its own flow's batches.
type Check struct {
	controltable.Check
	// Flow declares it, as Field.
	Flow  *Flow
	Field string
	// Query is SQL, parsed. It is nil if that was refused.
	Query *sqlparse.Query
	// Names are the other tables and views that it names, and Reads those of them that it may read.
	// They are no inputs: a change to them calls for no work.
	Names []string
	Reads []Table
}

// Warns reports whether a failure of the check lets the batch through.
func (c *Check) Warns() bool { return c.Action == "warn" }

// Uses reports whether the check's SQL reads This or Batch.
func (c *Check) Uses(name string) bool {
	return c.Query != nil && slices.Contains(c.Query.Tables(), name)
}

// linkChecks gives a flow's checks to its table.
func (b Builder) linkChecks(ctx context.Context, g *Graph, flow *Flow) {
	if len(flow.Definition.Checks) > 0 && flow.Refine == nil && flow.Materialize == nil {
		flow.refuse("checks", "only a silver or gold table can hold a batch back; put the checks on the stream that makes one")
		return
	}
	if len(flow.Definition.Contract) > 0 && flow.Deliver != nil {
		flow.refuse("contract", "a sink has no readers in the lake; put the contract on the table that it delivers")
	}
	for i, declared := range flow.Definition.Checks {
		check := &Check{Check: declared, Flow: flow, Field: fmt.Sprintf("checks.%d", i)}
		// A stream may feed another pipeline's private table, but not look into it.
		if len(check.Volume) == 0 && flow.refusePrivate(check.Field, flow.Node.Target()) {
			continue
		}
		if check.SQL != "" {
			b.linkQuery(ctx, g, check)
		}
		flow.Checks = append(flow.Checks, check)
		isTwin := func(other *Check) bool { return len(check.Volume) == 0 && digestOf(other.Check) == digestOf(declared) }
		if flow.IsEnabled() && !slices.ContainsFunc(flow.Node.Checks, isTwin) {
			flow.Node.Checks = append(flow.Node.Checks, check)
		}
	}
}

func (b Builder) linkQuery(ctx context.Context, g *Graph, check *Check) {
	flow, field := check.Flow, check.Field+".sql"
	query, err := b.Parser.Query(ctx, check.SQL, flow.Dialect())
	if err != nil {
		flow.refuse(field, err.Error())
		return
	}
	before := len(flow.Problems)
	for _, ref := range query.Refs() {
		if ref.At != nil {
			flow.refuse(field, noTimeTravel)
		}
	}
	check.Names = slices.DeleteFunc(query.Tables(), func(name string) bool { return name == This || name == Batch })
	for _, name := range check.Names {
		if table := g.findFor(flow, field, name); table.Node != nil {
			check.Reads = append(check.Reads, table)
		}
	}
	if len(check.Names) == len(query.Tables()) && slices.Contains(check.Reads, flow.Node.Target()) {
		flow.refuse(field, fmt.Sprintf("%s is the table as it was last published, so this check would never see a batch; "+
			"write `this` for the table as it would be", flow.Node))
	}
	if len(flow.Problems) == before {
		check.Query = query
	}
}

// orderChecks puts a table after those that its checks read, unless they come after it: they are then read as last published.
func (g *Graph) orderChecks() {
	for _, node := range g.Nodes {
		for _, check := range node.Checks {
			for _, table := range check.Reads {
				check.Flow.follow(table.Node, map[*Node]bool{})
			}
		}
	}
}

func (f *Flow) follow(node *Node, seen map[*Node]bool) {
	switch view := node.View(); {
	case seen[node]:
	case !node.Follows(f.Node):
		f.Consults = append(f.Consults, node)
	case view != nil: // it may read other tables beside the flow's own
		seen[node] = true
		for _, read := range view.Reads {
			f.follow(read, seen)
		}
	}
}

// Follows reports whether a node is another, or has to run after it.
func (n *Node) Follows(other *Node) bool {
	seen := map[*Node]bool{n: true}
	for queue := []*Node{n}; len(queue) > 0 && !seen[other]; queue = queue[1:] {
		for _, f := range queue[0].Flows {
			for _, earlier := range f.After() {
				if !seen[earlier] {
					seen[earlier], queue = true, append(queue, earlier)
				}
			}
		}
	}
	return seen[other]
}

// After returns the nodes that must have had their turn before the flow has its own.
func (f *Flow) After() []*Node { return append(slices.Clip(f.Reads), f.Consults...) }

// Promises is a digest of a table's checks and contracts, or "" if it has none.
func (n *Node) Promises() string {
	var digests []string
	for _, f := range n.Flows {
		if row := f.Definition; f.IsSwitchedOn() && len(row.Checks)+len(row.Contract) > 0 {
			digests = append(digests, digestOf([]any{row.Checks, row.Contract}))
		}
	}
	return strings.Join(digests, " ")
}

func digestOf(declared any) string {
	text, _ := json.Marshal(declared) // text, lists and maps always encode
	return shortDigest(text)
}

// IsPrivate reports whether only the pipeline of the node's stream may read it.
func (n *Node) IsPrivate() bool {
	return slices.ContainsFunc(n.Flows, func(f *Flow) bool { return f.Definition.Private })
}

// refusePrivate keeps a flow from reading another pipeline's private table, and reports whether it did.
func (f *Flow) refusePrivate(field string, table Table) bool {
	owners := slices.DeleteFunc(slices.Clone(table.Node.Flows), func(owner *Flow) bool { return !owner.Definition.Private })
	if len(owners) == 0 || slices.ContainsFunc(owners, func(owner *Flow) bool { return strings.EqualFold(owner.Pipeline, f.Pipeline) }) {
		return false
	}
	f.refuse(field, fmt.Sprintf("%s is private to the pipeline %s, and %s is in %s; read a table that %[2]s shares, "+
		"or remove `private` from %[5]s", table, owners[0].Pipeline, f.Name, f.Pipeline, owners[0].Name))
	return true
}

// refusePrivatePaths is refusePrivate for the sources that read a table's files.
func (b Builder) refusePrivatePaths(g *Graph) {
	private := slices.DeleteFunc(slices.Clone(g.Nodes), func(n *Node) bool { return !n.IsPrivate() || !n.IsStored() })
	if len(private) == 0 || b.Sealed {
		return
	}
	root := sourcePlace(controltable.Row{Source: cmp.Or(g.Metadata.Settings.Lake, "lake")}, b.Dir, b.Secrets)
	for _, load := range g.Flows(func(f *Flow) bool { return f.Load != nil }) {
		source := sourcePlace(load.Definition, load.builder.Dir, b.Secrets)
		for _, node := range private {
			readsQuarantine := node.Quarantine != "" && source.readsInLake(root, lake.Quarantine, node.Quarantine)
			if readsQuarantine || source.readsInLake(root, node.Name.Layer, node.Name.Table) {
				load.refusePrivate("source", node.Target())
			}
		}
	}
}
