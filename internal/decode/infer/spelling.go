package infer

import (
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
)

// A column that keeps to one of the spellings that spreadsheets write is read in place, by way of an engine.Spelling.

// shape is a set of the ways in which a column's cells look.
type shape uint8

const (
	wholeShape shape = 1 << iota // -12
	commaShape                   // -12,5
	dateShape                    // 31.12.2026, with any of . / -
	otherShape
)

// shapeOf also gives, for a commaShape, how many digits count before and after the comma.
func shapeOf(text string) (_ shape, whole, scale int) {
	digits := strings.TrimPrefix(text, "-")
	end := record.SkipDigits(digits, 0)
	isPlain := end == 1 || end > 1 && digits[0] != '0'
	switch {
	case isPlain && end == len(digits):
		return wholeShape, 0, 0
	case isPlain && digits[end] == ',' && end+1 < len(digits) && record.SkipDigits(digits, end+1) == len(digits):
		return commaShape, len(strings.TrimPrefix(digits[:end], "0")), len(strings.TrimRight(digits[end+1:], "0"))
	case len(text) != len("31.12.2026") || text[2] != text[5] || strings.IndexByte("./-", text[2]) < 0:
	case record.SkipDigits(text, 0) == 2 && record.SkipDigits(text, 3) == 5 && record.SkipDigits(text, 6) == len(text):
		return dateShape, 0, 0
	}
	return otherShape, 0, 0
}

// shapedCell is newCell, with a short way for a cell that can add nothing to what its column has shown.
func (n *Node) shapedCell(text string) {
	facts := &n.cells
	form, whole, scale := shapeOf(text)
	facts.shapes |= form
	var size uint64 // stands for all the fractions of these digits that only a comma can part, as it cannot 1,234
	if form == commaShape && whole < 8 && scale > 0 && scale < 8 && strings.IndexByte(text, ',') != len(text)-4 {
		size = 1 << (8*whole + scale)
	}
	switch commas := facts.comma.only; {
	case !n.tree.plain || n.IsKey || n.IsSequence:
		n.newCell(text)
	case facts.commaSizes&size != 0:
		facts.comma.only++
	case form == dateShape && facts.eitherOrder != "" && isDateIn(facts.orders, text):
	default:
		n.newCell(text)
		if facts.comma.only > commas {
			facts.commaSizes |= size
		}
	}
}

// isDateIn reports whether a dateShape is surely a date in one of some orders.
func isDateIn(orders record.DateOrder, text string) bool {
	isDate := func(day, month string) bool { return day >= "01" && day <= "28" && month >= "01" && month <= "12" }
	return text[6:] != "0000" &&
		(orders&record.DayFirst != 0 && isDate(text[:2], text[3:5]) || orders&record.MonthFirst != 0 && isDate(text[3:5], text[:2]))
}

// Spelled is Clean for a column of cells, which may also be in a spelling that an engine can mend.
func (p Proof) Spelled(n *Node, t schema.Type) (engine.Spelling, bool) {
	if p.Clean(n, t) {
		return engine.Plain, true
	}
	mended := *n
	mended.Seen &^= Reformatted
	if !n.tree.plain || !p.Clean(&mended, t) {
		return engine.Plain, false
	}
	isDates := t.Kind == schema.Date && n.cells.shapes == dateShape
	switch {
	case t.IsNumber() && n.cells.shapes&^wholeShape == commaShape && n.Mark == ',':
		return engine.DecimalComma, true
	case isDates && n.Order == record.DayFirst:
		return engine.DayFirst, true
	case isDates && n.Order == record.MonthFirst:
		return engine.MonthFirst, true
	}
	return engine.Plain, false
}
