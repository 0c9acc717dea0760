package record

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"
)

// format is a stated way to write dates, as layouts of package time.
type format struct {
	layouts             []string
	hasClock, hasOffset bool
	order               DateOrder
}

const (
	fractionMark = "\x00"
	offsetMark   = "Z07:00"
)

// Longer directives come first.
var (
	strftimeDirectives = []string{
		"%Y", "2006", "%y", "06", "%m", "1", "%-m", "1", "%d", "2", "%-d", "2", "%e", "2", "%b", "Jan", "%B", "January",
		"%a", "Mon", "%A", "Monday", "%H", "15", "%-H", "15", "%I", "3", "%-I", "3", "%M", "04", "%S", "05", "%p", "PM",
		"%f", fractionMark, "%g", fractionMark, "%n", fractionMark, "%z", offsetMark, "%j", "002",
		"%F", "2006-01-02", "%T", "15:04:05", "%%", "%",
	}
	letterDirectives = []string{
		"yyyy", "2006", "YYYY", "2006", "yy", "06", "YY", "06", "MMMM", "January", "MMM", "Jan", "MM", "1", "M", "1",
		"dd", "2", "DD", "2", "d", "2", "D", "2", "EEEE", "Monday", "EEE", "Mon", "HH", "15", "H", "15", "hh", "3", "h", "3",
		"mm", "04", "ss", "05", "a", "PM", "S", fractionMark, "XXX", offsetMark, "XX", offsetMark, "X", offsetMark,
		"'Z'", "Z07:00", "Z", offsetMark, "'T'", "T", "T", "T",
	}
)

// parseFormat reads a pattern in strftime's notation or in Java's.
func parseFormat(pattern string) (format, error) {
	pieces, err := translate(pattern)
	if err != nil {
		return format{}, err
	}
	at := func(among ...string) int {
		return slices.IndexFunc(pieces, func(piece string) bool { return slices.Contains(among, piece) })
	}
	year, month, day := at("2006", "06"), at("1", "Jan", "January"), at("2")
	if at("2006-01-02") < 0 && (year < 0 || at("002") < 0 && (month < 0 || day < 0)) {
		return format{}, fmt.Errorf("%q needs a year, a month and a day, as in %%d/%%m/%%Y or dd/MM/yyyy", pattern)
	}
	f := format{hasClock: at("15", "3", "15:04:05") >= 0, hasOffset: at(offsetMark) >= 0}
	if year > month && year > day && day >= 0 {
		f.order = map[bool]DateOrder{true: DayFirst, false: MonthFirst}[day < month]
	}
	layout := join(pieces)
	f.layouts = []string{layout}
	if f.hasOffset {
		f.layouts = append(f.layouts, strings.Replace(layout, offsetMark, "Z0700", 1), strings.Replace(layout, offsetMark, "Z07", 1))
	}
	return f, nil
}

func translate(pattern string) (pieces []string, err error) {
	directives, isStrftime := letterDirectives, strings.Contains(pattern, "%")
	if isStrftime {
		directives = strftimeDirectives
	} else if !strings.Contains(pattern, "M") {
		pattern = strings.Replace(pattern, "mm", "MM", 1) // dd/mm/yyyy, as spreadsheets have it
	}
next:
	for rest := pattern; rest != ""; {
		for i := 0; i < len(directives); i += 2 {
			if after, found := strings.CutPrefix(rest, directives[i]); found {
				pieces, rest = append(pieces, directives[i+1]), after
				continue next
			}
		}
		if rest[0] == '%' || IsDigit(rest[0]) || !isStrftime && skipLetters(rest) > 0 {
			return nil, fmt.Errorf("cannot read %q in %q; write it like %%d/%%m/%%Y %%H:%%M:%%S or dd/MM/yyyy HH:mm:ss", rest, pattern)
		}
		pieces, rest = append(pieces, rest[:1]), rest[1:]
	}
	return pieces, nil
}

func join(pieces []string) (layout string) {
	for i, piece := range pieces {
		crowded := layout != "" && (IsDigit(layout[len(layout)-1]) || layout[len(layout)-1] == '_') ||
			i+1 < len(pieces) && IsDigit(pieces[i+1][0])
		switch {
		case piece == fractionMark: // package time takes a fraction after any seconds
			layout = strings.TrimRight(layout, ".,")
		case crowded && len(piece) == 1 && IsDigit(piece[0]):
			layout += "0" + piece
		default:
			layout += piece
		}
	}
	return layout
}

// Stated reads a text by date_format or timestamp_format.
func (l *Locale) Stated(text string) (Moment, bool) {
	for _, f := range l.formats {
		for _, layout := range f.layouts {
			if t, err := time.ParseInLocation(layout, text, time.UTC); err == nil && t.Year() > 0 {
				return momentOf(t, f.hasClock, f.hasOffset), true
			}
		}
	}
	return Moment{}, false
}

var epochNanos = map[string]int64{"epoch_s": 1e9, "epoch_ms": 1e6, "epoch_us": 1e3, "epoch_ns": 1}

// Epoch reads a number as time since 1970, if timestamp_format gives its unit.
func (l *Locale) Epoch(number string) (Moment, bool) {
	if l.epochUnit == 0 || !IsNumber(number) {
		return Moment{}, false
	}
	if d := Measure(number); d.Whole > 21 || d.Scale > 9 {
		return Moment{}, false
	}
	nanos, _ := new(big.Rat).SetString(string(AppendPlain(nil, number)))
	nanos.Mul(nanos, big.NewRat(l.epochUnit, 1))
	seconds, rest := new(big.Int).DivMod(nanos.Num(), big.NewInt(1e9), new(big.Int))
	if !nanos.IsInt() || seconds.BitLen() > 40 {
		return Moment{}, false
	}
	m := momentOf(time.Unix(seconds.Int64(), rest.Int64()).UTC(), true, true)
	return m, m.isDate()
}
