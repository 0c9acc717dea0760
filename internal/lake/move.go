package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
)

// A group is renamed in four steps. Its journal gets a record that says where it goes, after which no batch can commit.
// Its files are copied. The new journal is created, which is the commit point. The old group is dropped.
// Whoever opens the old group after the first step does the rest, and any number of processes may do so at once.

// Destination is where a group moves.
type Destination struct {
	Name Name `json:"name"`
	// Quarantine is the folder of its table in the role Rejected.
	Quarantine string `json:"quarantine,omitempty"`
}

// Move gives a group another name, with all its versions and its epoch, so that bookmarks in it hold.
func (h *Head) Move(ctx context.Context, to Name, quarantine string) error {
	l := h.lake
	if err := errors.Join(to.check(), h.Whole(), l.CheckSpelling(ctx, to)); err != nil {
		return err
	}
	fence := h.clone()
	fence.Format, fence.Batch, fence.Time = formatVersion, h.Batch+1, time.Now().UTC().Truncate(time.Millisecond)
	fence.MovesTo = &Destination{Name: to}
	if h.Has(Rejected) {
		name, err := l.freeQuarantine(ctx, to, quarantine)
		if err != nil {
			return err
		}
		fence.MovesTo.Quarantine = name.root()
	}
	for _, root := range fence.folders() {
		if err := l.checkVacant(ctx, h, root); err != nil {
			return err
		}
	}
	if err := l.append(ctx, h, fence, nil, nil); err != nil {
		return err
	}
	return l.finishMove(ctx, fence)
}

// checkVacant refuses a folder that holds a table, unless a rival who moves the same group has put it there.
func (l *Lake) checkVacant(ctx context.Context, moving *Head, root string) error {
	entries, err := l.store.List(ctx, root+"/_delta_log")
	if err != nil || len(entries) == 0 {
		return err
	}
	batches, err := l.batches(ctx, moving.name)
	if err != nil {
		return err
	}
	if len(batches) == 0 || batches[len(batches)-1] != moving.Batch {
		return ErrConflict
	}
	return fmt.Errorf("%s cannot move to %s, which holds another table; move that folder away", moving.name, l.store.Locate(root))
}

// folders maps each folder of a group that moves to its new one.
func (h *Head) folders() map[string]string {
	folders := map[string]string{h.name.root(): h.MovesTo.Name.root()}
	if h.Has(Rejected) {
		folders[h.Tables[Rejected].Root] = h.MovesTo.Quarantine
	}
	return folders
}

// Foreseen returns the head under another name and with other progress, for a dry run. It reads the tables where they are.
func (h *Head) Foreseen(name Name, flows map[string]Progress) *Head {
	head := h.clone()
	head.name, head.Flows, head.torn, head.stored = name, flows, h.torn, h
	return head
}

// openMoving is Open for a group whose last record says that it moves.
func (l *Lake) openMoving(ctx context.Context, fence *Head) (*Head, error) {
	gone := &Head{name: fence.name, lake: l}
	if !l.readOnly {
		return gone, l.finishMove(ctx, fence)
	}
	arrived, err := l.batches(ctx, fence.MovesTo.Name)
	if err != nil || len(arrived) > 0 {
		return gone, err
	}
	return fence, nil
}

func (l *Lake) finishMove(ctx context.Context, fence *Head) error {
	to := fence.MovesTo.Name
	if err := l.arrive(ctx, fence); err != nil {
		return fmt.Errorf("%s is being renamed to %s, which the next sync will finish: %w", fence.name, to, err)
	}
	head, err := l.Open(ctx, to)
	if err != nil {
		return err
	}
	if head.MovedFrom != fence.name.String() {
		return fmt.Errorf("%s is being renamed to %s, but another run has made a table of that name; "+
			"give that one up with: ingest drop %[2]s", fence.name, to)
	}
	if head.Batch == fence.Batch {
		if err := head.sign(ctx); err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
	}
	last := fence.clone()
	last.Batch, last.Dropped, last.MovesTo = fence.Batch+1, true, nil
	if err := l.append(ctx, fence, last, nil, nil); err != nil && !errors.Is(err, ErrConflict) {
		return err
	}
	return l.erase(ctx, last)
}

// arrive copies a group's files and creates its new journal, unless that is there.
func (l *Lake) arrive(ctx context.Context, fence *Head) error {
	to := fence.MovesTo.Name
	batches, err := l.batches(ctx, to)
	if err != nil || len(batches) > 0 {
		return err
	}
	marks, err := fence.Marks(ctx)
	if err != nil {
		return err
	}
	head := fence.clone()
	head.name, head.MovesTo, head.MovedFrom, head.MarksFrom = to, nil, fence.name.String(), fence.Batch
	for old, root := range fence.folders() {
		if err := l.copyFolder(ctx, old, root, journalDir(fence.name)); err != nil {
			return err
		}
		for role, pin := range fence.Tables {
			if rest, ok := strings.CutPrefix(pin.Root+"/", old+"/"); ok {
				pin.Root = strings.TrimSuffix(root+"/"+rest, "/")
				head.Tables[role] = pin
			}
		}
	}
	data, err := encodeRecord(head, nil, marks)
	if err == nil {
		err = l.store.Create(ctx, recordKey(to, head.Batch), data)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// sign commits to a moved group's logs under its new name, by which a quarantine's group is found.
func (h *Head) sign(ctx context.Context) error {
	tx := h.Begin()
	tx.Force()
	for _, role := range []Role{Target, Rejected} {
		if !h.Has(role) {
			continue
		}
		draft, err := tx.Table(ctx, role)
		if err != nil {
			return err
		}
		draft.sealed = []entry{{}}
	}
	_, err := tx.Commit(ctx, "RENAME")
	return err
}

// copyFolder copies the files that another folder still lacks, but for those beneath one.
func (l *Lake) copyFolder(ctx context.Context, from, to, except string) error {
	const parallel = 8
	objects, err := l.store.Walk(ctx, from)
	if err != nil {
		return err
	}
	arrived, err := l.store.Walk(ctx, to)
	if err != nil {
		return err
	}
	has := map[string]bool{}
	for _, object := range arrived {
		has[object.Key] = true
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, object := range objects {
		key := to + strings.TrimPrefix(object.Key, from)
		if has[key] || strings.HasPrefix(object.Key, except+"/") {
			continue
		}
		group.Go(func() error {
			err := l.copyObject(ctx, object.Key, key)
			if errors.Is(err, fs.ErrNotExist) && l.isGone(ctx, object.Key) { // vacuum, or a rival who has finished, took it
				return nil
			}
			return err
		})
	}
	return group.Wait()
}

func (l *Lake) isGone(ctx context.Context, key string) bool {
	_, err := l.store.Stat(ctx, key)
	return errors.Is(err, fs.ErrNotExist)
}

// copyObject links a data file, so that a lake in a folder needs no room for a second copy.
func (l *Lake) copyObject(ctx context.Context, from, to string) error {
	if filepath.Ext(from) != ".parquet" || strings.Contains(from, "/_delta_log/") {
		data, err := l.store.Get(ctx, from)
		if err == nil {
			err = l.store.Create(ctx, to, data)
		}
		if errors.Is(err, fs.ErrExist) {
			return nil
		}
		return err
	}
	local, release, err := l.store.Local(ctx, from)
	if err != nil {
		return err
	}
	defer release()
	dir, err := l.scratch.open()
	if err != nil {
		return err
	}
	link := filepath.Join(dir, uuid.NewString()+".parquet")
	if err := os.Link(local, link); err != nil {
		return err
	}
	return l.store.Import(ctx, link, to)
}
