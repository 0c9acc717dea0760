package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// SQL may join and sum, so it is not known which record made which row. But where the condition's columns pass through it,
// their values show which records it gives no row for, and which of its rows did not reach the table.

// IsFollowed reports whether Refined can follow a flow's records: whether each would give the same row today.
func IsFollowed(f *pipeline.Flow) bool {
	return f.Refine != nil && f.OnChange() != pipeline.ReadChanges && f.FollowsSource()
}

// LeftOut runs a flow's SQL. It lists the records that this leaves out, and, unless Refined does, its rows that the table lacks.
func (q *Inquest) LeftOut(ctx context.Context, f *pipeline.Flow, passages []Passage) error {
	if f.Query == nil || len(f.Problems) > 0 || f.OnChange() == pipeline.ReadChanges {
		return nil
	}
	err := q.leftOut(ctx, f, passages)
	if _, isEmpty := errors.AsType[Waiting](err); err != nil && !isEmpty && !errors.Is(err, ErrCondition) {
		q.Note("The SQL of %s cannot be tried here, so what it leaves out is not known: %v", f.Node, err)
	}
	return ctx.Err()
}

func (q *Inquest) leftOut(ctx context.Context, f *pipeline.Flow, passages []Passage) error {
	t, in, err := q.runSQL(ctx, f)
	if err != nil {
		return err
	}
	picked, projected, err := t.pick(ctx, in)
	if err != nil {
		return err
	}
	if f.Refine != nil && !t.hasSoleDefinition() {
		t.noteDoubts()
	}
	kept, isComparable := q.keptBy(ctx, f.Node)
	if q.suits(ctx, slices.Concat(projected.Columns, projected.Meta)) != nil {
		passages, isComparable = nil, false // the condition names what arrived, which the table may not have
	}
	if !IsFollowed(f) && f.Node.IsStored() {
		in.Rows = picked
		var lacking sqlb.SQL
		if isComparable && len(q.Condition.paths) > 0 {
			lacking = withArrivals(absent(projected.Passed, q.Condition, kept, q.Condition), picked)
		}
		if err := t.addUnstored(ctx, in, lacking); err != nil {
			return err
		}
	}
	for _, passage := range passages {
		if passage.isWhole {
			err = errors.Join(err, q.addUnselected(ctx, f, passage, append(kept, projected.Passed)))
		}
	}
	return err
}

// runSQL gives the rows of a flow's SQL over all that its tables hold now.
func (q *Inquest) runSQL(ctx context.Context, f *pipeline.Flow) (t *trail, in rules.Input, err error) {
	if f.Refine != nil {
		if t, err = q.newTrail(ctx, f); err == nil {
			in, err = t.wholeInput(ctx)
		}
		return t, in, err
	}
	// A streaming table's groups may also count records that its source no longer has.
	t = &trail{q: q, isSure: !f.Aggregates(), records: map[int64]*followed{}}
	t.refine = &refine{Refine: &pipeline.Refine{Rules: f.Rules()}, Batch: &Batch{Session: q.s}, env: q.env, flow: f}
	if f.Node.IsStored() {
		if t.head, err = q.env.Head(ctx, f.Node); err != nil {
			return nil, in, err
		}
		var hasRun bool
		t.progress, hasRun = t.head.Flows[f.ID()]
		if hasRun && !f.RanAs(t.progress) {
			t.isSure, q.RulesChanged = false, true
			q.Note("The SQL or the rules of %s have changed since it last ran. A row that it lacks is explained by today's.", f.Node)
		}
	}
	in = rules.Input{Name: f.Node.Name.Table, Carry: schema.Schema{Arrival}, Resolve: q.env.Resolver(ctx, q.s)}
	if f.Materialize != nil && f.Materialize.Alias != "" {
		in.Name = f.Materialize.Alias
	}
	if in.Rows, in.Columns, err = q.env.Query(ctx, q.s, f); err == nil {
		in.Rows, err = q.s.Stage(ctx, sqlb.Extend(in.Rows, sqlb.F("row_number() OVER () AS $1", arrivalColumn)))
	}
	return t, in, err
}

// keptBy selects the rows of a table and of its quarantine. It is false if the condition cannot be put to the table's.
func (q *Inquest) keptBy(ctx context.Context, node *pipeline.Node) (kept []sqlb.SQL, isComparable bool) {
	if !node.IsStored() {
		return nil, true
	}
	for _, role := range []lake.Role{lake.Target, lake.Rejected} {
		rows, columns, err := q.env.rowsOf(ctx, q.s, pipeline.Table{Node: node, Role: role})
		_, isEmpty := errors.AsType[Waiting](err)
		if err == nil && q.suits(ctx, columns) == nil {
			kept = append(kept, rows)
		} else if !isEmpty && role == lake.Target {
			return nil, false
		}
	}
	return kept, true
}

