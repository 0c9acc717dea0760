package infer

import (
	"time"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

func isFloat(t schema.Type) bool { return t.Kind == schema.Float32 || t.Kind == schema.Float64 }

// widenNumber returns a type that holds the stored numbers and, if there is one, the new numbers too.
func widenNumber(stored schema.Type, old record.Digits, n *Node) schema.Type {
	if declared := declaredOnly(n); declared != nil && declared.IsNumber() {
		wider, _ := schema.Widen(stored, *declared)
		if wider.Equal(stored) && (stored.Equal(*declared) || n.Digits.StorableIn(stored)) {
			return stored
		}
		if keeps(stored, old, wider) && (n.Digits.StorableIn(wider) || isFloat(*declared)) {
			return wider
		}
		// Exact numbers stay exact, and one that outgrows its own declared type is rescued.
		if stored.Kind == schema.Decimal && declared.Kind == schema.Decimal && !n.Digits.StorableIn(*declared) {
			if keeps(stored, old, wider) {
				return wider
			}
			return stored
		}
	}
	if n.Seen&Number == 0 || n.Digits.StorableIn(stored) {
		return stored
	}
	all := old.With(n.Digits)
	all.Fraction = all.Fraction || isFloat(stored)
	if exact := schema.DecimalOf(schema.MaxPrecision, max(all.Scale, stored.Scale)); stored.Kind == schema.Decimal && all.StorableIn(exact) {
		return exact
	}
	if wider, ok := all.Type(); ok && keeps(stored, old, wider) {
		return wider
	}
	// No type holds them all. A DOUBLE takes the most, and the rest are rescued.
	if double := schema.Of(schema.Float64); stored.Kind != schema.Decimal && all.Fraction && keeps(stored, old, double) {
		return double
	}
	return stored
}

// keeps reports whether numbers stored as one type come through a conversion to another.
func keeps(from schema.Type, digits record.Digits, to schema.Type) bool {
	if isFloat(from) && to.Kind == schema.Float64 {
		return true
	}
	return digits.StorableIn(to) && (from.Kind != schema.Float32 || to.Kind == schema.Float32)
}

// survives reports whether every stored value can be converted to a hinted type.
func (s *schemaMerger) survives(path string, stored, hint schema.Type) bool {
	switch {
	case stored.Kind == schema.Null || stored.Equal(hint):
		return true
	case stored.IsNumber() && hint.IsNumber():
		return keeps(stored, s.storedDigits(path, stored), hint)
	case hint.Kind == schema.String:
		return !stored.IsNested() && stored.Kind != schema.Binary
	case stored.Kind == schema.Date:
		return hint.Kind == schema.Timestamp && s.Locale.Zone == time.UTC
	case stored.Kind != hint.Kind:
		return false
	case stored.Kind == schema.Struct:
		for _, old := range stored.Fields {
			if f, ok := hint.Fields.Find(old.Name); !ok || !s.survives(MemberPath(path, old.Name), old.Type, f.Type) {
				return false
			}
		}
		return true
	}
	return (stored.Key == nil || stored.Key.Equal(*hint.Key)) && s.survives(ItemPath(path), *stored.Elem, *hint.Elem)
}
