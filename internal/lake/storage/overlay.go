package storage

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
)

// Overlay returns a store for trying things out: it has what another has, but what is written to it goes to a folder.
// Deleting hides nothing that the other has.
func Overlay(under Store, dir string) Store { return overlay{NewFolder(dir), under} }

type overlay struct {
	Store
	under Store
}

func (o overlay) Get(ctx context.Context, key string) ([]byte, error) {
	data, err := o.Store.Get(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return o.under.Get(ctx, key)
	}
	return data, err
}

func (o overlay) Stat(ctx context.Context, key string) (Object, error) {
	object, err := o.Store.Stat(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return o.under.Stat(ctx, key)
	}
	return object, err
}

func (o overlay) Local(ctx context.Context, key string) (string, func(), error) {
	path, release, err := o.Store.Local(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return o.under.Local(ctx, key)
	}
	return path, release, err
}

func (o overlay) List(ctx context.Context, dir string) ([]string, error) {
	own, err := o.Store.List(ctx, dir)
	theirs, theirErr := o.under.List(ctx, dir)
	return slices.Compact(slices.Sorted(slices.Values(append(own, theirs...)))), cmp.Or(err, theirErr)
}

func (o overlay) Walk(ctx context.Context, dir string) ([]Object, error) {
	own, err := o.Store.Walk(ctx, dir)
	theirs, theirErr := o.under.Walk(ctx, dir)
	all := slices.SortedStableFunc(slices.Values(append(own, theirs...)), func(a, b Object) int { return cmp.Compare(a.Key, b.Key) })
	return slices.CompactFunc(all, func(a, b Object) bool { return a.Key == b.Key }), cmp.Or(err, theirErr)
}

func (o overlay) Locate(key string) string { return o.under.Locate(key) }
