package lake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"ingest/internal/lake/delta"
)

// A slow copy of a live lake, or the restoring of one folder, leaves a journal and its tables' logs at different batches.

const rebuildIt = "rebuild the table with sync --full-refresh (for bronze, with --reread)"

// Torn is the error of a group whose journal and logs do not belong together. Only a rebuild may write to it.
type Torn struct{ Cause string }

func (t Torn) Error() string {
	return t.Cause + ", as when they are copied or restored at different times; restore them from one backup, or " + rebuildIt
}

func (l *Lake) torn(group Name, root, how string) Torn {
	return Torn{fmt.Sprintf("the log of %s %s the journal %s", l.store.Locate(root), how, l.store.Locate(journalDir(group)))}
}

// Whole returns the Torn error that opening the group found, if any.
func (h *Head) Whole() error { return h.torn }

// CheckJournal returns an error if the group's target has rows, but its journal is gone.
func (h *Head) CheckJournal(ctx context.Context) error {
	if h.Batch > 0 {
		return nil
	}
	if table, err := h.lake.load(ctx, h.name.root(), delta.Latest); err != nil || table.Rows() == 0 {
		return nil //nolint:nilerr // most often there is no table yet; a damaged one is reported when a batch loads it
	}
	batches, err := h.lake.batches(ctx, h.name)
	if err != nil || len(batches) > 0 { // a first batch has come since
		return err
	}
	return fmt.Errorf("%s has rows but no progress records; restore its folder _ingest, or %s", h.name, rebuildIt)
}

// CheckCompanion returns a Torn error if a companion's log has batches that the journal lacks. Open checks the target's.
func (h *Head) CheckCompanion(ctx context.Context, role Role) error {
	pin, ok := h.Tables[role]
	if !ok || role == Target {
		return nil
	}
	actions, err := h.lake.log(pin.Root).Entry(ctx, pin.Version+1)
	if errors.Is(err, fs.ErrNotExist) || err == nil && commitInfo(actions).EngineInfo != engineInfo {
		return nil
	} else if err != nil {
		return err
	}
	return h.checkNotBehind(ctx, role)
}

// checkNotBehind is called when a table is ahead of the head. That is a rival's newer batch,
// unless the journal has lost records, in which case going on would repeat rows.
func (h *Head) checkNotBehind(ctx context.Context, role Role) error {
	batches, err := h.lake.batches(ctx, h.name)
	if err != nil || len(batches) == 0 || batches[len(batches)-1] > h.Batch {
		return err
	}
	return h.lake.torn(h.name, h.Tables[role].Root, "is ahead of")
}

// missedCommits returns, oldest first, a table's commits up to a version that its log lacks, from the journal.
// Entries are never written after a gap: that would hide the loss of the ones before.
func (l *Lake) missedCommits(ctx context.Context, head *Head, role Role, version int64) ([]commit, error) {
	var missed []commit
	for batch := head.Batch; version >= 0; batch-- {
		if _, err := l.log(head.Tables[role].Root).Entry(ctx, version); !errors.Is(err, fs.ErrNotExist) {
			return missed, err
		}
		earlier, err := l.readRecord(ctx, head.name, batch)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, l.torn(head.name, head.Tables[role].Root, "is behind")
		} else if err != nil {
			return nil, err
		}
		commits, err := l.commitsOf(earlier)
		if err != nil {
			return nil, err
		}
		for _, c := range slices.Backward(commits) {
			if c.Role == role && c.Version == version {
				missed, version = slices.Insert(missed, 0, c), version-1
			}
		}
	}
	return missed, nil
}

// loadWhole loads a pinned table that a batch is to change. Open looks only at the target's log, so a companion's is seen to here.
func (h *Head) loadWhole(ctx context.Context, role Role) (*delta.Snapshot, error) {
	if err := h.CheckCompanion(ctx, role); err != nil {
		return nil, err
	}
	pin := h.Tables[role]
	snapshot, err := h.lake.pinned(ctx, pin)
	if err == nil || h.lake.readOnly {
		return snapshot, err
	}
	missed, err := h.lake.missedCommits(ctx, h, role, pin.Version)
	if err == nil {
		err = h.lake.rollForward(ctx, h.clone(), missed)
	}
	if err != nil {
		return nil, err
	}
	return h.lake.pinned(ctx, pin)
}

func (l *Lake) commitsOf(r record) (commits []commit, err error) {
	if err := json.Unmarshal(r.commits, &commits); err != nil {
		return nil, l.damaged(recordKey(r.head.name, r.head.Batch), err)
	}
	return commits, nil
}
