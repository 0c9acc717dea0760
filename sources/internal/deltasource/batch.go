package deltasource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
	"ingest/sources"
)

// batch is the work of one Read.
type batch struct {
	*tableSource
	out  sources.Writer
	next cursor
	// table has the protocol and the metadata as of next, and columns are its columns.
	table   delta.Snapshot
	columns []delta.Column
	// rewriter is started by the first file that cannot be handed over as it is.
	rewriter *rewriter

	files []sources.File
	bytes int64
}

// commit is what one version did to the table's rows.
type commit struct {
	added, removed, changes []delta.File
	operation               string
	// renames says which column has a new name, if one has. That changes every row, in files that stay.
	renames string
}

var errFull = errors.New("the batch is full")

func (b *batch) fill(ctx context.Context) error {
	defer func() { b.rewriter.close() }()
	from := b.next
	err := b.start(ctx)
	for err == nil && b.next.Version <= b.latest.Version {
		whole := len(b.files)
		if err = b.takeCommit(ctx); err != nil && !errors.Is(err, errFull) && b.next.Version > from.Version && ctx.Err() == nil {
			// The versions before it load; the next Read meets the error first.
			b.files, b.next.File, err = b.files[:whole], 0, errFull
		}
	}
	if err != nil && !errors.Is(err, errFull) {
		return err
	}
	if len(b.files) == 0 {
		return nil
	}
	results, err := b.out.Files(ctx, b.files)
	for i, result := range results {
		if result.Err != nil {
			return b.refuse(fmt.Errorf("%s: %w", b.files[i].Name, result.Err))
		}
	}
	return err
}

// start finds the columns, and takes what is left of the first snapshot.
func (b *batch) start(ctx context.Context) (err error) {
	table := b.latest
	if b.next.Version < table.Version {
		table, err = b.log.Snapshot(ctx, b.next.Version)
	}
	if errors.Is(err, fs.ErrNotExist) && !b.next.Snapshot {
		// The entries may outlive the checkpoint before them.
		table, err = b.latest, nil
	}
	if err != nil {
		return b.explainGap(err)
	}
	b.table = delta.Snapshot{Protocol: table.Protocol, Metadata: table.Metadata}
	if b.columns, err = table.Metadata.Columns(); err != nil || !b.next.Snapshot {
		return b.refuse(err)
	}
	return b.take(ctx, inWrittenOrder(table), schema.OpSnapshot)
}

func inWrittenOrder(table *delta.Snapshot) []delta.File {
	return slices.SortedFunc(maps.Values(table.Files), func(a, b delta.File) int {
		return cmp.Or(cmp.Compare(a.ModificationTime, b.ModificationTime), strings.Compare(a.Path, b.Path))
	})
}

func (b *batch) explainGap(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return b.refuse(fmt.Errorf("version %d was cleaned up or lost before it was read (%w); %s", b.next.Version, err, startOver))
	}
	return err
}

func (b *batch) takeCommit(ctx context.Context) error {
	c, err := b.readCommit(ctx)
	effect := cmp.Or(c.renames, "updates or deletes rows")
	switch {
	case err != nil:
		return err
	case len(c.removed) == 0 && c.renames == "":
		return b.take(ctx, c.added, schema.OpInsert)
	case b.options.OnChange == feed:
		return b.takeChanges(ctx, c)
	case b.options.OnChange == skip:
		b.config.Warn(fmt.Sprintf("version %d (%s) %s, and is skipped with any rows that it adds, as options.on_change says",
			b.next.Version, c.operation, effect))
		return b.take(ctx, nil, "")
	}
	return fmt.Errorf("version %d (%s) of the Delta table %s %s; "+
		"set options.on_change to feed (read it as change events, for cdc_keys) or skip, or %s",
		b.next.Version, c.operation, b.log.Store.Locate(""), effect, startOver)
}

func (b *batch) readCommit(ctx context.Context) (commit, error) {
	actions, err := b.log.Entry(ctx, b.next.Version)
	if err != nil {
		return commit{}, b.explainGap(err)
	}
	c := commit{operation: "unnamed"}
	for _, action := range actions {
		switch {
		case action.Add != nil && action.Add.DataChange:
			c.added = append(c.added, *action.Add)
		case action.Remove != nil && action.Remove.DataChange:
			c.removed = append(c.removed, action.Remove.File())
		case action.CDC != nil:
			c.changes = append(c.changes, *action.CDC)
		case action.CommitInfo != nil:
			c.operation = cmp.Or(action.CommitInfo.Operation, c.operation)
		case action.Metadata != nil:
			b.table.Metadata = *action.Metadata
			b.columns, err = action.Metadata.Columns()
		case action.Protocol != nil:
			b.table.Protocol = *action.Protocol
		}
	}
	if err == nil && b.table.Mapping() != "" && slices.ContainsFunc(actions, func(a delta.Action) bool { return a.Metadata != nil }) {
		err = b.findRename(ctx, &c, actions)
	}
	return c, b.refuse(errors.Join(err, b.table.Protocol.Check()))
}

// findRename makes a commit that renames a column one that replaces every file.
func (b *batch) findRename(ctx context.Context, c *commit, actions []delta.Action) error {
	before, err := b.log.Snapshot(ctx, b.next.Version-1)
	if err != nil {
		return b.explainGap(err)
	}
	columns, err := before.Metadata.Columns()
	if from, to := delta.Renamed(columns, b.columns); from != "" {
		c.renames = fmt.Sprintf("renames the column %s to %s", from, to)
		c.removed, c.added, c.changes = inWrittenOrder(before), inWrittenOrder(before.Next(actions)), nil
	}
	return err
}

