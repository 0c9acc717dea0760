package lake

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

const (
	targetFileSize = 64 << 20
	// smallFileSize is for a table in which changing a row rewrites its file.
	smallFileSize  = 4 << 20
	mostFilesInRun = 2000
)

// runs groups the files that may become one: neighbours in arrival order, of one partition and with equal tags.
// With onlySmall it leaves out what is not worth merging.
func (d *Draft) runs(limit int64, onlySmall bool) [][]delta.File {
	var runs [][]delta.File
	open, sizes := map[string]int{}, map[string]int64{}
	for _, file := range d.Files() {
		partition, _ := json.Marshal(delta.File{PartitionValues: file.PartitionValues, Tags: labelsOf(file)})
		kind := fmt.Sprint(string(partition), hasPlaces(file))
		i, ok := open[kind]
		if !ok || sizes[kind]+file.Size > limit || len(runs[i]) >= mostFilesInRun {
			i, runs = len(runs), append(runs, nil)
			open[kind], sizes[kind] = i, 0
		}
		runs[i], sizes[kind] = append(runs[i], file), sizes[kind]+file.Size
	}
	if !onlySmall {
		return runs
	}
	for i, run := range runs {
		// Rewriting a large file for the sake of a few rows after it would cost the same each time.
		for len(run) > 1 && run[0].Size > limit/32 && run[0].Size > 2*sizeOf(run[1:]) && !isMostlyMarked(run[0]) {
			run = run[1:]
		}
		runs[i] = run
	}
	return slices.DeleteFunc(runs, func(run []delta.File) bool { return len(run) < 2 && !isMostlyMarked(run[0]) })
}

func sizeOf(files []delta.File) (size int64) {
	for _, file := range files {
		size += file.Size
	}
	return size
}

// Compact merges small files, keeping the rows and their order. It returns how many files fewer there are.
func (d *Draft) Compact(ctx context.Context, s *Session) (int, error) {
	fewer, _, err := d.CompactUntil(ctx, s, time.Time{}, false)
	return fewer, err
}

// CompactUntil is Compact that stops once a time has passed, unless that is zero. It always gets something done.
// If the table's rows will change, it keeps the files small, as Layout.Small does, unless the table has deletion vectors.
func (d *Draft) CompactUntil(ctx context.Context, s *Session, until time.Time, rowsChange bool) (fewer int, isDone bool, err error) {
	before, old, limit := len(d.files), *d.Table, int64(targetFileSize)
	if rowsChange && !d.DeletionVectors {
		limit = smallFileSize
	}
	for runs := d.runs(limit, true); len(runs) > 0 && err == nil; {
		n := len(runs)
		if !until.IsZero() {
			n = portion(runs)
		}
		err, runs = d.rewrite(ctx, s, &old, runs[:n], d.Schema, d.Hidden), runs[n:]
		if len(runs) > 0 && time.Now().After(until) {
			return before - len(d.files), false, err
		}
	}
	return before - len(d.files), true, err
}

// portion returns how many runs to merge before looking at the clock. Each portion is a Delta commit.
func portion(runs [][]delta.File) (n int) {
	const mostRuns = 50
	for size := int64(0); n < min(len(runs), mostRuns) && size < targetFileSize/2; n++ {
		size += sizeOf(runs[n])
	}
	return n
}

// rewrite writes runs of files again, under new columns, as a Delta commit that changes no data.
func (d *Draft) rewrite(ctx context.Context, s *Session, old *Table, runs [][]delta.File, columns, hidden schema.Schema) error {
	// Files that this batch wrote have never been seen, so they need no commit of their own.
	published := slices.ContainsFunc(slices.Concat(runs...), func(file delta.File) bool {
		_, known := d.last.Files[file.Key()]
		return known
	})
	if published {
		d.seal(true)
	}
	d.Schema, d.Hidden = columns, hidden
	for _, run := range runs {
		written, err := d.merge(ctx, s, old, run)
		if err != nil {
			return err
		}
		if written != RowsIn(run) {
			return fmt.Errorf("%s: files that should hold %d rows gave %d; run ingest verify", d.lake.store.Locate(d.root), RowsIn(run), written)
		}
	}
	if published {
		d.seal(false)
	}
	return nil
}

// merge replaces a run of files, which have the columns of old, and returns how many rows it wrote.
func (d *Draft) merge(ctx context.Context, s *Session, old *Table, run []delta.File) (int64, error) {
	from, to := slices.Concat(old.Schema, old.Hidden), slices.Concat(d.Schema, d.Hidden)
	if from.Equal(to) {
		whole, err := d.joined(ctx, s, run)
		if err != nil {
			return 0, err
		}
		if whole != nil {
			return d.swap(ctx, s, run, whole)
		}
	}
	rows, err := old.QueryFiles(ctx, s, run, Read{Hidden: true})
	if err != nil {
		return 0, err
	}
	return d.replace(ctx, s, run, sqlb.Conform(rows, from, to))
}
