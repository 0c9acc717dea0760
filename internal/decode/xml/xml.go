// Package xml reads the repeated elements of an XML document as records.
package xml

import (
	"bufio"
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/decode/unpack"
)

// Options are the stream's.
type Options struct {
	// RowTag is an element's name, or the end of its path such as orders/order. It is detected if empty.
	RowTag   string
	Encoding string
	// Usual is the row tag of the stream's earlier files. It decides the choice in a file that has it.
	Usual string
	// MaxUnpacked, unless zero, replaces the usual limit on what entities expand to.
	MaxUnpacked int64
}

// Document is what a survey of a whole file found. So a broken file gives no record, and an
// element has one shape in all the rows.
type Document struct {
	RowTag string

	encoding    unpack.Encoding
	maxUnpacked int64
	outline     *shape
	// rows are the shapes of the elements that are rows, and row covers them all.
	rows    []*shape
	row     *shape
	guessed bool
}

// Survey reads a file for its outline.
func Survey(ctx context.Context, file io.ReaderAt, size int64, options Options) (_ *Document, err error) {
	d := &Document{RowTag: options.RowTag, guessed: options.RowTag == "", maxUnpacked: options.MaxUnpacked}
	if d.encoding, err = encodingOf(file, size, options.Encoding); err != nil {
		return nil, err
	}
	if d.outline, err = survey(d.open(ctx, file, size)); err != nil {
		return nil, err
	}
	rows, err := chooseRows(d.outline, options)
	d.take(rows)
	return d, err
}

func (d *Document) take(rows []*shape) {
	if len(rows) > 0 {
		d.rows, d.row, d.RowTag = rows, mergeShapes(rows), rows[0].key.Local
	}
}

// Warnings says what may have been misjudged.
func (d *Document) Warnings() (warnings []string) {
	switch left := leftOut(d.outline, d.rows); {
	case len(left) > 0 && len(d.rows) == 0:
		warnings = append(warnings, fmt.Sprintf("it has no element <%s>, so no rows", d.RowTag))
	case len(left) > 0 && d.guessed:
		warnings = append(warnings, fmt.Sprintf("each <%s> was taken as a row, which leaves out %s; "+
			"set options.row_tag to confirm or change that", d.RowTag, strings.Join(left[:min(len(left), 5)], ", ")))
	}
	return warnings
}

// Read hands the rows of the file that was surveyed to sink.
func (d *Document) Read(ctx context.Context, file io.ReaderAt, size int64, sink record.Sink) error {
	if d.row == nil {
		return nil
	}
	r := reader{Document: d, tokens: d.open(ctx, file, size), sink: sink}
	return r.seek(d.outline)
}

var (
	declaration      = regexp.MustCompile(`^\s*<\?xml\s[^>]*\?>`)
	declaredEncoding = regexp.MustCompile(`^\s*<\?xml\s[^>]*encoding\s*=\s*["']([^"']+)`)
	internalEntity   = regexp.MustCompile(`<!ENTITY\s+([^\s%]+)\s+(?:"([^"<]*)"|'([^'<]*)')`)
)

const headBytes = 1024

// encodingOf returns the encoding that the byte order mark, the option or else the declaration names.
func encodingOf(file io.ReaderAt, size int64, name string) (unpack.Encoding, error) {
	head, err := io.ReadAll(io.NewSectionReader(file, 0, min(size, headBytes)))
	if err != nil {
		return unpack.Encoding{}, err
	}
	// A declaration that can be read as ASCII is not in UTF-16, whatever it says.
	if match := declaredEncoding.FindSubmatch(head); name == "" && match != nil && !bytes.HasPrefix(bytes.ToLower(match[1]), []byte("utf")) {
		name = string(match[1])
	}
	encoding, err := unpack.Of(string(head), name)
	if err != nil {
		return encoding, err
	}
	return encoding, encoding.Confirm(file, size)
}

// tokens are a document's elements and text.
type tokens struct{ *Scanner }

func (d *Document) open(ctx context.Context, file io.ReaderAt, size int64) tokens {
	// The declaration has done its work, and encoding/xml would refuse version 1.1.
	in := bufio.NewReader(d.encoding.Reader(file, size))
	head, _ := in.Peek(headBytes)
	declared := declaration.Find(head)
	lines := bytes.Repeat([]byte("\n"), bytes.Count(declared, []byte("\n")))
	_, _ = in.Discard(len(declared))
	scanner := NewScanner(ctx, io.MultiReader(bytes.NewReader(lines), in), unpack.NewBudget(size, d.maxUnpacked))
	scanner.Entity = maps.Clone(xml.HTMLEntity)
	return tokens{scanner}
}

// next returns a start, an end or text, or nil at the end of the document.
func (t tokens) next() (xml.Token, error) {
	for {
		token, err := t.Token()
		if errors.Is(err, io.EOF) {
			return nil, nil
		}
		if err != nil {
			return nil, explain(err)
		}
		switch token := token.(type) {
		case xml.StartElement, xml.EndElement, xml.CharData:
			return token, nil
		case xml.Directive:
			t.defineEntities(token)
		}
	}
}

// defineEntities takes the entities that are plain text. Using any other is then an error.
func (t tokens) defineEntities(doctype []byte) {
	for _, match := range internalEntity.FindAllSubmatch(doctype, -1) {
		var text string
		if xml.Unmarshal(fmt.Appendf(nil, "<e>%s%s</e>", match[2], match[3]), &text) == nil {
			t.Define(string(match[1]), text)
		}
	}
}

func explain(err error) error {
	syntax, isSyntax := errors.AsType[*xml.SyntaxError](err)
	switch {
	case !isSyntax:
		return err
	case strings.HasPrefix(syntax.Msg, "unexpected EOF"):
		return fmt.Errorf("the XML is truncated at line %d", syntax.Line)
	case strings.Contains(syntax.Msg, "entity"):
		return fmt.Errorf("line %d is not well-formed XML: %.80s; write & as &amp; (external and nested entities are not expanded)",
			syntax.Line, syntax.Msg)
	}
	return fmt.Errorf("line %d is not well-formed XML: %.200s", syntax.Line, syntax.Msg)
}
