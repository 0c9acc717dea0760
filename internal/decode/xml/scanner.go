package xml

import (
	"bufio"
	"context"
	"encoding/xml"
	"io"

	"ingest/internal/decode/record"
	"ingest/internal/decode/unpack"
)

// Scanner is a decoder of UTF-8 text, whatever the text declares.
type Scanner struct {
	*xml.Decoder
	in *meter
}

// NewScanner starts scanning. What entities expand to is spent from the budget.
func NewScanner(ctx context.Context, text io.Reader, budget *unpack.Budget) *Scanner {
	in := &meter{ctx: ctx, Reader: bufio.NewReaderSize(text, 64<<10), budget: budget, left: record.MaxBytes}
	decoder := xml.NewDecoder(in)
	decoder.CharsetReader = func(_ string, same io.Reader) (io.Reader, error) { return same, nil }
	return &Scanner{decoder, in}
}

// Renew allows another record's worth of bytes.
func (s *Scanner) Renew() error {
	s.in.left = record.MaxBytes
	return s.in.ctx.Err()
}

// Define adds an entity, and counts each & from now on as if it were that long.
func (s *Scanner) Define(name, text string) {
	s.Entity[name] = text
	s.in.weight = max(s.in.weight, len(text))
}

// WasCDATA reports whether the character data just returned was a CDATA section. Other text ends only at a <.
func (s *Scanner) WasCDATA() bool { return s.in.last == '>' }

// meter is a ByteReader, so that the decoder reads no further ahead than it must.
type meter struct {
	*bufio.Reader
	ctx          context.Context
	budget       *unpack.Budget
	left, weight int
	last         byte
}

func (m *meter) ReadByte() (b byte, err error) {
	m.left--
	if m.left < 0 {
		return 0, record.ErrTooLarge
	}
	m.last, err = m.Reader.ReadByte()
	if m.last == '&' {
		m.left -= m.weight
		err = m.budget.Spend(m.weight)
	}
	return m.last, err
}
