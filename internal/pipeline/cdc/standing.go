package cdc

import (
	"context"
	"fmt"
	"slices"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
)

// Missing is the Ending of a key that a later snapshot lacks.
const Missing = "missing"

// Standing is what a table made of a row that once reached it. The zero value is a row of which it has no trace.
type Standing struct {
	// IsStored is set if the table, or for CDC its event store, has the row.
	IsStored bool
	// IsDuplicate is set if it has another row in this one's place.
	IsDuplicate bool
	// Op and Sequence are those of a stored event.
	Op, Sequence string
	// Ending is the Op of the event that took this one's place, or Missing, and EndedAt its sequence.
	Ending, EndedAt string
	// Other is the Arrival of the row that this one duplicates or gave way to, or 0 if that is not among those given.
	Other int64
	// OtherRow is then the stored row that it duplicates, as JSON, in a table without CDC.
	OtherRow string
}

// Inquiry is rows that may have been in a flow's batches, with all others of their keys. Their Arrival only orders them.
type Inquiry struct {
	Batch
	// Doubted selects, as Rows does, those that would not pass today. It may be zero.
	Doubted sqlb.SQL
	// Volatile are the columns that would get another value each time.
	Volatile []string
	// Redefined, if not zero, is the condition for stored rows that another `columns` may have made of these. For CDC it is TRUE.
	Redefined sqlb.SQL
}

// sighting is a row as the table would store it, or as it does.
type sighting struct {
	arrival int64
	// dedupeKey is empty if a part of it is NULL.
	dedupeKey string
	values    engine.Row
	// The rest is for a stored row. owner is the Arrival of the row that it was made from.
	isRedefined                bool
	key, sequence, op, content string
	owner                      int64
}

// Standings finds some rows in a table, by their Arrival. It changes nothing, and runs on DuckDB.
func Standings(ctx context.Context, s *lake.Session, head *lake.Head, of Inquiry) (map[int64]Standing, error) {
	role := lake.Target
	if of.IsCDC() {
		role = Events
	}
	table, err := head.Table(ctx, role)
	if err != nil || table.Rows() == 0 {
		return nil, err
	}
	q := &inquiry{retraction: &retraction{run: &run{Batch: of.Batch, s: s, store: &lake.Draft{Table: table}}}}
	q.of.Volatile, q.doubted, q.redefined = of.Volatile, of.Doubted, of.Redefined
	rows, stored, err := q.sight(ctx)
	if err != nil {
		return nil, err
	}
	q.pair(rows, stored)
	standings, firsts := map[int64]Standing{}, map[string]*sighting{}
	for _, row := range slices.Backward(stored) {
		if row.op != hold && row.op != Leave {
			firsts[row.dedupeKey] = row
		}
		if row.owner != 0 {
			standings[row.owner] = Standing{IsStored: true, Op: row.op, Sequence: row.sequence}
		}
	}
	for _, row := range rows {
		if first := firsts[row.dedupeKey]; first != nil && row.dedupeKey != "" && !standings[row.arrival].IsStored {
			standing := Standing{IsDuplicate: true, Other: first.owner}
			if first.op == "" {
				standing.OtherRow = first.content
			}
			standings[row.arrival] = standing
		}
	}
	if of.IsCDC() {
		err = q.addEndings(ctx, stored, standings)
	}
	return standings, err
}

// inquiry finds rows as a retraction does.
type inquiry struct {
	*retraction
	doubted, redefined sqlb.SQL
	compared           schema.Schema
}

func tuple(columns schema.Schema) sqlb.SQL { return sqlb.Object(columns.Names()...) }

