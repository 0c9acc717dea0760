package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"ingest/internal/lake/delta"
)

// Copied says what CopyTo wrote.
type Copied struct {
	Groups, Files int
	Bytes         int64
}

// CopyTo copies a lake that may be in use into an empty one. Each group is copied as of one batch, and no flow
// in the copy has read more than its source has there.
func (l *Lake) CopyTo(ctx context.Context, to *Lake) (Copied, error) {
	l = l.Alone() // a copy of a branch reads the same parent
	heads, err := l.cut(ctx)
	if err != nil {
		return Copied{}, err
	}
	c := copier{from: l, to: to}
	if err := c.copy(ctx, identityKey); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return c.Copied, err
	}
	if err := errors.Join(c.renames(ctx), c.forgotten(ctx)); err != nil {
		return c.Copied, err
	}
	// Journals go first, since writers trim them within minutes. Vacuum leaves the rest for days.
	for _, part := range []func(context.Context, *Head) error{c.journal, c.tables} {
		for _, head := range heads {
			if err := part(ctx, head); err != nil {
				return c.Copied, fmt.Errorf("%s: %w", head.name, err)
			}
		}
	}
	c.Groups = len(heads)
	return c.Copied, nil
}

// cut returns a head of each group. A source is opened again whenever the head of one of its readers
// has got further, which ends because flows form no cycle.
func (l *Lake) cut(ctx context.Context) (map[Name]*Head, error) {
	queue, err := l.Names(ctx, Sinks, Gold, Silver, Bronze)
	if err != nil {
		return nil, err
	}
	heads := map[Name]*Head{}
	for ; len(queue) > 0; queue = queue[1:] {
		head, err := l.Open(ctx, queue[0])
		if err == nil {
			err = cmp.Or(head.Whole(), head.CheckJournal(ctx))
		}
		if err != nil {
			return nil, err
		}
		if seen := heads[head.name]; seen != nil && seen.Batch == head.Batch {
			continue
		}
		heads[head.name] = head
		for _, progress := range head.Flows {
			for key, bookmark := range progress.Inputs {
				name, role := ParseInputKey(key)
				if source := heads[name]; (source == nil || source.Precedes(role, bookmark)) && !slices.Contains(queue[1:], name) {
					queue = append(queue, name)
				}
			}
		}
	}
	return heads, nil
}

type copier struct {
	Copied
	from, to *Lake
}

func (c *copier) journal(ctx context.Context, head *Head) error {
	for batch := max(min(head.MarksFrom, head.Batch-1), 1); batch <= head.Batch; batch++ {
		if err := c.copy(ctx, recordKey(head.name, batch)); err != nil {
			return err
		}
	}
	return nil
}

// tables copies a group's logs up to its head, and every data file, as earlier versions and lagging flows need those too.
func (c *copier) tables(ctx context.Context, head *Head) error {
	for role, pin := range head.Tables {
		objects, err := c.from.store.Walk(ctx, pin.Root)
		if err != nil {
			return err
		}
		for _, object := range objects {
			key := strings.TrimPrefix(object.Key, pin.Root+"/")
			logged, isLog := strings.CutPrefix(key, "_delta_log/")
			if version, ok := delta.VersionOf(logged); isLog && ok && version <= pin.Version {
				err = c.copy(ctx, object.Key)
			} else if isDataFile(key) {
				err = c.copyFile(ctx, object.Key)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) { // vacuum may have taken it since
				return err
			}
		}
		if err := c.check(ctx, head, role); err != nil {
			return err
		}
	}
	return nil
}

// check makes sure that the copy of a table has all its files, undamaged.
func (c *copier) check(ctx context.Context, head *Head, role Role) error {
	copied := *head
	copied.lake = c.to
	table, err := copied.Table(ctx, role)
	if err != nil {
		return err
	}
	for _, file := range table.Files() {
		_, err := c.to.store.Stat(ctx, table.root+"/"+file.Key())
		if err == nil {
			err = table.CheckFiles(ctx, file)
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamagedFile) {
			return fmt.Errorf("%s is missing or damaged; run ingest verify --deep, and if that finds nothing, try again",
				c.from.store.Locate(table.root+"/"+file.Key()))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) copy(ctx context.Context, key string) error {
	data, err := c.from.store.Get(ctx, key)
	if err != nil {
		return err
	}
	c.Files, c.Bytes = c.Files+1, c.Bytes+int64(len(data))
	return c.to.store.Create(ctx, key, data)
}

// copyFile is copy for a file that may not fit in memory.
func (c *copier) copyFile(ctx context.Context, key string) error {
	local, release, err := c.from.store.Local(ctx, key)
	if err != nil {
		return err
	}
	defer release()
	original, err := os.Open(local)
	if err != nil {
		return err
	}
	defer original.Close()
	dir, err := c.to.scratch.open()
	if err != nil {
		return err
	}
	temp, err := os.Create(filepath.Join(dir, path.Base(key)))
	if err != nil {
		return err
	}
	size, err := io.Copy(temp, original)
	if err := errors.Join(err, temp.Close()); err != nil {
		return err
	}
	c.Files, c.Bytes = c.Files+1, c.Bytes+size
	return c.to.store.Import(ctx, temp.Name(), key)
}
