package cdc

import (
	"context"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// Helper columns of steps, which are events that know what follows them.
var (
	// live is whether the event leaves its key with an open version.
	live = sqlb.Ident(prefix + "live")
	next = sqlb.Ident(prefix + "next")
	// tied is whether the next event has the same sequence, and continued whether it updates this one's version in place.
	tied      = sqlb.Ident(prefix + "tied")
	continued = sqlb.Ident(prefix + "continued")
)

// mostWindows bounds the columns that are compared one by one. DuckDB's work grows with the square of their number.
const mostWindows = 32

// deriver turns all that counts of some keys' events into their versions.
type deriver struct {
	shape
	s      *lake.Session
	result *Result
	// barriers is nil if no truncate or snapshot can bear on the events.
	barriers *barriers
	// leftOut are the columns whose value some event did not carry.
	leftOut []string
	// ofSnapshots is set when each event says what a whole table held, so that one which comes again is a new event.
	ofSnapshots bool
}

// derive returns a SELECT of versions that is cheap to run again. The events have the columns that shape.events gives.
//
// It sorts the events once, as if none had a tie or made an update in place, and then mends those that do.
func (d deriver) derive(ctx context.Context, events sqlb.SQL) (sqlb.SQL, error) {
	steps, err := d.s.Stage(ctx, d.steps(events))
	if err != nil {
		return sqlb.SQL{}, err
	}
	counts, err := engine.One(ctx, d.s, sqlb.Select(steps, countIf(tied), countIf(continued)))
	if err != nil {
		return sqlb.SQL{}, err
	}
	hasTies, hasRuns := counts.Int(0) > 0, counts.Int(1) > 0
	if hasTies {
		tiedKeys := sqlb.Select(sqlb.Where(steps, tied), names(d.keys))
		winners, err := d.breakTies(ctx, within(events, tiedKeys, d.keys))
		if err != nil {
			return sqlb.SQL{}, err
		}
		mended, err := d.s.Stage(ctx, d.steps(winners))
		if err != nil {
			return sqlb.SQL{}, err
		}
		steps = union(without(steps, tiedKeys, d.keys), mended)
	}
	switch {
	case !d.history:
		return sqlb.Select(steps, names(d.stored)), nil
	case hasTies || hasRuns:
		return d.joinRuns(ctx, steps)
	}
	return sqlb.Select(steps, names(d.stored), sqlb.As(sequence, StartAt), sqlb.F("$1 AS $2", next, sqlb.Ident(EndAt))), nil
}

// over is the window of a key's events, in order.
func (d deriver) over() sqlb.SQL {
	order := sqlb.F("$1 NULLS FIRST", sequence)
	if d.barriers != nil {
		order = sqlb.List(order, rank)
	}
	return sqlb.F("PARTITION BY $1 ORDER BY $2", names(d.keys), order)
}

// steps selects the events that a version may come from, and those that are tied.
func (d deriver) steps(events sqlb.SQL) sqlb.SQL {
	var ranked sqlb.SQL
	if d.barriers != nil {
		events, ranked = d.barriers.imply(d.shape, events), rank
	}
	var carried sqlb.SQL
	if len(d.leftOut) > 0 {
		carried = sqlb.Ident(unchanged)
	}
	events = d.fill(sqlb.Select(events, names(d.stored), carried, sequence, ranked, sqlb.F("$1 <> $2 AS $3", op, sqlb.String(Delete), live)))

	lead := func(value sqlb.SQL) sqlb.SQL { return sqlb.F("lead($1) OVER ($2)", value, d.over()) }
	tie := sqlb.F("$1 = $2", lead(sequence), sequence)
	if d.barriers != nil {
		tie = sqlb.And(tie, sqlb.F("$1 = $2", lead(rank), rank))
	}
	wanted, inPlace := sqlb.F("$1 AND $2 IS NULL", live, next), sqlb.F("FALSE")
	if d.history {
		tracked := sqlb.Each(d.tracked.Names(), sqlb.Ident)
		if len(tracked) > mostWindows {
			// Sort keys are equal just when the values are, and are one column to DuckDB.
			tracked = []sqlb.SQL{sqlb.Either("create_sort_key($1, 'ASC NULLS LAST')", "$1", sqlb.Struct(d.tracked.Names(), tracked))}
		}
		same := sqlb.Each(tracked, func(value sqlb.SQL) sqlb.SQL { return sqlb.Same(lead(value), value) })
		wanted, inPlace = live, sqlb.And(live, lead(live), sqlb.And(same...))
	}
	steps := sqlb.Select(events, names(d.stored), sequence, live, sqlb.F("$1 AS $2", lead(sequence), next),
		sqlb.F("coalesce($1, FALSE) AS $2", tie, tied), sqlb.F("coalesce($1, FALSE) AS $2", inPlace, continued))
	return sqlb.F("$1 WHERE $2", sqlb.Select(steps, names(d.stored), sequence, next, tied, continued), sqlb.Or(wanted, tied))
}

// fill gives each value that an event leaves alone the last one before it. A delete sets all to NULL.
func (d deriver) fill(events sqlb.SQL) sqlb.SQL {
	if !d.ignoreNulls && len(d.leftOut) == 0 {
		return events
	}
	values := sqlb.Each(d.values, func(f schema.Field) sqlb.SQL {
		value := sqlb.Ident(f.Name)
		var keeps []sqlb.SQL
		if d.ignoreNulls {
			keeps = append(keeps, sqlb.F("$1 IS NULL", value))
		}
		if among(d.leftOut, f.Name) {
			keeps = append(keeps, sqlb.Contains(sqlb.Ident(unchanged), sqlb.String(strings.ToLower(f.Name))))
		}
		if len(keeps) == 0 || f.Type.Kind == schema.Null {
			return value
		}
		// The struct tells a NULL that was set from no value at all.
		set := sqlb.Struct([]string{"value"}, []sqlb.SQL{sqlb.F("CASE WHEN $1 THEN $2 END", live, value)})
		set = sqlb.F("CASE WHEN $1 AND $2 THEN NULL ELSE $3 END", live, sqlb.Or(keeps...), set)
		last := sqlb.Either("last_value($1 IGNORE NULLS)", "last_value($1) IGNORE NULLS", set)
		return sqlb.As(sqlb.Member(sqlb.F("$1 OVER ($2 ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)", last, d.over()), "value"), f.Name)
	})
	if d.barriers != nil {
		values = append(values, rank)
	}
	return sqlb.Select(events, names(d.keys), sqlb.List(values...), sequence, live)
}

// joinRuns makes one version of each run of updates in place: the last one's values, from the first one's sequence.
func (d deriver) joinRuns(ctx context.Context, steps sqlb.SQL) (sqlb.SQL, error) {
	keys, start, number := names(d.keys), sqlb.Ident(StartAt), sqlb.Ident(prefix+"run")
	over := sqlb.F("PARTITION BY $1 ORDER BY $2", keys, sequence)
	runs := sqlb.Select(sqlb.Where(steps, continued), keys, sequence, next,
		sqlb.F("CASE WHEN lag($1) OVER ($2) = $3 THEN 0 ELSE 1 END AS $4", next, over, sequence, number))
	runs = sqlb.Select(runs, keys, sequence, next,
		sqlb.F("sum($1) OVER ($2 ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS $1", number, over))
	span := sqlb.F("min($1) AS $2, max($3) AS $1", sequence, start, next)
	runs, err := d.s.Stage(ctx, sqlb.F("SELECT $1, $2 FROM ($3) AS q GROUP BY $1, $4", keys, span, runs, number))
	bounds := sqlb.F("coalesce(b.$1, a.$2) AS $1, a.$3 AS $4", start, sequence, next, sqlb.Ident(EndAt))
	return sqlb.F("SELECT $1 FROM ($2) AS a LEFT JOIN ($3) AS b ON $4 AND a.$5 = b.$5", sqlb.List(lefts(d.stored), bounds),
		sqlb.Where(steps, sqlb.F("NOT $1", continued)), runs, matching(d.keys), sequence), err
}

// breakTies keeps one event for each key and sequence: of the distinct ones, that which first arrived last.
func (d deriver) breakTies(ctx context.Context, events sqlb.SQL) (sqlb.SQL, error) {
	content := sqlb.List(names(d.stored), names(d.extras), sequence, op)
	came := sqlb.F("min($1) AS $1, bool_and($2) AS $2", arrival, isNew)
	if d.ofSnapshots {
		came = sqlb.F("max($1) AS $1, bool_or($2) AS $2", arrival, isNew)
	}
	distinct := sqlb.F("SELECT $1, $2 FROM ($3) AS q GROUP BY $1", content, came, events)
	place, rivals, anyNew := sqlb.Ident(prefix+"place"), sqlb.Ident(prefix+"rivals"), sqlb.Ident(prefix+"any_new")
	tie, real := sqlb.F("PARTITION BY $1, $2", names(d.keys), sequence), sqlb.F("NOT $1", opIs(hold))
	// An empty snapshot has no arrival of its own, so its deletes share that of the row before them.
	ranked := sqlb.Select(distinct, sqlb.F("*"),
		sqlb.F("row_number() OVER ($1 ORDER BY $2 DESC, $3 DESC, $4 DESC) AS $5", tie, real, arrival, opIs(Delete), place),
		sqlb.F("$1 OVER ($2) AS $3", countIf(real), tie, rivals),
		sqlb.F("$1 OVER ($2) AS $3", countIf(sqlb.And(real, isNew)), tie, anyNew))
	winners, err := d.s.Stage(ctx, sqlb.Where(ranked, sqlb.F("$1 = 1", place)))
	if err != nil {
		return sqlb.SQL{}, err
	}
	example := sqlb.F("concat($1, ' at sequence ', $2)", sqlb.Object(d.keys.Names()...), sqlb.Text(sequence))
	conflicts, err := engine.One(ctx, d.s, sqlb.Select(sqlb.Where(winners, sqlb.F("$1 > 1 AND $2 > 0", rivals, anyNew)),
		sqlb.F("count(*), substring(min($1), 1, 300)", example)))
	if err == nil && conflicts.Int(0) > 0 {
		d.result.warn("different events have the same key and sequence (ties: %d, such as %s); the last to arrive wins. "+
			"To break such ties yourself, add a column to sequence_by", conflicts.Int(0), conflicts[1].String)
	}
	return sqlb.Select(winners, content, arrival, isNew), err
}
