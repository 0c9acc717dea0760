package pipeline

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"ingest/controltable"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/templates"
)

// Rename is a stream that says renamed_from.
type Rename struct {
	Stream *controltable.Stream
	Steps  []RenamedStep
	// Settled is set once nothing is left under the former name, so that a service need not look again.
	Settled atomic.Bool
}

// RenamedStep is a flow, with the names that it would have if its stream had the former one.
type RenamedStep struct {
	*Flow
	FormerStep string
	Former     *Node
}

// FormerID is the key of the flow's progress before the rename.
func (s RenamedStep) FormerID() string { return strings.ToLower(s.FormerStep) }

// Moves reports whether the flow's table, view or sink changes its name too.
func (s RenamedStep) Moves() bool { return s.Former.Name != s.Node.Name }

// isSucceeded reports whether a row is what is left of a stream that another says it was renamed from.
func isSucceeded(metadata *controltable.Metadata, stream *controltable.Stream) bool {
	return stream.IsRemoved() && successorOf(metadata, stream.Name, nil) != nil
}

// successorOf returns an enabled stream, other than one, that says it was renamed from a name.
func successorOf(metadata *controltable.Metadata, name string, except *controltable.Stream) *controltable.Stream {
	for i := range metadata.Streams {
		if s := &metadata.Streams[i]; s != except && strings.EqualFold(s.RenamedFrom, name) && s.IsEnabled() {
			return s
		}
	}
	return nil
}

// checkRenames lists the renames that the metadata allows, and stops the streams of the others.
func (g *Graph) checkRenames() {
	for i := range g.Metadata.Streams {
		stream := &g.Metadata.Streams[i]
		if stream.RenamedFrom == "" || len(stream.Problems) > 0 || len(g.Invalid[stream.Name]) > 0 {
			continue
		}
		flows := g.FlowsOf(stream.Name)
		if len(flows) == 0 || !flows[0].IsEnabled() {
			continue
		}
		rename := &Rename{Stream: stream}
		refusal := g.refusalOf(stream)
		if refusal == "" {
			refusal = g.pairSteps(rename, flows)
		}
		if refusal == "" {
			g.Renames = append(g.Renames, rename)
			continue
		}
		for _, f := range flows {
			f.Problems = append(f.Problems, stream.Problem("renamed_from", refusal))
		}
	}
}

func (g *Graph) refusalOf(stream *controltable.Stream) string {
	from := stream.RenamedFrom
	former, rival, heir := g.Metadata.Find(from), successorOf(g.Metadata, from, stream), successorOf(g.Metadata, stream.Name, stream)
	switch {
	case former == stream:
		return "that is the stream's own name, since names ignore case; to change only the case, rename it twice, by way of another name"
	case heir != nil && heir == former:
		return fmt.Sprintf("%s and %s cannot swap names in one step; rename one to a third name and sync, then the other, then the first",
			stream.Name, from)
	case heir != nil:
		return fmt.Sprintf("%s cannot take this name while %s is renamed from it; sync that rename first, then remove its renamed_from",
			stream.Name, heir.Name)
	case former != nil && !former.IsRemoved():
		return fmt.Sprintf("the stream %s is still declared, and keeps its tables; remove it, or if the rename is done, remove renamed_from",
			from)
	case rival != nil:
		return fmt.Sprintf("%s is also renamed from %s, and only one stream can have its tables; remove renamed_from from one", rival.Name, from)
	}
	return ""
}

