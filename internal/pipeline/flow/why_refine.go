package flow

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// Rows have no ids, so a record is followed as a retraction follows it: it is judged again, and what comes of it is
// looked for by its values. What is stored decides. Today's rules only explain a record that is nowhere.

var arrivalColumn = sqlb.Ident(Arrival.Name)

// trail follows some records through one refine flow.
type trail struct {
	*refine
	q    *Inquest
	head *lake.Head
	// isSure is set if today's rules judge each record as it was judged.
	isSure bool
	// records are those that meet the condition, and the others of their keys, by Arrival.
	records map[int64]*followed
}

type followed struct {
	Record
	isPending, isFiltered bool
	// broken and brokenTexts are today's rules that it breaks. kept is its row in the quarantine: its id, and the same two.
	broken      []string
	brokenTexts string
	kept        engine.Row
	cdc.Standing
}

func (q *Inquest) newTrail(ctx context.Context, f *pipeline.Flow) (t *trail, err error) {
	t = &trail{refine: newRefine(q.env, f, &Batch{Session: q.s}), q: q, records: map[int64]*followed{}}
	if len(f.Problems) > 0 {
		return nil, f.Problems[0]
	}
	if t.head, err = q.env.Head(ctx, f.Node); err != nil {
		return nil, err
	}
	if t.source, err = q.env.Head(ctx, f.From.Node); err != nil {
		return nil, err
	}
	t.progress = t.head.Flows[f.ID()]
	if t.set, err = q.env.parseRules(ctx, f); err == nil {
		t.isSure = t.isRepeatable() && f.Dialect() == sqlb.DuckDB
	}
	return t, err
}

// Refined lists the rows of a refine flow's source that meet the condition.
func (q *Inquest) Refined(ctx context.Context, f *pipeline.Flow) error {
	t, err := q.newTrail(ctx, f)
	if err != nil {
		return err
	}
	in, err := t.wholeInput(ctx)
	if err != nil {
		return err
	}
	picked, projected, err := t.pick(ctx, in)
	if err != nil {
		return err
	}
	asked, err := q.newest(ctx, sqlb.Select(picked, arrivalColumn), arrivalColumn)
	if err != nil || len(asked) == 0 {
		return err
	}
	if in.Rows, err = t.withRivals(ctx, in, projected, asked); err != nil {
		return err
	}
	if err := t.follow(ctx, in); err != nil {
		return err
	}
	for _, row := range asked {
		record := t.records[row.Int(0)]
		q.add(f, t.fateOf(record))
		if !record.isPending {
			t.noteDoubts()
		}
	}
	return nil
}

// wholeInput is what the flow would be given if it started again today.
func (t *trail) wholeInput(ctx context.Context) (rules.Input, error) {
	whole, err := t.source.Since(ctx, t.flow.From.Role, lake.Bookmark{}, 0)
	if err != nil || !whole.Table.Exists() {
		return rules.Input{}, cmp.Or[error](err, Waiting{t.flow.From.String()})
	}
	return t.input(ctx, whole, 1)
}

func (t *trail) noteDoubts() {
	switch f := t.flow; {
	case !t.hasSoleDefinition():
		t.q.RulesChanged = true
		t.q.Note("The rules of %s have changed since some of its records were processed (or an earlier release processed them). "+
			"A record that is neither in the table nor in the quarantine is explained by today's.", f.Name)
	case f.Dialect() != sqlb.DuckDB:
		t.q.Note("%s runs on Spark, but its rules were tried on DuckDB here.", f.Name)
	case !t.isSure:
		t.q.Note("%s reads other tables or the clock, so a record may have fared otherwise than it would today.", f.Name)
	}
}

// judgeBy judges rows by another form of the flow's rules.
func (t *trail) judgeBy(ctx context.Context, spec rules.Spec, in rules.Input) (*rules.Verdict, error) {
	set, err := rules.Parse(ctx, t.env.Parser, t.flow.Dialect(), spec, t.Merge)
	if err != nil {
		return nil, err
	}
	return set.Judge(ctx, t.Session, in)
}

