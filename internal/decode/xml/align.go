package xml

import (
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/engine/schema"
)

// XML does not say whether an element is a list, or may have attributes: one document shows it, and
// the next does not. A form is what a table and a batch's documents together show of one field.
type form struct {
	list, object bool
	// stored is set if the table has the field, and so decides. path is then the place of its members.
	stored   bool
	path     string
	fields   map[string]*form
	columnOf ColumnFunc
}

// ColumnFunc returns the column of a name among the members at a path, and whether it is bound to it.
type ColumnFunc func(path, name string) (column string, bound bool)

// of returns a member's form. Its number among its namesakes may differ from file to file, but its column does not.
func (f *form) of(member *shape) *form {
	if column, bound := f.columnOf(f.path, member.qualified); bound && f.stored {
		return f.field(column)
	}
	return f.field(member.field)
}

func (f *form) field(name string) *form {
	name = strings.ToLower(name)
	if f.fields == nil {
		f.fields = map[string]*form{}
	}
	if f.fields[name] == nil {
		f.fields[name] = &form{columnOf: f.columnOf}
	}
	return f.fields[name]
}

// Align makes documents agree with one another, and with the columns of their table, on what a row
// is and on which elements are lists and structs. It reports which documents will now read otherwise.
func Align(documents []*Document, table schema.Schema, columnOf ColumnFunc) (changed []bool) {
	changed = make([]bool, len(documents))
	alignRows(documents, changed)
	row := form{columnOf: columnOf}
	row.store("", schema.StructOf(table...))
	for _, d := range documents {
		if d.row != nil {
			row.learn(d.row)
		}
	}
	for i, d := range documents {
		if d.row == nil {
			continue
		}
		for _, member := range d.row.members {
			changed[i] = row.of(member).impose(member) || changed[i]
		}
	}
	return changed
}

// alignRows takes the outermost element that any document repeats, since a lone row does not show that it is one.
func alignRows(documents []*Document, changed []bool) {
	var best *shape
	for _, d := range documents {
		if d.guessed && len(d.rows) > 0 && d.rows[0].repeated && (best == nil || d.rows[0].depth < best.depth) {
			best = d.rows[0]
		}
	}
	for i, d := range documents {
		if best == nil || !d.guessed || strings.EqualFold(d.RowTag, best.key.Local) {
			continue
		}
		if rows := tagged(d.outline, best.key.Local); len(rows) > 0 && checkGuess(d.outline, rows, false) == nil {
			d.take(rows)
			changed[i] = true
		}
	}
}

func (f *form) store(path string, t schema.Type) {
	f.list = t.Kind == schema.List
	if f.list {
		path, t = infer.ItemPath(path), *t.Elem
	}
	f.path, f.stored, f.object = path, f.list || t.Kind != schema.Null, t.Kind == schema.Struct
	for _, field := range t.Fields {
		f.field(field.Name).store(infer.MemberPath(path, field.Name), field.Type)
	}
}

func (f *form) learn(s *shape) {
	if !f.stored {
		f.list, f.object = f.list || s.repeated, f.object || s.structured()
	}
	for _, member := range s.members {
		f.of(member).learn(member)
	}
}

func (f *form) impose(s *shape) (changed bool) {
	changed = s.list != f.list || s.object != f.object
	s.list, s.object = f.list, f.object
	for _, member := range s.members {
		changed = f.of(member).impose(member) || changed
	}
	return changed
}
