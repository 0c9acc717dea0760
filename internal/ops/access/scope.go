package access

import (
	"regexp"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/engine/schema"
	"ingest/internal/pipeline"
	"ingest/templates"
)

// Scope is a graph as one principal may see and change it. Grants name layers, pipelines and tags,
// never tables, so a new table has them from the start.
type Scope struct {
	Principal
	Graph  *pipeline.Graph
	grants []controltable.Grant
}

// NewScope applies the graph's grants to a principal.
func NewScope(g *pipeline.Graph, p Principal) *Scope {
	return &Scope{Principal: p, Graph: g, grants: GrantsOf(g.Metadata, p.Name)}
}

// Everything is the scope of someone who can read the workspace's files anyway.
func Everything(g *pipeline.Graph) *Scope { return NewScope(g, Principal{Role: Admin}) }

// GrantsOf returns the grants that name a principal.
func GrantsOf(metadata *controltable.Metadata, name string) []controltable.Grant {
	grants := []controltable.Grant{}
	for _, grant := range metadata.Grants {
		if strings.EqualFold(grant.Principal, name) {
			grants = append(grants, grant)
		}
	}
	return grants
}

// IsAdmin reports whether the principal is above all grants.
func (s *Scope) IsAdmin() bool { return s.Role == Admin }

// roleWhere returns the highest role of the grants that match. No grant makes an admin:
// choosing a source reads the host's files, which no layer, pipeline or tag confines.
func (s *Scope) roleWhere(matches func(controltable.Grant) bool) Role {
	if s.IsAdmin() {
		return Admin
	}
	best := Nobody
	for _, grant := range s.grants {
		if matches(grant) {
			best = max(best, s.roleIn(grant))
		}
	}
	return best
}

func (s *Scope) roleIn(grant controltable.Grant) Role {
	role := s.Role
	if grant.Role != "" {
		role, _ = ParseRole(grant.Role) // Nobody if unknown
	}
	return min(role, Steward)
}

func coversRow(grant controltable.Grant, row *controltable.Stream) bool {
	return grant.Pipeline != "" && strings.EqualFold(grant.Pipeline, row.Pipeline) ||
		grant.Tag != "" && schema.HasName(row.Tags, grant.Tag)
}

// Highest is the principal's role in the best case.
func (s *Scope) Highest() Role {
	return max(s.Role, s.roleWhere(func(controltable.Grant) bool { return true }))
}

// On returns the principal's role on a table.
func (s *Scope) On(table pipeline.Table) Role {
	return s.roleWhere(func(grant controltable.Grant) bool {
		isCovered := func(f *pipeline.Flow) bool { return coversRow(grant, f.Stream) }
		return grant.Layer == table.Layer() || slices.ContainsFunc(table.Node.Flows, isCovered)
	})
}

// Sees reports whether the principal may read a table.
func (s *Scope) Sees(table pipeline.Table) bool { return s.On(table) >= Viewer }

// SeesInputs reports whether the principal may read all the tables that a flow does, or a check of its table.
func (s *Scope) SeesInputs(f *pipeline.Flow) bool {
	inputs := f.Inputs
	for _, feed := range f.Node.Flows { // one that is switched off may have left messages
		for _, check := range feed.Checks {
			inputs = slices.Concat(inputs, check.Reads)
		}
	}
	return !slices.ContainsFunc(inputs, func(input pipeline.Table) bool { return !s.Sees(input) })
}

// SeesSystem reports whether the principal may read what is about the whole workspace, such as metrics.
func (s *Scope) SeesSystem() bool {
	return s.roleWhere(func(grant controltable.Grant) bool { return grant.Layer == "system" }) >= Viewer
}

// OnStream returns the principal's highest role on any table that a stream writes.
func (s *Scope) OnStream(row *controltable.Stream) Role {
	role := s.roleWhere(func(grant controltable.Grant) bool { return coversRow(grant, row) })
	if role < Steward {
		for _, f := range s.Graph.Flows(func(f *pipeline.Flow) bool { return f.Stream == row }) {
			role = max(role, s.On(f.Node.Target()))
		}
	}
	return role
}

// Find returns a table that the principal may see. One that is hidden looks like one that is not there.
func (s *Scope) Find(name string) (pipeline.Table, bool) {
	table, ok := s.Graph.Find(name)
	return table, ok && s.Sees(table)
}

// Tables returns all that the principal may see, each quarantine after its table.
func (s *Scope) Tables() (tables []pipeline.Table) {
	for _, node := range s.Graph.Nodes {
		tables = append(tables, node.Tables()...)
	}
	return slices.DeleteFunc(tables, func(table pipeline.Table) bool { return !s.Sees(table) })
}

// Hidden stands for the name of a table outside the scope.
const Hidden = "(hidden)"

var tableName = regexp.MustCompile("(?i)(?:(?:bronze|silver|gold|quarantine|sink)[\"`]?\\s*\\.\\s*[\"`]?)?[\\pL\\d_][\\pL\\d_-]*")

// Redact takes the names of hidden tables out of a text.
func (s *Scope) Redact(text string) string {
	if s.IsAdmin() {
		return text
	}
	return tableName.ReplaceAllStringFunc(text, func(word string) string {
		name := strings.Join(strings.FieldsFunc(word, func(r rune) bool { return r <= ' ' || r == '"' || r == '`' }), "")
		if table, ok := s.Graph.Find(name); ok && !s.Sees(table) {
			return Hidden
		}
		return word
	})
}

// Message returns a flow's error or warning, or else says why it is withheld:
// it may quote a row that the flow read, or the address of its source or sink.
func (s *Scope) Message(f *pipeline.Flow, text string) string {
	switch {
	case s.IsAdmin() || text == "":
		return text
	case f == nil || f.Kind == templates.Deliver || f.Kind == templates.Load && f.IsRemote():
		return "Only an admin can read this message, because it may name a source or a sink."
	case !s.Sees(f.Node.Target()) || !s.SeesInputs(f):
		return "This message is withheld, because it may quote a table that you have no grant for."
	}
	return s.Redact(text)
}
