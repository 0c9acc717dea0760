package testkit

import (
	"strconv"
	"strings"

	"ingest/internal/decode/record"
)

// RecordLines is a record.Sink that keeps a line for each record.
type RecordLines []string

// Record adds a record.
func (l *RecordLines) Record(value record.Value) error {
	*l = append(*l, FormatValue(value))
	return nil
}

// Malformed adds the reason why a record is malformed.
func (l *RecordLines) Malformed(_, reason string) error {
	*l = append(*l, "malformed: "+reason)
	return nil
}

// FormatValue writes a cell in <>, a string in quotes, and a typed value as text::type.
func FormatValue(value record.Value) string {
	var parts []string
	switch value.Kind {
	case record.Object:
		for _, field := range value.Fields {
			parts = append(parts, field.Name+":"+FormatValue(field.Value))
		}
		return "{" + strings.Join(parts, " ") + "}"
	case record.Array:
		for _, item := range value.Items {
			parts = append(parts, FormatValue(item))
		}
		return "[" + strings.Join(parts, " ") + "]"
	case record.Cell:
		return "<" + value.Text + ">"
	case record.String:
		return strconv.Quote(value.Text)
	case record.Null:
		value.Text = "null"
	}
	if value.Type != nil {
		return value.Text + "::" + strings.ToLower(value.Type.String())
	}
	return value.Text
}
