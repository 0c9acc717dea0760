package sources

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"ingest/internal/fault"
	"ingest/internal/metadata/secret"
)

// Connector opens the sources of one kind.
type Connector struct {
	// Options returns a pointer to a new struct that holds the defaults. A field tagged
	// `option:"name" doc:"…"` is an option; `choices:"a|b"` and `secret:"true"` may follow.
	// If the struct has a method Check(Config) error, validation calls it.
	Options func() any
	Open    func(ctx context.Context, config Config) (Source, error)
	// Snapshots, if set, reports whether a row's every Read yields the whole table. A row with
	// cdc_keys is then treated as if it had cdc_from: snapshots, unless it says that its records are events.
	Snapshots func(config Config) bool
	// Inspect is set for sources that Read cannot sample cheaply and without a trace. Its options need not name a table.
	Inspect func(ctx context.Context, config Config) (Inspector, error)

	// Kind names what the connector's positions mean, and is stored with them: a stream may move between
	// connectors of one kind without a full refresh. By default it is the scheme.
	Kind string
	// MarksFiles is set if each mark stands for a file, and is equal wherever that file is read.
	MarksFiles bool
	// Retract, if set, returns the marks of the files whose records were retracted, now or earlier. With those, Read leaves out the
	// same content and takes any other for a new file. They outlast a reread. isGone is asked about each File.Name.
	Retract func(marks map[string]string, isGone func(name string) bool) map[string]string
	// HasOffsets is set if a record's topic, partition and offset identify it for good.
	HasOffsets bool
	// TableRows is set if each record is the state of a table's row, so that one which fails a filter takes its key out.
	TableRows bool
}

var registry = struct {
	sync.RWMutex
	connectors map[string]Connector
}{connectors: map[string]Connector{}}

// Register makes a connector serve the sources that start with scheme://.
// Paths have the scheme "file", or "delta" when that is the row's format.
func Register(scheme string, connector Connector) {
	secret.DeclareOptions(connector.Options)
	connector.Kind = cmp.Or(connector.Kind, scheme)
	registry.Lock()
	defer registry.Unlock()
	registry.connectors[scheme] = connector
}

// Lookup returns the connector for a row's source and format.
func Lookup(source, format string) (Connector, error) {
	scheme, _, isURL := strings.Cut(source, "://")
	switch {
	case format == "delta":
		scheme = "delta"
	case !isURL:
		scheme = "file"
	}
	registry.RLock()
	defer registry.RUnlock()
	connector, found := registry.connectors[strings.ToLower(scheme)]
	if !found {
		return Connector{}, fmt.Errorf("unknown kind of source %q%s",
			scheme, fault.DidYouMean(scheme, slices.Sorted(maps.Keys(registry.connectors))))
	}
	return connector, nil
}

// Schemes lists the registered schemes in name order.
func Schemes() []string {
	registry.RLock()
	defer registry.RUnlock()
	return slices.Sorted(maps.Keys(registry.connectors))
}
