package sqlite

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"ingest/sources/internal/database"
)

// undeclared is the type of a column until its values give it one.
const undeclared = "null"

// lakeType follows SQLite's rules of affinity, and then the names that people give to booleans and dates.
func lakeType(declared string) string {
	for _, rule := range [][2]string{
		{"INT", "bigint"}, {"CHAR", "varchar"}, {"CLOB", "varchar"}, {"TEXT", "varchar"}, {"BLOB", "blob"},
		{"REAL", "double"}, {"FLOA", "double"}, {"DOUBLE", "double"}, {"BOOL", "boolean"},
		{"DATETIME", "timestamp"}, {"TIMESTAMP", "timestamp"}, {"DATE", "date"},
		{"DEC", database.Measured}, {"NUM", database.Measured},
	} {
		if strings.Contains(strings.ToUpper(declared), rule[0]) {
			return rule[1]
		}
	}
	return undeclared
}

// kinds is a set of the kinds of value that a column has held.
type kinds uint8

const (
	integers kinds = 1 << iota
	hugeIntegers
	reals
	texts
	blobs
)

// values formats a result's values, and notes their kinds.
type values struct {
	columns []database.Column
	seen    []kinds
}

func newValues(columns []database.Column) *values {
	return &values{columns, make([]kinds, len(columns))}
}

func (v *values) format(text []byte, i int, value any) ([]byte, error) {
	switch value := value.(type) {
	case int64:
		v.seen[i] |= integers
		if value > 1<<53 || value < -1<<53 {
			v.seen[i] |= hugeIntegers
		}
		if v.columns[i].Type == "boolean" && (value == 0 || value == 1) {
			return strconv.AppendBool(text, value == 1), nil
		}
		return strconv.AppendInt(text, value, 10), nil
	case float64:
		v.seen[i] |= reals
		if v.columns[i].Type == database.Measured && !math.IsInf(value, 0) {
			return strconv.AppendFloat(text, value, 'f', -1, 64), nil
		}
		return database.AppendFloat(text, value, 64), nil
	case string:
		if !utf8.ValidString(value) {
			return v.format(text, i, []byte(value))
		}
		v.seen[i] |= texts
		if v.columns[i].Type == "blob" {
			return database.AppendBytes(text, []byte(value)), nil
		}
		return append(text, value...), nil
	case []byte:
		v.seen[i] |= blobs
		return database.AppendBytes(text, value), nil
	}
	return text, fmt.Errorf("column %s: unexpected value of type %T", v.columns[i].Name, value)
}

// chooseTypes types the columns that only their values can.
func (v *values) chooseTypes(warn func(string)) {
	for i, seen := range v.seen {
		column := &v.columns[i]
		countsTime := slices.Contains([]string{"date", "timestamp"}, column.Type) && seen != 0 && seen&(texts|blobs) == 0
		if column.Type == undeclared || countsTime { // no one can tell the unit of a time that is a number
			column.Type = seen.sqlType()
		}
		if column.Type == "varchar" && seen&blobs != 0 {
			warn(fmt.Sprintf(`the text column %s holds bytes that are not text; they are stored as \x and hex digits`, column.Name))
		}
	}
}

func (k kinds) sqlType() string {
	switch k {
	case 0:
		return undeclared
	case integers, integers | hugeIntegers:
		return "bigint"
	case reals, reals | integers:
		return "double"
	case blobs:
		return "blob"
	}
	return "varchar"
}
