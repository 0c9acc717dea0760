package flow

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// Retracted lists the records that a bronze table has lost, if they meet the condition on their way through a flow.
func (q *Inquest) Retracted(ctx context.Context, f *pipeline.Flow) error {
	load := f
	if f.Load == nil {
		load = f.FromLoad()
	}
	if load == nil {
		return nil
	}
	bronze, err := q.env.Head(ctx, load.Node)
	if err != nil {
		return err
	}
	if expired := bronze.Expired[lake.Target]; expired.Rows > 0 {
		q.Note("The records that arrived before %s have expired from %s, and cannot be traced.",
			expired.Before.UTC().Format(time.RFC3339), load.Node)
	}
	if err := q.noteErasures(ctx, load.Node); err != nil {
		return err
	}
	if !bronze.Has(lake.Retracted) && !load.Load.ReplacesFiles {
		return nil
	}
	known, err := q.losses(ctx, f, bronze, lake.Target, q.Condition.holds())
	if err != nil || slices.ContainsFunc(q.Fates, func(fate Fate) bool { return fate.Fate == FateRetracted }) {
		return err
	}
	all, err := q.s.Rows(ctx, sqlb.F("$1 ORDER BY 1 DESC LIMIT 5", sqlb.Select(known, sqlb.F("DISTINCT $1", receiptText))))
	for _, row := range all {
		q.Note("In %s, records were %s. Once they are vacuumed, they cannot be traced.", load.Node, row[0].String)
	}
	return err
}

// Outlived lists the rows in a refine flow's quarantine whose records have expired from bronze.
func (q *Inquest) Outlived(ctx context.Context, f *pipeline.Flow, passages []Passage) error {
	bronze, err := q.env.Head(ctx, f.From.Node)
	i := slices.IndexFunc(passages, func(passage Passage) bool { return passage.From == f.From })
	if err != nil || i < 0 || bronze.Expired[lake.Target].Rows == 0 {
		return err
	}
	// A quarantine has the columns that its rows arrived with.
	old := &Inquest{Limit: q.Limit, Condition: passages[i].Condition, env: q.env, s: q.s}
	old.Condition.sql = sqlb.F("$1 AND $2 < $3 AND $4 IS NULL",
		old.Condition.sql, sqlb.Ident(schema.IngestedAt), sqlb.Time(bronze.Expired[lake.Target].Before), sqlb.Ident(schema.Raw))
	if err := old.Stored(ctx, pipeline.Table{Node: f.Node, Role: lake.Rejected}); err != nil && !errors.Is(err, ErrCondition) {
		return err
	}
	for _, fate := range old.Fates {
		if !slices.ContainsFunc(q.Fates, func(known Fate) bool { return known.Table == fate.Table && known.Record == fate.Record }) {
			q.Fates = append(q.Fates, fate)
		}
	}
	q.More = q.More || old.More
	return nil
}

// noteErasures says that records may have been erased, but not whether those that were asked for are among them.
func (q *Inquest) noteErasures(ctx context.Context, bronze *pipeline.Node) error {
	subjects := bronze.Subjects()
	if len(subjects) == 0 {
		return nil
	}
	forgotten, err := q.env.Lake.Forgotten(ctx)
	for _, subject := range subjects {
		if err == nil && forgotten.Has(subject.Kind) != nil {
			q.Note("The records of a forgotten %s leave no trace in %s, whether they were erased or left out as they arrived.", subject.Kind, bronze)
		}
	}
	return err
}

var receiptText = sqlb.F("concat('retracted at ', date_trunc('second', $1), ' by ', $2, ' (', $3, ')')",
	sqlb.Ident(ReceiptTime), sqlb.Ident(ReceiptActor), sqlb.Ident(ReceiptPicked))

// losses lists what one of bronze's tables has lost and a condition picks, and selects the receipts.
func (q *Inquest) losses(ctx context.Context, f *pipeline.Flow, bronze *lake.Head, role lake.Role, picks sqlb.SQL) (sqlb.SQL, error) {
	commits, err := bronze.Losses(ctx, q.s, role)
	if err != nil {
		return sqlb.SQL{}, err
	}
	key, err := bronze.RecordKey(ctx, false)
	if err != nil {
		return sqlb.SQL{}, err
	}
	known, err := receipts(ctx, q.s, bronze)
	for _, lost := range commits {
		if err == nil {
			err = q.lost(ctx, f, lost, role, key, picks, known)
		}
	}
	return known, err
}

