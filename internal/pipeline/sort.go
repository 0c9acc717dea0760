package pipeline

import (
	"slices"
	"strings"
)

// sort puts each node after those that it reads, and refuses the flows of each cycle, naming its path.
func (g *Graph) sort() {
	var sorted []*Node
	var path []*Flow
	done := map[*Node]bool{}
	var visit func(node *Node)
	visit = func(node *Node) {
		if done[node] {
			return
		}
		if start := slices.IndexFunc(path, func(f *Flow) bool { return f.Node == node }); start >= 0 {
			refuseCycle(path[start:])
			return
		}
		for _, flow := range node.Flows {
			path = append(path, flow)
			for _, read := range flow.After() {
				visit(read)
			}
			path = path[:len(path)-1]
		}
		done[node], sorted = true, append(sorted, node)
	}
	for _, node := range g.Nodes {
		visit(node)
	}
	g.Nodes = sorted
}

func refuseCycle(cycle []*Flow) {
	var names []string
	for _, flow := range cycle {
		names = append(names, flow.Node.String())
	}
	message := "these tables form a cycle: " + strings.Join(append(names, names[0]), " reads ")
	for _, flow := range cycle {
		field := "source"
		if flow.SQL != "" {
			field = "sql"
		}
		flow.refuse(field, message)
	}
}
