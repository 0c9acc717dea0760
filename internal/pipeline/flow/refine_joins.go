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
	"ingest/internal/engine/sqlparse"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

// A table that looks values up in others holds them as they were at the time, which a rebuild would change for everyone.
// So the flow is run with and without the rows that its inputs have lost, and only some of the rows that differ are made again:
// all of them in an erasure, and in a retraction those that it is to blame for. They are found by the source's own columns.

// errUnsure means that the rows cannot be found for certain, so the table must be rebuilt.
var errUnsure = errors.New("the rows cannot be found again")

// errAlike is errUnsure for rows that a search by value would mistake for one another.
const errAlike = cdc.Inexact("it is not certain which of the rows that look alike were made of them")

// rejoin is one such correction.
type rejoin struct {
	*refine
	// lost selects what each input has lost, and went counts the source's share of that.
	lost map[pipeline.Table]sqlb.SQL
	went int64
	// unread selects the source's rows that the flow has yet to read, or is zero.
	unread    sqlb.SQL
	withdrawn lake.Counts
	added     lake.Counts
}

// fromJoin follows a retraction or an erasure in a table that joins others.
func (w *withdrawal) fromJoin(ctx context.Context, unread *lake.Changes) error {
	f, err := w.flow, errUnsure
	isSimple := len(f.Node.Flows) == 1 && !w.Merge.IsKeyed() && w.OnChange == pipeline.FailOnChange && !isTraced(f) &&
		w.progress.Shape[pipeline.DefinitionKey] == f.Digest() && unread.AppendOnly()
	if isSimple && (len(w.joined) > 0 || !w.rows.Empty()) {
		undo := w.Tx.Savepoint()
		err = w.rejoin(ctx, unread)
		_, outOfMemory := errors.AsType[engine.MemoryError](err)
		if err == nil || ctx.Err() != nil || fault.IsTransient(err) || outOfMemory {
			return err
		}
		undo() // old and new rows together may also break the flow's SQL
	}
	switch {
	case len(w.joined) > 0:
		return Rebuild{fmt.Sprintf("records were retracted from %s, and it is not certain which rows copied their values", w.joined[0])}
	case errors.Is(err, errAlike):
		return err
	}
	return w.byValue(ctx)
}

func (w *withdrawal) rejoin(ctx context.Context, unread *lake.Changes) error {
	forgotten, err := w.env.Lake.Forgotten(ctx)
	if err != nil {
		return err
	}
	j := &rejoin{refine: w.refine, lost: map[pipeline.Table]sqlb.SQL{}, went: w.rows.Rows()}
	if j.went > 0 {
		j.lost[j.flow.From], err = w.rows.Unordered(ctx, j.Session)
	}
	if err == nil && !unread.Empty() {
		j.unread, err = unread.Unordered(ctx, j.Session)
	}
	if err != nil {
		return err
	}
	if len(forgotten.Unfinished) > 0 {
		err = j.followErasure(ctx, forgotten)
	} else {
		err = j.followRetraction(ctx)
	}
	if err != nil {
		return err
	}
	j.added.Read = j.added.Written + j.added.Quarantined
	j.withdrawn.Read = j.went + j.added.Read
	w.counts.Add(j.withdrawn)
	j.progress.Totals.Add(j.added)
	j.record(j.progress, lake.Counts{}) // the batch's new rows are numbered after these
	j.Report.Reason = fmt.Sprintf("records were taken back; joined rows removed: %d, made again: %d",
		j.withdrawn.Written+j.withdrawn.Quarantined, j.added.Read)
	return nil
}

func (j *rejoin) followRetraction(ctx context.Context) error {
	blame, err := j.newBlame(ctx, j.joined)
	if err != nil {
		return err
	}
	was := blame.was
	if blame.gone != nil {
		was = append(slices.Clip(was), blame.gone)
	}
	if err := j.correct(ctx, was, blame.touched); err != nil {
		return err
	}
	return blame.check()
}

