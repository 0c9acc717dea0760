package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"ingest/sources"
)

const (
	// inArchive starts the name of the mark of an archived file that its writer may still have open.
	inArchive = "archive://"
	// watchedFor is how long after its last write an archived file is watched.
	watchedFor = 24 * time.Hour
	// longestPause is how long a file must have rested to be moved, where a later write could not be followed.
	longestPause = time.Minute
)

// moved is a file in the archive, with the mark that it had.
type moved struct {
	stored, place string
	modified      time.Time
}

// Ack moves the files that the lake holds to the archive, if there is one.
func (s *fileSource) Ack(ctx context.Context, at sources.Position) error {
	if s.options.Archive == "" {
		return nil
	}
	kept := make([]fileEntry, 0, len(s.listing))
	var problem error
	b := batch{fileSource: s, known: at.Marks}
	for rest := s.listing; len(rest) > 0; {
		_, entries := b.nextUnit(rest)
		rest = rest[len(entries):]
		// A snapshot moves whole, or what stayed behind would look like the whole table.
		whole := true
		for i := range entries {
			whole = whole && b.isFinished(b.markOf(&entries[i]), entries[i])
		}
		for _, entry := range entries {
			moved := false
			if whole && problem == nil {
				moved, problem = s.archive(ctx, entry, at.Marks[entry.Name])
			}
			if !moved {
				kept = append(kept, entry)
			}
		}
	}
	s.listing = kept
	return problem
}

// isFinished reports whether all of a file is loaded, and nothing says that more is to come.
func (s *fileSource) isFinished(stored string, entry fileEntry) bool {
	read, err := parseMark(entry.Name, stored)
	if err != nil || entry.archived || !s.isCurrent(stored, entry) {
		return false
	}
	// A writer that opens the name again for each write would start a new file with the rest of a record.
	_, inPlace := s.store.(fileSystem)
	mayGoOn := inPlace && read.state == unended && time.Since(entry.Modified).Abs() < longestPause
	return !mayGoOn && !s.isOpen(entry)
}

func (s *fileSource) archive(ctx context.Context, entry fileEntry, stored string) (isMoved bool, err error) {
	place := entry.Path
	err = s.store.Archive(ctx, entry, place)
	// The later names are needed only after a crash in the middle of a move that copies.
	const mostTries = 10
	for try, suffix := 0, stampOf(entry); errors.Is(err, fs.ErrExist) && try < mostTries; try, suffix = try+1, suffix+"_" {
		place = withSuffix(entry.Path, suffix)
		err = s.store.Archive(ctx, entry, place)
	}
	switch {
	case err == nil:
		s.archived[entry.Name] = moved{stored, place, entry.Modified}
		return true, nil
	case errors.Is(err, errChanged), errors.Is(err, fs.ErrNotExist):
		return false, nil
	}
	return false, fmt.Errorf("%s is loaded, but cannot be moved to options.archive; the next sync tries again: %w", entry.Name, err)
}

// withSuffix returns a.suffix.csv.gz for a.csv.gz.
func withSuffix(file, suffix string) string {
	folder, name := path.Split(file)
	stem, extensions, found := strings.Cut(name, ".")
	if found {
		suffix += "." + extensions
	}
	return folder + stem + "." + suffix
}

// forgetArchived removes the marks of the files that were moved, so that their names are new again.
func (b *batch) forgetArchived() {
	for name, file := range b.archived {
		if b.known[name] == file.stored {
			b.forget(name, file)
		}
	}
	maps.DeleteFunc(b.marks, func(name, stored string) bool { return b.known[name] == stored })
	if len(b.marks) == 0 {
		clear(b.archived)
	}
}

// forget leaves the mark of a snapshot or of a retracted file, which tells later whether it was sent again.
func (b *batch) forget(name string, file moved) {
	read, err := parseMark(name, file.stored)
	if read.state == retracted {
		return
	}
	if !b.config.Snapshots {
		b.marks[name] = ""
	}
	_, inPlace := b.store.(fileSystem)
	isRecent := file.modified.IsZero() || time.Since(file.modified) < watchedFor
	if err == nil && inPlace && isRecent && file.place == printable(file.place) {
		read.label, read.time = read.labelOr(name), max(file.modified.UnixMicro(), 0)
		b.marks[inArchive+file.place] = read.String()
	}
}

// watchArchive lists the archived files that were written to after they were moved, by a writer that had them open.
func (b *batch) watchArchive(ctx context.Context) error {
	system, inPlace := b.store.(fileSystem)
	if !inPlace || b.options.Archive == "" || b.watched || len(b.marks) > 0 {
		return nil
	}
	b.listing = slices.DeleteFunc(b.listing, func(entry fileEntry) bool { return entry.archived })
	listed := make(map[string]bool, len(b.listing))
	for _, entry := range b.listing {
		listed[entry.Name], listed[entry.Alias] = true, true
	}
	for name, stored := range b.known {
		read, err := parseMark(name, stored)
		if err != nil {
			return err
		}
		if place, isWatched := strings.CutPrefix(name, inArchive); isWatched {
			if b.marks[name] == "" { // or a newer file has the place
				b.watch(system.archivedEntry(ctx, name, place), read)
			}
		} else if !listed[name] && !b.config.Snapshots && read.state != retracted {
			// The run that moved it may have died before it could say so.
			place, err = b.placeInArchive(ctx, name, read)
			if place != "" {
				b.forget(name, moved{stored: stored, place: place})
			}
		}
		if err != nil {
			return err
		}
	}
	b.watched = len(b.marks) == 0
	return nil
}

func (b *batch) watch(entry fileEntry, read mark) {
	isAsRead := read.state != changed && read.stamp != "" && entry.Modified.UnixMicro() == read.time
	switch {
	case errors.Is(entry.Err, fs.ErrNotExist), isAsRead && time.Since(entry.Modified) >= watchedFor:
		b.marks[entry.Name] = ""
	case isAsRead && (entry.Size == read.size || wasPackedSince(read.label, entry.Name)):
	case b.config.Snapshots:
		entry.Path, entry.Err = "", errors.New("it was written to after it was archived; move its snapshot back into the source")
		fallthrough
	default:
		b.listing = slices.Insert(b.listing, 0, entry)
	}
}

// placeInArchive returns where the archive has the file that a mark describes, or "".
func (b *batch) placeInArchive(ctx context.Context, name string, read mark) (string, error) {
	for below, more := name, b.options.Archive != ""; more; _, below, more = strings.Cut(below, "/") {
		if !fs.ValidPath(below) {
			continue
		}
		for _, place := range []string{withSuffix(below, read.stamp), below} {
			digest, err := b.store.Archived(ctx, place, read.size)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return "", err
			}
			if digest == read.digest {
				return place, nil
			}
		}
	}
	return "", nil
}
