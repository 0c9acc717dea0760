package cdc

import (
	"context"
	"fmt"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// Order says how a batch's rows stand in the order of arrival. The zero value is in order, and after all others.
type Order struct {
	// Shuffled is set when the rows are not sorted by Arrival.
	Shuffled bool
	// Merged is set in the rebuild of a shared table, where rows that are stored already may have arrived later.
	Merged bool
	// Unordered are the batch's rows whose order among themselves is not known,
	// and Rivals the stored rows of which it is not known whether they came before the batch's.
	Unordered, Rivals *Doubt
}

// Doubt is some rows whose Arrival must not decide anything.
type Doubt struct {
	// Before, unless it is zero, is the first Arrival that is not among them.
	Before sqlb.SQL
	// Cause says why, and what to do about it.
	Cause string
}

func (d Doubt) among(rows, number sqlb.SQL) sqlb.SQL {
	if d.Before.IsZero() {
		return rows
	}
	return sqlb.Where(rows, sqlb.F("$1 < $2", number, d.Before))
}

// check fails if a query gives a row, which has keys.
func (d Doubt) check(ctx context.Context, s *lake.Session, undecided sqlb.SQL, keys schema.Schema) error {
	found, err := s.Rows(ctx, sqlb.F("$1 LIMIT 1", sqlb.Select(undecided, sqlb.F("substring($1, 1, 300)", sqlb.Object(keys.Names()...)))))
	if err != nil || len(found) == 0 {
		return err
	}
	return fmt.Errorf("nothing was written, since the order of arrival decides between the rows of %s and is not known: %s",
		found[0][0].String, d.Cause)
}

// contested returns the keys by which arrival decides between rows.
func (b Batch) contested() (keys [][]string) {
	if len(b.DedupeKeys) > 0 {
		keys = append(keys, b.DedupeKeys)
	}
	if b.IsCDC() && orderedBy(b.ownOrder(), arrivalOrder) {
		keys = append(keys, b.Keys)
	}
	return keys
}

// checkUnordered refuses different rows of one key whose order is not known. Their batches in bronze may still tell it.
func (b Batch) checkUnordered(ctx context.Context, s *lake.Session) error {
	if b.Unordered == nil {
		return nil
	}
	rows, content := b.Unordered.among(union(b.Rows, b.Left), arrival), b.Columns
	if b.IsCDC() {
		content = append(slices.Clip(content), schema.Field{Name: Op})
	}
	for _, listed := range b.contested() {
		keys := pick(b.scope(), listed)
		previous := func(value sqlb.SQL) sqlb.SQL {
			return sqlb.F("lag($1) OVER (PARTITION BY $2 ORDER BY $3)", value, names(keys), arrival)
		}
		row := sqlb.Object(content.Names()...)
		undecided := sqlb.F("$1 <> $2", previous(row), row)
		if read := sqlb.Ident(schema.IngestedAt); b.Meta.Has(schema.IngestedAt) {
			undecided = sqlb.And(undecided, sqlb.F("$1 >= $2", previous(read), read))
		}
		marked := sqlb.Select(sqlb.Where(rows, allKnown(keys)), names(keys), sqlb.As(undecided, prefix+"undecided"))
		if err := b.Unordered.check(ctx, s, sqlb.Where(marked, sqlb.Ident(prefix+"undecided")), keys); err != nil {
			return err
		}
	}
	return nil
}

// mergeWith makes room for the batch in a table that may hold rows which arrived later. rows have the given columns
// and Arrival, and number is the table's column for that. It returns how many stored rows turned out to be duplicates.
func (b Batch) mergeWith(ctx context.Context, s *lake.Session, table *lake.Draft, number string, rows sqlb.SQL, columns schema.Schema,
	storedName func(string) string) (int64, error) {
	if !b.Merged || table.Rows() == 0 {
		return 0, nil
	}
	stored, err := table.QueryFiles(ctx, s, table.Files(), lake.Read{Hidden: true, AnyOrder: true})
	if err != nil {
		return 0, err
	}
	columns = columns.Where(func(f schema.Field) bool {
		return f.Name != Arrival && f.Name != sequencePrefix+Arrival && !Trace.Has(f.Name)
	})
	shared := pick(slices.Concat(table.Schema, table.Hidden), columns.Names())
	rows = sqlb.Conform(rows, slices.Concat(columns, byArrival), slices.Concat(shared, byArrival))
	asText := func(side func(string) sqlb.SQL) sqlb.SQL {
		return sqlb.JSON(sqlb.Struct(shared.Names(), sqlb.Each(shared.Names(), side)))
	}
	for _, listed := range b.contested() {
		if b.Rivals == nil {
			break
		}
		keys := pick(shared, mapped(listed, storedName))
		rivals := sqlb.F("SELECT a.* FROM ($1) AS a JOIN ($2) AS b ON $3 WHERE $4 <> $5",
			rows, b.Rivals.among(stored, sqlb.Ident(number)), matching(keys), asText(left), asText(right))
		if err := b.Rivals.check(ctx, s, rivals, keys); err != nil {
			return 0, err
		}
	}
	if len(b.DedupeKeys) == 0 {
		return 0, nil
	}
	if table.Schema.Has(Op) {
		stored = sqlb.Where(stored, opIs(Upsert, Delete, Truncate))
	}
	later, err := s.Stage(ctx, sqlb.F("SELECT a.$1 FROM ($2) AS a SEMI JOIN ($3) AS b ON $4 AND b.$5 < a.$1",
		sqlb.Ident(number), stored, rows, matching(pick(shared, mapped(b.DedupeKeys, storedName))), arrival))
	if err != nil {
		return 0, err
	}
	return table.DeleteWhere(ctx, s, sqlb.F("$1 IN ($2)", sqlb.Ident(number), later))
}

func mapped(listed []string, rename func(string) string) []string {
	renamed := make([]string, len(listed))
	for i, name := range listed {
		renamed[i] = rename(name)
	}
	return renamed
}

// makeRoom is mergeWith for the event store.
func (r *run) makeRoom(ctx context.Context, events sqlb.SQL, columns schema.Schema) error {
	batch := r.Batch
	if !orderedBy(r.order, arrivalOrder) { // as a backfill is beside a source's positions
		batch.Keys = nil
	}
	displaced, err := batch.mergeWith(ctx, r.s, r.store, Arrival, events, columns, r.storedName)
	r.result.Duplicates += displaced
	r.rederive = r.rederive || displaced > 0
	return err
}
