package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"ingest/internal/fault"
	"ingest/internal/metadata"
	"ingest/sources"
)

// Connector opens folders, files and globs on this machine.
func Connector() sources.Connector {
	return sources.Connector{
		Kind: "files", MarksFiles: true, Retract: retractMarks,
		Options: func() any { return defaultOptions() },
		Open: func(ctx context.Context, config sources.Config) (sources.Source, error) {
			options := config.Options.(*Options)
			store, err := openFolder(config, options.Archive)
			if err != nil {
				return nil, err
			}
			store.bound = options.Within
			return newSource(ctx, store, config, options)
		},
	}
}

// folder is the fileStore of this machine's disk.
type folder struct {
	source    string // as the stream has it
	workspace string
	root      string
	// only is the name of the file in root, if the source is one file.
	only    string
	pattern pathPattern
	archive string
	// bound, if set, is the folder that every file must really be in.
	bound string
	// prefix and alias go before a file's path to make its names.
	prefix, alias string
}

func openFolder(config sources.Config, archive string) (*folder, error) {
	workspace, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, err
	}
	f := &folder{source: strings.TrimPrefix(config.URL, "file://"), workspace: workspace}
	if archive != "" {
		f.archive = f.absolute(archive)
	}
	if err := f.locate(); err != nil {
		return nil, err
	}
	if archive != "" {
		if _, inside := within(resolved(f.archive), resolved(f.root)); inside || strings.Contains(archive, "://") {
			return nil, metadata.OptionError{Name: "archive", Message: "must be the path of a folder that does not contain the source"}
		}
	}
	if f.only == "" && exists(filepath.Join(f.root, "_delta_log")) {
		return nil, fmt.Errorf("the source %s is a Delta table, whose files also hold deleted rows; set format: delta", f.source)
	}
	f.chooseNames()
	return f, nil
}

func (f *folder) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(f.workspace, path)
}

// checkBound refuses a path that leads out of the folder which options.within names.
func (f *folder) checkBound(path string) error {
	if f.bound == "" {
		return nil
	}
	if _, inside := within(resolved(f.absolute(f.bound)), resolved(path)); !inside {
		return outOfBounds{f.bound}
	}
	return nil
}

type outOfBounds struct{ bound string }

func (e outOfBounds) Error() string {
	return "it leads out of " + e.bound + ", to which options.within keeps the stream; put the files themselves there, not a link"
}

// locate splits the source into a folder and what to take from it. What exists is never a glob.
func (f *folder) locate() error {
	literal, glob := filepath.ToSlash(filepath.Clean(f.source)), ""
	for isGlob(literal) && !exists(f.absolute(literal)) {
		literal, glob = path.Dir(literal), path.Join(path.Base(literal), glob)
	}
	f.root = f.absolute(literal)
	info, err := os.Stat(f.root)
	switch {
	case errors.Is(err, fs.ErrNotExist) && glob == "" && f.archive != "" && exists(filepath.Join(f.archive, filepath.Base(f.root))):
		// The one file has been archived, and the next has not come.
	case err != nil:
		return f.explain(err)
	case info.IsDir():
		f.pattern, err = newPattern(glob)
		return err
	case glob != "" || !info.Mode().IsRegular():
		return fmt.Errorf("the source %s cannot be read: %s is not a folder or a plain file; correct the stream's source", f.source, f.root)
	}
	f.root, f.only = filepath.Dir(f.root), filepath.Base(f.root)
	return nil
}

func (f *folder) explain(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the source %s does not exist (there is no %s); create it, or correct the stream's source",
			f.source, filepath.Join(f.root, f.only))
	}
	return fmt.Errorf("the source %s cannot be read: %w", f.source, err)
}

// chooseNames names files relative to the workspace where they are in it, so that it can be moved.
// Others are named as the stream has them, relative or absolute, and are known by the other form too.
func (f *folder) chooseNames() {
	relative, inside := within(f.workspace, f.root)
	if !inside {
		if real, really := within(resolved(f.workspace), resolved(f.root)); really {
			relative, inside = real, true
		}
	}
	asPrefix := func(dir string) string {
		if dir == "." {
			return ""
		}
		return strings.TrimSuffix(filepath.ToSlash(dir), "/") + "/"
	}
	f.prefix, f.alias = asPrefix(relative), asPrefix(f.root)
	if !inside && filepath.IsAbs(f.source) {
		f.prefix, f.alias = f.alias, f.prefix
	}
	if inside {
		f.alias = ""
	}
}

// within returns a path relative to a folder, and whether it is that folder or beneath it.
func within(folder, path string) (string, bool) {
	relative, err := filepath.Rel(folder, path)
	if err != nil {
		return path, false
	}
	return relative, filepath.IsLocal(relative)
}

// resolved follows the links in as much of a path as exists.
func resolved(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
		return real
	}
	return filepath.Join(resolved(filepath.Dir(path)), filepath.Base(path))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (f *folder) locateEntry(entry fileEntry) string {
	if entry.archived {
		return filepath.Join(f.archive, filepath.FromSlash(entry.Path))
	}
	return filepath.Join(f.root, filepath.FromSlash(entry.Path))
}

func (f *folder) entry(path string, info fs.FileInfo) fileEntry {
	entry := fileEntry{Name: f.prefix + path, Path: path}
	if f.alias != "" {
		entry.Alias = printable(f.alias + path)
	}
	if info != nil {
		entry.Size, entry.Modified, entry.Version = info.Size(), info.ModTime(), versionOf(info)
	}
	return entry
}

// check returns a file's details if it is as it was listed.
func (f *folder) check(entry fileEntry) (fs.FileInfo, error) {
	info, err := os.Stat(f.locateEntry(entry))
	if err == nil && versionOf(info) != entry.Version {
		return nil, errChanged
	}
	return info, err
}

// Fetch returns the file itself, once the clock has moved on from its last change. Until then it
// could be written again and keep its version.
func (f *folder) Fetch(ctx context.Context, entry fileEntry, _ func() (string, error)) (string, error) {
	info, err := f.check(entry)
	if errors.Is(err, errChanged) {
		return f.locateEntry(entry), err
	} else if err != nil {
		return "", err
	}
	changed, tick := changeTime(info), 12*time.Millisecond
	if changed.Nanosecond() == 0 {
		tick = 2 * time.Second
	}
	if age := time.Since(changed); age.Abs() < tick {
		err = fault.Sleep(ctx, tick-age)
	}
	return f.locateEntry(entry), err
}

func (f *folder) Intact(entry fileEntry) bool {
	_, err := f.check(entry)
	return err == nil
}

func (f *folder) Close() error { return nil }
