package lake

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"

	"ingest/internal/lake/delta"
)

// Tx is a batch on its way into a group. Nothing of it shows until Commit, and it may be abandoned.
// Its drafts read back what was written to them, so several steps can share one commit.
type Tx struct {
	// Flows, State and Retractions start as the head's, and are committed as they are left.
	Retractions int64
	Flows       map[string]Progress
	State       json.RawMessage
	// Quarantine is the name of the table in the role Rejected, if that does not exist yet.
	// The default is the target's.
	Quarantine string
	// Listing, if set, spares a group's first commit a listing of its layer.
	Listing *Listing
	Notes

	base        *Head
	drafts      map[Role]*Draft
	markChanges map[string]string
	reset       bool
	forced      bool
	submitted   bool  // Commit was called, so the batch's files may be in use
	vectors     *bool // see UseVectors
	written     int   // files so far, which numbers the next one
}

// Begin starts the group's next batch.
func (h *Head) Begin() *Tx {
	return &Tx{
		Flows: h.clone().Flows, State: h.State, Retractions: h.Retractions, Quarantine: h.name.Table, Notes: h.Notes.clone(),
		base: h, drafts: map[Role]*Draft{}, markChanges: map[string]string{},
	}
}

// Base returns the head that the batch follows.
func (tx *Tx) Base() *Head { return tx.base }

// Reset empties every table of the group and forgets all progress, starting a new epoch.
// Readers keep the old rows until Commit. Drafts taken before it must not be used again.
func (tx *Tx) Reset(ctx context.Context) error {
	tx.reset, tx.Flows, tx.State, tx.markChanges = true, map[string]Progress{}, nil, map[string]string{}
	clear(tx.drafts)
	clear(tx.Expired)
	clear(tx.Upkeep.Oldest)
	clear(tx.Upkeep.Undated)
	clear(tx.Upkeep.Files)
	for role := range tx.base.Tables {
		if _, err := tx.Table(ctx, role); err != nil {
			return err
		}
	}
	return nil
}

// Savepoint returns a function that takes back what is done to the tables from now on.
// Drafts taken before it is called must not be used after.
func (tx *Tx) Savepoint() (undo func()) {
	saved := make(map[Role]*Draft, len(tx.drafts))
	for role, draft := range tx.drafts {
		copied, table := *draft, *draft.Table
		table.files, copied.Table = maps.Clone(table.files), &table
		saved[role] = &copied
	}
	return func() { tx.drafts = saved }
}

// Discard deletes the new files of a batch that will not be committed. What it misses is left to vacuum.
func (tx *Tx) Discard(ctx context.Context) {
	for _, draft := range tx.drafts {
		keys := slices.Collect(maps.Keys(draft.files))
		for _, file := range draft.feed {
			keys = append(keys, file.Key())
		}
		for _, key := range keys {
			if _, stored := draft.base.Files[key]; !stored && !tx.submitted {
				_ = draft.lake.store.Delete(ctx, draft.root+"/"+key)
			}
		}
	}
}

// IsReset reports whether the batch rebuilds the group.
func (tx *Tx) IsReset() bool { return tx.reset }

// Marks returns the group's marks with this batch's changes.
func (tx *Tx) Marks(ctx context.Context) (marks map[string]string, err error) {
	if !tx.reset {
		marks, err = tx.base.Marks(ctx)
	}
	return ApplyMarks(marks, tx.markChanges), err
}

// SetMarks changes marks. An empty value removes one.
func (tx *Tx) SetMarks(changes map[string]string) { maps.Copy(tx.markChanges, changes) }

