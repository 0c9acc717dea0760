package storage

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"gocloud.dev/blob"
)

// provider is what differs between the kinds of bucket.
type provider struct {
	params []string
	open   func(ctx context.Context, l Location) (*blob.Bucket, error)
	// answer finds the server's reply in an error. The portable codes will not do: they report
	// a refusal or an unknown host as a missing object, which would make a table look new.
	answer func(err error) (answer, bool)
	// listedTag and readTag name an object's content, in the same way.
	listedTag func(*blob.ListObject) string
	readTag   func(*blob.Reader) string
	// onlyIf makes a deletion depend on a tag.
	onlyIf func(as func(any) bool, tag string)
	// writeBuffer is blob.WriterOptions.BufferSize.
	writeBuffer int
	// access says where credentials come from.
	access string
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
	*blob.Bucket
	opened time.Time
}

func (l Location) client(ctx context.Context) (*blob.Bucket, error) {
	id := access{l.URL("?" + l.params.Encode()), l.keys}
	clients.Lock()
	defer clients.Unlock()
	if c, found := clients.byAccess[id]; found && time.Since(c.opened) < clientLife {
		return c.Bucket, nil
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
