package record

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a zone means the same on a host that has no zone files
	"unicode/utf8"

	"ingest/internal/metadata"
)

// LocaleSettings are the options that say how values are written. Empty ones are detected.
type LocaleSettings struct {
	Decimal, Thousands          string
	DateFormat, TimestampFormat string
	Timezone                    string
	NullValues                  []string
}

// Locale says how a stream writes numbers, dates and NULL.
type Locale struct {
	// Mark is the decimal mark, or 0 if it is to be detected.
	Mark byte
	// Order is that of the stated formats, or 0 if it is to be detected.
	Order DateOrder
	Zone  *time.Location

	groups     []string
	formats    []format
	epochUnit  int64
	nullValues []string
}

// NewLocale checks settings. Each problem is a metadata.OptionError.
func NewLocale(s LocaleSettings) (*Locale, error) {
	l := &Locale{nullValues: s.NullValues}
	var problems []error
	check := func(name string, err error) {
		if err != nil {
			problems = append(problems, metadata.OptionError{Name: name, Message: err.Error()})
		}
	}
	check("thousands", l.setMarks(s.Decimal, s.Thousands))
	check("date_format", l.addFormat(s.DateFormat))
	l.epochUnit = epochNanos[s.TimestampFormat]
	if l.epochUnit == 0 {
		check("timestamp_format", l.addFormat(s.TimestampFormat))
	}
	check("timezone", l.setZone(s.Timezone))
	return l, errors.Join(problems...)
}

func (l *Locale) setMarks(decimal, thousands string) error {
	if decimal != "" {
		l.Mark = decimal[0]
	}
	switch {
	case thousands == "":
	case thousands == decimal:
		return errors.New("it cannot be the same as options.decimal")
	case thousands == "none":
		l.groups = []string{}
	case thousands == " " || thousands == "space":
		l.groups = []string{" ", "\u00a0", "\u202f", "\u2009"}
	case utf8.RuneCountInString(thousands) != 1 || IsDigit(thousands[0]):
		return fmt.Errorf("want one character, space or none, got %q", thousands)
	default:
		l.groups = []string{thousands}
		if decimal == "" {
			l.Mark = map[string]byte{",": '.', ".": ','}[thousands]
		}
	}
	return nil
}

func (l *Locale) addFormat(pattern string) error {
	if pattern == "" {
		return nil
	}
	f, err := parseFormat(pattern)
	l.formats = append(l.formats, f)
	if l.Order == 0 {
		l.Order = f.order
	}
	return err
}

func (l *Locale) setZone(name string) (err error) {
	var m Moment
	l.Zone = time.UTC
	if name == "" || name == "UTC" {
		return nil
	}
	if m.offset(name) {
		l.Zone = time.FixedZone(name, m.Offset)
		return nil
	}
	if l.Zone, err = time.LoadLocation(name); err != nil || name == "Local" {
		return fmt.Errorf("unknown time zone %q; use a name such as Europe/Berlin, or an offset such as +01:00", name)
	}
	return nil
}

// HasFormats reports whether a format for dates is stated.
func (l *Locale) HasFormats() bool { return len(l.formats) > 0 }

// HasNullValues reports whether the words for NULL are stated.
func (l *Locale) HasNullValues() bool { return len(l.nullValues) > 0 }

// IsNull reports whether a text is stated to mean NULL, in a column of any type.
func (l *Locale) IsNull(text string) bool {
	return len(l.nullValues) > 0 && slices.Contains(l.nullValues, strings.TrimSpace(text))
}

var nullWords = []string{"null", "na", "n/a", "#n/a", "n.a.", "<na>", `\n`, "none", "nil", "nat", "(null)", "-", "--", "\u2013", "\u2014"}

// IsNullWord reports whether a trimmed cell means NULL in a column that is not text.
func (l *Locale) IsNullWord(cell string) bool {
	return cell == "" || l.nullValues == nil && len(cell) <= 6 &&
		slices.ContainsFunc(nullWords, func(word string) bool { return strings.EqualFold(word, cell) })
}

// IsNaN reports whether a trimmed cell is NaN: itself in a column of floats, and NULL in other typed ones.
func IsNaN(cell string) bool { return len(cell) == 3 && strings.EqualFold(cell, "nan") }

// ParseBool reads true or false in any case.
func ParseBool(cell string) (value, ok bool) {
	value = strings.EqualFold(cell, "true")
	return value, value || strings.EqualFold(cell, "false")
}
