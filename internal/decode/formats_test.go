package decode

import (
	"context"
	"strings"
	"testing"

	"ingest/internal/decode/record"
)

// A format that only declares itself gets file names, encodings, types and messages from the decoder.
func TestAFormatNeedsOnlyItsDeclaration(t *testing.T) {
	pair := func(p *pass, line string) error {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		field := record.Field{Name: name, Value: record.Value{Kind: record.Cell, Text: value}}
		return p.Record(record.Value{Kind: record.Object, Fields: []record.Field{field}})
	}
	register(format{
		name: "pair", extensions: []string{".pair"}, isText: true,
		readMessage: func(_ *messageReader, p *pass, _, body string) error { return pair(p, body) },
		scanFile: func(_ *Batch, ctx context.Context, in *input) error {
			content := in.head
			in.read = func(_ context.Context, _ *piece, p *pass) error { return pair(p, content) }
			return in.profile(ctx)
		},
	})
	t.Cleanup(func() { delete(formats, "pair"); delete(byExtension, ".pair") })

	s := newStream(t, "")
	s.load(s.file("a.pair", "\xff\xfen\x00=\x001\x00")).want(t, "n bigint\n1")
	s = newStream(t, "")
	s.config.Format = "pair"
	s.batch(func(b *Batch) error { return b.Message(t.Context(), values("n=2")[0]) }).want(t, "n bigint\n2")
}
