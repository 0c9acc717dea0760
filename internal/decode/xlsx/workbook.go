package xlsx

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/zip"

	"ingest/internal/decode/record"
	"ingest/internal/decode/unpack"
	xmlscan "ingest/internal/decode/xml"
)

// compoundMagic starts an old .xls file, and a workbook with a password.
const compoundMagic = "\xd0\xcf\x11\xe0"

// maxListed bounds each list that is kept in memory: sheets, relationships, formats and merged cells.
const maxListed = 1 << 20

type workbook struct {
	ctx      context.Context
	budget   *unpack.Budget
	parts    map[string]*zip.File // by name in lower case
	sheets   []*sheet
	date1904 bool
	texts    texts
	// formats has the number format of each cell style.
	formats []format
}

type sheet struct {
	name, part string
	hidden     bool
}

func openWorkbook(ctx context.Context, file io.ReaderAt, size int64, options Options) (*workbook, error) {
	head, err := io.ReadAll(io.NewSectionReader(file, 0, min(size, int64(len(compoundMagic)))))
	if err != nil {
		return nil, err
	}
	if string(head) == compoundMagic {
		return nil, errors.New("it is an old .xls file, or has a password; save it as .xlsx without one")
	}
	archive, err := zip.NewReader(file, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, fmt.Errorf("it is truncated, or not an xlsx workbook: %w", err)
	}
	b := &workbook{ctx: ctx, parts: map[string]*zip.File{}, texts: texts{scratch: options.Scratch}}
	// The zip reader holds each part to the size that it declares.
	budget := unpack.NewBudget(size, options.MaxUnpacked)
	b.budget = budget
	for _, part := range archive.File {
		if err := budget.Allows(part.UncompressedSize64); err != nil {
			return nil, err
		}
		_ = budget.Spend(int(part.UncompressedSize64))
		b.parts[partKey(part.Name)] = part
	}
	if err := b.readOutline(); err != nil {
		b.texts.close()
		return nil, err
	}
	return b, nil
}

func partKey(name string) string {
	return strings.ToLower(strings.TrimPrefix(strings.ReplaceAll(name, `\`, "/"), "/"))
}

// relationships are the parts that one part refers to.
type relationships struct{ byID, byType map[string]string }

func (b *workbook) relationshipsOf(part string) (relationships, error) {
	folder, name := path.Split(part)
	found := relationships{map[string]string{}, map[string]string{}}
	list := folder + "_rels/" + name + ".rels"
	if b.parts[partKey(list)] == nil {
		return found, nil
	}
	return found, b.list(list, func(_ string, e xml.StartElement) {
		target := attribute(e, "Target")
		if !strings.HasPrefix(target, "/") {
			target = path.Join(folder, target)
		}
		found.byID[attribute(e, "Id")], found.byType[path.Base(attribute(e, "Type"))] = target, target
	})
}

func (b *workbook) readOutline() error {
	top, err := b.relationshipsOf("")
	main := top.byType["officeDocument"]
	if main == "" {
		main = "xl/workbook.xml"
	}
	if err != nil {
		return err
	}
	notWorkbook := errors.New("it is not an xlsx workbook; save it as one (.xlsb and .ods are not read)")
	if b.parts[partKey(main)] == nil || path.Ext(main) == ".bin" {
		return notWorkbook
	}
	related, err := b.relationshipsOf(main)
	err = errors.Join(err, b.list(main, func(parent string, e xml.StartElement) {
		switch name := e.Name.Local; {
		case name == "workbookPr" && parent == "workbook":
			b.date1904 = attribute(e, "date1904") == "1" || attribute(e, "date1904") == "true"
		case name == "sheet":
			hidden := strings.HasSuffix(strings.ToLower(attribute(e, "state")), "hidden")
			b.sheets = append(b.sheets, &sheet{unescape(attribute(e, "name")), related.byID[attribute(e, "id")], hidden})
		}
	}))
	if err == nil && len(b.sheets) == 0 {
		return notWorkbook
	}
	if part := b.optional(related.byType["styles"], "xl/styles.xml"); part != "" && err == nil {
		err = b.readFormats(part)
	}
	if part := b.optional(related.byType["sharedStrings"], "xl/sharedStrings.xml"); part != "" && err == nil {
		err = b.readTexts(part)
	}
	return err
}

// optional returns the first of some parts that exists.
func (b *workbook) optional(parts ...string) string {
	for _, part := range parts {
		if b.parts[partKey(part)] != nil {
			return part
		}
	}
	return ""
}

func (b *workbook) open(part string) (io.ReadCloser, error) {
	file := b.parts[partKey(part)]
	if file == nil {
		return nil, corrupt(part, errors.New("the part is missing"))
	}
	content, err := file.Open()
	return content, corrupt(part, err)
}

func corrupt(part string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the workbook cannot be read at %s: %w", part, err)
}

// scan calls visit with each token of a part, and the names of the elements that are open around it.
// It reads to the end, where the checksum is.
func (b *workbook) scan(part string, visit func(open []string, token xml.Token) error) error {
	content, err := b.open(part)
	if err != nil {
		return err
	}
	defer content.Close()
	in := xmlscan.NewScanner(b.ctx, content, b.budget)
	open := []string{""}
	for {
		token, err := in.RawToken()
		if errors.Is(err, io.EOF) && len(open) == 1 {
			return nil
		}
		if end, isEnd := token.(xml.EndElement); isEnd {
			if open[len(open)-1] != end.Name.Local {
				return corrupt(part, errors.New("its tags do not match"))
			}
			open = open[:len(open)-1]
		}
		// A row or a shared text is at most a record's size.
		if err == nil && (len(open) <= 2 || open[len(open)-1] == "sheetData") {
			err = in.Renew()
		}
		if len(open) > record.MaxDepth {
			err = errors.New("it is nested too deeply")
		}
		if err != nil {
			return corrupt(part, err)
		}
		if err := visit(open, token); err != nil {
			return err
		}
		if start, isStart := token.(xml.StartElement); isStart {
			open = append(open, start.Name.Local)
		}
	}
}

// list calls visit with each element of a small part, and its parent's name.
func (b *workbook) list(part string, visit func(parent string, element xml.StartElement)) error {
	const mostElements = 8 * maxListed
	count := 0
	return b.scan(part, func(open []string, token xml.Token) error {
		if start, isStart := token.(xml.StartElement); isStart {
			count++
			if count > mostElements {
				return corrupt(part, fmt.Errorf("it has more than the limit of %d elements", mostElements))
			}
			visit(open[len(open)-1], start)
		}
		return nil
	})
}

func attribute(element xml.StartElement, name string) string {
	for _, a := range element.Attr {
		if a.Name.Local == name && a.Name.Space != "xmlns" {
			return a.Value
		}
	}
	return ""
}
