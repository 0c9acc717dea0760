package templates

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/fault"
	"ingest/internal/metadata"
)

const longestText = 1 << 20

// reference matches ${x}, ${params.x}, ${param:x} and {{ x }}, perhaps with |url, but no secret.
var reference = regexp.MustCompile(`\$?\$\{\s*((?:params?:)?` + referenceEnd + `\}|\{\{\s*\.?(` + referenceEnd + `\}\}`)

// referenceEnd matches a name, closes the group that it is in, and captures |url.
const referenceEnd = `[\pL_][\pL\d_.-]*)\s*(\|\s*url\s*)?`

// scope fills in one template for one stream.
type scope struct {
	template template
	row      metadata.Value
	from     origins
	params   map[string]binding
	item     binding
	// used holds the stream's fields that the template referred to.
	used map[string]bool
	fail func(field, message string)
}

func (s *scope) lookup(name string) (binding, error) {
	if field, ok := strings.CutPrefix(name, "row."); ok {
		return s.field(field, name)
	}
	bare := name
	for _, prefix := range []string{"params.", "param.", "params:", "param:", "parameters."} {
		bare = strings.TrimPrefix(bare, prefix)
	}
	first, rest, _ := strings.Cut(bare, ".")
	if param, found := s.params[first]; found {
		return param.member(rest), nil
	}
	if first == "item" && s.item.Kind != metadata.Null {
		return s.item.member(rest), nil
	}
	return s.field(name, name)
}

func (b binding) member(path string) binding {
	if path == "" {
		return b
	}
	for step := range strings.SplitSeq(path, ".") {
		b.Value, b.origin = b.Get(step), b.origin+"."+step
	}
	if b.kind == "map" {
		b.kind = "any"
	}
	return b
}

func (s *scope) field(path, written string) (binding, error) {
	name, rest, _ := strings.Cut(path, ".")
	switch {
	case name == "source_is_table":
		return binding{Value: metadata.Boolean(isTable(s.row.Get("source").Text))}, nil
	case name == "target" && s.row.Get(name).IsEmpty():
		return binding{Value: s.row.Get("name"), origin: "name"}, nil
	case controltable.FieldAt(name).Name == "":
		known := append(slices.Sorted(maps.Keys(s.params)), "name")
		return binding{}, fmt.Errorf("${%s} is not a parameter, a variable or a field of the stream%s", written, fault.DidYouMean(written, known))
	}
	s.used[name] = true
	return binding{Value: s.row.Get(name), origin: name}.member(rest), nil
}

// whole returns what a text stands for, if it is just one reference.
func (s *scope) whole(field string, v metadata.Value) (b binding, ok bool) {
	// The built-in templates' form comes first, because every stream pays for it.
	name, plain := strings.CutPrefix(v.Text, "${")
	name, ok = strings.CutSuffix(name, "}")
	if !plain || !ok || strings.ContainsAny(name, "{}|: ") {
		parts := reference.FindStringSubmatch(v.Text)
		if parts == nil || parts[0] != strings.TrimSpace(v.Text) || parts[2]+parts[4] != "" || strings.HasPrefix(parts[0], "$$") {
			return b, false
		}
		name = parts[1] + parts[3]
	}
	b, err := s.lookup(name)
	if err != nil {
		s.fail(field, err.Error())
	}
	return b, true
}

// items returns what for_each ranges over: one null item if there is no for_each.
func (s *scope) items(list metadata.Value) (items []binding) {
	s.item = binding{}
	if list.Kind == metadata.Null {
		return []binding{{}}
	}
	b, ok := s.whole("for_each", list)
	if !ok {
		b = binding{Value: s.fill("for_each", list)}
	}
	if b.IsScalar() {
		b.Value = metadata.SplitList(b.Text)
	}
	for i, item := range b.Items {
		items = append(items, binding{item, b.kind, metadata.Path(b.origin, b.Step(i))})
	}
	return items
}

// holds reports whether an entry's condition is absent, or has the truth that is wanted.
func (s *scope) holds(definition metadata.Value, key string, wanted bool) bool {
	if definition.Index(key) < 0 {
		return true
	}
	condition := definition.Get(key)
	b, ok := s.whole(key, condition)
	if !ok {
		if _, isTruth := condition.Truth(); !isTruth && condition.Kind != metadata.List {
			s.fail(key, "want one reference, such as ${history}; conditions cannot compare")
		}
		b.Value = condition
	}
	truth, isTruth := b.Truth()
	return (truth || !isTruth && !b.IsEmpty()) == wanted
}

