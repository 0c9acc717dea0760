// Package avro reads Avro container files, and the messages of a schema registry: Avro, Protobuf or JSON.
//
// It reads Avro with the writer's schema alone, so it ignores defaults, aliases and the rules for names,
// which real files break. Numbers go straight to their digits.
//
// It does not use hamba/avro, which refuses such files, reads some damaged ones as if they were whole,
// and allocates whatever size a block claims: see TestWhereTheLibraryFails.
package avro

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Schema is a parsed writer's schema. It is safe for concurrent use.
type Schema struct{ root *node }

// node is one Avro type.
type node struct {
	kind    string
	logical string
	size    int      // fixed
	scale   int      // decimal
	names   []string // a record's fields, or an enum's symbols
	members []*node  // a record's fields, a union's branches, or the one type in an array or map
	// formatCount writes an int or a long of one of Kafka Connect's types.
	formatCount func(int64) string

	// declared is Null where only values can tell: in a union of unlike types, and in a recursive one.
	declared schema.Type
	// columns and depth measure declared, which a few named types can make enormous.
	columns, depth int
}

var primitives = map[string]schema.Kind{
	"null": schema.Null, "boolean": schema.Bool, "int": schema.Int32, "long": schema.Int64,
	"float": schema.Float32, "double": schema.Float64, "bytes": schema.Binary, "string": schema.String,
}

// Parse reads a schema. references define the named types that it uses, each after those that it uses itself.
func Parse(text string, references ...string) (*Schema, error) {
	p := parser{named: map[string]*node{}}
	var root *node
	for _, text := range append(references[:len(references):len(references)], text) {
		var tree any
		err := json.Unmarshal([]byte(text), &tree)
		if err == nil {
			root, err = p.parse(tree, "")
		}
		if err != nil {
			return nil, fmt.Errorf("the Avro schema is not valid: %w", err)
		}
	}
	return &Schema{root}, nil
}

type parser struct{ named map[string]*node }

func (p parser) parse(tree any, namespace string) (*node, error) {
	switch tree := tree.(type) {
	case string:
		return p.lookup(tree, namespace)
	case []any:
		return p.compose(&node{kind: "union"}, tree, namespace)
	case map[string]any:
		return p.parseObject(tree, namespace)
	}
	return nil, errors.New("a type must be a name, a list or an object")
}

func (p parser) lookup(name, namespace string) (*node, error) {
	if kind, found := primitives[name]; found {
		return &node{kind: name, declared: schema.Of(kind), columns: 1}, nil
	}
	for _, full := range []string{namespace + "." + name, name, "." + name} {
		if n := p.named[full]; n != nil {
			return n, nil
		}
	}
	return nil, fmt.Errorf("the type %q is not defined", name)
}

func (p parser) parseObject(object map[string]any, namespace string) (*node, error) {
	kind, _ := object["type"].(string)
	n := &node{kind: kind, columns: 1}
	switch kind {
	case "array":
		return p.compose(n, []any{object["items"]}, namespace)
	case "map":
		return p.compose(n, []any{object["values"]}, namespace)
	case "record", "error":
		return p.parseRecord(n, object, p.define(n, object, namespace))
	case "enum":
		p.define(n, object, namespace)
		symbols, _ := object["symbols"].([]any)
		for _, symbol := range symbols {
			n.names = append(n.names, fmt.Sprint(symbol))
		}
		n.declared = schema.Of(schema.String)
		return n, nil
	case "fixed":
		p.define(n, object, namespace)
		n.size = wholeNumber(object["size"])
		if n.size < 0 {
			return nil, errors.New("a fixed type has no valid size")
		}
		n.declared = schema.Of(schema.Binary)
	default:
		primitive, found := primitives[kind]
		if !found {
			return p.parse(object["type"], namespace)
		}
		n.declared = schema.Of(primitive)
	}
	n.applyLogicalType(object)
	if n.logical == "" {
		n.applyConnectType(object)
	}
	return n, nil
}

// wholeNumber returns -1 for what is not a small whole number.
func wholeNumber(value any) int {
	if number, ok := value.(float64); ok && number >= 0 && number <= record.MaxBytes && number == float64(int(number)) {
		return int(number)
	}
	return -1
}

// define names a type, and returns the namespace of what it encloses.
func (p parser) define(n *node, object map[string]any, namespace string) string {
	name, _ := object["name"].(string)
	if own, given := object["namespace"].(string); given {
		namespace = own
	}
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		namespace, name = name[:dot], name[dot+1:]
	}
	p.named[namespace+"."+name] = n
	return namespace
}

func (p parser) parseRecord(n *node, object map[string]any, namespace string) (*node, error) {
	n.kind = "record"
	fields, listed := object["fields"].([]any)
	if !listed {
		return nil, errors.New("a record has no list of fields")
	}
	types := make([]any, len(fields))
	for i, field := range fields {
		field, _ := field.(map[string]any)
		name, named := field["name"].(string)
		if !named {
			return nil, errors.New("a field has no name")
		}
		n.names, types[i] = append(n.names, name), field["type"]
	}
	if _, err := p.compose(n, types, namespace); err != nil {
		return nil, err
	}
	n.applyConnectRecord(object)
	return n, nil
}

// compose parses a type's members, and declares the type from theirs.
func (p parser) compose(n *node, members []any, namespace string) (*node, error) {
	var columns, depth int
	var types []schema.Type
	for _, tree := range members {
		member, err := p.parse(tree, namespace)
		if err != nil {
			return nil, err
		}
		n.members = append(n.members, member)
		if n.kind != "union" || member.kind != "null" {
			types, columns, depth = append(types, member.declared), columns+member.columns, max(depth, member.depth)
		}
	}
	if n.kind != "union" {
		depth++
	}
	n.columns, n.depth = max(columns, 1), depth
	if columns > record.MaxColumns || depth > record.MaxDepth {
		return nil, fmt.Errorf("it is past the limit of %d columns or %d levels", record.MaxColumns, record.MaxDepth)
	}
	switch n.kind {
	case "array":
		n.declared = schema.ListOf(types[0])
	case "map":
		n.declared = schema.MapOf(schema.Of(schema.String), types[0])
	case "union":
		n.declared = commonType(types)
	default:
		n.declared.Kind = schema.Struct
		for i, name := range n.names {
			n.declared.Fields = append(n.declared.Fields, schema.Field{Name: name, Type: types[i]})
		}
	}
	return n, nil
}

func commonType(branches []schema.Type) schema.Type {
	switch {
	case len(branches) == 1:
		return branches[0]
	case len(branches) == 2 && branches[0].IsInteger() && branches[1].IsInteger():
		return schema.Of(schema.Int64)
	}
	return schema.Type{}
}
