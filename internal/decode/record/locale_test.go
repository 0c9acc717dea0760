package record

import (
	"math/big"
	"strings"
	"testing"
	"time"

	"ingest/internal/engine/schema"
)

func TestSettingsAreChecked(t *testing.T) {
	for cause, settings := range map[string]LocaleSettings{
		"options.timezone":         {Timezone: "Local"},
		"options.thousands":        {Decimal: ",", Thousands: ","},
		"options.date_format":      {DateFormat: "%d/%m"},
		"options.timestamp_format": {TimestampFormat: "yyyy-MM-dd Q"},
	} {
		if _, err := NewLocale(settings); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%+v gave %v", settings, err)
		}
	}
}

func TestStatedFormats(t *testing.T) {
	const want = "2026-04-03T13:05:06Z"
	for pattern, text := range map[string]string{
		"%d/%m/%Y %H:%M:%S":            "3/4/2026 13:05:06",
		"%Y%m%d%H%M%S":                 "20260403130506",
		"%Y_%m_%d %T":                  "2026_04_03 13:05:06",
		"%b %d, %y %I:%M:%S %p":        "Apr 3, 26 1:05:06 PM",
		"yyyy-MM-dd'T'HH:mm:ss.SSSXXX": "2026-04-03T15:05:06.000+0200",
		"dd.MM.yyyy HH:mm:ss":          "03.04.2026 13:05:06",
	} {
		locale, err := NewLocale(LocaleSettings{TimestampFormat: pattern})
		if m, ok := locale.Stated(text); err != nil || !ok || inUTC(m).Format(time.RFC3339) != want {
			t.Errorf("%s read %s as %+v: %v", pattern, text, m, err)
		}
	}
}

// FuzzNumber checks a cell's digits against math/big.
func FuzzNumber(f *testing.F) {
	for _, seed := range []string{"0", "-1,234.50", "(1.5e-3)", "9223372036854775808", "1'000", "0.10000000000000001", "\u22121e2"} {
		f.Add(seed)
	}
	locale, _ := NewLocale(LocaleSettings{})
	f.Fuzz(func(t *testing.T, cell string) {
		number, ok := locale.Number(cell, '.')
		if !ok || IsNonFinite(number.Text) {
			return
		}
		if !IsNumber(number.Text) {
			t.Fatalf("%q became %q", cell, number.Text)
		}
		digits := Measure(number.Text)
		if digits.Whole+digits.Scale > 400 || len(number.Text) > 50 || digits.Whole+digits.Scale == 0 {
			return
		}
		want, _ := new(big.Rat).SetString(number.Text)
		got, _ := new(big.Rat).SetString(string(AppendPlain(nil, number.Text)))
		if isInt64 := want.IsInt() && want.Num().IsInt64(); got.Cmp(want) != 0 || digits.StorableIn(schema.Of(schema.Int64)) != isInt64 {
			t.Fatalf("%q: %v, %+v", cell, got, digits)
		}
	})
}

// FuzzDate checks that what package time reads is read alike, and that nothing read is an impossible day.
func FuzzDate(f *testing.F) {
	for _, seed := range []string{"2024-02-29T23:59:59.5+05:30", "3/4/2026 1:05 PM", "Thu, 01 Jan 2026 10:00:00 GMT", "April 4th, 2026"} {
		f.Add(seed)
	}
	locale, _ := NewLocale(LocaleSettings{})
	f.Fuzz(func(t *testing.T, cell string) {
		date, ok := locale.Date(cell)
		if !ok {
			return
		}
		if day := time.Date(date.Year, time.Month(date.Month), date.Day, 0, 0, 0, 0, time.UTC); day.Day() != date.Day {
			t.Fatalf("%q: %+v", cell, date)
		}
		if want, err := time.Parse(time.RFC3339Nano, cell); err == nil && !inUTC(date.Moment).Equal(want.Truncate(time.Microsecond)) {
			t.Fatalf("%q: %+v", cell, date)
		}
	})
}

func inUTC(m Moment) time.Time {
	instant, _ := m.Instant(time.UTC)
	return instant
}
