package database

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ingest/internal/fault"
	"ingest/sources"
)

// Name is a table's name, without quotes. Schema is empty if none was given.
type Name struct{ Schema, Table string }

var namePart = regexp.MustCompile("^(?:\"((?:[^\"]|\"\")+)\"|`((?:[^`]|``)+)`|\\[((?:[^\\]]|\\]\\])+)\\]|([^.\"`\\[][^.]*))(\\.|$)")

// SplitName reads `table` or `schema.table`. A part may be in quotes, backquotes or brackets.
func SplitName(text string) (Name, error) {
	var name Name
	for rest, parts := text, 0; parts < 2; parts++ {
		match := namePart.FindStringSubmatch(rest)
		if match == nil {
			break
		}
		part := strings.ReplaceAll(match[1], `""`, `"`) + strings.ReplaceAll(match[2], "``", "`") +
			strings.ReplaceAll(match[3], "]]", "]") + match[4]
		name, rest = Name{name.Table, part}, rest[len(match[0]):]
		if match[5] == "" {
			return name, nil
		}
	}
	return Name{}, fmt.Errorf(`options.table: %q is not table or schema.table; put a name that has a dot in "double quotes"`, text)
}

// Quoted formats the name with a server's way of quoting.
func (n Name) Quoted(quote func(string) string) string {
	if n.Schema == "" {
		return quote(n.Table)
	}
	return quote(n.Schema) + "." + quote(n.Table)
}

// String formats the name so that SplitName reads it back.
func (n Name) String() string {
	return n.Quoted(func(part string) string {
		if strings.ContainsAny(part, ".\"`[") {
			return Quote(part)
		}
		return part
	})
}

// Quote quotes an identifier as standard SQL does.
func Quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Text quotes a string as standard SQL does.
func Text(value string) string { return "'" + strings.ReplaceAll(value, "'", "''") + "'" }

// IsNumber reports whether a value may go into SQL as it is.
func IsNumber(value string) bool { return plainNumber.MatchString(value) }

// NoTable is the error for a table that is not among those of its schema.
func NoTable(name Name, others []sources.Table) error {
	names := make([]string, len(others))
	for i, table := range others {
		names[i] = table.Name
	}
	return fmt.Errorf("table %s does not exist, was dropped, or is hidden from this user%s",
		name, fault.DidYouMean(name.Table, names))
}

var separators = regexp.MustCompile(`[ ,;{}()=\t\n]+`)

// Find returns the position of the column that a stream's setting names, as the
// database writes it or as the lake does.
func Find(columns []Column, setting, name string) (int, error) {
	names := Names(columns)
	if i := slices.Index(names, name); i >= 0 {
		return i, nil
	}
	for i, native := range names {
		if strings.EqualFold(native, name) || strings.EqualFold(separators.ReplaceAllString(strings.TrimSpace(native), "_"), name) {
			return i, nil
		}
	}
	return 0, fmt.Errorf("%s: the source has no column %q%s", setting, name, fault.DidYouMean(name, names))
}

// KeyPositions returns where the columns that identify a row are: cdc_keys if they are all
// columns of the source, else (the stream renames or computes them) the table's own key.
func KeyPositions(columns []Column, keys, primary []string) ([]int, error) {
	found, err := findAll(columns, keys)
	if (len(keys) == 0 || err != nil) && len(primary) > 0 {
		return findAll(columns, primary)
	}
	return found, err
}

func findAll(columns []Column, keys []string) (positions []int, err error) {
	positions = make([]int, len(keys))
	for i, name := range keys {
		if positions[i], err = Find(columns, "cdc_keys", name); err != nil {
			return nil, err
		}
	}
	return positions, nil
}
