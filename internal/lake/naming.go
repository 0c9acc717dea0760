package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"ingest/internal/lake/delta"
)

// appPrefix and a group's name make the id under which it commits to Delta logs.
const appPrefix = "ingest:"

// Listing keeps the names in each layer from when they were first needed, so that a thousand new groups list it once.
// It may serve only groups that were locked by then: a lock ignores case, so no other spelling of theirs can appear later.
type Listing struct {
	mu      sync.Mutex
	byLayer map[string][]Name
}

func (li *Listing) names(ctx context.Context, l *Lake, layer string) ([]Name, error) {
	li.mu.Lock()
	defer li.mu.Unlock()
	if names, listed := li.byLayer[layer]; listed {
		return names, nil
	}
	names, err := l.Names(ctx, layer)
	if err != nil {
		return nil, err
	}
	if li.byLayer == nil {
		li.byLayer = map[string][]Name{}
	}
	li.byLayer[layer] = names
	return names, nil
}

// checkSpelling refuses a new group whose name differs from another's only in case.
// SQL could not tell the two apart, and the new one would read its source again.
func (l *Lake) checkSpelling(ctx context.Context, name Name, listing *Listing) error {
	names, err := cmp.Or(listing, &Listing{}).names(ctx, l, name.Layer)
	for _, other := range names {
		if other == name || !strings.EqualFold(other.Table, name.Table) {
			continue
		}
		if batches, err := l.batches(ctx, other); err != nil {
			return err
		} else if len(batches) > 0 {
			return fmt.Errorf("the lake has %s, which differs from %s only in case; "+
				"spell the name as before, or give that table up with: ingest drop %[1]s", other, name)
		}
	}
	return err
}

// freeQuarantine names a group's new quarantine. The name wanted may still be another group's:
// gold.x takes quarantine.x while there is no silver.x.
func (l *Lake) freeQuarantine(ctx context.Context, group Name, wanted string) (Name, error) {
	for name := (Name{Quarantine, wanted}); ; name.Table = group.Layer + "_" + name.Table {
		if err := name.check(); err != nil {
			return name, err
		}
		if taken, err := l.isQuarantineOfOther(ctx, name, group); err != nil || !taken {
			return name, err
		}
	}
}

func (l *Lake) isQuarantineOfOther(ctx context.Context, name, group Name) (bool, error) {
	if l.parent != nil {
		if taken, err := l.parent.isQuarantineOfOther(ctx, name, group); taken || err != nil {
			return taken, err
		}
	}
	snapshot, err := l.log(name.root()).Snapshot(ctx, delta.Latest)
	if errors.Is(err, delta.ErrNoTable) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	for app := range snapshot.Txns {
		if writer, ours := strings.CutPrefix(app, appPrefix); ours && writer != group.String() {
			other, err := l.Open(ctx, ParseName(writer))
			if err != nil {
				return false, err
			}
			if other.Tables[Rejected].Root == name.root() {
				return true, nil
			}
		}
	}
	return false, nil
}

// GroupOf returns the group that a table is in, and its role there. A quarantine is in that of its last writer.
func (l *Lake) GroupOf(ctx context.Context, table Name) (Name, Role, error) {
	if table.Layer != Quarantine {
		return table, Target, nil
	}
	snapshot, err := l.holder(ctx, table).log(table.root()).Snapshot(ctx, delta.Latest)
	if err != nil {
		return table, Rejected, err
	}
	group, last := table, int64(0)
	for app, txn := range snapshot.Txns {
		if writer, ours := strings.CutPrefix(app, appPrefix); ours && txn.LastUpdated >= last {
			group, last = ParseName(writer), txn.LastUpdated
		}
	}
	return group, Rejected, nil
}

// Keeps reports whether a table is the one that the group has in a role.
func (h *Head) Keeps(role Role, table Name) bool { return h.Tables[role].Root == table.root() }
