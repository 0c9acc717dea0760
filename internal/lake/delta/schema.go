package delta

import (
	"encoding/json"
	"fmt"

	"ingest/internal/engine/schema"
)

// jsonType is a type in a schemaString: a name, or an object for a nested type.
type jsonType struct {
	Type              string      `json:"type"`
	Fields            []jsonField `json:"fields,omitempty"`
	ElementType       *jsonType   `json:"elementType,omitempty"`
	ContainsNull      bool        `json:"containsNull,omitempty"`
	KeyType           *jsonType   `json:"keyType,omitempty"`
	ValueType         *jsonType   `json:"valueType,omitempty"`
	ValueContainsNull bool        `json:"valueContainsNull,omitempty"`
}

type jsonField struct {
	Name     string   `json:"name"`
	Type     jsonType `json:"type"`
	Nullable bool     `json:"nullable"`
	Metadata struct {
		Comment      string `json:"comment,omitempty"`
		Meta         bool   `json:"ingest.meta,omitempty"`
		ID           int64  `json:"delta.columnMapping.id,omitempty"`
		PhysicalName string `json:"delta.columnMapping.physicalName,omitempty"`
		// Untyped is the column's type while part of it has only ever been NULL.
		Untyped *schema.Type `json:"ingest.untyped,omitempty"`
	} `json:"metadata"`
}

func (t jsonType) MarshalJSON() ([]byte, error) {
	if t.Fields == nil && t.ElementType == nil && t.KeyType == nil {
		return json.Marshal(t.Type)
	}
	type plain jsonType
	return json.Marshal(plain(t))
}

func (t *jsonType) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &t.Type)
	}
	type plain jsonType
	return json.Unmarshal(data, (*plain)(t))
}

var typeNames = map[schema.Kind]string{
	schema.Bool: "boolean", schema.Int8: "byte", schema.Int16: "short", schema.Int32: "integer", schema.Int64: "long",
	schema.Float32: "float", schema.Float64: "double", schema.Null: "string", schema.String: "string",
	schema.Binary: "binary", schema.Date: "date", schema.Timestamp: "timestamp",
}

func toJSONType(t schema.Type) *jsonType {
	switch t.Kind {
	case schema.Decimal:
		return &jsonType{Type: fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)}
	case schema.List:
		return &jsonType{Type: "array", ElementType: toJSONType(*t.Elem), ContainsNull: true}
	case schema.Map:
		return &jsonType{Type: "map", KeyType: toJSONType(*t.Key), ValueType: toJSONType(*t.Elem), ValueContainsNull: true}
	case schema.Struct:
		fields := make([]jsonField, len(t.Fields))
		for i, f := range t.Fields {
			stored := f.Type.Stored()
			fields[i] = jsonField{Name: f.Name, Type: *toJSONType(stored), Nullable: true}
			fields[i].Metadata.Comment, fields[i].Metadata.Meta = f.Comment, f.Meta
			if !stored.Equal(f.Type) {
				fields[i].Metadata.Untyped = &f.Type
			}
		}
		return &jsonType{Type: "struct", Fields: fields}
	default:
		return &jsonType{Type: typeNames[t.Kind]}
	}
}

func (t *jsonType) parse() (schema.Type, error) {
	switch {
	case t.Type == "void":
		return schema.Of(schema.Null), nil
	case t.Type == "variant":
		return schema.Of(schema.String), nil
	case t.ElementType != nil:
		elem, err := t.ElementType.parse()
		return schema.ListOf(elem), err
	case t.KeyType != nil && t.ValueType != nil:
		key, err := t.KeyType.parse()
		if err != nil {
			return key, err
		}
		value, err := t.ValueType.parse()
		return schema.MapOf(key, value), err
	case t.Type != "struct":
		return schema.Parse(t.Type)
	}
	fields := make(schema.Schema, len(t.Fields))
	for i, f := range t.Fields {
		parsed, err := f.Type.parse()
		if err != nil {
			return parsed, fmt.Errorf("column %s: %w", f.Name, err)
		}
		if f.Metadata.Untyped != nil {
			parsed = *f.Metadata.Untyped
		}
		fields[i] = schema.Field{Name: f.Name, Type: parsed, Comment: f.Metadata.Comment, Meta: f.Metadata.Meta}
	}
	return schema.StructOf(fields...), nil
}

// EncodeSchema writes columns as a schemaString.
func EncodeSchema(columns schema.Schema) string {
	text, _ := json.Marshal(toJSONType(schema.StructOf(columns...)))
	return string(text)
}

// Schema returns the table's columns. A timestamp_ntz is given as a Timestamp, and a variant as text.
func (m Metadata) Schema() (schema.Schema, error) {
	if m.SchemaString == "" {
		return nil, nil
	}
	var root jsonType
	if err := json.Unmarshal([]byte(m.SchemaString), &root); err != nil {
		return nil, fmt.Errorf("the table's schema is damaged: %w", err)
	}
	parsed, err := root.parse()
	return parsed.Fields, err
}
