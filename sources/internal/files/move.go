package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

func (f *folder) Archived(_ context.Context, path string, size int64) (string, error) {
	path = filepath.Join(f.archive, filepath.FromSlash(path))
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", fs.ErrNotExist
	}
	digests, err := digestPrefixes(path, []int64{size})
	return digests[size], err
}

func (f *folder) archivedEntry(_ context.Context, name, place string) fileEntry {
	entry := fileEntry{Name: name, Path: place, archived: true}
	info, err := os.Stat(f.locateEntry(entry))
	entry.Err = err
	if err == nil {
		entry.Size, entry.Modified, entry.Version = info.Size(), info.ModTime(), versionOf(info)
	}
	return entry
}

func (f *folder) Archive(_ context.Context, entry fileEntry, to string) error {
	from := f.locateEntry(entry)
	to = filepath.Join(f.archive, filepath.FromSlash(to))
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	before, err := f.check(entry)
	if err != nil {
		return err
	}
	// A link would lead elsewhere once moved.
	if info, err := os.Lstat(from); err == nil && info.Mode().IsRegular() {
		if err := renameNew(from, to); err == nil {
			return keepIfSame(before, from, to)
		} else if errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return f.moveByCopy(entry, from, to)
}

// keepIfSame moves a file back if it was written or swapped just before it was moved.
func keepIfSame(before fs.FileInfo, from, to string) error {
	after, err := os.Stat(to)
	if err != nil || os.SameFile(before, after) && before.Size() == after.Size() && before.ModTime().Equal(after.ModTime()) {
		return err
	}
	if err := renameNew(to, from); err != nil {
		return errors.New("it changed as it was moved, and " + to + " has content that was not read; move that back under another name")
	}
	return errChanged
}

// moveByCopy serves where a rename cannot, such as across disks. The copy is durable before the original goes.
func (f *folder) moveByCopy(entry fileEntry, from, to string) error {
	if exists(to) {
		return fs.ErrExist
	}
	// What is written after the copy would be lost.
	if _, isKnown := isOpenForWriting(from); !isKnown && time.Since(entry.Modified).Abs() < longestPause {
		return errChanged
	}
	copied, err := copyBeside(from, to, entry)
	defer os.Remove(copied)
	if err != nil {
		return err
	}
	if !f.Intact(entry) {
		return errChanged
	}
	if err := renameNew(copied, to); errors.Is(err, fs.ErrExist) {
		return err
	} else if err != nil {
		// This file system cannot refuse to overwrite, but the name was free a moment ago.
		if err := os.Rename(copied, to); err != nil {
			return err
		}
	}
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	if err = errors.Join(dir.Sync(), dir.Close()); err == nil && !f.Intact(entry) {
		err = errChanged
	}
	if err == nil {
		err = os.Remove(from)
	}
	if err != nil && exists(from) {
		os.Remove(to)
	}
	return err
}

func copyBeside(from, to string, entry fileEntry) (string, error) {
	original, err := os.Open(from)
	if err != nil {
		return "", err
	}
	defer original.Close()
	info, err := original.Stat()
	if err != nil {
		return "", err
	}
	copied, err := os.CreateTemp(filepath.Dir(to), ".archiving-")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(copied, original)
	return copied.Name(), errors.Join(err, copied.Chmod(info.Mode().Perm()), copied.Sync(), copied.Close(),
		os.Chtimes(copied.Name(), entry.Modified, entry.Modified))
}
