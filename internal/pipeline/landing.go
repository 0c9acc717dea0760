package pipeline

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"ingest/controltable"
	"ingest/internal/metadata"
	"ingest/internal/metadata/secret"
)

// Landing is where a stream reads files.
type Landing struct {
	// Server is empty for this machine.
	Server string `json:"server,omitempty"`
	Path   string `json:"path"`
	Glob   string `json:"glob,omitempty"`
}

// Landing returns where a load flow reads, if that is a folder or a bucket. It holds no secret.
func (f *Flow) Landing() (Landing, bool) {
	return landingOf(f.Definition, f.builder.Dir, f.builder.Secrets)
}

// CheckMayRead lets a branch read only files, which that does not use up, and only ones that the parent does not read.
func (b *Branch) CheckMayRead(row controltable.Row, dir string, vault *secret.Vault) error {
	switch landing, isFiles := landingOf(row, dir, vault); {
	case !isFiles:
		return errors.New("a branch reads only files, in a folder or a bucket; run this stream in the parent first")
	case slices.ContainsFunc(b.Landings, landing.overlaps):
		return errors.New("a branch reads none of the parent's sources; run this stream in the parent first, or give it a copy of some files")
	}
	return nil
}

func landingOf(row controltable.Row, dir string, vault *secret.Vault) (Landing, bool) {
	p, scrub := sourcePlace(row, dir, vault), scrubberOf(row, dir)
	if p.kind != inFolder {
		return Landing{}, false
	}
	return Landing{scrub(strings.TrimPrefix(p.servers[0], disk)), scrub(p.path), scrub(p.glob)}, true
}

// hasFilesHere reports whether a load flow's source is in the workspace's folder, or does not depend on that.
func (f *Flow) hasFilesHere() bool {
	p := sourcePlace(f.Definition, f.builder.Dir, f.builder.Secrets)
	if p.kind != inFolder || p.servers[0] != disk {
		return false
	}
	if p.path == realPath(f.builder.Dir) && p.glob != "" {
		matches, _ := doublestar.FilepathGlob(p.path + "/" + p.glob)
		return len(matches) > 0
	}
	return exists(p.path)
}

// FolderAt returns the Landing of a whole folder on this machine.
func FolderAt(path string) Landing { return Landing{Path: realPath(path)} }

// Holds reports whether files in a folder of this machine would be read.
func (l Landing) Holds(folder string) bool {
	rest, isBeneath := beneath(l.Path, realPath(folder))
	return l.Server == "" && isBeneath && (l.Glob == "" || place{glob: l.Glob}.takes(rest, "ingest-branch.json"))
}

// overlaps reports whether two sources may read the same file.
func (l Landing) overlaps(other Landing) bool {
	return l.Server == other.Server && (l.covers(other) || other.covers(l))
}

// covers takes the other's glob for a name, so that a*.csv covers ab*.csv, but not b*.csv.
func (l Landing) covers(other Landing) bool {
	rest, isBeneath := beneath(l.Path, other.Path)
	if !isBeneath || l.Glob == "" {
		return isBeneath
	}
	return strings.Contains(l.Glob, "/") || place{glob: l.Glob}.takes(rest, other.Glob)
}

func withoutOption(options metadata.Options, name string) metadata.Options {
	options = maps.Clone(options)
	delete(options, name)
	return options
}
