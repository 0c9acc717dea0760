package infer

import (
	"strconv"

	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Tally counts what was rescued.
type Tally struct {
	Rows int64
	// Columns counts values by path.
	Columns map[string]int64
}

// Add counts another tally too.
func (t *Tally) Add(other Tally) {
	t.Rows += other.Rows
	for path, count := range other.Columns {
		t.count(path, count)
	}
}

func (t *Tally) count(path string, values int64) {
	if t.Columns == nil {
		t.Columns = map[string]int64{}
	}
	t.Columns[path] += values
}

// Encoder writes records as JSON lines that an engine reads without guessing.
type Encoder struct {
	Rescued Tally

	locale  *record.Locale
	root    *column
	rescued []byte
	scratch []byte
}

// column joins a place in the file, as profiled, to its place in the table.
type column struct {
	name, path string
	// key is the table's name for it as JSON, with the colon. It is empty if the table lacks the column.
	key     string
	t       schema.Type
	node    *Node
	parent  *column
	context *Context
	names   record.NameSet
	members []*column
	item    *column
	// index is the position of the value in hand, for a list's item.
	index int
}

// NewEncoder returns an encoder for the records that made a resolved profile.
func NewEncoder(context *Context, tree *Tree, columns schema.Schema) *Encoder {
	root := &column{t: schema.StructOf(columns...), node: tree.Root, context: context, names: context.Members("")}
	return &Encoder{locale: context.Locale, root: root}
}

// AppendRecord ends a line that dst has begun, with an opening brace and perhaps some members.
func (e *Encoder) AppendRecord(dst []byte, fields []record.Field) []byte {
	e.rescued = append(e.rescued[:0], '{')
	dst = e.appendMembers(dst, e.root, fields)
	if len(e.rescued) > 1 {
		e.Rescued.Rows++
		dst = append(jsontext.Separate(dst), `"`+schema.RescuedData+`":`...)
		dst = jsontext.AppendString(dst, record.View(append(e.rescued, '}')))
	}
	return append(dst, '}', '\n')
}

func (c *column) member(position int, key string) *column {
	slot, _, _ := c.names.Bind(position, key)
	if slot == len(c.members) {
		member := &column{name: c.names.Name(slot), parent: c, context: c.context}
		member.node = c.node.Member(member.name)
		if f, ok := c.t.Fields.Find(member.name); ok {
			member.name, member.t = f.Name, f.Type
			member.key = string(jsontext.AppendString(nil, f.Name)) + ":"
		}
		member.path = MemberPath(c.path, member.name)
		member.names = c.context.Members(member.path)
		c.members = append(c.members, member)
	}
	return c.members[slot]
}

func (c *column) items() *column {
	if c.item == nil {
		c.item = &column{path: ItemPath(c.path), t: *c.t.Elem, parent: c, context: c.context}
		c.item.names = c.context.Members(c.item.path)
		if c.node != nil {
			c.item.node = c.node.Item
		}
	}
	return c.item
}

// place names the value in hand, as in items[2].price.
func (c *column) place() string {
	switch {
	case c.parent == nil:
		return ""
	case c.parent.t.Kind == schema.List:
		return c.parent.place() + "[" + strconv.Itoa(c.index) + "]"
	}
	return MemberPath(c.parent.place(), c.name)
}

func (e *Encoder) rescue(c *column, v *record.Value) {
	e.Rescued.count(c.path, 1)
	e.rescued = append(jsontext.AppendString(jsontext.Separate(e.rescued), jsontext.Printable(c.place())), ':')
	e.rescued = jsontext.AppendValue(e.rescued, v)
}

func (e *Encoder) appendMembers(dst []byte, c *column, fields []record.Field) []byte {
	c.names.Begin()
	for i := range fields {
		member, v := c.member(i, fields[i].Key()), &fields[i].Value
		switch {
		case e.isNull(v):
		case member.key == "":
			e.rescue(member, v)
		default:
			dst = e.appendValue(append(jsontext.Separate(dst), member.key...), member, v)
		}
	}
	return dst
}

func (e *Encoder) isNull(v *record.Value) bool {
	return v.Kind == record.Null || (v.Kind == record.Cell || v.Kind == record.String) && e.locale.IsNull(v.Text)
}

func (e *Encoder) appendValue(dst []byte, c *column, v *record.Value) []byte {
	switch kind := c.t.Kind; {
	case e.isNull(v):
		return append(dst, "null"...)
	case kind == schema.Struct && v.Kind == record.Object:
		return append(e.appendMembers(append(dst, '{'), c, v.Fields), '}')
	case kind == schema.List && v.Kind == record.Array:
		dst = append(dst, '[')
		for i := range v.Items {
			c.items().index = i
			dst = e.appendValue(jsontext.Separate(dst), c.items(), &v.Items[i])
		}
		return append(dst, ']')
	case kind == schema.Map && v.Kind == record.Object:
		if out, ok := e.appendMap(dst, c, v); ok {
			return out
		}
	case kind >= schema.Struct && c.readsAsCell(v):
		var parser jsontext.Parser
		if nested, err := parser.Parse(v.Text); err == nil && (nested.Kind == record.Object || nested.Kind == record.Array) {
			return e.appendValue(dst, c, &nested)
		}
		fallthrough
	default:
		if out, ok := e.appendScalar(dst, c, v); ok {
			return out
		}
	}
	e.rescue(c, v)
	return append(dst, "null"...)
}

// appendMap fails for keys that repeat or do not fit, which no map can hold.
func (e *Encoder) appendMap(dst []byte, c *column, v *record.Value) ([]byte, bool) {
	keys := make([]string, len(v.Fields))
	used := make(map[string]bool, len(keys))
	keyColumn := column{t: *c.t.Key, node: &Node{Mark: '.', Hinted: true}}
	escaped := c.t.Key.Kind == schema.Binary && v.Type != nil && v.Type.Key != nil && v.Type.Key.Kind == schema.Binary
	for i := range v.Fields {
		name := v.Fields[i].Name
		if escaped {
			if bytes, ok := FromEscapes(name); ok {
				name = bytes
			}
		}
		key, ok := e.appendScalar(nil, &keyColumn, &record.Value{Kind: record.Cell, Text: name})
		if !ok || string(key) == "null" || used[string(key)] {
			return dst, false
		}
		used[string(key)], keys[i] = true, string(key)
		if key[0] != '"' {
			keys[i] = `"` + keys[i] + `"`
		}
	}
	dst = append(dst, '{')
	for i, key := range keys {
		c.items().name = v.Fields[i].Name
		dst = e.appendValue(append(append(jsontext.Separate(dst), key...), ':'), c.items(), &v.Fields[i].Value)
	}
	return append(dst, '}'), true
}
