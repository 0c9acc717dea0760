package storage

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

// cache keeps copies of objects in a folder that any number of processes may share.
//
// A file in use carries a shared lock, and is removed only under an exclusive one; the system drops
// the locks of a process that dies. So the cache passes its limit only by what is in use, and by
// what other processes have added since they last measured it: a sixteenth of the limit each.
type cache struct {
	dir   string
	limit int64

	mu       sync.Mutex
	measured bool
	// used is the size when last measured, and unmeasured what this process has added since.
	used, unmeasured int64
}

// partial ends the name of a file that is still being written.
const partial = ".download"

func (c *cache) path(identity string) string {
	sum := sha256.Sum256([]byte(identity))
	return filepath.Join(c.dir, hex.EncodeToString(sum[:20]))
}

// lock opens a file that exists, and locks it. It fails if the file was removed meanwhile.
func lock(path string, take func(*flock.Flock) (bool, error)) (*flock.Flock, error) {
	held := flock.New(path, flock.SetFlag(os.O_RDWR))
	taken, err := take(held)
	if err != nil {
		return nil, err
	}
	if !taken {
		return nil, fs.ErrExist
	}
	locked, lockedErr := held.Stat()
	named, namedErr := os.Stat(path)
	if lockedErr != nil || namedErr != nil || !os.SameFile(locked, named) {
		_ = held.Close()
		return nil, fs.ErrNotExist
	}
	return held, nil
}

func shared(file *flock.Flock) (bool, error) { return true, file.RLock() }

// hold returns the path of an object's copy, which stays until release is called.
// On a miss, fetch must write the object to a new file in a folder.
func (c *cache) hold(identity string, fetch func(dir string) (string, error)) (path string, release func(), err error) {
	path = c.path(identity)
	held, err := lock(path, shared)
	for errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(c.dir, 0o777); err != nil {
			return "", nil, err
		}
		var fetched string
		if fetched, err = fetch(c.dir); err != nil {
			return "", nil, err
		}
		held, err = c.publish(fetched, path)
		if errors.Is(err, fs.ErrExist) {
			held, err = lock(path, shared)
		}
	}
	if err != nil {
		return "", nil, err
	}
	now := time.Now()
	_ = os.Chtimes(path, now, now) // the least recently used go first
	return path, sync.OnceFunc(func() { c.release(held) }), nil
}

// publish moves a file into the cache, locked. It never replaces one, which another process may hold.
func (c *cache) publish(from, path string) (*flock.Flock, error) {
	defer func() { _ = os.Remove(from) }()
	size, err := flush(from)
	if err != nil {
		return nil, err
	}
	// The first lock covers the time until the file is locked under its lasting name.
	first, err := lock(from, shared)
	if err != nil {
		return nil, err
	}
	defer first.Close()
	if err := os.Link(from, path); err != nil {
		return nil, err
	}
	c.grow(size)
	return lock(path, shared)
}

// flush keeps a power cut from leaving a short file under a good name.
func flush(path string) (size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), file.Sync()
}

// adopt takes over a file with an object's content.
func (c *cache) adopt(identity, from string) error {
	if err := os.MkdirAll(c.dir, 0o777); err != nil {
		return err
	}
	c.forget(identity)
	held, err := c.publish(from, c.path(identity))
	if err == nil {
		c.release(held)
	}
	return err
}

func (c *cache) put(identity string, data []byte) error {
	if err := os.MkdirAll(c.dir, 0o777); err != nil {
		return err
	}
	from := filepath.Join(c.dir, rand.Text()+partial)
	if err := os.WriteFile(from, data, 0o666); err != nil {
		return errors.Join(err, os.Remove(from))
	}
	return c.adopt(identity, from)
}

func (c *cache) forget(identity string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.evict(c.path(identity))
}

func (c *cache) release(held *flock.Flock) {
	_ = held.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	// Still being over the limit means that all else was in use at the last trim.
	if !c.measured {
		c.trim()
	} else if c.used > c.limit {
		c.evict(held.Path())
	}
}

func (c *cache) grow(size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasWithin := c.used <= c.limit
	c.used, c.unmeasured = c.used+size, c.unmeasured+size
	if !c.measured || c.unmeasured > c.limit/16 || wasWithin && c.used > c.limit {
		c.trim()
	}
}

// trim measures the cache, and if it is over its limit, makes a tenth of that free.
func (c *cache) trim() {
	entries, _ := os.ReadDir(c.dir)
	var files []fs.FileInfo
	c.measured, c.used, c.unmeasured = true, 0, 0
	for _, entry := range entries {
		switch info, err := entry.Info(); {
		case err != nil:
		case !strings.HasSuffix(info.Name(), partial):
			files, c.used = append(files, info), c.used+info.Size()
		case time.Since(info.ModTime()) > time.Hour:
			_ = os.Remove(filepath.Join(c.dir, info.Name())) // a killed process left it
		}
	}
	if c.used <= c.limit {
		return
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for i := 0; i < len(files) && c.used > c.limit-c.limit/10; i++ {
		c.evict(filepath.Join(c.dir, files[i].Name()))
	}
}

// ClearCache removes every copy that is not in use.
func (s *bucketStore) ClearCache() {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	entries, _ := os.ReadDir(s.cache.dir)
	for _, entry := range entries {
		s.cache.evict(filepath.Join(s.cache.dir, entry.Name()))
	}
	s.cache.measured = false
}

// evict removes a file unless it is in use.
func (c *cache) evict(path string) {
	held, err := lock(path, (*flock.Flock).TryLock)
	if err != nil {
		return
	}
	defer held.Close()
	if info, err := held.Stat(); err == nil && os.Remove(path) == nil {
		c.used -= info.Size()
	}
}