// Table returns the draft of one of the group's tables. The table is created once it has columns.
func (tx *Tx) Table(ctx context.Context, role Role) (*Draft, error) {
	if draft, ok := tx.drafts[role]; ok {
		return draft, nil
	}
	root, snapshot, err := tx.load(ctx, role)
	if err != nil {
		return nil, err
	}
	if err := snapshot.CheckWritable(); err != nil {
		return nil, fmt.Errorf("%s: %w", tx.base.lake.store.Locate(root), err)
	}
	table, err := tx.base.lake.newTable(root, snapshot)
	if err != nil {
		return nil, err
	}
	draft := newDraft(tx, table, snapshot)
	if tx.reset && role != Retracted && role != Owners || !tx.base.Has(role) {
		draft.Clear()
	}
	if role == Target && tx.vectors != nil {
		draft.DeletionVectors = *tx.vectors
	}
	tx.drafts[role] = draft
	return draft, nil
}

func (tx *Tx) load(ctx context.Context, role Role) (string, *delta.Snapshot, error) {
	lake, root := tx.base.lake, tx.base.name.root()
	pin, pinned := tx.base.Tables[role]
	switch {
	case tx.base.name == blank:
		return root, delta.Empty(), nil
	case pinned && !tx.reset:
		snapshot, err := tx.base.loadWhole(ctx, role)
		return pin.Root, snapshot, err
	case pinned:
		root = pin.Root
	case role == Rejected:
		name, err := lake.freeQuarantine(ctx, tx.base.name, tx.Quarantine)
		if err != nil {
			return "", nil, err
		}
		root = name.root()
	case role != Target:
		root += "/_ingest/" + string(role)
	}
	snapshot, err := lake.log(root).Snapshot(ctx, delta.Latest)
	if errors.Is(err, delta.ErrNoTable) {
		return root, delta.Empty(), nil
	}
	if err != nil {
		return "", nil, err
	}
	// The table may be a rival's, from a batch after our head. Otherwise we know nothing of its rows.
	if batches, err := lake.batches(ctx, tx.base.name); err != nil {
		return "", nil, err
	} else if len(batches) > 0 && batches[len(batches)-1] != tx.base.Batch {
		return "", nil, ErrConflict
	}
	if !pinned && !tx.reset && len(snapshot.Files) > 0 {
		if tx.base.Batch > 0 && snapshot.Txns[appPrefix+tx.base.name.String()].Version > tx.base.Batch {
			return "", nil, lake.torn(tx.base.name, root, "is ahead of")
		}
		return "", nil, fmt.Errorf("%s holds a table that ingest has no progress records for; "+
			"restore %s, or replace the table with sync --full-refresh", lake.store.Locate(root), lake.store.Locate(journalDir(tx.base.name)))
	}
	return root, snapshot, nil
}

