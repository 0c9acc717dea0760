package flow

import (
	"context"
	"fmt"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// describeSnapshots gives a batch's rows the snapshot that each is from, and tells CDC what else it must know of those.
func (r *refine) describeSnapshots(ctx context.Context, batch *cdc.Batch, verdict *rules.Verdict) error {
	for _, name := range []string{schema.SourceFile, schema.IngestedAt} {
		if _, computed := verdict.Origins[name]; computed {
			return rules.Error{Field: "columns", Err: fmt.Errorf("with snapshots, columns cannot change %s; give the result another name", name)}
		}
		if !verdict.Meta.Has(name) && !verdict.Columns.Has(name) {
			return rules.Error{Field: "cdc_from", Err: fmt.Errorf("snapshots are files or query results, but the rows of %s have no %s; "+
				"remove cdc_from, or read the files or their bronze table", r.flow.From, name)}
		}
	}
	files, err := r.snapshotFiles(ctx)
	if err != nil {
		return err
	}
	batch.Rows, batch.Left = labelled(batch.Rows, files), labelled(batch.Left, files)
	batch.Snapshots = &cdc.Snapshots{Replay: r.source == nil, Ignored: labelled(verdict.Ignored, files)}
	if batch.Snapshots.Replay {
		return nil
	}
	batch.Snapshots.LastArrival, batch.Snapshots.Withheld = nextArrival(r.Tx)-1, labelled(r.withheld(verdict), files)
	batch.Snapshots.Listed, err = r.newSnapshots(ctx, files)
	return err
}

// newSnapshots selects the snapshots that bronze has listed since the last batch, and those that have malformed records.
func (r *refine) newSnapshots(ctx context.Context, files sqlb.SQL) (sqlb.SQL, error) {
	lists := []sqlb.SQL{sqlb.Empty(schema.Schema{
		{Name: cdc.SnapshotID, Type: schema.Of(schema.String)}, {Name: cdc.SnapshotTime, Type: schema.Of(schema.Timestamp)},
		{Name: cdc.Unsure, Type: schema.Of(schema.Bool)}, {Name: cdc.Place, Type: schema.Of(schema.Int64)},
	})}
	for _, list := range []struct {
		changes *lake.Changes
		rest    sqlb.SQL
	}{{r.listed, sqlb.F("FALSE, $1", sqlb.Ident(cdc.Place))}, {r.malformed, sqlb.F("TRUE, NULL")}} {
		if list.changes.Empty() {
			continue
		}
		rows, err := list.changes.Inserts(ctx, r.Session, lake.Read{Ordinal: cdc.Place})
		if err != nil {
			return sqlb.SQL{}, err
		}
		lists = append(lists, sqlb.Select(labelled(rows, files), sqlb.Idents(cdc.SnapshotID, cdc.SnapshotTime), list.rest))
	}
	return sqlb.UnionAll(lists...), nil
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
	return sqlb.Extend(verdict.Withheld, sqlb.As(sqlb.And(keyless, lost), cdc.Unsure))
}

// snapshotFiles selects the files that bronze has listed as snapshots.
func (r *refine) snapshotFiles(ctx context.Context) (_ sqlb.SQL, err error) {
	source := r.source
	if source == nil {
		if source, err = r.env.Head(ctx, r.flow.From.Node); err != nil {
			return sqlb.SQL{}, err
		}
	}
	table, err := source.Table(ctx, lake.Snapshots)
	if err != nil || !table.Exists() {
		return sqlb.Empty(snapshotColumns), err
	}
	return table.Query(ctx, r.Session)
}

// labelled adds cdc.SnapshotID and cdc.SnapshotTime to rows of the source, unless they are zero.
// A file that bronze did not list, because it was not read as a snapshot, is one of the time when it was read.
func labelled(rows, files sqlb.SQL) sqlb.SQL {
	if rows.IsZero() {
		return rows
	}
	file, read := sqlb.Ident(schema.SourceFile), sqlb.Ident(schema.IngestedAt)
	taken := sqlb.F("coalesce(b.$1, a.$2)", sqlb.Ident(snapshotTime), read)
	id := sqlb.F("coalesce(nullif(b.$1, ''), concat(a.$2, '@', $3))", sqlb.Ident(snapshotName), file, sqlb.Text(taken))
	labels := sqlb.List(sqlb.As(id, cdc.SnapshotID), sqlb.As(taken, cdc.SnapshotTime))
	return sqlb.F("SELECT a.*, $1 FROM ($2) AS a LEFT JOIN ($3) AS b ON a.$4 = b.$4 AND a.$5 = b.$5", labels, rows, files, file, read)
}
