package jsontext

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/fault"
)

// Flatten writes the records of JSON documents one to a line: the items of arrays, other documents
// whole, or what lies under a dotted path. It checks only that brackets and quotes pair up, so that a
// record with a mistake inside becomes one malformed line. Comments and trailing commas are dropped.
func Flatten(w *record.Window, path string, out *bufio.Writer) error {
	f := flattener{w: w, out: out, line: 1}
	path = CleanEnvelope(path)
	for f.peek() != 0 && f.err == nil {
		if strings.HasPrefix(w.Text, "`") { // the fence around text copied from Markdown
			f.skipLine()
		} else if f.walk(path, 0); f.peek() == ',' {
			f.skip(1)
		}
	}
	if f.err == nil && !f.found && len(f.keys) > 0 {
		return fmt.Errorf("nothing is at options.records_path %q%s", path, fault.DidYouMean(f.missing, f.keys))
	}
	return f.err
}

type flattener struct {
	w      *record.Window
	out    *bufio.Writer
	line   int64
	err    error
	record []byte
	open   []byte

	found   bool
	keys    []string // of objects that lack the path, for the error
	missing string
}

func (f *flattener) fail(err error) {
	if f.err == nil {
		f.err = err
	}
	f.w.Text, f.w.EOF = "", true
}

func (f *flattener) unexpected(what string) {
	if f.w.Text == "" {
		f.fail(record.ErrTruncated)
	} else {
		f.fail(fmt.Errorf("it is not valid JSON: expected %s on line %d, found %q", what, f.line, f.w.Text[:1]))
	}
}

// need reports whether the window has some bytes, reading on if it must.
func (f *flattener) need(bytes int) bool { return len(f.w.Text) >= bytes || f.fill(bytes) }

func (f *flattener) fill(bytes int) bool {
	for len(f.w.Text) < bytes && !f.w.EOF {
		if err := f.w.More(); err != nil {
			f.fail(err)
		}
	}
	return len(f.w.Text) >= bytes
}

func (f *flattener) skip(bytes int) { f.w.Text = f.w.Text[bytes:] }

func (f *flattener) skipLine() {
	for f.need(1) && f.w.Text[0] != '\n' && f.w.Text[0] != '\r' {
		f.skip(1)
	}
}

func (f *flattener) skipBlockComment() {
	for f.skip(2); f.need(2) && f.w.Text[:2] != "*/"; f.skip(1) {
		if f.w.Text[0] == '\n' {
			f.line++
		}
	}
	if f.need(2) {
		f.skip(2)
	} else {
		f.fail(record.ErrTruncated)
	}
}

// peek returns the next byte that is not white space or in a comment, or 0 at the end.
func (f *flattener) peek() byte {
	for f.need(1) {
		switch c := f.w.Text[0]; {
		case isSpace(c):
			f.skip(1)
			if c == '\n' {
				f.line++
			}
		case c == '/' && f.need(2) && f.w.Text[1] == '/':
			f.skipLine()
		case c == '/' && f.need(2) && f.w.Text[1] == '*':
			f.skipBlockComment()
		case c == 0 || f.err != nil:
			f.unexpected("text")
		default:
			return c
		}
	}
	return 0
}

func (f *flattener) walk(path string, depth int) {
	switch c := f.peek(); {
	case depth > record.MaxDepth:
		f.fail(fmt.Errorf("it is nested deeper than the limit of %d levels", record.MaxDepth))
	case c == '[' && path == "":
		f.each(']', f.emit)
	case c == '[':
		f.each(']', func() { f.walk(path, depth+1) })
	case c == '{' && path != "":
		f.each('}', func() { f.member(path, depth) })
	case path == "" && (c != 'n' || depth == 0), depth == 0:
		f.emit()
	default:
		f.copyValue(false)
	}
}

func (f *flattener) each(closer byte, item func()) {
	for f.skip(1); f.peek() != closer && f.err == nil; {
		item()
		if f.peek() == ',' {
			f.skip(1)
		} else if f.peek() != closer {
			f.unexpected("a comma or " + string(closer))
		}
	}
	if f.err == nil {
		f.skip(1)
	}
}

