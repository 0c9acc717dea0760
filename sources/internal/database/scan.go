package database

import (
	"database/sql"
	"encoding/hex"
	"math"
	"strconv"
)

// Formatter appends the text of a value, not NULL, that a driver gave for the column at a position.
type Formatter func(text []byte, column int, value any) ([]byte, error)

// RowFormatter formats rows of a driver's values, reusing its memory.
type RowFormatter struct {
	Format  Formatter
	buffers [][]byte
	row     Row
}

// Row formats one row.
func (s *RowFormatter) Row(values []any) (row Row, err error) {
	for len(s.buffers) < len(values) {
		s.buffers = append(s.buffers, []byte{}) // not nil, which would make empty text NULL
	}
	s.row = s.row[:0]
	for i, value := range values {
		if value == nil {
			s.row = append(s.row, nil)
			continue
		}
		if s.buffers[i], err = s.Format(s.buffers[i][:0], i, value); err != nil {
			return nil, err
		}
		s.row = append(s.row, s.buffers[i])
	}
	return s.row, nil
}

// cell takes a driver's value as it is, without the copy that database/sql makes for *any.
type cell struct{ value *any }

func (c cell) Scan(value any) error {
	*c.value = value
	return nil
}

// ScanRows runs a query whose result has width columns, and formats each row.
func ScanRows(query func() (*sql.Rows, error), width int, format Formatter, each func(Row) error) error {
	rows, err := query()
	if err != nil {
		return err
	}
	defer rows.Close()
	values, cells := make([]any, width), make([]any, width)
	for i := range cells {
		cells[i] = cell{&values[i]}
	}
	formatter := RowFormatter{Format: format}
	for rows.Next() {
		if err := rows.Scan(cells...); err != nil {
			return err
		}
		row, err := formatter.Row(values)
		if err != nil {
			return err
		}
		if err := each(row); err != nil {
			return err
		}
	}
	return rows.Err()
}

// AppendBytes formats binary data.
func AppendBytes(text, value []byte) []byte { return hex.AppendEncode(append(text, `\x`...), value) }

// AppendFloat formats a float with the fewest digits that read back as it.
func AppendFloat(text []byte, value float64, bits int) []byte {
	switch {
	case math.IsInf(value, 1):
		return append(text, "Infinity"...)
	case math.IsInf(value, -1):
		return append(text, "-Infinity"...)
	}
	if size := math.Abs(value); size != 0 && (size < 1e-7 || size >= 1e21) {
		return strconv.AppendFloat(text, value, 'e', -1, bits)
	}
	return strconv.AppendFloat(text, value, 'f', -1, bits)
}
