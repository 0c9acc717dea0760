package metadata

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes.
type Size int64

var sizeUnits = map[string]float64{
	"": 1, "b": 1, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9, "t": 1e12, "tb": 1e12,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
}

var durationUnits = map[string]time.Duration{
	"ms": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "h": time.Hour, "hour": time.Hour,
	"d": 24 * time.Hour, "day": 24 * time.Hour, "w": 7 * 24 * time.Hour, "week": 7 * 24 * time.Hour,
}

var quantity = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*`)

// ParseSize reads 500MB, 2GiB or a bare number of bytes.
func ParseSize(text string) (Size, error) {
	if m := quantity.FindStringSubmatch(strings.ToLower(text)); m != nil && len(m[0]) == len(text) {
		number, _ := strconv.ParseFloat(m[1], 64)
		if unit, known := sizeUnits[m[2]]; known && number*unit < math.MaxInt64 {
			return Size(number * unit), nil
		}
	}
	return 0, fmt.Errorf("%q is not a size; write it like 500MB or 2GiB", text)
}

func (s Size) String() string {
	for _, unit := range []string{"TB", "GB", "MB", "kB"} {
		if bytes := sizeUnits[strings.ToLower(unit)]; float64(s) >= bytes {
			return strings.TrimSuffix(strconv.FormatFloat(float64(s)/bytes, 'f', 1, 64), ".0") + unit
		}
	}
	return strconv.FormatInt(int64(s), 10) + "B"
}

// ParseDuration reads 90s, 1h30m, 2d or "5 minutes". Only 0 needs no unit.
func ParseDuration(text string) (time.Duration, error) {
	var total float64
	for rest := strings.ToLower(text); text != "0"; {
		m := quantity.FindStringSubmatch(rest)
		if m == nil {
			return 0, notDuration(text)
		}
		unit, known := durationUnits[m[2]]
		if !known {
			unit, known = durationUnits[strings.TrimSuffix(m[2], "s")]
		}
		number, _ := strconv.ParseFloat(m[1], 64)
		total += number * float64(unit)
		if !known || total >= math.MaxInt64 {
			return 0, notDuration(text)
		}
		rest = rest[len(m[0]):]
		if rest == "" {
			break
		}
	}
	return time.Duration(total), nil
}

func notDuration(text string) error {
	return fmt.Errorf("%q is not a duration; write it like 30s, 5m, 1h30m or 2d", text)
}
