package httpapi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
	"ingest/internal/fault"
	"ingest/sources"
)

// landing gathers one read's pages on disk. The records of all its JSON pages go into one
// document, which has them at records_path for the decoder to find.
type landing struct {
	*source
	out   sources.Writer
	files []sources.File
	// doubtful holds the paths of files that should be JSON and are not strictly so. One may be only a message.
	doubtful map[string]bool

	file    *os.File
	buffer  *bufio.Writer
	records int64

	parser  jsontext.Parser
	dropped [][]string
}

func (s *source) newLanding(out sources.Writer) *landing {
	l := &landing{source: s, out: out, doubtful: map[string]bool{}}
	for _, path := range s.options.DropFields {
		l.dropped = append(l.dropped, strings.Split(path, "."))
	}
	return l
}

// item is a record, good until the next one.
type item struct {
	text []byte
	// value is null if the text cannot be parsed exactly; the decoder will quarantine it.
	value record.Value
	hash  uint64
}

// each checks and trims a page's records.
func (l *landing) each(p *page, take func(*item) error) error {
	var it item
	var trimmed []byte
	for _, raw := range p.records {
		it = item{text: raw}
		value, syntax := l.parser.Parse(record.View(raw))
		if syntax != nil || !utf8.Valid(raw) {
			it.hash = xxh3.Hash(raw)
		} else {
			if err := l.checkRequired(&value); err != nil {
				return err
			}
			for _, path := range l.dropped {
				drop(&value, path)
			}
			it.value, it.hash = value, hashOf(&value, 0)
			if len(l.dropped) > 0 {
				trimmed = jsontext.AppendValue(trimmed[:0], &value)
				it.text = trimmed
			}
		}
		if err := take(&it); err != nil {
			return err
		}
	}
	return nil
}

func (l *landing) checkRequired(v *record.Value) error {
	for _, name := range l.options.RequiredFields {
		if name != "" && member(v, name) == nil {
			hint := fault.DidYouMean(name, memberNames(v))
			return fmt.Errorf("a record lacks %q, one of options.required_fields; ask the API for it%s", name, hint)
		}
	}
	return nil
}

// member returns what is at a dotted path, or nil. Like columns, names ignore case.
func member(v *record.Value, path string) *record.Value {
	for i := range v.Fields {
		f := &v.Fields[i]
		if strings.EqualFold(f.Name, path) {
			return &f.Value
		}
		if n := len(f.Name); len(path) > n && path[n] == '.' && strings.EqualFold(f.Name, path[:n]) {
			if f.Value.Kind == record.Null {
				return &f.Value
			}
			return member(&f.Value, path[n+1:])
		}
	}
	return nil
}

func memberNames(v *record.Value) (names []string) {
	for _, f := range v.Fields {
		names = append(names, strings.Clone(f.Name))
	}
	return names
}

func drop(v *record.Value, path []string) {
	for i := range v.Items {
		drop(&v.Items[i], path)
	}
	anyDepth := path[0] == "**" && len(path) > 1
	if anyDepth {
		drop(v, path[1:])
	} else if len(path) == 1 {
		v.Fields = slices.DeleteFunc(v.Fields, func(f record.Field) bool { return f.Name == path[0] })
		return
	}
	for i := range v.Fields {
		if anyDepth {
			drop(&v.Fields[i].Value, path)
		} else if v.Fields[i].Name == path[0] {
			drop(&v.Fields[i].Value, path[1:])
		}
	}
}

// hashOf ignores the order of members, and those that are null, so that a new member repeats no record.
// Positions store it: it must not change.
func hashOf(v *record.Value, seed uint64) uint64 {
	hash := xxh3.HashStringSeed(v.Text, seed+uint64(v.Kind))
	for i := range v.Fields {
		if f := &v.Fields[i]; f.Value.Kind != record.Null {
			hash += hashOf(&f.Value, xxh3.HashStringSeed(f.Name, seed))
		}
	}
	for i := range v.Items {
		hash = hashOf(&v.Items[i], hash)
	}
	return xxh3.HashStringSeed("end", hash)
}

func (l *landing) steps() []string {
	return strings.FieldsFunc(jsontext.CleanEnvelope(l.options.RecordsPath), func(c rune) bool { return c == '.' })
}

// begin starts the document, unless it has been started.
func (l *landing) begin() error {
	if l.file != nil {
		return nil
	}
	folder, err := l.out.Scratch()
	if err != nil {
		return err
	}
	if l.file, err = os.CreateTemp(folder, "records-"); err != nil {
		return err
	}
	format := "json"
	if l.config.Format == "debezium" {
		format = ""
	}
	l.files = append(l.files, sources.File{Path: l.file.Name(), Format: format})
	var opening []byte
	for _, step := range l.steps() {
		opening = append(jsontext.AppendString(append(opening, '{'), step), ':')
	}
	l.buffer = bufio.NewWriterSize(l.file, 64<<10)
	_, err = l.buffer.Write(append(opening, "[\n"...))
	return err
}

func (l *landing) add(it *item) error {
	if err := l.begin(); err != nil {
		return err
	}
	l.records++
	if l.records > 1 {
		_, _ = l.buffer.WriteString(",\n") // the next write has the same error
	}
	_, err := l.buffer.Write(it.text)
	return err
}

func (l *landing) addFile(p *page) {
	l.files = append(l.files, sources.File{Path: p.path, Format: p.format})
	l.doubtful[p.path] = p.format != "" && isJSON(p.format) && p.size > 0 && !l.options.AllowEmpty
}

func (l *landing) discard() {
	if l.file != nil {
		_ = l.file.Close() // the batch's folder is removed with it
	}
}

// deliver hands everything over. If any of it is unreadable, the whole read fails.
func (l *landing) deliver(ctx context.Context, label func(*sources.File)) error {
	if l.file != nil {
		_, _ = l.buffer.WriteString("\n]" + strings.Repeat("}", len(l.steps())) + "\n") // Flush has the same error
		if err := l.buffer.Flush(); err != nil {
			return err
		}
	}
	if len(l.files) == 0 {
		return nil
	}
	for i := range l.files {
		label(&l.files[i])
	}
	results, err := l.out.Files(ctx, l.files)
	for i, result := range results {
		if result.Err == nil && result.Rows == 0 && l.doubtful[l.files[i].Path] {
			result.Err = errors.New("an answer should be JSON, and no record in it can be read; if it really is empty, set options.allow_empty")
		}
		err = errors.Join(err, result.Err)
	}
	return err
}
