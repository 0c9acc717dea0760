package storage

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"ingest/internal/fault"
)

// Bucket makes requests, by whole keys. It connects on first use, and needs no closing.
type Bucket struct {
	Location
	provider *provider
	stall    time.Duration
}

// Open returns the bucket of a location that Parse gave.
func (l Location) Open() *Bucket {
	stall, _ := l.timeout()
	return &Bucket{Location: l, provider: providers[l.Scheme], stall: stall}
}

// BucketObject is a listed object, or a folder if its key ends in a slash.
type BucketObject struct {
	Key      string
	Size     int64
	Modified time.Time
	// Tag changes with the content.
	Tag string
}

var patience = fault.Backoff{Tries: 4, First: 50 * time.Millisecond, Longest: 2 * time.Second}

// request is one try. Its context ends when it has made no progress for too long.
type request struct {
	context.Context
	client   driver
	watchdog *time.Timer
	abort    context.CancelCauseFunc
}

// try repeats a request while its fault is transient.
func (b *Bucket) try(ctx context.Context, verb, key string, do func(request) error) error {
	client, err := b.client(ctx)
	if err != nil {
		return err
	}
	return patience.Do(ctx, func() error {
		inner, abort := context.WithCancelCause(ctx)
		defer abort(nil)
		watchdog := time.AfterFunc(b.stall, func() { abort(errStalled) })
		defer watchdog.Stop()
		err := do(request{inner, client, watchdog, abort})
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case inner.Err() != nil:
			err = context.Cause(inner)
		}
		return b.explain(verb, key, err)
	})
}

const pageSize = 1000

// List returns the objects whose keys start with a prefix, sorted by key.
// Unless deep is set, it gives folders in place of what they hold.
func (b *Bucket) List(ctx context.Context, prefix string, deep bool) ([]BucketObject, error) {
	delimiter := "/"
	if deep {
		delimiter = ""
	}
	var objects []BucketObject
	for token, more := "", true; more; more = token != "" {
		err := b.try(ctx, "list", prefix, func(r request) error {
			page, next, err := r.client.list(r, prefix, delimiter, token)
			if err != nil {
				return err
			}
			objects, token = append(objects, page...), next
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return byKey(objects), nil
}

func byKey(objects []BucketObject) []BucketObject {
	slices.SortFunc(objects, func(a, b BucketObject) int { return strings.Compare(a.Key, b.Key) })
	return slices.CompactFunc(objects, func(a, b BucketObject) bool { return a.Key == b.Key })
}

func (b *Bucket) attributes(ctx context.Context, key string) (found attributes, err error) {
	err = b.try(ctx, "look up", key, func(r request) (err error) {
		found, err = r.client.stat(r, key)
		return err
	})
	return found, err
}

// Vacant fails, with an error that matches fs.ErrExist, if a key is taken.
func (b *Bucket) Vacant(ctx context.Context, key string) error {
	_, err := b.attributes(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("%s: %w", b.URL(key), fs.ErrExist))
}

// Read passes an object's content to take, from the start again on each try.
// If a tag is given and the content has another, the error is ErrChanged.
func (b *Bucket) Read(ctx context.Context, key, tag string, take func(io.Reader) error) error {
	return b.try(ctx, "read", key, func(r request) error {
		reader, found, err := r.client.read(r, key)
		if err != nil {
			return err
		}
		defer reader.Close()
		if tag != "" && found != tag {
			return ErrChanged
		}
		return take(readerFunc(func(p []byte) (int, error) {
			r.watchdog.Reset(b.stall)
			return reader.Read(p)
		}))
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// Download reads an object into a new file in a folder, and returns its path.
func (b *Bucket) Download(ctx context.Context, key, tag, dir string) (path string, err error) {
	path = dir + string(os.PathSeparator) + rand.Text() + partial
	err = b.Read(ctx, key, tag, func(content io.Reader) error {
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	})
	if err != nil {
		_ = os.Remove(path)
	}
	return path, err
}

// Content is what an object is written from.
type Content interface {
	io.ReaderAt
	Size() int64
}

// Put writes an object, over any that has its key.
func (b *Bucket) Put(ctx context.Context, key string, content Content) error {
	return b.write(ctx, key, content, "")
}

// writerKey is the metadata by which a write knows its own object.
const writerKey = "ingestwrite"

// Create writes an object unless its key is taken, which gives an error that matches fs.ErrExist.
func (b *Bucket) Create(ctx context.Context, key string, content Content) error {
	id := rand.Text()
	err := b.write(ctx, key, content, id)
	taken := errors.Is(err, errPrecondition)
	if !taken && !fault.IsTransient(err) {
		return err
	}
	// A try whose answer was lost may have succeeded, and the next one then met its object.
	switch found, lookErr := b.attributes(ctx, key); {
	case lookErr == nil && found.writer == id:
		return nil
	case lookErr == nil, taken && errors.Is(lookErr, fs.ErrNotExist):
		return fmt.Errorf("write %s: %w", b.URL(key), fs.ErrExist)
	case taken:
		return lookErr
	}
	return err
}

// slowestUpload, in bytes a second, gives a write its time: clients buffer, so progress cannot be seen.
const slowestUpload = 100_000

func (b *Bucket) write(ctx context.Context, key string, content Content, writer string) error {
	return b.try(ctx, "write", key, func(r request) error {
		r.watchdog.Reset(b.stall + time.Duration(content.Size()/slowestUpload)*time.Second)
		whole := io.NewSectionReader(content, 0, content.Size())
		return r.client.write(r, key, readerFunc(func(p []byte) (int, error) {
			n, err := whole.Read(p)
			if err != nil && !errors.Is(err, io.EOF) {
				r.abort(err) // or some clients would store the part that was read
			}
			return n, err
		}), writer)
	})
}

// Upload passes the content of a file to write, which is Put or Create.
func Upload(ctx context.Context, path, key string, write func(context.Context, string, Content) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return write(ctx, key, io.NewSectionReader(file, 0, info.Size()))
}

// Delete removes an object, and succeeds if it is already gone.
// If a tag is given and the content has another, the error is ErrChanged.
func (b *Bucket) Delete(ctx context.Context, key, tag string) error {
	if tag != "" {
		// Not every server heeds the condition.
		if err := b.Read(ctx, key, tag, func(io.Reader) error { return nil }); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	err := b.try(ctx, "delete", key, func(r request) error { return r.client.remove(r, key, tag) })
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, errPrecondition):
		return ErrChanged
	case errors.Is(err, errUnsupported) && tag != "":
		return b.Delete(ctx, key, "")
	}
	return err
}
