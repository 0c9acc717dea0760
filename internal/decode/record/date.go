package record

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// DateOrder is a set of ways to read 03/04/2026.
type DateOrder uint8

// The orders.
const (
	DayFirst DateOrder = 1 << iota
	MonthFirst
	EitherOrder = DayFirst | MonthFirst
)

// Date is a cell read as a date or a timestamp.
type Date struct {
	Moment
	// Needs has the orders in which the cell is a date. It is empty if the order does not matter.
	// With EitherOrder, Moment is the day-first reading.
	Needs DateOrder
	// ShortYear is set for 03/04/26, which only a stated format makes a date.
	ShortYear bool
}

// In returns the moment in a column of the given order, or false if it is in doubt there.
// In a column of no one order, a date that can be read in only one way is read so.
func (d Date) In(order DateOrder) (Moment, bool) {
	known := order == DayFirst || order == MonthFirst
	switch {
	case d.ShortYear, d.Needs == EitherOrder && !known, d.Needs != 0 && known && d.Needs&order == 0:
		return Moment{}, false
	case d.Needs == EitherOrder && order == MonthFirst:
		d.Day, d.Month = d.Month, d.Day
	}
	return d.Moment, true
}

// Date reads a trimmed cell by the stated formats, as ISO 8601, or in the usual ways.
func (l *Locale) Date(cell string) (d Date, ok bool) {
	if d.Moment, ok = l.Stated(cell); ok || d.ISO(cell) {
		return d, true
	}
	const shortest, longest = len("1/2/26"), 64
	if len(cell) < shortest || len(cell) > longest {
		return Date{}, false
	}
	parts, rest, ok := dateParts(cutWeekday(cell))
	if !ok {
		return Date{}, false
	}
	if d, ok = arrange(parts); !ok {
		return Date{}, false
	}
	d.Nonstandard = true
	if rest == "" {
		return d, true
	}
	clock := strings.TrimPrefix(strings.TrimLeft(rest, ", T"), "at ")
	return d, clock != rest && d.clock(clock)
}

// datePart is a number of some digits, or, with no digits, the name of a month.
type datePart struct{ value, digits int }

func cutWeekday(cell string) string {
	end := skipLetters(cell)
	for day := time.Sunday; day <= time.Saturday && end >= 3; day++ {
		if abbreviates(cell[:end], day.String()) {
			return strings.TrimLeft(cell[end:], "., ")
		}
	}
	return cell
}

func skipLetters(text string) (end int) {
	for end < len(text) && text[end]|0x20-'a' < 26 {
		end++
	}
	return end
}

func abbreviates(word, name string) bool {
	return len(word) >= 3 && len(word) <= len(name) && strings.EqualFold(word, name[:len(word)])
}

func dateParts(text string) (parts [3]datePart, rest string, ok bool) {
	var gaps [3]string
	named := false
	for i := range parts {
		if i > 0 {
			rest = strings.TrimLeft(text, "./-, ")
			gaps[i], text = text[:len(text)-len(rest)], rest
		}
		if parts[i], text, ok = nextPart(text); !ok || len(gaps[i]) > 2 {
			return parts, "", false
		}
		named = named || parts[i].digits == 0
	}
	return parts, text, named || gaps[1] == gaps[2] && slices.Contains([]string{".", "/", "-", ". "}, gaps[1])
}

func nextPart(text string) (part datePart, rest string, ok bool) {
	if end := SkipDigits(text, 0); end > 0 {
		value, _ := strconv.Atoi(text[:end])
		rest = text[end:]
		if len(rest) > 2 && slices.Contains([]string{"st", "nd", "rd", "th"}, rest[:2]) {
			rest = rest[2:]
		}
		return datePart{value, end}, rest, end <= 2 || end == 4
	}
	end := skipLetters(text)
	for month := time.January; month <= time.December; month++ {
		if abbreviates(text[:end], month.String()) {
			return datePart{value: int(month)}, text[end:], true
		}
	}
	return part, "", false
}

func arrange(parts [3]datePart) (Date, bool) {
	a, b, c := parts[0], parts[1], parts[2]
	on := func(year, month, day datePart) (Date, bool) {
		d := Date{Moment: Moment{Year: year.value, Month: month.value, Day: day.value}}
		if year.digits == 2 {
			d.Year, d.ShortYear = 2000+year.value, true
		}
		return d, year.digits >= 2 && day.digits > 0 && d.isDate()
	}
	switch {
	case a.digits == 4:
		return on(a, b, c)
	case a.digits == 0:
		return on(c, a, b)
	case b.digits == 0 || a.value == b.value:
		return on(c, b, a)
	}
	dayFirst, isDayFirst := on(c, b, a)
	monthFirst, isMonthFirst := on(c, a, b)
	if !isDayFirst {
		monthFirst.Needs = MonthFirst
		return monthFirst, isMonthFirst
	}
	dayFirst.Needs = DayFirst
	if isMonthFirst {
		dayFirst.Needs = EitherOrder
	}
	return dayFirst, true
}
