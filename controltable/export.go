package controltable

import (
	"context"
	"maps"
	"slices"

	"ingest/internal/metadata"
)

// Export returns a workspace's control table as one YAML file, with the variables, environments,
// templates, grants and settings last applied. It reads no YAML and changes nothing.
// Variables stay unresolved, and passwords that were written out are masked.
func Export(ctx context.Context, dir string) ([]byte, error) {
	s, err := peek(ctx, dir)
	if err != nil {
		return nil, err
	}
	m, streams := s.masker(), metadata.Value{Kind: metadata.List}
	for _, key := range slices.Sorted(maps.Keys(s.rows)) {
		streams.Items = append(streams.Items, m.shown(s.rows[key]))
	}
	for _, row := range s.twins {
		streams.Items = append(streams.Items, m.shown(row))
	}
	return m.mask("", s.definitions()).With("streams", streams).YAML()
}
