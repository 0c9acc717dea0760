package testkit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"ingest/internal/lake/storage"
)

// faulty passes each operation through a function that may fail it, before or after it is done.
type faulty struct {
	storage.Store
	around func(writes bool, do func() error) error
}

func wrapWith(around func(writes bool, do func() error) error) func(storage.Store) storage.Store {
	return func(store storage.Store) storage.Store { return faulty{store, around} }
}

func (f faulty) Get(ctx context.Context, key string) (data []byte, err error) {
	err = f.around(false, func() (err error) { data, err = f.Store.Get(ctx, key); return err })
	return data, err
}

func (f faulty) Stat(ctx context.Context, key string) (object storage.Object, err error) {
	err = f.around(false, func() (err error) { object, err = f.Store.Stat(ctx, key); return err })
	return object, err
}

func (f faulty) List(ctx context.Context, dir string) (names []string, err error) {
	err = f.around(false, func() (err error) { names, err = f.Store.List(ctx, dir); return err })
	return names, err
}

func (f faulty) Walk(ctx context.Context, dir string) (objects []storage.Object, err error) {
	err = f.around(false, func() (err error) { objects, err = f.Store.Walk(ctx, dir); return err })
	return objects, err
}

func (f faulty) Local(ctx context.Context, key string) (path string, release func(), err error) {
	err = f.around(false, func() (err error) { path, release, err = f.Store.Local(ctx, key); return err })
	return path, release, err
}

func (f faulty) Create(ctx context.Context, key string, data []byte) error {
	return f.around(true, func() error { return f.Store.Create(ctx, key, data) })
}

func (f faulty) Put(ctx context.Context, key string, data []byte) error {
	return f.around(true, func() error { return f.Store.Put(ctx, key, data) })
}

func (f faulty) Import(ctx context.Context, path, key string) error {
	return f.around(true, func() error { return f.Store.Import(ctx, path, key) })
}

func (f faulty) Delete(ctx context.Context, key string) error {
	return f.around(true, func() error { return f.Store.Delete(ctx, key) })
}

// everyN runs a step with its Nth counted operation spoiled, for each N until the step has no more.
func everyN(t *testing.T, onlyWrites bool, spoil func(do func() error) error, judge func(err error) error) {
	eachStep(t, func(t *testing.T, before string, step Step) {
		first, stride := Stride(t, faultDistance)
		for n := int64(first + 1); ; n += int64(stride) {
			var seen atomic.Int64
			dir := copyOf(t, before)
			err := attempt(t, dir, step, wrapWith(func(writes bool, do func() error) error {
				if (writes || !onlyWrites) && seen.Add(1) == n {
					return spoil(do)
				}
				return do()
			}))
			if seen.Load() < n {
				t.Logf("%d operations", seen.Load())
				if seen.Load() < 2 || err != nil {
					t.Fatalf("the step ended after %d operations with %v", seen.Load(), err)
				}
				return
			}
			if err := judge(err); err != nil {
				t.Fatalf("operation %d: %v", n, err)
			}
			finish(t, dir, step, fmt.Sprint("a fault at operation ", n))
			_ = os.RemoveAll(dir)
		}
	})
}

func naming(cause string) func(error) error {
	return func(err error) error {
		if err != nil && !strings.Contains(err.Error(), cause) {
			return fmt.Errorf("the error does not name its cause: %w", err)
		}
		return nil
	}
}

func TestAnyOperationMayFail(t *testing.T) {
	everyN(t, false, func(func() error) error { return syscall.EIO }, naming(syscall.EIO.Error()))
}

func TestAWriteThatTimesOutAfterSucceedingIsRiddenOut(t *testing.T) {
	everyN(t, true, func(do func() error) error { return errors.Join(do(), syscall.ETIMEDOUT) }, func(err error) error { return err })
}

func TestTransientFaultsAreRetriedAndFinalOnesAreNot(t *testing.T) {
	step := Scenario(12)[0]
	for name, c := range map[string]struct {
		cause    error
		failures int
		tries    int
	}{
		"by the operation":  {syscall.EAGAIN, 2, 0},
		"by the flow":       {syscall.EAGAIN, 6, 0},
		"by the run":        {syscall.EAGAIN, 13, 0},
		"not when it lasts": {syscall.EACCES, 100, 1 + 5}, // the first flow's one try, and one for each table's upkeep
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			step.Prepare(t, dir)
			var tries atomic.Int64
			err := attempt(t, dir, step, wrapWith(func(_ bool, do func() error) error {
				if tries.Add(1) <= int64(c.failures) {
					return c.cause
				}
				return do()
			}))
			if c.tries == 0 && err != nil || c.tries > 0 && (err == nil || tries.Load() != int64(c.tries)) {
				t.Fatalf("after %d operations: %v", tries.Load(), err)
			}
			finish(t, dir, step, name)
		})
	}
}

// overtaken lets a rival do all of its work just before this store's first write to a table's journal.
type overtaken struct {
	storage.Store
	table string
	rival func()
}

func (o overtaken) Create(ctx context.Context, key string, data []byte) error {
	if strings.HasPrefix(key, o.table+"/_ingest/journal/") {
		o.rival()
	}
	return o.Store.Create(ctx, key, data)
}

// Hosts share no locks, so only the journal keeps a batch that both have made from counting twice.
func TestTwoHostsOnOneLakeLoadEachRowOnce(t *testing.T) {
	for _, table := range []string{"bronze/events", "silver/events", "silver/history", "gold/totals"} {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			slow, fast := t.TempDir(), t.TempDir()
			landing := t.TempDir()
			for _, host := range []string{slow, fast} {
				if err := os.Symlink(landing, host+"/landing"); err != nil {
					t.Fatal(err)
				}
			}
			shared := func(storage.Store) storage.Store { return storage.NewFolder(slow + "/lake") }
			for _, step := range Scenario(12)[:3] {
				step.Prepare(t, fast)
				step.Prepare(t, slow)
				raced := false
				rival := sync.OnceFunc(func() {
					raced = true
					if err := attempt(t, fast, step, shared); err != nil {
						t.Errorf("%s, on the fast host: %v", step.Name, err)
					}
				})
				err := attempt(t, slow, step, func(store storage.Store) storage.Store { return overtaken{store, table, rival} })
				if err != nil || !raced {
					t.Fatalf("%s, on the slow host: raced is %t, and the error %v", step.Name, raced, err)
				}
				finish(t, slow, step, "a race")
			}
		})
	}
}
