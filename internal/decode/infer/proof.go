package infer

import (
	"slices"
	"time"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Proof tells from a profile whether an engine, told the type, reads a column just as the Encoder would.
type Proof struct {
	Locale *record.Locale
	// JSON is set for JSON lines. Otherwise values are text, as in CSV.
	JSON bool
}

// Clean reports whether every value of a column fits the type and is written plainly.
func (p Proof) Clean(n *Node, t schema.Type) bool {
	if n == nil {
		return true
	}
	seen := n.Seen
	only := func(allowed Seen) bool { return seen&^(allowed|Untyped|Aliased) == 0 }
	switch {
	case seen&Altered != 0 || p.JSON && seen&Aliased != 0:
		return false
	case t.Kind == schema.String && p.JSON:
		return seen&(Bare|Object|Array|Map) == 0
	case t.Kind == schema.String:
		return seen&(Binary|Object|Array|Map) == 0 && (n.Declared == nil || n.Declared.Kind != schema.Bool)
	case t.Kind == schema.Null:
		return only(0)
	case t.Kind == schema.Bool:
		return only(Bool | Bare)
	case t.IsNumber():
		return only(Number|Bare|Exponent) && p.cleanNumbers(n, t)
	case t.Kind == schema.Date:
		return only(Date | Quoted)
	case t.Kind == schema.Timestamp && p.Locale.Zone == time.UTC:
		return only(Temporal | Quoted)
	case t.Kind == schema.Timestamp:
		return only(Instant | Quoted)
	case t.Kind == schema.Binary && !p.JSON:
		return only(Binary)
	case t.Kind == schema.List && p.JSON:
		return only(Array) && p.Clean(n.Item, *t.Elem)
	case t.Kind == schema.Struct && p.JSON:
		return only(Object) && p.cleanMembers(n, t.Fields)
	}
	return only(0) && p.JSON
}

func (p Proof) cleanMembers(n *Node, fields schema.Schema) bool {
	for _, member := range n.Members {
		// Engines match members by their exact names.
		if f, ok := fields.Find(member.Name); !ok || f.Name != member.Key || !p.Clean(member, f.Type) {
			return false
		}
	}
	return true
}

func (p Proof) cleanNumbers(n *Node, t schema.Type) bool {
	d := n.Digits
	switch {
	case t.Kind == schema.Float32:
		return !p.JSON && n.Declared != nil && n.Declared.Kind == schema.Float32
	case !d.StorableIn(t):
		return false
	case t.Kind == schema.Float64:
		return true
	case n.Seen&Exponent != 0:
		return false
	case t.Kind == schema.Decimal:
		// DuckDB takes a JSON number to a decimal by way of a DOUBLE.
		return !p.JSON || d.Whole+t.Scale <= record.DoubleDigits || !d.Fraction && d.Bits <= 64
	}
	return !d.Fraction
}

// Converts reports whether sqlb.Convert keeps every value of a typed column, and every name within it.
func (p Proof) Converts(n *Node, from, to schema.Type) bool {
	switch {
	case from.Kind == schema.Null:
		return true
	case n == nil:
		return false
	case from.IsNumber() && to.IsNumber():
		return from.Equal(to) || n.Digits.StorableIn(to)
	case from.Kind == schema.Date && to.Kind == schema.Timestamp:
		return p.Locale.Zone == time.UTC
	case from.Kind != to.Kind:
		return false
	case from.Kind == schema.Struct:
		return !slices.ContainsFunc(from.Fields, func(member schema.Field) bool {
			f, ok := to.Fields.Find(member.Name)
			return !ok || f.Name != member.Name || !p.Converts(n.Member(f.Name), member.Type, f.Type)
		})
	case from.Kind == schema.Map:
		return from.String() == to.String()
	case from.Kind == schema.List:
		return p.Converts(n.Item, *from.Elem, *to.Elem)
	}
	return true
}