// lost is losses for one commit. What the records held is not shown: it was taken back.
func (q *Inquest) lost(ctx context.Context, f *pipeline.Flow, lost *lake.Changes, role lake.Role, key string, picks, known sqlb.SQL) error {
	rows, err := lost.Inserts(ctx, q.s, lake.Read{Ordinal: Arrival.Name, First: 1})
	if err != nil {
		return err
	}
	columns, picked, suffix := lost.Table.Schema, sqlb.Where(rows, picks), ""
	if role == lake.Malformed {
		suffix = "; it was malformed, so the condition may not mean it"
	} else if f.Refine != nil {
		t, err := q.newTrail(ctx, f)
		if err != nil {
			return err
		}
		in, err := t.input(ctx, lost, 1)
		if err == nil {
			picked, _, err = t.pick(ctx, in)
		}
		if err != nil {
			return err
		}
		if columns = in.Columns; owes(t.progress, t.source) {
			suffix = "; " + f.Node.String() + " follows at its next sync"
		}
	}
	same := sqlb.Agree(slices.DeleteFunc(slices.Clone(reading), func(name string) bool { return !columns.Has(name) }))
	isIts := sqlb.F("b.$1 IS NULL OR b.$1 = a.__ingest_record", sqlb.Ident(ReceiptRecord))
	picked = sqlb.Extend(picked, sqlb.F("$1 AS __ingest_record", Fingerprint(key, columns)))
	receipt := sqlb.F("(SELECT max($1) FROM ($2) AS b WHERE $3)", receiptText, known, sqlb.And(same, isIts))
	found, err := q.newest(ctx, sqlb.F("SELECT $1, $2 FROM ($3) AS a", recordOf(columns, sqlb.F("NULL")), receipt, picked), arrivalColumn)
	for _, row := range found {
		record, rest := newRecord(row)
		fate := Fate{Record: record, Fate: FateRetracted, Detail: "it was " + rest[0].String + suffix}
		if !rest[0].Valid {
			fate.Fate, fate.Detail = FateSuperseded, "its file was read again, and the new reading took its place"
		}
		q.add(f, fate)
	}
	return err
}

// Malformed lists the records of a bronze table that could not be parsed. Since they have no columns,
// one counts if its text has a value that the condition names, unless it gives the condition's column another.
// It reports whether the condition could be put to them as it is.
func (q *Inquest) Malformed(ctx context.Context, f *pipeline.Flow, bronze *pipeline.Node) (bool, error) {
	rows, columns, err := q.env.rowsOf(ctx, q.s, pipeline.Table{Node: bronze, Role: lake.Malformed})
	if _, none := errors.AsType[Waiting](err); none {
		return false, nil
	} else if err != nil {
		return false, err
	}
	picks, doubt := q.mayBeMeant(ctx, f), "; it may be the one meant, as its text has a value that the condition names"
	if q.suits(ctx, columns) == nil {
		picks, doubt = q.Condition.holds(), ""
	}
	query := sqlb.Select(sqlb.Where(rows, picks), recordOf(columns, sqlb.Ident(schema.Raw)), sqlb.Ident(schema.Error))
	found, err := q.newest(ctx, query, sqlb.F("5 DESC, 6"))
	if err != nil {
		return false, err
	}
	for _, row := range found {
		record, rest := newRecord(row)
		q.add(f, Fate{Record: record, Fate: FateMalformed, Detail: "it could not be parsed: " + rest[0].String + doubt})
	}
	head, err := q.env.Head(ctx, bronze)
	if err == nil && head.Has(lake.Retracted) {
		_, err = q.losses(ctx, f, head, lake.Malformed, picks)
	}
	if err != nil {
		return false, err
	}
	others, err := engine.Count(ctx, q.s, rows)
	if others > 0 && doubt != "" && len(q.Fates) == 0 {
		q.Note("Malformed records of %s that the condition cannot be put to: %d. Find them by _source_file, _offset or _raw.", bronze, others)
	}
	return doubt == "", err
}

func (q *Inquest) mayBeMeant(ctx context.Context, f *pipeline.Flow) sqlb.SQL {
	has := func(pattern string) sqlb.SQL {
		return sqlb.F("regexp_matches($1, $2)", sqlb.Ident(schema.Raw), sqlb.String(pattern))
	}
	either := func(texts []string) string {
		texts = slices.DeleteFunc(texts, func(text string) bool { return strings.Trim(text, "% ") == "" })
		for i, text := range texts {
			texts[i] = regexp.QuoteMeta(strings.Trim(text, "% "))
		}
		return "(" + strings.Join(texts, "|") + ")"
	}
	columns := q.Condition.names()
	for _, name := range q.Condition.names() {
		origins, _ := originOf(ctx, q.env.Parser, f, name)
		columns = append(columns, origins...)
	}
	values, names := either(q.Condition.expr.Constants()), either(columns)
	if values == "()" {
		return sqlb.F("FALSE")
	}
	values += `(\.0+)?($|[^\pL\d.]|\.($|\D))`
	member := `(?i)"` + names + `"\s*:\s*["']?[^\s"',]`
	named := has(`(?i)"` + names + `"\s*:\s*["']?-?` + values)
	return sqlb.F("CASE WHEN $1 THEN $2 ELSE $3 END", has(member), named, has(`(^|[^\pL\d.])`+values))
}