func (j *rejoin) followErasure(ctx context.Context, forgotten *lake.Suppressed) (err error) {
	for _, table := range j.joined {
		if j.lost[table], err = j.lostIn(ctx, table, forgotten); err != nil {
			return err
		}
	}
	if j.went > 0 {
		if err := j.checkPartners(ctx, forgotten); err != nil {
			return err
		}
	}
	before, err := j.judgeBefore(ctx)
	if err != nil {
		return err
	}
	return j.correct(ctx, before, func(ctx context.Context, o outcome, after *rules.Verdict) (sqlb.SQL, error) {
		compared := sqlb.Idents(o.compared(after).Names()...)
		differences := sqlb.Each(before, func(v *rules.Verdict) sqlb.SQL {
			was, is := sqlb.Select(o.rows(v), compared), sqlb.Select(o.rows(after), compared)
			return sqlb.UnionAll(exceptAll(was, is), exceptAll(is, was))
		})
		return j.Session.Stage(ctx, sqlb.Select(sqlb.UnionAll(differences...), sqlb.F("DISTINCT $1", sqlb.Idents(o.own...))))
	})
}

// checkPartners makes sure that each row which the source lost still gives a row, as one does not whose partner has gone since.
func (j *rejoin) checkPartners(ctx context.Context, forgotten *lake.Suppressed) error {
	for kind := range forgotten.Unfinished {
		if len(j.env.subjectPaths(ctx, j.flow.Node.Target(), kind)) > 0 {
			return nil // Erasure.InTable finds what is missed here
		}
	}
	theirs := func(of pipeline.Table, rows sqlb.SQL) sqlb.SQL {
		if of == j.flow.From {
			return j.lost[of]
		}
		return j.withLost(of, rows)
	}
	in, verdict, err := j.judgeWith(ctx, theirs)
	if err != nil {
		return err
	}
	arrived, _ := j.sortColumns(ctx, in, verdict)
	if len(arrived.own) == 0 {
		return errUnsure
	}
	found, err := engine.Count(ctx, j.Session, sqlb.Select(in.Rows, sqlb.F("DISTINCT $1", sqlb.Idents(arrived.own...))))
	if err == nil && found < j.went {
		return errUnsure
	}
	return err
}

