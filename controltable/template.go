package controltable

import (
	"encoding/json"
	"slices"
	"strings"

	"ingest/internal/fault"
	"ingest/internal/metadata"
)

// Template is a definition under `templates`. Package templates expands it.
type Template struct {
	Name   string
	Doc    string
	Params []Parameter
	// Requires names the fields that a stream must set.
	Requires []string
	// Streams use other templates, and Flows are steps for the engine. Each is a JSON object.
	Streams, Flows []json.RawMessage
}

// Parameter is something that a stream gives a template under `params`.
type Parameter struct {
	Name string
	// Type is identifier, sql, text, number, boolean, map or any.
	Type string
	// List is set if the value is a list of that type.
	List     bool
	Default  json.RawMessage
	Required bool
	Choices  []string
	Doc      string
}

var parameterTypes = map[string]string{
	"identifier": "identifier", "name": "identifier", "column": "identifier", "table": "identifier",
	"sql": "sql", "expression": "sql", "expr": "sql", "condition": "sql",
	"text": "text", "string": "text", "str": "text", "path": "text", "url": "text",
	"number": "number", "int": "number", "integer": "number", "float": "number",
	"boolean": "boolean", "bool": "boolean", "map": "map", "any": "any",
}

var parameterTypeNames = []string{"identifier", "sql", "text", "number", "boolean", "map", "any", "list"}

var controlFields = []Field{
	{Name: "when", Type: Text, Doc: "Make this entry only if the value is set and not false."},
	{Name: "unless", Type: Text, Doc: "Make this entry only if the value is not set, or false."},
	{Name: "for_each", Type: List, Doc: "Make this entry once for each `${item}` of a list."},
}

var templateFields = []Field{
	{Name: "doc", Type: Text, Doc: "What the template is for."},
	{Name: "params", Type: Map, Doc: "The parameters by name: a type, or a map with `type`, `default`, `required`, `choices` and `doc`."},
	{Name: "requires", Type: List, Doc: "The fields that a stream must set."},
	{Name: "streams", Type: Objects, Doc: "Streams of other templates.", Members: entryFields(Field{
		Name: "inherit", Type: Boolean,
		Doc: "Take the stream's fields that the template does not refer to. The default for a template's only entry.",
	})},
	{Name: "flows", Type: Objects, Doc: "Steps for the engine.", Members: entryFields(Field{
		Name: "kind", Type: Text, Required: true, Choices: []string{"load", "refine", "materialize", "view", "deliver"},
		Doc: "What the step does.",
	})},
}

func entryFields(own Field) []Field {
	fields := slices.Concat([]Field{own}, rowFields, controlFields)
	findField(fields, "name").Required = false
	return fields
}

// ParseTemplates reads the `templates` of a YAML file.
func ParseTemplates(file string, data []byte) (map[string]Template, []Problem) {
	parsed := parseFile(file, data)
	templates := map[string]Template{}
	for _, definition := range parsed.shared.Get("templates").Items {
		templates[definition.Key] = new(checker).template(definition)
	}
	return templates, inFile(file, parsed.errors)
}

// renamed gives a member its usual key.
func renamed(v metadata.Value, from, to string) metadata.Value {
	if i := v.Index(from); i >= 0 && v.Index(to) < 0 {
		v.Items = slices.Clone(v.Items)
		v.Items[i].Key = to
	}
	return v
}

// byName turns a list of names, or of maps that have one, into a map.
func byName(v metadata.Value) metadata.Value {
	if v.Kind != metadata.List {
		return v
	}
	out := v.Become(metadata.Value{Kind: metadata.Map})
	for _, item := range v.Items {
		name := item.Get("name")
		item = item.Without("name")
		if item.IsScalar() {
			name, item = item, item.Become(metadata.Value{})
		}
		item.Key, item.KeyAt = name.Text, item.At
		if name.Text == "" || out.Index(name.Text) >= 0 {
			return v
		}
		out.Items = append(out.Items, item)
	}
	return out
}