// take adds the files that are left of a version, and moves on to the next version if they all fit.
func (b *batch) take(ctx context.Context, files []delta.File, op string) error {
	for ; b.next.File < len(files); b.next.File++ {
		file := files[b.next.File]
		if !b.hasRoomFor(file.Size) {
			return errFull
		}
		local, err := b.plainFile(ctx, file)
		if err != nil {
			return err
		}
		handed := b.describe(local, file.Key())
		handed.Modified, handed.Constants = time.UnixMilli(file.ModificationTime), b.partitionValues(file)
		if b.options.OnChange == feed {
			handed.Constants = append(handed.Constants,
				sources.Constant{Name: schema.ChangeOp, Value: &op, Type: changeColumns[0].Type},
				sources.Constant{Name: schema.ChangeSequence, Value: new(strconv.FormatInt(b.next.Version, 10)), Type: changeColumns[1].Type})
		}
		b.files, b.bytes = append(b.files, handed), b.bytes+file.Size
	}
	b.next.Version, b.next.File, b.next.Snapshot = b.next.Version+1, 0, false
	return nil
}

func (b *batch) hasRoomFor(size int64) bool {
	return len(b.files) == 0 || len(b.files) < b.options.MaxFiles && b.bytes+size <= int64(b.options.MaxBytes)
}

// plainFile returns the path of a file with the rows that a data file has in the table, under the table's names and types.
func (b *batch) plainFile(ctx context.Context, file delta.File) (string, error) {
	if file.DeletionVector == nil && b.table.Mapping() == "" {
		return b.fetch(ctx, file)
	}
	deleted, err := b.deletedRows(ctx, file)
	if err != nil {
		return "", err
	}
	rows, err := b.rowsOf(ctx, file, selection{except: deleted[0]})
	if err != nil {
		return "", err
	}
	local, err := b.rewriter.write(ctx, rows)
	if err != nil {
		return "", b.refuse(fmt.Errorf("%s: %w", file.Key(), err))
	}
	return local, nil
}

func (b *batch) deletedRows(ctx context.Context, files ...delta.File) ([]*roaring64.Bitmap, error) {
	deleted, err := b.log.DeletedRows(ctx, files...)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, b.explainGap(err)
	}
	return deleted, b.refuse(err)
}

// rowsOf selects some rows of a file, with the table's columns but for those of the partition, and some more by their names.
func (b *batch) rowsOf(ctx context.Context, file delta.File, rows selection, more ...delta.Column) (sqlb.SQL, error) {
	local, err := b.fetch(ctx, file)
	if err != nil {
		return sqlb.SQL{}, err
	}
	if b.rewriter == nil {
		if b.rewriter, err = newRewriter(b.out); err != nil {
			return sqlb.SQL{}, err
		}
	}
	isPartition := func(column delta.Column) bool { return hasKey(file.PartitionValues, column.Physical) }
	query, err := b.rewriter.read(ctx, local, append(slices.DeleteFunc(slices.Clone(b.columns), isPartition), more...), rows)
	if err != nil {
		return query, b.refuse(fmt.Errorf("%s: %w", file.Key(), err))
	}
	return query, nil
}

func hasKey(values map[string]*string, key string) bool {
	_, has := values[key]
	return has
}

func (b *batch) fetch(ctx context.Context, file delta.File) (string, error) {
	if strings.Contains(file.Path, ":/") || strings.HasPrefix(file.Path, "/") {
		return "", b.refuse(delta.ErrOutsideFolder)
	}
	local, release, err := b.log.Store.Local(ctx, file.Key())
	if errors.Is(err, fs.ErrNotExist) && b.next.Snapshot && b.next.Version == b.latest.Version {
		return "", b.refuse(fmt.Errorf("a data file of its newest version is missing (%w); "+
			"restore it, or have the table's owner repair the log", err))
	}
	if err != nil {
		return "", b.explainGap(err)
	}
	b.releases = append(b.releases, release)
	return local, nil
}

var changeColumns = []sources.Column{{Name: schema.ChangeOp, Type: "varchar"}, {Name: schema.ChangeSequence, Type: "decimal(38,0)"}}

func (b *batch) describe(local, key string) sources.File {
	file := sources.File{Path: local, Name: path.Join(b.config.URL, key), Format: "parquet"}
	if strings.Contains(b.config.URL, "://") {
		// Unlike the URL, this has no secrets in it.
		file.Name = b.log.Store.Locate(key)
	}
	for _, column := range b.columns {
		file.Columns = append(file.Columns, sources.Column{Name: column.Name, Type: column.Type.String()})
	}
	if b.options.OnChange == feed {
		file.Columns = append(file.Columns, changeColumns...)
	}
	return file
}

// partitionValues are in the order of the table's columns. The protocol reads an empty one as NULL.
func (b *batch) partitionValues(file delta.File) []sources.Constant {
	var constants []sources.Constant
	for _, column := range b.columns {
		value, isPartition := file.PartitionValues[column.Physical]
		if !isPartition {
			continue
		}
		if value != nil && *value == "" {
			value = nil
		}
		constants = append(constants, sources.Constant{Name: column.Name, Value: value, Type: column.Type.String()})
	}
	return constants
}
