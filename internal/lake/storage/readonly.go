package storage

import (
	"context"
	"errors"
	"fmt"
)

// ErrReadOnly is the error of every write to a store that ReadOnly returned.
var ErrReadOnly = errors.New("a branch only reads its parent's lake")

// ReadOnly returns a store that passes on no write.
func ReadOnly(store Store) Store {
	if remote, ok := store.(Remote); ok {
		return readOnlyRemote{readOnly{store}, remote}
	}
	return readOnly{store}
}

// readOnly does not embed its store, so that a method which Store gains is not passed on unseen.
type readOnly struct{ store Store }

func (r readOnly) refuse(key string) error { return fmt.Errorf("%s: %w", r.Locate(key), ErrReadOnly) }

func (r readOnly) Create(_ context.Context, key string, _ []byte) error { return r.refuse(key) }
func (r readOnly) Put(_ context.Context, key string, _ []byte) error    { return r.refuse(key) }
func (r readOnly) Import(_ context.Context, _, key string) error        { return r.refuse(key) }
func (r readOnly) Delete(_ context.Context, key string) error           { return r.refuse(key) }

func (r readOnly) Get(ctx context.Context, key string) ([]byte, error) { return r.store.Get(ctx, key) }
func (r readOnly) Stat(ctx context.Context, key string) (Object, error) {
	return r.store.Stat(ctx, key)
}
func (r readOnly) List(ctx context.Context, dir string) ([]string, error) {
	return r.store.List(ctx, dir)
}
func (r readOnly) Walk(ctx context.Context, dir string) ([]Object, error) {
	return r.store.Walk(ctx, dir)
}
func (r readOnly) Locate(key string) string { return r.store.Locate(key) }
func (r readOnly) Scratch() string          { return "" }

func (r readOnly) Local(ctx context.Context, key string) (string, func(), error) {
	return r.store.Local(ctx, key)
}

// readOnlyRemote keeps its memos, which are on this machine.
type readOnlyRemote struct {
	readOnly
	remote Remote
}

func (r readOnlyRemote) Recall(name string) []byte         { return r.remote.Recall(name) }
func (r readOnlyRemote) Remember(name string, data []byte) { r.remote.Remember(name, data) }
