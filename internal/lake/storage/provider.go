package storage

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"sync"
	"time"
)

// provider is what differs between the kinds of bucket.
type provider struct {
	params []string
	open   func(ctx context.Context, l Location) (driver, error)
	// answer finds the server's reply in an error. A refusal or an unknown host
	// must not pass for a missing object, which would make a table look new.
	answer func(err error) (answer, bool)
	// rewritten matches what the first release encoded differently in the keys that it wrote. It may be nil.
	rewritten *regexp.Regexp
	// access says where credentials come from.
	access string
}

// driver makes one request through the store's own client, with the key exactly as given. The portable
// gocloud.dev/blob will not do: it rewrites some characters, so it misses other tools' objects, and they miss its.
type driver interface {
	// list returns one page, and the token of the next or "".
	list(ctx context.Context, prefix, delimiter, token string) (page []BucketObject, next string, err error)
	stat(ctx context.Context, key string) (attributes, error)
	read(ctx context.Context, key string) (content io.ReadCloser, tag string, err error)
	// write, if it is given a writer's id, stores that under writerKey and refuses a key that is taken.
	write(ctx context.Context, key string, content io.Reader, writer string) error
	// remove, if it is given a tag, refuses an object that has another.
	remove(ctx context.Context, key, tag string) error
}

type attributes struct {
	size     int64
	modified time.Time
	writer   string
}

const contentType = "application/octet-stream"

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// optional returns nil for "".
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

type answer struct {
	status        int
	code, message string
	noBucket      bool
}

// providers is filled by one file for each scheme.
var providers = map[string]*provider{}

// clientLife bounds how long a server goes on with credentials that it read from a file.
const clientLife = 15 * time.Minute

// clients lets all the streams of a bucket share connections and credentials.
var clients = struct {
	sync.Mutex
	byAccess map[access]client
}{byAccess: map[access]client{}}

type access struct {
	url  string
	keys keys
}

type client struct {
	driver
	opened time.Time
}

func (l Location) client(ctx context.Context) (driver, error) {
	id := access{l.URL("?" + l.params.Encode()), l.keys}
	clients.Lock()
	defer clients.Unlock()
	if c, found := clients.byAccess[id]; found && time.Since(c.opened) < clientLife {
		return c.driver, nil
	}
	opened, err := providers[l.Scheme].open(context.WithoutCancel(ctx), l)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be opened: %s; %s", l.URL(""), l.redact(err.Error()), providers[l.Scheme].access)
	}
	clients.byAccess[id] = client{opened, time.Now()}
	return opened, nil
}

// driverParams leaves out the parameters that are read in this package.
func (l Location) driverParams(own ...string) url.Values {
	params, _ := url.ParseQuery(l.params.Encode())
	for _, name := range append(own, ownParams...) {
		params.Del(name)
	}
	return params
}
