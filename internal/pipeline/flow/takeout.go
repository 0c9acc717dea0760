package flow

import (
	"context"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// Removal picks records of a bronze table.
type Removal struct {
	// Records and Malformed are conditions over the table and over its malformed records. A zero one picks nothing.
	Records, Malformed sqlb.SQL
	// Snapshots, a condition over _source_file, picks the files of snapshots that have no record. The others go with their last.
	Snapshots sqlb.SQL
	// KeepsSnapshots lets a snapshot outlast its last record, so that the keys which it lacked stay deleted.
	KeepsSnapshots bool
}

// readingColumns name one reading of a file.
var (
	readingColumns = snapshotColumns[len(snapshotColumns)-2:]
	reading        = readingColumns.Names()
)

// takenOut is what was retracted from one of bronze's tables.
type takenOut struct {
	records sqlb.SQL
	columns schema.Schema
}

// takeOut retracts records from a load flow's tables. Each flow downstream undoes what it made of them in its next batch.
// It counts the malformed ones as Quarantined, and the others as Written.
func takeOut(ctx context.Context, load *pipeline.Flow, b *Batch, removal Removal) (counts lake.Counts, taken []takenOut, err error) {
	for _, part := range []struct {
		role      lake.Role
		condition sqlb.SQL
		count     *int64
	}{
		{lake.Target, removal.Records, &counts.Written}, {lake.Malformed, removal.Malformed, &counts.Quarantined},
		{lake.Snapshots, removal.Snapshots, new(int64)},
	} {
		if part.condition.IsZero() || !b.Tx.Base().Has(part.role) {
			continue
		}
		table, err := b.Tx.Table(ctx, part.role)
		if err != nil {
			return counts, nil, err
		}
		var records sqlb.SQL
		if *part.count, records, err = retractFrom(ctx, b.Session, table, part.condition); err != nil {
			return counts, nil, err
		}
		if !records.IsZero() {
			taken = append(taken, takenOut{records, table.Schema})
		}
	}
	if counts.Read = counts.Written + counts.Quarantined; counts.Read > 0 {
		progress := b.Tx.Flows[load.ID()]
		progress.Withdrawn.Add(counts)
		b.Tx.Flows[load.ID()] = progress
	}
	if len(taken) == 0 {
		return counts, nil, nil
	}
	b.Tx.Retractions = b.Tx.Base().Retractions + 1
	if removal.KeepsSnapshots {
		return counts, taken, nil
	}
	return counts, taken, unlistSnapshots(ctx, b, readingsOf(taken))
}

// retractFrom counts the rows that it retracts, and selects them if there are any.
func retractFrom(ctx context.Context, s *lake.Session, table *lake.Draft, condition sqlb.SQL) (count int64, rows sqlb.SQL, err error) {
	found, err := table.Find(ctx, s, condition)
	if err != nil || found.Count == 0 {
		return 0, rows, err
	}
	if rows, err = found.Query(ctx, s); err != nil {
		return 0, rows, err
	}
	return found.Count, rows, table.RetractFound(ctx, s, found)
}

func readingsOf(taken []takenOut) sqlb.SQL {
	return sqlb.UnionAll(sqlb.Each(taken, func(t takenOut) sqlb.SQL { return sqlb.Conform(t.records, t.columns, readingColumns) })...)
}

// unlistSnapshots retracts the listing of each of some readings that has no record left, or it would pass for an empty snapshot.
func unlistSnapshots(ctx context.Context, b *Batch, readings sqlb.SQL) error {
	if !b.Tx.Base().Has(lake.Snapshots) {
		return nil
	}
	left, err := readingsLeft(ctx, b)
	if err != nil {
		return err
	}
	list, err := b.Tx.Table(ctx, lake.Snapshots)
	if err != nil {
		return err
	}
	emptied := sqlb.Lacking(sqlb.Select(readings, sqlb.F("DISTINCT *")), left, reading)
	found, err := list.FindCopies(ctx, b.Session, lake.Copies{Rows: emptied, Columns: readingColumns})
	if err != nil {
		return err
	}
	return list.RetractFound(ctx, b.Session, found)
}

// readingsLeft selects the reading of each record that bronze has, malformed ones too.
func readingsLeft(ctx context.Context, b *Batch) (sqlb.SQL, error) {
	left := []takenOut{{sqlb.Empty(readingColumns), readingColumns}}
	for _, role := range []lake.Role{lake.Target, lake.Malformed} {
		table, err := b.Tx.Table(ctx, role)
		if err != nil {
			return sqlb.SQL{}, err
		}
		if table.Rows() > 0 {
			rows, err := table.Query(ctx, b.Session)
			if err != nil {
				return rows, err
			}
			left = append(left, takenOut{rows, table.Schema})
		}
	}
	return readingsOf(left), nil
}