// sight reads the rows, those that pass first, and the stored ones that may be theirs or their rivals'.
func (q *inquiry) sight(ctx context.Context) (rows, stored []*sighting, err error) {
	b, store := q.Batch, q.store
	all, dedupeKeys := slices.Concat(store.Schema, store.Hidden), b.DedupeKeys
	asStored := func(rows sqlb.SQL) sqlb.SQL {
		columns := slices.Concat(b.scope(), byArrival)
		if b.Meta.Has(schema.IngestedAt) {
			rows, columns = sqlb.Extend(rows, sqlb.As(sqlb.Ident(schema.IngestedAt), Trace[1].Name)), append(columns, Trace[1])
		}
		return sqlb.Conform(rows, columns, slices.Concat(all, byArrival))
	}
	kept, err := store.QueryFiles(ctx, q.s, store.Files(), lake.Read{Hidden: true, AnyOrder: true})
	if err != nil {
		return nil, nil, err
	}
	facts := sqlb.F("0, $1, NULL, NULL, NULL, $2", sqlb.Or(q.redefined), tuple(store.Schema))
	q.compared = all.Where(func(f schema.Field) bool {
		return (b.Columns.Has(f.Name) || among(dedupeKeys, f.Name)) && !among(q.of.Volatile, f.Name)
	})
	sought := q.compared
	if b.Meta.Has(schema.IngestedAt) && store.Hidden.Has(Trace[1].Name) { // it tells a row from an equal one of another stream
		undated, err := engine.Count(ctx, q.s, sqlb.Where(kept, sqlb.F("$1 IS NULL", sqlb.Ident(Trace[1].Name))))
		if err != nil {
			return nil, nil, err
		} else if undated == 0 {
			q.compared = append(slices.Clone(sought), Trace[1])
		}
	}
	if b.IsCDC() {
		q.order, q.shape = b.ownOrder(), newShape(b.Spec, store.Schema)
		if q.compared, err = q.comparedColumns(ctx); err != nil {
			return nil, nil, err
		}
		sought, dedupeKeys, asStored = q.shape.keys, mapped(dedupeKeys, q.storedName), q.inStore
		content := slices.Concat(q.shape.stored, q.shape.extras, pick(all, []string{Op}))
		facts = sqlb.List(arrival, sqlb.Or(q.redefined), tuple(sought), q.shape.wholeSequence(), op, tuple(content))
	}
	keys, dedupeKey := all.Where(func(f schema.Field) bool { return among(dedupeKeys, f.Name) }), sqlb.String("")
	if len(keys) > 0 {
		dedupeKey = sqlb.F("CASE WHEN $1 THEN $2 END", allKnown(keys), tuple(keys))
	}
	values := sqlb.List(dedupeKey, sqlb.List(sqlb.Each(sqlb.Each(q.compared.Names(), sqlb.Ident), sqlb.Text)...))
	var given []sqlb.SQL
	for _, part := range []sqlb.SQL{union(b.Rows, b.Left), q.doubted} {
		if part.IsZero() {
			continue
		}
		given = append(given, asStored(part))
		found, err := q.read(ctx, given[len(given)-1], values, arrival)
		if err != nil {
			return nil, nil, err
		}
		rows = append(rows, found...)
	}
	var near []sqlb.SQL
	for _, columns := range []schema.Schema{sought, keys} {
		if hash := sqlb.Hash(names(columns)); len(columns) > 0 {
			near = append(near, sqlb.F("$1 IN ($2)", hash, sqlb.Select(union(slices.Clone(given)...), hash)))
		}
	}
	if !b.IsCDC() {
		near = append(near, q.redefined)
	}
	stored, err = q.read(ctx, sqlb.Where(kept, sqlb.Or(near...)), values, facts)
	return rows, stored, err
}

// read gives sightings in order. facts are the first of their members after values.
func (q *inquiry) read(ctx context.Context, rows, values, facts sqlb.SQL) (found []*sighting, err error) {
	n := 1 + len(q.compared)
	all, err := q.s.Rows(ctx, sqlb.Select(sqlb.F("$1 ORDER BY $2", sqlb.Select(rows, values, facts), sqlb.Int(n+1)), asText))
	for _, row := range all {
		row = append(row, make(engine.Row, 5)...)
		found = append(found, &sighting{
			dedupeKey: row[0].String, values: row[1:n], arrival: row.Int(n), isRedefined: row[n+1].String == "true",
			key: row[n+2].String, sequence: row[n+3].String, op: row[n+4].String, content: row[n+5].String,
		})
	}
	return found, err
}

var asText = sqlb.F("CAST(COLUMNS(*) AS VARCHAR)")

