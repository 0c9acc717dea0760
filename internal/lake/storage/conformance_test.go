package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"
)

// runConformance tests stores that open makes, each new and empty.
func runConformance(t *testing.T, open func(*testing.T) Store) {
	for name, test := range map[string]func(*testing.T, Store){
		"Missing": missing, "CreateNeverOverwrites": createNeverOverwrites, "OneRivalWins": oneRivalWins,
		"Listing": listing, "OddKeys": oddKeys, "ImportAndLocal": importAndLocal, "KeysStayInside": keysStayInside,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func holds(t *testing.T, s Store, key, want string) {
	t.Helper()
	if got, err := s.Get(t.Context(), key); err != nil || string(got) != want {
		t.Errorf("%q holds %q (%v), want %q", key, got, err, want)
	}
}

func missing(t *testing.T, s Store) {
	_, getErr := s.Get(t.Context(), "no/key")
	_, statErr := s.Stat(t.Context(), "no/key")
	_, _, localErr := s.Local(t.Context(), "no/key")
	for _, err := range []error{getErr, statErr, localErr} {
		if !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a missing key gave %v", err)
		}
	}
	check(t, s.Delete(t.Context(), "no/key"))
	names, listErr := s.List(t.Context(), "no")
	objects, walkErr := s.Walk(t.Context(), "no")
	check(t, errors.Join(listErr, walkErr))
	if len(names)+len(objects) > 0 {
		t.Errorf("a missing folder holds %v, %v", names, objects)
	}
}

func createNeverOverwrites(t *testing.T, s Store) {
	check(t, s.Create(t.Context(), "log/1", []byte("first")))
	for _, content := range []string{"second", "first", ""} {
		if err := s.Create(t.Context(), "log/1", []byte(content)); !errors.Is(err, fs.ErrExist) {
			t.Errorf("creating it again with %q gave %v", content, err)
		}
	}
	holds(t, s, "log/1", "first")
	check(t, s.Put(t.Context(), "log/1", []byte("replaced")))
	holds(t, s, "log/1", "replaced")
	check(t, s.Delete(t.Context(), "log/1"))
	check(t, s.Create(t.Context(), "log/1", nil))
	holds(t, s, "log/1", "")
}

func oneRivalWins(t *testing.T, s Store) {
	for round := range 3 {
		key, results := fmt.Sprint("log/", round), make([]error, 3)
		var rivals sync.WaitGroup
		for i := range results {
			rivals.Go(func() { results[i] = s.Create(t.Context(), key, fmt.Append(nil, i)) })
		}
		rivals.Wait()
		winner := slices.Index(results, nil)
		for i, err := range results {
			if winner < 0 || i != winner && !errors.Is(err, fs.ErrExist) {
				t.Fatalf("the rivals got %v", results)
			}
		}
		holds(t, s, key, fmt.Sprint(winner))
	}
}

func listing(t *testing.T, s Store) {
	keys := []string{"t/a-b", "t/a.x", "t/a/1", "t/a/deep/2", "t/a0", "t2/other"}
	for _, key := range keys {
		check(t, s.Put(t.Context(), key, []byte(key)))
	}
	for dir, want := range map[string][]string{"t": {"a-b", "a.x", "a/", "a0"}, "t/a/": {"1", "deep/"}, "": {"t/", "t2/"}} {
		if names, err := s.List(t.Context(), dir); err != nil || !slices.Equal(names, want) {
			t.Errorf("%q lists %q (%v), want %q", dir, names, err, want)
		}
	}
	for dir, want := range map[string][]string{"t": keys[:5], "t/a/": keys[2:4], "": keys} {
		objects, err := s.Walk(t.Context(), dir)
		if err != nil || !slices.EqualFunc(objects, want, func(o Object, key string) bool {
			return o.Key == key && o.Size == int64(len(key)) && time.Since(o.Modified).Abs() < time.Hour
		}) {
			t.Errorf("%q holds %v (%v), want %q", dir, objects, err, want)
		}
	}
}

func oddKeys(t *testing.T, s Store) {
	keys := []string{"t/a b+c", "t/city=S%C3%A3o%2FPaulo/x~1", "t/q?#&<'>", "t/r[1]*", "t/żółć"}
	for _, key := range keys {
		check(t, s.Create(t.Context(), key, []byte(key)))
		holds(t, s, key, key)
	}
	objects, err := s.Walk(t.Context(), "t")
	if err != nil || !slices.EqualFunc(objects, keys, func(o Object, key string) bool { return o.Key == key }) {
		t.Errorf("got %v (%v), want %q", objects, err, keys)
	}
}

func importAndLocal(t *testing.T, s Store) {
	content := make([]byte, 17<<20) // large enough to go in parts
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	path := filepath.Join(s.Scratch(), "new")
	check(t, errors.Join(os.MkdirAll(s.Scratch(), 0o777), os.WriteFile(path, content, 0o666)))
	check(t, s.Import(t.Context(), path, "t/imported"))
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the imported file is still there: %v", err)
	}
	check(t, s.Create(t.Context(), "t/created", content))
	if err := s.Create(t.Context(), "t/imported", content[1:]); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a large object overwrote another: %v", err)
	}
	for _, key := range []string{"t/imported", "t/created"} {
		local, release, err := s.Local(t.Context(), key)
		check(t, err)
		copied, readErr := os.ReadFile(local)
		release()
		stored, getErr := s.Get(t.Context(), key)
		object, statErr := s.Stat(t.Context(), key)
		check(t, errors.Join(readErr, getErr, statErr, s.Delete(t.Context(), key)))
		if !bytes.Equal(copied, content) || !bytes.Equal(stored, content) || object.Size != int64(len(content)) {
			t.Errorf("%s changed: %d, %d and %d bytes of %d", key, len(copied), len(stored), object.Size, len(content))
		}
		if _, _, err := s.Local(t.Context(), key); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the deleted %s gave %v", key, err)
		}
	}
}

func keysStayInside(t *testing.T, s Store) {
	check(t, s.Put(t.Context(), "../../outside", []byte("x")))
	holds(t, s, "outside", "x")
}

func TestFolderConforms(t *testing.T) {
	runConformance(t, func(t *testing.T) Store { return NewFolder(t.TempDir() + "/lake") })
}
