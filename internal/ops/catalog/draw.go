package catalog

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Label is how a node is shown.
func (n Node) Label() string {
	switch outside := n.Kind == "source" || n.Kind == "destination"; {
	case outside && n.Column != "":
		return fmt.Sprintf("%s %s, field %s", n.Kind, n.Name, n.Column)
	case outside:
		return n.Kind + " " + n.Name
	}
	return n.Name
}

// Tree draws a lineage as lines of text: each root, and beneath it a tree for each of some sides.
func (l Lineage) Tree(sides ...string) (lines []string) {
	nodes, edges := map[string]Node{}, map[[2]string][]Edge{}
	for _, n := range l.Nodes {
		nodes[n.ID] = n
	}
	for _, e := range l.Edges {
		edges[[2]string{Downstream, e.From}] = append(edges[[2]string{Downstream, e.From}], e)
		e.From, e.To = e.To, e.From
		edges[[2]string{Upstream, e.From}] = append(edges[[2]string{Upstream, e.From}], e)
	}
	drawn := map[[2]string]bool{}
	var draw func(side, id, indent string)
	draw = func(side, id, indent string) {
		children := edges[[2]string{side, id}]
		drawn[[2]string{side, id}] = true
		for i, e := range children {
			branch, below := twigs(i == len(children)-1)
			line := indent + branch + nodes[e.To].Label()
			if e.How != "" {
				line += "  [" + e.How + "]"
			}
			if key := [2]string{side, e.To}; drawn[key] && len(edges[key]) > 0 {
				lines = append(lines, line+"  (continued above)")
				continue
			}
			lines = append(lines, line)
			draw(side, e.To, indent+below)
		}
	}
	for _, root := range l.Roots {
		lines = append(lines, nodes[root].Label())
		for i, side := range sides {
			branch, below := twigs(i == len(sides)-1)
			if len(edges[[2]string{side, root}]) == 0 {
				lines = append(lines, branch+side+": none")
				continue
			}
			lines = append(lines, branch+side)
			draw(side, root, below)
		}
	}
	return lines
}

func twigs(last bool) (branch, below string) {
	if last {
		return "└─ ", "   "
	}
	return "├─ ", "│  "
}

// Mermaid draws a lineage as the lines of a Mermaid flowchart.
func (l Lineage) Mermaid() []string {
	lines, ids := []string{"flowchart LR"}, map[string]int{}
	for i, n := range l.Nodes {
		shape := `  n%d["%s"]`
		ids[n.ID] = i
		if n.Table == "" {
			shape = `  n%d(["%s"])`
		}
		lines = append(lines, fmt.Sprintf(shape, i, mermaidText(n.Label())))
	}
	for _, e := range l.Edges {
		label := ""
		if e.How != "" {
			label = `|"` + mermaidText(e.How) + `"|`
		}
		lines = append(lines, fmt.Sprintf("  n%d -->%s n%d", ids[e.From], label, ids[e.To]))
	}
	for i, n := range l.Nodes {
		if slices.Contains(l.Roots, n.ID) {
			lines = append(lines, fmt.Sprintf("  style n%d stroke-width:3px", i))
		}
	}
	return lines
}

// mermaidText writes as entities all that Mermaid would take for syntax or markup.
func mermaidText(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" ._-/:,()=+", r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
	}
	return out.String()
}
