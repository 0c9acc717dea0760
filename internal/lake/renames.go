package lake

import (
	"cmp"
	"context"
	"strings"
)

// Origin has the names that a flow first ran under. Its stored rows, its source and its target know it by those for good.
type Origin struct {
	Stream string `json:"stream,omitempty"`
	Table  string `json:"table,omitempty"`
	// Source is the first name of the table that a sink reads, for as long as that is the one now called SourceNow.
	Source    string `json:"source,omitempty"`
	SourceNow string `json:"source_now,omitempty"`
}

// Origins holds the Origin of each flow of a group that a rename has touched.
type Origins map[string]Origin

// Label returns what a flow writes beside its rows, to find them again.
func (o Origins) Label(flow string) string { return strings.ToLower(cmp.Or(o[flow].Stream, flow)) }

// renamesDir has a folder for each name that a stream gave up, with a file for each name that it took.
const renamesDir = "_ingest/renames"

// NoteRename records that a stream gives up a name.
func (l *Lake) NoteRename(ctx context.Context, from, to string) error {
	return l.store.Put(ctx, renamesDir+"/"+strings.ToLower(from)+"/"+to, []byte("\n"))
}

// CheckSpelling returns an error if the lake has a group whose name differs from this one only in case.
func (l *Lake) CheckSpelling(ctx context.Context, name Name) error {
	return l.checkSpelling(ctx, name, nil)
}

// renames copies the record of the names that streams gave up.
func (c *copier) renames(ctx context.Context) error {
	objects, err := c.from.store.Walk(ctx, renamesDir)
	for _, object := range objects {
		if err == nil {
			err = c.copy(ctx, object.Key)
		}
	}
	return err
}

// RenamesOf returns the names that streams took when they gave up this one.
func (l *Lake) RenamesOf(ctx context.Context, name string) (names []string, err error) {
	entries, err := l.store.List(ctx, renamesDir+"/"+strings.ToLower(name))
	for _, entry := range entries {
		if !strings.HasPrefix(entry, ".") {
			names = append(names, entry)
		}
	}
	return names, err
}
