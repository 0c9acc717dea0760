package xlsx

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
)

const (
	msPerDay  = 24 * 60 * 60 * 1000
	lastDay   = 2958465 // 9999-12-31
	days1904  = 1462    // from the one date system to the other
	phantom   = 60      // 1900-02-29, which Excel counts though there was none
	timestamp = "2006-01-02T15:04:05.999999999"
)

var (
	dateType      = schema.Of(schema.Date)
	timestampType = schema.Of(schema.Timestamp)
	dayZero       = time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)
)

func (f format) numberValue(stored string, date1904 bool) record.Value {
	number, err := strconv.ParseFloat(stored, 64)
	if err != nil || strings.Trim(stored, "0123456789+-.eE") != "" {
		return record.Value{Kind: record.Cell, Text: stored}
	}
	if (f.date || f.clock) && math.Abs(number) < lastDay+1 {
		if value, isTime := f.timeValue(int64(math.Round(number*msPerDay)), date1904); isTime {
			return value
		}
	}
	digits := shortestDigits(stored, number)
	if f.mask != "" && strings.Trim(digits, "0123456789") == "" {
		return record.Value{Kind: record.String, Text: fill(f.mask, digits)}
	}
	return record.Value{Kind: record.Number, Text: digits}
}

// shortestDigits formats a number. Where the 15 digits that Excel shows are round, the
// further ones are the noise of binary arithmetic, so 0.30000000000000004 is 0.3.
func shortestDigits(stored string, number float64) string {
	if whole := strings.TrimPrefix(stored, "-"); whole[0] != '0' && strings.Trim(whole, "0123456789") == "" {
		return stored
	}
	if shown := strconv.FormatFloat(number, 'e', 14, 64); strings.Contains(shown, "000e") && math.Abs(number) < 1e12 {
		number, _ = strconv.ParseFloat(shown, 64)
	}
	if size := math.Abs(number); size >= 1e38 || size < 1e-20 && size > 0 {
		return strconv.FormatFloat(number, 'e', -1, 64)
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}

// fill puts digits in place of a mask's zeros, from the right.
func fill(mask, digits string) string {
	filled := []byte(mask)
	for i := len(filled) - 1; i >= 0 && digits != ""; i-- {
		if filled[i] == '0' {
			filled[i], digits = digits[len(digits)-1], digits[:len(digits)-1]
		}
	}
	return digits + string(filled)
}

// timeValue interprets milliseconds, Excel's finest unit. A time that the format hides is kept.
func (f format) timeValue(ms int64, date1904 bool) (record.Value, bool) {
	if f.elapsed || f.clock && ms >= 0 && ms < msPerDay && (!f.date || !date1904) {
		return record.Value{Kind: record.String, Text: formatClock(ms)}, true
	}
	switch day := ms / msPerDay; {
	case date1904:
		ms += days1904 * msPerDay
	case ms < 0:
		// Other programs write dates before 1900 like this.
	case day == 0, day == phantom:
		return record.Value{}, false
	case day < phantom:
		ms += msPerDay
	}
	at := time.UnixMilli(dayZero.UnixMilli() + ms).UTC()
	return f.dateValue(at), at.Year() >= 1 && at.Year() <= 9999
}

func (f format) dateValue(at time.Time) record.Value {
	if !f.clock && at.Equal(at.Truncate(24*time.Hour)) {
		return record.Value{Kind: record.Typed, Type: &dateType, Text: at.Format(time.DateOnly)}
	}
	return record.Value{Kind: record.Typed, Type: &timestampType, Text: at.Format(timestamp)}
}

func formatClock(ms int64) string {
	if ms < 0 {
		return "-" + formatClock(-ms)
	}
	return fmt.Sprintf("%02d", ms/time.Hour.Milliseconds()) + time.UnixMilli(ms).UTC().Format(":04:05.999")
}

// isoValue interprets a date that is stored as text, as strict workbooks do.
func (f format) isoValue(stored string) record.Value {
	for _, layout := range []string{timestamp, time.DateOnly} {
		if at, err := time.Parse(layout, stored); err == nil {
			return f.dateValue(at)
		}
	}
	return record.Value{Kind: record.Cell, Text: stored}
}