// absent keeps the rows whose values in one condition's columns none of some other rows has in another's.
func absent(rows sqlb.SQL, mine Condition, others []sqlb.SQL, theirs Condition) sqlb.SQL {
	var selected, same []sqlb.SQL
	for i, value := range theirs.values() {
		name := fmt.Sprint(schema.HelperPrefix, "value_", i)
		selected, same = append(selected, sqlb.As(value, name)), append(same, sqlb.Same(mine.values()[i], sqlb.Ident(name)))
	}
	for _, other := range others {
		rows = sqlb.F("SELECT * FROM ($1) AS a ANTI JOIN ($2) AS b ON $3", rows, sqlb.Select(other, selected...), sqlb.And(same...))
	}
	return rows
}

// addUnselected lists the records of an input whose values are in none of the rows that the SQL gives, or once gave.
func (q *Inquest) addUnselected(ctx context.Context, f *pipeline.Flow, passage Passage, given []sqlb.SQL) error {
	rows, columns, err := q.env.Rows(ctx, q.s, passage.From)
	if err != nil {
		return err
	}
	rows = absent(sqlb.Where(rows, passage.Condition.holds()), passage.Condition, given, q.Condition)
	found, err := q.newest(ctx, sqlb.Select(rows, recordOf(columns, valuesOf(columns))), sqlb.F("5 DESC, 6"))
	detail := fmt.Sprintf("it is in %s, but the SQL of %s gives no row with its %s",
		passage.From, f.Node, strings.Join(passage.Condition.columns(), " and "))
	for _, row := range found {
		record, _ := newRecord(row)
		q.add(f, Fate{Record: record, Fate: FateFiltered, Detail: detail})
	}
	return err
}

// addUnstored lists those of the SQL's rows that did not reach the table. lacking, unless zero, has the ones whose values it has not.
func (t *trail) addUnstored(ctx context.Context, in rules.Input, lacking sqlb.SQL) error {
	q, f := t.q, t.flow
	if lacking.IsZero() {
		lacking = sqlb.Where(in.Rows, sqlb.F("FALSE"))
	}
	if !t.isSure { // a row that is stored may fare otherwise today
		in.Rows = withArrivals(in.Rows, lacking)
	}
	found, err := q.newest(ctx, sqlb.Select(in.Rows, recordOf(in.Columns, valuesOf(in.Columns)), arrivalColumn), arrivalColumn)
	if err != nil || len(found) == 0 {
		return err
	}
	in.Rows = sqlb.Where(in.Rows, sqlb.F("$1 >= $2", arrivalColumn, sqlb.Int(found[0].Int(len(found[0])-1))))
	if _, err := t.judgeToday(ctx, in); err != nil {
		return err
	}
	due, err := t.due(ctx, in, withArrivals(in.Rows, lacking))
	if err == nil {
		err = t.each(ctx, due, sqlb.SQL{}, func(r *followed, _ engine.Row) { r.isPending = true })
	}
	for _, row := range found {
		record, rest := newRecord(row)
		r := cmp.Or(t.records[rest.Int(0)], &followed{})
		isLeftOut := r.isFiltered || len(r.broken) > 0 && len(t.brokenWith(r, rules.Quarantine))+len(t.brokenWith(r, rules.Fail)) == 0
		r.Record, r.isPending = record, r.isPending && !isLeftOut
		if isLeftOut || r.isPending || f.Refine != nil {
			q.add(f, t.fateOf(r))
		}
	}
	return err
}

// due selects, of some rows that the table lacks, those that its next run would bring. It may be zero.
func (t *trail) due(ctx context.Context, in rules.Input, lacking sqlb.SQL) (sqlb.SQL, error) {
	f := t.flow
	if f.Refine != nil {
		// Any other column may be the clock's, and differ from one try to the next.
		named := in.Columns.Where(func(column schema.Field) bool { return schema.HasName(t.q.Condition.names(), column.Name) })
		if len(named) > 0 {
			in.Columns = named
		}
		return t.pending(ctx, in)
	}
	if t.env.HasBacklog(ctx, t.progress) || !f.RanAs(t.progress) || f.Query.Volatile() != "" {
		return lacking, nil
	}
	return sqlb.SQL{}, nil
}
