package csvtext

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
)

// sampleRows is how many rows with a value are seen before the header is chosen.
const sampleRows = 40

const fence = "```" // around text copied from Markdown

// Row is a row of cells.
type Row struct {
	// Number is the row's first line, from 1, and ExtraLines counts the line breaks within it.
	Number, ExtraLines int64
	Cells              []record.Value
	// Raw is the row's text, if it has any.
	Raw string
	// Problem, if set, says why the row cannot be split into cells.
	Problem string
	// Unended is set if the file ends without a line break after the row.
	Unended bool
}

// Clone returns a copy that does not share the reader's memory.
func (r *Row) Clone() Row {
	out := *r
	out.Raw, out.Cells = strings.Clone(r.Raw), slices.Clone(r.Cells)
	rest := out.Raw
	for i := range out.Cells {
		text := &out.Cells[i].Text
		if at := strings.Index(rest, *text); at >= 0 { // most cells need no copy of their own
			*text, rest = rest[at:at+len(*text)], rest[at+len(*text):]
		} else {
			*text, rest = strings.Clone(*text), ""
		}
	}
	return out
}

// IsBlank reports whether no cell has a value.
func (r *Row) IsBlank() bool {
	for i := range r.Cells {
		if !isEmpty(&r.Cells[i]) {
			return false
		}
	}
	return r.Problem == ""
}

// Settings are the options about a table's layout.
type Settings struct {
	Locale *record.Locale
	// Header says whether a row names the columns. If nil, that is detected.
	Header *bool
	// Skip is how many lines come before the table. With StartsAtTop, no more are looked for.
	Skip        int64
	StartsAtTop bool
	// Names replace the header's.
	Names []string
	// Known reports whether a text names a column that the table has. It is nil if there is no table yet.
	Known func(name string) bool
	// Sheet is set if rows end with their last value, so that no row is too short or too long.
	Sheet bool
	// KeepFooter makes totals and closing remarks data.
	KeepFooter bool
}

// Width returns how many columns the header of some rows names.
func (s *Settings) Width(rows []Row) int {
	if len(rows) == 0 {
		return 0
	}
	return len(rows[s.detect(rows).start].Cells)
}

// Table takes rows, and hands on those that are data.
type Table struct {
	Settings
	// Data takes a row of no more cells than there are Keys.
	Data      func(cells []record.Value) error
	Malformed func(raw string, line int64, reason string) error
	Findings  *infer.Findings

	// Keys names the columns. One that the header leaves empty is Unnamed, and is called after its position.
	Keys    []string
	Unnamed []bool
	// HasHeader is set if a row named the columns.
	HasHeader bool
	// NeedsRewrite is set unless the file is a header in its first line, or none, and then only full rows.
	NeedsRewrite bool

	sample     []Row
	started    bool
	firstLine  int64
	fenced     bool
	anyUnnamed bool
	named      int // columns up to the last one with a name
	short      int64
	firstShort int64
	sampled    int // bytes
	// footer has the rows that are no data if they turn out to be the last.
	footer []Row
	// wideLabels is the last row that could be the header of a wider table.
	wideLabels Row
	// nextLine follows the last row of data, and wordsFirst is set once one starts with anything but a digit.
	nextLine   int64
	wordsFirst bool
	// gapped is set once blank lines part two rows of data.
	gapped bool
}

// Add takes the next row.
func (t *Table) Add(row *Row) error {
	switch {
	case row.Number <= t.Skip, row.IsBlank() && !t.isEmptyText(row):
		t.NeedsRewrite = true
		return nil
	case t.started:
		return t.data(row)
	}
	for i := range row.Cells {
		t.sampled += len(row.Cells[i].Text)
	}
	t.sample = append(slices.Grow(t.sample, sampleRows-len(t.sample)), row.Clone())
	if len(t.sample) < sampleRows && t.sampled < record.MaxBytes/4 {
		return nil
	}
	return t.start()
}

// isEmptyText tells the value "" in a table of one column from a blank line.
func (t *Table) isEmptyText(row *Row) bool {
	return row.Raw == `""` && (len(t.Keys) == 1 || !t.started && len(t.sample) > 0 && len(t.sample[0].Cells) == 1)
}

