package controltable

import (
	"strings"

	"ingest/internal/fault"
	"ingest/internal/metadata"
)

// A row is read in two steps. The first, here, checks its shape: known keys, a list where a list belongs.
// It needs no variables, and a YAML file that fails it is refused. The second, in decode.go, checks values.

// otherNames are what other tools call our fields.
var otherNames = map[string]string{
	"keys": "cdc_keys", "key": "cdc_keys", "primary_key": "cdc_keys", "primary_keys": "cdc_keys", "unique_key": "cdc_keys",
	"rules": "expectations", "constraints": "expectations", "where": "filter", "select": "columns",
	"path": "source", "url": "source", "table": "target", "query": "sql", "description": "comment", "cron": "schedule",
	"condition": "expr", "constraint": "expr", "on_violation": "action", "stored_as_scd_type": "scd_type", "parameters": "params",
}

func unknownKey(key string, known []string) string {
	message := "unknown key " + metadata.String(key).Describe()
	for _, name := range known {
		if otherNames[strings.ToLower(key)] == name {
			return message + `; did you mean "` + name + `"?`
		}
	}
	return message + fault.DidYouMean(key, known)
}

func (c *checker) unknownMember(path string, member metadata.Value, known []string) {
	switch {
	case member.Kind == metadata.Null && strings.Contains(member.Key, ":"):
		c.fail(path, member.KeyAt, "unknown key %q; put a space after the colon", member.Key)
	case member.Kind == metadata.Null && fault.Nearest(member.Key, known) == "" && member.KeyAt.Line > 0:
		c.fail(path, member.KeyAt, "unknown key %q; inside { } a comma ends a value, "+
			"so if this belongs to the value before it, put that in quotes", member.Key)
	default:
		c.fail(path, member.KeyAt, "%s", unknownKey(member.Key, known))
	}
}

// isDeferred reports whether a value's shape depends on a variable or a parameter.
func isDeferred(v metadata.Value) bool {
	return v.Kind == metadata.Text && (strings.Contains(v.Text, "${") || strings.HasPrefix(v.Text, "{{"))
}

// shaper brings values into their usual shape: `a, b` becomes a list, and empty values go.
type shaper struct {
	*checker
	// unresolved lets through values that refer to variables or parameters.
	unresolved bool
}

func (s shaper) object(fields []Field, path string, v metadata.Value) metadata.Value {
	out := v.Become(metadata.Value{Kind: metadata.Map})
	if v.Kind != metadata.Map {
		if s.unresolved && path != "" && isDeferred(v) {
			return v
		}
		s.fail(path, v.At, "want a map with the keys %s, got %s", strings.Join(fieldNames(fields[:min(3, len(fields))]), ", "), v.Describe())
		return out
	}
	for _, member := range v.Items {
		if f := findField(fields, member.Key); f == nil {
			s.unknownMember(path, member, fieldNames(fields))
		} else if member = s.value(f, metadata.Path(path, f.Name), member); !member.IsEmpty() {
			out.Items = append(out.Items, member)
		}
	}
	return out
}

func (s shaper) value(f *Field, path string, v metadata.Value) metadata.Value {
	if v.IsEmpty() || s.unresolved && isDeferred(v) {
		return v
	}
	switch {
	case f.Type.isScalar() && v.IsScalar():
		if strings.TrimSpace(v.Text) == "" {
			v.Text = ""
		}
		return v
	case f.Type == List && v.Kind != metadata.Map:
		return s.list(path, v)
	case f.Type == Objects && !v.IsScalar():
		return s.objects(f, path, v)
	case f.Type == Map && v.Kind == metadata.Map:
		s.refuseJoinedKeys(path, v)
		return keepNullWords(v)
	case f.Secrets && f.Type == Map && v.IsScalar():
		s.fail(path, v.At, "want %s, got text", wanted[f.Type]) // which may hold a password
		return v.Become(metadata.Value{})
	case f.Type == TextMap && v.Kind == metadata.Map:
		for _, member := range v.Items {
			if !member.IsScalar() {
				s.fail(metadata.Path(path, member.Key), member.KeyAt, "want text, got %s", member.Describe())
				v = v.Without(member.Key)
			}
		}
		return v
	}
	s.fail(path, v.At, "want %s, got %s", wanted[f.Type], v.Describe())
	return v.Become(metadata.Value{})
}

// refuseJoinedKeys finds {password:word}, which YAML reads as one key. As a key it could not be masked.
func (s shaper) refuseJoinedKeys(path string, v metadata.Value) {
	for _, member := range v.Items {
		key, _, joined := strings.Cut(member.Key, ":")
		if joined && member.Kind == metadata.Null && member.KeyAt.Line > 0 {
			s.fail(path, member.KeyAt, "put a space after the colon of %q", key)
		}
		s.refuseJoinedKeys(path, member)
	}
}

var wanted = map[Type]string{
	Text: "one piece of text", Boolean: "true or false", Integer: "a whole number", Number: "a number", List: "a list",
	TextMap: `a map, such as {"key": "value"}`, Map: `a map, such as {"key": "value"}`, Objects: `a list of maps, such as [{"name": …}]`,
}

func (s shaper) list(path string, v metadata.Value) metadata.Value {
	if v.IsScalar() {
		list := metadata.SplitList(v.Text)
		for i := range list.Items {
			list.Items[i].At = v.At
		}
		return v.Become(list)
	}
	out := v.Become(metadata.Value{Kind: metadata.List})
	for i, item := range v.Items {
		switch at := metadata.Path(path, v.Step(i)); {
		case item.Kind == metadata.List: // an alias or a variable that holds a list
			out.Items = append(out.Items, s.list(at, item).Items...)
		case item.Kind == metadata.Map:
			s.fail(at, item.At, `want text, got a map; put an item that contains ": " in quotes`)
		case strings.TrimSpace(item.Text) == "":
			s.fail(at, item.At, "this item is empty; fill it in or remove it")
		default:
			item.Kind = metadata.Text
			out.Items = append(out.Items, item)
		}
	}
	return out
}

func (s shaper) objects(f *Field, path string, v metadata.Value) metadata.Value {
	items := v.Items
	if v.Kind == metadata.Map {
		if v.Index("name") < 0 && v.Index(f.Members[0].Name) < 0 {
			s.fail(path, v.At, "want a list, such as [{%s: …}], got a map", strings.Join(fieldNames(f.Members[:2]), ": …, "))
			return v.Become(metadata.Value{})
		}
		items = []metadata.Value{v}
	}
	out := v.Become(metadata.Value{Kind: metadata.List})
	for _, item := range flatten(items) {
		out.Items = append(out.Items, s.object(f.Members, metadata.Path(path, out.Step(len(out.Items))), item))
	}
	return out
}

func flatten(items []metadata.Value) (flat []metadata.Value) {
	for _, item := range items {
		if item.Kind == metadata.List {
			flat = append(flat, flatten(item.Items)...)
		} else {
			flat = append(flat, item)
		}
	}
	return flat
}

// keepNullWords makes text of the nulls that can only be meant as text, as in `null_values: [NULL, null]`.
func keepNullWords(v metadata.Value) metadata.Value {
	items := make([]metadata.Value, len(v.Items))
	for i, item := range v.Items {
		if item.Kind == metadata.Null && (strings.HasPrefix(item.Text, "N") || v.Kind == metadata.List && item.Text != "") {
			item.Kind = metadata.Text
		}
		items[i] = keepNullWords(item)
	}
	v.Items = items
	return v
}
