package files

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// own are the workspace's names for what is not data.
var own = []string{
	"lake", "metadata", "metadata.yaml", "metadata.yml",
	"control.db", "control.db-wal", "control.db-shm", "control.db-journal",
}

// versionOf uses the time of the last change as well, which unlike that of modification cannot be set back.
func versionOf(info fs.FileInfo) string {
	var version [24]byte
	binary.BigEndian.PutUint64(version[0:], uint64(info.Size()))
	binary.BigEndian.PutUint64(version[8:], uint64(info.ModTime().UnixNano()))
	binary.BigEndian.PutUint64(version[16:], uint64(changeTime(info).UnixNano()))
	return string(version[:])
}

func (f *folder) List(ctx context.Context) ([]fileEntry, error) {
	if err := f.checkBound(filepath.Join(f.root, f.only)); err != nil {
		return nil, f.explain(err)
	}
	if f.only != "" {
		return f.listOne()
	}
	real, err := filepath.EvalSymlinks(f.root)
	if err != nil {
		return nil, f.explain(err)
	}
	var barred []string
	workspace := resolved(f.workspace)
	for _, name := range own {
		barred = append(barred, filepath.Join(workspace, name))
	}
	if f.archive != "" {
		barred = append(barred, resolved(f.archive))
	}
	entries, err := walk(ctx, f, real, f.pattern, barred)
	if err != nil && ctx.Err() == nil {
		err = f.explain(err)
	}
	return entries, err
}

func (f *folder) readDir(path string) ([]fs.FileInfo, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdir(-1)
}

func (f *folder) stat(path string) (fs.FileInfo, error) {
	if err := f.checkBound(path); err != nil {
		return nil, err
	}
	return os.Stat(path)
}

func (f *folder) resolve(path string) string { return resolved(path) }

func (f *folder) listOne() ([]fileEntry, error) {
	info, err := os.Stat(filepath.Join(f.root, f.only))
	if errors.Is(err, fs.ErrNotExist) && f.archive != "" {
		return nil, nil
	}
	if err != nil {
		return nil, f.explain(err)
	}
	return []fileEntry{f.entry(f.only, info)}, nil
}

// tree is a file system, on this machine or another.
type tree interface {
	// readDir does not follow links, and stat does.
	readDir(path string) ([]fs.FileInfo, error)
	stat(path string) (fs.FileInfo, error)
	// resolve follows the links in a path.
	resolve(path string) string
	// entry takes a path beneath the source's folder. info is nil for what cannot be examined.
	entry(path string, info fs.FileInfo) fileEntry
}

// walk lists a folder, but for the paths that are barred. Neither has links in it.
func walk(ctx context.Context, t tree, root string, pattern pathPattern, barred []string) ([]fileEntry, error) {
	w := walker{tree: t, ctx: ctx, pattern: pattern, realRoot: root, barred: map[string]bool{}}
	for _, path := range barred {
		w.barred[path] = true
	}
	if err := w.enter("", root); err != nil {
		return nil, err
	}
	w.followLinks()
	return w.entries, ctx.Err()
}

// walker lists a folder. It follows links last, and takes no file twice, so a link to what is
// listed anyway adds nothing.
type walker struct {
	tree
	pattern  pathPattern
	ctx      context.Context
	realRoot string
	barred   map[string]bool
	entries  []fileEntry
	links    []link
	// taken has the real paths of the files listed and of the folders entered through links.
	// It is nil until a link is followed.
	taken map[string]bool
}

type link struct{ path, real string }

// enter lists the folder at a path beneath the root, which is really at real.
func (w *walker) enter(at, real string) error {
	children, err := w.readDir(real)
	if err != nil {
		return err
	}
	w.entries = slices.Grow(w.entries, len(children))
	if at != "" {
		at += "/"
	}
	real = strings.TrimSuffix(real, string(filepath.Separator)) + string(filepath.Separator)
	for _, child := range children {
		w.visit(at+child.Name(), real+child.Name(), child)
	}
	return nil
}

func (w *walker) visit(path, real string, info fs.FileInfo) {
	switch {
	case w.barred[real], w.taken[real]:
	case info.Mode().IsRegular() && w.pattern.Wants(path):
		w.take(real)
		w.entries = append(w.entries, w.entry(path, info))
	case info.Mode()&fs.ModeSymlink != 0:
		w.links = append(w.links, link{path, real})
	case info.IsDir() && w.pattern.Enters(path) && w.ctx.Err() == nil:
		w.take(real)
		if err := w.enter(path, real); err != nil && !errors.Is(err, fs.ErrNotExist) {
			w.fail(path+"/", err)
		}
	}
}

func (w *walker) take(real string) {
	if w.taken != nil {
		w.taken[real] = true
	}
}

func (w *walker) fail(path string, err error) {
	entry := w.entry(path, nil)
	entry.Err = err
	w.entries = append(w.entries, entry)
}

func (w *walker) followLinks() {
	if len(w.links) == 0 {
		return
	}
	w.taken = make(map[string]bool, len(w.entries))
	for _, entry := range w.entries {
		w.taken[filepath.Join(w.realRoot, entry.Path)] = true
	}
	for len(w.links) > 0 {
		links := w.links
		w.links = nil
		slices.SortFunc(links, func(a, b link) int { return strings.Compare(a.path, b.path) })
		for _, l := range links {
			w.follow(l)
		}
	}
}

func (w *walker) follow(l link) {
	info, err := w.stat(l.real)
	target := w.resolve(l.real)
	if _, isOutside := errors.AsType[outOfBounds](err); isOutside && w.pattern.Wants(l.path) {
		w.fail(l.path, err)
		return
	}
	if err != nil || target == l.real { // some servers do not say where a link leads
		if w.pattern.Wants(l.path) {
			w.fail(l.path, errors.New("it is a link that leads nowhere readable; repair or remove it"))
		}
		return
	}
	_, leadsUp := within(target, l.real)
	_, leadsAbove := within(target, w.realRoot)
	for barred := range w.barred {
		_, isBarred := within(barred, target)
		if isBarred {
			return
		}
	}
	if !leadsUp && !leadsAbove {
		w.visit(l.path, target, info)
	}
}
