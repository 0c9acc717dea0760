package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata/controldb"
)

// A table's lock is one byte of one file, so a thousand tables take one descriptor, and the system
// frees it when its holder dies. Locks only spare rivals wasted work: the journal keeps the data right.
//
// The system gives such locks to the process, and drops them all when it closes any descriptor of
// the file. So a process opens the file once, and tracks its own holders.
var lockFiles = struct {
	sync.Mutex
	byPath map[string]*lockFile
}{byPath: map[string]*lockFile{}}

type lockFile struct {
	*os.File
	held map[int64]bool
}

// gate is the byte held while taking others, so that two runs never get half of the tables each.
const gate = 0

// ErrBusy is the error when another live run holds a table.
var ErrBusy = errors.New("another run holds it; try again later, or pass --wait")

// Lock takes the tables that are free, and returns the others. With wait, it takes all or waits.
func (r *Resources) Lock(ctx context.Context, names []lake.Name, wait bool) (busy map[lake.Name]bool, unlock func(), err error) {
	path := filepath.Join(r.config.Dir, storage.WorkDir, "lock")
	for {
		if busy, unlock, err = tryLock(path, names); err != nil {
			return nil, nil, fmt.Errorf("lock %s: %w", path, err)
		}
		if !wait || len(busy) == 0 {
			return busy, unlock, nil
		}
		unlock()
		if err := fault.Sleep(ctx, 50*time.Millisecond); err != nil {
			return nil, nil, err
		}
	}
}

// LockAll is Lock for work that needs all of its tables.
func (r *Resources) LockAll(ctx context.Context, names []lake.Name, wait bool) (unlock func(), err error) {
	busy, unlock, err := r.Lock(ctx, names, wait)
	for name := range busy {
		unlock()
		return nil, fmt.Errorf("%s: %w", name, ErrBusy)
	}
	return unlock, err
}

func tryLock(path string, names []lake.Name) (busy map[lake.Name]bool, unlock func(), err error) {
	lockFiles.Lock()
	defer lockFiles.Unlock()
	file, err := openLockFile(path)
	if err != nil {
		return nil, nil, err
	}
	var taken []int64
	busy, err = map[lake.Name]bool{}, file.set(syscall.F_SETLKW, syscall.F_WRLCK, gate)
	for i := 0; i < len(names) && err == nil; i++ {
		offset := int64(xxh3.HashString(strings.ToLower(names[i].String()))>>2) + 1
		if !file.held[offset] {
			err = file.set(syscall.F_SETLK, syscall.F_WRLCK, offset)
		}
		if file.held[offset] || errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EACCES) {
			busy[names[i]], err = true, nil
		} else if err == nil {
			file.held[offset], taken = true, append(taken, offset)
		}
	}
	if err = errors.Join(err, file.set(syscall.F_SETLK, syscall.F_UNLCK, gate)); err != nil || len(taken) == 0 {
		file.release(path, taken)
		return busy, func() {}, err
	}
	return busy, sync.OnceFunc(func() {
		lockFiles.Lock()
		defer lockFiles.Unlock()
		file.release(path, taken)
	}), nil
}

func openLockFile(path string) (*lockFile, error) {
	if file, ok := lockFiles.byPath[path]; ok {
		return file, nil
	}
	if err := makeWorkDir(filepath.Dir(path)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return nil, err
	}
	lockFiles.byPath[path] = &lockFile{file, map[int64]bool{}}
	return lockFiles.byPath[path], nil
}

// makeWorkDir makes the folder for locks, spilled rows and a bucket's files, which other users have no business to read.
func makeWorkDir(path string) error {
	err := os.MkdirAll(path, 0o777)
	controldb.Restrict(path)
	return err
}

func (f *lockFile) set(command int, kind int16, offset int64) error {
	for {
		err := syscall.FcntlFlock(f.Fd(), command, &syscall.Flock_t{Type: kind, Start: offset, Len: 1})
		if !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

func (f *lockFile) release(path string, offsets []int64) {
	if len(offsets) == len(f.held) {
		delete(lockFiles.byPath, path)
		_ = f.Close()
		return
	}
	for _, offset := range offsets {
		delete(f.held, offset)
		_ = f.set(syscall.F_SETLK, syscall.F_UNLCK, offset)
	}
}
