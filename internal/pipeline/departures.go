package pipeline

import (
	"context"
	"slices"
	"strings"
	"sync"

	"ingest/controltable"
)

// Departures are the streams that are gone, read when a new flow first asks.
type Departures struct {
	once    sync.Once
	streams []controltable.Stream
	err     error
}

// Streams returns those that have left the YAML or the control table in a folder, and that no stream says it was renamed from.
func (d *Departures) Streams(ctx context.Context, g *Graph, dir string) ([]controltable.Stream, error) {
	d.once.Do(func() {
		metadata := g.Metadata
		d.streams, d.err = controltable.Departed(ctx, dir, metadata.Environment)
		for _, stream := range metadata.Streams {
			if stream.IsRemoved() {
				d.streams = append(d.streams, stream)
			}
		}
		d.streams = slices.DeleteFunc(d.streams, func(stream controltable.Stream) bool {
			back := metadata.Find(stream.Name)
			return back != nil && !back.IsRemoved() || slices.ContainsFunc(g.Renames, func(rename *Rename) bool {
				return strings.EqualFold(rename.Stream.RenamedFrom, stream.Name)
			})
		})
	})
	return d.streams, d.err
}
