package lake

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"ingest/internal/lake/storage"
)

var orders = Name{Bronze, "orders"}

// must ends a test whose set-up failed.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newLake(t *testing.T) *Lake {
	l := New(storage.NewFolder(t.TempDir()))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func mark(t *testing.T, head *Head, key, value string) (*Head, error) {
	tx := head.Begin()
	tx.SetMarks(map[string]string{key: value})
	return tx.Commit(t.Context(), "TEST")
}

func TestMarksOutliveTrimmedRecords(t *testing.T) {
	ctx, l, random := t.Context(), newLake(t), rand.New(rand.NewPCG(1, 2))
	head, want := must(l.Open(ctx, orders)), map[string]string{}
	var slow *Head
	for batch := 1; batch <= 3*marksInterval+20; batch++ {
		tx := head.Begin()
		if batch == 30 {
			clear(want)
			if tx.Reset(ctx) != nil {
				t.Fatal("cannot reset")
			}
		}
		changes := map[string]string{fmt.Sprint("file", random.IntN(batch)): "", fmt.Sprint("file", batch): fmt.Sprint(random.Int())}
		tx.SetMarks(changes)
		head, want = must(tx.Commit(ctx, "TEST")), ApplyMarks(want, changes)
		if batch == 40 {
			slow = head
		}
		if got := must(must(New(l.store).Open(ctx, orders)).Marks(ctx)); !maps.Equal(got, want) {
			t.Fatalf("after batch %d there are %d marks, want %d", batch, len(got), len(want))
		}
		if kept := len(must(l.batches(ctx, orders))); kept > 2*marksInterval {
			t.Fatalf("after batch %d the journal has %d records", batch, kept)
		}
	}
	// The number that this writer wants is free again.
	if _, err := mark(t, slow, "late", "x"); !errors.Is(err, ErrConflict) {
		t.Errorf("a writer from before the trimming got %v, want a conflict", err)
	}
	if got := must(must(l.Open(ctx, orders)).Marks(ctx)); !maps.Equal(got, want) {
		t.Error("the late writer changed the marks")
	}
}

func TestOneOfTwoRivalsWins(t *testing.T) {
	l := newLake(t)
	head := must(l.Open(t.Context(), orders))
	must(mark(t, head, "first", "x"))
	if _, err := mark(t, head, "second", "x"); !errors.Is(err, ErrConflict) {
		t.Errorf("got %v, want a conflict", err)
	}
	if marks := must(must(l.Open(t.Context(), orders)).Marks(t.Context())); !maps.Equal(marks, map[string]string{"first": "x"}) {
		t.Errorf("the marks are %v", marks)
	}
}

func TestALostRecordIsNotTakenForNoMarks(t *testing.T) {
	ctx, l := t.Context(), newLake(t)
	head := must(l.Open(ctx, orders))
	for _, key := range []string{"a", "b", "c"} {
		head = must(mark(t, head, key, "x"))
	}
	if err := l.store.Delete(ctx, recordKey(orders, 2)); err != nil {
		t.Fatal(err)
	}
	if _, err := must(l.Open(ctx, orders)).Marks(ctx); err == nil || !strings.Contains(err.Error(), "backup") {
		t.Errorf("got %v, want an error with a way out", err)
	}
}
