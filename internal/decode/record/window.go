package record

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"unsafe"
)

// blockSize fits a core's cache, so the scan reads what the kernel has just copied.
const blockSize = 256 << 10

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// ErrTruncated is the error of a file that ends inside a record.
var ErrTruncated = errors.New("it ends in the middle of a record, so it is truncated or still being written")

// ErrUnended is ErrTruncated for a last line that would be taken, as a short or a malformed row, if it had its line break.
var ErrUnended = fmt.Errorf("%w; if that is all there is, end its last line with a line break", ErrTruncated)

// NotUTF8 is why a record in another encoding is malformed.
const NotUTF8 = `it is not UTF-8, so _raw has \xNN for bytes that are not ASCII; cast it to BLOB for the original`

// LongestCleanLine is the longest line that engines read with their usual buffers.
const LongestCleanLine = 1 << 20

// Window is the part of a file that is in memory.
type Window struct {
	// Text has been read and not yet used: the parser cuts what it has used off its front.
	// More overwrites the memory behind it.
	Text string
	// EOF is set when Text reaches the end of the file.
	EOF bool

	ctx    context.Context
	source io.Reader
	buffer []byte
	pooled *[blockSize]byte
}

// OpenWindow returns an empty window on a file of about size bytes. Close it.
func OpenWindow(ctx context.Context, source io.Reader, size int64) *Window {
	w := &Window{ctx: ctx, source: source}
	if size < blockSize/8 {
		w.buffer = make([]byte, size+1)
	} else {
		w.pooled = blocks.Get().(*[blockSize]byte)
		w.buffer = w.pooled[:]
	}
	return w
}

// WindowOf returns a window on all of a text.
func WindowOf(text string) *Window { return &Window{Text: text, EOF: true} }

// More keeps Text and reads on.
func (w *Window) More() error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	kept := len(w.Text)
	if kept > MaxBytes {
		return ErrTooLarge
	}
	if kept > len(w.buffer)/2 && len(w.buffer) <= MaxBytes {
		w.buffer = make([]byte, min(2*len(w.buffer), MaxBytes+1))
	}
	copy(w.buffer, w.Text)
	n, err := io.ReadFull(w.source, w.buffer[kept:])
	w.Text = View(w.buffer[:kept+n])
	w.EOF = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if w.EOF {
		return nil
	}
	return err
}

// Close gives the memory back.
func (w *Window) Close() {
	if w.pooled != nil {
		blocks.Put(w.pooled)
	}
	*w = Window{}
}

// View returns bytes as a string without a copy. It is valid while they do not change.
func View(bytes []byte) string { return unsafe.String(unsafe.SliceData(bytes), len(bytes)) }

// Word returns the eight bytes from i on, the first one lowest.
func Word(text string, i int) uint64 {
	b := text[i : i+8]
	return uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
		uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
}

// Ones has 1 in each byte of a word, and Highs each byte's top bit.
const (
	Ones  = 0x0101010101010101
	Highs = 0x80 * Ones
)

// BytesBelow sets the top bit of the first byte of word that is less than limit. Later bytes' bits mean nothing.
func BytesBelow(word uint64, limit byte) uint64 { return (word - Ones*uint64(limit)) &^ word & Highs }

// BytesEqual is BytesBelow for the first byte that equals c.
func BytesEqual(word uint64, c byte) uint64 { return BytesBelow(word^Ones*uint64(c), 1) }
