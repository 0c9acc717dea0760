package database

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"ingest/internal/engine/schema"
	"ingest/sources"
)

// batchBytes ends a batch of large changes before options.max_rows does.
const batchBytes = 256 << 20

// fileBytes is where another file starts, so that the engine can take a few at a time.
const fileBytes = 16 << 20

// Landing writes one batch's rows to disk as CSV, so that memory does not grow with the batch.
type Landing struct {
	out     sources.Writer
	maxRows int64
	// as is what all the files have in common.
	as    sources.File
	files []landed
	rows  int64
	bytes int64
	// measured has the digits of the Measured columns, by name.
	measured map[string]*digits

	isKeyed    bool
	generation uint64
	time       []byte
	restating  bool
	restates   []string
	net        *Net

	file      *os.File
	buffer    *bufio.Writer
	columns   []Column
	events    bool
	constants []sources.Constant
	digits    []*digits
	fileStart int64
	line      []byte
}

// landed is a file that has ended.
type landed struct {
	path      string
	columns   []Column
	events    bool
	constants []sources.Constant
}

func (s *source) newLanding(out sources.Writer) *Landing {
	return &Landing{
		out: out, maxRows: s.stream.Options.MaxRows, isKeyed: len(s.stream.Keys) > 0, measured: map[string]*digits{},
		as: sources.File{Name: s.name(), Format: "csv", Modified: time.Now()},
	}
}

// Rows counts what was landed.
func (l *Landing) Rows() int64 { return l.rows }

// IsEmpty reports whether the batch has neither a row nor a copy, which says something even if it has no rows.
func (l *Landing) IsEmpty() bool { return l.rows == 0 && !l.restating }

// Full reports whether the batch should end.
func (l *Landing) Full() bool { return !l.restating && (l.rows >= l.maxRows || l.bytes >= batchBytes) }

// Begin starts a file of plain rows. The columns' types are read when the batch ends.
func (l *Landing) Begin(columns []Column) error { return l.begin(columns, false) }

// BeginEvents makes sure that a file of change events with these columns is open.
func (l *Landing) BeginEvents(columns []Column) error {
	if l.file != nil && l.events && (len(columns) > 0 && len(l.columns) == len(columns) && &l.columns[0] == &columns[0] ||
		slices.Equal(l.columns, columns)) {
		return nil
	}
	return l.begin(columns, true)
}

func (l *Landing) begin(columns []Column, events bool) error {
	if err := l.end(); err != nil {
		return err
	}
	dir, err := l.out.Scratch()
	if err != nil {
		return err
	}
	if l.file, err = os.CreateTemp(dir, "rows-*.csv"); err != nil {
		return err
	}
	l.buffer, l.columns, l.events = bufio.NewWriterSize(l.file, 256<<10), columns, events
	l.fileStart, l.constants, l.digits = l.bytes, nil, make([]*digits, len(columns))
	for i, column := range columns {
		if column.Type == Measured {
			name := ownName(column.Name)
			l.digits[i] = cmp.Or(l.measured[name], &digits{})
			l.measured[name] = l.digits[i]
		}
	}
	return nil
}

// SetTime gives the events that follow the time of their commit.
func (l *Landing) SetTime(t time.Time) {
	l.time = t.UTC().AppendFormat(l.time[:0], "2006-01-02 15:04:05.000000+00")
}

var eventColumns = []sources.Column{
	{Name: schema.ChangeOp, Type: "varchar"},
	{Name: schema.ChangeSequence, Type: "decimal(38,0)"},
	{Name: schema.ChangeUnchanged, Type: "varchar[]"},
	{Name: schema.ChangeTime, Type: "timestamptz"},
}

// ownName keeps a table's own column from passing for one that describes a change.
func ownName(name string) string {
	if slices.ContainsFunc(eventColumns, func(c sources.Column) bool { return strings.EqualFold(c.Name, name) }) {
		return name + "_2"
	}
	return name
}

// Row lands a plain row.
func (l *Landing) Row(row Row) error {
	l.line = l.line[:0]
	return l.write(row)
}

