package delta

import (
	"encoding/json"
	"strconv"
	"strings"

	"ingest/internal/engine/schema"
)

// Stats are a file's statistics. A bound may be missing, or wider than the values, never narrower.
type Stats struct {
	NumRecords int64                      `json:"numRecords"`
	MinValues  map[string]json.RawMessage `json:"minValues,omitempty"`
	MaxValues  map[string]json.RawMessage `json:"maxValues,omitempty"`
	NullCount  map[string]json.RawMessage `json:"nullCount,omitempty"`
	// TightBounds is false once rows were deleted that the others still count.
	TightBounds *bool `json:"tightBounds,omitempty"`
}

// WithVector returns the file with another deletion vector.
func (f File) WithVector(vector *DeletionVector) File {
	stats := f.Statistics()
	stats.TightBounds = new(false)
	text, _ := json.Marshal(stats)
	f.Stats, f.DeletionVector = string(text), vector
	return f
}

// Statistics parses the file's statistics. They are empty if its writer left none.
func (f File) Statistics() Stats {
	var stats Stats
	_ = json.Unmarshal([]byte(f.Stats), &stats)
	return stats
}

// Rows returns how many of the file's rows are in the table.
func (f File) Rows() int64 {
	if f.DeletionVector != nil {
		return f.StoredRows() - f.DeletionVector.Cardinality
	}
	return f.StoredRows()
}

// StoredRows counts the rows that a deletion vector takes out too, as the statistics do.
func (f File) StoredRows() int64 {
	// Ours start with the count, and parsing the rest is slow for a table of many files.
	if rest, ok := strings.CutPrefix(f.Stats, `{"numRecords":`); ok {
		if rows, err := strconv.ParseInt(rest[:max(0, strings.IndexAny(rest, ",}"))], 10, 64); err == nil {
			return rows
		}
	}
	return f.Statistics().NumRecords
}

// Bounds returns a column's least and greatest value, as text that casts to its type.
func (s Stats) Bounds(column schema.Field) (low, high string, known bool) {
	text := func(raw json.RawMessage) string {
		value := string(raw)
		if strings.HasPrefix(value, `"`) {
			_ = json.Unmarshal(raw, &value)
		}
		return value
	}
	least, greatest := s.MinValues[column.Name], s.MaxValues[column.Name]
	usable := func(raw json.RawMessage) bool { return raw != nil && string(raw) != "null" }
	return text(least), text(greatest), usable(least) && usable(greatest) && !column.Type.IsNested()
}

// Nulls returns how many of a column's values are NULL. After deletions that is known only if it is none of them.
func (s Stats) Nulls(column string) (count int64, known bool) {
	count, err := strconv.ParseInt(string(s.NullCount[column]), 10, 64)
	return count, err == nil && (count == 0 || s.TightBounds == nil || *s.TightBounds)
}
