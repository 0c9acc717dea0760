package flow

import (
	"context"
	"errors"
	"maps"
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
// So during an erasure the flow is run twice, with and without the rows that its inputs have lost since that began.
// The rows that differ are found in the table by the columns that come from the source alone, and only they are made again.

// errUnsure means that the rows cannot be found for certain, so the table must be rebuilt.
var errUnsure = errors.New("the rows cannot be found again")

// rejoin is one such correction.
type rejoin struct {
	*refine
	// lost selects what each input has lost.
	lost map[pipeline.Table]sqlb.SQL
	// went counts the source's share of that.
	went      int64
	withdrawn lake.Counts
	added     lake.Counts
}

// followErasure corrects a table that joins others, if an erasure is under way. It reports whether it did.
func (r *refine) followErasure(ctx context.Context) (bool, error) {
	f := r.flow
	isSimple := len(f.Node.Flows) == 1 && !r.Merge.IsKeyed() && r.OnChange == pipeline.FailOnChange && !isTraced(f)
	if !isSimple || len(storedInputs(f)) < 2 || r.progress.Done || r.progress.Shape[pipeline.DefinitionKey] != f.Digest() {
		return false, nil
	}
	owed, err := r.env.owedBy(ctx, f, r.progress)
	if err != nil || len(owed) == 0 {
		return false, err
	}
	forgotten, err := r.env.Lake.Forgotten(ctx)
	if err != nil || len(forgotten.Unfinished) == 0 {
		return false, err
	}
	undo, j := r.Tx.Savepoint(), &rejoin{refine: r, lost: map[pipeline.Table]sqlb.SQL{}}
	err = j.run(ctx, forgotten, owed)
	_, outOfMemory := errors.AsType[engine.MemoryError](err)
	if err == nil || ctx.Err() != nil || fault.IsTransient(err) || outOfMemory {
		return err == nil, err
	}
	undo() // old and new rows together may also break the flow's SQL
	return false, nil
}

func (j *rejoin) run(ctx context.Context, forgotten *lake.Suppressed, owed []pipeline.Table) (err error) {
	if j.set, err = j.env.parseRules(ctx, j.flow); err != nil {
		return err
	}
	next, err := j.findLostInSource(ctx)
	if err != nil {
		return err
	}
	for _, table := range slices.DeleteFunc(owed, func(table pipeline.Table) bool { return table == j.flow.From }) {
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
	in, after, err := j.judgeWith(ctx, func(_ pipeline.Table, rows sqlb.SQL) sqlb.SQL { return rows })
	if err != nil {
		return err
	}
	if err := j.correct(ctx, in, before, after); err != nil {
		return err
	}
	j.withdrawn.Read, j.added.Read = j.went, j.added.Written+j.added.Quarantined
	j.withdrawn.Read += j.added.Read
	j.progress.Inputs[j.source.InputKey(j.flow.From.Role)] = next
	j.progress.Withdrawn.Add(j.withdrawn)
	j.Report.Counts, j.Report.Reason = j.added, "the rows that joined forgotten subjects were made again"
	j.record(j.progress, j.added)
	return nil
}

// findLostInSource returns the bookmark after the source's changes, which must only take rows away.
func (j *rejoin) findLostInSource(ctx context.Context) (lake.Bookmark, error) {
	from := j.flow.From
	if slices.ContainsFunc(j.inputs()[1:], func(role lake.Role) bool { return j.source.Changed(role, j.bookmark(role)) }) {
		return lake.Bookmark{}, errUnsure
	}
	changes, err := j.source.Since(ctx, from.Role, j.bookmark(from.Role), 0)
	if err != nil {
		return lake.Bookmark{}, err
	}
	went, came, err := changes.Net(ctx, j.Session, false)
	switch {
	case err != nil || went.Empty() && came.Empty():
		return changes.Next, err
	case !came.Empty() || !isRetraction(j.flow, j.progress, j.source, changes.Steps):
		return lake.Bookmark{}, errUnsure
	}
	j.went = went.Rows()
	j.lost[from], err = went.Unordered(ctx, j.Session)
	return changes.Next, err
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
	const mostTurns = 20
	all, turn := maps.Clone(j.lost), sqlb.Ident(schema.HelperPrefix+"turn")
	for n := 1; n <= mostTurns; n++ {
		var left int64
		for of, rows := range all {
			keys := of.Node.Flows[0].Merge().Keys
			if of == j.flow.From || len(keys) == 0 {
				continue
			}
			table, err := j.env.Table(ctx, of)
			if err != nil {
				return nil, err
			}
			columns := sqlb.Idents(table.Schema.Names()...)
			rows = sqlb.Extend(rows, sqlb.F("row_number() OVER (PARTITION BY $1 ORDER BY $2) AS $3", sqlb.Idents(keys...), columns, turn))
			later, err := engine.Count(ctx, j.Session, sqlb.Where(rows, sqlb.F("$1 > $2", turn, sqlb.Int(n))))
			if err != nil {
				return nil, err
			}
			j.lost[of], left = sqlb.Select(sqlb.Where(rows, sqlb.F("$1 = $2", turn, sqlb.Int(n))), columns), left+later
		}
		if _, verdict, err = j.judgeWith(ctx, j.withLost); err != nil {
			return nil, err
		}
		if verdicts = append(verdicts, verdict); left == 0 {
			return verdicts, nil
		}
	}
	return nil, errUnsure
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
		if !hasName(volatile, name) {
			joins := hasName(lookups, name) || slices.ContainsFunc(origins, func(origin string) bool { return hasName(arrived.joined, origin) })
			passed.add(name, joins, len(origins) > 0 && !slices.ContainsFunc(origins, func(o string) bool { return !hasName(arrived.own, o) }))
		}
	}
	return arrived, passed
}

// lookups returns the outputs of `columns` that may read a table: any that is computed, from the first that does.
func (j *rejoin) lookups(ctx context.Context, verdict *rules.Verdict) (names []string) {
	for _, text := range j.Rules.Columns {
		item, err := j.env.Parser.Item(ctx, text, j.flow.Dialect())
		switch {
		case err != nil || len(item.Refs()) == 0 && (len(names) == 0 || item.Column != "" && !hasName(names, item.Column)):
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

// correct swaps the rows that differ between two verdicts, in the target and in its quarantine.
func (j *rejoin) correct(ctx context.Context, in rules.Input, before []*rules.Verdict, after *rules.Verdict) (err error) {
	wasPassed := sqlb.Each(before, func(v *rules.Verdict) sqlb.SQL { return v.Passed })
	wasRejected := sqlb.Each(before, func(v *rules.Verdict) sqlb.SQL { return v.Rejected })
	arrived, passed := j.sortColumns(ctx, in, after)
	isKept := func(name string) bool { return !after.RejectedColumns.Has(name) || rules.Explanation.Has(name) }
	arrived = columnOrigins{slices.DeleteFunc(arrived.own, isKept), slices.DeleteFunc(arrived.joined, isKept)}
	again, first := *after, nextArrival(j.Tx)
	again.Passed, again.Written, j.withdrawn.Written, err = j.swapRows(ctx, lake.Target, wasPassed, after.Passed, passed)
	if err != nil {
		return err
	}
	again.Rejected, again.Quarantined, j.withdrawn.Quarantined, err = j.swapRows(ctx, lake.Rejected, wasRejected, after.Rejected, arrived)
	if err != nil {
		return err
	}
	again.Passed = sqlb.Select(again.Passed, sqlb.Idents(after.Columns.Names()...), renumbered(Arrival.Name, first))
	again.Rejected = sqlb.Select(again.Rejected, sqlb.Idents(after.RejectedColumns.Names()...), renumbered(Arrival.Name, first+again.Written))
	j.added = lake.Counts{Written: again.Written, Quarantined: again.Quarantined}
	return j.store(ctx, &again)
}

// swapRows retracts from a table the rows that agree in their own columns with one that differs, and selects those to take their place.
func (j *rejoin) swapRows(ctx context.Context, role lake.Role, before []sqlb.SQL, after sqlb.SQL, columns columnOrigins,
) (rows sqlb.SQL, added, retracted int64, err error) {
	if len(columns.own) == 0 {
		return rows, 0, 0, errUnsure
	}
	compared, own := sqlb.Idents(slices.Concat(columns.own, columns.joined)...), sqlb.Idents(columns.own...)
	differences := sqlb.Each(before, func(rows sqlb.SQL) sqlb.SQL {
		was, is := sqlb.Select(rows, compared), sqlb.Select(after, compared)
		return sqlb.UnionAll(exceptAll(was, is), exceptAll(is, was))
	})
	touched, err := j.Session.Stage(ctx, sqlb.Select(sqlb.UnionAll(differences...), sqlb.F("DISTINCT $1", own)))
	if err != nil {
		return rows, 0, 0, err
	}
	if rows, err = j.Session.Stage(ctx, sqlb.Matching(after, touched, columns.own)); err != nil {
		return rows, 0, 0, err
	}
	if added, err = engine.Count(ctx, j.Session, rows); err != nil || !j.Tx.Base().Has(role) {
		return rows, added, 0, err
	}
	table, err := j.Tx.Table(ctx, role)
	if err != nil {
		return rows, 0, 0, err
	}
	if err := j.checkFindable(ctx, table, sqlb.Matching(touched, sqlb.UnionAll(before...), columns.own), columns.own); err != nil {
		return rows, 0, 0, err
	}
	isTouched, err := oneOfRows(ctx, j.Session, touched, columns.own)
	if err == nil {
		err = j.checkDistinct(ctx, table, touched, columns.own)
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
