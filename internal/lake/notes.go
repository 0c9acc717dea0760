package lake

import (
	"errors"
	"maps"
	"time"
)

// Notes are what a group remembers beside its tables and its flows' progress.
type Notes struct {
	Origins Origins `json:"origins,omitempty"`
	// Expired has what each table has lost to its retention in this epoch.
	Expired map[Role]Expiry `json:"expired,omitempty"`
	Upkeep  Upkeep          `json:"upkeep,omitzero"`
}

// Expiry counts a table's expired rows. All of them arrived before a time.
type Expiry struct {
	Rows   int64     `json:"rows"`
	Before time.Time `json:"before"`
}

// Upkeep is what was last done for a group, so that its head alone tells whether more is due.
type Upkeep struct {
	// Files is how many each table had after the compaction in the batch Compacted.
	Files     map[Role]int `json:"files,omitempty"`
	Compacted int64        `json:"compacted,omitempty"`
	// Vacuumed is the time of the last vacuum, or else of the first batch. Clean is the batch after one that left nothing for later.
	Vacuumed time.Time `json:"vacuumed,omitzero"`
	Clean    int64     `json:"clean,omitempty"`
	// Oldest is when the oldest row of each table with a retention arrived, as of the time Aged.
	Oldest map[Role]time.Time `json:"oldest,omitempty"`
	Aged   time.Time          `json:"aged,omitzero"`
	// Undated is a time by which each table had all the rows that it stored without one, before it had a retention.
	Undated map[Role]time.Time `json:"undated,omitempty"`
}

// clone returns notes whose maps may be written.
func (n Notes) clone() Notes {
	n.Origins, n.Expired = writable(n.Origins), writable(n.Expired)
	n.Upkeep.Files, n.Upkeep.Oldest, n.Upkeep.Undated = writable(n.Upkeep.Files), writable(n.Upkeep.Oldest), writable(n.Upkeep.Undated)
	return n
}

func writable[M ~map[K]V, K comparable, V any](m M) M {
	copied := make(M, len(m))
	maps.Copy(copied, m)
	return copied
}

// Force makes Commit write a record even if only the notes changed.
func (tx *Tx) Force() { tx.forced = true }

// NeedsCompaction reports whether a table has gained many files, over several batches, since they were last merged.
func (h *Head) NeedsCompaction() bool {
	const files, batches = 24, 8
	for role, pin := range h.Tables {
		if pin.Files >= h.Upkeep.Files[role]+files && h.Batch >= h.Upkeep.Compacted+batches {
			return true
		}
	}
	return false
}

// NeedsVacuum reports whether a vacuum may find something, and the last one is long enough ago.
func (h *Head) NeedsVacuum(retain time.Duration, now time.Time) bool {
	last := h.Upkeep.Vacuumed
	return len(h.Tables) > 0 && !last.IsZero() && h.Batch != h.Upkeep.Clean && now.Sub(last) >= Pace(retain)
}

// Pace is how often to look for what has outlived a retention, and so how much longer than that it may stay.
func Pace(retain time.Duration) time.Duration { return min(retain/7, 24*time.Hour) }

// ErrIncomplete is the error for reading a table that a head from WithoutRows gave.
var ErrIncomplete = errors.New("some of its input's rows have expired")

// WithoutRows returns a head that gives its tables' changes, but refuses their stored rows.
func (h *Head) WithoutRows() *Head {
	head := *h
	head.withholdsRows = true
	return &head
}