// End is called after the last row.
func (t *Table) End() error {
	if !t.started && len(t.sample) > 0 {
		if err := t.start(); err != nil {
			return err
		}
	}
	if t.short > 0 {
		t.Findings.Warn("%d short row(s), the first on line %d, had fewer values than the header and were padded with NULL",
			t.short, t.firstShort)
	}
	for i := range t.footer {
		if err := t.rejectFooter(&t.footer[i]); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) start() error {
	rows := t.sample
	t.started, t.sample = true, nil
	if len(t.Names) > 0 && t.Header == nil {
		named := strings.EqualFold(firstText(&rows[0]), t.Names[0]) || t.headsTypes(rows)
		t.Header = &named
	}
	found := t.detect(rows)
	first := &rows[found.start]
	if first.Problem != "" && found.hasHeader {
		return fmt.Errorf("its header on line %d cannot be read: %s", first.Number, first.Problem)
	}
	if err := t.accept(rows, found); err != nil {
		return err
	}
	if err := t.name(first, found.hasHeader); err != nil {
		return err
	}
	rows = rows[found.start:]
	if found.hasHeader {
		rows = rows[1:]
	}
	if found.hasHeader && t.isUnits(rows) {
		rows[0].Problem = "it looks like the columns' units, not data"
	}
	for i := range rows {
		if err := t.data(&rows[i]); err != nil {
			return err
		}
	}
	return nil
}

func rivalHeaders(line, rival int64) error {
	return record.Doubt{Option: "header_row", Likely: strconv.FormatInt(rival, 10), Message: fmt.Sprintf(
		"line %d and line %d could each be the header; set options.header_row to the one that names the columns", line, rival)}
}

// accept notes what was detected, or refuses a layout that is in doubt.
func (t *Table) accept(rows []Row, found layout) error {
	first := &rows[found.start]
	t.HasHeader, t.fenced, t.firstLine = found.hasHeader, strings.HasPrefix(rows[0].Raw, fence), first.Number
	t.NeedsRewrite = t.NeedsRewrite || first.Number > 1
	if found.start > 0 {
		t.Findings.Guess("skip_rows", strconv.FormatInt(first.Number-1, 10))
	}
	isForeign := t.Known != nil && t.Header == nil && t.countKnown(first) == 0 && (found.hasHeader || !t.Known("column_1"))
	switch {
	case found.rival > 0:
		return rivalHeaders(first.Number, rows[found.rival].Number)
	case isForeign && !t.headsTypes(rows[found.start:]):
		return fmt.Errorf("line %d names none of the table's columns; set options.column_names if it is data, "+
			"options.header_row if it is a title, or options.header to true if it is the header", first.Number)
	case isForeign:
		t.Findings.Warn("the header on line %d names none of the table's columns", first.Number)
	case !found.hasHeader && t.Header == nil:
		t.Findings.Guess("header", "false")
		t.Findings.Warn("line %d looks like data, not a header, so the columns are column_1, column_2 and so on; "+
			"set options.header, or options.column_names", first.Number)
	}
	if slices.ContainsFunc(rows[:found.start], func(row Row) bool { return row.filled() > 1 && !isRemark(&row) }) {
		t.Findings.Warn("the lines above line %d were skipped as titles; options.skip_rows confirms or changes that", first.Number)
	}
	return nil
}

func (t *Table) name(first *Row, isHeader bool) error {
	switch {
	case len(t.Names) > 0:
		for _, name := range t.Names {
			t.addColumn(name)
		}
		t.NeedsRewrite = t.NeedsRewrite || len(first.Cells) != len(t.Names)
	case isHeader:
		for i := range first.Cells {
			t.addColumn(first.Cells[i].Text)
		}
	default:
		for range first.Cells {
			t.addColumn("")
		}
		t.named = len(t.Keys)
	}
	if len(t.Keys) > record.MaxColumns {
		return errors.New("it has more columns than the limit of " + strconv.Itoa(record.MaxColumns))
	}
	return nil
}

func (t *Table) addColumn(name string) {
	isUnnamed := strings.TrimSpace(name) == ""
	t.Unnamed = append(t.Unnamed, isUnnamed)
	if isUnnamed {
		name, t.anyUnnamed = "column_"+strconv.Itoa(len(t.Keys)+1), true
	} else {
		t.named = len(t.Keys) + 1
	}
	t.Keys = append(t.Keys, name)
}

func (t *Table) data(row *Row) error {
	if row.Problem != "" || len(row.Cells) != len(t.Keys) || t.fenced {
		t.NeedsRewrite = true
		if done, err := t.irregular(row); done || err != nil {
			return err
		}
	}
	switch {
	case len(row.Cells) > 1 && row.Cells[0].Kind == record.Cell && t.repeatsHeader(row.Cells[:min(len(row.Cells), len(t.Keys))]):
		return t.reject(row, "it repeats the header")
	case t.isFooter(row) && len(t.footer) < sampleRows:
		t.footer = append(t.footer, row.Clone())
		return nil
	}
	for i := range t.footer { // data follows, so they are subtotals, or rows of a company called Total
		held, take := &t.footer[i], t.emit
		word, _, _ := strings.Cut(strings.ToLower(firstText(held)), " ")
		if isTotal(word) && (!t.wordsFirst || held.filled() < t.named || word == "subtotal") {
			take = t.rejectFooter
		}
		if err := take(held); err != nil {
			return err
		}
	}
	t.footer = t.footer[:0]
	return t.emit(row)
}

func (t *Table) reject(row *Row, reason string) error {
	t.NeedsRewrite = true
	return t.Malformed(rawText(row), row.Number, reason)
}

func (t *Table) rejectFooter(row *Row) error {
	return t.reject(row, "it looks like a total or a closing remark; if it is data, set options.keep_footer")
}

func (t *Table) emit(row *Row) error {
	cells := row.Cells[:min(len(row.Cells), len(t.Keys))]
	if len(cells) < t.named && !t.Sheet {
		t.short++
		if t.short == 1 {
			t.firstShort = row.Number
		}
	}
	t.gapped, t.nextLine = t.gapped || t.followsGap(row), row.Number+row.ExtraLines+1
	t.wordsFirst = t.wordsFirst || cells[0].Text != "" && !record.IsDigit(cells[0].Text[0])
	for i := 0; t.anyUnnamed && t.HasHeader && i < len(cells); i++ {
		if t.Unnamed[i] && cells[i].Kind != record.Null && isEmpty(&cells[i]) {
			cells[i].Kind, t.NeedsRewrite = record.Null, true
		}
	}
	return t.Data(cells)
}

// irregular deals with a row that is not a full one, and reports whether that is the end of it.
func (t *Table) irregular(row *Row) (done bool, err error) {
	switch extra := (Row{Cells: row.Cells[min(len(row.Cells), len(t.Keys)):]}); {
	case row.Problem != "":
		return true, t.reject(row, row.Problem)
	case t.fenced && row.Raw == fence, row.Raw == "\x1a": // the end-of-file mark of DOS
		return true, nil
	case t.Sheet:
		for len(t.Keys) < len(row.Cells) {
			t.addColumn("")
		}
	case !extra.IsBlank():
		if !t.StartsAtTop && t.wordsFirst && t.isLabels(row) {
			t.wideLabels = row.Clone()
		} else if len(t.wideLabels.Cells) == len(row.Cells) && row.follows(&t.wideLabels) { // the titles were more than the sample
			return true, rivalHeaders(t.firstLine, t.wideLabels.Number)
		}
		return true, t.reject(row, fmt.Sprintf("it has %d values, but there are %d columns", len(row.Cells), len(t.Keys)))
	case len(row.Cells) < t.named && row.Unended && !t.isFooter(row):
		return true, record.ErrUnended
	}
	return false, nil
}

func (t *Table) followsGap(row *Row) bool { return t.nextLine > 0 && row.Number > t.nextLine }

// isFooter reports whether a row below data starts with Total, or is a remark such as "(2 rows)". A remark, unlike the start
// of a row that was cut off, has words where every row has a number or a date, or is the first to stand below a blank line.
func (t *Table) isFooter(row *Row) bool {
	if t.nextLine == 0 || t.named < 2 || t.KeepFooter {
		return false
	}
	if start := row.Cells[0].Text; start != "" && record.IsDigit(start[0]) && !t.followsGap(row) {
		return false
	}
	text := firstText(row)
	if isTotal(text) {
		return row.filled() == 1 || strings.ContainsAny(rawText(row), "0123456789")
	}
	isApart := !t.gapped && t.followsGap(row) || !t.wordsFirst && text != "" && !record.IsDigit(text[0])
	if !isApart {
		return false
	}
	first, _, hasWords := strings.Cut(text, " ")
	return hasWords && (row.filled() == 1 || isTotal(first))
}

// repeatsHeader finds where files were joined end to end.
func (t *Table) repeatsHeader(cells []record.Value) bool {
	for i := range cells {
		text := cells[i].Text
		if marked, ok := strings.CutPrefix(text, "\ufeff"); ok {
			text = strings.Trim(marked, `"`) // the byte order mark hid the quotes
		}
		if t.Unnamed[i] && text != "" || !t.Unnamed[i] && text != t.Keys[i] {
			return false
		}
	}
	return t.HasHeader && len(cells) >= t.named
}

func rawText(row *Row) string {
	if row.Raw != "" {
		return row.Raw
	}
	texts := make([]string, len(row.Cells))
	for i := range row.Cells {
		texts[i] = row.Cells[i].Text
	}
	return strings.Join(texts, "\t")
}

var totalWords = []string{"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "gesamtsumme", "totaal", "totale"}

func isTotal(text string) bool {
	// This is asked of every row, and the first letter rules most out.
	if text == "" || text[0]|0x20 != 't' && text[0]|0x20 != 's' && text[0]|0x20 != 'g' {
		return false
	}
	text = strings.TrimRight(text, ": ")
	return slices.ContainsFunc(totalWords, func(word string) bool { return len(word) == len(text) && strings.EqualFold(word, text) })
}
