package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"ingest/internal/decode"
	"ingest/internal/decode/record"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/sources"
)

// passOn tells a source that has just been opened what the user asked of it.
func passOn(consent Consent, source sources.Source) error {
	if claimant, ok := source.(sources.Claimant); ok && consent.TakeOver {
		claimant.TakeOver()
	}
	if !consent.Resync {
		return nil
	}
	resyncer, ok := source.(sources.Resyncer)
	if !ok {
		return errors.New("--resync is for a database table in mode: cdc; to read any other source again, use --full-refresh --reread")
	}
	resyncer.Resync()
	return nil
}

// restatement is a new copy of a table whose changes bronze has followed.
type restatement struct {
	file sources.File
	// keys and bronze are columns of bronze.
	keys   []string
	bronze schema.Schema
}

// restatementIn returns the batch's, or nil.
func restatementIn(files []decode.FileReport) *restatement {
	i := slices.IndexFunc(files, func(f decode.FileReport) bool { return f.File.Restates != nil })
	if i < 0 {
		return nil
	}
	return &restatement{file: files[i].File}
}

var eventOp = sqlb.Ident(schema.ChangeOp)

// writeDifference appends the batch's changes, and then those that make bronze's events add up to its copy.
func (l landing) writeDifference(ctx context.Context, r *restatement, result decode.Result, target *load) error {
	if result.MalformedRows > 0 {
		return fmt.Errorf("%d rows of the new copy cannot be read, and would be taken for deleted; nothing was committed", result.MalformedRows)
	}
	session := l.batch.Session
	if err := l.write(ctx, lake.Target, nil, result.Schema, 0, target); err != nil { // this only brings in new columns
		return err
	}
	table, err := l.batch.Tx.Table(ctx, lake.Target)
	if err != nil {
		return err
	}
	landed, err := l.readLanded(ctx, result, table.Schema)
	if err != nil {
		return err
	}
	others, err := l.sieve.sift(ctx, lake.Target, landed, table.Schema)
	if err != nil {
		return err
	}
	landed, l.sieve.caught[lake.Target] = others.rows, others.caught
	layout, before := lake.Layout{ClusterBy: target.flow.ClusterBy, Ordered: true}, table.Rows()
	isCopy := sqlb.F("$1 = $2", eventOp, sqlb.String(schema.OpSnapshot))
	if _, err := table.Append(ctx, session, sqlb.Where(landed, sqlb.F("NOT $1", isCopy)), table.Schema, layout); err != nil {
		return err
	}
	difference, err := r.difference(ctx, l, table, sqlb.Where(landed, isCopy))
	if err != nil {
		return err
	}
	if _, err := table.Append(ctx, session, difference, table.Schema, layout); err != nil {
		return err
	}
	written := table.Rows() - before + l.sieve.caught[lake.Target] // the sieve takes its own off
	l.batch.Report.Counts = lake.Counts{Read: written, Written: written}
	return nil
}

// readLanded selects the batch in bronze's columns. A row that the engine missed would pass for deleted, so it counts them.
func (l landing) readLanded(ctx context.Context, result decode.Result, bronze schema.Schema) (sqlb.SQL, error) {
	if result.Rows == 0 {
		return sqlb.Empty(bronze), nil
	}
	rows, err := l.batch.Session.Read(ctx, result.Parts, result.Schema)
	if err != nil {
		return rows, err
	}
	rows = sqlb.Extend(rows, sqlb.As(sqlb.Time(l.now), schema.IngestedAt))
	rows, err = l.batch.Session.Stage(ctx, sqlb.Conform(rows, append(slices.Clone(result.Schema), ingestedAt), bronze))
	if err != nil {
		return rows, err
	}
	read, err := engine.Count(ctx, l.batch.Session, rows)
	if err == nil && read != result.Rows {
		err = fmt.Errorf("the copy has %d rows but the engine read %d, so nothing was committed; this is a fault in ingest", result.Rows, read)
	}
	return rows, err
}

