package lake

import (
	"context"
	"encoding/json"
	"time"

	"golang.org/x/sync/errgroup"

	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
)

// This file spares a lake in a bucket round trips.

// marksMemo is a group's marks as of one batch. The time tells that batch from one of the same
// number in a lake that was restored from a backup.
type marksMemo struct {
	Format int               `json:"format"`
	Epoch  string            `json:"epoch"`
	Batch  int64             `json:"batch"`
	Time   time.Time         `json:"time"`
	Marks  map[string]string `json:"marks"`
}

// recallMarks returns marks that this machine has kept, and the first batch whose changes they lack.
func (h *Head) recallMarks(ctx context.Context) (marks map[string]string, next int64) {
	next = max(h.MarksFrom, 1)
	remote, ok := h.lake.store.(storage.Remote)
	var memo marksMemo
	if !ok || json.Unmarshal(remote.Recall(journalDir(h.name)), &memo) != nil ||
		memo.Format != formatVersion || memo.Epoch != h.Epoch || memo.Batch < next || memo.Batch > h.Batch {
		return nil, next
	}
	then := record{head: h}
	if memo.Batch < h.Batch {
		then, _ = h.lake.readRecord(ctx, h.name, memo.Batch)
	}
	if then.head == nil || !then.head.Time.Equal(memo.Time) {
		return nil, next
	}
	return memo.Marks, memo.Batch + 1
}

func (h *Head) rememberMarks(marks map[string]string) {
	if remote, ok := h.lake.store.(storage.Remote); ok {
		if data, err := json.Marshal(marksMemo{formatVersion, h.Epoch, h.Batch, h.Time, marks}); err == nil {
			remote.Remember(journalDir(h.name), data)
		}
	}
}

// prefetch downloads files side by side, and holds them until release. Whoever then asks for one meets its error.
func (t *Table) prefetch(ctx context.Context, files []delta.File) (release func()) {
	const parallel = 8
	var releases []func()
	if _, ok := t.lake.store.(storage.Remote); ok && len(files) > 1 {
		releases = make([]func(), len(files))
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i := range releases {
		group.Go(func() (err error) {
			_, releases[i], err = t.lake.store.Local(ctx, t.root+"/"+files[i].Key())
			return err
		})
	}
	_ = group.Wait()
	return func() {
		for _, release := range releases {
			if release != nil {
				release()
			}
		}
	}
}
