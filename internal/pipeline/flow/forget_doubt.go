package flow

import (
	"context"
	"fmt"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// Some rows cannot be told to be the subjects' or not. An erasure that meets one does not call their table clean.

// DoubtOfCopies says why a table that joins others may hold values of the subjects which cannot be found, or is empty.
// Those are in rows whose partner has gone from an input that does not remember all it once held.
// past says whether an input has held the subjects, and whether its bronze still had all their records.
func (e Erasure) DoubtOfCopies(ctx context.Context, f *pipeline.Flow, past func(*pipeline.Node) (held, isWhole bool)) (string, error) {
	head, err := e.Env.Head(ctx, f.Node)
	if err != nil || !Joins(f) || head.Flows[f.ID()].Totals.Written == 0 {
		return "", err
	}
	b := &Batch{Tx: head.Begin(), Session: e.Env.Session(f)}
	defer b.Session.Close()
	j, inputs := &rejoin{refine: newRefine(e.Env, f, b)}, storedInputs(f)
	for _, input := range inputs {
		held, isWhole := past(input.Node)
		if input == f.From || !held || isWhole && len(inputs) == 2 && remembers(input.Node) {
			continue
		}
		doubt := e.doubtIn(ctx, f, input)
		if doubt == inNone {
			continue
		}
		if j.set, err = e.Env.parseRules(ctx, f); err != nil {
			return "", err
		}
		count, err := j.countDoubtful(ctx, input, doubt)
		if count > 0 || err != nil {
			return fmt.Sprintf("%d of its rows have values from rows that have left %s, and do not say whose those were", count, input), err
		}
	}
	return "", nil
}

// remembers reports whether a table, or its event store, has every row that it has ever made of the records in bronze.
func remembers(node *pipeline.Node) bool {
	return !slices.ContainsFunc(node.Flows, func(f *pipeline.Flow) bool {
		return f.Load == nil && (f.Refine == nil || Joins(f) || len(f.Problems) > 0 || !remembers(f.From.Node))
	})
}

// countDoubtful counts the table's rows that took values from an input, and are orphans or stale.
func (j *rejoin) countDoubtful(ctx context.Context, input pipeline.Table, of doubt) (int64, error) {
	in, now, err := j.judgeWith(ctx, func(_ pipeline.Table, rows sqlb.SQL) sqlb.SQL { return rows })
	if err != nil {
		return 0, err
	}
	_, alone, err := j.judgeWith(ctx, func(of pipeline.Table, rows sqlb.SQL) sqlb.SQL {
		if of == input {
			return sqlb.Where(rows, sqlb.F("FALSE"))
		}
		return rows
	})
	if err != nil {
		return 0, err
	}
	table, err := j.Tx.Base().Table(ctx, lake.Target)
	if err != nil {
		return 0, err
	}
	_, columns := j.sortColumns(ctx, in, now)
	isUnstored := func(name string) bool { return !table.Schema.Has(name) }
	own, joined := slices.DeleteFunc(columns.own, isUnstored), slices.DeleteFunc(columns.joined, isUnstored)
	stored, err := table.Query(ctx, j.Session)
	if err != nil || len(joined) == 0 {
		return 0, err
	}
	all := slices.Concat(own, joined)
	if len(own) == 0 || of == inStale {
		own = all
	}
	partnered := sqlb.Lacking(now.Passed, alone.Passed, all)
	return engine.Count(ctx, j.Session, sqlb.Lacking(sqlb.Lacking(stored, alone.Passed, all), partnered, own))
}

// CountUnnamed counts the rows of a table whose subject is NULL, as it is where the value was rescued.
func (e Erasure) CountUnnamed(ctx context.Context, s *lake.Session, node *pipeline.Node) (int64, error) {
	table, err := e.Env.Table(ctx, node.Target())
	if err != nil {
		return 0, err
	}
	var unnamed []sqlb.SQL
	for _, path := range e.Env.subjectPaths(ctx, node.Target(), e.Kind) {
		for _, l := range locatorsOf(table.Schema, path) {
			unnamed = append(unnamed, sqlb.F("$1 IS NULL", l.expr))
		}
	}
	rows, err := table.Query(ctx, s)
	if err != nil {
		return 0, err
	}
	return engine.Count(ctx, s, sqlb.Where(rows, sqlb.And(unnamed...)))
}

// Remnants lists what a bronze table's progress keeps that may come from the subjects, and that loading cannot do without.
func (e Erasure) Remnants(ctx context.Context, s *lake.Session, head *lake.Head) (remnants []string, err error) {
	marks, err := head.Marks(ctx)
	if err != nil {
		return nil, err
	}
	isForgotten, names := e.Forgotten.Has(e.Kind), 0
	mentions := func(text string) bool {
		return slices.ContainsFunc(wordsOf(text), func(word string) bool { return isForgotten(SubjectValue(word)) })
	}
	for name := range marks {
		if mentions(name) {
			names++
		}
	}
	if names > 0 {
		remnants = append(remnants, fmt.Sprintf("%d name(s) of what %s has read, which have a subject's value in them, if only by chance",
			names, head.Name()))
	}
	for _, progress := range head.Flows {
		if mentions(string(progress.Cursor)) {
			remnants = append(remnants, fmt.Sprintf("the cursor of %s, which has a subject's value in it, if only by chance", head.Name()))
		}
	}
	rows, err := receipts(ctx, s, head)
	if err != nil || !head.Has(lake.Retracted) {
		return remnants, err
	}
	hashes, err := engine.Count(ctx, s, sqlb.Where(rows, sqlb.F("$1 IS NOT NULL", sqlb.Ident(ReceiptRecord))))
	if hashes > 0 {
		remnants = append(remnants, fmt.Sprintf(
			"%d keyed hash(es) of whole records that were retracted from %s, which do not say whose they were", hashes, head.Name()))
	}
	return remnants, err
}
