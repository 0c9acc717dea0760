package infer

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
	"ingest/sources"
)

// mismatch is the type of a value that is not written as declared. It types no column, and is rescued.
var mismatch = schema.Of(schema.Null)

// DeclaredColumns parses the types that a source declares.
func DeclaredColumns(columns []sources.Column) (schema.Schema, error) {
	fields := make(schema.Schema, len(columns))
	for i, column := range columns {
		t, err := schema.Parse(column.Type)
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", column.Name, err)
		}
		fields[i] = schema.Field{Name: column.Name, Type: t}
	}
	return fields, nil
}

// IsBytes reports whether a text is \x and hex digits.
func IsBytes(text string) bool {
	digits, ok := strings.CutPrefix(text, `\x`)
	return ok && len(digits)%2 == 0 && strings.Trim(digits, "0123456789abcdefABCDEF") == ""
}

// FromHex reads bytes written as \x and hex digits.
func FromHex(text string) (string, bool) {
	digits, ok := strings.CutPrefix(text, `\x`)
	bytes, err := hex.DecodeString(digits)
	return string(bytes), ok && err == nil
}

// FromEscapes reads bytes as DuckDB prints them: ASCII as it is, and \xNN for the rest.
func FromEscapes(text string) (string, bool) {
	var bytes strings.Builder
	for {
		plain, rest, escaped := strings.Cut(text, `\x`)
		bytes.WriteString(plain)
		if !escaped {
			return bytes.String(), true
		}
		c, err := strconv.ParseUint(rest[:min(len(rest), 2)], 16, 8)
		if err != nil || len(rest) < 2 {
			return "", false
		}
		bytes.WriteByte(byte(c))
		text = rest[2:]
	}
}

// Typer types values in place.
type Typer struct {
	// Bytes reads bytes as the source writes them.
	Bytes func(text string) (string, bool)
	// InOrder is set if an object has its struct's members in order, whatever it calls them.
	InOrder bool
}

// Apply gives a value a type. A nested value may be JSON text.
func (y Typer) Apply(v *record.Value, t *schema.Type) {
	if t.Kind >= schema.Struct && v.Kind == record.Cell {
		if parsed, err := new(jsontext.Parser).Parse(v.Text); err == nil {
			*v = parsed
		}
	}
	v.Type = t
	switch {
	case v.Kind == record.Null:
	case v.Kind == record.Array && t.Kind == schema.List:
		for i := range v.Items {
			y.Apply(&v.Items[i], t.Elem)
		}
	case v.Kind == record.Object && (t.Kind == schema.Struct || t.Kind == schema.Map):
		y.members(v.Fields, t)
	case v.Kind == record.Array || v.Kind == record.Object:
		text := string(jsontext.AppendValue(nil, v))
		*v = (record.Value{Kind: record.Typed, Text: text, Type: t})
		if t.Kind != schema.String {
			v.Type = &mismatch
		}
	default:
		y.scalar(v, t)
	}
}

func (y Typer) members(fields []record.Field, t *schema.Type) {
	for i := range fields {
		if t.Kind == schema.Map {
			y.Apply(&fields[i].Value, t.Elem)
		} else if i < len(t.Fields) && (y.InOrder || t.Fields[i].Name == fields[i].Name) {
			fields[i].Name = t.Fields[i].Name
			y.Apply(&fields[i].Value, &t.Fields[i].Type)
		} else if at := t.Fields.Index(fields[i].Name); at >= 0 {
			y.Apply(&fields[i].Value, &t.Fields[at].Type)
		}
	}
}

var (
	boolWords  = map[string]string{"t": "true", "f": "false"}
	floatWords = map[string]string{"nan": "NaN", "-nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
)

func (y Typer) scalar(v *record.Value, t *schema.Type) {
	var words map[string]string
	v.Kind = record.Typed
	switch t.Kind {
	case schema.Bool:
		words = boolWords
	case schema.Float32, schema.Float64:
		words = floatWords
	case schema.Decimal:
		// DuckDB prints .5 where the type has no whole digits.
		if strings.HasPrefix(strings.TrimPrefix(v.Text, "-"), ".") {
			v.Text = strings.Replace(v.Text, ".", "0.", 1)
		}
	case schema.Binary:
		if bytes, ok := y.Bytes(v.Text); ok {
			v.Text = bytes
		} else {
			v.Type = &mismatch
		}
	case schema.Struct, schema.List, schema.Map:
		v.Type = &mismatch
	}
	if word, ok := words[v.Text]; ok {
		v.Text = word
	}
}
