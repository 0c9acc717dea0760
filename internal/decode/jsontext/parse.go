// Package jsontext reads and writes JSON without changing a digit.
package jsontext

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"ingest/internal/decode/record"
)

// SyntaxError says where a text stops being JSON.
type SyntaxError struct {
	Offset int
	Reason string
	// Cut is set if the text is right as far as it goes.
	Cut bool
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("%s at byte %d", e.Reason, e.Offset+1) }

// Parser turns text into values, which last until its next Reset and while the text does.
type Parser struct {
	// Nonstandard is set once the parser has taken something that is not strictly JSON: NaN, or a raw tab in a string.
	Nonstandard bool

	text string
	at   int
	// values counts those since Reset.
	values int
	// The members of all containers at one depth lie side by side, so none is allocated on its own.
	fields    [][]record.Field
	items     [][]record.Value
	unescaped []byte
}

// Reset starts on a text, which must be UTF-8.
func (p *Parser) Reset(text string) {
	p.text, p.at, p.values, p.unescaped = text, 0, 0, p.unescaped[:0]
	for depth := range p.fields {
		p.fields[depth], p.items[depth] = p.fields[depth][:0], p.items[depth][:0]
	}
}

// Next parses the next value of the text.
func (p *Parser) Next(into *record.Value) *SyntaxError { return p.value(into, 0) }

// Done reports whether only white space is left.
func (p *Parser) Done() bool { return p.peek() == 0 && p.at == len(p.text) }

// Parse reads a text that is one value.
func (p *Parser) Parse(text string) (value record.Value, err *SyntaxError) {
	p.Reset(text)
	if err = p.Next(&value); err == nil && !p.Done() {
		err = p.expected("nothing more")
	}
	return value, err
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

func (p *Parser) peek() byte {
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; c > ' ' || !isSpace(c) {
			return c
		}
	}
	return 0
}

func (p *Parser) take(c byte) bool {
	if p.peek() != c {
		return false
	}
	p.at++
	return true
}

func (p *Parser) expected(what string) *SyntaxError {
	rest := p.text[p.at:]
	if rest == "" {
		return &SyntaxError{len(p.text), "the JSON ends early", true}
	}
	found, _ := utf8.DecodeRuneInString(rest)
	cut := len(rest) < len("-Infinity") && !strings.ContainsAny(rest, " \r\n,:]}\"")
	return &SyntaxError{p.at, fmt.Sprintf("expected %s, found %q", what, found), cut}
}

var words = []record.Value{
	{Kind: record.Null, Text: "null"}, {Kind: record.Bool, Text: "true"}, {Kind: record.Bool, Text: "false"},
	{Kind: record.Number, Text: "NaN"}, {Kind: record.Number, Text: "Infinity"}, {Kind: record.Number, Text: "-Infinity"},
}

func (p *Parser) value(v *record.Value, depth int) (err *SyntaxError) {
	p.values++
	if p.values > record.MaxValues {
		return &SyntaxError{Offset: p.at, Reason: record.ErrTooLarge.Error()}
	}
	switch c := p.peek(); c {
	case '"':
		v.Kind = record.String
		v.Text, err = p.string()
		return err
	case '{', '[':
		if depth >= record.MaxDepth {
			return &SyntaxError{Offset: p.at, Reason: fmt.Sprintf("nested deeper than the limit of %d levels", record.MaxDepth)}
		}
		p.at++
		if depth == len(p.fields) {
			p.fields, p.items = append(p.fields, nil), append(p.items, nil)
		}
		if c == '{' {
			return p.object(v, depth)
		}
		return p.array(v, depth)
	}
	if end := record.NumberEnd(p.text, p.at); end > p.at {
		v.Kind, v.Text, p.at = record.Number, p.text[p.at:end], end
		return nil
	}
	for i := range words {
		if strings.HasPrefix(p.text[p.at:], words[i].Text) {
			*v = words[i]
			p.at += len(v.Text)
			p.Nonstandard = p.Nonstandard || v.Kind == record.Number
			return nil
		}
	}
	return p.expected("a value")
}

