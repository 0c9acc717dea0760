package infer

import (
	"cmp"
	"fmt"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

// Marks has the decimal marks that a stream's files have shown, under the file's delimiter and the folded path.
// They never end a doubt, since the next file may have another writer, but a comma raises one.
type Marks map[string]string

func markKey(delimiter byte, n *Node) string {
	return string(rune(delimiter)) + record.FoldName(n.Path)
}

// Learn notes a file's decimal commas.
func (m Marks) Learn(t *Tree, delimiter byte) {
	t.Root.Walk(func(n *Node) {
		if !n.isText() && n.cells.comma.only > 0 {
			m[markKey(delimiter, n)] = ","
		}
	})
}

// isText reports whether the column is text however its numbers and dates are read.
func (n *Node) isText() bool {
	return n.want.Kind == schema.String || n.want.Kind == schema.Null && n.Seen&Text != 0
}

// Findings are what Resolve guessed, under the names of the options, and what it left in doubt.
type Findings struct {
	Guesses  map[string]string
	Warnings []string
}

// Guess notes a value for an option. A file's columns may differ, so there may be several.
func (f *Findings) Guess(option, value string) {
	if f.Guesses == nil {
		f.Guesses = map[string]string{}
	}
	if old := f.Guesses[option]; old == "" {
		f.Guesses[option] = value
	} else if !strings.Contains(old, value) {
		f.Guesses[option] = old + " and " + value
	}
}

// Warn notes a warning.
func (f *Findings) Warn(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

// resolver holds the evidence of a whole file.
type resolver struct {
	*Findings
	locale       *record.Locale
	delimiter    byte
	point, comma bool
	orders       record.DateOrder
	err          error
}

// Resolve decides how one file writes numbers and dates, once all of it has been seen. A column goes by its own
// values, and then by the file's other columns. It fails if a typed column has values with two meanings.
func (t *Tree) Resolve(delimiter byte, findings *Findings) error {
	r := resolver{Findings: findings, locale: t.context.Locale, delimiter: delimiter}
	var typed []*Node
	t.Root.Walk(func(n *Node) {
		if n.cells.amount != "" {
			r.Warn("column %s stays text: %q has a currency or percent sign; make it a number in `columns`, "+
				"or give it the type varchar in `schema`", n.Path, n.cells.amount)
		}
		if !n.isText() {
			typed = append(typed, n)
			r.point = r.point || n.cells.point.only > 0
			r.comma = r.comma || n.cells.comma.only > 0 && n.cells.comma.digits.Fraction
			r.orders |= n.cells.orders
		}
	})
	for _, n := range typed {
		r.numbers(n)
		r.dates(n)
	}
	return r.err
}

// Check returns the error that Resolve would, and changes nothing.
func (t *Tree) Check(delimiter byte) error {
	mayFail := false
	t.Root.Walk(func(n *Node) {
		isAmbiguous := n.cells.comma.only > 0 || cmp.Or(n.cells.eitherPoint, n.cells.eitherComma, n.cells.eitherOrder) != ""
		mayFail = mayFail || isAmbiguous && n.want.Kind != schema.Null
	})
	if !mayFail {
		return nil
	}
	trial := NewTree(t.context)
	trial.Merge(t)
	return trial.Resolve(delimiter, &Findings{})
}

// doubt leaves a new column as text. A typed one rescues what is in doubt, unless a value has two meanings there.
func (r *resolver) doubt(n *Node, twoMeanings bool, format string, args ...any) {
	n.Seen |= Text
	cause := fmt.Sprintf(format, args...)
	switch {
	case n.want.Kind == schema.Null:
		r.Warn("column %s stays text: %s; then `ingest sync --full-refresh --reread` reads the stored rows again", n.Path, cause)
	case twoMeanings:
		r.err = fmt.Errorf("column %s: %s", n.Path, cause)
	}
}

func (r *resolver) numbers(n *Node) {
	facts := &n.cells
	n.Mark = cmp.Or(r.locale.Mark, '.')
	if facts.point.seen|facts.comma.seen != 0 {
		if r.locale.Mark == 0 {
			n.Mark = r.mark(n)
		}
		chosen := map[byte]reading{'.': facts.point, ',': facts.comma}[n.Mark]
		n.Seen, n.Digits = n.Seen|chosen.seen, n.Digits.With(chosen.digits)
		if r.locale.Mark == 0 && chosen.seen&Reformatted != 0 {
			r.Guess("decimal", string(n.Mark))
		}
	}
	if facts.thousands != "" {
		r.Guess("thousands", facts.thousands)
	}
	switch isNew := n.want.Kind == schema.Null; {
	case facts.numberOrDate != "" && !facts.finite && !n.want.IsNumber():
		n.Seen = n.Seen&^Number | Reformatted | r.statedKind(facts.numberOrDate)
	case !isNew || n.Digits.Fraction:
	case facts.doubtful != "" && facts.thousands == " " && r.comma:
	case facts.doubtful != "" && facts.thousands == " ":
		r.doubt(n, false, "%q may be a code or a number; if it is a number, set options.thousands", facts.doubtful)
	case facts.doubtful != "", n.Digits.NonFinite && !facts.finite && n.Seen&Bare == 0 && n.Declared == nil:
		n.Seen |= Text
	}
}

func (r *resolver) statedKind(cell string) Seen {
	if m, _ := r.locale.Stated(cell); m.HasClock {
		return Local
	}
	return Date
}

// mark chooses a column's decimal mark, or 0.
func (r *resolver) mark(n *Node) byte {
	facts := &n.cells
	points, commas := facts.point.only, facts.comma.only
	// Where commas part the values, a column such as 1,2 says little about its neighbours.
	byComma := r.comma && !r.point && r.delimiter != ','
	either := cmp.Or(facts.eitherComma, facts.eitherPoint)
	switch {
	case points > 0 && commas > 0 && (!n.want.IsNumber() || points == commas || either != ""):
		r.doubt(n, n.want.IsNumber(), "its numbers have both decimal points and decimal commas; set options.decimal")
		return 0
	case points > 0 && commas > 0:
		n.Seen |= Text
		return map[bool]byte{true: '.', false: ','}[points > commas]
	case commas > 0, points == 0 && byComma:
		return ','
	case points > 0, r.point && !r.comma:
		return '.'
	case either == "":
		return '.'
	case strings.Contains(n.tree.context.Marks[markKey(r.delimiter, n)], ","):
	case facts.eitherComma == "" && r.delimiter != ';':
		return '.'
	case facts.eitherPoint == "" && r.delimiter == ',' && !r.comma && (n.Seen&Number != 0 || n.want.IsInteger()):
		return '.' // 1,234 among whole numbers
	}
	r.doubt(n, n.want.IsNumber(), "the mark in %q may part thousands or decimals; set options.decimal or options.thousands", either)
	return 0
}

var orderNames = map[record.DateOrder]string{record.DayFirst: "day first", record.MonthFirst: "month first"}

func (r *resolver) dates(n *Node) {
	facts := &n.cells
	n.Order = cmp.Or(r.locale.Order, facts.orders, r.orders)
	ambiguous := facts.eitherOrder != "" && (n.want.Kind == schema.Date || n.want.Kind == schema.Timestamp)
	switch order := orderNames[n.Order]; {
	case order == "" && facts.eitherOrder != "":
		r.doubt(n, ambiguous, "day and month could be swapped in %q; set options.date_format, such as %%d/%%m/%%Y or %%m/%%d/%%Y",
			facts.eitherOrder)
	case facts.shortYear != "":
		r.doubt(n, false, "the date %q has a year of two digits; set options.date_format", facts.shortYear)
	case r.locale.Order != 0:
		if facts.orders&^n.Order != 0 {
			r.doubt(n, false, "some of its dates are not %s, as options.date_format says", order)
		}
	case facts.orders == record.EitherOrder:
		r.doubt(n, false, "it has dates with the day first and with the month first; set options.date_format")
	case facts.orders != 0 || facts.eitherOrder != "":
		r.Guess("date_format", order)
	}
}
