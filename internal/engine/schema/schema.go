// Package schema describes tables in the types that Delta Lake, DuckDB and Spark share.
package schema

import (
	"slices"
	"strings"
)

// Kind is a type without its parameters.
type Kind uint8

// The kinds. Null is a column that has only ever been NULL; its first value types it.
const (
	Null Kind = iota
	Bool
	Int8
	Int16
	Int32
	Int64
	Float32
	Float64
	Decimal
	String
	Binary
	Date
	Timestamp // an instant, in microseconds
	Struct
	List
	Map
)

// MaxPrecision is the most digits a Decimal holds.
const MaxPrecision = 38

// Type is a column's type. Treat it as immutable: copies share their children.
type Type struct {
	Kind      Kind
	Precision int    // Decimal
	Scale     int    // Decimal
	Fields    Schema // Struct
	Key       *Type  // Map
	Elem      *Type  // List, and a Map's values
}

// Field is a named column, or a member of a struct. Every field may be NULL.
type Field struct {
	Name    string
	Type    Type
	Comment string
	// Meta marks a column that ingest added, which `*` in `columns` leaves out.
	Meta bool
}

// Schema is an ordered list of fields whose names differ by more than case.
type Schema []Field

// Of returns the type of a kind that has no parameters.
func Of(kind Kind) Type { return Type{Kind: kind} }

// DecimalOf returns DECIMAL(precision, scale).
func DecimalOf(precision, scale int) Type {
	return Type{Kind: Decimal, Precision: precision, Scale: scale}
}

// ListOf returns a list type.
func ListOf(elem Type) Type { return Type{Kind: List, Elem: &elem} }

// MapOf returns a map type.
func MapOf(key, value Type) Type { return Type{Kind: Map, Key: &key, Elem: &value} }

// StructOf returns a struct type.
func StructOf(fields ...Field) Type { return Type{Kind: Struct, Fields: fields} }

// IsInteger reports whether the type is one of the four integer kinds.
func (t Type) IsInteger() bool { return t.Kind >= Int8 && t.Kind <= Int64 }

// IsNumber reports whether the type is an integer, a float or a decimal.
func (t Type) IsNumber() bool { return t.Kind >= Int8 && t.Kind <= Decimal }

// IsNested reports whether the type is a struct, a list or a map.
func (t Type) IsNested() bool { return t.Kind >= Struct }

// Equal compares types, and the names of struct members ignoring case.
func (t Type) Equal(other Type) bool {
	if t.Kind != other.Kind || t.Precision != other.Precision || t.Scale != other.Scale {
		return false
	}
	if t.Key != nil && !t.Key.Equal(*other.Key) || t.Elem != nil && !t.Elem.Equal(*other.Elem) {
		return false
	}
	return t.Fields.Equal(other.Fields)
}

// Equal compares names (ignoring case), types and order.
func (s Schema) Equal(other Schema) bool {
	return slices.EqualFunc(s, other, func(a, b Field) bool {
		return strings.EqualFold(a.Name, b.Name) && a.Type.Equal(b.Type)
	})
}

// Index returns the position of a field, ignoring case, or -1.
func (s Schema) Index(name string) int {
	return slices.IndexFunc(s, func(f Field) bool { return strings.EqualFold(f.Name, name) })
}

// Find returns a field by name, ignoring case.
func (s Schema) Find(name string) (Field, bool) {
	if i := s.Index(name); i >= 0 {
		return s[i], true
	}
	return Field{}, false
}

// Has reports whether a field exists, ignoring case.
func (s Schema) Has(name string) bool { return s.Index(name) >= 0 }

// HasName reports whether a name is among some, ignoring case.
func HasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// Names lists the fields' names.
func (s Schema) Names() []string {
	names := make([]string, len(s))
	for i, f := range s {
		names[i] = f.Name
	}
	return names
}

// Where returns the fields that keep accepts.
func (s Schema) Where(keep func(Field) bool) Schema {
	return slices.DeleteFunc(slices.Clone(s), func(f Field) bool { return !keep(f) })
}

// Data returns the fields that ingest did not add.
func (s Schema) Data() Schema { return s.Where(func(f Field) bool { return !f.Meta }) }

// Meta returns the fields that ingest added.
func (s Schema) Meta() Schema { return s.Where(func(f Field) bool { return f.Meta }) }
