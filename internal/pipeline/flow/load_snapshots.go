package flow

import (
	"cmp"
	"context"
	"fmt"

	"ingest/internal/decode"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// Columns of a bronze table's companion lake.Snapshots, beside _source_file and _ingested_at.
const (
	snapshotName = "snapshot"
	snapshotTime = "taken_at"
	snapshotRows = "row_count"
)

var snapshotColumns = schema.Schema{
	{Name: snapshotName, Type: schema.Of(schema.String)}, {Name: snapshotTime, Type: ingestedAt.Type},
	{Name: snapshotRows, Type: schema.Of(schema.Int64)},
	{Name: schema.SourceFile, Type: schema.Of(schema.String)}, {Name: schema.IngestedAt, Type: ingestedAt.Type},
}

// refuseEmptySnapshots stops the load, not the flow after it, so that removing the file mends it.
func refuseEmptySnapshots(files []decode.FileReport) error {
	name := func(f decode.FileReport) string { return cmp.Or(f.File.Snapshot, f.File.Name) }
	records := map[string]int64{}
	for _, f := range files {
		records[name(f)] += f.Rows + f.Malformed
	}
	for _, f := range files {
		if records[name(f)] == 0 {
			return fmt.Errorf("the snapshot %s is empty, which would delete every row; "+
				"replace or remove it, or set options.allow_empty if the table really is empty", name(f))
		}
	}
	return nil
}

// listSnapshots records each file of a snapshot, since an empty one leaves no row in bronze.
func (l landing) listSnapshots(ctx context.Context, files []decode.FileReport) error {
	columns := snapshotColumns
	var named []decode.FileReport
	for _, f := range files { // a large query result is several files under one name, which rows must find once
		if last := len(named) - 1; last >= 0 && named[last].File.Name == f.File.Name && named[last].File.Snapshot == f.File.Snapshot {
			named[last].Rows += f.Rows
		} else {
			named = append(named, f)
		}
	}
	rows := sqlb.Each(named, func(f decode.FileReport) sqlb.SQL {
		snapshot := sqlb.List(sqlb.String(f.File.Snapshot), sqlb.Time(f.File.Modified), sqlb.Int(f.Rows))
		return sqlb.F("($1, $2, $3)", snapshot, sqlb.String(f.File.Name), sqlb.Time(l.now))
	})
	table, err := l.batch.Tx.Table(ctx, lake.Snapshots)
	if err != nil || len(rows) == 0 {
		return err
	}
	if _, err := table.Evolve(ctx, l.batch.Session, lake.Incoming{Columns: columns, Exact: true}); err != nil {
		return err
	}
	query := sqlb.F("SELECT * FROM (VALUES $1) AS listed($2)", sqlb.List(rows...), sqlb.Idents(columns.Names()...))
	_, err = table.Append(ctx, l.batch.Session, query, columns, lake.Layout{Ordered: true})
	return err
}
