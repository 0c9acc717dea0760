package infer

import (
	"cmp"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// cellFacts is the evidence on how a column of cells writes numbers and dates. What 1.234 or
// 03/04/2026 means is known only once the whole file has been seen.
type cellFacts struct {
	// finite is set by a number that is not doubtful, a date or an infinity.
	finite       bool
	point, comma reading
	// Examples of numbers that both marks read, with different values.
	eitherPoint, eitherComma string
	// doubtful is a number that could be a code; numberOrDate one that date_format reads too.
	doubtful, numberOrDate string
	thousands              string
	// amount is a new column's first text, if that is a number with a currency or percent sign.
	amount string

	// orders has those that some date needs.
	orders record.DateOrder
	// Examples of dates that both orders read, and of ones with a year of two digits.
	eitherOrder, shortYear string

	shapes shape
	// commaSizes are the sizes of fractions with a comma that have been measured.
	commaSizes uint64
}

// reading sums up the numbers that have a point or a comma, for one choice of decimal mark.
type reading struct {
	digits record.Digits
	seen   Seen
	// only counts the numbers that the other mark cannot read.
	only int64
}

func (r *reading) merge(other reading) {
	*r = reading{r.digits.With(other.digits), r.seen | other.seen, r.only + other.only}
}

func (c *cellFacts) merge(other *cellFacts) {
	c.point.merge(other.point)
	c.comma.merge(other.comma)
	c.eitherPoint, c.eitherComma = cmp.Or(c.eitherPoint, other.eitherPoint), cmp.Or(c.eitherComma, other.eitherComma)
	c.doubtful, c.numberOrDate = cmp.Or(c.doubtful, other.doubtful), cmp.Or(c.numberOrDate, other.numberOrDate)
	c.amount, c.shapes = cmp.Or(c.amount, other.amount), c.shapes|other.shapes
	c.eitherOrder, c.shortYear = cmp.Or(c.eitherOrder, other.eitherOrder), cmp.Or(c.shortYear, other.shortYear)
	c.finite, c.thousands, c.orders = c.finite || other.finite, cmp.Or(c.thousands, other.thousands), c.orders|other.orders
}

func keep(example *string, text string) {
	if *example == "" {
		*example = strings.Clone(text)
	}
}

// Cell adds text whose type must be inferred.
func (n *Node) Cell(text string) {
	switch {
	case n.anyText:
		n.Seen |= Text | Untyped
	case n.cells.finite && n.tree.plain && n.coveredNumber(text, 0, &n.cells.point.digits) == len(text) && n.coversMark(text):
	default:
		n.shapedCell(text)
	}
}

// coversMark counts a plain fraction as evidence for the point, unless it could be 1.234.
func (n *Node) coversMark(number string) bool {
	switch {
	case !n.cells.point.digits.Fraction:
	case len(number) > 4 && number[len(number)-4] == '.':
		return n.cells.point.only > 0 && n.cells.comma.only == 0 && n.cells.eitherPoint != ""
	case strings.IndexByte(number, '.') >= 0:
		n.cells.point.only++
	}
	return true
}

func (n *Node) newCell(text string) {
	locale := n.tree.context.Locale
	var m record.Moment
	if n.tree.plain && m.ISO(text) {
		n.Seen |= kindOf(&m) | Untyped
		return
	}
	if locale.IsNull(text) {
		n.Seen |= Altered
		return
	}
	cell := strings.TrimSpace(text)
	if len(cell) != len(text) {
		n.Seen |= Reformatted
	}
	switch _, isBool := record.ParseBool(cell); {
	case isBool:
		n.Seen, n.Forms = n.Seen|Bool|Untyped, n.formsWith(cell)
	case locale.IsNullWord(cell):
		n.Seen |= NullWord
	case record.IsNaN(cell):
		n.Seen |= NaN
	default:
		n.Seen |= Untyped
		if !n.numberCell(cell) && !n.dateCell(cell) {
			if n.want.Kind == schema.Null && n.Seen&Text == 0 && locale.IsAmount(cell) {
				keep(&n.cells.amount, cell)
			}
			n.sawText()
		}
	}
}

func (n *Node) numberCell(cell string) bool {
	locale, facts := n.tree.context.Locale, &n.cells
	if !strings.ContainsAny(cell, ".,") {
		number, ok := locale.Number(cell, '.')
		if ok {
			seen, digits := n.measureCell(cell, number)
			n.Seen |= seen
			n.addDigits(digits)
		}
		return ok
	}
	read := func(mark byte, r *reading) bool {
		number, ok := locale.Number(cell, mark)
		ok = ok && (locale.Mark == 0 || locale.Mark == mark)
		if ok {
			seen, digits := n.measureCell(cell, number)
			r.merge(reading{digits: digits, seen: seen})
		}
		return ok
	}
	switch byPoint, byComma := read('.', &facts.point), read(',', &facts.comma); {
	case byPoint && byComma && strings.Contains(cell, "."):
		keep(&facts.eitherPoint, cell)
	case byPoint && byComma:
		keep(&facts.eitherComma, cell)
	case byPoint:
		facts.point.only++
	case byComma:
		facts.comma.only++
	default:
		return false
	}
	return true
}

func (n *Node) measureCell(cell string, number record.ParsedNumber) (Seen, record.Digits) {
	seen, digits := n.measure(number.Text)
	n.Forms = n.formsWith(cell)
	if number.Text != cell || digits.NonFinite {
		seen |= Reformatted
	}
	if seen&Exponent != 0 && digits.Scale == 0 && digits.Whole <= record.DoubleDigits {
		digits.Fraction = false // a spreadsheet's way to write a whole number
	}
	if number.Thousands != "" && number.Thousands != "." && number.Thousands != "," {
		n.cells.thousands = number.Thousands
	}
	if _, isDate := n.tree.context.Locale.Stated(cell); isDate {
		keep(&n.cells.numberOrDate, cell)
	} else if number.Doubtful {
		keep(&n.cells.doubtful, cell)
	} else if !digits.NonFinite {
		n.cells.finite = true
	}
	return seen, digits
}

func (n *Node) dateCell(cell string) bool {
	date, ok := n.tree.context.Locale.Date(cell)
	switch {
	case !ok:
		return false
	case date.ShortYear:
		keep(&n.cells.shortYear, cell)
	case date.Needs == record.EitherOrder:
		keep(&n.cells.eitherOrder, cell)
	default:
		n.cells.orders |= date.Needs
	}
	n.Seen |= kindOf(&date.Moment)
	return true
}
