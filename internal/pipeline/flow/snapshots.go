package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"ingest/internal/decode"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// refuseEmptySnapshots stops the load, not the flow after it, so that removing the file is a way out.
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

// snapshots returns the rows that passed with the snapshot that each is from, and what else CDC must know of those.
func (r *refine) snapshots(ctx context.Context, b *Batch, verdict *rules.Verdict, from news) (sqlb.SQL, *cdc.Snapshots, error) {
	for _, name := range []string{schema.SourceFile, schema.IngestedAt} {
		if _, computed := verdict.Origins[name]; computed {
			return sqlb.SQL{}, nil, rules.Error{Field: "columns", Err: fmt.Errorf("with snapshots, columns cannot change %s; give the result another name", name)}
		}
		if !verdict.Meta.Has(name) && !verdict.Columns.Has(name) {
			return sqlb.SQL{}, nil, rules.Error{Field: "cdc_from", Err: errors.New("snapshots are files or query results, but the rows of " +
				r.flow.From.String() + " have no " + name + "; remove cdc_from, or read the files or their bronze table")}
		}
	}
	label, err := r.snapshotLabeller(ctx, b, from.source)
	if err != nil || from.source == nil {
		return label(verdict.Passed), &cdc.Snapshots{Replay: true}, err
	}
	snapshots := &cdc.Snapshots{LastArrival: nextArrival(b.Tx) - 1, Withheld: label(r.withheld(verdict))}
	listed, err := changesOf(ctx, from.source, lake.Snapshots, from.progress, 0)
	if err != nil {
		return sqlb.SQL{}, nil, err
	}
	columns := schema.Schema{
		{Name: cdc.SnapshotID, Type: schema.Of(schema.String)}, {Name: cdc.SnapshotTime, Type: schema.Of(schema.Timestamp)},
		{Name: cdc.Unsure, Type: schema.Of(schema.Bool)}, {Name: cdc.Place, Type: schema.Of(schema.Int64)},
	}
	lists := []sqlb.SQL{sqlb.Empty(columns)}
	for _, list := range []struct {
		changes *lake.Changes
		rest    sqlb.SQL
	}{{listed, sqlb.F("FALSE, $1", sqlb.Ident(cdc.Place))}, {from.malformed, sqlb.F("TRUE, NULL")}} {
		if list.changes.Empty() {
			continue
		}
		rows, err := list.changes.Inserts(ctx, b.Session, lake.Read{Ordinal: cdc.Place})
		if err != nil {
			return sqlb.SQL{}, nil, err
		}
		lists = append(lists, sqlb.F("SELECT $1, $2 FROM ($3) AS listed", sqlb.Idents(cdc.SnapshotID, cdc.SnapshotTime), list.rest, label(rows)))
	}
	snapshots.Listed = sqlb.UnionAll(lists...)
	return label(verdict.Passed), snapshots, nil
}

// withheld adds cdc.Unsure to the rows that were dropped or quarantined. A key that is simply NULL
// is no row's key; one that became NULL, in a cast or a rescue, may be any row's.
func (r *refine) withheld(verdict *rules.Verdict) sqlb.SQL {
	lost := sqlb.F("FALSE")
	if verdict.Warning != "" {
		lost = sqlb.F("TRUE")
	} else if verdict.Meta.Has(schema.RescuedData) || verdict.Columns.Has(schema.RescuedData) {
		lost = sqlb.F("$1 IS NOT NULL", sqlb.Ident(schema.RescuedData))
	}
	keyless := sqlb.Or(sqlb.Each(r.Merge.Keys, func(key string) sqlb.SQL { return sqlb.F("$1 IS NULL", sqlb.Ident(key)) })...)
	return sqlb.F("SELECT *, $1 FROM ($2) AS withheld", sqlb.As(sqlb.And(keyless, lost), cdc.Unsure), verdict.Withheld)
}

// snapshotLabeller returns a function that adds cdc.SnapshotID and cdc.SnapshotTime to rows of the source.
// A file that bronze did not list, because it was not read as a snapshot, is one of the time when it was read.
func (r *refine) snapshotLabeller(ctx context.Context, b *Batch, source *lake.Head) (label func(sqlb.SQL) sqlb.SQL, err error) {
	file, read := sqlb.Ident(schema.SourceFile), sqlb.Ident(schema.IngestedAt)
	list := sqlb.Empty(snapshotColumns)
	label = func(rows sqlb.SQL) sqlb.SQL {
		taken := sqlb.F("coalesce(b.$1, a.$2)", sqlb.Ident(snapshotTime), read)
		id := sqlb.F("coalesce(nullif(b.$1, ''), concat(a.$2, '@', $3))", sqlb.Ident(snapshotName), file, sqlb.Text(taken))
		return sqlb.F("SELECT a.*, $1, $2 FROM ($3) AS a LEFT JOIN ($4) AS b ON a.$5 = b.$5 AND a.$6 = b.$6",
			sqlb.As(id, cdc.SnapshotID), sqlb.As(taken, cdc.SnapshotTime), rows, list, file, read)
	}
	if source == nil {
		if source, err = r.env.Head(ctx, r.flow.From.Node); err != nil {
			return label, err
		}
	}
	table, err := source.Table(ctx, lake.Snapshots)
	if err == nil && table.Exists() {
		list, err = table.Query(ctx, b.Session)
	}
	return label, err
}
