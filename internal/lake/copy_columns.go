package lake

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strconv"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
)

// AppendCopies adds the rows that came into another table by copying some columns' pages, which takes a small part of the time
// that decoding and encoding them would. If Append would store the rows in another way, it does nothing and returns no file.
func (d *Draft) AppendCopies(ctx context.Context, s *Session, from *Changes, columns schema.Schema) ([]delta.File, error) {
	sources := from.copyable(columns)
	isSame := len(d.Schema) == len(columns) && hasColumns(d.Schema, columns) && len(d.Hidden)+len(d.PartitionBy) == 0
	if sources == nil || !isSame || s.Dialect() != sqlb.DuckDB { // a cluster's rows should not pass through this machine
		return nil, nil
	}
	if err := from.Table.checkStored(ctx, sources); err != nil {
		return nil, err
	}
	paths, err := from.Table.Paths(ctx, s, sources)
	if err != nil {
		return nil, err
	}
	dir, err := s.TempDir()
	if err != nil {
		return nil, err
	}
	defer storage.FlushAhead(dir)()
	copies := make([]engine.File, len(paths))
	for i, path := range paths {
		copies[i].Path = filepath.Join(dir, strconv.Itoa(i))
		if err := delta.CopyColumns(ctx, path, copies[i].Path, d.Schema.Names()); errors.Is(err, delta.ErrOtherColumns) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	files, err := d.adopt(ctx, s, copies, "", d.tx.nextName)
	for _, file := range files {
		d.files[file.Key()] = file
	}
	return files, err
}

// copyable returns the files that the changes add, if these hold just the new rows, in their order, and with the given columns.
func (c *Changes) copyable(columns schema.Schema) (files []delta.File) {
	if c.nettedRows > 0 || !c.AppendOnly() || len(c.Table.PartitionBy) > 0 {
		return nil
	}
	isUnfit := func(file delta.File) bool {
		return isMarked(file) || isUnordered(file) || hasPlaces(file) || file.Tags[checksumTag] == ""
	}
	for _, step := range c.Steps {
		if !hasColumns(step.after, columns) || slices.ContainsFunc(step.Added, isUnfit) {
			return nil
		}
		files = append(files, step.Added...)
	}
	if len(files) > 1 && sizeOf(files) < int64(len(files))*smallFileSize { // these are better made one
		return nil
	}
	return files
}

// hasColumns reports whether a table has some columns, with the same types and the same spelling of every name.
func hasColumns(table, columns schema.Schema) bool {
	types := make(map[string]string, len(table))
	for _, f := range table {
		types[f.Name] = f.Type.String()
	}
	return !slices.ContainsFunc(columns, func(f schema.Field) bool { return types[f.Name] != f.Type.String() })
}
