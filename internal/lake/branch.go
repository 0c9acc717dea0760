package lake

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"ingest/internal/lake/storage"
)

// NewParent returns a branch's view of its parent's lake, which has no means to write.
func NewParent(store storage.Store) *Lake { return NewReadOnly(storage.ReadOnly(store)) }

// Over returns a branch's lake. Some groups are this lake's, and all others are read from a parent.
func (l *Lake) Over(parent *Lake, own map[Name]bool) *Lake {
	return &Lake{store: l.store, readOnly: l.readOnly, scratch: l.scratch, opened: l.opened, snapshots: l.snapshots, parent: parent, own: own}
}

// Parent returns the lake that a branch's lies over, or nil.
func (l *Lake) Parent() *Lake { return l.parent }

// Alone returns the lake without its parent.
func (l *Lake) Alone() *Lake {
	if l.parent == nil {
		return l
	}
	return l.Over(nil, nil)
}

// Owns reports whether a group is kept in this lake, not in its parent.
func (l *Lake) Owns(group Name) bool { return l.parent == nil || l.own[group] }

// CheckOwns returns an error if a group is not this lake's to change.
func (l *Lake) CheckOwns(group Name) error {
	if l.Owns(group) {
		return nil
	}
	return fmt.Errorf("%s is the parent's, and %w; to change it, run this in the parent", group, storage.ErrReadOnly)
}

// holder returns the lake that keeps a table. A quarantine is where the group that writes it is.
func (l *Lake) holder(ctx context.Context, table Name) *Lake {
	group := table
	if l.parent != nil && table.Layer == Quarantine {
		group, _, _ = l.Alone().GroupOf(ctx, table) // one that cannot be read here is looked for in the parent
	}
	if l.Owns(group) {
		return l
	}
	return l.parent
}

// StoreOf returns where a group is kept.
func (l *Lake) StoreOf(group Name) storage.Store {
	if l.Owns(group) {
		return l.store
	}
	return l.parent.store
}

// withParents returns the tables that a branch shows, given the folders that it has itself.
func (l *Lake) withParents(ctx context.Context, layer string, own []Name) ([]Name, error) {
	if l.parent == nil {
		return own, nil
	}
	inherited, err := l.parent.Names(ctx, layer)
	names := slices.Concat(
		slices.DeleteFunc(own, func(name Name) bool { return l.holder(ctx, name) != l }),
		slices.DeleteFunc(inherited, func(name Name) bool { return l.holder(ctx, name) == l }),
	)
	slices.SortFunc(names, func(a, b Name) int { return cmp.Compare(a.Table, b.Table) })
	return names, err
}

const erasureKey = "_ingest/erasure"

// Erasure returns a text that changes each time that records are erased from the lake. Before the first, it is empty.
func (l *Lake) Erasure(ctx context.Context) (string, error) {
	data, err := l.store.Get(ctx, erasureKey)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// NoteErasure tells the lake's branches that what they have built may hold records which are now erased.
func (l *Lake) NoteErasure(ctx context.Context) error {
	return l.store.Put(ctx, erasureKey, []byte(rand.Text()))
}
