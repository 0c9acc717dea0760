package pipeline

import (
	"maps"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"ingest/internal/metadata"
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
	p, scrub := sourcePlace(f.Definition, f.builder.Dir, f.builder.Secrets), scrubberOf(f.Definition, f.builder.Dir)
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
	return l.Server == "" && isBeneath && (l.Glob == "" || place{glob: l.Glob}.takes(rest, "branch.json"))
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