// Event lands a change. Unchanged has the positions of the columns whose values it does not carry.
func (l *Landing) Event(op string, sequence Sequence, row Row, unchanged ...int) error {
	l.line = append(append(l.line[:0], op...), ',')
	l.line = append(sequence.appendTo(l.line, l.generation), ',')
	if len(unchanged) > 0 {
		listed := make([]string, len(unchanged))
		for n, i := range unchanged {
			listed[n] = ownName(l.columns[i].Name)
		}
		list, err := json.Marshal(listed)
		if err != nil {
			return err
		}
		l.line = appendField(l.line, list)
	}
	l.line = append(append(append(l.line, ','), l.time...), ',')
	return l.write(row)
}

// Truncate lands the removal of every row.
func (l *Landing) Truncate(sequence Sequence, columns []Column) error {
	if err := l.BeginEvents(columns); err != nil {
		return err
	}
	return l.Event(schema.OpTruncate, sequence, make(Row, len(columns)))
}

func (l *Landing) write(row Row) error {
	if len(row) != len(l.columns) {
		return fmt.Errorf("the server sent a row of %d values for %d columns", len(row), len(l.columns))
	}
	if l.bytes-l.fileStart >= fileBytes {
		constants := l.constants
		if err := l.begin(l.columns, l.events); err != nil {
			return err
		}
		l.constants = constants
	}
	line := l.line
	for i, value := range row {
		if i > 0 {
			line = append(line, ',')
		}
		if value == nil {
			continue
		}
		if l.digits[i] != nil {
			l.digits[i].measure(value)
		}
		line = appendField(line, value)
	}
	line = append(line, '\n')
	l.line = line
	l.rows++
	l.bytes += int64(len(l.line))
	_, err := l.buffer.Write(l.line)
	return err
}

var needsQuotes = [256]bool{',': true, '"': true, '\n': true, '\r': true}

func appendField(line, value []byte) []byte {
	// Quotes also keep outer spaces, and a leading byte order mark.
	plain := len(value) > 0 && value[0] > ' ' && value[0] != 0xEF && value[len(value)-1] > ' '
	for i := 0; plain && i < len(value); i++ {
		plain = !needsQuotes[value[i]]
	}
	if plain {
		return append(line, value...)
	}
	line = append(line, '"')
	for {
		before, after, found := bytes.Cut(value, []byte{'"'})
		line = append(append(line, before...), '"')
		if !found {
			return line
		}
		line, value = append(line, '"'), after
	}
}

func (l *Landing) end() error {
	if l.file == nil {
		return nil
	}
	l.files = append(l.files, landed{l.file.Name(), l.columns, l.events, l.constants})
	err := errors.Join(l.buffer.Flush(), l.file.Close())
	l.file = nil
	return err
}

// Discard forgets what was landed.
func (l *Landing) Discard() {
	if l.file != nil {
		_ = l.file.Close()
	}
	if l.net != nil && l.net.file != nil {
		_ = l.net.file.Close()
	}
	l.file, l.files, l.rows, l.bytes = nil, nil, 0, 0
	l.net, l.restating, l.restates = nil, false, nil
}

func (l *Landing) deliver(ctx context.Context) error {
	if err := l.end(); err != nil || len(l.files) == 0 {
		return err
	}
	files := make([]sources.File, len(l.files))
	for i, landed := range l.files {
		file := l.as
		file.Path, file.Constants = landed.path, landed.constants
		if landed.events {
			file.Columns = slices.Clone(eventColumns)
		} else {
			file.Restates = l.restates
		}
		for _, column := range landed.columns {
			declared := sources.Column{Name: ownName(column.Name), Type: column.Type}
			if declared.Type == Measured {
				declared.Type = l.measured[declared.Name].sqlType()
			}
			file.Columns = append(file.Columns, declared)
		}
		files[i] = file
	}
	results, err := l.out.Files(ctx, files)
	for _, result := range results {
		err = errors.Join(err, result.Err)
	}
	return err
}
