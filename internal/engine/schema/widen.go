package schema

import "slices"

var integerDigits = map[Kind]int{Int8: 3, Int16: 5, Int32: 10, Int64: 19}

// Widen returns a type for a column that holds stored values and must now take incoming ones,
// or false if there is none. Between numbers the answer may lose digits of some values
// (a BIGINT above 2^53 in a DOUBLE), so a caller that converts must check the values.
func Widen(stored, incoming Type) (Type, bool) {
	switch {
	case incoming.Kind == Null || stored.Equal(incoming):
		return stored, true
	case stored.Kind == Null:
		return incoming, true
	case stored.IsNumber() && incoming.IsNumber():
		return widenNumber(stored, incoming), true
	case stored.Kind == Date && incoming.Kind == Timestamp, stored.Kind == Timestamp && incoming.Kind == Date:
		return Of(Timestamp), true
	case stored.Kind != incoming.Kind:
		return Type{}, false
	case stored.Kind == List:
		elem, ok := Widen(*stored.Elem, *incoming.Elem)
		return ListOf(elem), ok
	case stored.Kind == Map:
		key, keyOK := Widen(*stored.Key, *incoming.Key)
		value, valueOK := Widen(*stored.Elem, *incoming.Elem)
		return MapOf(key, value), keyOK && valueOK
	}
	fields := slices.Clone(stored.Fields)
	for _, f := range incoming.Fields {
		var ok bool
		if i := fields.Index(f.Name); i < 0 {
			fields = append(fields, f)
		} else if fields[i].Type, ok = Widen(fields[i].Type, f.Type); !ok {
			return Type{}, false
		}
	}
	return StructOf(fields...), true
}

func widenNumber(stored, incoming Type) Type {
	exact := func(t Type) bool { return t.IsInteger() || t.Kind == Decimal }
	whole := func(t Type) int { return integerDigits[t.Kind] + t.Precision - t.Scale }
	switch {
	case stored.IsInteger() && incoming.IsInteger():
		return Of(max(stored.Kind, incoming.Kind))
	case exact(stored) && exact(incoming):
		scale := max(stored.Scale, incoming.Scale)
		return DecimalOf(min(MaxPrecision, max(whole(stored), whole(incoming))+scale), scale)
	case incoming.Kind == Decimal && incoming.Precision > 15:
		return incoming // upstream left DOUBLE because it would not keep the digits
	case stored.Kind == Decimal && stored.Precision > 15:
		return stored
	}
	return Of(Float64)
}

// Extends reports whether files written with the stored type can be read as t without a change
// to any value's physical type: t differs only by added struct members.
func (t Type) Extends(stored Type) bool {
	if t.Kind != stored.Kind || !t.IsNested() {
		return t.Equal(stored)
	}
	for _, old := range stored.Fields {
		if f, ok := t.Fields.Find(old.Name); !ok || !f.Type.Extends(old.Type) {
			return false
		}
	}
	return (t.Key == nil || t.Key.Extends(*stored.Key)) && (t.Elem == nil || t.Elem.Extends(*stored.Elem))
}

// Stored returns the type that files hold: what has only ever been NULL is stored as text.
func (t Type) Stored() Type {
	return t.AsText(func(kind Kind) bool { return kind == Null })
}

// AsText keeps a type's shape, with text in place of each scalar of some kinds.
func (t Type) AsText(which func(Kind) bool) Type {
	switch {
	case t.Kind == List:
		return ListOf(t.Elem.AsText(which))
	case t.Kind == Map:
		return MapOf(t.Key.AsText(which), t.Elem.AsText(which))
	case t.Kind == Struct:
		fields := slices.Clone(t.Fields)
		for i := range fields {
			fields[i].Type = fields[i].Type.AsText(which)
		}
		return StructOf(fields...)
	case which(t.Kind):
		return Of(String)
	}
	return t
}
