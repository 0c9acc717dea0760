package flow

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// What was retracted must not be loaded again. A whole file is known to its source by its mark,
// and any other record by its fingerprint in bronze's table lake.Retracted, which a reread keeps.

// Receipt says who retracted records, and how they were picked.
type Receipt struct {
	Time  time.Time
	Actor string
	// Picked is the files or the condition, as they were asked for.
	Picked string
}

// Columns of lake.Retracted, beside _source_file and _ingested_at. It has a row for each reading of a file that went whole,
// whose ReceiptRecord is NULL, and one for each fingerprint of the other records.
const (
	ReceiptTime   = "retracted_at"
	ReceiptActor  = "actor"
	ReceiptPicked = "picked"
	ReceiptRecord = "record"
	ReceiptCount  = "record_count"
)

var (
	recordColumn   = schema.Field{Name: ReceiptRecord, Type: schema.Of(schema.String)}
	receiptColumns = slices.Concat(schema.Schema{
		{Name: ReceiptTime, Type: ingestedAt.Type}, {Name: ReceiptActor, Type: recordColumn.Type},
		{Name: ReceiptPicked, Type: recordColumn.Type}, recordColumn, {Name: ReceiptCount, Type: schema.Of(schema.Int64)},
	}, readingColumns)
)

// Fingerprint is a keyed hash of a record of bronze that is the same whenever it is read. It runs on DuckDB.
func Fingerprint(key string, columns schema.Schema) sqlb.SQL {
	telling := columns.Where(func(f schema.Field) bool {
		if columns.Meta().Has(schema.Offset) {
			return f.Meta && slices.Contains(provenance, f.Name)
		}
		return !f.Meta || slices.Contains([]string{schema.SourceFile, schema.Raw, schema.ChangeOp, schema.ChangeSequence}, f.Name)
	})
	slices.SortFunc(telling, func(a, b schema.Field) int { return strings.Compare(a.Name, b.Name) })
	values := sqlb.Each(telling, func(f schema.Field) sqlb.SQL {
		text := sqlb.Text(sqlb.Ident(f.Name))
		if f.Type.IsNumber() { // a column may have another type next time
			text = sqlb.F("regexp_replace($1, $2, $3)", text, sqlb.String(`\.0+$|(\.\d*[1-9])0+$`), sqlb.String(`\1`))
		}
		return sqlb.F("$1 || $2", sqlb.String("\x1f"+f.Name+"="), text)
	})
	return sqlb.F("left(sha256(concat($1, $2)), 32)", sqlb.String(key), sqlb.List(values...))
}

// Retract is takeOut that also keeps a receipt, and keeps the records from being loaded again. It runs on DuckDB.
func Retract(ctx context.Context, load *pipeline.Flow, b *Batch, removal Removal, receipt Receipt) (lake.Counts, error) {
	counts, taken, err := takeOut(ctx, load, b, removal)
	if err != nil || len(taken) == 0 {
		return counts, err
	}
	whole, err := markRetracted(ctx, load, b, taken)
	if err != nil {
		return counts, err
	}
	key, err := b.Tx.Base().RecordKey(ctx, true)
	if err != nil {
		return counts, err
	}
	isWhole := sqlb.F("FALSE")
	if len(whole) > 0 {
		isWhole = sqlb.OneOf(schema.SourceFile, whole...)
	}
	var entries []sqlb.SQL
	for _, part := range taken {
		record := sqlb.F("CASE WHEN $1 THEN NULL ELSE $2 END", isWhole, Fingerprint(key, part.columns))
		if !part.columns.Has(schema.SourceFile) {
			record = Fingerprint(key, part.columns)
		}
		entry := schema.Schema{{Name: schema.HelperPrefix + ReceiptRecord, Type: recordColumn.Type}}
		rows := sqlb.Extend(part.records, sqlb.As(record, entry[0].Name))
		entries = append(entries, sqlb.Conform(rows, slices.Concat(part.columns, entry), slices.Concat(entry, readingColumns)))
	}
	stated := sqlb.List(sqlb.Time(receipt.Time), sqlb.String(receipt.Actor), sqlb.String(receipt.Picked))
	rows := sqlb.F("SELECT * FROM (SELECT $1, $2, count(*), $3 FROM ($4) AS entries GROUP BY $2, $3) AS receipt($5)", stated,
		sqlb.Ident(schema.HelperPrefix+ReceiptRecord), sqlb.Idents(reading...), sqlb.UnionAll(entries...), sqlb.Idents(receiptColumns.Names()...))
	table, err := b.Tx.Table(ctx, lake.Retracted)
	if err == nil {
		_, err = table.Evolve(ctx, b.Session, lake.Incoming{Columns: receiptColumns, Exact: true})
	}
	if err == nil {
		_, err = table.Append(ctx, b.Session, rows, receiptColumns, lake.Layout{})
	}
	return counts, err
}