// pair gives each stored row to the first row that equals it. One that is left over, and that
// another `columns` may have made, goes to a row with which it agrees in all that is only passed on.
func (q *inquiry) pair(rows, stored []*sighting) {
	text := func(row *sighting) string { return fmt.Sprintf("%#v", row.values) }
	equals := map[string][]*sighting{}
	for _, row := range stored {
		equals[text(row)] = append(equals[text(row)], row)
	}
	var unpaired []*sighting
	for _, row := range rows {
		if free := equals[text(row)]; len(free) > 0 {
			free[0].owner, equals[text(row)] = row.arrival, free[1:]
		} else {
			unpaired = append(unpaired, row)
		}
	}
	for _, kept := range stored {
		if kept.owner != 0 || !kept.isRedefined {
			continue
		}
		if i := slices.IndexFunc(unpaired, func(row *sighting) bool { return q.agree(row, kept) }); i >= 0 {
			kept.owner = unpaired[i].arrival
			unpaired = slices.Delete(unpaired, i, i+1)
		}
	}
}

func (q *inquiry) agree(row, kept *sighting) bool {
	b := q.Batch
	for i, f := range q.compared {
		_, isComputed := b.Origins[f.Name]
		if kept.values[i].Valid && kept.values[i] != row.values[i] && (!isComputed || among(b.Keys, f.Name)) {
			return false
		}
	}
	return true
}

// moment is a step in a key's life: an event that won its sequence, or the delete that a barrier implies.
type moment struct {
	key, sequence string
	rank, arrival int64
}

// moments lists those of the rows' keys in order, as the deriver sees them.
func (q *inquiry) moments(ctx context.Context) (found []moment, err error) {
	d := deriver{shape: q.shape, s: q.s, result: &q.result, ofSnapshots: q.store.Schema.Has(SnapshotID)}
	bars, err := q.readAllBarriers(ctx)
	if err != nil {
		return nil, err
	}
	events, err := q.readEvents(ctx, q.store.Files(), false)
	if err != nil {
		return nil, err
	}
	winners, err := d.breakTies(ctx, within(events, q.inStore(union(q.Rows, q.Left, q.doubted)), d.keys))
	if err != nil {
		return nil, err
	}
	steps := sqlb.F("SELECT a.*, b.$1 FROM ($2) AS a LEFT JOIN ($3) AS b ON $4 AND a.$5 = b.$5 AND a.$6 = 0",
		arrival, bars.imply(d.shape, winners), winners, matching(d.keys), sequence, rank)
	rows, err := q.s.Rows(ctx, sqlb.F("$1 ORDER BY $2",
		sqlb.Select(steps, tuple(d.keys), sqlb.Text(sequence), rank, arrival), sqlb.List(names(d.keys), sequence, rank)))
	for _, row := range rows {
		found = append(found, moment{row[0].String, row[1].String, row.Int(2), row.Int(3)})
	}
	return found, err
}

// addEndings says what took the place of each stored event.
func (q *inquiry) addEndings(ctx context.Context, stored []*sighting, standings map[int64]Standing) error {
	moments, err := q.moments(ctx)
	if err != nil {
		return err
	}
	places, events := map[[2]string]int{}, map[int64]*sighting{}
	for i, m := range moments {
		if m.rank == 0 {
			places[[2]string{m.key, m.sequence}] = i
		}
	}
	for _, event := range stored {
		if event.op != hold && (event.owner != 0 || events[event.arrival] == nil) { // a snapshot's deletes share a row's Arrival
			events[event.arrival] = event
		}
	}
	for _, event := range stored {
		i, isPlaced := places[[2]string{event.key, event.sequence}]
		if event.owner == 0 || !isPlaced {
			continue
		}
		standing, isWinner := standings[event.owner], moments[i].arrival == event.arrival
		if isWinner {
			i++
		}
		if i == len(moments) || moments[i].key != event.key {
			continue
		}
		standing.Ending, standing.EndedAt = Missing, moments[i].sequence
		if other := events[moments[i].arrival]; moments[i].rank < 0 {
			standing.Ending = Truncate
		} else if other != nil && other.key == event.key {
			standing.Ending, standing.Other, standing.IsDuplicate = other.op, other.owner, !isWinner && other.content == event.content
		}
		standings[event.owner] = standing
	}
	return nil
}
