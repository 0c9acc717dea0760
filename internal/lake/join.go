package lake

import (
	"context"
	"errors"
	"path/filepath"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// leastGroupRows is the mean size of a file's row groups from which compaction keeps them as they are.
const leastGroupRows = 16 << 10

// joined writes a run of files as one, copying the large files' row groups, and encoding only the small files anew.
// So a compaction holds a stream up for about as long however large its table has grown. It gives nil where nothing can be copied.
func (d *Draft) joined(ctx context.Context, s *Session, run []delta.File) ([]engine.File, error) {
	var pieces []string
	encode := func(files []delta.File) error {
		if len(files) == 0 {
			return nil
		}
		rows, err := d.QueryFiles(ctx, s, files, Read{Hidden: true})
		if err != nil {
			return err
		}
		written, err := d.writeInOrder(ctx, s, rows)
		for _, file := range written {
			pieces = append(pieces, file.Path)
		}
		return err
	}
	// The last file is always encoded, so that the others must store their columns as the table does today.
	next := 0
	for i, file := range run[:len(run)-1] {
		path, err := d.copyable(ctx, s, file)
		if err == nil && path != "" {
			err = encode(run[next:i])
			pieces, next = append(pieces, path), i+1
		}
		if err != nil {
			return nil, err
		}
	}
	if next == 0 {
		return nil, nil
	}
	if err := encode(run[next:]); err != nil {
		return nil, err
	}
	dir, err := s.TempDir()
	if err != nil {
		return nil, err
	}
	whole := engine.File{Path: filepath.Join(dir, "joined.parquet")}
	if err = delta.Join(ctx, whole.Path, pieces[0], pieces[1:]...); errors.Is(err, delta.ErrOtherColumns) {
		return nil, nil
	}
	return []engine.File{whole}, err
}

// copyable returns a file's path if its row groups are worth keeping. Without a checksum, only decoding would show damage.
func (d *Draft) copyable(ctx context.Context, s *Session, file delta.File) (string, error) {
	if file.Rows() < leastGroupRows || file.Tags[checksumTag] == "" || isMarked(file) || s.Dialect() != sqlb.DuckDB {
		return "", nil
	}
	paths, err := d.Paths(ctx, s, []delta.File{file})
	if err != nil {
		return "", err
	}
	groups, err := delta.CountGroups(paths[0])
	if err != nil || file.Rows() < int64(groups)*leastGroupRows {
		return "", err
	}
	return paths[0], nil
}
