package xlsx

import (
	"bufio"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/decode/record"
)

// maxColumn is Excel's last, XFD.
const maxColumn = 16384

// sheetReader turns a sheet's XML into rows.
type sheetReader struct {
	book *workbook
	// merges has the merged ranges of one column's width, by their first row. open are those that the row is in.
	merges map[int][]merge
	open   []merge

	number int
	cells  []record.Value
	cell   cell
	// bytes counts the row's text, and problem says why it cannot be loaded.
	bytes   int
	problem string

	errorCells tally
}

// cell is the one being read.
type cell struct {
	column               int // from 1
	kind, style          string
	stored               []byte
	hasFormula, hasValue bool
}

type merge struct {
	column, lastRow int
	value           record.Value
}

// tally counts cells of some sort.
type tally struct {
	count int
	first string
}

func (t *tally) add(place string) {
	t.count++
	if t.count == 1 {
		t.first = place
	}
}

func (t *tally) String() string {
	if t.count == 1 {
		return "cell " + t.first + " has"
	}
	return fmt.Sprintf("cell %s and %d more have", t.first, t.count-1)
}

func (r *sheetReader) read(s *sheet, row RowFunc) error {
	return r.book.scan(s.part, func(open []string, token xml.Token) error {
		parent := open[len(open)-1]
		var err error
		switch token := token.(type) {
		case xml.StartElement:
			err = r.start(parent, token)
		case xml.CharData:
			if parent == "v" && r.cell.kind != "inlineStr" || inText(open) {
				r.cell.stored = append(r.cell.stored, token...)
			}
		case xml.EndElement:
			if parent == "sheetData" {
				return r.endRow(row)
			}
			if parent == "row" && token.Name.Local == "c" {
				err = r.endCell()
			}
		}
		if err != nil {
			return fmt.Errorf("cell %s of the sheet %q cannot be read: %w", r.place(), s.name, err)
		}
		return nil
	})
}

func (r *sheetReader) start(parent string, element xml.StartElement) (err error) {
	switch name, place := element.Name.Local, attribute(element, "r"); {
	case parent == "sheetData":
		r.number, r.cells, r.cell.column = r.number+1, r.cells[:0], 0
		r.bytes, r.problem = 0, ""
		if place != "" {
			r.number, err = strconv.Atoi(place)
		}
	case parent == "row" && name == "c":
		r.cell = cell{column: r.cell.column + 1, kind: attribute(element, "t"), style: attribute(element, "s"), stored: r.cell.stored[:0]}
		if place != "" {
			r.cell.column = columnOf(place)
		}
		if r.cell.column < 1 || r.cell.column > maxColumn {
			return fmt.Errorf("%.20q is no cell's name", place)
		}
	case parent == "c":
		r.cell.hasFormula, r.cell.hasValue = r.cell.hasFormula || name == "f", r.cell.hasValue || name != "f"
	}
	return err
}

func (r *sheetReader) endCell() error {
	value, err := r.value()
	if value.Kind == record.Null {
		return err
	}
	return r.set(r.cell.column, value)
}

// set counts a value each time that it is used, since many cells can share one long text.
func (r *sheetReader) set(column int, value record.Value) error {
	r.bytes += len(value.Text)
	if r.bytes > record.MaxBytes {
		return record.ErrTooLarge
	}
	for len(r.cells) < column {
		r.cells = append(r.cells, record.Value{})
	}
	r.cells[column-1] = value
	return r.book.budget.Spend(len(value.Text))
}

func (r *sheetReader) value() (record.Value, error) {
	c := &r.cell
	if len(c.stored) == 0 {
		if c.hasFormula && (c.kind != "str" || !c.hasValue) {
			r.problem = "the formula in " + r.place() + " was never calculated; open the workbook in a spreadsheet program and save it"
		}
		return record.Value{}, nil
	}
	switch c.kind {
	case "s":
		text, err := r.book.texts.get(c.stored)
		if text == "" {
			return record.Value{}, err
		}
		return record.Value{Kind: record.Cell, Text: text}, err
	case "b":
		stored := strings.TrimSpace(string(c.stored))
		return record.Value{Kind: record.Bool, Text: strconv.FormatBool(stored != "0" && !strings.EqualFold(stored, "false"))}, nil
	case "e":
		r.errorCells.add(r.place())
	case "d":
		return r.book.formatOf(c.style).isoValue(string(c.stored)), nil
	case "", "n":
		return r.book.formatOf(c.style).numberValue(strings.TrimSpace(string(c.stored)), r.book.date1904), nil
	}
	return record.Value{Kind: record.Cell, Text: unescape(string(c.stored))}, nil
}

// endRow gives a cell that is merged down a column to each row that it spans.
func (r *sheetReader) endRow(row RowFunc) error {
	if len(r.cells) == 0 && r.problem == "" {
		return nil
	}
	isEmpty := func(column int) bool { return column > len(r.cells) || r.cells[column-1].Kind == record.Null }
	r.open = slices.DeleteFunc(r.open, func(m merge) bool { return m.lastRow < r.number })
	for _, m := range r.open {
		if !isEmpty(m.column) {
			continue
		}
		if err := r.set(m.column, m.value); err != nil {
			return err
		}
	}
	for _, m := range r.merges[r.number] {
		if !isEmpty(m.column) && len(r.open) < maxColumn {
			m.value = r.cells[m.column-1]
			r.open = append(r.open, m)
		}
	}
	return row(r.number, r.cells, r.problem)
}

// columnOf returns 28 for AB7.
func columnOf(place string) int {
	column := 0
	for i := 0; i < len(place) && place[i] >= 'A' && column <= maxColumn; i++ {
		column = column*26 + int(place[i]&^('a'-'A')-'A'+1)
	}
	return column
}

func (r *sheetReader) place() string {
	letters := ""
	for column := r.cell.column; column > 0; column = (column - 1) / 26 {
		letters = string(rune('A'+(column-1)%26)) + letters
	}
	return letters + strconv.Itoa(r.number)
}

var mergedRange = regexp.MustCompile(`^(?:\w+:)?mergeCell\s[^>]*ref=["']([A-Z]{1,3})(\d+):([A-Z]{1,3})(\d+)`)

// mergedColumns finds the merged cells, which a sheet lists after its rows. Parsing the sheet
// twice would double the time, so this only looks at how each tag starts.
func (b *workbook) mergedColumns(s *sheet) (map[int][]merge, error) {
	content, err := b.open(s.part)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	merges := map[int][]merge{}
	in := bufio.NewReaderSize(content, 64<<10)
	for count := 0; count <= maxListed; {
		tag, err := in.ReadSlice('<')
		if errors.Is(err, io.EOF) {
			return merges, nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, corrupt(s.part, err)
		}
		if !bytes.Contains(tag, []byte("mergeCell")) {
			continue
		}
		if m := mergedRange.FindStringSubmatch(string(tag)); m != nil && m[1] == m[3] {
			first, _ := strconv.Atoi(m[2])
			last, _ := strconv.Atoi(m[4])
			merges[first] = append(merges[first], merge{column: columnOf(m[1]), lastRow: last})
			count++
		}
	}
	return nil, fmt.Errorf("the sheet %q has more than the limit of %d merged cells", s.name, maxListed)
}
