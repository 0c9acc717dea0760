package database

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"ingest/internal/connector"
)

const (
	// printsMark starts the name of a mark that has a group's fingerprints.
	printsMark = "prints "
	// mostPrintBytes bounds those marks. A larger window has none.
	mostPrintBytes = 1 << 20
	printSize      = 4
)

// fingerprints has a hash of each value of a row, by which the row is known when its columns change.
type fingerprints []byte

func fingerprintsOf(row Row) fingerprints {
	prints := make(fingerprints, 0, printSize*len(row))
	for _, value := range row {
		prints = binary.BigEndian.AppendUint32(prints, fingerprint(value))
	}
	return prints
}

// fingerprint is 0 for NULL.
func fingerprint(value []byte) uint32 {
	if value == nil {
		return 0
	}
	return uint32(xxh3.Hash(value))
}

func (f fingerprints) at(column int) uint32 { return binary.BigEndian.Uint32(f[printSize*column:]) }

// window remembers the rows that the next read will meet again.
type window struct {
	*connector.CursorWindow
	seeds  []uint64
	cursor int
	scale  scale

	lastPrints []string
	prints     map[string][]fingerprints
	printBytes int

	// origins has, for each column, its position at the last read or -1. It is nil if the columns are the same.
	origins []int
	// lastHash then gives a row's hash as the last read had it.
	lastHash func(Row) uint64
	// guessed is set if no fingerprints confirm origins, and incomplete if rows are then known not to match.
	guessed, incomplete bool
}

func newWindow(marks map[string]string, columns []columnType, cursor int, scale scale) *window {
	w := &window{cursor: cursor, scale: scale, prints: map[string][]fingerprints{}}
	hashes := map[string]string{}
	for name, mark := range marks {
		if strings.HasPrefix(name, printsMark) {
			w.lastPrints = append(w.lastPrints, mark)
		} else {
			hashes[name] = mark
		}
	}
	w.CursorWindow = connector.NewCursorWindow(hashes)
	for _, column := range columns {
		w.seeds = append(w.seeds, xxh3.HashString(column.Name))
	}
	return w
}

// visit reports whether the last read had this row, and remembers it if it stays above the floor.
func (w *window) visit(row Row, stays bool) bool {
	if !stays && w.IsEmpty() {
		return false
	}
	// Positions store this hash, so it must not change. NULLs and the order of columns do not count.
	var hash uint64
	for i, value := range row {
		if value != nil {
			hash += xxh3.HashSeed(value, w.seeds[i])
		}
	}
	if stays {
		group := w.group(row[w.cursor])
		w.Keep(group, hash)
		w.printBytes += printSize * len(row)
		if w.printBytes <= mostPrintBytes {
			w.prints[group] = append(w.prints[group], fingerprintsOf(row))
		}
	}
	if w.lastHash != nil {
		hash = w.lastHash(row)
	}
	return w.Meet(hash)
}

// doubtful reports whether rows of the last read may have passed for new ones, since their columns changed.
func (w *window) doubtful() bool { return w.incomplete || w.guessed && !w.MetAny() }

// changesTo returns what turns the stored marks into this window's.
func (w *window) changesTo(stored map[string]string) map[string]string {
	changes := w.Changes()
	if w.printBytes > mostPrintBytes {
		clear(w.prints)
	}
	for name := range stored {
		group, arePrints := strings.CutPrefix(name, printsMark)
		if arePrints && w.prints[group] == nil || !arePrints && !w.Keeps(name) {
			changes[name] = ""
		}
	}
	for group, rows := range w.prints {
		slices.SortFunc(rows, func(a, b fingerprints) int { return bytes.Compare(a, b) })
		if mark := base64.RawStdEncoding.EncodeToString(slices.Concat(rows...)); mark != stored[printsMark+group] {
			changes[printsMark+group] = mark
		}
	}
	return changes
}

// group joins neighbouring cursors: times by the second, whole numbers by the hundred.
func (w *window) group(cursor []byte) string {
	switch {
	case cursor == nil:
		return "null"
	case w.scale == byTime:
		cursor = cursor[:min(len(cursor), len(time.DateTime))]
	case w.scale == byNumber:
		cursor = cursor[:max(len(cursor)-2, 0)]
	case len(cursor) > 40:
		hash := xxh3.Hash128(cursor).Bytes()
		return hex.EncodeToString(hash[:])
	}
	return "at " + strings.ToValidUTF8(string(cursor), "?")
}
