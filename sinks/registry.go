package sinks

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"ingest/internal/fault"
	"ingest/internal/metadata/secret"
)

// Connector opens the sinks of one kind.
type Connector struct {
	// Options returns a pointer to a new struct that holds the defaults, tagged as a source's are.
	// If the struct has a method Check(Config) error, validation calls it.
	Options func() any
	Open    func(ctx context.Context, config Config) (Sink, error)
	// Table is set if the target is a table and not a log. It gets changes even when they have
	// no keys, and of a key's changes in one batch only the last.
	Table bool
	// Partitions is set if the connector heeds Config.PartitionBy. Otherwise a row that has one is refused.
	Partitions bool
}

// connectors maps a scheme to its Connector.
var connectors sync.Map

// Register makes a connector serve the targets that start with scheme://.
// Paths have the scheme "file". Any target has the scheme "delta" when that is the stream's format.
func Register(scheme string, connector Connector) {
	secret.DeclareOptions(connector.Options)
	connectors.Store(scheme, connector)
}

// Lookup returns the connector for a row's target and format.
func Lookup(target, format string) (Connector, error) {
	scheme := "file"
	if format == "delta" {
		scheme = format
	} else if before, _, isURL := strings.Cut(target, "://"); isURL {
		scheme = strings.ToLower(before)
	}
	if connector, found := connectors.Load(scheme); found {
		return connector.(Connector), nil
	}
	return Connector{}, fmt.Errorf("unknown kind of target %q%s", scheme, fault.DidYouMean(scheme, Schemes()))
}

// Schemes lists the registered schemes in name order.
func Schemes() (schemes []string) {
	connectors.Range(func(scheme, _ any) bool {
		schemes = append(schemes, scheme.(string))
		return true
	})
	slices.Sort(schemes)
	return schemes
}
