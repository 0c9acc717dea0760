package controltable

import (
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"ingest/internal/metadata"
	"ingest/internal/metadata/secret"
)

// cells is a row as SQLite holds it: text by column, with variables unresolved. NULL and "" are absent.
type cells map[string]string

// Fields is all or part of a row as it is written: JSON by field name, with variables unresolved.
type Fields = map[string]json.RawMessage

// keyOf is how names are compared.
func keyOf(name string) string { return strings.ToLower(name) }

// cellsOf stores a row that is in shape.
func cellsOf(row metadata.Value) cells {
	out := make(cells, len(row.Items))
	for _, member := range row.Items {
		truth, isTruth := member.Truth()
		isTruth = isTruth && findField(rowFields, member.Key).Type == Boolean
		switch {
		case isTruth && truth:
			out[member.Key] = "1"
		case isTruth:
			out[member.Key] = "0"
		default:
			out[member.Key] = cellOf(member)
		}
	}
	return out
}

func cellOf(v metadata.Value) string {
	if v.IsScalar() {
		return v.Text
	}
	return string(v.JSON())
}

func parseCells(text string) (out cells) {
	_ = json.Unmarshal([]byte(text), &out) // written by cells.json or by the audit trigger; NULL gives nil
	maps.DeleteFunc(out, func(_, cell string) bool { return cell == "" })
	return out
}

func (row cells) json() string {
	text, _ := json.Marshal(row) // a map of strings always encodes
	return string(text)
}

func (row cells) with(column, cell string) cells {
	row = maps.Clone(row)
	row[column] = cell
	if cell == "" {
		delete(row, column)
	}
	return row
}

// cellValue reads one cell. If it is bad JSON, the value is its text.
func cellValue(f *Field, cell string) (metadata.Value, error) {
	text := strings.TrimSpace(strings.TrimPrefix(cell, "\ufeff"))
	switch {
	case text == "", text == "null" && !f.Type.isScalar():
		return metadata.Value{}, nil
	case !f.Type.isScalar() && (text[0] == '[' || text[0] == '{'):
		v, err := metadata.ParseJSON(text)
		if err != nil {
			v = metadata.String(cell)
		}
		return v, err
	}
	v := metadata.String(cell)
	if truth, ok := v.Truth(); ok && f.Type == Boolean {
		v = metadata.Boolean(truth)
	} else if (f.Type == Integer || f.Type == Number) && metadata.IsNumber(cell) {
		v.Kind = metadata.Number
	}
	return v, nil
}

// value reads the row, and leaves out the cells that it reports.
func (row cells) value(c *checker) metadata.Value {
	out := metadata.Value{Kind: metadata.Map, Items: make([]metadata.Value, 0, len(row))}
	for i := range rowFields {
		f := &rowFields[i]
		cell, set := row[f.Name]
		if !set {
			continue
		}
		switch v, err := cellValue(f, cell); {
		case !utf8.ValidString(cell):
			c.fail(f.Name, v.At, "this is not UTF-8 text; set it again from a terminal or a file that uses UTF-8")
		case err != nil:
			c.fail(f.Name, v.At, "%v%s", err, jsonAdvice(f, err))
		default:
			v.Key = f.Name
			out.Items = append(out.Items, v)
		}
	}
	return out
}

func jsonAdvice(f *Field, err error) string {
	switch _, isSyntax := errors.AsType[*json.SyntaxError](err); {
	case !isSyntax:
		return ""
	case f.Type == List:
		return `; write ["a", "b"], or a, b without the brackets`
	}
	return "; keys and text need double quotes"
}

// shownCell is a cell as people see it: in shape where it can be, and with passwords masked.
func (m masker) shownCell(f *Field, cell string) metadata.Value {
	v, err := cellValue(f, strings.ToValidUTF8(cell, "\ufffd"))
	if f.Secrets && (err != nil || f.Type == Map && !v.IsEmpty() && v.Kind != metadata.Map && !secret.IsReference(v.Text)) {
		return metadata.String(hidden) // without its keys, nothing tells where a password is
	}
	var c checker
	if shaped := (shaper{&c, true}).value(f, f.Name, v); c.errors == nil {
		v = shaped
	}
	return m.mask(f.Name, v)
}

func (m masker) shown(row cells) metadata.Value {
	out := metadata.Value{Kind: metadata.Map}
	for i := range rowFields {
		f := &rowFields[i]
		if v := m.shownCell(f, row[f.Name]); !v.IsEmpty() && (f.Name != "enabled" || v.Text != "true") {
			v.Key = f.Name
			out.Items = append(out.Items, v)
		}
	}
	return out
}

