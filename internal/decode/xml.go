package decode

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"ingest/internal/decode/xml"
	"ingest/internal/engine/schema"
)

var _ = register(format{
	name:       "xml",
	extensions: []string{".xml"},
	openers:    "<",
	scanFile:   (*Batch).scanXML,
	alignFiles: (*Batch).alignXML,
})

func (b *Batch) scanXML(ctx context.Context, in *input) error {
	options := xml.Options{RowTag: b.options.RowTag, Encoding: b.options.Encoding, Usual: b.terms.Before.RowTag}
	options.MaxUnpacked = int64(b.options.MaxUnpacked)
	if err := in.withFile(func(file *os.File) (err error) {
		in.document, err = xml.Survey(ctx, file, in.size, options)
		return err
	}); err != nil {
		return err
	}
	xml.Align([]*xml.Document{in.document}, b.knownColumns(), b.terms.Column)
	in.read = func(ctx context.Context, _ *piece, p *pass) error {
		return in.withFile(func(file *os.File) error { return in.document.Read(ctx, file, in.size, p) })
	}
	return in.profile(ctx)
}

// knownColumns are the table's, and those that a hint gives a type.
func (b *Batch) knownColumns() schema.Schema {
	columns := slices.Clone(b.terms.Stored)
	for _, name := range slices.Sorted(maps.Keys(b.terms.Hints)) {
		if !strings.Contains(name, ".") {
			columns = append(columns, schema.Field{Name: name, Type: b.terms.Hints[name]})
		}
	}
	return columns
}

// alignXML profiles again each document that the batch's others show to have lists or structs.
func (b *Batch) alignXML(ctx context.Context, inputs []*input) error {
	documents := make([]*xml.Document, len(inputs))
	for i, in := range inputs {
		documents[i] = in.document
	}
	changed := xml.Align(documents, b.knownColumns(), b.terms.Column)
	for _, in := range inputs {
		in.findings.Warnings = in.document.Warnings()
		if b.options.RowTag == "" && in.document.RowTag != "" {
			in.findings.Guess("row_tag", in.document.RowTag)
			b.terms.Before.RowTag = in.document.RowTag
		}
	}
	return inParallel(ctx, len(inputs), func(ctx context.Context, i int) error {
		if !changed[i] {
			return nil
		}
		return inputs[i].profileAgain(ctx)
	})
}
