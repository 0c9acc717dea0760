package database

import (
	"encoding/hex"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"ingest/internal/connector"
)

// window remembers the rows that the next read will meet again.
type window struct {
	*connector.CursorWindow
	seeds  []uint64
	cursor int
	scale  scale
}

func newWindow(marks map[string]string, columns []Column, cursor int, scale scale) *window {
	w := &window{CursorWindow: connector.NewCursorWindow(marks), cursor: cursor, scale: scale}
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
	// NULLs and the order of columns do not count, so that adding a column repeats no row.
	var hash uint64
	for i, value := range row {
		if value != nil {
			hash += xxh3.HashSeed(value, w.seeds[i])
		}
	}
	if stays {
		w.Keep(w.key(row[w.cursor]), hash)
	}
	return w.Meet(hash)
}

// key groups neighbouring cursors: times by the second, whole numbers by the hundred.
func (w *window) key(cursor []byte) string {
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