func (c *checker) template(v metadata.Value) Template {
	path := "templates." + v.Key
	if err := checkName(v.Key); err != nil {
		c.fail("templates", v.KeyAt, "%v", err)
	}
	for _, alias := range [][2]string{{"description", "doc"}, {"comment", "doc"}, {"parameters", "params"}, {"rows", "streams"}} {
		v = renamed(v, alias[0], alias[1])
	}
	for _, list := range []string{"streams", "flows"} {
		if entry := v.Get(list); entry.Kind == metadata.Map {
			v = v.With(list, entry.Become(metadata.Value{Kind: metadata.List, Items: []metadata.Value{entry}}))
		}
	}
	if v.Index("params") >= 0 {
		v = v.With("params", byName(v.Get("params")))
	}
	v = shaper{c, true}.object(templateFields, path, v)
	t := Template{Name: v.Key, Doc: v.Get("doc").Text, Requires: texts(v.Get("requires"))}
	for _, name := range t.Requires {
		if findField(rowFields, name) == nil {
			c.fail(path+".requires", v.Get("requires").At, "%s", unknownKey(name, fieldNames(rowFields)))
		}
	}
	for _, param := range v.Get("params").Items {
		t.Params = append(t.Params, c.parameter(path+".params."+param.Key, param))
	}
	t.Streams, t.Flows = c.entries(path, v.Get("streams")), c.entries(path, v.Get("flows"))
	if len(t.Streams)+len(t.Flows) == 0 {
		c.fail(path, v.KeyAt, "the template makes nothing; list streams under `streams`, or steps under `flows`")
	}
	return t
}

func (c *checker) entries(path string, list metadata.Value) (entries []json.RawMessage) {
	for i, entry := range list.Items {
		at := path + "." + list.Key + "." + list.Step(i)
		for _, name := range []string{"pipeline", "schedule", "enabled"} {
			if member := entry.Get(name); !member.IsEmpty() && member.Text != "${row."+name+"}" {
				c.fail(at, member.KeyAt, "all that a stream makes runs together, so set %s on the stream that uses the template", name)
			}
		}
		if kind := entry.Get("kind"); list.Key == "flows" {
			c.text(&findField(templateFields, "flows").Members[0], at+".kind", metadata.Value{Kind: metadata.Text, Text: kind.Text, At: entry.At})
		}
		entries = append(entries, entry.JSON())
	}
	return entries
}

func (c *checker) parameter(path string, v metadata.Value) Parameter {
	if !variableName.MatchString(v.Key) || strings.Contains(v.Key, ".") {
		c.fail(path, v.KeyAt, "a parameter's name has letters, digits and _")
	}
	if v.Kind != metadata.Map {
		v = v.Become(metadata.Value{}.With("type", v))
	}
	v = renamed(renamed(renamed(v, "description", "doc"), "comment", "doc"), "enum", "choices")
	known := []string{"type", "default", "required", "choices", "doc"}
	for _, member := range v.Without(known...).Items {
		c.unknownMember(path, member, known)
	}
	p := Parameter{Name: v.Key, Doc: v.Get("doc").Text, Required: v.Index("default") < 0}
	if choices := v.Get("choices"); !choices.IsEmpty() {
		p.Choices = texts(shaper{checker: c}.list(path+".choices", choices))
	}
	if fallback := v.Get("default"); fallback.Kind != metadata.Null {
		p.Default = fallback.JSON()
	}
	if required := v.Get("required"); required.Kind != metadata.Null {
		var ok bool
		if p.Required, ok = required.Truth(); !ok {
			c.fail(path+".required", required.At, "want true or false, got %s", required.Describe())
		}
	}
	written := v.Get("type")
	p.Type, p.List = parameterType(written, v.Get("default"))
	if p.Type == "" {
		hint := fault.DidYouMean(written.Text, parameterTypeNames)
		c.fail(path, written.At, "unknown type %s%s (a default is written {default: …})", written.Describe(), hint)
	}
	return p
}

// parameterType reads a type, also as "list of text", "text[]", "list<text>" or [text].
// Without one, the default's kind decides.
func parameterType(written, fallback metadata.Value) (name string, list bool) {
	if written.Kind == metadata.Null {
		return [...]string{
			metadata.Null: "text", metadata.Text: "text", metadata.Number: "number",
			metadata.Bool: "boolean", metadata.List: "any", metadata.Map: "map",
		}[fallback.Kind], fallback.Kind == metadata.List
	}
	text := strings.ToLower(written.Text)
	if written.Kind == metadata.List && len(written.Items) == 1 {
		text = strings.ToLower(written.Items[0].Text) + "[]"
	}
	if text == "list" || text == "array" {
		return "any", true
	}
	item := strings.Trim(strings.NewReplacer("list_of_", "", "list of ", "", "_list", "", "list", "", "array", "").Replace(text), " <>[]()")
	if name, found := parameterTypes[item]; found {
		return name, item != text
	}
	return parameterTypes[strings.TrimSuffix(item, "s")], true
}