func (s *scope) entry(definition metadata.Value) entry {
	made := entry{metadata.Value{Kind: metadata.Map, Items: make([]metadata.Value, 0, len(s.row.Items))}, origins{}}
	add := func(key string, v metadata.Value, origin string) {
		v.Key = key
		if v.IsEmpty() {
			return
		}
		made.Items = append(made.Items, v)
		if origin != "" {
			made.from[key] = s.from.of(origin)
		}
	}
	for _, member := range definition.Items {
		switch member.Key {
		case "when", "unless", "for_each", "pipeline", "schedule", "enabled":
			continue
		}
		if b, ok := s.whole(member.Key, member); ok {
			add(member.Key, s.place(member.Key, b), b.origin)
		} else {
			add(member.Key, s.fill(member.Key, member), "")
		}
	}
	for _, field := range append([]string{"name"}, commonFields...) {
		if own := s.row.Get(field); definition.Index(field) < 0 {
			add(field, own, field)
		} else if field != "name" && field != "comment" && !own.IsEmpty() && !s.used[field] {
			made.Value, made.from[field] = made.With(field, overlay(made.Get(field), own)), s.from.of(field)
		}
	}
	return made
}

// place returns a value that stands alone in a field.
func (s *scope) place(path string, b binding) metadata.Value {
	if b.kind == "text" && !b.IsEmpty() && controltable.FieldAt(path).SQL {
		for _, item := range append([]metadata.Value{b.Value}, b.Items...) {
			if item.Kind == metadata.Text && !identifier.MatchString(item.Text) {
				s.fail(path, fmt.Sprintf("%s is text, and this field is SQL; declare the parameter with `type: sql`", b.origin))
			}
		}
	}
	return b.Value
}

// fill replaces the references in a tree. What refers to something that is not set is left out.
func (s *scope) fill(path string, v metadata.Value) metadata.Value {
	if v.Kind == metadata.Text {
		if b, ok := s.whole(path, v); ok {
			return s.place(path, b)
		}
		return s.fillText(path, v.Text)
	}
	out := v.Become(metadata.Value{Kind: v.Kind, Text: v.Text})
	for i, item := range v.Items {
		filled := s.fill(metadata.Path(path, v.Step(i)), item)
		filled.Key = s.fillText(path, item.Key).Text
		switch {
		case filled.Kind == metadata.Null:
		case v.Kind == metadata.List && filled.Kind == metadata.List && item.Kind == metadata.Text:
			out.Items = append(out.Items, filled.Items...)
		default:
			out.Items = append(out.Items, filled)
		}
	}
	return out
}

func (s *scope) fillText(path, text string) metadata.Value {
	if !strings.Contains(text, "{") {
		return metadata.String(text)
	}
	if layer, ok := strings.CutSuffix(text, "${row.name}"); ok && !strings.ContainsAny(layer, "${") {
		return metadata.String(layer + s.row.Get("name").Text) // bronze.${row.name}, which most rows pay for
	}
	var out filling
	done, isSQL := 0, controltable.FieldAt(path).SQL
	for _, at := range reference.FindAllStringIndex(text, -1) {
		out.literal(text[done:at[0]])
		done = at[1]
		parts := reference.FindStringSubmatch(text[at[0]:at[1]])
		if strings.HasPrefix(parts[0], "$$") {
			out.literal(parts[0][1:])
			continue
		}
		b, err := s.lookup(parts[1] + parts[3])
		if err == nil && b.Kind == metadata.Null && b.kind != "" {
			return metadata.Value{}
		}
		if err == nil {
			partOfName := at[0] > 0 && isNameByte(text[at[0]-1]) || done < len(text) && isNameByte(text[done])
			if isSQL && b.isName(partOfName) {
				b.Text = out.openName(b.Text, s.nameQuote())
			}
			err = write(&out.Builder, b, isSQL, parts[2]+parts[4] != "", partOfName)
		}
		if err != nil {
			s.fail(path, err.Error())
			return metadata.Value{}
		}
	}
	out.literal(text[done:])
	out.closeName()
	return metadata.String(out.String())
}

func isNameByte(c byte) bool {
	return c == '.' || c == '_' || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z'
}

// write adds a value to a text. A list's items are separated by commas.
func write(out *strings.Builder, b binding, isSQL, forURL, partOfName bool) error {
	items := b.Items
	if b.Kind != metadata.List {
		items = []metadata.Value{b.Value}
	}
	var text strings.Builder
	for i, item := range items {
		if !item.IsScalar() {
			return fmt.Errorf("%s is needed as part of a text, and the stream gives %s", b.origin, item.Describe())
		}
		if i > 0 {
			text.WriteString(", ")
		}
		if isSQL {
			item.Text = asSQL(item, b.kind, out.String(), partOfName)
		}
		text.WriteString(item.Text)
	}
	if forURL && !strings.Contains(text.String(), "${") {
		out.WriteString(strings.ReplaceAll(url.QueryEscape(text.String()), "+", "%20"))
	} else {
		out.WriteString(text.String())
	}
	if out.Len() > longestText {
		return fmt.Errorf("with %s this expands to more than 1 MiB", b.origin)
	}
	return nil
}
