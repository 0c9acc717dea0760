package pipeline

import (
	"ingest/internal/lake"
	"ingest/templates"
)

// Target is the table that the node's flows write.
func (n *Node) Target() Table { return Table{n, lake.Target} }

// Rejected is the node's table in the quarantine layer, if it can have one.
func (n *Node) Rejected() (Table, bool) {
	if n.Kind == templates.Load {
		return Table{n, lake.Malformed}, n.Quarantine != ""
	}
	return Table{n, lake.Rejected}, n.Quarantine != ""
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
