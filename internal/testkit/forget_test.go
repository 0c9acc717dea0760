package testkit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"ingest/generic"
	"ingest/internal/engine"
	"ingest/internal/lake/storage"
	"ingest/internal/ops"
	"ingest/internal/ops/catalog"
)

const forgetMetadata = `
streams:
  - name: people
    source: people
    cdc_keys: [id]
    scd_type: 2
    subjects: {customer: id}
    partition_by: [email]
    expectations: [{name: named, expr: "email NOT LIKE '%bad%'", action: quarantine}]
  - {name: orders, source: orders}
  - name: shipped
    template: streaming_table
    source: silver.orders
    sql: SELECT n, email FROM silver.orders LEFT JOIN silver.people ON id = buyer AND __END_AT IS NULL
  - {name: mails, template: materialized_view, sql: "SELECT email, count(*) AS versions FROM silver.people GROUP BY email"}
`

// subjectsWorkspace has the customers 7, whose values all have zq# in them, and 8.
func subjectsWorkspace(t *testing.T) string {
	dir := t.TempDir()
	for _, files := range []map[string]string{
		{"metadata.yaml": forgetMetadata, "people/1.csv": "id,email\n7,zq#1\n8,m1\n", "orders/1.csv": "n,buyer\n1,7\n2,8\n"},
		{"people/2.csv": "id,email\n7,zq#2\n7,zq#bad\n8,m2\n", "orders/2.csv": "n,buyer\n3,7\n4,8\n"},
	} {
		for name, text := range files {
			path := filepath.Join(dir, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(text), 0o666)); err != nil {
				t.Fatal(err)
			}
		}
		if err := attempt(t, dir, Step{Args: []string{"sync"}}, nil); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func forget(ctx context.Context, w *generic.Workspace, value string) error {
	env, _, err := w.Apply(ctx, "test")
	if err != nil {
		return err
	}
	erased, err := ops.Forget(ctx, w, env, ops.Subjects{Kind: "customer", Values: []string{value}}, "test")
	if len(erased.NotCleaned) > 0 {
		err = errors.Join(err, fmt.Errorf("not cleaned: %v", erased.NotCleaned))
	}
	return err
}

func checkForgotten(ctx context.Context, w *generic.Workspace, dir string) error {
	for _, part := range []string{"lake", ".ingest"} {
		if files, err := Traces(ctx, filepath.Join(dir, part), regexp.MustCompile("zq[#%]")); err != nil || len(files) > 0 {
			return errors.Join(err, fmt.Errorf("traces in %v", files))
		}
	}
	env, _, err := w.Preview(ctx)
	if err != nil {
		return err
	}
	session := catalog.NewQuerySession(env)
	defer session.Close()
	result, err := session.Prepare(ctx, `SELECT
		(SELECT string_agg(email || (__END_AT IS NULL), ' ' ORDER BY email) FROM silver.people),
		(SELECT string_agg(concat(n, email), ' ' ORDER BY n) FROM silver.shipped),
		(SELECT string_agg(email || versions, ' ' ORDER BY email) FROM gold.mails)`, catalog.AsOf{})
	if err != nil {
		return err
	}
	err = result.Each(ctx, func(row engine.Row) error {
		if got := row[0].String + ", " + row[1].String + ", " + row[2].String; got != "m1false m2true, 1 2m1 3 4m2, m11 m21" {
			return errors.New("the tables have " + got)
		}
		return nil
	})
	groups, listErr := ops.Groups(ctx, env, nil)
	for _, group := range groups {
		if problems := ops.Verify(ctx, env, group, false).Problems; len(problems) > 0 {
			err = errors.Join(err, errors.New(group.String()+": "+strings.Join(problems, "; ")))
		}
	}
	return errors.Join(err, listErr)
}

func TestForgetIsFinishedAfterAKill(t *testing.T) {
	t.Parallel()
	ctx, before := t.Context(), subjectsWorkspace(t)
	first, stride := Stride(t, faultDistance)
	for n := int64(first + 1); ; n += int64(stride) {
		var writes atomic.Int64
		dir := copyOf(t, before)
		dying := open(t, dir, wrapWith(func(isWrite bool, do func() error) error {
			if isWrite && writes.Add(1) >= n {
				return errors.New("killed")
			}
			return do()
		}))
		err := errors.Join(forget(ctx, dying, "7"), dying.Close())
		wasKilled := writes.Load() >= n
		if wasKilled != (err != nil) {
			t.Fatalf("killed at write %d of %d, it ended with: %v", n, writes.Load(), err)
		}
		w := open(t, dir, nil)
		if n%2 == 0 { // a sync may come between
			if err := perform(ctx, w, Step{Args: []string{"sync"}}); err != nil {
				t.Fatalf("a sync after a kill at write %d: %v", n, err)
			}
		}
		if err := errors.Join(forget(ctx, w, "7"), checkForgotten(ctx, w, dir), w.Close()); err != nil {
			t.Fatalf("after a kill at write %d: %v", n, err)
		}
		if !wasKilled {
			return
		}
	}
}

// pausing holds the first file that is moved into the lake, just after it got there.
type pausing struct {
	storage.Store
	paused    *atomic.Bool
	meanwhile func()
}

func (p pausing) Import(ctx context.Context, path, key string) error {
	err := p.Store.Import(ctx, path, key)
	if !p.paused.Swap(true) {
		p.meanwhile()
	}
	return err
}

func TestForgetBesideAnotherHostsLoad(t *testing.T) {
	t.Parallel()
	ctx, dir, other := t.Context(), subjectsWorkspace(t), t.TempDir()
	metadata := fmt.Sprintf("lake: %s/lake\n%s", dir, forgetMetadata)
	err := errors.Join(os.WriteFile(other+"/metadata.yaml", []byte(metadata), 0o666),
		os.WriteFile(dir+"/people/3.csv", []byte("id,email\n7,zq#3\n8,m2\n"), 0o666))
	eraser := open(t, other, nil)
	defer eraser.Close()
	loader := open(t, dir, func(store storage.Store) storage.Store {
		return pausing{store, new(atomic.Bool), func() { err = errors.Join(err, forget(ctx, eraser, "7")) }}
	})
	defer loader.Close()
	syncErr := perform(ctx, loader, Step{Args: []string{"sync"}})
	if err := errors.Join(err, syncErr, checkForgotten(ctx, loader, dir)); err != nil {
		t.Fatal(err)
	}
}