// markRetracted tells the source of the files that have no record left, and returns their _source_file values.
func markRetracted(ctx context.Context, load *pipeline.Flow, b *Batch, taken []takenOut) (whole []string, err error) {
	retract := pipeline.Abilities(b.Tx.Flows[load.ID()].Shape).Retract
	if retract == nil {
		return nil, nil
	}
	left, err := readingsLeft(ctx, b)
	if err != nil {
		return nil, err
	}
	// An archive's members have names that go on from its own.
	byFile := func(readings sqlb.SQL) (map[string][]string, error) {
		rows, err := b.Session.Rows(ctx, sqlb.Select(readings, sqlb.F("DISTINCT $1", sqlb.Ident(schema.SourceFile))))
		names := map[string][]string{}
		for _, row := range rows {
			for name := row[0].String; name != ""; name = strings.TrimSuffix(name, "/") {
				names[name] = append(names[name], row[0].String)
				name, _ = path.Split(name)
			}
		}
		return names, err
	}
	went, err := byFile(readingsOf(taken))
	if err != nil {
		return nil, err
	}
	stay, err := byFile(left)
	if err != nil {
		return nil, err
	}
	marks, err := b.Tx.Marks(ctx)
	changes := retract(marks, func(file string) bool {
		isGone := went[file] != nil && stay[file] == nil
		if isGone {
			whole = append(whole, went[file]...)
		}
		return isGone
	})
	maps.DeleteFunc(changes, func(name, mark string) bool { return marks[name] == mark })
	b.Tx.SetMarks(changes)
	return whole, err
}

// keepRetractedMarks starts a reread with the marks of the files that were retracted.
func (l *load) keepRetractedMarks(ctx context.Context, tx *lake.Tx) error {
	_, hasBegun := tx.Flows[l.flow.ID()]
	retract := l.connection.Connector.Retract
	if hasBegun || retract == nil || !tx.Base().Has(lake.Retracted) {
		return nil
	}
	marks, err := tx.Base().Marks(ctx)
	tx.SetMarks(retract(marks, func(string) bool { return false }))
	return err
}

// leaveOutRetracted takes the retracted records out of a batch that may have read them again, and counts them as dropped.
func (l *load) leaveOutRetracted(ctx context.Context, b *Batch, landed landing) error {
	if !b.Tx.Base().Has(lake.Retracted) || !b.Tx.IsReset() && len(landed.replaced) == 0 {
		return nil
	}
	session := l.env.LocalSession()
	defer session.Close()
	rows, err := receipts(ctx, session, b.Tx.Base())
	if err != nil {
		return err
	}
	key, err := b.Tx.Base().RecordKey(ctx, false)
	if err != nil {
		return err
	}
	record := schema.Field{Name: schema.HelperPrefix + ReceiptRecord, Type: recordColumn.Type}
	rows = sqlb.Where(rows, sqlb.F("$1 IS NOT NULL", sqlb.Ident(ReceiptRecord)))
	rows = sqlb.Repeat(rows, []string{ReceiptRecord}, sqlb.Ident(ReceiptCount))
	for role, count := range map[lake.Role]*int64{lake.Target: &b.Report.Written, lake.Malformed: &b.Report.Quarantined} {
		if *count == 0 {
			continue
		}
		table, err := b.Tx.Table(ctx, role)
		if err != nil {
			return err
		}
		found, err := table.FindCopies(ctx, session, lake.Copies{
			Rows: sqlb.Select(rows, sqlb.As(sqlb.Ident(ReceiptRecord), record.Name)), Columns: schema.Schema{record},
			Among:    sqlb.F("$1 = $2", sqlb.Ident(schema.IngestedAt), sqlb.Time(landed.now)),
			Computed: sqlb.As(Fingerprint(key, table.Schema), record.Name),
		})
		if err == nil {
			err = table.Delete(ctx, session, found)
		}
		if err != nil {
			return err
		}
		*count, b.Report.Dropped = *count-found.Count, b.Report.Dropped+found.Count
	}
	return nil
}

// receipts selects a bronze table's lake.Retracted.
func receipts(ctx context.Context, s *lake.Session, bronze *lake.Head) (sqlb.SQL, error) {
	table, err := bronze.Table(ctx, lake.Retracted)
	if err != nil || !table.Exists() {
		return sqlb.Empty(receiptColumns), err
	}
	return table.Query(ctx, s)
}

// IsIn reports whether a bronze table has the receipt.
func (r Receipt) IsIn(ctx context.Context, s *lake.Session, bronze *lake.Head) (bool, error) {
	rows, err := receipts(ctx, s, bronze)
	if err != nil {
		return false, err
	}
	count, err := engine.Count(ctx, s, sqlb.Where(rows, sqlb.F("$1 = $2", sqlb.Ident(ReceiptTime), sqlb.Time(r.Time))))
	return count > 0, err
}

// RetractedFiles returns the last receipt for each _source_file that has lost records. It runs on DuckDB.
func RetractedFiles(ctx context.Context, s *lake.Session, bronze *lake.Head) (map[string]Receipt, error) {
	all, err := receipts(ctx, s, bronze)
	if err != nil {
		return nil, err
	}
	rows, err := s.Rows(ctx, sqlb.F("SELECT DISTINCT epoch_us($1), $2 FROM ($3) AS receipts ORDER BY 1",
		sqlb.Ident(ReceiptTime), sqlb.Idents(ReceiptActor, ReceiptPicked, schema.SourceFile), all))
	files := map[string]Receipt{}
	for _, row := range rows {
		files[row[3].String] = Receipt{time.UnixMicro(row.Int(0)).UTC(), row[1].String, row[2].String}
	}
	return files, err
}
