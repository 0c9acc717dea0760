package files

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// fileStore is where one source's files are: a folder, a bucket, or an SFTP server. Its methods may be called concurrently.
type fileStore interface {
	// List returns the source's files in any order, leaving out the archive's and those that its
	// pattern does not want. A missing source is an error that names it.
	List(ctx context.Context) ([]fileEntry, error)
	// Fetch returns the path of a file on this machine with the content that was listed. If that
	// is gone, the error matches errChanged or fs.ErrNotExist. With errChanged, the path may be that of the file as it is now.
	Fetch(ctx context.Context, entry fileEntry, scratch func() (string, error)) (string, error)
	// Intact reports whether what Fetch returned still has that content. A private copy always has.
	Intact(entry fileEntry) bool
	// Archive moves a listed file to a path beneath the archive. It never overwrites (fs.ErrExist),
	// and never moves content other than that listed (errChanged).
	Archive(ctx context.Context, entry fileEntry, to string) error
	// Archived returns the digest of the first so many bytes of a file beneath the archive, or an error that matches fs.ErrNotExist.
	Archived(ctx context.Context, path string, size int64) (string, error)
	Close() error
}

// fileSystem is a fileStore whose files are written in place, so that a writer may go on after one is moved.
type fileSystem interface {
	// archivedEntry lists the file at a place in the archive.
	archivedEntry(ctx context.Context, name, place string) fileEntry
}

// errChanged says that a file is no longer as it was listed.
var errChanged = errors.New("the file changed")

// fileEntry is one listed file.
type fileEntry struct {
	// Name is the file's identity and its _source_file, however the source is written.
	Name string
	// Alias, if set, is another name under which it may have been read.
	Alias string
	// Path is slash-separated and relative to the source's folder.
	Path     string
	Size     int64
	Modified time.Time
	// Version differs whenever the content may differ, as an ETag does.
	Version string
	// Err is set for a file or folder that cannot be examined.
	Err error

	// archived is set for a file that was written to after it was moved to the archive.
	archived bool
}

// printable escapes the bytes of a name that are not UTF-8, which JSON and tables cannot hold.
func printable(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	var escaped strings.Builder
	for len(name) > 0 {
		r, width := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError && width == 1 {
			fmt.Fprintf(&escaped, "%%%02X", name[0])
		} else {
			escaped.WriteRune(r)
		}
		name = name[width:]
	}
	return escaped.String()
}
