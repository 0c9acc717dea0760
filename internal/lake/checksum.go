package lake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"time"

	"github.com/zeebo/xxh3"

	"ingest/internal/lake/delta"
)

// checksumTag is the tag of a file's entry in the log that holds the XXH3-64 of its bytes.
// Files that another tool wrote, or ingest in format 1, have none.
const checksumTag = "ingest.xxh3"

// ErrDamagedFile marks a data file whose bytes are not the ones that were written.
var ErrDamagedFile = errors.New("a data file is damaged")

func checksumOf(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := xxh3.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("%016x", hash.Sum64()), err
}

// labelsOf returns a file's tags without its checksum and its order, which are its own.
func labelsOf(file delta.File) map[string]string {
	labels := maps.Clone(file.Tags)
	delete(labels, checksumTag)
	delete(labels, orderTag)
	return labels
}

// CheckFiles compares files with their checksums. A missing file passes: whoever needs it says so.
func (t *Table) CheckFiles(ctx context.Context, files ...delta.File) error {
	for _, file := range files {
		if file.Tags[checksumTag] == "" {
			continue
		}
		key := t.root + "/" + file.Key()
		path, release, err := t.lake.store.Local(ctx, key)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		sum, err := checksumOf(path)
		release()
		if err != nil {
			return err
		}
		if sum == file.Tags[checksumTag] {
			continue
		}
		what := t.lake.store.Locate(key)
		if what != path {
			what += " (or only its cached copy, which you can delete: " + path + ")"
		}
		return fmt.Errorf("%w: %s does not match its checksum; restore the file from a backup, or %s", ErrDamagedFile, what, rebuildIt)
	}
	return nil
}

// checkStored is CheckFiles for files whose rows go on to another table. It spares those that were
// written a moment ago, in this process's time, so that a load reads its bytes no second time.
func (t *Table) checkStored(ctx context.Context, files []delta.File) error {
	fresh := max(t.lake.opened.UnixMilli(), time.Now().Add(-time.Minute).UnixMilli())
	for _, file := range files {
		if file.ModificationTime > fresh {
			continue
		}
		if err := t.CheckFiles(ctx, file); err != nil {
			return err
		}
	}
	return nil
}

// checkRemoved checks the files that a batch takes out. Their rows may live on in its new files,
// as in a compaction or a merge, where a fresh checksum would vouch for the damage.
func (d *Draft) checkRemoved(ctx context.Context) error {
	var removed []delta.File
	for key, file := range d.base.Files {
		if _, kept := d.files[key]; !kept {
			removed = append(removed, file)
		}
	}
	return d.checkStored(ctx, removed)
}
