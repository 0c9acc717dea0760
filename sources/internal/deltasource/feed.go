package deltasource

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// feedMemory is for the DuckDB that rewrites one version; the rest spills.
const feedMemory = 512 << 20

var changeOp = sqlb.Ident(schema.ChangeOp)

// takeChanges adds one version's change events as one file. They come from its change data feed, or
// without one, from all the rows of the files that it removed and added.
func (b *batch) takeChanges(ctx context.Context, c commit) error {
	type group struct {
		files []delta.File
		op    sqlb.SQL
	}
	groups := []group{{c.removed, sqlb.String(schema.OpDelete)}, {c.added, sqlb.String(schema.OpInsert)}}
	if len(c.changes) > 0 {
		groups = []group{{c.changes, b.opOfChangeType()}}
	}
	var size int64
	for _, g := range groups {
		for _, file := range g.files {
			size += file.Size
		}
	}
	if !b.hasRoomFor(size) {
		return errFull
	}
	var events []sqlb.SQL
	for _, g := range groups {
		for _, file := range g.files {
			rows, err := b.eventsOf(ctx, file, g.op)
			if err != nil {
				return err
			}
			events = append(events, rows)
		}
	}
	events = append(events, b.instants())
	local, err := b.land(ctx, b.net(sqlb.Join(" UNION ALL BY NAME ", events...)))
	if err != nil {
		return b.refuse(fmt.Errorf("the changes of version %d: %w", b.next.Version, err))
	}
	b.files, b.bytes = append(b.files, b.describe(local, fmt.Sprintf("_delta_log/%020d.json", b.next.Version))), b.bytes+size
	return b.take(ctx, nil, "")
}

// instants has no rows. In a union it gives a zone to the table's timestamps, which DuckDB reads without one
// from Spark's INT96, so that options.timezone does not move them.
func (b *batch) instants() sqlb.SQL {
	columns := []sqlb.SQL{sqlb.As(sqlb.Null(schema.Of(schema.String)), schema.ChangeOp)}
	for _, column := range b.columns {
		if hasTimestamp(column.Type) && !b.latest.Metadata.HasZoneless(column.Name) {
			columns = append(columns, sqlb.As(sqlb.Null(column.Type), column.Name))
		}
	}
	return sqlb.F("SELECT $1 WHERE FALSE", sqlb.List(columns...))
}

func hasTimestamp(t schema.Type) bool {
	return t.Kind == schema.Timestamp || t.Elem != nil && hasTimestamp(*t.Elem) ||
		slices.ContainsFunc(t.Fields, func(f schema.Field) bool { return hasTimestamp(f.Type) })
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

// eventsOf keeps the file's own types, so that its values are decoded as those of appended files are.
func (b *batch) eventsOf(ctx context.Context, file delta.File, op sqlb.SQL) (sqlb.SQL, error) {
	local, err := b.fetch(ctx, file)
	if err != nil {
		return sqlb.SQL{}, err
	}
	if file.PartitionValues == nil && len(b.latest.Metadata.PartitionColumns) > 0 {
		return sqlb.SQL{}, b.refuse(fmt.Errorf("version %d does not say which partition it removed; %s", b.next.Version, startOver))
	}
	sequence := sqlb.Cast(sqlb.Int(b.next.Version), schema.DecimalOf(schema.MaxPrecision, 0))
	added := []sqlb.SQL{sqlb.As(op, schema.ChangeOp), sqlb.As(sequence, schema.ChangeSequence)}
	replaced := []string{schema.ChangeOp, schema.ChangeSequence, delta.ChangeType}
	for _, constant := range b.partitionValues(file) {
		column, _ := b.columns.Find(constant.Name)
		value := sqlb.Null(column.Type)
		if constant.Value != nil {
			value = sqlb.Cast(sqlb.String(*constant.Value), column.Type)
		}
		added, replaced = append(added, sqlb.As(value, column.Name)), append(replaced, column.Name)
	}
	return sqlb.F("SELECT COLUMNS(lambda name: name NOT IN ($1)), $2 FROM read_parquet($3, hive_partitioning = false)",
		sqlb.List(sqlb.Each(replaced, sqlb.String)...), sqlb.List(added...), sqlb.LiteralPath(local)), nil
}

// net drops the deletes of keys that the version also writes. Where the keys are not the table's own
// columns, deletes go first, and so lose the tie.
func (b *batch) net(events sqlb.SQL) sqlb.SQL {
	isDelete := sqlb.F("$1 = $2", changeOp, sqlb.String(schema.OpDelete))
	keys := b.config.Keys
	if len(keys) == 0 || slices.ContainsFunc(keys, func(key string) bool { return !b.columns.Has(key) }) {
		return sqlb.F("SELECT * FROM ($1) WHERE $2 IS NOT NULL ORDER BY NOT $3", events, changeOp, isDelete)
	}
	return sqlb.F("SELECT * FROM ($1) QUALIFY NOT $2 OR bool_and($2) OVER (PARTITION BY $3)", events, isDelete, sqlb.Idents(keys...))
}

func (b *batch) land(ctx context.Context, events sqlb.SQL) (string, error) {
	dir, err := b.out.Scratch()
	if err != nil {
		return "", err
	}
	local := filepath.Join(dir, fmt.Sprintf("changes-%d.parquet", b.next.Version))
	spillDir := func() (string, error) { return strings.TrimSuffix(local, ".parquet"), nil }
	db := duck.New(duck.Config{MemoryLimit: feedMemory, SpillDir: spillDir})
	defer db.Close()
	session := db.Session()
	defer session.Close()
	_, err = session.Exec(ctx, sqlb.F("COPY ($1) TO $2 (FORMAT parquet)", events, sqlb.String(local)))
	return local, err
}
