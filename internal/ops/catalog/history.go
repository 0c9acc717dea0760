package catalog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
)

// SchemaChange is a version of a table in which its columns changed.
type SchemaChange struct {
	Version int64     `json:"version"`
	Time    time.Time `json:"time,omitzero"`
	Changes []string  `json:"changes"`
}

// version is a table's columns at one version; none if that part of the log was cleaned up.
type version struct {
	number  int64
	columns schema.Schema
}

// schemaHistory finds the changes by halving, since a continuous stream has a great many versions and few
// changes. So it may miss a change that a later one undid exactly.
func (c *Catalog) schemaHistory(ctx context.Context, group lake.Name, pin lake.Pin, current schema.Schema) ([]SchemaChange, error) {
	log := delta.Log{Store: c.env.Lake.StoreOf(group), Root: pin.Root}
	history := []SchemaChange{}
	var between func(low, high version) error
	between = func(low, high version) error {
		if low.columns.Equal(high.columns) {
			return nil
		}
		if high.number == low.number+1 {
			at, _ := log.Time(ctx, high.number) // zero if only a checkpoint is left
			history = append(history, SchemaChange{high.number, at.UTC(), differences(low, high)})
			return nil
		}
		middle, err := versionAt(ctx, log, low.number+(high.number-low.number)/2)
		if err != nil {
			return err
		}
		return errors.Join(between(low, middle), between(middle, high))
	}
	err := between(version{number: -1}, version{pin.Version, current})
	return history, err
}

func versionAt(ctx context.Context, log delta.Log, number int64) (version, error) {
	snapshot, err := log.Snapshot(ctx, number)
	if errors.Is(err, fs.ErrNotExist) {
		return version{number: number}, nil
	} else if err != nil {
		return version{}, err
	}
	columns, err := snapshot.Metadata.Schema()
	return version{number, columns}, err
}

func differences(old, next version) (changes []string) {
	size := fmt.Sprintf("%d columns", len(next.columns))
	if len(next.columns) == 1 {
		size = "1 column"
	}
	switch {
	case old.number < 0:
		return []string{"created with " + size}
	case len(old.columns) == 0:
		return []string{"had " + size + "; earlier versions were cleaned up"}
	}
	for _, field := range next.columns {
		if was, ok := old.columns.Find(field.Name); !ok {
			changes = append(changes, fmt.Sprintf("added %s %s", field.Name, field.Type))
		} else if !was.Type.Equal(field.Type) {
			changes = append(changes, fmt.Sprintf("changed %s from %s to %s", field.Name, was.Type, field.Type))
		}
	}
	for _, field := range old.columns {
		if !next.columns.Has(field.Name) {
			changes = append(changes, "removed "+field.Name)
		}
	}
	if changes == nil {
		return []string{"reordered the columns"}
	}
	return changes
}