// difference selects the copy's rows that are new or other, and a delete for each key that it lacks.
func (r *restatement) difference(ctx context.Context, l landing, table *lake.Draft, copied sqlb.SQL) (sqlb.SQL, error) {
	r.bronze = table.Schema
	for _, name := range r.file.Restates {
		key, found := r.bronze.Find(record.CleanName(name))
		if !found {
			return sqlb.SQL{}, fmt.Errorf("bronze lacks the key column %s, so the new copy cannot be compared with it", name)
		}
		r.keys = append(r.keys, key.Name)
	}
	current, err := r.currentRows(ctx, l.batch.Session, table)
	if err != nil {
		return current, err
	}
	values := r.bronze.Where(func(f schema.Field) bool { return !f.Meta || f.Name == schema.RescuedData }).Names()
	// With all rows of such a key, since a filter may pick one among several.
	upserts := sqlb.Matching(copied, sqlb.Lacking(copied, current, values), r.keys)
	return sqlb.UnionAll(upserts, sqlb.Select(sqlb.Lacking(current, copied, r.keys), r.asDelete(l))), nil
}

// currentRows selects the last event of each key that has a row, with the large values that it left out.
func (r *restatement) currentRows(ctx context.Context, session *lake.Session, table *lake.Draft) (sqlb.SQL, error) {
	events, err := table.Query(ctx, session)
	if err != nil {
		return events, err
	}
	isTruncate := sqlb.F("$1 = $2", eventOp, sqlb.String(schema.OpTruncate))
	lastTruncate := sqlb.F("SELECT coalesce(max($1), 0) FROM ($2) AS truncates", logSequence, sqlb.Where(events, isTruncate))
	events = sqlb.Where(events, sqlb.F("NOT $1 AND $2 >= ($3)", isTruncate, logSequence, lastTruncate))
	partial, err := leftOutOf(ctx, session, events, r.bronze)
	if err != nil {
		return events, err
	}
	ofKey := sqlb.F("PARTITION BY $1", sqlb.Idents(r.keys...))
	columns := sqlb.Each(r.bronze.Names(), func(name string) sqlb.SQL {
		if !slices.Contains(partial, name) {
			return sqlb.Ident(name)
		}
		return sqlb.As(sqlb.F("$1 OVER ($2)", lastValue(name), ofKey), name)
	})
	const age = schema.HelperPrefix + "age"
	rank := sqlb.F("row_number() OVER ($1 ORDER BY $2 DESC, $3 DESC)", ofKey, logSequence, sqlb.Ident(schema.IngestedAt))
	ranked := sqlb.F("SELECT $1, $2 FROM ($3) AS events", sqlb.List(columns...), sqlb.As(rank, age), events)
	return session.Stage(ctx, sqlb.Where(ranked, sqlb.F("$1 = 1 AND $2 <> $3", sqlb.Ident(age), eventOp, sqlb.String(schema.OpDelete))))
}

// asDelete turns a key's last row into its delete, at the copy's place and time.
func (r *restatement) asDelete(l landing) sqlb.SQL {
	own := map[string]sqlb.SQL{schema.IngestedAt: sqlb.Time(l.now), schema.SourceFile: sqlb.String(r.file.Name)}
	for _, constant := range r.file.Constants {
		own[constant.Name] = sqlb.F("NULL")
		if constant.Value != nil {
			own[constant.Name] = sqlb.String(*constant.Value)
		}
	}
	own[schema.ChangeOp] = sqlb.String(schema.OpDelete)
	return sqlb.List(sqlb.Each(r.bronze, func(f schema.Field) sqlb.SQL {
		if value, isOwn := own[f.Name]; isOwn {
			return sqlb.As(sqlb.Cast(value, f.Type), f.Name)
		}
		return sqlb.Ident(f.Name)
	})...)
}