// pairSteps expands a stream under its former name, and returns why it cannot be renamed, if so.
func (g *Graph) pairSteps(rename *Rename, flows []*Flow) string {
	row := rename.Stream.Row
	steps, _ := templates.Expand(row, g.Metadata.Templates) // it gave the flows
	row.Name = row.RenamedFrom
	formers, problems := templates.Expand(row, g.Metadata.Templates)
	if len(problems) > 0 || len(formers) != len(steps) {
		return fmt.Sprintf("under the name %s the template makes other tables, so they cannot be matched with the stream's", row.Name)
	}
	for i, step := range steps {
		name := nodeOf(step.Kind, step.Step, step.Target).Name
		at := slices.IndexFunc(flows, func(f *Flow) bool { return f.Step == step.Step && f.Node.Name == name })
		if at < 0 {
			continue
		}
		renamed := RenamedStep{flows[at], formers[i].Step, nodeOf(formers[i].Kind, formers[i].Step, formers[i].Target)}
		other, isDeclared := g.Find(renamed.Former.String())
		if renamed.Moves() && isDeclared && slices.ContainsFunc(other.Node.Flows, (*Flow).IsEnabled) {
			return fmt.Sprintf("%s would become %s, but %s writes it; give both streams one target, or if the rename is done, "+
				"remove renamed_from", renamed.Former, renamed.Node, other.Node.Flows[0].Name)
		}
		if renamed.Moves() || renamed.FormerStep != step.Step {
			rename.Steps = append(rename.Steps, renamed)
		}
	}
	return ""
}

// Tables maps the former names of the stream's tables, views and sinks to the new ones.
func (r *Rename) Tables() map[string]string {
	names := map[string]string{}
	for _, step := range r.Steps {
		if !step.Moves() {
			continue
		}
		names[step.Former.String()] = step.Node.String()
		if step.Node.Quarantine != "" {
			prefix := lake.Quarantine + "." + strings.TrimSuffix(step.Node.Quarantine, step.Node.Name.Table)
			names[prefix+step.Former.Name.Table] = lake.Quarantine + "." + step.Node.Quarantine
		}
	}
	return names
}

// FormerNames maps the lower-case names of renamed tables to those that they had, without the layer.
type FormerNames map[string]string

// FormerNamesOf collects those of some renames.
func FormerNamesOf(renames []*Rename) FormerNames {
	names := FormerNames{}
	for _, rename := range renames {
		for was, now := range rename.Tables() {
			names[strings.ToLower(now)] = was[strings.IndexByte(was, '.')+1:]
		}
	}
	return names
}

// Of returns the former name of a table or a view, or the same if it had no other.
func (names FormerNames) Of(table string) string {
	if was, ok := names[strings.ToLower(table)]; ok {
		return table[:strings.IndexByte(table, '.')+1] + was
	}
	return table
}

// FormerDefinition returns the flow's definition as it would read under former names.
func (f *Flow) FormerDefinition(names FormerNames) controltable.Row {
	row := f.Definition
	if f.Stream.RenamedFrom != "" {
		row.Name = f.Stream.RenamedFrom
	}
	if f.Deliver == nil {
		row.Target = names.Of(row.Target)
	}
	if f.Load == nil {
		row.Source = names.Of(row.Source)
	}
	if f.Query != nil {
		row.SQL = f.Query.Respell(names)
	}
	return row
}

// DiffersInNames reports whether a digest is that of the flow, but for the names that changed.
func (f *Flow) DiffersInNames(digest string, names FormerNames) bool {
	row, respelled := f.FormerDefinition(names), func(query *sqlparse.Query) string { return query.Respell(names) }
	if digest == "" || digest == f.digestOf(row, respelled) {
		return digest != ""
	}
	row.Name = f.Definition.Name // its own rename may be an earlier one
	return digest == f.digestOf(row, respelled)
}

// GroupsOf returns the groups that a row's flows of one kind write, each with the flow's ID. The row need not be in the graph.
func (g *Graph) GroupsOf(row controltable.Row, kind templates.Kind) map[lake.Name]string {
	groups := map[lake.Name]string{}
	steps, _ := templates.Expand(row, g.Metadata.Templates) // an invalid row writes none
	for _, step := range steps {
		if step.Kind == kind {
			groups[nodeOf(kind, step.Step, step.Target).Name] = strings.ToLower(step.Step)
		}
	}
	return groups
}
