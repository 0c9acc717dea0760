package storage

import (
	"context"

	"ingest/internal/fault"
)

// WithRetries tries each operation again after a transient error. A Create whose first try
// succeeded unheard then reports that the key is taken: callers read it back to tell.
func WithRetries(store Store) Store { return retrying{store} }

type retrying struct{ Store }

func retryValue[T []byte | Object | []string | []Object](ctx context.Context, try func() (T, error)) (result T, err error) {
	err = fault.Operation.Do(ctx, func() error {
		result, err = try()
		return err
	})
	return result, err
}

func (r retrying) Get(ctx context.Context, key string) ([]byte, error) {
	return retryValue(ctx, func() ([]byte, error) { return r.Store.Get(ctx, key) })
}

func (r retrying) Stat(ctx context.Context, key string) (Object, error) {
	return retryValue(ctx, func() (Object, error) { return r.Store.Stat(ctx, key) })
}

func (r retrying) List(ctx context.Context, dir string) ([]string, error) {
	return retryValue(ctx, func() ([]string, error) { return r.Store.List(ctx, dir) })
}

func (r retrying) Walk(ctx context.Context, dir string) ([]Object, error) {
	return retryValue(ctx, func() ([]Object, error) { return r.Store.Walk(ctx, dir) })
}

func (r retrying) Create(ctx context.Context, key string, data []byte) error {
	return fault.Operation.Do(ctx, func() error { return r.Store.Create(ctx, key, data) })
}

func (r retrying) Put(ctx context.Context, key string, data []byte) error {
	return fault.Operation.Do(ctx, func() error { return r.Store.Put(ctx, key, data) })
}

func (r retrying) Import(ctx context.Context, path, key string) error {
	return fault.Operation.Do(ctx, func() error { return r.Store.Import(ctx, path, key) })
}

func (r retrying) Delete(ctx context.Context, key string) error {
	return fault.Operation.Do(ctx, func() error { return r.Store.Delete(ctx, key) })
}
