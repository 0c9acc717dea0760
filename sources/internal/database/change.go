package database

import (
	"bytes"
	"slices"
	"strconv"
)

// Sequence orders changes: by their place in the server's log, then by their number there.
// Changes are numbered from 1. A copy of the table as of a place is number 0, so it comes
// after every change that it holds and before every other.
type Sequence struct {
	Place  uint64
	Number uint64
}

const placeDigits, numberDigits = 20, 12

// appendTo writes one number, which starts with the generation.
func (s Sequence) appendTo(line []byte, generation uint64) []byte {
	switch {
	case generation > 0:
		line = appendPadded(strconv.AppendUint(line, generation, 10), s.Place, placeDigits)
	case s.Place > 0:
		line = strconv.AppendUint(line, s.Place, 10)
	default:
		return strconv.AppendUint(line, s.Number, 10)
	}
	return appendPadded(line, s.Number, numberDigits)
}

func appendPadded(line []byte, number uint64, width int) []byte {
	var scratch [placeDigits]byte
	digits := strconv.AppendUint(scratch[:0], number, 10)
	return append(append(line, "00000000000000000000"[:max(width-len(digits), 0)]...), digits...)
}

// Next numbers one more change.
func (s *Sequence) Next() Sequence {
	s.Number++
	return *s
}

// KeyChanged reports whether two versions of a row differ at the key's positions.
func KeyChanged(keys []int, before, after Row) bool {
	return slices.ContainsFunc(keys, func(i int) bool {
		return (before[i] == nil) != (after[i] == nil) || !bytes.Equal(before[i], after[i])
	})
}

// Definition is a column as a catalog has it, as far as that decides the values of old rows.
type Definition struct {
	// ID tells a renamed column from a new one, if the server can.
	ID   int    `json:"id,omitempty"`
	Name string `json:"name"`
	Type string `json:"type"`
	// Filled is set if adding the column may have given the old rows a value.
	Filled bool `json:"-"`
}

// Altered names a column whose values in old rows changed without a logged change, because it
// was added with a default, renamed, replaced or converted. Only a new copy brings those values.
func Altered(copied, now []Definition) (name string, altered bool) {
	for _, column := range now {
		i := slices.IndexFunc(copied, func(old Definition) bool {
			return old.Name == column.Name || old.ID != 0 && old.ID == column.ID
		})
		if i < 0 && column.Filled ||
			i >= 0 && (copied[i].ID != column.ID || copied[i].Name != column.Name || copied[i].Type != column.Type) {
			return column.Name, true
		}
	}
	return "", false
}

// CopyingAgain is the warning for what Altered found.
func CopyingAgain(table Name, column string) string {
	return "the column " + column + " of " + table.String() +
		" was added with values, renamed or converted, which is not logged row by row; copying the table again"
}