func (p *Parser) object(v *record.Value, depth int) (err *SyntaxError) {
	start := len(p.fields[depth])
	for more := p.peek() != '}'; more; more = p.take(',') {
		if p.peek() != '"' {
			return p.expected("a name in double quotes")
		}
		p.fields[depth] = append(p.fields[depth], record.Field{})
		field := &p.fields[depth][len(p.fields[depth])-1]
		if field.Name, err = p.string(); err != nil {
			return err
		}
		if !p.take(':') {
			return p.expected("a colon")
		}
		if err = p.value(&field.Value, depth+1); err != nil {
			return err
		}
	}
	if !p.take('}') {
		return p.expected("a comma or }")
	}
	v.Kind, v.Fields = record.Object, p.fields[depth][start:len(p.fields[depth]):len(p.fields[depth])]
	return nil
}

func (p *Parser) array(v *record.Value, depth int) *SyntaxError {
	start := len(p.items[depth])
	for more := p.peek() != ']'; more; more = p.take(',') {
		p.items[depth] = append(p.items[depth], record.Value{})
		if err := p.value(&p.items[depth][len(p.items[depth])-1], depth+1); err != nil {
			return err
		}
	}
	if !p.take(']') {
		return p.expected("a comma or ]")
	}
	v.Kind, v.Items = record.Array, p.items[depth][start:len(p.items[depth]):len(p.items[depth])]
	return nil
}

// Special returns the index of the first quote, backslash or control character from i on, or len(text).
func Special(text string, i int) int {
	for ; i+8 <= len(text); i += 8 {
		word := record.Word(text, i)
		// Flipping bit 1 puts the quote, 0x22, just above the control characters.
		if found := record.BytesBelow(word^2*record.Ones, 0x21) | record.BytesEqual(word, '\\'); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(text) && text[i] >= ' ' && text[i] != '"' && text[i] != '\\' {
		i++
	}
	return i
}

func (p *Parser) string() (string, *SyntaxError) {
	start, copied := p.at+1, len(p.unescaped)
	for from := start; ; from = p.at {
		p.at = Special(p.text, from)
		if p.at == len(p.text) {
			return "", p.expected("")
		}
		c := p.text[p.at]
		if c == '"' && from == start {
			p.at++
			return p.text[start : p.at-1], nil
		}
		p.unescaped = append(p.unescaped, p.text[from:p.at]...)
		switch c {
		case '"':
			p.at++
			return record.View(p.unescaped[copied:]), nil
		case '\\':
			r, size := Escape(p.text[p.at:])
			if size == 0 {
				cut := !strings.Contains(p.text[p.at:], `"`)
				return "", &SyntaxError{p.at, "an escape that stands for no character", cut}
			}
			p.unescaped, p.at = utf8.AppendRune(p.unescaped, r), p.at+size
		case '\n':
			return "", p.expected("a closing quote")
		default:
			p.unescaped, p.at, p.Nonstandard = append(p.unescaped, c), p.at+1, true
		}
	}
}

// Escape reads the escape that a text starts with. The size is 0 if it is wrong, as half a surrogate pair is.
func Escape(text string) (r rune, size int) {
	if len(text) < 2 {
		return 0, 0
	}
	if i := strings.IndexByte(`"\/bfnrt`, text[1]); i >= 0 {
		return rune("\"\\/\b\f\n\r\t"[i]), 2
	}
	r = codeUnit(text)
	if r < 0 {
		return 0, 0
	}
	if !utf16.IsSurrogate(r) {
		return r, 6
	}
	r = utf16.DecodeRune(r, codeUnit(text[6:]))
	if r == utf8.RuneError {
		return 0, 0
	}
	return r, 12
}

func codeUnit(text string) rune {
	if len(text) < 6 || text[:2] != `\u` {
		return -1
	}
	unit, err := strconv.ParseUint(text[2:6], 16, 16)
	if err != nil {
		return -1
	}
	return rune(unit)
}
