package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"ingest/internal/lake/delta"
)

// Bookmark is how much of a table a flow has read. The zero value is nothing.
type Bookmark struct {
	Epoch   string `json:"epoch"`
	Version int64  `json:"version"`
	// Files, when not zero, means that only the first so many files of that version were read.
	Files int `json:"files,omitempty"`
	// Commit tells that version from one of the same number, which a table gets when it is restored and grows again.
	Commit string `json:"commit,omitempty"`
	// Before stands in for Commit, which format 1 did not record: the version existed by this time, in milliseconds.
	Before int64 `json:"before,omitempty"`
}

// NoFiles, as Bookmark.Files, means that the reader has chosen a version to start from, and read none of it.
const NoFiles = -1

// ErrDiverged marks a table that no longer has the version at which a bookmark was taken.
var ErrDiverged = errors.New("it was put back from an older copy")

// Bookmark returns the bookmark of one who has read all of a table.
func (h *Head) Bookmark(role Role) Bookmark {
	pin, ok := h.Tables[role]
	if !ok {
		return Bookmark{}
	}
	bookmark := Bookmark{Epoch: h.Epoch, Version: pin.Version, Commit: pin.commitAt(pin.Version)}
	if bookmark.Commit == "" {
		bookmark.Before = h.Time.UnixMilli()
	}
	return bookmark
}

// InputKey is the key in Progress.Inputs for one of the group's tables.
func (h *Head) InputKey(role Role) string {
	if role == Target {
		return h.name.String()
	}
	return h.name.String() + "#" + string(role)
}

// ParseInputKey undoes Head.InputKey.
func ParseInputKey(key string) (Name, Role) {
	name, role, isCompanion := strings.Cut(key, "#")
	if !isCompanion {
		return ParseName(name), Target
	}
	return ParseName(name), Role(role)
}

// Rebuilt reports whether the group was rebuilt or dropped after a bookmark was taken.
func (h *Head) Rebuilt(since Bookmark) bool { return since.Epoch != "" && since.Epoch != h.Epoch }

// Changed reports, without reading anything, whether a table has changed since a bookmark.
func (h *Head) Changed(role Role, since Bookmark) bool {
	pin, ok := h.Tables[role]
	return h.contradicts(role, since) || ok && (since.Epoch != h.Epoch || since.Files != 0 || pin.Changed > since.Version)
}

// Precedes reports whether a bookmark may have been taken at a later head than this one.
func (h *Head) Precedes(role Role, bookmark Bookmark) bool {
	return h.Rebuilt(bookmark) || h.contradicts(role, bookmark)
}

// contradicts reports whether the head alone shows that a table lacks a bookmark's version.
func (h *Head) contradicts(role Role, bookmark Bookmark) bool {
	pin, ok := h.Tables[role]
	switch {
	case bookmark.Epoch == "" || bookmark.Epoch != h.Epoch:
		return false
	case !ok || bookmark.Version > pin.Version:
		return true
	case bookmark.Commit != "":
		known := pin.commitAt(bookmark.Version)
		return known != "" && known != bookmark.Commit
	}
	return bookmark.Before != 0 && pin.Changed <= bookmark.Version && pin.ChangedAt.UnixMilli() > bookmark.Before
}

// CheckBookmark returns an error that matches ErrDiverged if a table went back to before a bookmark, whether or not it
// has grown again since. The head must not be older than the bookmark. It reads nothing for a reader that keeps up.
func (h *Head) CheckBookmark(ctx context.Context, role Role, bookmark Bookmark) error {
	pin, diverged := h.Tables[role], h.contradicts(role, bookmark)
	known := bookmark.Commit != "" && pin.commitAt(bookmark.Version) != ""
	if !diverged && !known && bookmark.Epoch != "" && bookmark.Epoch == h.Epoch && pin.Changed > bookmark.Version {
		actions, err := h.lake.log(pin.Root).Entry(ctx, bookmark.Version)
		if errors.Is(err, fs.ErrNotExist) {
			return nil // whoever reads the changes finds whether they are still there
		} else if err != nil {
			return err
		}
		info := commitInfo(actions)
		diverged = bookmark.Commit != "" && bookmark.Commit != commitID(actions) ||
			bookmark.Before != 0 && info.EngineInfo == engineInfo && info.Timestamp > bookmark.Before
	}
	if diverged {
		return fmt.Errorf("%s no longer has the version %d that was read: %w", h.name, bookmark.Version, ErrDiverged)
	}
	return nil
}

// dateBookmarks gives the bookmarks of a record in format 1 the only proof that there is: they are as old as it.
func (h *Head) dateBookmarks() {
	for _, progress := range h.Flows {
		for key, bookmark := range progress.Inputs {
			bookmark.Before = h.Time.UnixMilli()
			progress.Inputs[key] = bookmark
		}
	}
}

// commitID identifies a log entry, also another tool's that has no txnId.
func commitID(actions []delta.Action) string {
	info := commitInfo(actions)
	return strconv.FormatUint(xxh3.HashString(info.TxnID+" "+strconv.FormatInt(info.Timestamp, 10)), 36)
}

// commitAt returns the id of a version's commit, or nothing if the trail does not reach it.
func (p Pin) commitAt(version int64) string {
	if back := p.Version - version; back >= 0 && back < int64(len(p.Trail)) {
		return p.Trail[len(p.Trail)-1-int(back)]
	}
	return ""
}

// shortestTrail covers a reader that is a few batches behind.
const shortestTrail = 3

// after returns the pin one log entry on. Relevant says whether flows downstream must look at the entry.
func (p Pin) after(version int64, actions []delta.Action, relevant bool) Pin {
	if version != p.Version+1 {
		p.Trail = nil
	}
	p.Version = version
	if relevant {
		p.Changed = version
	}
	p.Trail = append(slices.Clone(p.Trail), commitID(actions))
	keep := max(shortestTrail, int(p.Version-p.Changed)+1)
	p.Trail = p.Trail[max(0, len(p.Trail)-keep):]
	return p
}