// Commit makes the batch durable, under the name of an operation, and returns the new head.
// A batch that changed nothing writes nothing. After an error, the batch may or may not be
// committed: open the group again to see.
func (tx *Tx) Commit(ctx context.Context, operation string) (*Head, error) {
	tx.submitted = true
	if err := tx.checkSound(ctx); err != nil {
		return nil, err
	}
	head := tx.base.clone()
	head.Format, head.Batch, head.Time = formatVersion, head.Batch+1, time.Now().UTC().Truncate(time.Millisecond)
	head.Flows, head.State, head.Retractions, head.Notes = tx.Flows, tx.State, tx.Retractions, tx.Notes
	if head.Upkeep.Vacuumed.IsZero() {
		head.Upkeep.Vacuumed = head.Time
	}
	if tx.reset || head.Epoch == "" {
		head.Epoch = uuid.NewString()
	}
	commits, snapshots := tx.seal(head, operation)
	if len(commits) == 0 && len(tx.markChanges) == 0 && !tx.reset && !tx.forced && bytes.Equal(tx.State, tx.base.State) &&
		(len(tx.Flows)+len(tx.base.Flows) == 0 || reflect.DeepEqual(tx.Flows, tx.base.Flows)) {
		return tx.base, nil
	}
	if head.Batch == 1 {
		if err := head.lake.checkSpelling(ctx, head.name, tx.Listing); err != nil {
			return nil, err
		}
	}
	marks := tx.markChanges
	if tx.reset || head.Batch == 1 || head.Batch >= head.MarksFrom+marksInterval {
		var err error
		if marks, err = tx.Marks(ctx); err != nil {
			return nil, err
		}
		head.MarksFrom = head.Batch
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// From here on, stopping would only leave work for the next run.
	ctx, lake := context.WithoutCancel(ctx), head.lake
	if err := lake.append(ctx, tx.base, head, commits, marks); err != nil {
		return nil, err
	}
	if err := lake.rollForward(ctx, head, commits); err != nil {
		return nil, err
	}
	return head, lake.tidy(ctx, head, snapshots)
}

// checkSound keeps a batch from building on damage. A rebuild takes nothing from the tables as they were.
func (tx *Tx) checkSound(ctx context.Context) error {
	if tx.reset {
		return nil
	}
	err := tx.base.Whole()
	for _, draft := range tx.drafts {
		if err == nil {
			err = draft.checkRemoved(ctx)
		}
	}
	return err
}

// seal turns the drafts into Delta commits, the target's last, and pins them in the head.
func (tx *Tx) seal(head *Head, operation string) ([]commit, map[Role]*delta.Snapshot) {
	for role, pin := range head.Tables {
		pin.Commit = ""
		head.Tables[role] = pin
	}
	var commits []commit
	snapshots := map[Role]*delta.Snapshot{}
	for _, role := range targetLast(tx.drafts) {
		draft := tx.drafts[role]
		draft.seal(true)
		// A rebuild starts from the end of a table's log, which after a restore may not be what is pinned.
		if len(draft.sealed) == 0 && head.Has(role) && draft.base.Version >= 0 && draft.base.Version != head.Tables[role].Version {
			draft.sealed = []entry{{relevant: true}}
		}
		if len(draft.sealed) == 0 {
			continue
		}
		pin, snapshot := head.Tables[role], draft.base
		if tx.reset {
			pin.Trail = nil // the log may not be the one that it describes
		}
		for _, entry := range draft.sealed {
			pin.Commit = uuid.NewString()
			actions := append([]delta.Action{
				{CommitInfo: &delta.CommitInfo{
					Timestamp: head.Time.UnixMilli(), Operation: operation, EngineInfo: engineInfo, TxnID: pin.Commit,
					Parameters: map[string]string{"batch": strconv.FormatInt(head.Batch, 10)},
				}},
				{Txn: &delta.Txn{AppID: appPrefix + head.name.String(), Version: head.Batch, LastUpdated: head.Time.UnixMilli()}},
			}, entry.actions...)
			snapshot = snapshot.Next(actions)
			commits = append(commits, commit{role, snapshot.Version, actions})
			pin = pin.after(snapshot.Version, actions, entry.relevant)
			if slices.ContainsFunc(actions, changesRows) {
				pin.ChangedAt = head.Time
			}
		}
		pin.Root, pin.ID, pin.Vectors = draft.root, snapshot.Metadata.ID, snapshot.Protocol.HasVectors()
		pin.Files, pin.Rows, pin.Bytes = len(snapshot.Files), 0, 0
		for _, file := range snapshot.Files {
			pin.Rows, pin.Bytes = pin.Rows+file.Rows(), pin.Bytes+file.Size
		}
		head.Tables[role], snapshots[role] = pin, snapshot
	}
	return commits, snapshots
}

// tidy writes the checkpoints that are due, and trims the journal.
func (l *Lake) tidy(ctx context.Context, head *Head, snapshots map[Role]*delta.Snapshot) error {
	for role, snapshot := range snapshots {
		pin := head.Tables[role]
		if pin.Version != snapshot.Version {
			continue // another tool's commit came between, so this is not the table's state
		}
		snapshot, err := l.log(pin.Root).CheckpointIfDue(ctx, snapshot)
		if err != nil {
			return err
		}
		l.snapshots.Store(pin.cacheKey(), snapshot)
	}
	if head.MarksFrom == head.Batch && head.Batch > marksInterval {
		return l.trim(ctx, head.name, head.Batch-marksInterval)
	}
	return nil
}
