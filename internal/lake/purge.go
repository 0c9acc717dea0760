package lake

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
)

// Forget is the operation of a batch that erases subjects.
const Forget = "FORGET"

// hostsSkew is how far apart the clocks of the hosts that share a bucket may be.
const hostsSkew = time.Minute

// Purge says what to delete of a group's past.
type Purge struct {
	// Since is when the group may first have held what is to go. Earlier versions stay readable.
	Since time.Time
	// Quarantine is the name that the group's quarantine has, or will have.
	Quarantine string
}

// Purge deletes every trace of the rows that had left the group by this head: the files that held them, change feeds,
// what the logs and the journal say of those files, and the files of batches that were never committed.
// Every reader must have got as far as the head. It returns how many files it deleted.
func (h *Head) Purge(ctx context.Context, p Purge) (deleted int, err error) {
	l := h.lake
	// A batch that wrote one of these files, and has not committed by the fence, never will.
	objects, err := h.objects(ctx, p.Quarantine)
	if err != nil {
		return 0, err
	}
	fenced, err := l.fence(ctx, h.name)
	if err != nil {
		return 0, err
	}
	needed := map[string]bool{}
	for role, pin := range fenced.Tables {
		settled, had := h.Tables[role]
		if !had {
			settled.Version = -1
		}
		keys, err := fenced.filesToKeep(ctx, role, settled.Version, p.Since)
		if err != nil {
			return 0, err
		}
		for key := range keys {
			needed[pin.Root+"/"+key] = true
		}
	}
	for _, object := range objects {
		isData := path.Ext(object.Key) == ".parquet" && !strings.Contains(object.Key, "/_delta_log/")
		if needed[object.Key] || !isData && path.Ext(object.Key) != ".tmp" {
			continue
		}
		if err := l.store.Delete(ctx, object.Key); err != nil {
			return deleted, err
		}
		deleted++
	}
	for _, pin := range fenced.Tables {
		if err := l.log(pin.Root).Redact(ctx, pin.Version, engineInfo, func(key string) bool { return !needed[pin.Root+"/"+key] }); err != nil {
			return deleted, err
		}
	}
	if fenced.Batch == 0 {
		return deleted, nil
	}
	// A second fence makes every process read the redacted logs, in place of what it remembers of them.
	if fenced, err = l.fence(ctx, h.name); err != nil {
		return deleted, err
	}
	return deleted, l.trim(ctx, h.name, fenced.Batch-1)
}

// objects lists the group's files, with those of a quarantine whose first batch was not committed.
func (h *Head) objects(ctx context.Context, quarantine string) ([]storage.Object, error) {
	objects, err := h.lake.store.Walk(ctx, h.name.root())
	pin, isPinned := h.Tables[Rejected]
	if !isPinned {
		pin.Root = Name{Quarantine, quarantine}.root()
	}
	if err != nil || !isPinned && quarantine == "" || strings.HasPrefix(pin.Root, h.name.root()+"/") {
		return objects, err
	}
	rejected, err := h.lake.store.Walk(ctx, pin.Root)
	isAnothers := !isPinned && slices.ContainsFunc(rejected, func(o storage.Object) bool { return path.Ext(o.Key) == ".json" })
	if isAnothers {
		return objects, err
	}
	return append(objects, rejected...), err
}

// fence adds a record that changes no table, so that every batch in progress must start again.
// It holds all the marks, so the records before it can go.
func (l *Lake) fence(ctx context.Context, name Name) (*Head, error) {
	for {
		base, err := l.Open(ctx, name)
		if err == nil {
			err = errors.Join(base.Whole(), base.CheckJournal(ctx))
		}
		if err != nil || base.Batch == 0 {
			return base, err
		}
		marks, err := base.Marks(ctx)
		if err != nil {
			return nil, err
		}
		head := base.clone()
		head.Format, head.Batch, head.MarksFrom = formatVersion, base.Batch+1, base.Batch+1
		for role, pin := range head.Tables {
			pin.Commit, pin.Purged = "", head.Batch
			head.Tables[role] = pin
		}
		if err := l.append(ctx, base, head, nil, marks); !errors.Is(err, ErrConflict) {
			return head, err
		}
	}
}

// Fence makes every batch that is in progress on a group, on any host, start again.
func (l *Lake) Fence(ctx context.Context, name Name) error {
	_, err := l.fence(ctx, name)
	return err
}

// filesToKeep returns the files of a table's versions from settled on, and of those before a time.
func (h *Head) filesToKeep(ctx context.Context, role Role, settled int64, since time.Time) (map[string]bool, error) {
	keep, _, err := h.filesFrom(ctx, role, settled)
	if err != nil {
		return nil, err
	}
	if _, isShared := h.lake.store.(storage.Remote); isShared {
		since = since.Add(-hostsSkew)
	}
	log := h.lake.log(h.Tables[role].Root)
	clean, err := log.VersionAt(ctx, since.Add(-time.Millisecond))
	if err != nil || clean < 0 {
		return keep, err
	}
	table, err := h.TableAt(ctx, role, min(clean, h.Tables[role].Version))
	if err != nil {
		return nil, err
	}
	addKeys(keep, table.Files()...)
	for version := clean; version >= 0; version-- {
		actions, err := log.Entry(ctx, version)
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return nil, err
		}
		for _, action := range actions {
			if action.Remove != nil {
				addKeys(keep, action.Remove.File())
			} else if action.CDC != nil {
				addKeys(keep, *action.CDC)
			}
		}
	}
	return keep, nil
}

// HasLostRows reports whether a table may once have had rows that it no longer has, other than those of forgotten subjects.
func (h *Head) HasLostRows(ctx context.Context, role Role) (bool, error) {
	pin, ok := h.Tables[role]
	for version := int64(0); ok && version <= pin.Version; version++ {
		actions, err := h.lake.log(pin.Root).Entry(ctx, version)
		if errors.Is(err, fs.ErrNotExist) {
			return true, nil
		} else if err != nil {
			return false, err
		}
		if commitInfo(actions).Operation != Forget && (slices.ContainsFunc(actions, removesRows) || rowsGained(actions) < 0) {
			return true, nil
		}
	}
	return false, nil
}

func rowsGained(actions []delta.Action) (rows int64) {
	for _, action := range actions {
		if action.Add != nil {
			rows += action.Add.Rows()
		} else if action.Remove != nil {
			rows -= action.Remove.File().Rows()
		}
	}
	return rows
}

// Created returns when the group's target was made, or the zero time if it has none.
func (h *Head) Created(ctx context.Context) (time.Time, error) {
	if !h.Has(Target) {
		return time.Time{}, nil
	}
	snapshot, err := h.lake.pinned(ctx, h.Tables[Target])
	if err != nil {
		return time.Time{}, err
	}
	return time.UnixMilli(snapshot.Metadata.CreatedTime), nil
}

// ClearLeftovers deletes the scratch files of processes that have died, and this machine's copies of a bucket's files.
func (l *Lake) ClearLeftovers() {
	l.SweepScratch()
	if cached, ok := l.store.(interface{ ClearCache() }); ok {
		cached.ClearCache()
	}
}

// missing is the error for a record that a head needs. That is no damage if a purge has trimmed the journal since.
func (h *Head) missing(ctx context.Context, batch int64) error {
	if batches, err := h.lake.batches(ctx, h.name); err == nil && len(batches) > 0 && batches[0] > h.Batch {
		return ErrConflict
	}
	return h.lake.damaged(recordKey(h.name, batch), errors.New("it is missing"))
}
