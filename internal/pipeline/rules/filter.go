package rules

import (
	"context"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/pipeline/cdc"
)

// With CDC, a filter does two jobs. Its tests of the columns that ingest added, such as _change_table, pick
// events, and an event that is not picked changes nothing. Its other tests pick rows: where events are a
// table's rows, one that fails them takes its key out of the target.

// Helper columns that say what the filter made of a row.
const (
	kept = "__ingest_kept"
	// keptIfRemoval is for a row that the filter rules out only for the values that it lacks.
	keptIfRemoval = "__ingest_kept_if_removal"
	leaves        = "__ingest_leaves"
)

// eventFilter is the filter as it applies to change events. A condition that cannot arise is zero.
type eventFilter struct {
	// picked leaves the tests of the row's own columns out, and forRemoval those of values that are NULL.
	picked, forRemoval sqlb.SQL
	// leaves is for an event that fails the filter: it takes its key out of the target.
	leaves sqlb.SQL
}

func (j *judge) bindEventFilter(ctx context.Context) error {
	if j.set.filter == nil || !j.set.merge.IsCDC() {
		return nil
	}
	picked, err := j.bindCondition(ctx, *j.set.filter, j.in.Columns, j.testsRow)
	if err != nil {
		return err
	}
	lenient, err := j.bindCondition(ctx, *j.set.filter, j.in.Columns, j.testsNull)
	if err != nil {
		return err
	}
	j.events.picked = picked.value
	if j.set.deletes != nil || j.set.truncates != nil {
		j.events.forRemoval = lenient.value
	}
	leaving := []sqlb.SQL{picked.value}
	switch {
	case j.in.TableRows:
	case j.hasChangeOps(): // on a plain feed, only a tombstone has one
		leaving = append(leaving, sqlb.F("$1 IS NOT NULL", sqlb.Ident(schema.ChangeOp)))
	default:
		return nil
	}
	if j.set.merge.IgnoreNullUpdates { // a NULL is then no value
		leaving = append(leaving, isNotTrue(lenient.value))
	}
	for _, other := range j.in.Partners {
		if other.filter == nil {
			return nil
		}
		theirs, err := j.bindCondition(ctx, *other.filter, j.in.Columns, nil)
		if err != nil {
			return err
		}
		leaving = append(leaving, isNotTrue(theirs.value))
	}
	j.events.leaves = sqlb.And(leaving...)
	return nil
}

func isNotTrue(condition sqlb.SQL) sqlb.SQL { return sqlb.F("NOT coalesce($1, FALSE)", condition) }

// testsRow doubts each test that is about the row and not about the event. One of both kinds decides if it can.
func (j *judge) testsRow(t sqlparse.Test) sqlb.SQL {
	switch {
	case !slices.ContainsFunc(t.Reads, j.in.Columns.Meta().Has):
		return sqlb.F("TRUE")
	case slices.ContainsFunc(t.Reads, j.in.Columns.Data().Has):
		return sqlb.F("$1 IS NULL", t.Value)
	}
	return sqlb.SQL{}
}

// testsNull doubts each test of a value that the row lacks.
func (j *judge) testsNull(t sqlparse.Test) sqlb.SQL {
	read := j.in.Columns.Data().Where(func(f schema.Field) bool { return schema.HasName(t.Reads, f.Name) })
	return sqlb.Or(sqlb.Each(read.Names(), func(name string) sqlb.SQL { return sqlb.F("$1 IS NULL", sqlb.Ident(name)) })...)
}

// filter adds the columns that say what the filter made of each row. It returns the condition for a row
// that passed, and that for one whose key, sequence and kind are needed; or nothing, if there is no filter.
func (p *plan) filter() (live, placed sqlb.SQL) {
	if p.set.filter == nil {
		return live, placed
	}
	value := p.conditions[p.set.filter.field].value
	p.checks = append(p.checks, check{p.query, p.in.Columns, *p.set.filter, value})
	if p.hasChangeOps() { // a source's delete may carry nothing but its key, or fillers
		value = sqlb.F("CASE WHEN $1 IN ($2, $3) THEN $4 ELSE $5 END",
			sqlb.Ident(schema.ChangeOp), sqlb.String(schema.OpDelete), sqlb.String(schema.OpTruncate), p.events.picked, value)
	}
	value, flags := p.guard(trap{expression: *p.set.filter}, value, sqlb.SQL{})
	p.add(append(flags, sqlb.As(sqlb.F("coalesce($1, FALSE)", value), kept))...)
	live, p.marks = sqlb.Ident(kept), []string{kept}
	mark := func(name string, condition sqlb.SQL) {
		if condition.IsZero() {
			return
		}
		if p.careful && p.set.filter.CanTry() {
			condition = sqlb.Try(condition)
		}
		p.add(sqlb.As(sqlb.F("CASE WHEN $1 THEN FALSE ELSE coalesce($2, FALSE) END", live, condition), name))
		p.marks = append(p.marks, name)
	}
	mark(keptIfRemoval, p.events.forRemoval)
	mark(leaves, p.events.leaves)
	return live, sqlb.Or(sqlb.Each(p.marks, sqlb.Ident)...)
}

// placing returns the outputs that say which key an event is of, where it stands in the order, and what kind it is.
func (p *plan) placing() []output {
	return p.behind(slices.Concat(p.set.merge.Keys, p.sequence(), p.kindColumns())...)
}

// withRemovals adds, to the rows that passed the filter, the deletes and truncates that only lack what it tests.
func (p *plan) withRemovals(live sqlb.SQL) sqlb.SQL {
	if p.events.forRemoval.IsZero() {
		return live
	}
	return sqlb.Or(live, sqlb.And(sqlb.Ident(keptIfRemoval), sqlb.F("NOT $1", opIs(cdc.Upsert))))
}

// leaving is the condition for a row that takes its key out of the target. One without a key was never in it.
func (p *plan) leaving() sqlb.SQL {
	conditions := []sqlb.SQL{fateIs(fateFiltered), sqlb.Ident(leaves)}
	for _, name := range slices.Concat(p.set.merge.Keys, p.sequence()) {
		conditions = append(conditions, sqlb.F("$1 IS NOT NULL", sqlb.Ident(name)))
	}
	return sqlb.And(conditions...)
}

// left selects the rows that are leaving, without the values that the filter is there to keep out.
func (p *plan) left() sqlb.SQL {
	needed := slices.Concat(p.set.merge.Keys, p.sequence(), []string{schema.SourceFile, schema.IngestedAt})
	columns := sqlb.Each(p.scope(), func(f schema.Field) sqlb.SQL {
		if f.Meta || schema.HasName(needed, f.Name) {
			return sqlb.Ident(f.Name)
		}
		return sqlb.As(sqlb.Null(f.Type), f.Name)
	})
	columns = append(columns, sqlb.Idents(p.in.Carry.Names()...), sqlb.As(sqlb.String(cdc.Leave), cdc.Op))
	return sqlb.F("$1 WHERE $2", p.over(p.query, columns...), p.leaving())
}
