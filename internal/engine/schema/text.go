package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var kindNames = [...]string{
	Null: `"NULL"`, Bool: "BOOLEAN", Int8: "TINYINT", Int16: "SMALLINT", Int32: "INTEGER", Int64: "BIGINT",
	Float32: "FLOAT", Float64: "DOUBLE", String: "VARCHAR", Binary: "BLOB", Date: "DATE", Timestamp: "TIMESTAMPTZ",
}

// String writes the type as DuckDB does. Parse reads it back.
func (t Type) String() string {
	switch t.Kind {
	case Decimal:
		return fmt.Sprintf("DECIMAL(%d,%d)", t.Precision, t.Scale)
	case List:
		return t.Elem.String() + "[]"
	case Map:
		return "MAP(" + t.Key.String() + ", " + t.Elem.String() + ")"
	case Struct:
		members := make([]string, len(t.Fields))
		for i, f := range t.Fields {
			members[i] = `"` + strings.ReplaceAll(f.Name, `"`, `""`) + `" ` + f.Type.String()
		}
		return "STRUCT(" + strings.Join(members, ", ") + ")"
	default:
		return kindNames[t.Kind]
	}
}

// MarshalJSON stores a type as its name.
func (t Type) MarshalJSON() ([]byte, error) { return json.Marshal(t.String()) }

// UnmarshalJSON reads what MarshalJSON wrote.
func (t *Type) UnmarshalJSON(data []byte) (err error) {
	var name string
	if err := json.Unmarshal(data, &name); err != nil {
		return err
	}
	*t, err = Parse(name)
	return err
}

// storedAs maps each SQL type name to the type that holds its values in Delta,
// which has no unsigned, UUID, TIME or zoneless types.
var storedAs = func() map[string]Type {
	types := map[string]Type{}
	for names, t := range map[string]Type{
		"null":                                  Of(Null),
		"boolean bool":                          Of(Bool),
		"tinyint int1 byte":                     Of(Int8),
		"smallint int2 short utinyint":          Of(Int16),
		"integer int int4 usmallint":            Of(Int32),
		"bigint int8 long uinteger":             Of(Int64),
		"ubigint":                               DecimalOf(20, 0),
		"hugeint uhugeint":                      DecimalOf(MaxPrecision, 0),
		"float real float4":                     Of(Float32),
		"double float8":                         Of(Float64),
		"blob binary bytea bytes varbinary":     Of(Binary),
		"date":                                  Of(Date),
		"varchar string text char uuid json":    Of(String),
		"time timetz time_ns interval enum bit": Of(String),
		"bignum varint":                         Of(String),
		"timestamp timestamptz datetime":        Of(Timestamp),
		"timestamp_s timestamp_ms timestamp_ns": Of(Timestamp),
		"timestamp_ntz timestamp_ltz":           Of(Timestamp),
	} {
		for name := range strings.FieldsSeq(names) {
			types[name] = t
		}
	}
	return types
}()

const maxTypeDepth = 200

// Parse reads a SQL type name, in DuckDB's spelling or Spark's, into the type that stores it.
func Parse(text string) (Type, error) {
	p := typeParser{rest: text}
	t, err := p.parse(0)
	if err == nil && strings.TrimSpace(p.rest) != "" {
		err = fmt.Errorf("unexpected %q", strings.TrimSpace(p.rest))
	}
	if err != nil {
		return Type{}, fmt.Errorf("type %q: %w", text, err)
	}
	return t, nil
}

type typeParser struct{ rest string }

func (p *typeParser) take(token string) bool {
	p.rest = strings.TrimLeft(p.rest, " \t\n")
	if len(p.rest) < len(token) || !strings.EqualFold(p.rest[:len(token)], token) {
		return false
	}
	p.rest = p.rest[len(token):]
	return true
}

