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

	"gocloud.dev/blob"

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
	client   *blob.Bucket
	watchdog *time.Timer
	abort    context.CancelCauseFunc
}

// try repeats a request while its fault may pass.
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
	options := &blob.ListOptions{Prefix: prefix, Delimiter: "/"}
	if deep {
		options.Delimiter = ""
	}
	var objects []BucketObject
	for token := blob.FirstPageToken; len(token) > 0; {
		err := b.try(ctx, "list", prefix, func(r request) error {
			page, next, err := r.client.ListPage(r, token, pageSize, options)
			if err != nil {
				return err
			}
			for _, listed := range page {
				object := BucketObject{Key: listed.Key, Size: listed.Size, Modified: listed.ModTime}
				if !listed.IsDir {
					object.Tag = b.provider.listedTag(listed)
				}
				objects = append(objects, object)
			}
			token = next
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(objects, func(a, b BucketObject) int { return strings.Compare(a.Key, b.Key) })
	return slices.CompactFunc(objects, func(a, b BucketObject) bool { return a.Key == b.Key }), nil
}

func (b *Bucket) attributes(ctx context.Context, key string) (attributes *blob.Attributes, err error) {
	err = b.try(ctx, "look up", key, func(r request) (err error) {
		attributes, err = r.client.Attributes(r, key)
		return err
	})
	return attributes, err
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
		reader, err := r.client.NewReader(r, key, nil)
		if err != nil {
			return err
		}
		defer reader.Close()
		if tag != "" && b.provider.readTag(reader) != tag {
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
	return b.write(ctx, key, content, blob.WriterOptions{})
}

// writerKey is the metadata by which a write knows its own object.
const writerKey = "ingestwrite"

// Create writes an object unless its key is taken, which gives an error that matches fs.ErrExist.
func (b *Bucket) Create(ctx context.Context, key string, content Content) error {
	id := rand.Text()
	err := b.write(ctx, key, content, blob.WriterOptions{IfNotExist: true, Metadata: map[string]string{writerKey: id}})
	taken := errors.Is(err, errPrecondition)
	if !taken && !fault.IsTransient(err) {
		return err
	}
	// A try whose answer was lost may have succeeded, and the next one then met its object.
	switch found, lookErr := b.attributes(ctx, key); {
	case lookErr == nil && found.Metadata[writerKey] == id:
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

func (b *Bucket) write(ctx context.Context, key string, content Content, options blob.WriterOptions) error {
	options.ContentType, options.BufferSize = "application/octet-stream", b.provider.writeBuffer
	return b.try(ctx, "write", key, func(r request) error {
		r.watchdog.Reset(b.stall + time.Duration(content.Size()/slowestUpload)*time.Second)
		whole := io.NewSectionReader(content, 0, content.Size())
		return r.client.Upload(r, key, readerFunc(func(p []byte) (int, error) {
			n, err := whole.Read(p)
			if err != nil && !errors.Is(err, io.EOF) {
				r.abort(err) // or some clients would store the part that was read
			}
			return n, err
		}), &options)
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
	var options blob.DeleteOptions
	if tag != "" {
		// Not every server heeds the condition.
		if err := b.Read(ctx, key, tag, func(io.Reader) error { return nil }); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		options.BeforeDelete = func(as func(any) bool) error { b.provider.onlyIf(as, tag); return nil }
	}
	err := b.try(ctx, "delete", key, func(r request) error { return r.client.DeleteWithOptions(r, key, &options) })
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
