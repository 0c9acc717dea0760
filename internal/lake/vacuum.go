package lake

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"ingest/internal/lake/delta"
)

// orphanAge is the least age of a file that no log names before it is deleted: a batch on
// another host may be about to commit it.
const orphanAge = 24 * time.Hour

// leastVacuumed is how many files a vacuum deletes even when it is out of time, since finding them is most of its work.
const leastVacuumed = 2000

// Vacuumed says what Vacuum deleted.
type Vacuumed struct {
	Files      int
	Bytes      int64
	LogEntries int
	// Spared is set if files are left that a later vacuum will delete, and Unfinished if this one ran out of time.
	Spared, Unfinished bool
}

// Readers returns every flow's bookmarks, by Head.InputKey.
func (l *Lake) Readers(ctx context.Context) (map[string][]Bookmark, error) {
	names, err := l.Names(ctx, Silver, Gold, Sinks)
	if err != nil {
		return nil, err
	}
	readers := map[string][]Bookmark{}
	for _, name := range names {
		head, err := l.Open(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, progress := range head.Flows {
			for input, bookmark := range progress.Inputs {
				if !progress.Done { // a backfill that has run reads no more
					readers[input] = append(readers[input], bookmark)
				}
			}
		}
	}
	return readers, nil
}

// Vacuum deletes the files and log entries that neither a version younger than retain, nor a reader, needs.
func (h *Head) Vacuum(ctx context.Context, retain time.Duration, readers map[string][]Bookmark) (Vacuumed, error) {
	return h.VacuumUntil(ctx, retain, readers, time.Time{})
}

// VacuumUntil is Vacuum that stops once a time has passed, unless that is zero. It always gets something done.
func (h *Head) VacuumUntil(ctx context.Context, retain time.Duration, readers map[string][]Bookmark, until time.Time) (Vacuumed, error) {
	var total Vacuumed
	for role := range h.Tables {
		if err := h.vacuum(ctx, role, retain, readers[h.InputKey(role)], until, &total); err != nil || total.Unfinished {
			return total, err
		}
	}
	return total, nil
}

func (h *Head) vacuum(ctx context.Context, role Role, retain time.Duration, readers []Bookmark, until time.Time, total *Vacuumed) error {
	pin, store := h.Tables[role], h.lake.store
	log, now := h.lake.log(pin.Root), time.Now()
	// Files are listed before the log is read, so that one committed meanwhile is known to be in use.
	objects, err := store.Walk(ctx, pin.Root)
	if err != nil {
		return err
	}
	oldest, err := log.VersionAt(ctx, now.Add(-retain))
	if err != nil {
		return err
	}
	oldest = min(oldest, pin.Version)
	needed, known, err := h.filesFrom(ctx, role, oldest)
	if err != nil {
		return err
	}
	for _, bookmark := range readers {
		if bookmark.Epoch == h.Epoch {
			oldest = min(oldest, bookmark.Version)
			if err := h.spareUnread(ctx, role, bookmark, needed); err != nil {
				return err
			}
		}
	}
	left := 0
	for _, object := range objects {
		key := strings.TrimPrefix(object.Key, pin.Root+"/")
		isLeftover := strings.HasPrefix(path.Base(key), ".") && path.Ext(key) == ".tmp"
		if !isDataFile(key) && !isLeftover || needed[key] || !known[key] && now.Sub(object.Modified) < max(retain, orphanAge) {
			if isDataFile(key) {
				left++
			}
			continue
		}
		if total.Files >= leastVacuumed && !until.IsZero() && time.Now().After(until) {
			total.Unfinished = true
			return nil
		}
		if err := store.Delete(ctx, object.Key); err != nil {
			return err
		}
		total.Files, total.Bytes = total.Files+1, total.Bytes+object.Size
	}
	total.Spared = total.Spared || left > pin.Files
	// The entry before a batch's first commit must outlive it: recovery looks for it.
	trimmed, err := log.Trim(ctx, min(oldest, pin.Version-marksInterval))
	total.LogEntries += trimmed
	return err
}

// isDataFile takes a key within a table's folder.
func isDataFile(key string) bool {
	isData := path.Ext(key) == ".parquet" || delta.IsVectorFile(key)
	return isData && !strings.HasPrefix(key, "_delta_log/") && !strings.HasPrefix(key, "_ingest/")
}

// filesFrom returns the files that the versions from oldest on need, and the ones that earlier versions had.
func (h *Head) filesFrom(ctx context.Context, role Role, oldest int64) (needed, known map[string]bool, err error) {
	needed, known = map[string]bool{}, map[string]bool{}
	pin := h.Tables[role]
	current, err := h.lake.pinned(ctx, pin)
	if err != nil {
		return nil, nil, err
	}
	for _, file := range current.Files {
		addKeys(needed, file)
	}
	for _, tombstone := range current.Tombstones {
		addKeys(known, tombstone.File())
	}
	log := h.lake.log(pin.Root)
	visit := func(version int64) error {
		actions, err := log.Entry(ctx, version)
		for _, action := range actions {
			file := cmp.Or(action.Add, action.CDC)
			if action.Remove != nil {
				file = new(action.Remove.File())
			}
			if file != nil {
				addKeys(known, *file)
			}
			if file != nil && version > oldest {
				addKeys(needed, *file)
			}
		}
		return err
	}
	// Both ways from the pin, until the log ends.
	for _, step := range []int64{1, -1} {
		err = nil
		for version := pin.Version + max(step, 0); err == nil && version >= 0; version += step {
			err = visit(version)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
	}
	return needed, known, nil
}

func (h *Head) spareUnread(ctx context.Context, role Role, bookmark Bookmark, needed map[string]bool) error {
	for h.Changed(role, bookmark) {
		changes, err := h.Since(ctx, role, bookmark, 0)
		if errors.Is(err, ErrHistoryGone) {
			return nil
		} else if err != nil {
			return err
		}
		for _, step := range changes.Steps {
			addKeys(needed, slices.Concat(step.Added, step.Removed, step.Feed)...)
		}
		bookmark = changes.Next
	}
	return nil
}

func addKeys(keys map[string]bool, files ...delta.File) {
	for _, file := range files {
		for _, key := range file.Keys() {
			keys[key] = true
		}
	}
}
