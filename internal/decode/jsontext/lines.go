package jsontext

import (
	"strings"
	"unicode/utf8"

	"ingest/internal/decode/record"
)

// NotAnObject is why a value that is sound JSON is malformed as a record.
const NotAnObject = "it is not a JSON object"

// Lines reads one object a line.
type Lines struct {
	// Skip, if set, may take whole lines off the front of a text that ends in a line feed.
	// It returns how many bytes and lines it took, each line one record.
	Skip func(text string) (bytes, lines int)
	// Record and Malformed take the other lines. Their arguments last only for the call.
	Record    func(*record.Value) error
	Malformed func(raw string, line int64, reason string) error

	// Line counts the lines read, and Skipped those that Skip took.
	Line, Skipped int64
	// NeedsRewrite is set if an engine might read the lines in another way.
	NeedsRewrite bool
	// Wrapped is where the first record has the list that it is only the envelope of, if it is.
	Wrapped string

	parser  Parser
	records []record.Value
	begun   bool
}

// Read reads to the end of the window's file.
func (l *Lines) Read(w *record.Window) error {
	for {
		whole := strings.LastIndexByte(w.Text, '\n') + 1
		if err := l.block(w.Text[:whole]); err != nil {
			return err
		}
		w.Text = w.Text[whole:]
		if w.EOF {
			return l.last(w.Text)
		}
		if err := w.More(); err != nil {
			return err
		}
	}
}

func (l *Lines) block(text string) error {
	valid := utf8.ValidString(text)
	for text != "" {
		if valid && l.Skip != nil {
			bytes, lines := l.Skip(text)
			l.Line, l.Skipped = l.Line+int64(lines), l.Skipped+int64(lines)
			text = text[bytes:]
			if text == "" {
				break
			}
		}
		end := strings.IndexByte(text, '\n')
		if err := l.line(text[:end], valid); err != nil {
			return err
		}
		text = text[end+1:]
	}
	return nil
}

func (l *Lines) last(line string) error {
	if line == "" {
		return nil
	}
	// Only a line feed shows that a broken line was meant to end there.
	if _, err := l.parser.Parse(line); err != nil && err.Cut && strings.HasPrefix(strings.TrimSpace(line), "{") {
		return record.ErrUnended
	}
	return l.line(line, false)
}

func (l *Lines) line(line string, valid bool) error {
	l.Line++
	line = strings.TrimSuffix(line, "\r")
	if !valid && !utf8.ValidString(line) {
		l.NeedsRewrite = true
		return l.Malformed(line, l.Line, record.NotUTF8)
	}
	if reason := l.parse(line); l.parser.values > record.MaxValues {
		return record.ErrTooLarge
	} else if reason != "" {
		l.NeedsRewrite = true
		return l.Malformed(line, l.Line, reason)
	}
	isUnusual := len(l.records) > 1 || len(line) > record.LongestCleanLine || strings.Contains(line, "\r")
	l.NeedsRewrite = l.NeedsRewrite || l.parser.Nonstandard || isUnusual
	for i := range l.records {
		if !l.begun {
			l.begun, l.Wrapped = true, strings.Clone(Wrapped(&l.records[i]))
		}
		if err := l.Record(&l.records[i]); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lines) parse(line string) (problem string) {
	l.records = l.records[:0]
	if line != "" && line[0] != '{' {
		// Files joined end to end, or RFC 7464's record separator.
		trimmed := strings.TrimLeft(line, "\ufeff\x1e")
		line, l.NeedsRewrite = trimmed, l.NeedsRewrite || trimmed != line
	}
	for l.parser.Reset(line); !l.parser.Done(); {
		l.records = append(l.records, record.Value{})
		value := &l.records[len(l.records)-1]
		if err := l.parser.Next(value); err != nil {
			return err.Error()
		}
		if value.Kind != record.Object {
			return NotAnObject
		}
		l.NeedsRewrite = l.parser.take(',') || l.NeedsRewrite
	}
	return ""
}

// IsLines tells one object a line from documents that span lines, by a file's first bytes.
// Broken lines, even the first ones, do not hide that a file is made of lines.
func IsLines(head string, isAll bool) bool {
	head = strings.TrimLeft(head, " \t\r\n")
	first, rest, ended := strings.Cut(head, "\n")
	if strings.HasPrefix(first, "```") || strings.Contains(strings.TrimSpace(first), "\r") {
		return false
	}
	var p Parser
	p.Reset(first)
	err := p.Next(new(record.Value))
	switch {
	case strings.HasPrefix(first, "//") || strings.HasPrefix(first, "/*"):
		return hasObjectLine(rest) && !strings.Contains(head, "\n[")
	case strings.HasPrefix(first, "["):
		return err != nil && !err.Cut && hasObjectLine(rest)
	case !strings.HasPrefix(first, "{"):
		return true
	case err == nil:
		return ended || p.Done()
	case !ended || isAll && strings.TrimSpace(rest) == "":
		return true
	}
	p.Reset(head)
	err = p.Next(new(record.Value))
	return err != nil && !err.Cut && hasObjectLine(rest)
}

func hasObjectLine(text string) bool {
	var p Parser
	for line := range strings.Lines(text) {
		if line[0] != '{' {
			continue
		}
		if _, err := p.Parse(line); err == nil {
			return true
		}
	}
	return false
}
