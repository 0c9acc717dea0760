package unpack

import (
	"bufio"
	"compress/bzip2"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// headBytes is how much of a file tells its kind.
const headBytes = 512

// maxWindow bounds the memory that a zstd frame may ask for.
const maxWindow = 512 << 20

type kind struct {
	name string
	// open is nil for a kind that is only recognized.
	open func(u *unpacker, file *os.File, packed Member) ([]Member, error)
}

var (
	gzipKind  = &kind{"gzip", stream(openGzip)}
	zstdKind  = &kind{"zstd", stream(openZstd)}
	bzip2Kind = &kind{"bzip2", stream(openBzip2)}
	zipKind   = &kind{"zip", (*unpacker).zipMembers}
	tarKind   = &kind{"tar", (*unpacker).tarMembers}
)

var magics = []struct {
	magic, ext string
	kind       *kind
}{
	{"\x1f\x8b\x08", ".gz", gzipKind},
	{"\x28\xb5\x2f\xfd", ".zst", zstdKind},
	{"\x50\x2a\x4d\x18", ".zst", zstdKind}, // a skippable frame, as pzstd writes first
	{"PK\x03\x04", ".zip", zipKind},
	{"PK\x05\x06", ".zip", zipKind},
	{"\xfd7zXZ\x00", ".xz", &kind{name: "xz"}},
	{"7z\xbc\xaf\x27\x1c", ".7z", &kind{name: "7z"}},
	{"Rar!\x1a\x07", ".rar", &kind{name: "rar"}},
	{"\x04\x22\x4d\x18", ".lz4", &kind{name: "lz4"}},
}

// Packed reports whether a file that starts with head needs Open. It is also true of an xlsx file.
func Packed(head, name string) bool { return kindOf(head, name) != nil }

func kindOf(head, name string) *kind {
	ext := strings.ToLower(path.Ext(name))
	for _, m := range magics {
		cutShort := ext == m.ext && len(head) > 0 && strings.HasPrefix(m.magic, head)
		if cutShort || strings.HasPrefix(head, m.magic) {
			return m.kind
		}
	}
	// The magics of bzip2 and tar are letters, which text might have too: ask for more.
	start := head[:min(3, len(head))]
	hasBlock := len(head) >= 10 && (head[4:10] == "1AY&SY" || head[4:10] == "\x17rE8P\x90")
	if start != "" && start == "BZh"[:len(start)] && (hasBlock || ext == ".bz2") {
		return bzip2Kind
	}
	if len(head) >= 265 && (head[257:263] == "ustar\x00" || head[257:265] == "ustar  \x00") {
		return tarKind
	}
	return nil
}

// stream makes the opener of a kind that packs one file.
func stream(open func(*bufio.Reader) (io.ReadCloser, error)) func(*unpacker, *os.File, Member) ([]Member, error) {
	return func(u *unpacker, file *os.File, packed Member) ([]Member, error) {
		content, err := open(bufio.NewReaderSize(file, 128<<10))
		if err != nil {
			return nil, err
		}
		defer content.Close()
		packed.Name = InnerName(packed.Name)
		packed.Path, err = u.land(content)
		return []Member{packed}, err
	}
}

func openBzip2(packed *bufio.Reader) (io.ReadCloser, error) {
	return io.NopCloser(bzip2.NewReader(packed)), nil
}

func openZstd(packed *bufio.Reader) (io.ReadCloser, error) {
	if _, err := packed.Peek(4); err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

func openGzip(packed *bufio.Reader) (io.ReadCloser, error) {
	first, err := gzip.NewReader(packed)
	if err != nil {
		return nil, err
	}
	first.Multistream(false)
	return &gzipStreams{first, packed}, nil
}

// gzipStreams reads concatenated streams. Unlike the library, it notices a later header that is
// cut short, and accepts the zeros that pad a file to a block.
type gzipStreams struct {
	*gzip.Reader
	packed *bufio.Reader
}

func (g *gzipStreams) Read(p []byte) (int, error) {
	n, err := g.Reader.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	for next := byte(0); next == 0; {
		if next, err = g.packed.ReadByte(); err != nil {
			return n, err
		}
	}
	if err = g.packed.UnreadByte(); err == nil {
		err = g.Reset(g.packed)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	g.Multistream(false)
	return n, err
}
