package record

import (
	"strings"
	"time"
)

// Moment is a date, perhaps with a time of day and an offset.
type Moment struct {
	Year, Month, Day     int
	Hour, Minute, Second int
	Micros               int
	// Offset is in seconds east of UTC.
	Offset              int
	HasClock, HasOffset bool
	// Finer is set if the text has digits other than 0 past the microsecond.
	Finer bool
	// Nonstandard is set unless every engine reads the text as it stands.
	Nonstandard bool
}

// two reads two digits, and is negative for anything else.
func two(a, b byte) int {
	if !IsDigit(a) || !IsDigit(b) {
		return -10000
	}
	return int(a-'0')*10 + int(b-'0')
}

// ISO reads a date or a timestamp in ISO 8601's extended form, with T or a space.
func (m *Moment) ISO(text string) bool {
	if len(text) < 10 || text[4] != '-' || text[7] != '-' {
		return false
	}
	*m = Moment{Year: two(text[0], text[1])*100 + two(text[2], text[3]), Month: two(text[5], text[6]), Day: two(text[8], text[9])}
	if !m.isDate() {
		return false
	}
	if len(text) == 10 {
		return true
	}
	m.Nonstandard = text[10] == 't'
	return (text[10] == 'T' || text[10] == ' ' || m.Nonstandard) && m.clock(text[11:])
}

var monthDays = [...]int{0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

func (m *Moment) isDate() bool {
	if m.Year < 1 || m.Year > 9999 || m.Month < 1 || m.Month > 12 || m.Day < 1 {
		return false
	}
	return m.Day <= monthDays[m.Month] ||
		m.Month == 2 && m.Day == 29 && m.Year%4 == 0 && (m.Year%100 != 0 || m.Year%400 == 0)
}

// clock reads a time of day and whatever follows it.
func (m *Moment) clock(text string) bool {
	m.HasClock = true
	switch {
	case len(text) >= 5 && text[2] == ':':
		m.Hour, m.Minute, text = two(text[0], text[1]), two(text[3], text[4]), text[5:]
	case len(text) >= 4 && text[1] == ':':
		m.Hour, m.Minute, text, m.Nonstandard = two('0', text[0]), two(text[2], text[3]), text[4:], true
	default:
		return false
	}
	if len(text) >= 3 && text[0] == ':' {
		m.Second, text = two(text[1], text[2]), m.fraction(text[3:])
	} else {
		m.Nonstandard = true
	}
	if uint(m.Hour) > 23 || uint(m.Minute) > 59 || uint(m.Second) > 59 {
		return false
	}
	if text == "" || text == "Z" {
		m.HasOffset = text != ""
		return true
	}
	return m.offset(text) || m.suffix(text)
}

func (m *Moment) fraction(text string) (rest string) {
	if len(text) < 2 || text[0] != '.' && text[0] != ',' || !IsDigit(text[1]) {
		return text
	}
	end := SkipDigits(text, 1)
	for i := 1; i <= 6; i++ {
		m.Micros *= 10
		if i < end {
			m.Micros += int(text[i] - '0')
		}
	}
	m.Finer = end > 7 && strings.Trim(text[7:end], "0") != ""
	m.Nonstandard = m.Nonstandard || m.Finer || text[0] == ',' || end > 10
	return text[end:]
}

func (m *Moment) offset(text string) bool {
	if len(text) < 3 || text[0] != '+' && text[0] != '-' {
		return false
	}
	hours, minutes, seconds := two(text[1], text[2]), 0, 0
	switch {
	case len(text) == 3:
	case len(text) == 6 && text[3] == ':':
		minutes = two(text[4], text[5])
	case len(text) == 5:
		minutes, m.Nonstandard = two(text[3], text[4]), true
	case len(text) == 9 && text[3] == ':' && text[6] == ':':
		minutes, seconds, m.Nonstandard = two(text[4], text[5]), two(text[7], text[8]), true
	default:
		return false
	}
	m.Offset = hours*3600 + minutes*60 + seconds
	if text[0] == '-' {
		m.Offset = -m.Offset
	}
	m.HasOffset, m.Nonstandard = true, m.Nonstandard || hours > 14
	return uint(hours) <= 23 && uint(minutes) <= 59 && uint(seconds) <= 59
}

// suffix reads AM or PM, UTC, and an offset after a space. Names such as CST mean several zones, and are refused.
func (m *Moment) suffix(text string) bool {
	m.Nonstandard = true
	text = strings.ToUpper(strings.TrimSpace(text))
	if strings.HasPrefix(text, "AM") || strings.HasPrefix(text, "PM") {
		if m.Hour < 1 || m.Hour > 12 {
			return false
		}
		m.Hour %= 12
		if text[0] == 'P' {
			m.Hour += 12
		}
		text = strings.TrimSpace(text[2:])
	}
	for _, name := range []string{"UTC", "GMT", "Z"} {
		if rest, found := strings.CutPrefix(text, name); found {
			text, m.HasOffset = rest, true
			break
		}
	}
	return text == "" || m.offset(text)
}

// IsDay reports whether a DATE holds the moment: it has no time of day, or midnight in no stated zone.
func (m *Moment) IsDay() bool {
	return !m.HasOffset && !m.Finer && m.Hour|m.Minute|m.Second|m.Micros == 0
}

// AppendDate writes the date in ISO 8601.
func (m *Moment) AppendDate(dst []byte) []byte {
	return time.Date(m.Year, time.Month(m.Month), m.Day, 0, 0, 0, 0, time.UTC).AppendFormat(dst, time.DateOnly)
}

// Instant returns the moment in UTC. Without an offset it is taken to be in zone, and is
// no one instant if the zone's clocks skip or repeat it. A date is the start of its day all the same.
func (m *Moment) Instant(zone *time.Location) (instant time.Time, ok bool) {
	wall := time.Date(m.Year, time.Month(m.Month), m.Day, m.Hour, m.Minute, m.Second-m.Offset, m.Micros*1000, time.UTC)
	if m.HasOffset || zone == time.UTC {
		return wall, true
	}
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	before, after := offsetAt(wall.Add(-24*time.Hour)), offsetAt(wall.Add(24*time.Hour))
	if before == after {
		return wall.Add(-before), true
	}
	isBefore, isAfter := offsetAt(wall.Add(-before)) == before, offsetAt(wall.Add(-after)) == after
	if isAfter && !isBefore {
		return wall.Add(-after), true
	}
	return wall.Add(-before), isBefore != isAfter || !m.HasClock
}

func momentOf(t time.Time, hasClock, hasOffset bool) Moment {
	_, offset := t.Zone()
	return Moment{
		Year: t.Year(), Month: int(t.Month()), Day: t.Day(), Hour: t.Hour(), Minute: t.Minute(), Second: t.Second(),
		Micros: t.Nanosecond() / 1000, Finer: t.Nanosecond()%1000 != 0,
		Offset: offset, HasClock: hasClock, HasOffset: hasOffset, Nonstandard: true,
	}
}
