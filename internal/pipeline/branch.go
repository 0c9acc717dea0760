package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"ingest/controltable"
	"ingest/internal/lake"
	"ingest/templates"
)

// Branch is what the graph of a branch must know of it.
type Branch struct {
	// Parent is the folder of the workspace that it was made from.
	Parent string `json:"parent"`
	// Sample, unless 0, is how many records of each of the parent's bronze tables it builds from.
	Sample int64 `json:"sample,omitempty"`
	// Landings are where the parent's streams read files.
	Landings []Landing `json:"landings,omitempty"`
	// Builds are groups to build even if they do not differ from the parent's.
	Builds []lake.Name `json:"builds,omitempty"`
}

// Share is what a branch does with a flow. Outside a branch it is zero.
type Share int

// The shares.
const (
	// Inherited flows do not run. A table is read from the parent, and a sink delivers nothing.
	Inherited Share = iota + 1
	// Built flows write a table of the branch's own.
	Built
	// Sampled is a load flow that takes part of the parent's bronze table, in place of reading its source.
	Sampled
)

// branchMetadata returns a copy without the settings that would tell the outside world of a branch.
func branchMetadata(metadata controltable.Metadata) *controltable.Metadata {
	metadata.Settings = controltable.Settings{Spark: metadata.Settings.Spark, SparkShared: metadata.Settings.SparkShared}
	metadata.Streams = slices.Clone(metadata.Streams)
	return &metadata
}

// findFolder has a branch's relative paths start in the parent's folder, unless the branch has the flow's source in its own.
func (f *Flow) findFolder() {
	if f.builder.Branch != nil && (f.Load == nil || !f.hasFilesHere()) {
		f.builder.Dir = f.builder.Branch.Parent
	}
}

// inherit makes a branch's flow one that does nothing, until Divide finds that it must be built.
func (f *Flow) inherit() {
	if f.builder.Branch != nil && f.Kind != templates.View {
		f.Share, f.Protected = Inherited, false // a branch holds no only copy
		// Serve learns of the parent's commits only by looking.
		f.Stream.Schedule = cmp.Or(f.Stream.Schedule, "continuous")
	}
}

// checkMayConnect keeps a branch from every source and target but the files of a stream that is its own.
func (f *Flow) checkMayConnect() error {
	if f.Share == 0 || f.Share == Built && f.Load != nil {
		return nil
	}
	return fmt.Errorf("a branch connects to no source or target of its parent's, such as that of %s", f.Name)
}

// HasShareIn reports whether a rebuild of a flow's table must run the flow, even if it is switched off or was not asked for.
func (f *Flow) HasShareIn(head *lake.Head) bool {
	_, hasRun := head.Flows[f.ID()]
	return hasRun || f.ranInParent
}

// Heads gives a node's head.
type Heads func(context.Context, *Node) (*lake.Head, error)

// Departs reports whether a node's flows would make other rows than those that made a head.
func (n *Node) Departs(ctx context.Context, head *lake.Head, heads Heads) (bool, error) {
	for id, progress := range head.Flows {
		if progress.Totals.Written > 0 && !slices.ContainsFunc(n.Flows, func(f *Flow) bool { return f.ID() == id }) {
			return true, nil
		}
	}
	for _, f := range n.Flows {
		last, hasRun := head.Flows[f.ID()]
		isEdited := hasRun && (!f.RanAs(last) || Classify(f, last.Shape, f.Shape()) != nil)
		switch {
		case !f.IsSwitchedOn():
		case isEdited, !hasRun && f.From.Node == nil:
			return true, nil
		case !hasRun: // which is as it should be while its source has no data
			source, err := heads(ctx, f.From.Node)
			if err != nil || source.Has(f.From.Role) {
				return true, err
			}
		}
	}
	return false, nil
}

// Divide decides which tables a branch builds: those that depart from the parent's, and all that follow from them.
// It returns their groups, and leaves in Untried what it cannot try.
func (g *Graph) Divide(ctx context.Context, parent *lake.Lake) (map[lake.Name]bool, error) {
	heads, err := g.openAll(ctx, parent)
	if err != nil {
		return nil, err
	}
	headOf := func(_ context.Context, node *Node) (*lake.Head, error) { return heads[node], nil }
	built, own := map[*Node]bool{}, map[lake.Name]bool{}
	for _, node := range g.Nodes {
		switch {
		case node.Kind == templates.Deliver || !slices.ContainsFunc(node.Flows, (*Flow).IsSwitchedOn) && node.IsStored():
		case node.Kind == templates.Load:
			built[node] = g.triesSource(node.Load(), heads[node])
		case slices.Contains(g.Branch.Builds, node.Name) || node.readsAny(built):
			built[node] = true
		case node.IsStored():
			built[node], _ = node.Departs(ctx, heads[node], headOf) // headOf cannot fail
		}
		if !built[node] || !node.IsStored() {
			continue
		}
		own[node.Name] = true
		for _, f := range node.Flows {
			_, f.ranInParent = heads[node].Flows[f.ID()]
			f.Share = Built
			for _, read := range f.StoredReads() {
				if g.Branch.Sample > 0 && read.Load() != nil && read.Load().IsSwitchedOn() && !built[read] {
					read.Load().Share, own[read.Name] = Sampled, true
				}
			}
		}
	}
	return own, nil
}

func (n *Node) readsAny(nodes map[*Node]bool) bool {
	return slices.ContainsFunc(n.Flows, func(f *Flow) bool {
		return slices.ContainsFunc(f.Reads, func(read *Node) bool { return nodes[read] })
	})
}

// StoredReads returns the nodes with tables that a flow reads, also through named views.
func (f *Flow) StoredReads() (nodes []*Node) {
	for _, reader := range append(f.Views(), f) {
		for _, node := range reader.Reads {
			if node.IsStored() && !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// openAll opens the heads side by side, since each may take round trips to a bucket.
func (g *Graph) openAll(ctx context.Context, tables *lake.Lake) (map[*Node]*lake.Head, error) {
	var mu sync.Mutex
	heads := map[*Node]*lake.Head{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, node := range g.Nodes {
		group.Go(func() (err error) {
			head := tables.Blank()
			if node.IsStored() {
				head, err = tables.Open(ctx, node.Name)
			}
			mu.Lock()
			defer mu.Unlock()
			heads[node] = head
			return err
		})
	}
	return heads, group.Wait()
}

// triesSource reports whether a branch reads a stream's source.
func (g *Graph) triesSource(f *Flow, inParent *lake.Head) bool {
	last, hasRun := inParent.Flows[f.ID()]
	refusal := g.Branch.CheckMayRead(f.Definition, f.builder.Dir, f.builder.Secrets)
	var why string
	switch {
	case hasRun && (last.Logic == "" || f.RanAs(last)):
		return false
	case inParent.Batch > 0:
		why = fmt.Sprintf("%s is read from the parent, so a change to how its source is read is not tried; "+
			"to try it, add a stream of another name, on a copy of some files", f.Node)
	case f.Stream.RenamedFrom != "":
		why = fmt.Sprintf("%s has no data in the parent, and a branch does not try renamed_from; rename the stream in the parent first", f.Node)
	case refusal != nil:
		why = fmt.Sprintf("%s has no data in the parent, and %v", f.Node, refusal)
	default:
		f.Definition.Options = withoutOption(f.Definition.Options, "archive")
		return true
	}
	g.Untried = append(g.Untried, f.Problem("source", why))
	return false
}
