package lake

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"ingest/internal/lake/delta"
)

// Head is a group as of its last batch. Treat it as immutable.
type Head struct {
	Format int `json:"format"`
	// Batch counts the journal's records; 0 means that the group does not exist yet.
	Batch int64 `json:"batch"`
	// Epoch is random, and changes when the group is rebuilt. Bookmarks hold only within one.
	Epoch  string       `json:"epoch"`
	Time   time.Time    `json:"time"`
	Tables map[Role]Pin `json:"tables,omitempty"`
	// Flows holds the progress of each flow that writes the group.
	Flows map[string]Progress `json:"flows,omitempty"`
	// State belongs to whatever kind of flow writes the group, and is shared by all that do.
	State json.RawMessage `json:"state,omitempty"`
	// MarksFrom is the last batch whose record holds all the marks.
	MarksFrom int64 `json:"marks_from"`
	// Retractions counts those that have reached the group, in any epoch.
	Retractions int64 `json:"retractions,omitempty"`
	// Dropped makes whoever opens the group finish deleting it.
	Dropped bool `json:"dropped,omitempty"`
	// MovesTo makes whoever opens the group finish renaming it. MovedFrom is the name that it had before.
	MovesTo   *Destination `json:"moves_to,omitempty"`
	MovedFrom string       `json:"moved_from,omitempty"`
	Notes

	name Name
	lake *Lake
	torn error
	// stored is the head that this one was foreseen from, if it was.
	stored        *Head
	withholdsRows bool
}

// Pin is one table of a group, at the version that belongs to the head.
type Pin struct {
	Root    string `json:"root"`
	ID      string `json:"id"`
	Version int64  `json:"version"`
	// Changed is the last version that changed rows or columns; compaction does not.
	Changed int64 `json:"changed"`
	// ChangedAt is when rows last changed.
	ChangedAt time.Time `json:"changed_at,omitzero"`
	Rows      int64     `json:"rows"`
	Files     int       `json:"files"`
	Bytes     int64     `json:"bytes"`
	// Vectors is set while the table needs a reader that knows deletion vectors.
	Vectors bool `json:"vectors,omitempty"`
	// Commit is the txnId of the Delta commit that the head's batch made, if it made one.
	Commit string `json:"commit,omitempty"`
	// Trail identifies the last few commits, up to Version and at least from Changed, so that checking a bookmark reads nothing.
	Trail []string `json:"trail,omitempty"`
	// Purged is the batch of the last purge, which may have changed earlier entries of the log.
	Purged int64 `json:"purged,omitempty"`
}

func (p Pin) cacheKey() string { return fmt.Sprintf("%s@%s@%d", p.Root, p.ID, p.Purged) }

// Progress is how far one flow has got.
type Progress struct {
	// Inputs says how much of each table the flow has read, by Head.InputKey. Vacuum spares the rest.
	Inputs map[string]Bookmark `json:"inputs,omitempty"`
	// Cursor is a source's or a sink's own position.
	Cursor json.RawMessage `json:"cursor,omitempty"`
	// Memory is whatever else the flow must remember.
	Memory json.RawMessage `json:"memory,omitempty"`
	// Shape holds the settings under which the stored rows were made, by field.
	Shape map[string]string `json:"shape,omitempty"`
	// Stamps are of the control rows that the flow last ran under.
	Stamps []Stamp `json:"stamps,omitempty"`
	// Logic is a digest of what decided its rows then. A branch builds a table whose flows have another.
	Logic string `json:"logic,omitempty"`
	// Judged is a digest of the checks and contracts that the table was last held against.
	Judged string `json:"judged,omitempty"`
	// Volumes are the rows of the flow's last few batches, oldest first.
	Volumes []int64 `json:"volumes,omitempty"`
	// Retractions has, for each group that the flow reads, how many of its Head.Retractions the flow has followed.
	Retractions map[string]int64 `json:"retractions,omitempty"`
	// Joined has, by Head.InputKey, where the tables that the flow looks values up in stood at its last batch.
	Joined map[string]Bookmark `json:"joined,omitempty"`
	// Missed counts the rows that had expired from each input when the flow began, by the input's epoch and role.
	Missed map[string]int64 `json:"missed,omitempty"`
	// Subjects are the kinds of people that a load's records name, for an erasure to know once its stream is gone.
	Subjects []string `json:"subjects,omitempty"`
	// Done marks a `once` flow that has run.
	Done   bool   `json:"done,omitempty"`
	Totals Counts `json:"totals,omitzero"`
	// Traced counts the rows written with the name of their file. Withdrawn counts what was
	// read, written and quarantined of records that were replaced or retracted later; Totals includes it.
	Traced    int64  `json:"traced,omitempty"`
	Withdrawn Counts `json:"withdrawn,omitzero"`
	// SkippedTombstones counts the deletes that a load had no keys for, and so did not store.
	SkippedTombstones int64 `json:"skipped_tombstones,omitempty"`
	// LastPassed is when a row last got through the flow's filter and rules.
	LastPassed time.Time `json:"last_passed,omitzero"`
	// Rescuing has the columns of a load whose every value has been rescued since the last that fit.
	Rescuing map[string]Streak `json:"rescuing,omitempty"`
}