func (m masker) fields(row cells) Fields {
	if row == nil {
		return nil
	}
	out := Fields{}
	for _, member := range m.shown(row).Items {
		out[member.Key] = member.JSON()
	}
	return out
}

// canonical gives equal values one form, and makes a default null.
func canonical(f *Field, v metadata.Value) metadata.Value {
	switch {
	case v.IsEmpty():
		return metadata.Value{}
	case v.IsScalar():
		text := strings.TrimSpace(v.Text)
		if truth, ok := v.Truth(); ok && f.Type == Boolean {
			text = strconv.FormatBool(truth)
		} else if n, err := strconv.ParseFloat(text, 64); err == nil && (f.Type == Number || f.Type == Integer) {
			text = strconv.FormatFloat(n, 'g', -1, 64)
		} else if f.Choices != nil && !isDeferred(v) {
			text = strings.ToLower(text)
		}
		if text == f.Default {
			return metadata.Value{}
		}
		return metadata.String(text)
	case f.Type == List && slices.Equal(texts(v), []string{f.Default}):
		return metadata.Value{}
	case f.Type == Objects && v.Kind == metadata.List:
		v.Items = slices.Clone(v.Items)
		for i, item := range v.Items {
			for j := range f.Members {
				if member := &f.Members[j]; item.Kind == metadata.Map {
					item = item.With(member.Name, canonical(member, item.Get(member.Name)))
				}
			}
			v.Items[i] = item
		}
	}
	return v.Sorted()
}

func sameValue(f *Field, a, b metadata.Value) bool {
	return string(canonical(f, a).JSON()) == string(canonical(f, b).JSON())
}

// sameCell reports whether two cells mean the same, as `id` and `["id"]` do.
func sameCell(f *Field, a, b string) bool {
	if a == b {
		return true
	}
	var c checker
	first, badFirst := cellValue(f, a)
	second, badSecond := cellValue(f, b)
	s := shaper{&c, true}
	return badFirst == nil && badSecond == nil &&
		sameValue(f, s.value(f, "", first), s.value(f, "", second)) && c.errors == nil
}

// unmasked fills in the secrets that an export, a form or the history masked in a cell, from the stored one.
func (m masker) unmasked(f *Field, cell, stored string) string {
	if !f.Secrets || !strings.Contains(cell, hidden) {
		return cell
	}
	if sameValue(f, m.shownCell(f, cell), m.shownCell(f, stored)) && sameCell(f, cell, cellOf(m.shownCell(f, cell))) {
		return stored
	}
	v, _ := cellValue(f, cell) // bad JSON gives its text
	known, _ := cellValue(f, stored)
	return cellOf(m.unmask(f.Name, v, known))
}

// Difference is one field that differs. The values are JSON with passwords masked, or nil if not set.
type Difference struct {
	Field string          `json:"field"`
	Old   json.RawMessage `json:"old"`
	New   json.RawMessage `json:"new"`
	Class Class           `json:"class"`
}

func (m masker) differences(old, next cells) (found []Difference) {
	shown := func(f *Field, cell string) json.RawMessage {
		if v := m.shownCell(f, cell); !v.IsEmpty() {
			return v.JSON()
		}
		return nil
	}
	for i := range rowFields {
		if f := &rowFields[i]; !sameCell(f, old[f.Name], next[f.Name]) {
			found = append(found, Difference{f.Name, shown(f, old[f.Name]), shown(f, next[f.Name]), f.Class})
		}
	}
	return found
}

// Compare returns the fields in which two rows differ, in column order.
func Compare(old, next Row) []Difference { return Stream{Row: next}.ChangesFrom(old) }

// ChangesFrom is Compare with the stream's row. It also masks the parameters that a template uses as secrets.
func (s Stream) ChangesFrom(old Row) []Difference {
	if reflect.DeepEqual(old, s.Row) {
		return nil
	}
	return s.masker.differences(old.cells(), s.cells())
}

func (row Row) cells() cells {
	data, _ := json.Marshal(row) // fails only on a RawMessage that is not JSON, which gives an empty row
	v, _ := metadata.ParseJSON(string(data))
	return cellsOf(v.Without(emptyMembers(v)...))
}

func emptyMembers(v metadata.Value) (keys []string) {
	for _, member := range v.Items {
		if member.IsEmpty() {
			keys = append(keys, member.Key)
		}
	}
	return keys
}
