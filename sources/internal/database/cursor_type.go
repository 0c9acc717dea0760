package database

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// unorderedKinds are the servers' names for types whose values have no order, or one unlike that of their arrival.
var unorderedKinds = []string{
	"uuid", "guid", "uniqueidentifier", "bool", "boolean", "json", "jsonb", "xml", "enum", "set", "sql_variant", "hierarchyid",
	"ntext", "image", "vector", "time", "time without time zone", "time with time zone", "geometry", "geography",
	"point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geometrycollection", "geomcollection",
}

// IsUnordered reports whether a type, by a server's name for it, is of no use as a cursor.
func IsUnordered(kind string) bool { return slices.Contains(unorderedKinds, kind) }

// randomUUID is version 4, which a column of text may hold as well.
var randomUUID = regexp.MustCompile(`(?i)^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`)

// UnorderedCursor refuses a cursor that holds some kind of value.
func UnorderedCursor(cursor Column, kind string) error {
	return fmt.Errorf("options.cursor: %s holds %s values, which do not grow as rows arrive, so rows would be missed; "+
		"name a column such as a serial id or updated_at, or leave out options.cursor and read whole snapshots or the database's changes. "+
		"If they do grow, cast the column to text or a number in options.query", cursor.Name, kind)
}

// checkCursorType refuses a cursor by its type.
func checkCursorType(cursor Column) error {
	switch {
	case cursor.Type == "boolean" || strings.HasSuffix(cursor.Type, "[]"):
		return UnorderedCursor(cursor, cursor.Type)
	case IsUnordered(cursor.Native):
		return UnorderedCursor(cursor, cursor.Native)
	}
	return nil
}

var (
	// unsortedDate matches dates that do not start with the year, or whose parts have no fixed width, and 12-hour times.
	unsortedDate = regexp.MustCompile(`(?i)^\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})($|[ T,])|^\d{4}[-/.](\d[-/.]\d|\d\d[-/.]\d($|[ T]))|` +
		`^(\w{3,9},? )?(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-,. ]+\d|:\d\d ?[ap]m$`)
	numbered  = regexp.MustCompile(`^([\w #/-]*?)([1-9]\d*)(\.\d+)? *$`) // char(n) is padded
	zonedTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[ T][\d:.]+ ?(Z|[+-][\d:]+)$`)
)

// checkTextOrder refuses text that does not sort as it grows, going by its highest value.
func (r *cursorRead) checkTextOrder(ctx context.Context, highest string) error {
	switch {
	case r.cursor.Type != "varchar":
		return nil
	case randomUUID.MatchString(highest):
		return UnorderedCursor(r.cursor, "random UUID")
	case unsortedDate.MatchString(highest):
		return r.textOutOfOrder(fmt.Sprintf("dates such as %q do not sort by time", highest), "a time")
	}
	text := "concat(" + r.cursor.Select + ", '')" // the lake's text may be another type here
	if parts := zonedTime.FindStringSubmatch(highest); parts != nil {
		day, _ := time.Parse(time.DateOnly, parts[1])
		recent := r.compare(">=", day.AddDate(0, 0, -1).Format(time.DateOnly))
		other, err := r.findText(ctx, recent+" AND "+text+" NOT LIKE "+Text("%"+parts[2]), zonedTime.MatchString)
		if other != "" {
			err = r.textOutOfOrder(fmt.Sprintf("%q and %q have different offsets", other, highest), "a time")
		}
		return err
	}
	parts := numbered.FindStringSubmatch(highest)
	const longNumber = 9 // which is far from gaining a digit, unless it starts with 9
	if parts == nil || strings.HasSuffix(parts[1], "0") || len(parts[2]) >= longNumber && parts[2][0] != '9' {
		return nil
	}
	longer, err := r.findText(ctx, text+" LIKE "+Text(parts[1]+strings.Repeat("_", len(parts[2])+1)+"%"), func(value string) bool {
		other := numbered.FindStringSubmatch(value)
		return other != nil && other[1] == parts[1] && len(other[2]) > len(parts[2])
	})
	if longer != "" {
		err = r.textOutOfOrder(fmt.Sprintf("%q sorts before %q", longer, highest), "a number")
	}
	return err
}

// findText returns a cursor that passes a condition in SQL and then one in Go, or "".
func (r *cursorRead) findText(ctx context.Context, condition string, passes func(string) bool) (found string, err error) {
	err = r.server.Scan(ctx, r.selecting(r.cursor.Select, condition), []Column{r.cursor}, func(row Row) error {
		if passes(string(row[0])) {
			found = string(row[0])
			return errEnough
		}
		return nil
	})
	if found != "" {
		return found, nil
	}
	return "", err
}

func (r *cursorRead) textOutOfOrder(why, kind string) error {
	return fmt.Errorf("options.cursor: %s is text, in which %s, so rows would be missed; name another column, "+
		"or convert this one to %s in options.query. If the stream has rows already, then %s", r.cursor.Name, why, kind, Reread)
}
