package unpack

import (
	"context"
	"fmt"
	"io"

	"ingest/internal/metadata"
)

// A file may expand to maxRatio times its size, and always to freeBytes.
const (
	maxRatio  = 500
	freeBytes = 256 << 20
)

// Budget is how far one file may expand, over all its layers, members or blocks.
type Budget struct {
	limit, used int64
}

// NewBudget returns the budget of a file of some size. maxBytes, unless zero, replaces the usual limit.
func NewBudget(packedSize, maxBytes int64) *Budget {
	if maxBytes == 0 {
		maxBytes = max(freeBytes, packedSize*maxRatio)
	}
	return &Budget{limit: maxBytes}
}

// Allows fails if some more bytes would pass the limit.
func (b *Budget) Allows(bytes uint64) error {
	if bytes > uint64(max(0, b.limit-b.used)) {
		return refusal{fmt.Errorf("it unpacks to more than %s, the limit for this file; if that is expected, raise options.max_unpacked",
			metadata.Size(b.limit))}
	}
	return nil
}

// Spend counts unpacked bytes.
func (b *Budget) Spend(bytes int) error {
	err := b.Allows(uint64(bytes))
	b.used += int64(bytes)
	return err
}

// Reader counts what is read from unpacked, and fails when the budget or the context ends.
func (b *Budget) Reader(ctx context.Context, unpacked io.Reader) io.Reader {
	return &spender{ctx, b, unpacked}
}

type spender struct {
	ctx    context.Context
	budget *Budget
	from   io.Reader
}

func (s *spender) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.from.Read(p)
	if over := s.budget.Spend(n); over != nil {
		return 0, over
	}
	return n, err
}
