package cdc

import (
	"ingest/internal/engine/sqlb"
)

// A barrier is an event without a key, which bears on every key. Truncate is one; these are the others.
const (
	// sweep is a snapshot: it deletes the keys that have no event at its sequence.
	sweep = "sweep"
	// partial is a snapshot of which some keys are unknown. It deletes nothing.
	partial = "partial"
	// wipe is an empty snapshot with no sequence of its own: it deletes every key, after the upserts of the one that it borrows.
	wipe = "wipe"
)

// hold is the Op of a key that is in a snapshot, but whose row was rejected. It only keeps a sweep away.
const hold = "hold"

// rank orders the steps of one key and sequence: a truncate's delete is -1, an event 0, and a wipe's delete 1.
var rank = sqlb.Ident(prefix + "rank")

// barriers select the sequence and Op of all barriers, and of the batch's own.
type barriers struct{ all, fresh sqlb.SQL }

// imply turns barriers into deletes, leaves out holds, and adds rank. Only the first barrier after
// an event can matter, so there is at most one delete for each event, however many barriers there are.
func (b barriers) imply(s shape, events sqlb.SQL) sqlb.SQL {
	keys := names(s.keys)
	cut, swept, until := sqlb.Ident(prefix+"cut"), sqlb.Ident(prefix+"swept"), sqlb.Ident(prefix+"until")
	firsts := func(over sqlb.SQL) sqlb.SQL {
		const first = "min(CASE WHEN $1 THEN $2 END) $3 AS $4"
		return sqlb.List(sqlb.F(first, opIs(Truncate), sequence, over, cut), sqlb.F(first, opIs(sweep, wipe), sequence, over, swept))
	}
	// Going back from the last sequence, a running minimum gives the first barriers after each event.
	points := union(
		sqlb.F("SELECT DISTINCT $1, $2 AS $3 FROM ($4) AS q WHERE NOT $5", sequence, sqlb.String(Upsert), op, events, opIs(seed)),
		b.all)
	wipesFirst := sqlb.F("CASE $1 WHEN $2 THEN 0 WHEN $3 THEN 1 ELSE 2 END", op, sqlb.String(wipe), sqlb.String(Upsert))
	back := sqlb.F("OVER (ORDER BY $1 DESC, $2 ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)", sequence, wipesFirst)
	points = sqlb.Where(sqlb.Select(points, sequence, op, firsts(back)), opIs(Upsert))

	// A seed has outlived the earlier barriers, and comes before the batch's.
	followed := sqlb.Select(events, keys, sequence, op,
		sqlb.F("lead($1) OVER (PARTITION BY $2 ORDER BY $1 NULLS FIRST) AS $3", sequence, keys, next))
	either := func(column sqlb.SQL) sqlb.SQL {
		return sqlb.F("CASE WHEN a.$1 = $2 THEN c.$3 ELSE b.$3 END AS $3", op, sqlb.String(seed), column)
	}
	columns := sqlb.List(lefts(s.keys), sqlb.F("a.$1", next), either(cut), either(swept))
	followed = sqlb.F("SELECT $1 FROM ($2) AS a LEFT JOIN ($3) AS b ON a.$4 = b.$4 CROSS JOIN ($5) AS c",
		columns, followed, points, sequence, sqlb.Select(b.fresh, firsts(sqlb.SQL{})))

	byCut := sqlb.F("$1 IS NULL OR $2 <= $1", swept, cut)
	deletes := sqlb.Select(followed, keys, next, sqlb.F("CASE WHEN $1 THEN $2 ELSE $3 END AS $4", byCut, cut, swept, until),
		sqlb.F("CASE WHEN $1 THEN -1 ELSE 1 END AS $2", byCut, rank))
	deletes = sqlb.Where(deletes, sqlb.F("$1 IS NOT NULL AND ($2 IS NULL OR $1 < $2 OR $1 = $2 AND $3 < 0)", until, next, rank))
	real := sqlb.Where(events, sqlb.F("NOT $1", opIs(hold)))
	return union(
		sqlb.Select(real, keys, names(s.values), names(s.extras), sequence, op, sqlb.F("0 AS $1", rank)),
		sqlb.Select(deletes, keys, nulls(s.values), nulls(s.extras), until, sqlb.String(Delete), rank))
}
