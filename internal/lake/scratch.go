package lake

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

// scratch is this process's folder for files that are not in a table yet. A lock beside it shows
// that its owner lives, so the next process can clear away what a killed one left.
type scratch struct {
	// parent is the lake's own folder for such files. When it is empty, they go among other programs':
	// in shared, or else in the system's temporary folder.
	parent, shared string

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

// TempFolder returns a private folder in another, by default the system's temporary one, and the way to remove it.
// If the process is killed first, the next that needs scratch space there does that, and so does SweepTemp.
func TempFolder(in string) (dir string, remove func(), err error) {
	s := &scratch{shared: in}
	dir, err = s.open()
	return dir, func() { _ = s.close() }, err
}

// SweepTemp clears away what killed processes left of TempFolder.
func SweepTemp(in string) { (&scratch{shared: in}).sweep() }

func (s *scratch) place() (parent, prefix string, mode os.FileMode) {
	if s.parent != "" {
		return s.parent, "run-", 0o777
	}
	return cmp.Or(s.shared, os.TempDir()), "ingest-run-", 0o700
}

func (s *scratch) open() (dir string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dir != "" {
		return s.dir, nil
	}
	parent, prefix, mode := s.place()
	if s.parent != "" {
		if err := os.MkdirAll(parent, mode); err != nil {
			return "", err
		}
		SweepTemp("")
	}
	s.sweep()
	// The lock comes before the folder, and sweep goes by folders, so it never takes a newcomer's.
	dir = filepath.Join(parent, prefix+rand.Text())
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, mode); err != nil {
		return "", errors.Join(err, lock.Close())
	}
	s.dir, s.lock = dir, lock
	return dir, nil
}

func (s *scratch) sweep() {
	parent, prefix, _ := s.place()
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		dir := filepath.Join(parent, entry.Name())
		if s.parent == "" && !isTempFolder(dir) {
			continue
		}
		lock := flock.New(dir + ".lock")
		if free, _ := lock.TryLock(); free {
			_ = removeScratch(dir, lock)
		}
	}
}

var tempName = regexp.MustCompile(`^ingest-run-[A-Z2-7]{26,}$`)

// isTempFolder tells ours from a user's folder of a like name. If a cleaner has taken its lock, its owner may still live.
func isTempFolder(dir string) bool {
	_, err := os.Stat(dir + ".lock")
	return err == nil && tempName.MatchString(filepath.Base(dir))
}

func removeScratch(dir string, lock *flock.Flock) error {
	err := os.RemoveAll(dir)
	if err == nil { // else a later sweep needs the lock
		err = os.RemoveAll(lock.Path())
	}
	return errors.Join(err, lock.Close())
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
