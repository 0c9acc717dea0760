package delta

import (
	"cmp"
	"encoding/json"
	"slices"

	"ingest/internal/engine/schema"
)

const mappingKey = "delta.columnMapping.mode"

// Column is a column, or a part of one, with the way to find it in the data files of another tool's table.
type Column struct {
	schema.Field
	// Physical is its name in partition values, and in files unless ID is set.
	Physical string
	// ID is its field id in files, if the table goes by those.
	ID int64
	// Zoneless is set for a timestamp_ntz, and Variant for a variant.
	Zoneless, Variant bool
	// Members are a struct's fields, a list's element, or a map's key and value.
	Members []Column
}

// Columns is Schema, with column mapping.
func (m Metadata) Columns() ([]Column, error) {
	fields, err := m.Schema()
	if err != nil || fields == nil {
		return nil, err
	}
	var root jsonType
	err = json.Unmarshal([]byte(m.SchemaString), &root)
	return root.column(schema.Field{Type: schema.StructOf(fields...)}, m.Configuration[mappingKey]).Members, err
}

func (t *jsonType) column(field schema.Field, mode string) Column {
	column := Column{Field: field, Physical: field.Name, Zoneless: t.Type == "timestamp_ntz", Variant: t.Type == "variant"}
	if t.KeyType != nil {
		column.Members = []Column{t.KeyType.column(schema.Field{Type: *field.Type.Key}, mode)}
	}
	if element := cmp.Or(t.ElementType, t.ValueType); element != nil {
		column.Members = append(column.Members, element.column(schema.Field{Type: *field.Type.Elem}, mode))
	}
	for i, f := range t.Fields {
		member := f.Type.column(field.Type.Fields[i], mode)
		if mode == "name" || mode == "id" {
			member.Physical = cmp.Or(f.Metadata.PhysicalName, f.Name)
		}
		if mode == "id" {
			member.ID = f.Metadata.ID
		}
		column.Members = append(column.Members, member)
	}
	return column
}

// Renamed returns the old and the new name of the first column, or part of one, whose name has changed.
func Renamed(before, after []Column) (from, to string) {
	for i, old := range before {
		at := slices.IndexFunc(after, func(c Column) bool { return c.Physical == old.Physical })
		if old.Name == "" && i < len(after) { // the parts of a list or a map go by position
			at = i
		}
		if at >= 0 && after[at].Name != old.Name {
			return old.Name, after[at].Name
		}
		if at >= 0 && from == "" {
			from, to = Renamed(old.Members, after[at].Members)
		}
	}
	return from, to
}