// project gives every row the table's columns, also one that the filter or a rule stops. They are all in Passed.
func (t *trail) project(ctx context.Context, in rules.Input) (*rules.Verdict, error) {
	verdict, err := t.judgeBy(ctx, rules.Spec{Columns: t.Rules.Columns}, in)
	if err == nil && verdict.Written < verdict.Read {
		verdict.Passed = sqlb.UnionAll(verdict.Passed, verdict.Withheld)
	}
	return verdict, err
}

// pick selects the rows that meet the condition. A name in it means the table's column, or else the source's.
func (t *trail) pick(ctx context.Context, in rules.Input) (picked sqlb.SQL, projected *rules.Verdict, err error) {
	if projected, err = t.project(ctx, in); err != nil {
		return picked, nil, err
	}
	columns := slices.Concat(projected.Columns, projected.Meta)
	rest := in.Columns.Where(func(f schema.Field) bool { return !columns.Has(f.Name) })
	if err := t.q.suits(ctx, slices.Concat(columns, rest)); err != nil {
		return picked, nil, err
	}
	rows := projected.Passed
	if t.q.suits(ctx, columns) != nil {
		rows = sqlb.F("SELECT * FROM ($1) AS a JOIN ($2) AS b USING ($3)",
			rows, sqlb.Select(in.Rows, sqlb.Idents(rest.Names()...), arrivalColumn), arrivalColumn)
	}
	met := sqlb.Select(sqlb.Where(rows, t.q.Condition.holds()), arrivalColumn)
	// A value that `columns` fails on is NULL there, so such a row is known by what it arrived with.
	if projected.Quarantined > 0 && t.q.suits(ctx, in.Columns) == nil {
		met = sqlb.UnionAll(met, sqlb.Select(sqlb.Where(withArrivals(in.Rows, projected.Withheld), t.q.Condition.holds()), arrivalColumn))
	}
	return withArrivals(in.Rows, met), projected, nil
}

func withArrivals(rows, of sqlb.SQL) sqlb.SQL { return sqlb.Matching(rows, of, []string{Arrival.Name}) }

// withRivals stages the rows that were asked for, and those that share their cdc_keys or their dedupe_keys.
func (t *trail) withRivals(ctx context.Context, in rules.Input, projected *rules.Verdict, asked []engine.Row) (sqlb.SQL, error) {
	ids := sqlb.Each(asked, func(row engine.Row) sqlb.SQL { return sqlb.Int(row.Int(0)) })
	own := sqlb.Where(projected.Passed, sqlb.F("$1 IN ($2)", arrivalColumn, sqlb.List(ids...)))
	near := []sqlb.SQL{own}
	for _, keys := range [][]string{t.Merge.Keys, t.Merge.DedupeKeys} {
		if len(keys) > 0 {
			known := sqlb.And(sqlb.Each(keys, func(key string) sqlb.SQL { return sqlb.F("$1 IS NOT NULL", sqlb.Ident(key)) })...)
			near = append(near, sqlb.Matching(projected.Passed, sqlb.Where(own, known), keys))
		}
	}
	return t.Session.Stage(ctx, withArrivals(in.Rows, sqlb.UnionAll(near...)))
}

// each passes the record of each row of a query, with some further values.
func (t *trail) each(ctx context.Context, rows, values sqlb.SQL, take func(*followed, engine.Row)) error {
	if rows.IsZero() {
		return nil
	}
	found, err := t.Session.Rows(ctx, sqlb.Select(rows, arrivalColumn, values))
	for _, row := range found {
		if t.records[row.Int(0)] == nil {
			t.records[row.Int(0)] = &followed{}
		}
		take(t.records[row.Int(0)], row[1:])
	}
	return err
}

