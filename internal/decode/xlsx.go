package decode

import (
	"context"
	"os"
	"strings"

	"ingest/internal/decode/csvtext"
	"ingest/internal/decode/record"
	"ingest/internal/decode/xlsx"
)

var _ = register(format{
	name:         "xlsx",
	extensions:   []string{".xlsx", ".xlsm", ".xls"},
	hasSignature: func(head string) bool { return strings.HasPrefix(head, "PK\x03\x04") }, // any other zip file has been unpacked
	scanFile:     (*Batch).scanXLSX,
})

func (b *Batch) scanXLSX(ctx context.Context, in *input) error {
	options := xlsx.Options{Sheet: b.options.Sheet, MaxUnpacked: int64(b.options.MaxUnpacked), Scratch: b.Scratch}
	layout := b.layout()
	layout.Sheet = true
	in.read = func(ctx context.Context, _ *piece, p *pass) error {
		return in.withFile(func(file *os.File) error {
			rows := newCellRows(p, layout, p.malformedAt("row"))
			found, err := xlsx.Read(ctx, file, in.size, options, func(number int, cells []record.Value, problem string) error {
				return rows.Add(&csvtext.Row{Number: int64(number), Cells: cells, Problem: problem})
			})
			if err != nil {
				return err
			}
			p.findings.Warnings = append(found.Warnings, p.findings.Warnings...)
			if options.Sheet == "" {
				p.findings.Guess("sheet", found.Sheet)
			}
			return rows.end()
		})
	}
	return in.profile(ctx)
}
