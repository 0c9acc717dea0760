package csvtext

import (
	"slices"
	"strings"

	"ingest/internal/decode/record"
)

// layout is where a table starts among the first rows that have a value.
type layout struct {
	// start is the index of the header, or of the first row of data. rival, unless 0, is that of a row that could as well be the header.
	start, rival int
	hasHeader    bool
}

// kind is what a cell holds. Those after label are typed.
type kind uint8

const (
	empty kind = iota
	label
	number
	date
	boolean
)

func isEmpty(v *record.Value) bool {
	return v.Kind == record.Null || v.Text == "" || v.Text[0] <= ' ' && strings.TrimSpace(v.Text) == ""
}

func (s *Settings) kindAt(row *Row, column int) kind {
	if column >= len(row.Cells) || isEmpty(&row.Cells[column]) {
		return empty
	}
	cell := strings.TrimSpace(row.Cells[column].Text)
	_, isBool := record.ParseBool(cell)
	switch {
	case row.Cells[column].Kind == record.String:
		return label
	case isBool:
		return boolean
	case record.SkipDigits(cell, 0) == len(cell) || record.IsNumber(cell):
		return number
	case s.Locale.IsNullWord(cell) || record.IsNaN(cell):
		return empty
	case !strings.ContainsAny(cell, "0123456789"):
		return label
	}
	if _, isDate := s.Locale.Date(cell); isDate {
		return date
	}
	for _, mark := range []byte{'.', ','} {
		if _, isNumber := s.Locale.Number(cell, mark); isNumber {
			return number
		}
	}
	return label
}

// span returns how many values a row has, the column of the first, and the column after the last.
func (r *Row) span() (filled, first, end int) {
	for i := len(r.Cells) - 1; i >= 0; i-- {
		if !isEmpty(&r.Cells[i]) {
			filled, first, end = filled+1, i, max(end, i+1)
		}
	}
	return filled, first, end
}

func (r *Row) filled() int {
	filled, _, _ := r.span()
	return filled
}

func (r *Row) follows(above *Row) bool { return r.Number == above.Number+above.ExtraLines+1 }

// isLabels reports whether a row could be a header. One year is a value, but several head columns.
func (s *Settings) isLabels(row *Row) bool {
	years := 0
	for i := range row.Cells {
		if text := row.Cells[i].Text; len(text) == 4 && record.SkipDigits(text, 0) == 4 && text >= "1900" && text <= "2100" {
			years++
		} else if s.kindAt(row, i) > label {
			return false
		}
	}
	return years != 1
}

// isLike reports whether two rows have the same kind of value wherever both have one.
func (s *Settings) isLike(a, b *Row) bool {
	for column := range a.Cells {
		if ours, theirs := s.kindAt(a, column), s.kindAt(b, column); ours != empty && theirs != empty && ours != theirs {
			return false
		}
	}
	return true
}

// headed counts the columns in which the first row has a label over nothing but typed cells, and those cells.
func (s *Settings) headed(rows []Row) (columns, cells int) {
	for column := range rows[0].Cells {
		typed, isHeaded := 0, s.kindAt(&rows[0], column) == label
		for i := 1; i < len(rows) && isHeaded; i++ {
			below := s.kindAt(&rows[i], column)
			isHeaded = below != label
			if below > label {
				typed++
			}
		}
		if isHeaded && typed > 0 {
			columns, cells = columns+1, cells+typed
		}
	}
	return columns, cells
}

func (s *Settings) headsTypes(rows []Row) bool {
	columns, _ := s.headed(rows)
	return columns > 0
}

func (s *Settings) countKnown(row *Row) (count int) {
	for i := 0; i < len(row.Cells) && s.Known != nil; i++ {
		if cell := &row.Cells[i]; !isEmpty(cell) && s.Known(cell.Text) {
			count++
		}
	}
	return count
}

// detect finds the header. Lines are passed over only where they cannot be the table's own.
func (s *Settings) detect(rows []Row) (found layout) {
	below := slices.IndexFunc(rows, func(row Row) bool { return !isRemark(&row) })
	if !s.StartsAtTop && below > 0 && (len(rows[below].Cells) > 1 || len(rows[0].Cells) > 1 || strings.Contains(rows[0].Raw, " ")) {
		found.start = below
	}
	isFixed := s.StartsAtTop || s.countKnown(&rows[found.start]) >= max(2, rows[found.start].filled())
	for i := found.start + 1; i < len(rows) && !isFixed; i++ {
		if isHeader, mayBe := s.judge(rows[found.start:i], rows[i:]); isHeader {
			found = layout{start: i}
		} else if mayBe && found.rival == 0 {
			found.rival = i
		}
	}
	table := rows[found.start:]
	if s.Header != nil {
		found.hasHeader = *s.Header
	} else {
		found.hasHeader = s.isLabels(&table[0]) || s.countKnown(&table[0]) > 0 || !s.looksLikeData(table)
	}
	return found
}

