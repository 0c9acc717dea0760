package pipeline

import (
	"cmp"
	"slices"
	"strings"
)

// Subject says where a source's records name a person of some kind.
type Subject struct {
	// Kind is in lower case. Path is a column, with dots before nested fields.
	Kind, Path string
}

func subjectsOf(declared map[string]string) (subjects []Subject) {
	for kind, path := range declared {
		subjects = append(subjects, Subject{strings.ToLower(kind), strings.TrimSpace(path)})
	}
	return subjects
}

// Subjects returns where a table's rows name people, by the word of the stream that loads it or of any that reads it.
func (n *Node) Subjects() (subjects []Subject) {
	if load := n.Load(); load != nil {
		subjects = append(subjects, subjectsOf(load.Load.Subjects)...)
	}
	for _, reader := range n.Readers {
		if reader.Refine != nil && reader.From == n.Target() {
			subjects = append(subjects, subjectsOf(reader.Refine.Subjects)...)
		}
	}
	slices.SortFunc(subjects, func(a, b Subject) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Path, b.Path)) })
	return slices.Compact(subjects)
}

// SubjectPaths returns where a table's rows name people of one kind.
func (n *Node) SubjectPaths(kind string) (paths []string) {
	for _, subject := range n.Subjects() {
		if subject.Kind == kind {
			paths = append(paths, subject.Path)
		}
	}
	return paths
}

// SubjectKinds lists the kinds of people that some tables' rows name.
func SubjectKinds(nodes ...*Node) (kinds []string) {
	for _, node := range nodes {
		for _, subject := range node.Subjects() {
			kinds = append(kinds, subject.Kind)
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// AllReaders returns the flows that read a node, also through named views.
func (n *Node) AllReaders() (readers []*Flow) {
	for queue := slices.Clone(n.Readers); len(queue) > 0; queue = queue[1:] {
		if reader := queue[0]; !slices.Contains(readers, reader) {
			readers = append(readers, reader)
			if reader.Node.View() != nil {
				queue = append(queue, reader.Node.Readers...)
			}
		}
	}
	return readers
}