// Streak counts the values of a column since some time.
type Streak struct {
	Values int64     `json:"values"`
	Since  time.Time `json:"since"`
	// Hint is the type that its stream gave the column then, if any.
	Hint string `json:"hint,omitempty"`
}

// Stamp identifies a control row as it once was.
type Stamp struct {
	Row    string `json:"row"`
	Digest string `json:"digest"`
	// Edited are the fields that were not as its YAML had them.
	Edited []string `json:"edited,omitempty"`
}

// Counts say what became of rows: Read = Written + Dropped + Quarantined + Filtered.
type Counts struct {
	Read        int64 `json:"read"`
	Written     int64 `json:"written"`
	Dropped     int64 `json:"dropped"`
	Quarantined int64 `json:"quarantined"`
	Filtered    int64 `json:"filtered"`
	// Rescued counts rows with a value in _rescued_data.
	Rescued int64 `json:"rescued"`
}

// Add adds another batch's counts.
func (c *Counts) Add(other Counts) {
	c.Read += other.Read
	c.Written += other.Written
	c.Dropped += other.Dropped
	c.Quarantined += other.Quarantined
	c.Filtered += other.Filtered
	c.Rescued += other.Rescued
}

var blank = Name{"_blank", "_blank"}

// Blank returns the head of a group that does not exist, on which a batch can be tried out.
func (l *Lake) Blank() *Head { return &Head{name: blank, lake: l} }

// Name returns the group's name.
func (h *Head) Name() Name { return h.name }

// Has reports whether the group has a table in a role.
func (h *Head) Has(role Role) bool {
	_, ok := h.Tables[role]
	return ok
}

// Table loads one of the group's tables. If the group has none in that role, it is empty and has no columns.
func (h *Head) Table(ctx context.Context, role Role) (*Table, error) {
	pin, ok := h.Tables[role]
	if !ok {
		return h.lake.newTable(h.name.root(), delta.Empty())
	}
	snapshot, err := h.lake.pinned(ctx, pin)
	if err != nil {
		return nil, err
	}
	return h.show(h.lake.newTable(pin.Root, snapshot))
}

// TableAt loads an earlier version of one of the group's tables.
func (h *Head) TableAt(ctx context.Context, role Role, version int64) (*Table, error) {
	if pin, ok := h.Tables[role]; ok && version != pin.Version {
		return h.show(h.lake.load(ctx, pin.Root, version))
	}
	return h.Table(ctx, role)
}

func (h *Head) show(table *Table, err error) (*Table, error) {
	if err == nil {
		table.withholdsRows = h.withholdsRows
	}
	return table, err
}

func (l *Lake) pinned(ctx context.Context, pin Pin) (snapshot *delta.Snapshot, err error) {
	log := l.log(pin.Root)
	if cached, ok := l.snapshots.Load(pin.cacheKey()); ok && cached.(*delta.Snapshot).Version <= pin.Version {
		snapshot, err = log.Advance(ctx, cached.(*delta.Snapshot), pin.Version)
	}
	if snapshot == nil || err != nil {
		if snapshot, err = log.Snapshot(ctx, pin.Version); err != nil {
			return nil, fmt.Errorf("%w; if a sync does not mend it, restore it from a backup, or %s", err, rebuildIt)
		}
	}
	if snapshot.Metadata.ID != pin.ID || pin.Files >= 0 && len(snapshot.Files) != pin.Files {
		return nil, fmt.Errorf("the log of %s does not match ingest's record of it; restore it from a backup, or %s",
			l.store.Locate(pin.Root), rebuildIt)
	}
	l.snapshots.Store(pin.cacheKey(), snapshot)
	return snapshot, snapshot.CheckReadable()
}
