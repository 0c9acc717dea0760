// Package csvtext splits delimited text into rows of cells, and finds out how it is delimited.
package csvtext

import (
	"errors"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf8"

	"ingest/internal/decode/record"
)

// Dialect is how a file is written.
type Dialect struct {
	// Delimiter is empty for a file of one column.
	Delimiter string
	// Quote is 0 for none. Escape, unless 0, comes before a quote in place of a second quote.
	Quote, Escape byte
	// Padded is set if spaces after a delimiter belong to it.
	Padded bool
	// Comment starts a line that is no row.
	Comment string
	// Wary is set if no option states the quote, so that a pair of them around whole rows may be strays.
	Wary bool
}

// Standard is the dialect of RFC 4180.
var Standard = Dialect{Delimiter: ",", Quote: '"'}

// Reader reads rows. A cell is Null if it is empty and has no quotes, and a Cell otherwise.
type Reader struct {
	Dialect
	// NeedsRewrite is set if an engine might split the file in another way.
	NeedsRewrite bool
	// CRLF is set if the first line ends so.
	CRLF bool

	window    *record.Window
	row       Row
	line      int64
	width     int // of the last row
	lineEnd   string
	valid     bool
	unescaped []byte
	// What the sniffer weighs: quotes out of place, and delimiters with and without a space after them.
	strays, padded, tight int
}

// NewReader returns a reader of a window's file.
func NewReader(w *record.Window, dialect Dialect) *Reader {
	r := &Reader{Dialect: dialect, window: w}
	r.check()
	return r
}

func (r *Reader) check() {
	text := r.window.Text
	r.valid = utf8.ValidString(text[:strings.LastIndexAny(text, "\r\n")+1])
}

// Read hands each row to take, which must not keep it.
func (r *Reader) Read(take func(*Row) error) error {
	w := r.window
	for w.Text != "" || !w.EOF {
		end, state := r.split(w.Text)
		if (state == atEnd || state == inQuotes) && !w.EOF {
			err := w.More()
			r.check()
			if err == nil {
				continue
			}
			// A quote that runs on past the limit was never closed.
			if state != inQuotes || !errors.Is(err, record.ErrTooLarge) {
				return err
			}
		}
		if r.row.ExtraLines > 0 && r.Wary && state != inQuotes && state != unclosed && r.swallowsRows(w.Text[:end]) {
			r.row.Problem = `its quotes enclose what look like whole rows; set options.quote to none if they are text, or to " if they are quotes`
			if r.Delimiter == "\t" { // values hardly ever hold tabs, so these are rows
				state = unclosed
			}
		}
		if state == inQuotes || state == unclosed {
			end = strings.IndexAny(w.Text, "\r\n")
			if end < 0 {
				return map[bool]error{true: record.ErrTruncated, false: record.ErrTooLarge}[w.EOF]
			}
			r.row.Problem, r.row.ExtraLines, r.row.Cells = "a quote is not closed", 0, r.row.Cells[:0]
		}
		if err := r.finish(end, take); err != nil {
			return err
		}
	}
	return nil
}

// swallowsRows reports whether the first, the last and most lines of a record are each as wide as the row before it.
func (r *Reader) swallowsRows(raw string) bool {
	isFull := func(line string) bool { return strings.Count(line, r.Delimiter) == r.width-1 }
	if r.width < 2 || !isFull(firstLine(raw)) {
		return false
	}
	lines := strings.FieldsFunc(raw, func(c rune) bool { return c == '\n' || c == '\r' })
	count, last := len(lines), lines[len(lines)-1]
	// An address may have as many commas. But it has spaces after them, or its lines start otherwise than rows do.
	numbered := record.IsDigit(raw[0])
	isProse := !r.Padded && strings.Contains(raw, r.Delimiter+" ") || numbered != record.IsDigit(last[0]) || !numbered && count == 2
	return (r.Delimiter == "\t" || !isProse) && isFull(last) && 2*len(slices.DeleteFunc(lines, isFull)) < count
}

