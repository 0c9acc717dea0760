// Package xlsx reads one sheet of an Excel workbook as a grid of typed cells. It streams the
// sheet, and reads stored values rather than the text that a format makes of them.
package xlsx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/decode/record"
	"ingest/internal/fault"
)

// Options are the stream's.
type Options struct {
	// Sheet is a name, or a number from 1. If it is empty, the one visible sheet with data is read.
	Sheet       string
	MaxUnpacked int64
	// Scratch returns a folder for the workbook's texts, if they are too many for memory.
	Scratch func() (string, error)
}

// Found says what was detected.
type Found struct {
	Sheet    string
	Warnings []string
}

// RowFunc takes a row that has a value, by its number from 1. It must not keep cells, which start at column A.
// Text is a Cell, and dates and times with no zone are Typed. problem, if set, says why the row cannot be loaded.
type RowFunc func(number int, cells []record.Value, problem string) error

// Read hands a sheet's rows to row.
func Read(ctx context.Context, file io.ReaderAt, size int64, options Options, row RowFunc) (Found, error) {
	book, err := openWorkbook(ctx, file, size, options)
	if err != nil {
		return Found{}, err
	}
	defer book.texts.close()
	chosen, found, err := book.choose(options.Sheet)
	if err != nil || chosen == nil {
		return found, err
	}
	reader := sheetReader{book: book}
	if reader.merges, err = book.mergedColumns(chosen); err == nil {
		err = reader.read(chosen, row)
	}
	if reader.errorCells.count > 0 {
		found.Warnings = append(found.Warnings, reader.errorCells.String()+" an error such as #DIV/0!, which is kept as text")
	}
	return found, err
}

// coverNames are those of sheets that speak about the data, and are read only if there is no other.
var coverNames = []string{"read me", "readme", "read_me", "about", "info", "notes", "cover", "contents", "instructions", "legend"}

func (b *workbook) choose(wanted string) (*sheet, Found, error) {
	if wanted != "" {
		chosen, err := b.named(wanted)
		return chosen, Found{Sheet: wanted}, err
	}
	var visible, covers, hidden []*sheet
	for _, s := range b.sheets {
		switch filled, err := b.hasData(s); {
		case err != nil:
			return nil, Found{}, err
		case filled && s.hidden:
			hidden = append(hidden, s)
		case filled && slices.Contains(coverNames, strings.ToLower(strings.TrimSpace(s.name))):
			covers = append(covers, s)
		case filled:
			visible = append(visible, s)
		}
	}
	if len(visible) > 1 {
		return nil, Found{}, record.Doubt{Option: "sheet", Likely: visible[0].name, Message: fmt.Sprintf(
			"it has data in the sheets %q; set options.sheet to the one to read, and add a stream for each other", names(visible))}
	}
	filled := slices.Concat(visible, covers, hidden)
	if len(filled) == 0 {
		return nil, Found{}, nil
	}
	found := Found{Sheet: filled[0].name}
	if len(filled) > 1 {
		found.Warnings = []string{fmt.Sprintf("only the sheet %q was read, though there is data in %q too; "+
			"set options.sheet to confirm or change that", found.Sheet, names(filled[1:]))}
	}
	return filled[0], found, nil
}

func names(sheets []*sheet) []string {
	names := make([]string, len(sheets))
	for i, s := range sheets {
		names[i] = s.name
	}
	return names
}

func (b *workbook) named(wanted string) (*sheet, error) {
	all := names(b.sheets)
	index := slices.Index(all, wanted)
	if index < 0 {
		index = slices.IndexFunc(all, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), strings.TrimSpace(wanted)) })
	}
	if number, err := strconv.Atoi(wanted); index < 0 && err == nil && number <= len(all) {
		index = number - 1
	}
	if index < 0 {
		return nil, fmt.Errorf("it has no sheet %q, which options.sheet asks for%s", wanted, fault.DidYouMean(wanted, all))
	}
	return b.sheets[index], nil
}

var errEnough = errors.New("a row was found")

func (b *workbook) hasData(s *sheet) (bool, error) {
	reader := sheetReader{book: b}
	err := reader.read(s, func(int, []record.Value, string) error { return errEnough })
	if errors.Is(err, errEnough) {
		return true, nil
	}
	return false, err
}
