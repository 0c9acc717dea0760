package decode

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"ingest/internal/decode/csvtext"
	"ingest/internal/decode/record"
	"ingest/internal/decode/unpack"
)

var (
	errNotUTF8 = errors.New("it is not UTF-8; set options.encoding")
	errBinary  = errors.New("it is not text, so it is corrupt or in another format")
)

// scanAsUTF8 scans a text file, of which it first makes a UTF-8 copy if it has a byte order mark or another encoding.
func (b *Batch) scanAsUTF8(ctx context.Context, in *input) error {
	original := in.content
	encoding, err := unpack.Of(in.head, b.options.Encoding)
	if err == nil && (!encoding.IsUTF8() || encoding.Mark() > 0) {
		err = original.withFile(func(file *os.File) error { return b.transcode(in, file, encoding) })
	}
	if err == nil && isBinary(in.head) {
		return errBinary
	}
	if err == nil {
		err = in.format.scanFile(b, ctx, in)
	}
	if !errors.Is(err, errNotUTF8) {
		return err
	}
	return original.withFile(func(file *os.File) error { // the scan sees pieces and copies, so only this finds the line
		_, located := io.Copy(io.Discard, encoding.Reader(file, original.size))
		return cmp.Or(located, err)
	})
}

func (b *Batch) transcode(in *input, file *os.File, encoding unpack.Encoding) error {
	if err := encoding.Confirm(file, in.size); err != nil {
		return err
	}
	text := encoding.Reader(file, in.size)
	if encoding.IsUTF8() { // the scan checks it
		text = io.NewSectionReader(file, encoding.Mark(), in.size-encoding.Mark())
	}
	return b.replaceContent(in, func(out *bufio.Writer) error {
		_, err := io.Copy(out, text)
		return err
	})
}

func (b *Batch) replaceContent(in *input, write func(*bufio.Writer) error) error {
	path, err := b.spoolAll(write)
	if err == nil {
		in.content, err = openContent(path)
	}
	return err
}

// isBinary reports whether a file's start has more control characters than any text.
func isBinary(head string) bool {
	head = head[:min(len(head), 1024)]
	kinds, count := uint32(0), 0
	for i := range len(head) {
		if c := head[i]; c < ' ' && c != '\t' && c != '\n' && c != '\r' && c != '\x1b' {
			kinds, count = kinds|1<<c, count+1
		}
	}
	// One or two of them may be separators, or padding.
	kinds &= kinds - 1
	return count > 0 && count == len(head) || count*20 > len(head) && kinds&(kinds-1) != 0
}

// holdsFile reports whether a record's problem is that of its whole file. Where UTF-8 is stated, other bytes spoil only their record.
func (b *Batch) holdsFile(in *input, problem string) bool {
	return problem == record.NotUTF8 && b.options.Encoding == "" && in.file.Columns == nil
}

// readRows hands on the rows of a piece of delimited text.
func (b *Batch) readRows(in *input, reader *csvtext.Reader, take func(*csvtext.Row) error) error {
	return reader.Read(func(row *csvtext.Row) error {
		if b.holdsFile(in, row.Problem) {
			return errNotUTF8
		}
		return take(row)
	})
}