func (r *Reader) finish(end int, take func(*Row) error) error {
	row, rest := &r.row, r.window.Text[end:]
	lineEnd := rest[:min(len(rest), 1)]
	if strings.HasPrefix(rest, "\r\n") {
		lineEnd = "\r\n"
	}
	row.Raw, row.Unended, r.window.Text = r.window.Text[:end], rest == "", rest[len(lineEnd):]
	if r.line == 0 {
		r.lineEnd, r.CRLF = lineEnd, lineEnd == "\r\n"
	}
	if len(lineEnd) != len(r.lineEnd) && !row.Unended || lineEnd == "\r" || end > record.LongestCleanLine {
		r.NeedsRewrite = true
	}
	row.Number = r.line + 1
	r.line += 1 + row.ExtraLines
	if r.Comment != "" && strings.HasPrefix(row.Raw, r.Comment) {
		r.NeedsRewrite = true
		return nil
	}
	if (!r.valid || row.Unended) && !utf8.ValidString(row.Raw) {
		row.Problem = record.NotUTF8
	}
	if end > 0 && row.Problem == "" {
		r.width = len(row.Cells)
	}
	return take(row)
}

type splitState uint8

const (
	complete splitState = iota
	atEnd               // the text ends with the row, which may go on
	inQuotes            // the text ends within quotes
	unclosed            // a quote swallowed line breaks, and its end makes no sense
)

// split cuts the first row of a text into cells, and returns where its line break is.
func (r *Reader) split(text string) (end int, state splitState) {
	r.row.Cells, r.row.Problem, r.row.ExtraLines, r.unescaped = r.row.Cells[:0], "", 0, r.unescaped[:0]
	if r.Comment != "" && strings.HasPrefix(text, r.Comment) {
		end = strings.IndexAny(text, "\r\n")
		if end < 0 {
			end = len(text)
		}
		return end, r.stateAt(text, end)
	}
	for i := 0; ; {
		n := len(r.row.Cells)
		if n == cap(r.row.Cells) {
			r.row.Cells = append(r.row.Cells, record.Value{})
		}
		r.row.Cells = r.row.Cells[:n+1]
		cell := &r.row.Cells[n]
		if i < len(text) && text[i] == r.Quote && r.Quote != 0 {
			end, state = r.quoted(text, i, cell)
			if state != complete {
				return end, state
			}
		} else if end = r.plainEnd(text, i); end > i {
			cell.Kind, cell.Text = record.Cell, text[i:end]
		} else {
			cell.Kind, cell.Text = record.Null, ""
		}
		if end == len(text) || text[end] == '\n' || text[end] == '\r' {
			return end, r.stateAt(text, end)
		}
		i = end + len(r.Delimiter)
		if r.Padded {
			i = r.skipPadding(text, i)
		}
		if n > record.MaxColumns {
			end = strings.IndexAny(text[i:], "\r\n")
			if end < 0 {
				return len(text), atEnd
			}
			r.row.Problem = "it has more values than the limit on columns"
			return i + end, r.stateAt(text, i+end)
		}
	}
}

func (r *Reader) stateAt(text string, end int) splitState {
	if end == len(text) || end+1 == len(text) && text[end] == '\r' {
		return atEnd
	}
	return complete
}

func (r *Reader) skipPadding(text string, i int) int {
	end := i
	for end < len(text) && text[end] == ' ' {
		end++
	}
	switch {
	case end > i:
		r.padded++
	case i < len(text) && text[i] == r.Quote:
		r.padded-- // some writers pad all but quoted values
	case i < len(text) && !r.endsCell(text, i):
		r.tight++
	}
	return end
}

func (r *Reader) endsCell(text string, i int) bool {
	return text[i] == '\n' || text[i] == '\r' || r.Delimiter != "" && strings.HasPrefix(text[i:], r.Delimiter)
}