func (t *trail) follow(ctx context.Context, in rules.Input) error {
	described := recordOf(in.Columns, valuesOf(in.Columns))
	err := t.each(ctx, in.Rows, described, func(r *followed, row engine.Row) { r.Record, _ = newRecord(row) })
	if err != nil {
		return err
	}
	pending, err := t.pending(ctx, in)
	if err != nil {
		return err
	}
	if err := t.each(ctx, pending, sqlb.SQL{}, func(r *followed, _ engine.Row) { r.isPending = true }); err != nil {
		return err
	}
	if in, err = FillUnchanged(ctx, t.env, t.Session, t.flow, in); err != nil {
		return err
	}
	taken := sqlb.Lacking(in.Rows, pending, []string{Arrival.Name})
	kept, err := t.inQuarantine(ctx, taken, in.Columns)
	if err != nil {
		return err
	}
	values := sqlb.List(sqlb.Ident(keptID), explanation)
	if err := t.each(ctx, kept, values, func(r *followed, row engine.Row) { r.kept = row }); err != nil {
		return err
	}
	if !kept.IsZero() {
		taken = sqlb.Lacking(taken, kept, []string{Arrival.Name})
	}
	return t.judgeAndFind(ctx, in, taken)
}

// copyNumber numbers equal rows.
const copyNumber = schema.HelperPrefix + "copy"

// numbered adds copyNumber, and returns the columns by which two such queries pair their rows one to one.
func numbered(rows sqlb.SQL, columns []string, order sqlb.SQL) (sqlb.SQL, []string) {
	number := sqlb.F("row_number() OVER (PARTITION BY $1 ORDER BY $2)", sqlb.Idents(columns...), order)
	return sqlb.Extend(rows, sqlb.As(number, copyNumber)), append(slices.Clone(columns), copyNumber)
}

// pending selects the rows that the flow has yet to take.
func (t *trail) pending(ctx context.Context, in rules.Input) (sqlb.SQL, error) {
	role := t.flow.From.Role
	backlog, err := t.source.Since(ctx, role, t.bookmark(role), 0)
	if errors.Is(err, lake.ErrHistoryGone) {
		return in.Rows, nil
	}
	if err == nil {
		_, backlog, err = backlog.Net(ctx, t.Session, t.OnChange == pipeline.SkipChanges)
	}
	if err != nil || backlog.Empty() {
		return sqlb.Where(in.Rows, sqlb.F("FALSE")), err
	}
	waiting, err := t.input(ctx, backlog, 1)
	if err != nil || t.progress.Totals.Read == 0 {
		return in.Rows, err
	}
	compared := in.Columns.Names()
	lastFirst := sqlb.F("$1 DESC", arrivalColumn)
	mine, by := numbered(in.Rows, compared, lastFirst)
	theirs, _ := numbered(sqlb.Matching(waiting.Rows, in.Rows, compared), compared, lastFirst)
	return t.Session.Stage(ctx, sqlb.Select(sqlb.Matching(mine, theirs, by), arrivalColumn))
}

const keptID = schema.HelperPrefix + "kept_id"

// inQuarantine selects the Arrival of each row that is there, with its keptID and its explanation. It may be zero.
func (t *trail) inQuarantine(ctx context.Context, rows sqlb.SQL, columns schema.Schema) (sqlb.SQL, error) {
	if t.head.Tables[lake.Rejected].Rows == 0 {
		return sqlb.SQL{}, nil
	}
	rejected, stored, err := RejectedRows(ctx, t.env, t.Session, []*pipeline.Flow{t.flow}, Choice{})
	if err != nil {
		return sqlb.SQL{}, err
	}
	var compared []string
	values := []sqlb.SQL{arrivalColumn}
	for i, name := range rules.RejectedColumns(columns)[:len(columns)].Names() {
		if f, ok := stored.Find(name); ok {
			value := sqlb.Convert(sqlb.Ident(columns[i].Name), columns[i].Type, f.Type)
			compared, values = append(compared, name), append(values, sqlb.As(value, name))
		}
	}
	if len(compared) == 0 {
		return sqlb.SQL{}, nil
	}
	mine, by := numbered(sqlb.Select(rows, values...), compared, arrivalColumn)
	theirs, _ := numbered(sqlb.Matching(rejected, mine, compared), compared, arrivalColumn)
	return t.Session.Stage(ctx, sqlb.F("SELECT a.$1, b.$1 AS $2, b.$3, b.$4 FROM ($5) AS a JOIN ($6) AS b ON $7",
		arrivalColumn, sqlb.Ident(keptID), sqlb.Ident(schema.FailedRules), sqlb.Ident(schema.Error), mine, theirs, sqlb.Agree(by)))
}

