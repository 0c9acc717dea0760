package flow

import (
	"context"
	"slices"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// A row is to blame on a retraction if it was written after the records came, and has a value that they give it and today's
// tables do not. The rest keep the values of their own time. Any that cannot be placed on one side leaves the table to a rebuild.

// blame picks the rows that a retraction concerns.
type blame struct {
	*rejoin
	// was has the flow's outcome for each state that the records gave a joined table, and gone for the rows that the source lost.
	was  []*rules.Verdict
	gone *rules.Verdict
	// since is when the first of the records came, if that is known.
	since time.Time
	// isComplete is set if a row that has none of the values in was owes nothing to the records.
	isComplete bool

	// located counts the source's lost rows that were found, and orphans the stored rows that today's tables do not give at all.
	located, orphans int64
	// returning and strays count, for the target and for its quarantine, the rows that come in and those that may be the same ones.
	returning, strays map[lake.Role]int64
}

// isAbsent marks a state in which a key has no row.
var isAbsent = schema.Field{Name: schema.HelperPrefix + "absent", Type: schema.Of(schema.Bool)}

func (j *rejoin) newBlame(ctx context.Context, joined []pipeline.Table) (b *blame, err error) {
	b = &blame{rejoin: j, isComplete: true, returning: map[lake.Role]int64{}, strays: map[lake.Role]int64{}}
	if j.went > 0 {
		if _, b.gone, err = j.judgeWith(ctx, instead(j.flow.From, func(sqlb.SQL) sqlb.SQL { return j.lost[j.flow.From] })); err != nil {
			return nil, err
		}
	}
	isUndated := false
	for _, of := range joined {
		states, since, err := b.statesOf(ctx, of)
		if err != nil {
			return nil, err
		}
		for _, state := range states {
			_, verdict, err := j.judgeWith(ctx, instead(of, state))
			if err != nil {
				return nil, err
			}
			b.was = append(b.was, verdict)
		}
		if len(states) > 0 && !isUndated && (b.since.IsZero() || since.Before(b.since)) {
			b.since, isUndated = since, since.IsZero()
		}
	}
	b.isComplete = len(b.was) == 0 || b.isComplete && j.isPlainLookup()
	return b, nil
}

func instead(table pipeline.Table, change func(sqlb.SQL) sqlb.SQL) func(pipeline.Table, sqlb.SQL) sqlb.SQL {
	return func(of pipeline.Table, rows sqlb.SQL) sqlb.SQL {
		if of == table {
			return change(rows)
		}
		return rows
	}
}

// isPlainLookup reports whether each row was made, as it would be now, of a row that the source still has and at most one other.
func (j *rejoin) isPlainLookup() bool {
	reads, isPlain := j.set.Lookups()
	if j.flow.Query != nil {
		reads, isPlain = reads+len(j.flow.Query.Refs())-1, isPlain && j.flow.Query.IsRowWise() && j.flow.Query.Volatile() == ""
	}
	return isPlain && reads == 1 && len(j.flow.Views()) == 0 && j.hasSoleDefinition() && !hasTaken(j.progress, j.source, j.flow.From.Role)
}

// statesOf returns functions that put the retracted records back into a joined table's rows, and when the first of them came.
func (b *blame) statesOf(ctx context.Context, of pipeline.Table) (states []func(sqlb.SQL) sqlb.SQL, since time.Time, err error) {
	isOpaque := func(f *pipeline.Flow) bool {
		return f.Load == nil && (f.Refine == nil || Joins(f) || f.OnChange() != pipeline.FailOnChange)
	}
	if slices.ContainsFunc(of.Node.Flows, isOpaque) {
		return nil, since, errUnsure
	}
	table, err := b.env.Table(ctx, of)
	if err != nil {
		return nil, since, err
	}
	lost, since, err := b.lostStates(ctx, of, table.Schema)
	if err != nil {
		return nil, since, err
	}
	keys, columns := keysOf(of, table.Schema), sqlb.Idents(table.Schema.Names()...)
	turns, err := b.turnsOf(ctx, lost, keys, append(slices.Clone(table.Schema), isAbsent))
	for _, turn := range turns {
		states = append(states, func(rows sqlb.SQL) sqlb.SQL {
			if len(keys) > 0 {
				rows = sqlb.Lacking(rows, turn, keys)
			}
			present := sqlb.Select(sqlb.Where(turn, sqlb.F("NOT $1", sqlb.Ident(isAbsent.Name))), columns)
			return sqlb.Select(sqlb.UnionAll(rows, present), sqlb.F("*"))
		})
	}
	return states, since, err
}

// lostStates selects, with isAbsent, what retractions have taken from a table and its events since the flow last looked at it.
func (b *blame) lostStates(ctx context.Context, of pipeline.Table, columns schema.Schema) (lost sqlb.SQL, since time.Time, err error) {
	rows, _, err := b.takenFrom(ctx, of, of.Role)
	if err != nil {
		return lost, since, err
	}
	lost = sqlb.Extend(rows, sqlb.As(sqlb.F("FALSE"), isAbsent.Name))
	merge := of.Node.Flows[0].Merge()
	if of.Role != lake.Target || !merge.IsCDC() { // rows that never change are told by their values alone
		lost, err = b.Session.Stage(ctx, lost)
		return lost, since, err
	}
	events, stored, err := b.takenFrom(ctx, of, cdc.Events)
	if err != nil {
		return lost, since, err
	}
	if !stored.Has(cdc.Trace[1].Name) || len(keysOf(of, columns)) == 0 {
		return lost, since, errUnsure
	}
	if events, err = b.Session.Stage(ctx, events); err != nil {
		return lost, since, err
	}
	first := sqlb.Either("epoch_us(min($1))", "unix_micros(min($1))", sqlb.Ident(cdc.Trace[1].Name))
	row, err := engine.One(ctx, b.Session, sqlb.Select(events, first, sqlb.F("count(*), count(CASE WHEN $1 THEN 1 END)", cdc.EmptiesTable())))
	if err != nil {
		return lost, since, err
	}
	if row.Int(1) > 0 && !row[0].Valid || row.Int(2) > 0 {
		return lost, since, errUnsure
	}
	b.isComplete = b.isComplete && merge.EventsAreRows(stored)
	events = sqlb.Where(events, sqlb.OneOf(cdc.Op, cdc.Upsert, cdc.Delete, cdc.Leave))
	events = sqlb.Extend(events, sqlb.As(sqlb.OneOf(cdc.Op, cdc.Delete, cdc.Leave), isAbsent.Name))
	events = sqlb.Conform(events, append(slices.Clone(stored), isAbsent), append(slices.Clone(columns), isAbsent))
	lost, err = b.Session.Stage(ctx, sqlb.Select(sqlb.UnionAll(lost, events), sqlb.F("DISTINCT *")))
	return lost, time.UnixMicro(row.Int(0)), err
}

// takenFrom selects the rows that retractions took from one of a joined node's tables.
func (b *blame) takenFrom(ctx context.Context, of pipeline.Table, role lake.Role) (sqlb.SQL, schema.Schema, error) {
	head, err := b.env.Head(ctx, of.Node)
	if err != nil {
		return sqlb.SQL{}, nil, err
	}
	seen := b.progress.Joined[head.InputKey(role)]
	if seen.Epoch == "" {
		return sqlb.SQL{}, nil, errUnsure
	}
	changes, err := head.Since(ctx, role, seen, 0)
	if err != nil {
		return sqlb.SQL{}, nil, err
	}
	changes.Steps = slices.DeleteFunc(changes.Steps, func(step lake.Step) bool {
		return len(step.Removed) == 0 || role != cdc.Events && !step.IsRetraction() // events leave in no other way
	})
	went, _, err := changes.Net(ctx, b.Session, false)
	if err != nil {
		return sqlb.SQL{}, nil, err
	}
	rows, err := went.Unordered(ctx, b.Session)
	return rows, changes.Table.Schema, err
}

// storedRows selects a table's rows in some columns: all of them, and those that were written after the records came.
func (b *blame) storedRows(ctx context.Context, role lake.Role, columns schema.Schema) (all, young sqlb.SQL, err error) {
	read := func(table *lake.Table) (sqlb.SQL, error) {
		if table.Rows() == 0 {
			return sqlb.Empty(columns), nil
		}
		rows, err := table.Query(ctx, b.Session)
		if role == lake.Rejected && table.Schema.Has(schema.Raw) { // a malformed record joined nothing
			rows = sqlb.Where(rows, sqlb.F("$1 IS NULL", sqlb.Ident(schema.Raw)))
		}
		return sqlb.Conform(rows, table.Schema, columns), err
	}
	base := b.Tx.Base()
	if !base.Has(role) {
		return sqlb.Empty(columns), sqlb.Empty(columns), nil
	}
	table, err := b.Tx.Table(ctx, role)
	if err != nil {
		return all, young, err
	}
	if all, err = read(table.Table); err != nil || b.since.IsZero() {
		return all, all, err
	}
	version, err := base.Clock(ctx, role)(b.since)
	switch {
	case version == lake.Forgotten:
		return all, young, errUnsure
	case err != nil || version < 0:
		return all, all, err
	}
	then, err := base.TableAt(ctx, role, version)
	if err != nil {
		return all, young, err
	}
	old, err := read(then)
	return all, exceptAll(all, old), err
}

// touched selects the own columns of the rows that are to be made again. Rows that agree in those can only be swapped together.
func (b *blame) touched(ctx context.Context, o outcome, after *rules.Verdict) (sqlb.SQL, error) {
	columns := o.compared(after)
	own, all := o.own, columns.Names()
	of := func(v *rules.Verdict) sqlb.SQL { return sqlb.Select(o.rows(v), sqlb.Idents(all...)) }
	keys := func(rows sqlb.SQL) sqlb.SQL { return sqlb.Select(rows, sqlb.Idents(own...)) }
	stored, young, err := b.storedRows(ctx, o.role, columns)
	w := &stages{ctx: ctx, session: b.Session, err: err}
	is, none := of(after), sqlb.Empty(columns)
	stale, gone := w.stage(exceptAll(stored, is)), keys(none)
	if b.gone != nil {
		gone = keys(of(b.gone))
	}
	// tainted are the rows that only the records give, and withheld those that they kept out.
	tainted, withheld := []sqlb.SQL{none}, []sqlb.SQL{keys(none)}
	for _, was := range b.was {
		tainted, withheld = append(tainted, exceptAll(of(was), is)), append(withheld, exceptAll(keys(is), keys(of(was))))
	}
	given := w.stage(sqlb.UnionAll(tainted...))
	near, suspects := w.stage(sqlb.Matching(is, given, own)), w.stage(sqlb.Matching(young, stale, all))
	innocent := sqlb.Lacking(suspects, given, all)
	for _, name := range o.joined { // other values may have changed since
		value := append(slices.Clone(own), name)
		innocent = sqlb.Lacking(innocent, sqlb.Lacking(given, near, value), value)
	}
	blamed := w.stage(exceptAll(suspects, innocent))
	returning := w.stage(sqlb.Matching(exceptAll(keys(is), keys(stored)), sqlb.UnionAll(withheld...), own))
	touched := w.stage(sqlb.Select(sqlb.UnionAll(keys(blamed), returning, gone), sqlb.F("DISTINCT *")))

	// Any other row that the swap takes must be one that the source lost, and must not leave an earlier value to today's.
	others := exceptAll(sqlb.Matching(stale, touched, own), blamed)
	doubts := []sqlb.SQL{keys(sqlb.Matching(sqlb.Lacking(others, is, all), is, own)), exceptAll(keys(others), gone)}
	if !b.isComplete {
		doubts = append(doubts, keys(sqlb.Lacking(suspects, touched, own)))
	}
	if w.count(sqlb.UnionAll(doubts...)) > 0 {
		return touched, errAlike
	}
	if b.gone != nil {
		b.located += w.count(sqlb.Matching(sqlb.Select(gone, sqlb.F("DISTINCT *")), stored, own))
		b.orphans += w.count(sqlb.Lacking(exceptAll(keys(stored), keys(is)), touched, own))
	}
	b.returning[o.role] = w.count(returning)
	b.strays[o.role] = w.count(sqlb.Lacking(sqlb.Lacking(sqlb.Matching(stale, given, own), near, own), touched, own))
	return touched, w.err
}

// check refuses the swaps if a row of the source may have been missed, or be in both the target and the quarantine.
func (b *blame) check() error {
	mayRepeat := b.returning[lake.Target]*b.strays[lake.Rejected]+b.returning[lake.Rejected]*b.strays[lake.Target] > 0
	if mayRepeat || b.located < b.went && b.orphans > 0 {
		return errUnsure
	}
	return nil
}

// stages runs statements until one fails.
type stages struct {
	ctx     context.Context
	session *lake.Session
	err     error
}

func (s *stages) stage(query sqlb.SQL) sqlb.SQL {
	if s.err == nil {
		query, s.err = s.session.Stage(s.ctx, query)
	}
	return query
}

func (s *stages) count(query sqlb.SQL) (n int64) {
	if s.err == nil {
		n, s.err = engine.Count(s.ctx, s.session, query)
	}
	return n
}
