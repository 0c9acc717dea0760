package lake

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

// scratch is this process's folder for files that are not in a table yet. A lock beside it shows
// that its owner lives, so the next process can clear away what a killed one left.
type scratch struct {
	parent string // the system's temporary folder, when empty

	mu   sync.Mutex
	dir  string
	lock *flock.Flock
}

// TempDir returns a new, empty folder on the same disk as the lake. It lasts until Close at most.
func (l *Lake) TempDir() (string, error) {
	parent, err := l.scratch.open()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(parent, rand.Text())
	return dir, os.Mkdir(dir, 0o777)
}

// SweepScratch clears away what killed processes left.
func (l *Lake) SweepScratch() { l.scratch.sweep() }

func (s *scratch) open() (dir string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dir != "" {
		return s.dir, nil
	}
	if s.parent == "" {
		s.dir, err = os.MkdirTemp("", "ingest-")
		return s.dir, err
	}
	if err := os.MkdirAll(s.parent, 0o777); err != nil {
		return "", err
	}
	s.sweep()
	// The lock comes before the folder, and sweep goes by folders, so it never takes a newcomer's.
	dir = filepath.Join(s.parent, "run-"+rand.Text())
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return "", errors.Join(err, lock.Close())
	}
	s.dir, s.lock = dir, lock
	return dir, nil
}

func (s *scratch) sweep() {
	entries, _ := os.ReadDir(s.parent)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), "run-") {
			continue
		}
		dir := filepath.Join(s.parent, entry.Name())
		lock := flock.New(dir + ".lock")
		if free, _ := lock.TryLock(); free {
			_ = removeScratch(dir, lock)
		}
	}
}

func removeScratch(dir string, lock *flock.Flock) error {
	err := os.RemoveAll(dir)
	if lock != nil {
		err = errors.Join(err, os.RemoveAll(lock.Path()), lock.Close())
	}
	return err
}

func (s *scratch) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dir == "" {
		return nil
	}
	err := removeScratch(s.dir, s.lock)
	s.dir, s.lock = "", nil
	return err
}
