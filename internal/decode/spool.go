package decode

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"unicode/utf8"

	"ingest/internal/engine"
	"ingest/internal/fault"
)

// ownError is a fault of this machine, such as a full disk. It fails the batch, where a file's fault only leaves that file out.
type ownError struct{ error }

func (e ownError) Unwrap() error { return e.error }

func own(err error) error {
	if err == nil {
		return nil
	}
	return ownError{err}
}

func failsBatch(err error) bool {
	_, isOwn := errors.AsType[ownError](err)
	_, isMemory := errors.AsType[engine.MemoryError](err)
	return isOwn || isMemory || fault.IsTransient(err) || errors.Is(err, context.Canceled) ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 128<<10) }}

// spool is a file in the scratch folder.
type spool struct {
	*bufio.Writer
	file *os.File
	size int64
}

func (b *Batch) newSpool() (*spool, error) {
	dir, err := b.Scratch()
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "decoded-*")
	if err != nil {
		return nil, own(err)
	}
	s := &spool{Writer: writers.Get().(*bufio.Writer), file: file}
	s.Reset(spoolWriter{s})
	return s, nil
}

type spoolWriter struct{ to *spool }

func (w spoolWriter) Write(bytes []byte) (int, error) {
	n, err := w.to.file.Write(bytes)
	w.to.size += int64(n)
	return n, own(err)
}

func (s *spool) close() error {
	err := errors.Join(s.Flush(), own(s.file.Close()))
	s.Reset(nil)
	writers.Put(s.Writer)
	s.Writer = nil
	return err
}

// spoolAll writes a whole file, and returns its path.
func (b *Batch) spoolAll(write func(*bufio.Writer) error) (string, error) {
	s, err := b.newSpool()
	if err != nil {
		return "", err
	}
	if err = errors.Join(write(s.Writer), s.close()); err != nil {
		_ = os.Remove(s.file.Name()) // the folder goes with the batch in any case
	}
	return s.file.Name(), err
}

// nameable returns a path by which SQL can name a file: a link, if its own is not UTF-8 or has a backslash.
func (b *Batch) nameable(path string) (string, error) {
	if utf8.ValidString(path) && !strings.Contains(filepath.ToSlash(path), `\`) {
		return path, nil
	}
	dir, err := b.Scratch()
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return "", own(err)
	}
	link := filepath.Join(dir, "link-"+rand.Text())
	return link, own(os.Symlink(path, link))
}

// lineFile is a part in the making. Its file is made with its first line.
type lineFile struct {
	batch *Batch
	spool *spool
	part  engine.Part
	line  []byte
}

// begin returns the start of a line, to be handed to add.
func (f *lineFile) begin() []byte { return append(f.line[:0], '{') }

func (f *lineFile) add(line []byte) (err error) {
	if f.spool == nil {
		if f.spool, err = f.batch.newSpool(); err != nil {
			return err
		}
	}
	f.line, f.part.LongestLine = line, max(f.part.LongestLine, len(line))
	f.part.Rows++
	_, err = f.spool.Write(line)
	return err
}

// adopt makes the part of a closed spool that already has its lines.
func (f *lineFile) adopt(lines *spool, rows int64, longest int) {
	f.spool, f.part.Rows, f.part.LongestLine = lines, rows, longest
}

// finish returns the part, or none if it has no line.
func (f *lineFile) finish() (parts []engine.Part, err error) {
	if f.spool == nil {
		return nil, nil
	}
	if f.spool.Writer != nil {
		err = f.spool.close()
	}
	f.part.Path, f.part.Bytes = f.spool.file.Name(), f.spool.size
	return []engine.Part{f.part}, err
}
