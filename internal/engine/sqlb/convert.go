package sqlb

import (
	"strconv"

	"ingest/internal/engine/schema"
)

// Convert turns a value of one type into another. Struct members go by name and missing ones
// become NULL. Floats and decimals meet through text, so that 1.1 stays 1.1.
func Convert(value SQL, from, to schema.Type) SQL { return convert(value, from, to, 0) }

func convert(value SQL, from, to schema.Type, depth int) SQL {
	isFloat := func(t schema.Type) bool { return t.Kind == schema.Float32 || t.Kind == schema.Float64 }
	switch {
	case from.Kind == schema.Null || to.Kind == schema.Null:
		return Null(to)
	case from.Equal(to):
		return value
	case from.Kind == schema.Struct && to.Kind == schema.Struct:
		members := Each(to.Fields, func(f schema.Field) SQL {
			if old, ok := from.Fields.Find(f.Name); ok {
				return convert(Member(value, old.Name), old.Type, f.Type, depth)
			}
			return Null(f.Type)
		})
		return F("CASE WHEN $1 IS NOT NULL THEN $2 END", value, Struct(to.Fields.Names(), members))
	case from.Kind == schema.List && to.Kind == schema.List:
		item := Ident("__item" + strconv.Itoa(depth))
		return Either("list_transform($1, lambda $2: $3)", "transform($1, $2 -> $3)",
			value, item, convert(item, *from.Elem, *to.Elem, depth+1))
	case isFloat(from) && to.Kind == schema.Decimal, from.Kind == schema.Decimal && isFloat(to):
		return Cast(Text(value), to)
	}
	return Cast(value, to.Stored())
}

// Untype gives a stored value its table's type again: what has only ever been NULL is an
// untyped NULL, which fits any expression.
func Untype(value SQL, t schema.Type) SQL { return Convert(value, t.Stored(), t) }

// Conform selects the columns `to` from a query that has the columns `from`:
// by name, converted, and NULL where the query lacks one.
func Conform(query SQL, from, to schema.Schema) SQL {
	columns := Each(to, func(f schema.Field) SQL {
		if old, ok := from.Find(f.Name); ok {
			return As(Convert(Ident(old.Name), old.Type, f.Type), f.Name)
		}
		return As(Null(f.Type), f.Name)
	})
	return F("SELECT $1 FROM ($2) AS conformed", List(columns...), query)
}
