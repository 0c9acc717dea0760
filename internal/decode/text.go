package decode

import (
	"context"
	"strings"

	"ingest/internal/decode/csvtext"
	"ingest/internal/decode/record"
)

var _ = register(format{
	name:           "text",
	extensions:     []string{".txt", ".text", ".log"},
	scanFile:       (*Batch).scanText,
	readMessage:    func(_ *messageReader, p *pass, _, body string) error { return p.Record(wrapValue(textValue(body))) },
	isText:         true,
	needsLastBreak: true,
	takesAnyText:   true,
})

func textValue(line string) record.Value {
	return record.Value{Kind: record.Typed, Text: line, Type: &text}
}

// wrapValue makes a record of a line, or of a message that has no fields.
func wrapValue(value record.Value) record.Value {
	return record.Value{Kind: record.Object, Fields: []record.Field{{Name: "value", Value: value}}}
}

func (b *Batch) scanText(ctx context.Context, in *input) error {
	in.read = func(ctx context.Context, piece *piece, p *pass) error {
		line := wrapValue(record.Value{})
		return in.withWindow(ctx, piece, func(w *record.Window) error {
			return b.readRows(in, csvtext.NewReader(w, csvtext.Dialect{Comment: b.options.Comment}), func(row *csvtext.Row) error {
				switch {
				case row.Problem != "":
					return p.malformedAt("line")(row.Raw, row.Number, row.Problem)
				case strings.TrimSpace(row.Raw) == "", b.options.SkipRows != nil && row.Number <= int64(*b.options.SkipRows):
					return nil
				}
				line.Fields[0].Value = textValue(row.Raw)
				return p.record(&line)
			})
		})
	}
	return in.profile(ctx)
}
