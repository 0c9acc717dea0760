package sqlparse

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
)

// This file follows the members of structs, also within lists.

// Stored returns a table's columns, each member with its own dotted path as its origin.
func Stored(table string, columns schema.Schema) []Output {
	return storedBelow(table, "", columns, false)
}

func storedBelow(table, prefix string, columns schema.Schema, isListed bool) (outputs []Output) {
	for _, column := range columns {
		output, t := Output{Name: column.Name, From: []Origin{{table, prefix + column.Name}}, IsCopy: !isListed}, column.Type
		for ; t.Kind == schema.List; t = *t.Elem {
			output.lists++
		}
		output.Members = storedBelow(table, prefix+column.Name+".", t.Fields, isListed || output.lists > 0)
		output.isTyped = t.Kind != schema.Null
		outputs = append(outputs, output)
	}
	return outputs
}

// Find returns the column or the member at a dotted path. Where a value's members are not known, it stands for them all.
func Find(columns []Output, path string) (Output, bool) {
	if i := position(columns, path); i >= 0 {
		return columns[i], true
	}
	for _, column := range columns {
		if end := len(column.Name); end > 0 && end < len(path) && path[end] == '.' && strings.EqualFold(path[:end], column.Name) {
			if member, ok := Find(column.Members, path[end+1:]); ok {
				return member, true
			}
			return Output{From: column.From}, true
		}
	}
	return Output{}, false
}

func (o Output) member(names ...string) Output {
	for _, name := range names {
		i := position(o.Members, name)
		if i < 0 {
			return Output{From: o.From}
		}
		o = o.Members[i]
	}
	return o
}

func (o Output) as(name string) Output {
	o.Name = name
	return o
}

func (o Output) inLists(more int) Output {
	o.lists, o.IsCopy = max(0, o.lists+more), false
	return o
}

// joined is a value that may come from either of two.
func (o Output) joined(other Output) Output {
	o.From, o.Members, o.IsCopy = merge(o.From, other.From), slices.Clone(o.Members), o.IsCopy && other.IsCopy
	for i, member := range o.Members {
		o.Members[i] = member.joined(other.member(member.Name))
	}
	return o
}

// value traces an expression, and keeps its members apart where it only passes them on.
func (t tracer) value(n node) Output {
	if found, ok := t.passedOn(n); ok {
		return found
	}
	return Output{From: t.expression(n)}
}

func (t tracer) passedOn(n node) (Output, bool) {
	args := slices.DeleteFunc(n.children("children"), func(arg node) bool { return n.function() == "unnest" && isOption(arg) })
	kind := cmp.Or(n.function(), n.text("type"))
	switch {
	case n.class() == "COLUMN_REF":
		return t.column(n.texts("column_names")), true
	case len(args) == 0 || isMethodCall(n) || n.class() == "WINDOW":
	case kind == "unnest":
		return t.value(args[0]).inLists(-1), true
	case kind == "struct_pack":
		packed := Output{isTyped: true}
		for _, arg := range args {
			packed.Members = append(packed.Members, t.value(arg).as(nameOf(arg)))
		}
		packed.From = origins(packed.Members)
		return packed, true
	case names("STRUCT_EXTRACT struct_extract ARRAY_EXTRACT list_extract").has(kind) && args[len(args)-1].class() == "CONSTANT":
		if name := args[len(args)-1].child("value").text("value"); name != "" {
			return t.value(args[0]).member(name), true
		}
		return t.value(args[0]).inLists(-1), true
	case names("OPERATOR_COALESCE list_value").has(kind),
		names("list array_agg first last any_value").has(kind) && n.child("filter") == nil && len(n.child("order_bys").list("orders")) == 0:
		found := t.value(args[0])
		for _, arg := range args[1:] {
			found = found.joined(t.value(arg))
		}
		if names("list_value list array_agg").has(kind) {
			found = found.inLists(1)
		}
		found.IsCopy = false
		return found, true
	}
	return Output{}, false
}

func isOption(arg node) bool {
	return names("recursive max_depth keep_parent_names").has(strings.ToLower(arg.text("alias")))
}

// unnested returns the columns of an unnest. As in DuckDB, it takes lists apart first, and then structs, as deep as it is told to.
func (t tracer) unnested(call node) []Output {
	args := call.children("children")
	depth, keepsParents := 1, false
	for _, arg := range args[1:] {
		isTrue := arg.find(func(n node) bool { return n.child("value").text("value") == "t" || n.child("value").flag("value") }) != nil
		switch strings.ToLower(arg.text("alias")) {
		case "max_depth":
			depth = whole(arg.child("value")["value"])
		case "recursive":
			if isTrue && depth == 1 {
				depth = math.MaxInt
			}
		case "keep_parent_names":
			keepsParents = isTrue
		}
	}
	found := t.value(args[0])
	lists := min(found.lists, depth)
	var spread func(o Output, prefix string, depth int) []Output
	spread = func(o Output, prefix string, depth int) (columns []Output) {
		if depth <= 0 || o.lists > 0 || len(o.Members) == 0 {
			return []Output{o}
		}
		for _, member := range o.Members {
			if keepsParents {
				member.Name = prefix + member.Name
			}
			columns = append(columns, spread(member, member.Name+".", depth-1)...)
		}
		return columns
	}
	found.Name, found.IsOpen = call.text("alias"), !found.isTyped && (depth > 1 || call.text("alias") == "")
	return spread(found.inLists(-lists), "", depth-lists)
}