// word reads a bare or quoted name.
func (p *typeParser) word() string {
	for _, quote := range []string{`"`, "`", "'"} {
		if !p.take(quote) {
			continue
		}
		var name string
		for {
			part, rest, _ := strings.Cut(p.rest, quote)
			name += part
			var doubled bool
			if p.rest, doubled = strings.CutPrefix(rest, quote); !doubled {
				return name
			}
			name += quote
		}
	}
	end := strings.IndexAny(p.rest+" ", " \t\n(),<>[]:")
	word := p.rest[:end]
	p.rest = p.rest[end:]
	return word
}

// list reads `(item, …)` or `<item, …>`, if one follows.
func (p *typeParser) list(item func() error) error {
	closer := ")"
	if p.take("<") {
		closer = ">"
	} else if !p.take("(") {
		return nil
	}
	for more := true; more; more = p.take(",") {
		if err := item(); err != nil {
			return err
		}
	}
	if !p.take(closer) {
		return fmt.Errorf("missing %q", closer)
	}
	return nil
}

func (p *typeParser) parse(depth int) (Type, error) {
	if depth > maxTypeDepth {
		return Type{}, fmt.Errorf("nested more than %d levels deep", maxTypeDepth)
	}
	var t Type
	var err error
	switch name := strings.ToLower(p.word()); name {
	case "struct":
		t, err = p.members(depth)
	case "map", "array", "list":
		t, err = p.container(name, depth)
	default:
		t, err = p.scalar(name)
	}
	for err == nil && p.take("[") {
		p.word() // a fixed length
		t = ListOf(t)
		if !p.take("]") {
			err = errors.New(`missing "]"`)
		}
	}
	return t, err
}

func (p *typeParser) members(depth int) (Type, error) {
	var fields Schema
	err := p.list(func() error {
		name := p.word()
		p.take(":")
		if p.take(",") || p.take(")") {
			return errors.New("each member of a struct needs a name and a type; in SQL, write {'a': 1, 'b': 2} for (1, 2)")
		}
		member, err := p.parse(depth + 1)
		fields = append(fields, Field{Name: name, Type: member})
		return err
	})
	if err == nil && len(fields) == 0 {
		err = errors.New("a struct needs members, as in struct(a int)")
	}
	return StructOf(fields...), err
}

func (p *typeParser) container(name string, depth int) (Type, error) {
	var args []Type
	err := p.list(func() error {
		arg, err := p.parse(depth + 1)
		args = append(args, arg)
		return err
	})
	switch {
	case err != nil:
		return Type{}, err
	case name == "map" && len(args) == 2:
		return MapOf(args[0], args[1]), nil
	case name != "map" && len(args) == 1:
		return ListOf(args[0]), nil
	}
	return Type{}, errors.New("write a list as int[] and a map as map(varchar, int)")
}

func (p *typeParser) scalar(name string) (Type, error) {
	var args []string
	if err := p.list(func() error { args = append(args, p.word()); return nil }); err != nil {
		return Type{}, err
	}
	_ = p.take("with time zone") || p.take("without time zone") || p.take("precision")
	if name == "decimal" || name == "numeric" {
		return decimalOf(args)
	}
	if t, known := storedAs[name]; known {
		return t, nil
	}
	return Type{}, fmt.Errorf("%q is not a type that Delta can store; use varchar, bigint, double, "+
		"decimal(p,s), boolean, date, timestamp, blob, or a list, map or struct of these", name)
}

func decimalOf(args []string) (Type, error) {
	if len(args) == 0 {
		return DecimalOf(18, 3), nil // DuckDB's default
	}
	precision, badPrecision := strconv.Atoi(args[0])
	scale, badScale := strconv.Atoi(append(args, "0")[1])
	if len(args) > 2 || badPrecision != nil || badScale != nil ||
		precision < 1 || precision > MaxPrecision || scale < 0 || scale > precision {
		return Type{}, fmt.Errorf("a decimal has 1 to %d digits, and no more than that after the point", MaxPrecision)
	}
	return DecimalOf(precision, scale), nil
}
