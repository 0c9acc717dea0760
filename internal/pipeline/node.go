package pipeline

import (
	"slices"

	"ingest/internal/lake"
	"ingest/templates"
)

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
	// Checks are those of its flows that are switched on.
	Checks []*Check
}

// Table is one of a node's tables.
type Table struct {
	Node *Node
	Role lake.Role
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

// Target is the table that the node's flows write.
func (n *Node) Target() Table { return Table{n, lake.Target} }

// Tables returns the node's target, and its quarantine if it can have one.
func (n *Node) Tables() []Table {
	if rejected, ok := n.Rejected(); ok {
		return []Table{n.Target(), rejected}
	}
	return []Table{n.Target()}
}

// Rejected is the node's table in the quarantine layer, if it can have one.
func (n *Node) Rejected() (Table, bool) {
	if n.Kind == templates.Load {
		return Table{n, lake.Malformed}, n.Quarantine != ""
	}
	return Table{n, lake.Rejected}, n.Quarantine != ""
}

// HasVectors reports whether the target has deletion vectors. One stream may ask for them for all.
func (n *Node) HasVectors() bool {
	return slices.ContainsFunc(n.Flows, func(f *Flow) bool { return f.Definition.DeletionVectors })
}

// RowsChange reports whether a usual batch updates or deletes rows of one of the node's tables.
func (n *Node) RowsChange(role lake.Role) bool {
	return slices.ContainsFunc(n.Flows, func(f *Flow) bool {
		return f.Materialize != nil || f.Refine != nil && role == lake.Target && f.Merge().IsCDC()
	})
}

// IsStored reports whether the node has a table, as named views and sinks do not.
func (n *Node) IsStored() bool { return n.Kind != templates.View && n.Kind != templates.Deliver }

// Layer is bronze, silver, gold or quarantine; or view or sink for what is not stored.
func (t Table) Layer() string {
	switch {
	case t.Role != lake.Target:
		return lake.Quarantine
	case t.Node.Kind == templates.View:
		return "view"
	case t.Node.Kind == templates.Deliver:
		return "sink"
	}
	return t.Node.Name.Layer
}

// Load returns the flow that writes a bronze table, or nil for any other node.
func (n *Node) Load() *Flow {
	if n.Kind != templates.Load {
		return nil
	}
	return n.Flows[0]
}

// View returns the flow of a named view, or nil for any other node.
func (n *Node) View() *Flow {
	if n.Kind != templates.View {
		return nil
	}
	return n.Flows[0]
}
