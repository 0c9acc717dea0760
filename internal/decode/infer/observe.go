package infer

import (
	"strconv"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Record adds a record to the profile.
func (t *Tree) Record(v *record.Value) error {
	if v.Type != nil && v.Type.Kind == schema.Struct {
		t.Root.Declare(v.Type)
	}
	t.Root.members(v.Fields)
	return t.Err()
}

// Observe adds a value to the profile.
func (n *Node) Observe(v *record.Value) {
	if v.Type != nil {
		n.Declare(v.Type)
	}
	switch v.Kind {
	case record.Null:
	case record.Cell:
		n.Cell(v.Text)
	case record.String:
		n.string(v.Text)
	case record.Bool:
		n.Seen |= Bool | Bare | Untyped
	case record.Number:
		n.Seen |= Bare | Untyped
		n.number(v.Text)
	case record.Typed:
		n.Typed(v.Text, v.Type)
	case record.Object:
		n.object(v)
	case record.Array:
		n.Seen |= Array
		if n.want.Kind == schema.Null || n.want.Kind == schema.List {
			item := n.item()
			for i := range v.Items {
				item.Observe(&v.Items[i])
			}
		}
	}
}

func (n *Node) isMap(declared *schema.Type) bool {
	return n.want.Kind == schema.Map || n.want.Kind == schema.Null && declared != nil && declared.Kind == schema.Map
}

func (n *Node) object(v *record.Value) {
	if n.isMap(v.Type) {
		n.Seen |= Map
		for i := range v.Fields {
			n.item().Observe(&v.Fields[i].Value)
		}
	} else if n.Seen |= Object; n.want.Kind == schema.Null || n.want.Kind == schema.Struct {
		n.members(v.Fields)
	}
}

func (n *Node) members(fields []record.Field) {
	n.names.Begin()
	for i := range fields {
		if n.tree.columns > record.MaxColumns {
			return
		}
		n.bind(i, fields[i].Key()).Observe(&fields[i].Value)
	}
}

// Declare notes the type that the format gives the column, which holds even if it has no value.
func (n *Node) Declare(t *schema.Type) {
	if t == n.lastDeclared || t.Kind == schema.Null {
		return
	}
	n.lastDeclared = t
	switch {
	case t.Kind == schema.List:
		n.Seen |= Array
		n.item().Declare(t.Elem)
	case t.IsNested() && n.isMap(t):
		n.Seen |= Map
		if t.Kind == schema.Map {
			n.declareAlso(*t)
			n.item().Declare(t.Elem)
		}
	case t.IsNested():
		n.Seen |= Object
		n.names.Begin()
		for i := range t.Fields {
			n.bind(i, t.Fields[i].Name).Declare(&t.Fields[i].Type)
		}
	default:
		n.declareAlso(*t)
	}
}

func (n *Node) declareAlso(t schema.Type) {
	if n.Declared == nil {
		n.Declared = &t
	} else if wider, ok := schema.Widen(*n.Declared, t); ok {
		n.Declared = &wider
	} else {
		n.Seen |= Untyped
	}
}

func (n *Node) string(text string) {
	n.Seen |= Quoted
	if (n.Hinted || n.IsSequence) && !n.anyText {
		n.Cell(text)
		return
	}
	n.Seen |= n.classify(text) | Untyped
	if n.Seen&Text != 0 {
		n.sawText()
	}
}

// classify tells what a JSON string holds.
func (n *Node) classify(text string) Seen {
	if n.anyText {
		return Text
	}
	locale := n.tree.context.Locale
	if locale.IsNull(text) {
		return Altered
	}
	if m, ok := locale.Stated(text); ok || m.ISO(text) {
		return kindOf(&m)
	}
	return Text
}

func kindOf(m *record.Moment) (seen Seen) {
	if m.Nonstandard {
		seen = Reformatted
	}
	if m.Finer {
		seen |= Finer
	}
	switch {
	case !m.HasClock:
		return seen | Date
	case m.HasOffset:
		return seen | Instant
	case m.IsDay():
		return seen | Midnight
	}
	return seen | Local
}

// measure returns what a number adds to the profile.
func (n *Node) measure(number string) (Seen, record.Digits) {
	digits, seen := record.Measure(number), Number
	if _, ok := digits.Type(); !ok {
		return Number | Beyond, record.Digits{}
	}
	if digits.Fraction && strings.ContainsAny(number, "eE") {
		seen |= Exponent
	}
	// Only a narrow column needs the exact width, and not keeping it lets more numbers take the quick path.
	if !isNarrow(&n.want) && !isNarrow(n.Declared) {
		digits.Bits = max(digits.Bits, 64)
	}
	return seen, digits
}

func isNarrow(t *schema.Type) bool { return t != nil && t.Kind >= schema.Int8 && t.Kind < schema.Int64 }

func (n *Node) number(text string) {
	if n.Seen&Number == 0 || n.coveredNumber(text, 0, &n.Digits) != len(text) {
		seen, digits := n.measure(text)
		n.Seen, n.Forms = n.Seen|seen, n.formsWith(text)
		n.addDigits(digits)
	}
}

func (n *Node) formsWith(value string) record.Forms {
	if n.IsKey || n.IsSequence {
		return n.Forms | record.FormOf(value)
	}
	return 0
}

var digitsInBits = map[int]int{8: 2, 16: 4, 32: 9, 64: 18, 128: 38}

func (n *Node) addDigits(digits record.Digits) {
	if all := n.Digits.With(digits); all != n.Digits {
		n.Digits = all
		limit := min(all.Whole, digitsInBits[all.Bits])
		if !all.Inexact {
			limit = min(limit, record.DoubleDigits)
		}
		n.wholeLimit = limit + 1
	}
}

// Typed adds a value that should be written as its declared type. One that is not changes no type.
func (n *Node) Typed(text string, t *schema.Type) {
	var m record.Moment
	switch kind := t.Kind; {
	case kind == schema.String && n.Hinted && !n.anyText:
		n.Cell(text)
	case kind == schema.String:
		n.Seen |= Text | Unmeasured
	case kind == schema.Float64 || kind == schema.Float32:
		n.float(text, t)
	case kind >= schema.Int8 && kind <= schema.Decimal:
		if n.Seen&Number != 0 && n.coveredNumber(text, 0, &n.Digits) == len(text) {
			return
		}
		isNumber := record.IsNumber(text)
		if isNumber {
			n.number(text)
		}
		if !isNumber || kind != schema.Decimal && n.Digits.Fraction {
			n.Seen |= Reformatted
		}
	case kind == schema.Bool && (text == "t" || text == "f" || text == "true" || text == "false"):
		n.Seen |= Bool
	case kind == schema.Binary:
		n.Seen |= Binary
	case (kind == schema.Date || kind == schema.Timestamp) && m.ISO(text):
		n.Seen |= kindOf(&m)
	default:
		n.Seen |= Reformatted
	}
}

// float does not count digits, which would take longer than all the rest: a float fits its own type.
func (n *Node) float(text string, t *schema.Type) {
	if n.Seen&Number == 0 || !n.Digits.NonFinite {
		n.Seen |= Number
		n.Digits = n.Digits.With(record.DigitsOf(*t))
	}
	const surelyInRange = 38
	isNumber := record.IsNumber(text)
	hasExponent := strings.IndexByte(text, 'e') >= 0 || strings.IndexByte(text, 'E') >= 0
	if isNumber && len(text) < surelyInRange && !hasExponent || record.IsNonFinite(text) {
		return
	}
	if _, err := strconv.ParseFloat(text, floatBits(*t)); err != nil || !isNumber {
		n.Seen |= Reformatted
	}
}

// floatBits returns the width of a float type.
func floatBits(t schema.Type) int {
	if t.Kind == schema.Float32 {
		return 32
	}
	return 64
}

// Range is the least and the most of some numbers. Both are empty if all are NULL.
type Range struct{ Least, Most string }

// Assume takes a column to hold any value of a type, for a file whose values are not looked at.
// Ranges narrow that for places within the type.
func (n *Node) Assume(t *schema.Type, ranges map[*schema.Type]Range) {
	n.Declare(t)
	switch r, known := ranges[t]; {
	case known && r.Least == "":
	case known && (t.IsInteger() || t.Kind == schema.Decimal):
		n.Seen |= Number
		n.addDigits(r.digits(t.Scale))
	case t.IsNumber():
		n.Seen |= Number
		n.addDigits(record.DigitsOf(*t))
	case t.Elem != nil && n.Item != nil:
		n.Item.Assume(t.Elem, ranges)
	case t.Kind == schema.Struct && n.Seen&Object != 0:
		n.names.Begin()
		for i := range t.Fields {
			n.bind(i, t.Fields[i].Name).Assume(&t.Fields[i].Type, ranges)
		}
	default:
		n.Seen |= map[schema.Kind]Seen{
			schema.Bool: Bool, schema.String: Text | Unmeasured, schema.Binary: Binary, schema.Date: Date, schema.Timestamp: Instant,
		}[t.Kind]
	}
}

// digits bound every exact number of a scale within the range.
func (r Range) digits(scale int) record.Digits {
	digits := record.Measure(string(record.AppendPlain(nil, r.Least))).With(record.Measure(string(record.AppendPlain(nil, r.Most))))
	digits.Scale, digits.Fraction = scale, scale > 0
	digits.Inexact = digits.Whole+digits.Scale > record.DoubleDigits
	return digits
}
