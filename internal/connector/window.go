package connector

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"
)

// CursorWindow remembers, by their hashes, the rows that the next read will meet again. One mark
// holds a group of rows with neighbouring cursors, so a batch stores only the marks that changed.
type CursorWindow struct {
	marks map[string]string
	// before counts the rows of the last read that this one has yet to meet: a table may hold equal rows.
	before map[uint64]int32
	after  map[string][]uint64
	met    bool
}

// NewCursorWindow starts a read from the marks of the last one.
func NewCursorWindow(marks map[string]string) *CursorWindow {
	w := &CursorWindow{marks: marks, before: map[uint64]int32{}, after: map[string][]uint64{}}
	for _, mark := range marks {
		hashes, _ := base64.RawStdEncoding.DecodeString(mark)
		for ; len(hashes) >= 8; hashes = hashes[8:] {
			w.before[binary.BigEndian.Uint64(hashes)]++
		}
	}
	return w
}

// Expect replaces the rows of the last read, when their hashes had to be made anew.
func (w *CursorWindow) Expect(hashes []uint64) {
	clear(w.before)
	for _, hash := range hashes {
		w.before[hash]++
	}
}

// MetAny reports whether this read has met a row of the last one.
func (w *CursorWindow) MetAny() bool { return w.met }

// IsEmpty reports whether the last read left nothing to meet.
func (w *CursorWindow) IsEmpty() bool { return len(w.before) == 0 }

// Meet reports whether the last read had a row.
func (w *CursorWindow) Meet(hash uint64) bool {
	if w.before[hash] == 0 {
		return false
	}
	w.before[hash]--
	w.met = true
	return true
}

// CheckSameRows ends a read at a new address. Unless that has a row of the last read, the cursor may not be its own.
func (w *CursorWindow) CheckSameRows() error {
	if w.met {
		return nil
	}
	return errors.New("the source has a new address, where none of the rows read last is found, so the stored cursor could skip rows; " +
		"if it is the same data, set options.moved: true for one run; otherwise " + Reread)
}

// Keep remembers a row for the next read.
func (w *CursorWindow) Keep(group string, hash uint64) { w.after[group] = append(w.after[group], hash) }

// Keeps reports whether the next read will have a mark for a group.
func (w *CursorWindow) Keeps(group string) bool { return w.after[group] != nil }

// Changes returns the marks to set and to remove.
func (w *CursorWindow) Changes() map[string]string {
	changes := map[string]string{}
	for group := range w.marks {
		if w.after[group] == nil {
			changes[group] = ""
		}
	}
	for group, hashes := range w.after {
		slices.Sort(hashes)
		packed := make([]byte, 0, 8*len(hashes))
		for _, hash := range hashes {
			packed = binary.BigEndian.AppendUint64(packed, hash)
		}
		if mark := base64.RawStdEncoding.EncodeToString(packed); mark != w.marks[group] {
			changes[group] = mark
		}
	}
	return changes
}
