package storage

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func readLocal(t *testing.T, s Store, key string) string {
	path, release, err := s.Local(t.Context(), key)
	noError(t, err)
	defer release()
	return string(must(os.ReadFile(path)))
}

func contentOf(object int) string { return strings.Repeat(fmt.Sprintf("%04d", object), 25) }

func holdObject(c *cache, object int) (string, func(), error) {
	return c.hold(fmt.Sprint(object), func(dir string) (string, error) {
		path := filepath.Join(dir, rand.Text()+partial)
		return path, os.WriteFile(path, []byte(contentOf(object)), 0o666)
	})
}

func TestCachePassesItsLimitOnlyForFilesInUse(t *testing.T) {
	c := &cache{dir: t.TempDir(), limit: 500}
	var releases []func()
	for object := range 20 {
		_, release, err := holdObject(c, object)
		noError(t, err)
		releases = append(releases, release)
	}
	if held := len(must(os.ReadDir(c.dir))); held != 20 {
		t.Errorf("%d of the 20 files in use are left", held)
	}
	for _, release := range releases {
		release()
	}
	if kept := len(must(os.ReadDir(c.dir))); kept != 5 {
		t.Errorf("%d files of 100 bytes are kept within 500", kept)
	}
}

// Locks belong to open files, so caches in one process exclude each other as processes do.
func TestSharedCacheNeverTakesAFileInUse(t *testing.T) {
	dir := t.TempDir()
	var users sync.WaitGroup
	for seed := range uint64(4) {
		users.Go(func() {
			c, random := &cache{dir: dir, limit: 300}, mathrand.New(mathrand.NewPCG(seed, 0))
			for range 150 {
				object := random.IntN(10)
				path, release, err := holdObject(c, object)
				if err != nil {
					t.Error(err)
					return
				}
				c.forget(fmt.Sprint(random.IntN(10)))
				if got, err := os.ReadFile(path); string(got) != contentOf(object) {
					t.Errorf("object %d reads %q (%v)", object, got, err)
				}
				release()
			}
		})
	}
	users.Wait()
}
