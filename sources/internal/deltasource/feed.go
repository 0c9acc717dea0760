package deltasource

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

var changeOp = sqlb.Ident(schema.ChangeOp)

// change is rows of a file that a version inserted or deleted. op is empty for a file of the change data feed.
type change struct {
	file delta.File
	rows selection
	op   string
}

// takeChanges adds one version's change events as one file.
func (b *batch) takeChanges(ctx context.Context, c commit) error {
	changes, err := b.changesOf(ctx, c)
	if err != nil {
		return err
	}
	if len(changes) == 0 { // an empty table had a column renamed
		return b.take(ctx, nil, "")
	}
	var size int64
	for _, change := range changes {
		size += change.file.Size
	}
	if !b.hasRoomFor(size) {
		return errFull
	}
	events := make([]sqlb.SQL, len(changes))
	for i, change := range changes {
		if events[i], err = b.eventsOf(ctx, change); err != nil {
			return err
		}
	}
	local, err := b.rewriter.write(ctx, b.net(sqlb.Join(" UNION ALL BY NAME ", events...)))
	if err != nil {
		return b.refuse(fmt.Errorf("the changes of version %d: %w", b.next.Version, err))
	}
	b.files, b.bytes = append(b.files, b.describe(local, fmt.Sprintf("_delta_log/%020d.json", b.next.Version))), b.bytes+size
	return b.take(ctx, nil, "")
}

// changesOf returns a version's change data feed. Without one, it takes the rows of the files that were removed and added,
// and of a file that stayed, those in which its deletion vectors differ.
func (b *batch) changesOf(ctx context.Context, c commit) (changes []change, err error) {
	for _, file := range c.changes {
		changes = append(changes, change{file: file})
	}
	if len(changes) > 0 {
		return changes, nil
	}
	deleted, err := b.deletedRows(ctx, slices.Concat(c.removed, c.added)...)
	if err != nil {
		return nil, err
	}
	before := map[string]*roaring64.Bitmap{}
	for i, file := range c.removed {
		before[file.Key()] = deleted[i]
	}
	for i, file := range c.added {
		was, is := before[file.Key()], deleted[len(c.removed)+i]
		if was == nil || c.renames != "" {
			changes = append(changes, change{file, selection{except: is}, schema.OpInsert})
			continue
		}
		changes = append(changes,
			change{file, selection{only: roaring64.AndNot(is, was)}, schema.OpDelete},
			change{file, selection{only: roaring64.AndNot(was, is)}, schema.OpInsert})
		delete(before, file.Key())
	}
	for _, file := range c.removed {
		if was := before[file.Key()]; was != nil {
			changes = append(changes, change{file, selection{except: was}, schema.OpDelete})
		}
	}
	return changes, nil
}

// opOfChangeType makes a delete of the row before an update, in case the update changed its key.
func (b *batch) opOfChangeType() sqlb.SQL {
	before := sqlb.String(schema.OpDelete)
	if len(b.config.Keys) == 0 {
		before = sqlb.F("NULL")
	}
	return sqlb.F("CASE $1 WHEN $2 THEN $3 WHEN $4 THEN $5 ELSE $1 END", sqlb.Ident(delta.ChangeType),
		sqlb.String(delta.UpdatePreimage), before, sqlb.String(delta.UpdatePostimage), sqlb.String(schema.OpUpdate))
}

func (b *batch) eventsOf(ctx context.Context, c change) (sqlb.SQL, error) {
	if c.file.PartitionValues == nil && len(b.table.Metadata.PartitionColumns) > 0 {
		return sqlb.SQL{}, b.refuse(fmt.Errorf("version %d does not say which partition it removed; %s", b.next.Version, startOver))
	}
	op, more := sqlb.String(c.op), []delta.Column{}
	if c.op == "" {
		changeType := delta.Column{Field: schema.Field{Name: delta.ChangeType, Type: schema.Of(schema.String)}, Physical: delta.ChangeType}
		op, more = b.opOfChangeType(), append(more, changeType)
	}
	rows, err := b.rowsOf(ctx, c.file, c.rows, more...)
	sequence := sqlb.Cast(sqlb.Int(b.next.Version), schema.DecimalOf(schema.MaxPrecision, 0))
	values := []sqlb.SQL{sqlb.As(op, schema.ChangeOp), sqlb.As(sequence, schema.ChangeSequence)}
	for _, column := range b.columns {
		if column.Name == schema.ChangeOp || column.Name == schema.ChangeSequence {
			continue
		}
		value := sqlb.Ident(column.Name)
		if text, isPartition := c.file.PartitionValues[column.Physical]; isPartition {
			value = partitionValue(text, column)
		}
		values = append(values, sqlb.As(value, column.Name))
	}
	return sqlb.Select(rows, values...), err
}

// partitionValue leaves a timestamp without a zone unless the log gives one, so that options.timezone applies as it does to appended files.
func partitionValue(text *string, column delta.Column) sqlb.SQL {
	if text == nil || *text == "" {
		return sqlb.F("NULL")
	}
	if column.Type.Kind == schema.Timestamp && !strings.HasSuffix(*text, "Z") {
		return sqlb.F("CAST($1 AS TIMESTAMP)", sqlb.String(*text))
	}
	return sqlb.Cast(sqlb.String(*text), column.Type)
}

// net drops the deletes of keys that the version also writes. Where the keys are not the table's own
// columns, deletes go first, and so lose the tie.
func (b *batch) net(events sqlb.SQL) sqlb.SQL {
	isDelete := sqlb.F("$1 = $2", changeOp, sqlb.String(schema.OpDelete))
	keys := b.config.Keys
	isUnknown := func(key string) bool {
		return !slices.ContainsFunc(b.columns, func(column delta.Column) bool { return strings.EqualFold(column.Name, key) })
	}
	if len(keys) == 0 || slices.ContainsFunc(keys, isUnknown) {
		return sqlb.F("SELECT * FROM ($1) WHERE $2 IS NOT NULL ORDER BY NOT $3", events, changeOp, isDelete)
	}
	return sqlb.F("SELECT * FROM ($1) QUALIFY NOT $2 OR bool_and($2) OVER (PARTITION BY $3)", events, isDelete, sqlb.Idents(keys...))
}
