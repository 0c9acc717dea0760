package sqlparse

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// node is an object of DuckDB's serialized parse tree. It stays untyped so that a walk reaches
// every member, including those that a later DuckDB adds: the guard must miss nothing.
type node map[string]any

func (n node) text(key string) string { s, _ := n[key].(string); return s }
func (n node) flag(key string) bool   { b, _ := n[key].(bool); return b }
func (n node) child(key string) node  { m, _ := n[key].(map[string]any); return m }
func (n node) list(key string) []any  { l, _ := n[key].([]any); return l }

func (n node) children(key string) []node {
	var nodes []node
	for _, item := range n.list(key) {
		if m, ok := item.(map[string]any); ok {
			nodes = append(nodes, m)
		}
	}
	return nodes
}

func (n node) texts(key string) []string {
	var texts []string
	for _, item := range n.list(key) {
		if s, ok := item.(string); ok {
			texts = append(texts, s)
		}
	}
	return texts
}

// whole reads a whole number, or gives -1.
func whole(value any) int {
	number, _ := value.(json.Number)
	n, err := number.Int64()
	if err != nil {
		return -1
	}
	return int(n)
}

// class is the kind of an expression, and "" for any other node.
func (n node) class() string { return n.text("class") }

// kind is the kind of a query, a table reference or a modifier, and "" for an expression.
func (n node) kind() string {
	if n.class() != "" {
		return ""
	}
	return n.text("type")
}

func (n node) function() string { return strings.ToLower(n.text("function_name")) }

// ctes are the entries of a query's WITH clause: each has a "key" and a "value".
func (n node) ctes() []node { return n.child("cte_map").children("map") }

func cteQuery(entry node) node { return entry.child("value").child("query").child("node") }

// members calls visit for each node directly below this one, in a fixed order.
func (n node) members(visit func(key string, member node)) {
	var descend func(key string, value any)
	descend = func(key string, value any) {
		switch v := value.(type) {
		case map[string]any:
			visit(key, v)
		case []any:
			for _, item := range v {
				descend(key, item)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(n)) {
		descend(key, n[key])
	}
}

// walk visits this node and, where visit returns true, those below it.
func (n node) walk(visit func(node) bool) {
	if n != nil && visit(n) {
		n.members(func(_ string, member node) { member.walk(visit) })
	}
}

// find returns the first node of an expression that matches. It does not enter subqueries.
func (n node) find(matches func(node) bool) (found node) {
	n.walk(func(below node) bool {
		if found != nil || strings.HasSuffix(below.kind(), "_NODE") {
			return false
		}
		if matches(below) {
			found = below
		}
		return true
	})
	return found
}

func ofClass(class string) func(node) bool { return func(n node) bool { return n.class() == class } }
