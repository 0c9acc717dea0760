package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Folder is a Store on a local file system.
type Folder struct {
	// OnSync, if set, is told of each file and folder that was synced, so that a test can play a power cut.
	OnSync func(path string)

	root string
	// disposable spares the syncs, where nothing need outlive the process.
	disposable bool
	// durable holds the folders whose own entry this process has synced.
	durable sync.Map
}

// NewFolder returns the store at an absolute path, which it creates on the first write.
func NewFolder(root string) *Folder { return &Folder{root: filepath.Clean(root)} }

// NewScratchFolder is NewFolder for a store that will be thrown away. Its writes are not durable.
func NewScratchFolder(root string) *Folder {
	return &Folder{root: filepath.Clean(root), disposable: true}
}

// Locate implements Store. No key leads out of the root.
func (f *Folder) Locate(key string) string {
	return filepath.Join(f.root, filepath.Clean(string(filepath.Separator)+filepath.FromSlash(key)))
}

// Scratch implements Store. It is inside the root, so that Import is a rename.
func (f *Folder) Scratch() string { return f.Locate("_scratch") }

// Get implements Store.
func (f *Folder) Get(_ context.Context, key string) ([]byte, error) {
	return os.ReadFile(f.Locate(key))
}

// Stat implements Store.
func (f *Folder) Stat(_ context.Context, key string) (Object, error) {
	info, err := os.Stat(f.Locate(key))
	if err != nil {
		return Object{}, err
	}
	return Object{Key: key, Size: info.Size(), Modified: info.ModTime()}, nil
}

// Create implements Store, with a hard link: unlike a rename, it refuses to overwrite.
func (f *Folder) Create(_ context.Context, key string, data []byte) error {
	return f.write(key, data, os.Link)
}

// Put implements Store.
func (f *Folder) Put(_ context.Context, key string, data []byte) error {
	return f.write(key, data, os.Rename)
}

func (f *Folder) write(key string, data []byte, publish func(from, to string) error) error {
	path := f.Locate(key)
	dir := filepath.Dir(path)
	if err := f.makeDir(dir); err != nil {
		return err
	}
	temp := filepath.Join(dir, "."+rand.Text()+".tmp")
	defer func() { _ = os.Remove(temp) }()
	if err := os.WriteFile(temp, data, 0o666); err != nil {
		return err
	}
	return f.publishSynced(temp, path, publish)
}

// Import implements Store.
func (f *Folder) Import(_ context.Context, path, key string) error {
	target := f.Locate(key)
	if err := f.makeDir(filepath.Dir(target)); err != nil {
		return err
	}
	_, left := os.Lstat(path)
	_, arrived := os.Lstat(target)
	if errors.Is(left, fs.ErrNotExist) && arrived == nil { // an earlier try moved it, and failed after that
		return f.sync(filepath.Dir(target))
	}
	return f.publishSynced(path, target, os.Rename)
}

func (f *Folder) publishSynced(from, to string, publish func(from, to string) error) error {
	if err := f.sync(from); err != nil {
		return err
	}
	if err := publish(from, to); err != nil {
		return err
	}
	return f.sync(filepath.Dir(to))
}

// makeDir creates a folder so that it survives a power cut. One that exists is synced too:
// whoever made it may have been killed before doing so.
func (f *Folder) makeDir(dir string) error {
	err := os.Mkdir(dir, 0o777)
	if _, synced := f.durable.Load(dir); synced && errors.Is(err, fs.ErrExist) {
		return nil
	}
	parent := filepath.Dir(dir)
	if len(dir) > len(f.root) || errors.Is(err, fs.ErrNotExist) {
		if err := f.makeDir(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := f.sync(parent); err != nil {
		return err
	}
	f.durable.Store(dir, true)
	return nil
}

func (f *Folder) sync(path string) error {
	if f.disposable {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if err = errors.Join(file.Sync(), file.Close()); err == nil && f.OnSync != nil {
		f.OnSync(path)
	}
	return err
}

// Delete implements Store, and removes the folders that it leaves empty.
func (f *Folder) Delete(_ context.Context, key string) error {
	path := f.Locate(key)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for dir := filepath.Dir(path); len(dir) > len(f.root) && os.Remove(dir) == nil; dir = filepath.Dir(dir) {
		f.durable.Delete(dir)
	}
	return nil
}

// List implements Store.
func (f *Folder) List(_ context.Context, dir string) ([]string, error) {
	entries, err := os.ReadDir(f.Locate(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
		if entry.IsDir() {
			names[i] += "/"
		}
	}
	slices.Sort(names)
	return names, err
}

// Walk implements Store.
func (f *Folder) Walk(ctx context.Context, dir string) ([]Object, error) {
	names, err := f.List(ctx, dir)
	if err != nil {
		return nil, err
	}
	var objects []Object
	for _, name := range names {
		key := strings.TrimPrefix(strings.TrimSuffix(dir, "/")+"/"+name, "/")
		if strings.HasSuffix(name, "/") {
			inner, err := f.Walk(ctx, key)
			if err != nil {
				return nil, err
			}
			objects = append(objects, inner...)
			continue
		}
		switch object, err := f.Stat(ctx, key); {
		case err == nil:
			objects = append(objects, object)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return objects, nil
}

// Local implements Store.
func (f *Folder) Local(ctx context.Context, key string) (string, func(), error) {
	_, err := f.Stat(ctx, key)
	return f.Locate(key), func() {}, err
}
