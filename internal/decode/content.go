package decode

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/zeebo/xxh3"

	"ingest/internal/decode/record"
)

func formatDigest(sum xxh3.Uint128) string {
	bytes := sum.Bytes()
	return hex.EncodeToString(bytes[:])
}

func digestOf(ctx context.Context, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := xxh3.New()
	w := record.OpenWindow(ctx, io.TeeReader(file, hash), headBytes)
	defer w.Close()
	for !w.EOF && err == nil {
		w.Text = ""
		err = w.More()
	}
	if err != nil {
		return "", err
	}
	return formatDigest(hash.Sum128()), nil
}

const headBytes = 64 << 10

// content is a file on disk, and its first bytes.
type content struct {
	path string
	size int64
	head string
}

func (c *content) isAll() bool { return int64(len(c.head)) == c.size }

func openContent(path string) (content, error) {
	file, err := os.Open(path)
	if err != nil {
		return content{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return content{}, err
	}
	head := make([]byte, min(info.Size(), headBytes))
	if _, err := io.ReadFull(file, head); errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return content{}, errChanged
	} else if err != nil {
		return content{}, err
	}
	return content{path, info.Size(), record.View(head)}, nil
}

var errChanged = errors.New("it changed while it was being read")

// withFile opens the content for a reader that seeks.
func (c *content) withFile(use func(*os.File) error) error {
	file, err := os.Open(c.path)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file)
}

// withWindow opens a piece. A first pass over the whole of the source's own file also gives its digest.
func (in *input) withWindow(ctx context.Context, piece *piece, use func(*record.Window) error) error {
	isWhole := piece.end-piece.start == in.size
	if isWhole && in.isAll() {
		return use(record.WindowOf(in.head))
	}
	return in.withFile(func(file *os.File) error {
		var source io.Reader = io.NewSectionReader(file, piece.start, piece.end-piece.start)
		var hash *xxh3.Hasher
		if isWhole && in.path == in.file.Path && in.file.digest == "" {
			hash = xxh3.New()
			source = io.TeeReader(source, hash)
		}
		w := record.OpenWindow(ctx, source, piece.end-piece.start)
		defer w.Close()
		err := use(w)
		if hash != nil && err == nil && w.EOF {
			in.file.digest = formatDigest(hash.Sum128())
		}
		return err
	})
}

// lacksLastBreak reports whether the input's last record would read as well if it were cut short.
func (in *input) lacksLastBreak() bool {
	if !in.format.needsLastBreak || in.size == 0 {
		return false
	}
	last := []byte{in.head[len(in.head)-1]}
	if !in.isAll() {
		_ = in.withFile(func(file *os.File) error { // a file that is gone fails when it is next read
			_, err := file.ReadAt(last, in.size-1)
			return err
		})
	}
	return !strings.ContainsAny(string(last), "\r\n")
}
