package ops

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ingest/controltable"
	"ingest/internal/metadata"
	"ingest/templates"
)

// object is a piece of JSON Schema.
type object = map[string]any

func ref(name string) object { return object{"$ref": "#/definitions/" + name} }

func ofType(types ...string) object { return object{"type": types} }

var scalar = ofType("string", "number", "boolean")

// anyOf also admits null and a reference, which every field does.
func anyOf(doc string, shapes ...object) object {
	return object{"description": doc, "anyOf": append(shapes, ref("deferred"))}
}

func closed(properties object) object {
	return object{"type": "object", "properties": properties, "additionalProperties": false, "patternProperties": object{"^<<$": true}}
}

// JSONSchema returns a JSON Schema (draft 7) for metadata files.
func JSONSchema() ([]byte, error) {
	file := controltable.FileFields()
	root := objectSchema(file)
	settings := objectSchema(slices.DeleteFunc(slices.Clone(file), func(f controltable.Field) bool {
		return f.Type != controltable.Text && f.Name != "vars"
	}))
	settings["additionalProperties"] = true
	properties := root["properties"].(object)
	for _, f := range file {
		switch f.Name {
		case "streams":
			properties[f.Name] = anyOf(f.Doc, object{"type": "array", "items": rowSchema(f.Members)})
		case "environments":
			settings["type"] = []string{"object", "null"}
			properties[f.Name] = anyOf(f.Doc, object{"type": "object", "additionalProperties": settings})
		}
	}
	root["patternProperties"] = object{`^(x-|_|\$schema$|<<$)`: true}
	root["$schema"], root["title"] = "http://json-schema.org/draft-07/schema#", "ingest metadata"
	root["definitions"] = object{"deferred": object{"type": []string{"string", "null"}, "pattern": `\$\{|^\{\{`}}
	return json.MarshalIndent(root, "", "  ")
}

func objectSchema(fields []controltable.Field) object {
	properties := object{}
	schema := closed(properties)
	var required []string
	for _, f := range fields {
		properties[f.Name] = fieldSchema(f)
		if f.Required {
			required = append(required, f.Name)
		}
	}
	if required != nil {
		schema["required"] = required
	}
	return schema
}

func fieldSchema(f controltable.Field) object {
	doc := withDefault(f.Doc, f.Default)
	switch {
	case f.Type == controltable.Integer:
		var numbers []int
		for _, choice := range f.Choices {
			n, _ := strconv.Atoi(choice) // an integer's choices are integers
			numbers = append(numbers, n)
		}
		return anyOf(doc, object{"enum": numbers})
	case f.Choices != nil:
		return anyOf(doc, object{"enum": f.Choices})
	case f.Type == controltable.Boolean, f.Type == controltable.Number:
		return anyOf(doc, ofType(string(f.Type)))
	case f.Type == controltable.List:
		return anyOf(doc, ofType("array", "string"))
	case f.Type == controltable.Objects:
		return anyOf(doc, object{"type": "array", "items": object{"anyOf": []object{objectSchema(f.Members), ref("deferred")}}})
	case f.Type == controltable.TextMap:
		return anyOf(doc, object{"type": "object", "additionalProperties": scalar})
	case f.Type == controltable.Map && f.Members != nil:
		return anyOf(doc, object{"type": "object", "additionalProperties": objectSchema(f.Members)})
	case f.Type == controltable.Map:
		return anyOf(doc, ofType("object"))
	case f.Name == "template":
		return anyOf(doc, object{"enum": slices.Sorted(maps.Keys(templates.All(nil)))}, ofType("string"))
	}
	return anyOf(doc, scalar)
}

func withDefault(doc, value string) string {
	if value == "" {
		return doc
	}
	return doc + " Default: `" + value + "`."
}

// rowSchema narrows `options` to those of the stream's source or sink, where its URL tells which that is.
func rowSchema(fields []controltable.Field) object {
	groups := optionGroups()
	row := objectSchema(fields)
	optionsOf := func(keep func(group) bool) object {
		return object{"properties": object{"options": optionsSchema(groups, keep)}}
	}
	cases := []object{optionsOf(func(group) bool { return true })}
	for _, g := range groups {
		urls := slices.DeleteFunc(slices.Clone(g.schemes), func(scheme string) bool { return scheme == "file" || scheme == "delta" })
		if len(urls) == 0 {
			continue
		}
		cases = append(cases, object{
			"if": object{
				"required": []string{g.field},
				"properties": object{
					g.field: object{"pattern": "^(" + regexp.QuoteMeta(urls[0]) + strings.Join(append([]string{""}, urls[1:]...), "|") + ")://"},
				},
				"not": object{"required": []string{"format"}, "properties": object{"format": object{"const": "delta"}}},
			},
			"then": optionsOf(func(other group) bool {
				return other.title == g.title || other.schemes == nil && other.field == g.field
			}),
		})
	}
	row["allOf"] = cases
	return row
}

func optionsSchema(groups []group, keep func(group) bool) object {
	shapes, docs := map[string][]object{}, map[string][]string{}
	for _, g := range groups {
		for _, spec := range g.specs {
			if doc := withDefault(spec.Doc, spec.Default); keep(g) && !slices.Contains(docs[spec.Name], doc) {
				shapes[spec.Name], docs[spec.Name] = append(shapes[spec.Name], optionShape(spec)), append(docs[spec.Name], doc)
			}
		}
	}
	properties := object{}
	for name := range shapes {
		properties[name] = anyOf(strings.Join(docs[name], "\n\n"), shapes[name]...)
	}
	return object{"anyOf": []object{closed(properties), ref("deferred")}}
}

func optionShape(spec metadata.OptionSpec) object {
	if spec.Choices != nil {
		return object{"enum": spec.Choices}
	}
	switch spec.Type {
	case "true or false":
		return ofType("boolean")
	case "a whole number":
		return ofType("integer")
	case "a number":
		return ofType("number")
	case "a list":
		return ofType("array", "string")
	case "a map":
		return ofType("object")
	}
	return scalar
}
