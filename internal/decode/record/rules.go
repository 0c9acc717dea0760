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

// SpellingSettings are the options that say how values are spelled. Empty ones are detected.
type SpellingSettings struct {
	Decimal, Thousands          string
	DateFormat, TimestampFormat string
	Timezone                    string
	NullValues                  []string
}

// Spelling are checked Settings.
type Spelling struct {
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

// NewSpelling checks settings. Each problem is an option.Error.
func NewSpelling(s SpellingSettings) (*Spelling, error) {
	r := &Spelling{nullValues: s.NullValues}
	var problems []error
	check := func(name string, err error) {
		if err != nil {
			problems = append(problems, metadata.OptionError{Name: name, Message: err.Error()})
		}
	}
	check("thousands", r.setMarks(s.Decimal, s.Thousands))
	check("date_format", r.addFormat(s.DateFormat))
	r.epochUnit = epochNanos[s.TimestampFormat]
	if r.epochUnit == 0 {
		check("timestamp_format", r.addFormat(s.TimestampFormat))
	}
	check("timezone", r.setZone(s.Timezone))
	return r, errors.Join(problems...)
}

func (r *Spelling) setMarks(decimal, thousands string) error {
	if decimal != "" {
		r.Mark = decimal[0]
	}
	switch {
	case thousands == "":
	case thousands == decimal:
		return errors.New("it cannot be the same as options.decimal")
	case thousands == "none":
		r.groups = []string{}
	case thousands == " " || thousands == "space":
		r.groups = []string{" ", "\u00a0", "\u202f", "\u2009"}
	case utf8.RuneCountInString(thousands) != 1 || IsDigit(thousands[0]):
		return fmt.Errorf("want one character, space or none, got %q", thousands)
	default:
		r.groups = []string{thousands}
		if decimal == "" {
			r.Mark = map[string]byte{",": '.', ".": ','}[thousands]
		}
	}
	return nil
}

func (r *Spelling) addFormat(pattern string) error {
	if pattern == "" {
		return nil
	}
	f, err := parseFormat(pattern)
	r.formats = append(r.formats, f)
	if r.Order == 0 {
		r.Order = f.order
	}
	return err
}

func (r *Spelling) setZone(name string) (err error) {
	var m Moment
	r.Zone = time.UTC
	if name == "" || name == "UTC" {
		return nil
	}
	if m.offset(name) {
		r.Zone = time.FixedZone(name, m.Offset)
		return nil
	}
	if r.Zone, err = time.LoadLocation(name); err != nil || name == "Local" {
		return fmt.Errorf("unknown time zone %q; use a name such as Europe/Berlin, or an offset such as +01:00", name)
	}
	return nil
}

// HasFormats reports whether a format for dates is stated.
func (r *Spelling) HasFormats() bool { return len(r.formats) > 0 }

// HasNullValues reports whether the spellings of NULL are stated.
func (r *Spelling) HasNullValues() bool { return len(r.nullValues) > 0 }

// IsNull reports whether a text is stated to mean NULL, in a column of any type.
func (r *Spelling) IsNull(text string) bool {
	return len(r.nullValues) > 0 && slices.Contains(r.nullValues, strings.TrimSpace(text))
}

var nullWords = []string{"null", "na", "n/a", "#n/a", "n.a.", "<na>", `\n`, "none", "nil", "nat", "(null)", "-", "--", "\u2013", "\u2014"}

// IsNullWord reports whether a trimmed cell means NULL in a column that is not text.
func (r *Spelling) IsNullWord(cell string) bool {
	return cell == "" || r.nullValues == nil && len(cell) <= 6 &&
		slices.ContainsFunc(nullWords, func(word string) bool { return strings.EqualFold(word, cell) })
}

// IsNaN reports whether a trimmed cell is NaN: itself in a column of floats, and NULL in other typed ones.
func IsNaN(cell string) bool { return len(cell) == 3 && strings.EqualFold(cell, "nan") }

// ParseBool reads true or false in any case.
func ParseBool(cell string) (value, ok bool) {
	value = strings.EqualFold(cell, "true")
	return value, value || strings.EqualFold(cell, "false")
}
