package files

import (
	"fmt"
	"strings"
	"time"

	"ingest/internal/decode/unpack"
)

// batch is the work of one Read.
type batch struct {
	*fileSource
	known map[string]string // the position's marks
	marks map[string]string // those that this batch sets
	units []unit
	// changed has the stamps of the files whose new content is not loaded.
	changed map[string]string
	// rewritten are those of them that the stream has yet to say what to do with.
	rewritten []error
	// added names the files that are read for the first time.
	added []string
	// labels counts the marks that have each label. It is nil until it is needed.
	labels map[string]int
}

// unit is what is loaded whole or not at all: a file, or the files of a snapshot.
type unit struct {
	name  string
	files []*candidate
}

// candidate is a file that may have to be read.
type candidate struct {
	fileEntry
	// previous is nil for a new file.
	previous *mark
	local    string
	// same is set if its content is that of previous, and grown if it is that and more.
	same, grown bool
	// sentAgain is set if previous is of a file that went to the archive.
	sentAgain bool
	// partial is set if local is a copy of its whole lines only.
	partial bool
	err     error
}

// choose fills the batch from the listing, and reports whether a limit left something out.
func (b *batch) choose() (more bool, err error) {
	b.changed = map[string]string{}
	var count int
	var bytes int64
	for rest := b.listing; len(rest) > 0; {
		name, entries := b.nextUnit(rest)
		rest = rest[len(entries):]
		chosen, err := b.consider(name, entries)
		if err != nil {
			return false, err
		}
		for _, file := range chosen.files {
			count++
			bytes += file.Size
		}
		if len(chosen.files) == 0 {
			continue
		}
		if len(b.units) > 0 && (count > b.options.MaxFiles || bytes > int64(b.options.MaxBytes)) {
			return true, nil
		}
		b.units = append(b.units, chosen)
	}
	return false, nil
}

// nextUnit returns the first file, or with snapshots all the files of its first-level folder.
func (b *batch) nextUnit(listing []fileEntry) (name string, entries []fileEntry) {
	first := listing[0]
	folder, below, nested := strings.Cut(first.Path, "/")
	if !b.config.Snapshots || !nested {
		return first.Name, listing[:1]
	}
	end := 1
	for end < len(listing) && strings.HasPrefix(listing[end].Path, folder+"/") {
		end++
	}
	return strings.TrimSuffix(first.Name, "/"+printable(below)), listing[:end]
}

// consider returns a unit with no files if there is nothing to do for it now.
func (b *batch) consider(name string, entries []fileEntry) (unit, error) {
	due := false
	for i := range entries {
		due = !b.isCurrent(b.markOf(&entries[i]), entries[i]) || due
	}
	if !due {
		return unit{}, nil
	}
	chosen := unit{name: name}
	for _, entry := range entries {
		if !b.isReady(entry) {
			b.warnLongWait(name, entry)
			return unit{}, nil
		}
		file := &candidate{fileEntry: entry}
		if stored := b.markOf(&entry); stored != "" {
			previous, err := parseMark(entry.Name, stored)
			if err != nil {
				return unit{}, err
			}
			file.previous = &previous
		}
		if b.config.Snapshots || b.needsLook(file) {
			chosen.files = append(chosen.files, file)
		}
	}
	return chosen, nil
}

// markOf returns an entry's stored mark, if any. An entry that was read under its alias keeps that name.
func (b *batch) markOf(entry *fileEntry) string {
	if b.known[entry.Name] == "" && entry.Alias != "" && b.known[entry.Alias] != "" {
		entry.Name = entry.Alias
	}
	return b.known[entry.Name]
}

func (b *batch) isReady(entry fileEntry) bool {
	young := b.options.MinAge > 0 && b.listedAt.Sub(entry.Modified) < b.options.MinAge
	return entry.Err == nil && !young && !b.isHeld(entry) && !unpack.Unfinished(entry.Path)
}

// warnLongWait reports a wait that may not end by itself.
func (b *batch) warnLongWait(unit string, entry fileEntry) {
	var message string
	switch {
	case b.warned[entry.Name] != "":
		return
	case unit != entry.Name && unpack.Unfinished(entry.Path):
		message = "the snapshot " + unit + " waits until " + entry.Name + " is renamed or removed"
	case b.options.MinAge > 0 && entry.Modified.Sub(b.listedAt) > time.Minute:
		message = entry.Name + " is dated in the future, so options.min_age holds it back; touch it, or correct the clock that dated it"
	default:
		return
	}
	b.warned[entry.Name] = stampOf(entry)
	b.config.Warn(message)
}

// needsLook reports whether a file's content has to be examined, and notes it if it is known to have changed.
func (b *batch) needsLook(file *candidate) bool {
	previous, stamp := file.previous, stampOf(file.fileEntry)
	// An empty file may be an upload that has begun.
	if previous == nil || previous.isRowless() {
		return file.Size > 0
	}
	if file.Size == 0 || previous.state == changed && previous.stamp == stamp && !b.readsRewritten() {
		b.noteChanged(file)
		return false
	}
	return true
}

func (b *batch) readsRewritten() bool {
	return b.options.OnChange == reread || b.options.OnChange == replace
}

// noteChanged reports a file whose new content is not loaded. An empty one has none.
func (b *batch) noteChanged(file *candidate) {
	if b.options.OnChange != fail || file.Size == 0 {
		b.changed[file.Name] = stampOf(file.fileEntry)
		return
	}
	b.rewritten = append(b.rewritten, fmt.Errorf("%s was rewritten after it was read, and the new content is not loaded; "+
		"set options.on_change to replace (swap its rows), append (add the new ones) or warn (ignore it)", file.Name))
}
