package testkit

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"ingest/internal/lake/storage"
)

// disk keeps only what was synced: a file's content, and a folder's list of names.
type disk struct {
	mu      sync.Mutex
	root    uint64
	files   map[uint64][]byte
	folders map[uint64]map[string]entry
	// open keeps each inode's number from being used again.
	open []*os.File
}

type entry struct {
	inode uint64
	isDir bool
}

func (d *disk) inode(path string) (entry, bool) {
	file, err := os.Open(path)
	if err != nil {
		return entry{}, false
	}
	info, _ := file.Stat()
	found := entry{info.Sys().(*syscall.Stat_t).Ino, info.IsDir()}
	if _, known := d.files[found.inode]; known {
		_ = file.Close()
	} else {
		d.files[found.inode], d.open = nil, append(d.open, file)
	}
	return found, true
}

func (d *disk) sync(path string) {
	self, ok := d.inode(path)
	if !ok {
		return
	}
	if !self.isDir {
		d.files[self.inode], _ = os.ReadFile(path)
		return
	}
	d.folders[self.inode] = map[string]entry{}
	children, _ := os.ReadDir(path)
	for _, child := range children {
		if found, ok := d.inode(filepath.Join(path, child.Name())); ok {
			d.folders[self.inode][child.Name()] = found
		}
	}
}

// restore writes what a power cut would leave. A file that is named but was never synced is empty.
func (d *disk) restore(t *testing.T, folder uint64, to string) {
	if err := os.MkdirAll(to, 0o777); err != nil {
		t.Error(err)
	}
	for name, child := range d.folders[folder] {
		if child.isDir {
			d.restore(t, child.inode, filepath.Join(to, name))
		} else if err := os.WriteFile(filepath.Join(to, name), d.files[child.inode], 0o666); err != nil {
			t.Error(err)
		}
	}
}

func TestAPowerCutLosesOnlyWhatWasNotCommitted(t *testing.T) {
	eachStep(t, func(t *testing.T, before string, step Step) {
		dir := copyOf(t, before)
		lake := filepath.Join(dir, "lake")
		_ = os.Mkdir(lake, 0o777)
		d := &disk{files: map[uint64][]byte{}, folders: map[uint64]map[string]entry{}}
		_ = filepath.WalkDir(lake, func(path string, _ fs.DirEntry, err error) error { d.sync(path); return err })
		root, _ := d.inode(lake)
		d.root = root.inode
		var images []string
		folder := storage.NewFolder(lake)
		folder.OnSync = func(path string) {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.sync(path)
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				images = append(images, t.TempDir())
				d.restore(t, d.root, images[len(images)-1])
			}
		}
		if err := attempt(t, dir, step, func(storage.Store) storage.Store { return folder }); err != nil {
			t.Fatal(err)
		}
		for _, file := range d.open {
			_ = file.Close()
		}
		first, stride := Stride(t, faultDistance)
		for n, image := range images {
			if n%stride != first && n != len(images)-1 {
				continue
			}
			survivor := copyOf(t, before)
			_ = os.RemoveAll(filepath.Join(survivor, "lake"))
			if err := os.Rename(image, filepath.Join(survivor, "lake")); err != nil {
				t.Fatal(err)
			}
			// What a command has reported as done must be there without doing it again.
			if n == len(images)-1 {
				step.Args = []string{"maintain"}
			}
			finish(t, survivor, step, fmt.Sprint("a power cut at sync ", n))
		}
		if len(images) == 0 {
			t.Fatal("nothing was synced")
		}
	})
}
