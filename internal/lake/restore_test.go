package lake

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

func newFeed(t *testing.T, l *Lake) *feed {
	db := duck.New(duck.Config{})
	f := &feed{t: t, session: l.Session(db.Session()), head: must(l.Open(t.Context(), orders))}
	t.Cleanup(func() { _ = errors.Join(f.session.Close(), db.Close()) })
	return f
}

// keep copies a folder of the lake, and returns a function that puts the copy back and opens the feed's group afresh.
func (f *feed) keep(key string) (restore func()) {
	store := f.head.lake.store
	folder, backup := store.Locate(key), filepath.Join(f.t.TempDir(), "backup")
	if err := os.CopyFS(backup, os.DirFS(folder)); err != nil {
		f.t.Fatal(err)
	}
	return func() {
		if err := errors.Join(os.RemoveAll(folder), os.CopyFS(folder, os.DirFS(backup))); err != nil {
			f.t.Fatal(err)
		}
		f.head = must(New(store).Open(f.t.Context(), orders))
	}
}

func TestABookmarkNoticesThatItsTableWentBack(t *testing.T) {
	ctx, f := t.Context(), newFeed(t, newLake(t))
	f.append(1)
	kept := f.head.Bookmark(Target)
	restore := f.keep(orders.root())
	f.append(1)
	f.append(1)
	lost := f.head.Bookmark(Target)
	released := func(b Bookmark) Bookmark {
		return Bookmark{Epoch: b.Epoch, Version: b.Version, Before: f.head.Time.UnixMilli()}
	}
	whole, gone := []Bookmark{kept, released(kept)}, []Bookmark{lost, released(lost)}
	restore()
	for grown := range 2 * shortestTrail {
		for _, bookmark := range gone {
			if _, err := f.head.Since(ctx, Target, bookmark, 0); !errors.Is(err, ErrDiverged) || !f.head.Changed(Target, bookmark) {
				t.Errorf("after %d batches, %+v gives %v", grown, bookmark, err)
			}
		}
		for _, bookmark := range whole {
			if rows := must(f.head.Since(ctx, Target, bookmark, 0)).Rows(); rows != int64(grown) {
				t.Errorf("after %d batches, %+v gives %d rows", grown, bookmark, rows)
			}
		}
		f.append(1)
	}
}

func TestALogBehindItsJournalIsMadeWhole(t *testing.T) {
	f := newFeed(t, newLake(t))
	f.append(1)
	restore := f.keep(orders.root() + "/_delta_log")
	f.append(2)
	f.append(4)
	f.head = must(mark(t, f.head, "a batch", "with no commit"))
	restore()
	if rows := must(f.head.Table(t.Context(), Target)).Rows(); rows != 7 || f.head.Whole() != nil {
		t.Errorf("there are %d rows, and %v", rows, f.head.Whole())
	}
}

func TestALogAheadOfItsJournalTakesOnlyARebuild(t *testing.T) {
	ctx, f := t.Context(), newFeed(t, newLake(t))
	f.append(1)
	restore := f.keep(journalDir(orders))
	f.append(2)
	restore()
	if _, err := mark(t, f.head, "next", "x"); !errors.As(err, new(Torn)) {
		t.Fatalf("got %v, want it to be torn", err)
	}
	tx := f.head.Begin()
	if err := tx.Reset(ctx); err != nil {
		t.Fatal(err)
	}
	must(tx.Commit(ctx, "TEST"))
	if head := must(f.head.lake.Open(ctx, orders)); head.Whole() != nil || must(head.Table(ctx, Target)).Rows() != 0 {
		t.Errorf("after a rebuild: %v", head.Whole())
	}
}

func TestAWriterFromBeforeADropDoesNotCommit(t *testing.T) {
	for _, c := range []struct{ before, after int }{{0, 0}, {1, 0}, {2, 1}, {2, 2}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			ctx, l := t.Context(), newLake(t)
			f := newFeed(t, l)
			for range c.before {
				f.append(1)
			}
			slow, columns := f.head.Begin(), schema.Schema{{Name: "n", Type: schema.Of(schema.Int64)}}
			table := must(slow.Table(ctx, Target))
			must(table.Evolve(ctx, f.session, Incoming{Columns: columns, Exact: true}))
			must(table.Append(ctx, f.session, sqlb.Checked("SELECT 1::BIGINT AS n"), columns, Layout{}))
			if err := l.Drop(ctx, orders); err != nil {
				t.Fatal(err)
			}
			f.head = must(l.Open(ctx, orders))
			for range c.after {
				f.append(1)
			}
			if _, err := slow.Commit(ctx, "TEST"); !errors.Is(err, ErrConflict) {
				t.Errorf("got %v, want a conflict", err)
			}
			if head := must(l.Open(ctx, orders)); head.Batch != int64(c.after) {
				t.Errorf("the group is at batch %d", head.Batch)
			}
		})
	}
}
