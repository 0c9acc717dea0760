package sqlb

import (
	"fmt"
	"strings"

	"ingest/internal/engine/schema"
)

var sparkNames = map[schema.Kind]string{
	schema.Null: "VOID", schema.String: "STRING", schema.Binary: "BINARY", schema.Timestamp: "TIMESTAMP",
}

// Type writes a type.
func Type(t schema.Type) SQL { return pair(t.String(), sparkType(t)) }

func sparkType(t schema.Type) string {
	switch t.Kind {
	case schema.List:
		return "ARRAY<" + sparkType(*t.Elem) + ">"
	case schema.Map:
		return fmt.Sprintf("MAP<%s, %s>", sparkType(*t.Key), sparkType(*t.Elem))
	case schema.Struct:
		members := make([]string, len(t.Fields))
		for i, f := range t.Fields {
			members[i] = Ident(f.Name).In(Spark) + ": " + sparkType(f.Type)
		}
		return "STRUCT<" + strings.Join(members, ", ") + ">"
	default:
		if name, differs := sparkNames[t.Kind]; differs {
			return name
		}
		return t.String()
	}
}

// Cast is a plain CAST. Convert is the one that keeps values.
func Cast(expr SQL, t schema.Type) SQL { return F("CAST($1 AS $2)", expr, Type(t)) }

// Text casts to text.
func Text(expr SQL) SQL { return Cast(expr, schema.Of(schema.String)) }

// Null is a NULL of a type.
func Null(t schema.Type) SQL {
	if t.Kind == schema.Null {
		return F("NULL")
	}
	if t.IsNested() && !t.Equal(t.Stored()) {
		// DuckDB cannot cast to a type that holds the NULL type, but can infer one.
		return F("CASE WHEN FALSE THEN $1 END", nestedNull(t))
	}
	return Cast(F("NULL"), t)
}

func nestedNull(t schema.Type) SQL {
	switch t.Kind {
	case schema.List:
		return Array(Null(*t.Elem))
	case schema.Struct:
		return Struct(t.Fields.Names(), Each(t.Fields, func(f schema.Field) SQL { return Null(f.Type) }))
	default:
		return Null(t.Stored())
	}
}

// Array builds a list.
func Array(items ...SQL) SQL { return Either("list_value($1)", "array($1)", List(items...)) }

// Compact drops the NULLs from a list.
func Compact(list SQL) SQL {
	return Either("list_filter($1, lambda item: item IS NOT NULL)", "array_compact($1)", list)
}

// Contains tests a list for an item.
func Contains(list, item SQL) SQL { return F("array_contains($1, $2)", list, item) }

// ContainsAnyName tests a list of text for any of some names, ignoring case.
func ContainsAnyName(list SQL, names []string) SQL {
	lower := Either("list_transform($1, lambda item: lower(item))", "transform($1, item -> lower(item))", list)
	return Or(Each(names, func(name string) SQL { return Contains(lower, String(strings.ToLower(name))) })...)
}

// Struct builds a struct.
func Struct(names []string, values []SQL) SQL {
	members := make([]SQL, len(names))
	for i, name := range names {
		members[i] = Either("$1 := $3", "$2, $3", Ident(name), String(name), values[i])
	}
	return Either("struct_pack($1)", "named_struct($1)", List(members...))
}

// Member reads a struct's member.
func Member(value SQL, name string) SQL { return F("($1).$2", value, Ident(name)) }

// Same is equality under which NULL equals NULL.
func Same(a, b SQL) SQL { return F("(($1) IS NOT DISTINCT FROM ($2))", a, b) }

// JSON renders a value as JSON text.
func JSON(value SQL) SQL { return Either("CAST(to_json($1) AS VARCHAR)", "to_json($1)", value) }

// Empty is a query with these columns and no rows.
func Empty(columns schema.Schema) SQL {
	return F("SELECT $1 WHERE FALSE", List(Each(columns, func(f schema.Field) SQL { return As(Null(f.Type), f.Name) })...))
}