// plainEnd returns where a cell without quotes ends.
func (r *Reader) plainEnd(text string, i int) int {
	delimiter := byte('\n')
	if r.Delimiter != "" {
		delimiter = r.Delimiter[0]
	}
	for ; i < len(text); i++ {
		for i+8 <= len(text) {
			word := record.Word(text, i)
			if found := record.BytesEqual(word, delimiter) | record.BytesEqual(word, '"') | record.BytesBelow(word, '\r'+1); found != 0 {
				i += bits.TrailingZeros64(found) / 8
				break
			}
			i += 8
		}
		if i == len(text) {
			break
		}
		switch c := text[i]; {
		case c == delimiter && len(r.Delimiter) == 1, c == '\n', c == '\r', c == delimiter && r.endsCell(text, i):
			return i
		case c == '"' && r.Quote == '"':
			r.NeedsRewrite = true
			r.strays++
		case c == 0:
			r.NeedsRewrite = true
		}
	}
	return i
}

// quoted reads the cell whose opening quote is at start.
func (r *Reader) quoted(text string, start int, cell *record.Value) (end int, state splitState) {
	closing, escaped := r.closingQuote(text, start+1)
	if closing < 0 {
		return len(text), inQuotes
	}
	inner := text[start+1 : closing]
	breaks := lineBreaks(inner)
	for end = closing + 1; end < len(text) && (text[end] == ' ' || text[end] == '\t') && !r.endsCell(text, end); end++ {
		r.NeedsRewrite = true
	}
	cell.Kind, cell.Text = record.Cell, inner
	switch {
	case end < len(text) && !r.endsCell(text, end) && end+len(r.Delimiter) > len(text) && !r.window.EOF:
		return len(text), atEnd // perhaps half a delimiter
	case end < len(text) && !r.endsCell(text, end):
		r.NeedsRewrite = true
		r.strays++
		if breaks > 0 {
			return end, unclosed
		}
		// The quotes were part of the value, as in "Big" Joe.
		end = r.plainEnd(text, end)
		if r.Delimiter != "" && strings.Contains(inner, r.Delimiter) {
			r.row.Problem = "there is text after a closing quote"
		}
		cell.Text = text[start:end]
	case escaped:
		cell.Text = r.unescape(inner)
	}
	if breaks > 0 || strings.IndexByte(inner, 0) >= 0 {
		r.row.ExtraLines, r.NeedsRewrite = r.row.ExtraLines+breaks, true
	}
	return end, complete
}

func lineBreaks(text string) int64 {
	if strings.IndexByte(text, '\n') < 0 && strings.IndexByte(text, '\r') < 0 {
		return 0
	}
	return int64(strings.Count(text, "\n") + strings.Count(text, "\r") - strings.Count(text, "\r\n"))
}

func (r *Reader) closingQuote(text string, i int) (at int, escaped bool) {
	for from := i; ; escaped = true {
		next := strings.IndexByte(text[i:], r.Quote)
		if next < 0 {
			return -1, false
		}
		i += next
		before := i
		for r.Escape != 0 && before > from && text[before-1] == r.Escape {
			before--
		}
		switch {
		case (i-before)%2 == 1:
			i++
		case i+1 < len(text) && text[i+1] == r.Quote:
			i += 2
		default:
			return i, escaped || r.Escape != 0
		}
	}
}

func (r *Reader) unescape(inner string) string {
	start := len(r.unescaped)
	for i := 0; i < len(inner); i++ {
		c := inner[i]
		if c == r.Quote || c == r.Escape && c != 0 && i+1 < len(inner) && (inner[i+1] == r.Quote || inner[i+1] == c) {
			i = min(i+1, len(inner)-1)
		}
		r.unescaped = append(r.unescaped, inner[i])
	}
	return record.View(r.unescaped[start:])
}