func (f *flattener) member(path string, depth int) {
	f.copyValue(true)
	key, err := new(Parser).Parse(string(f.record))
	if f.peek() != ':' || err != nil || key.Kind != record.String {
		f.unexpected("a name and a colon")
		return
	}
	f.skip(1)
	if rest, ok := strings.CutPrefix(path+".", key.Text+"."); ok {
		f.found = f.found || rest == "" || f.peek() == 'n'
		f.walk(strings.TrimSuffix(rest, "."), depth+1)
		return
	}
	if len(f.keys) < 20 && !slices.Contains(f.keys, key.Text) {
		f.keys = append(f.keys, key.Text)
		f.missing, _, _ = strings.Cut(path, ".")
	}
	f.copyValue(false)
}

func (f *flattener) emit() {
	f.copyValue(true)
	if f.err != nil {
		return
	}
	if _, err := f.out.Write(append(f.record, '\n')); err != nil {
		f.fail(err)
	}
}

// ErrLongRecord is record.ErrTooLarge with the usual way out for JSON.
var ErrLongRecord = errors.New(record.ErrTooLarge.Error() + "; if the records lie inside it, set options.records_path")

// copyValue moves past one value, and leaves it in f.record if it is to be kept.
func (f *flattener) copyValue(keep bool) {
	f.record, f.open = f.record[:0], f.open[:0]
	for first := true; f.err == nil && (first || len(f.open) > 0); first = false {
		switch c := f.peek(); {
		case c == 0, first && strings.IndexByte("}],:", c) >= 0:
			f.unexpected("a value")
		case c == '"':
			f.copyString(keep)
		case c == '{' || c == '[':
			f.open = append(f.open, c+2) // in ASCII, each closing bracket is two past its opening one
			f.copyBytes(1)
		case c == '}' || c == ']':
			f.copyCloser(c)
		case c == ',' || c == ':':
			f.copyBytes(1)
		default:
			f.copyWord()
		}
		if len(f.record) > record.MaxBytes || len(f.open) > record.MaxBytes {
			f.fail(ErrLongRecord)
		} else if !keep {
			f.record = f.record[:0]
		}
	}
}

func (f *flattener) copyCloser(c byte) {
	if want := f.open[len(f.open)-1]; want != c {
		f.unexpected(string(want))
		return
	}
	f.open = f.open[:len(f.open)-1]
	if n := len(f.record); n > 1 && f.record[n-1] == ',' && !awaitsValue(f.record[n-2]) {
		f.record = f.record[:n-1]
	}
	f.copyBytes(1)
}

func awaitsValue(c byte) bool { return c == '{' || c == '[' || c == ',' || c == ':' }

func (f *flattener) copyBytes(n int) {
	f.record = append(f.record, f.w.Text[:n]...)
	f.skip(n)
}

var endsWord = [256]bool{
	',': true, ':': true, '{': true, '}': true, '[': true, ']': true, '"': true, '/': true,
	' ': true, '\n': true, '\r': true, '\t': true,
}

func (f *flattener) copyWord() {
	if n := len(f.record); n > 0 && !awaitsValue(f.record[n-1]) {
		f.record = append(f.record, ' ') // 1 2 must not become 12
	}
	for f.copyBytes(1); f.need(1) && !endsWord[f.w.Text[0]] && len(f.record) <= record.MaxBytes; {
		end := 1
		for end < len(f.w.Text) && !endsWord[f.w.Text[end]] {
			end++
		}
		f.copyBytes(end)
	}
}

func (f *flattener) copyString(keep bool) {
	for f.copyBytes(1); f.need(1) && len(f.record) <= record.MaxBytes; {
		f.copyBytes(Special(f.w.Text, 0))
		if !keep {
			f.record = f.record[:0]
		}
		if f.w.Text == "" {
			continue
		}
		switch c := f.w.Text[0]; {
		case c == '"':
			f.copyBytes(1)
			return
		case c == '\n':
			f.unexpected("a closing quote")
		case c == '\\' && f.need(2) && f.w.Text[1] != '\n':
			f.copyBytes(2)
		case f.err == nil:
			f.copyBytes(1)
		}
	}
	if len(f.record) <= record.MaxBytes {
		f.fail(record.ErrTruncated)
	}
}