// judgeBefore runs the flow with the lost rows put back. A lookup that must find one row at most gets each key's states in turn.
func (j *rejoin) judgeBefore(ctx context.Context) (verdicts []*rules.Verdict, err error) {
	_, verdict, err := j.judgeWith(ctx, j.withLost)
	if err == nil {
		return []*rules.Verdict{verdict}, nil
	}
	turns, most := map[pipeline.Table][]sqlb.SQL{}, 1
	for _, of := range j.joined {
		table, err := j.env.Table(ctx, of)
		if err != nil {
			return nil, err
		}
		if keys := keysOf(of, table.Schema); len(keys) > 0 {
			if turns[of], err = j.turnsOf(ctx, j.lost[of], keys, table.Schema); err != nil {
				return nil, err
			}
			most = max(most, len(turns[of]))
		}
	}
	for n := range most {
		for of, rows := range turns {
			if delete(j.lost, of); n < len(rows) {
				j.lost[of] = rows[n]
			}
		}
		if _, verdict, err = j.judgeWith(ctx, j.withLost); err != nil {
			return nil, err
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts, nil
}

// keysOf returns the columns that tell a table's rows apart, if it has such among some.
func keysOf(of pipeline.Table, columns schema.Schema) []string {
	merge := of.Node.Flows[0].Merge()
	keys := merge.Keys
	if len(keys) == 0 {
		keys = merge.DedupeKeys
	}
	if of.Role != lake.Target || slices.ContainsFunc(keys, func(key string) bool { return !columns.Has(key) }) {
		return nil
	}
	return keys
}

// turnsOf splits some rows so that no part is empty, or has a key twice.
func (j *rejoin) turnsOf(ctx context.Context, rows sqlb.SQL, keys []string, columns schema.Schema) (turns []sqlb.SQL, err error) {
	const mostTurns = 20
	turn, number, all := sqlb.Ident(schema.HelperPrefix+"turn"), sqlb.Int(1), sqlb.Idents(columns.Names()...)
	if len(keys) > 0 {
		number = sqlb.F("row_number() OVER (PARTITION BY $1 ORDER BY $2)", sqlb.Idents(keys...), all)
	}
	rows = sqlb.Extend(rows, sqlb.F("$1 AS $2", number, turn))
	last, err := engine.One(ctx, j.Session, sqlb.Select(rows, sqlb.F("max($1)", turn)))
	if err != nil || last.Int(0) > mostTurns {
		return nil, cmp.Or(err, errUnsure)
	}
	for n := range last.Int(0) {
		turns = append(turns, sqlb.Select(sqlb.Where(rows, sqlb.F("$1 = $2", turn, sqlb.Int(n+1))), all))
	}
	return turns, nil
}

func (j *rejoin) withLost(of pipeline.Table, rows sqlb.SQL) sqlb.SQL {
	if j.lost[of].IsZero() {
		return rows
	}
	return sqlb.Select(sqlb.UnionAll(rows, j.lost[of]), sqlb.F("*"))
}

// lostIn selects the rows that a table has lost since the erasure began, and the earlier states of those that its events had.
func (j *rejoin) lostIn(ctx context.Context, of pipeline.Table, forgotten *lake.Suppressed) (sqlb.SQL, error) {
	head, err := j.env.Head(ctx, of.Node)
	if err != nil {
		return sqlb.SQL{}, err
	}
	table, err := head.Table(ctx, of.Role)
	if err != nil {
		return sqlb.SQL{}, err
	}
	var lost []sqlb.SQL
	for _, erasure := range forgotten.Unfinished {
		for _, role := range []lake.Role{of.Role, cdc.Events} {
			began, isKnown := erasure.Before[head.InputKey(role)]
			if !isKnown || role == cdc.Events && of.Role != lake.Target {
				continue
			}
			rows, err := lostSince(ctx, j.Session, head, role, began.Version, table.Schema)
			if err != nil {
				return rows, err
			}
			lost = append(lost, rows)
		}
	}
	if len(lost) == 0 {
		return sqlb.SQL{}, errUnsure
	}
	return j.Session.Stage(ctx, sqlb.Select(sqlb.UnionAll(lost...), sqlb.F("DISTINCT *")))
}

// lostSince selects, in some columns, the rows that a table had at a version and has no longer.
func lostSince(ctx context.Context, s *lake.Session, head *lake.Head, role lake.Role, version int64, columns schema.Schema,
) (sqlb.SQL, error) {
	var sides [2]sqlb.SQL
	for i, at := range []int64{version, head.Tables[role].Version} {
		table, err := head.TableAt(ctx, role, at)
		if err != nil {
			return sqlb.SQL{}, err
		}
		rows, err := table.Query(ctx, s)
		if err != nil {
			return rows, err
		}
		sides[i] = sqlb.Conform(rows, table.Schema, columns)
	}
	return exceptAll(sides[0], sides[1]), nil
}

func exceptAll(rows, others sqlb.SQL) sqlb.SQL {
	return sqlb.F("SELECT * FROM (($1) EXCEPT ALL ($2)) AS rest", rows, others)
}

// judgeWith runs the flow over whole tables, as a function gives them.
func (j *rejoin) judgeWith(ctx context.Context, given func(pipeline.Table, sqlb.SQL) sqlb.SQL) (rules.Input, *rules.Verdict, error) {
	stored := func(of pipeline.Table) (sqlb.SQL, schema.Schema, error) {
		rows, columns, err := j.env.rowsOf(ctx, j.Session, of)
		if of == j.flow.From && !j.unread.IsZero() {
			rows = exceptAll(rows, j.unread)
		}
		return given(of, rows), columns, err
	}
	in := j.inputOf(ctx)
	in.Resolve = j.env.ResolverOf(func(of pipeline.Table) (sqlb.SQL, error) {
		rows, _, err := stored(of)
		return rows, err
	})
	var err error
	if j.flow.SQL == "" {
		in.Rows, in.Columns, err = stored(j.flow.From)
	} else {
		in.Rows, in.Columns, err = j.env.bindQuery(ctx, j.Session, j.flow, stored)
	}
	if err != nil {
		return in, nil, err
	}
	number := sqlb.Either("row_number() OVER ()", "monotonically_increasing_id()")
	if in.Rows, err = j.Session.Stage(ctx, sqlb.Extend(in.Rows, sqlb.As(sqlb.Cast(number, Arrival.Type), Arrival.Name))); err != nil {
		return in, nil, err
	}
	verdict, err := j.set.Judge(ctx, j.Session, in)
	return in, verdict, err
}

// columnOrigins sorts columns by where their values come from. Those that come from no table, such as the time, are in neither list.
type columnOrigins struct{ own, joined []string }

func (p *columnOrigins) add(name string, isJoined, isOwn bool) {
	if isJoined {
		p.joined = append(p.joined, name)
	} else if isOwn {
		p.own = append(p.own, name)
	}
}

// sortColumns sorts those of the rows as they arrive, and as they are after `columns`.
func (j *rejoin) sortColumns(ctx context.Context, in rules.Input, verdict *rules.Verdict) (arrived, passed columnOrigins) {
	var outputs []sqlparse.Output
	if j.flow.Query != nil {
		outputs = j.flow.Query.Lineage(j.env.columnsOf(ctx))
	}
	isJoined := func(origin sqlparse.Origin) bool { return !strings.EqualFold(origin.Table, j.flow.From.String()) }
	for _, name := range in.Columns.Names() {
		i := slices.IndexFunc(outputs, func(output sqlparse.Output) bool { return strings.EqualFold(output.Name, name) })
		if i < 0 {
			arrived.add(name, j.flow.Query != nil, true)
		} else {
			arrived.add(name, slices.ContainsFunc(outputs[i].From, isJoined), len(outputs[i].From) > 0)
		}
	}
	volatile, _ := j.set.VolatileColumns()
	lookups := j.lookups(ctx, verdict)
	for _, name := range verdict.Columns.Names() {
		origins, isComputed := verdict.Origins[name]
		if !isComputed {
			origins = []string{name}
		}
		if !schema.HasName(volatile, name) {
			isJoined := slices.ContainsFunc(origins, func(origin string) bool { return schema.HasName(arrived.joined, origin) })
			isForeign := slices.ContainsFunc(origins, func(origin string) bool { return !schema.HasName(arrived.own, origin) })
			passed.add(name, isJoined || schema.HasName(lookups, name), len(origins) > 0 && !isForeign)
		}
	}
	return arrived, passed
}

// lookups returns the outputs of `columns` that may read a table: any that is computed, from the first that does.
func (j *rejoin) lookups(ctx context.Context, verdict *rules.Verdict) (names []string) {
	for _, text := range j.Rules.Columns {
		item, err := j.env.Parser.Item(ctx, text, j.flow.Dialect())
		switch {
		case err != nil || len(item.Refs()) == 0 && (len(names) == 0 || item.Column != "" && !schema.HasName(names, item.Column)):
		case item.Name != "":
			names = append(names, item.Name)
		default:
			for name := range verdict.Origins {
				names = append(names, name)
			}
		}
	}
	return names
}

// outcome is the target or its quarantine, with the origins of its columns.
type outcome struct {
	role lake.Role
	columnOrigins
}

func (o outcome) rows(v *rules.Verdict) sqlb.SQL {
	if o.role == lake.Rejected {
		return v.Rejected
	}
	return v.Passed
}

// compared returns the columns that come from tables.
func (o outcome) compared(v *rules.Verdict) schema.Schema {
	columns := v.Columns
	if o.role == lake.Rejected {
		columns = v.RejectedColumns
	}
	return columns.Where(func(f schema.Field) bool { return schema.HasName(o.own, f.Name) || schema.HasName(o.joined, f.Name) })
}

// picker selects the own columns of the rows that are to be made again, given the flow's outcome today.
type picker func(context.Context, outcome, *rules.Verdict) (sqlb.SQL, error)

// correct makes the picked rows again, in the target and in its quarantine. before are the flow's outcomes with the lost rows.
func (j *rejoin) correct(ctx context.Context, before []*rules.Verdict, pick picker) error {
	in, after, err := j.judgeWith(ctx, func(_ pipeline.Table, rows sqlb.SQL) sqlb.SQL { return rows })
	if err != nil || len(before) == 0 {
		return err
	}
	arrived, passed := j.sortColumns(ctx, in, after)
	isKept := func(name string) bool { return !after.RejectedColumns.Has(name) || rules.Explanation.Has(name) }
	arrived = columnOrigins{slices.DeleteFunc(arrived.own, isKept), slices.DeleteFunc(arrived.joined, isKept)}
	again, first := *after, nextArrival(j.Tx)
	again.Passed, again.Written, j.withdrawn.Written, err = j.swapRows(ctx, outcome{lake.Target, passed}, before, after, pick)
	if err != nil {
		return err
	}
	again.Rejected, again.Quarantined, j.withdrawn.Quarantined, err = j.swapRows(ctx, outcome{lake.Rejected, arrived}, before, after, pick)
	if err != nil {
		return err
	}
	again.Passed = sqlb.Select(again.Passed, sqlb.Idents(after.Columns.Names()...), renumbered(Arrival.Name, first))
	again.Rejected = sqlb.Select(again.Rejected, sqlb.Idents(after.RejectedColumns.Names()...), renumbered(Arrival.Name, first+again.Written))
	j.added = lake.Counts{Written: again.Written, Quarantined: again.Quarantined}
	return j.store(ctx, &again)
}

// swapRows retracts from a table the rows that agree in their own columns with a picked one, and selects those to take their place.
func (j *rejoin) swapRows(ctx context.Context, o outcome, before []*rules.Verdict, after *rules.Verdict, pick picker,
) (rows sqlb.SQL, added, retracted int64, err error) {
	if o.role == lake.Rejected && after.Quarantined+j.Tx.Base().Tables[o.role].Rows == 0 {
		return after.Rejected, 0, 0, nil
	}
	if len(o.own) == 0 {
		return rows, 0, 0, errUnsure
	}
	touched, err := pick(ctx, o, after)
	if err != nil {
		return rows, 0, 0, err
	}
	if rows, err = j.Session.Stage(ctx, sqlb.Matching(o.rows(after), touched, o.own)); err != nil {
		return rows, 0, 0, err
	}
	if added, err = engine.Count(ctx, j.Session, rows); err != nil || !j.Tx.Base().Has(o.role) {
		return rows, added, 0, err
	}
	table, err := j.Tx.Table(ctx, o.role)
	if err != nil {
		return rows, 0, 0, err
	}
	if err := j.checkFindable(ctx, table, sqlb.Matching(touched, sqlb.UnionAll(sqlb.Each(before, o.rows)...), o.own), o.own); err != nil {
		return rows, 0, 0, err
	}
	isTouched, err := oneOfRows(ctx, j.Session, touched, o.own)
	if err == nil {
		err = j.checkDistinct(ctx, table, touched, o.own)
	}
	if err == nil {
		retracted, err = table.RetractWhere(ctx, j.Session, isTouched)
	}
	return rows, added, retracted, err
}

// checkFindable makes sure that a table has some rows, where the flow may have made them otherwise than it does now.
func (j *rejoin) checkFindable(ctx context.Context, table *lake.Draft, sought sqlb.SQL, columns []string) error {
	isVolatile := slices.ContainsFunc(j.flow.Queries(), func(query *sqlparse.Query) bool { return query.Volatile() != "" })
	if j.hasSoleDefinition() && !isVolatile {
		return nil
	}
	stored, err := table.Query(ctx, j.Session)
	if err != nil {
		return err
	}
	missing, err := engine.Count(ctx, j.Session, sqlb.Lacking(sought, stored, columns))
	if missing > 0 {
		return errUnsure
	}
	return err
}

// checkDistinct refuses to take out a row that may be another's, where its record may have expired and could not bring it back.
func (j *rejoin) checkDistinct(ctx context.Context, table *lake.Draft, touched sqlb.SQL, columns []string) error {
	if !hasTaken(j.progress, j.source, j.flow.From.Role) {
		return nil
	}
	stored, err := table.Query(ctx, j.Session)
	if err != nil {
		return err
	}
	shared, err := engine.Count(ctx, j.Session,
		sqlb.F("SELECT 1 FROM ($1) AS q GROUP BY $2 HAVING count(*) > 1", sqlb.Matching(stored, touched, columns), sqlb.Idents(columns...)))
	if shared > 0 {
		return errUnsure
	}
	return err
}