// judgeToday records what today's rules say of each row. Each rule that stops a row quarantines it here, which names the rule.
func (t *trail) judgeToday(ctx context.Context, in rules.Input) (*rules.Verdict, error) {
	spec := t.Rules
	spec.Expectations = slices.Clone(spec.Expectations)
	for i, rule := range spec.Expectations {
		if rule.Action == rules.Drop || rule.Action == rules.Fail {
			spec.Expectations[i].Action = rules.Quarantine
		}
	}
	in, err := t.describeEvents(ctx, in)
	if err != nil {
		return nil, err
	}
	verdict, err := t.judgeBy(ctx, spec, in)
	if cause, isBroken := errors.AsType[rules.Error](err); isBroken {
		t.isSure = false
		t.q.Note("Today's rules of %s cannot be tried: %v", t.flow.Name, cause)
		return t.project(ctx, in)
	} else if err != nil {
		return nil, err
	}
	filtered := func(r *followed, _ engine.Row) { r.isFiltered = true }
	return verdict, errors.Join(t.each(ctx, verdict.Left, sqlb.SQL{}, filtered), t.each(ctx, verdict.Ignored, sqlb.SQL{}, filtered),
		t.each(ctx, verdict.Rejected, explanation, func(r *followed, row engine.Row) {
			r.broken, r.brokenTexts = ruleNames(row[0].String), row[1].String
		}))
}

// judgeAndFind looks in the table for the rows that the flow has taken, and that are not in its quarantine.
func (t *trail) judgeAndFind(ctx context.Context, in rules.Input, taken sqlb.SQL) error {
	verdict, err := t.judgeToday(ctx, in)
	if err != nil {
		return err
	}
	of := cdc.Inquiry{Batch: t.batchOf(verdict)}
	of.Volatile, _ = t.set.VolatileColumns()
	if !t.isSure {
		projected, err := t.project(ctx, in)
		if err != nil {
			return err
		}
		of.Doubted, of.Redefined = sqlb.Lacking(projected.Passed, of.Rows, []string{Arrival.Name}), sqlb.F("TRUE")
		if !of.Left.IsZero() {
			of.Rows, of.Left = sqlb.UnionAll(of.Rows, of.Left), sqlb.SQL{}
		}
		if !t.Merge.IsCDC() {
			of.Redefined = t.amongStored(ctx)
		}
	}
	files, err := t.snapshotFiles(ctx)
	if err != nil {
		return err
	}
	for _, rows := range []*sqlb.SQL{&of.Rows, &of.Left, &of.Doubted} {
		if !rows.IsZero() {
			*rows = withArrivals(*rows, taken)
		}
		if t.Merge.FromSnapshots {
			*rows, of.Snapshots = labelled(*rows, files), &cdc.Snapshots{}
		}
	}
	standings, err := cdc.Standings(ctx, t.Session, t.head, of)
	for id, standing := range standings {
		t.records[id].Standing = standing
	}
	return err
}

// amongStored is the condition for the table's own rows, or zero if it does not suit them.
func (t *trail) amongStored(ctx context.Context) sqlb.SQL {
	if table, err := t.head.Table(ctx, lake.Target); err == nil && table.Exists() && t.q.suits(ctx, table.Schema) == nil {
		return t.q.Condition.holds()
	}
	return sqlb.SQL{}
}