// judge weighs the first of some rows against the first of those above it, as the start of the table.
func (s *Settings) judge(above, table []Row) (surely, maybe bool) {
	top, here := &above[0], &table[0]
	filled, first, _ := here.span()
	last := &above[len(above)-1]
	parted := !here.follows(last)
	if len(above) > 1 && !parted && s.Known == nil && filled <= last.filled() && s.isLabels(&table[min(1, len(table)-1)]) {
		return false, false // the usual row in a table of text
	}
	isLabels := s.isLabels(here)
	if filled < 2 || !isLabels && !parted || isRemark(here) {
		return false, false
	}
	_, topFirst, _ := top.span()
	topKnown, isSentence := s.countKnown(top), strings.Contains(firstText(top), " ")
	fullest := slices.MaxFunc(above, func(a, b Row) int { return a.filled() - b.filled() })
	widest := fullest.filled()
	wider := filled > widest && (len(table) == 1 && isSentence || most(table[1:], func(row Row) bool { return len(row.Cells) > widest }))
	belowTitles := wider && widest == 1 && topFirst <= first
	switch {
	case topKnown > 0 && topKnown >= s.countKnown(here), first > topFirst && s.isUnits(table):
		return false, false
	case !isLabels:
		return belowTitles && isSentence, false
	case belowTitles && (parted || isSentence || s.isTable(table)):
		return true, false
	}
	return s.judgeLabels(above, table, parted, wider)
}

// judgeLabels is judge for a row of labels below lines that are more than titles: an account's details, or a header and data.
func (s *Settings) judgeLabels(above, table []Row, parted, wider bool) (surely, maybe bool) {
	top, here, next := &above[0], &table[0], &table[min(1, len(table)-1)]
	filled, _, end := here.span()
	topFilled, _, topEnd := top.span()
	columns, cells := s.headed(table)
	_, cellsAbove := s.headed(above)
	known := s.countKnown(here)
	dataAbove := slices.ContainsFunc(above, func(row Row) bool { return 2*row.filled() > filled && s.isLike(&row, next) })
	// A header has no number or date of its own, and no space after a comma unless its rows have.
	couldHead := s.isLabels(top) && (!hasSpacedCell(top) || hasSpacedCell(here))
	switch {
	case dataAbove, cellsAbove > 1 && couldHead && topFilled > 1:
	case known > 1 && 2*known > filled, wider && parted, columns > 0 && (wider && topEnd < end || (wider || parted) && !couldHead):
		return true, false
	}
	outgrown := wider && most(table, func(row Row) bool { _, _, end := row.span(); return end > topEnd })
	setApart := len(above) == 1 && len(table) > 1 && (!couldHead || parted && next.follows(here))
	headsAlone := columns > 1 || cells > 1 && (parted || len(above) == 1)
	standsOut := (setApart || headsAlone) && (!dataAbove || s.isLabels(next))
	return false, outgrown || standsOut || parted && !couldHead || known > s.countKnown(top)+1
}

func most(rows []Row, holds func(Row) bool) bool {
	return 2*len(slices.DeleteFunc(slices.Clone(rows), holds)) < len(rows)
}

func hasSpacedCell(row *Row) bool {
	return slices.ContainsFunc(row.Cells, func(cell record.Value) bool { return strings.HasPrefix(cell.Text, " ") && !isEmpty(&cell) })
}

// isTable tells rows of several columns from those of one column whose values hold a delimiter, as "Smith, John" and "a;b" do.
func (s *Settings) isTable(rows []Row) bool {
	header := &rows[0]
	isEven := !slices.ContainsFunc(rows, func(row Row) bool { return row.filled() < 2 || !s.Sheet && len(row.Cells) != len(header.Cells) })
	isList := strings.Contains(header.Raw, ", ") || len(header.Cells) == 2 && strings.ContainsAny(header.Raw, ";|")
	return isEven && !isList || s.headsTypes(rows)
}

// isUnits reports whether the row below a header has only labels, each over typed cells, and alone has no first cell.
func (s *Settings) isUnits(rows []Row) bool {
	if len(rows) < 3 || len(rows[0].Cells) < 2 || !isEmpty(&rows[0].Cells[0]) {
		return false
	}
	columns, _ := s.headed(rows)
	return columns == rows[0].filled() && !slices.ContainsFunc(rows[1:], func(row Row) bool { return s.kindAt(&row, 0) == empty })
}

func firstText(row *Row) string {
	for i := range row.Cells {
		if !isEmpty(&row.Cells[i]) {
			return strings.TrimSpace(row.Cells[i].Text)
		}
	}
	return ""
}

// isRemark tells a comment from a row that starts with #1 or with a column called #.
func isRemark(row *Row) bool {
	text := firstText(row)
	return strings.HasPrefix(text, "# ") && strings.Contains(text, ":") ||
		(strings.HasPrefix(text, "#") || strings.HasPrefix(text, fence)) && row.filled() == 1
}

// looksLikeData reports whether a first row that has typed cells shares the type of one with a row below, and heads no other type.
func (s *Settings) looksLikeData(rows []Row) bool {
	for column := range rows[0].Cells {
		kind := s.kindAt(&rows[0], column)
		if kind > label && slices.ContainsFunc(rows[1:], func(row Row) bool { return s.kindAt(&row, column) == kind }) {
			return !s.headsTypes(rows)
		}
	}
	return len(rows) == 1
}
