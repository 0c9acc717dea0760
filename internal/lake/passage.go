package lake

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"ingest/internal/lake/delta"
)

// FullRefresh is the operation of a batch that rebuilds a group.
const FullRefresh = "FULL REFRESH"

// Passage is what became of a table after a bookmark.
type Passage struct {
	// Broken is set if the table is not known to be the bookmark's, carried on: it was begun again, or went back.
	Broken bool
	// Edited is set if another tool deleted or changed rows.
	Edited bool
}

// PassageSince reads a table's log after a bookmark, which was stored no later than a time.
func (h *Head) PassageSince(ctx context.Context, role Role, from Bookmark, stored time.Time) (Passage, error) {
	pin := h.Tables[role]
	if from.Epoch == "" {
		return Passage{}, nil
	}
	err := h.CheckBookmark(ctx, role, from)
	if !h.Has(role) || pin.Version < from.Version || errors.Is(err, ErrDiverged) {
		return Passage{Broken: true}, nil
	} else if err != nil {
		return Passage{}, err
	}
	snapshot, err := h.lake.pinned(ctx, pin)
	if err != nil {
		return Passage{}, err
	}
	// A new epoch carries the table on only if a full refresh began it.
	passage := Passage{Broken: h.Rebuilt(from)}
	isSame := snapshot.Metadata.CreatedTime <= stored.UnixMilli()
	if actions, err := h.lake.log(pin.Root).Entry(ctx, from.Version); err == nil && from.Commit != "" {
		isSame = commitID(actions) == from.Commit
	}
	for version := from.Version + 1; version <= pin.Version; version++ {
		actions, err := h.lake.log(pin.Root).Entry(ctx, version)
		if errors.Is(err, fs.ErrNotExist) {
			return Passage{Broken: true}, nil
		} else if err != nil {
			return Passage{}, err
		}
		switch info := commitInfo(actions); {
		case info.EngineInfo != engineInfo:
			passage.Edited = passage.Edited || slices.ContainsFunc(actions, removesRows)
		case info.Operation == FullRefresh && isSame:
			passage.Broken = false
		}
	}
	return passage, nil
}

func removesRows(action delta.Action) bool { return action.Remove != nil && action.Remove.DataChange }
