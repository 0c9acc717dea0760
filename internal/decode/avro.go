package decode

import (
	"context"
	"io"
	"os"
	"strings"

	"ingest/internal/decode/avro"
)

var _ = register(format{
	name:         "avro",
	extensions:   []string{".avro"},
	hasSignature: func(head string) bool { return strings.HasPrefix(head, avro.Magic) },
	scanFile:     (*Batch).scanAvro,
	usesRegistry: true,
})

func (b *Batch) scanAvro(ctx context.Context, in *input) error {
	in.read = func(ctx context.Context, _ *piece, p *pass) error {
		return in.withFile(func(file *os.File) error {
			return avro.Read(ctx, io.LimitReader(file, in.size), in.size, int64(b.options.MaxUnpacked), p)
		})
	}
	return in.profile(ctx)
}
