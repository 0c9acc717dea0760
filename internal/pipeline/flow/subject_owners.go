package flow

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
)

// Bronze's table lake.Owners has a row for each key that a forgotten subject has had: its keyed hash, and its history.
var ownerColumns = schema.Schema{{Name: "key_hash", Type: schema.Of(schema.String)}, {Name: "history", Type: schema.Of(schema.String)}}

// keyHistory says who has had a key.
type keyHistory struct {
	// Order names the sequence that the claims go by.
	Order  string  `json:"order,omitempty"`
	Claims []claim `json:"claims"`
}

// owners follows the keys of forgotten subjects through one bronze table. But for watches and read, it runs on DuckDB.
type owners struct {
	subjectFinder
	keying
	// claims are by the key's hash, and changed has those that are yet to be stored.
	claims, changed map[string][]claim
}

// watched returns the subjects that a record with a key may fail to name.
func (o *owners) watched() []pipeline.Subject {
	isMoot := func(s pipeline.Subject) bool { return len(o.keys) == 0 || holdsPath(o.keyPaths, s.Path) }
	return slices.DeleteFunc(slices.Clone(o.subjects), isMoot)
}

// read takes a subject who was let in again for anyone else.
func (o *owners) read(ctx context.Context, table *lake.Table) error {
	o.claims, o.changed = map[string][]claim{}, map[string][]claim{}
	if table.Rows() == 0 {
		return nil
	}
	rows, err := table.Query(ctx, o.session)
	if err != nil {
		return err
	}
	tokens := slices.Sorted(maps.Values(o.forgotten.Tokens))
	return eachRow(ctx, o.session, sqlb.Select(rows, sqlb.Idents(ownerColumns.Names()...)), func(row engine.Row) error {
		var history keyHistory
		err := json.Unmarshal([]byte(row[1].String), &history)
		for i, c := range history.Claims {
			if _, isForgotten := slices.BinarySearch(tokens, c.Owner); !isForgotten {
				history.Claims[i].Owner = ""
			}
			if history.Order != o.order() {
				history.Claims[i].At, history.Claims[i].Sealed = nil, nil
			}
		}
		if slices.ContainsFunc(history.Claims, claim.isForgotten) {
			o.claims[row[0].String] = history.Claims
		}
		return err
	})
}

// rewind is for a reread. Where records go by arrival, each key is its first owner's again.
func (o *owners) rewind() {
	for hash, claims := range o.claims {
		if len(o.sequence) == 0 && len(claims) > 1 {
			o.claims[hash], o.changed[hash] = claims[:1], claims[:1]
		}
	}
}

// revise gives a key the claims that a function makes of its known ones.
func (o *owners) revise(hash func(string) string, key string, change func(known []claim) []claim) error {
	hashed, secret := hash(key), seal(hash("\x00seal\x00"+key))
	known, err := secret.open(o.claims[hashed])
	if err != nil {
		return err
	}
	claims := change(known)
	if slices.EqualFunc(claims, known, func(a, b claim) bool { return a.Owner == b.Owner && slices.Equal(a.At, b.At) }) {
		return nil
	}
	claims, err = secret.close(claims)
	o.claims[hashed], o.changed[hashed] = claims, claims
	return err
}

func (o *owners) store(ctx context.Context, tx *lake.Tx) error {
	if len(o.changed) == 0 {
		return nil
	}
	table, err := tx.Table(ctx, lake.Owners)
	if err != nil {
		return err
	}
	if _, err := table.Evolve(ctx, o.session, lake.Incoming{Columns: ownerColumns, Exact: true}); err != nil {
		return err
	}
	hashes := slices.Sorted(maps.Keys(o.changed))
	if _, err := table.DeleteWhere(ctx, o.session, sqlb.OneOf(ownerColumns[0].Name, hashes...)); err != nil {
		return err
	}
	rows := sqlb.Each(hashes, func(hash string) sqlb.SQL {
		history, _ := json.Marshal(keyHistory{o.order(), o.changed[hash]})
		return sqlb.F("($1, $2)", sqlb.String(hash), sqlb.String(string(history)))
	})
	clear(o.changed)
	query := sqlb.F("SELECT * FROM (VALUES $1) AS owners($2)", sqlb.List(rows...), sqlb.Idents(ownerColumns.Names()...))
	_, err = table.Append(ctx, o.session, query, ownerColumns, lake.Layout{})
	return err
}

func (o *owners) hasher(s pipeline.Subject) func(key string) string {
	return o.forgotten.Hasher(s.Kind + "\x00" + strings.ToLower(s.Path))
}

// keysIn returns the keys that a forgotten subject has had: in some rows, which isTheirs picks, or before.
func (o *owners) keysIn(ctx context.Context, rows sqlb.SQL, columns schema.Schema, isTheirs sqlb.SQL) (keys []string, err error) {
	if len(o.claims) == 0 {
		rows = sqlb.Where(rows, sqlb.Or(isTheirs))
	}
	var hashers []func(string) string
	for _, subject := range o.watched() {
		hashers = append(hashers, o.hasher(subject))
	}
	query := sqlb.F("SELECT $1, CAST(count(CASE WHEN $2 THEN 1 END) AS VARCHAR) FROM ($3) AS q WHERE $1 IS NOT NULL GROUP BY 1",
		o.key(columns), sqlb.Or(isTheirs), rows)
	err = eachRow(ctx, o.session, query, func(row engine.Row) error {
		if row.Int(1) > 0 || slices.ContainsFunc(hashers, func(hash func(string) string) bool { return o.claims[hash(row[0].String)] != nil }) {
			keys = append(keys, row[0].String)
		}
		return nil
	})
	return keys, err
}

// events returns, by key, some records that Arrival numbers. One that lacks its sequence takes the key from nobody:
// it comes first if it names a subject, and last if it names nobody.
func (o *owners) events(ctx context.Context, s pipeline.Subject, records sqlb.SQL, columns schema.Schema, digest sqlb.SQL,
) (map[string][]keyEvent, error) {
	const last = "\U0010FFFF"
	locators, tokenOf := locatorsOf(columns, s.Path), o.forgotten.Token(s.Kind)
	selected := []sqlb.SQL{o.key(columns), sqlb.Text(arrivalColumn), digest}
	for _, l := range locators {
		selected = append(selected, sqlb.Text(l.expr))
	}
	for _, part := range o.sequence {
		selected = append(selected, sqlb.F("coalesce($1, $2)", o.textOf(columns, part), sqlb.String(last)))
	}
	events := map[string][]keyEvent{}
	query := sqlb.F("SELECT $1 FROM ($2) AS q ORDER BY q.$3", sqlb.List(selected...), records, arrivalColumn)
	return events, eachRow(ctx, o.session, query, func(row engine.Row) error {
		e := keyEvent{row: row.Int(1), digest: row[2].String}
		for i, l := range locators {
			for _, value := range l.values(row[3+i].String) {
				value = SubjectValue(value)
				e.isNamed, e.Owner = e.isNamed || value != "", max(e.Owner, tokenOf(value))
			}
		}
		for _, part := range row[3+len(locators):] {
			e.At = append(e.At, part.String)
		}
		if e.isNamed && slices.Contains(e.At, last) {
			if !e.isForgotten() {
				return nil
			}
			e.At = nil
		}
		events[row[0].String] = append(events[row[0].String], e)
		return nil
	})
}

// recordsOf selects a bronze table's records of some keys, numbered in Arrival.
func (o *owners) recordsOf(ctx context.Context, bronze *lake.Table, keys []string) (sqlb.SQL, error) {
	rows, err := bronze.QueryFiles(ctx, o.session, bronze.Files(), lake.Read{Ordinal: Arrival.Name, First: 1, AnyOrder: true})
	return sqlb.Where(rows, isAmong(o.key(bronze.Schema), keys)), err
}

func isRowOf(events []keyEvent) sqlb.SQL {
	var rows []string
	for _, e := range events {
		rows = append(rows, strconv.FormatInt(e.row, 10))
	}
	return isAmong(sqlb.Text(arrivalColumn), rows)
}

// judgeNew finds, among a batch's records of some keys, the subjects' that name nobody, and their takeovers.
func (o *owners) judgeNew(ctx context.Context, tx *lake.Tx, records sqlb.SQL, columns schema.Schema) (all tenure, err error) {
	bronze, err := tx.Table(ctx, lake.Target)
	if err != nil {
		return all, err
	}
	for _, subject := range o.watched() {
		hash := o.hasher(subject)
		events, err := o.events(ctx, subject, records, columns, sqlb.String(""))
		if err != nil {
			return all, err
		}
		maps.DeleteFunc(events, func(key string, of []keyEvent) bool {
			return o.claims[hash(key)] == nil && !slices.ContainsFunc(of, keyEvent.isForgotten)
		})
		unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(events)), func(key string) bool { return o.claims[hash(key)] != nil })
		earlier, err := o.storedEvents(ctx, subject, bronze.Table, unknown)
		if err != nil {
			return all, err
		}
		expired, err := o.expiredEvents(ctx, tx.Expired, subject, unknown, false)
		if err != nil {
			return all, err
		}
		for key, arrived := range events {
			err := o.revise(hash, key, func(known []claim) []claim {
				t := tenureOf(slices.Concat(eventsOf(known...), expired[key], earlier[key], arrived))
				all.theirs, all.takeovers = slices.Concat(all.theirs, t.theirs, t.inherited), append(all.takeovers, t.takeovers...)
				return t.claims
			})
			if err != nil {
				return all, err
			}
		}
	}
	return all, nil
}

// storedEvents returns bronze's records of some keys, as events that are not judged.
func (o *owners) storedEvents(ctx context.Context, s pipeline.Subject, bronze *lake.Table, keys []string) (map[string][]keyEvent, error) {
	if len(keys) == 0 || bronze.Rows() == 0 {
		return nil, nil
	}
	records, err := o.recordsOf(ctx, bronze, keys)
	if err != nil {
		return nil, err
	}
	events, err := o.events(ctx, s, records, bronze.Schema, sqlb.String(""))
	return withRow(events, 0), err
}

// judgeStored widens the condition for the subjects' records in bronze to those that name nobody, and selects their takeovers.
func (o *owners) judgeStored(ctx context.Context, head *lake.Head, bronze *lake.Table, rows, isTheirs sqlb.SQL,
) (_, takeovers sqlb.SQL, err error) {
	keys, err := o.keysIn(ctx, rows, bronze.Schema, isTheirs)
	if err != nil {
		return isTheirs, takeovers, err
	}
	var picked []sqlb.SQL
	for _, subject := range o.watched() {
		expired, err := o.expiredEvents(ctx, head.Expired, subject, keys, true)
		if err != nil {
			return isTheirs, takeovers, err
		}
		isHeld, taken, err := o.judgeKeys(ctx, bronze, subject, slices.AppendSeq(slices.Clone(keys), maps.Keys(expired)), expired)
		if err != nil {
			return isTheirs, takeovers, err
		}
		if !isHeld.IsZero() {
			isTheirs = sqlb.Or(isTheirs, isHeld)
		}
		if !taken.IsZero() {
			picked = append(picked, taken)
		}
	}
	if len(picked) > 0 {
		takeovers = sqlb.Select(sqlb.UnionAll(picked...), sqlb.F("*"))
	}
	return isTheirs, takeovers, nil
}

// judgeKeys is judgeStored for one of the subject's columns, and some keys.
func (o *owners) judgeKeys(ctx context.Context, bronze *lake.Table, s pipeline.Subject, keys []string, expired map[string][]keyEvent,
) (isHeld, takeovers sqlb.SQL, err error) {
	if len(keys) == 0 {
		return isHeld, takeovers, nil
	}
	records, err := o.recordsOf(ctx, bronze, keys)
	if err == nil {
		records, err = o.session.Stage(ctx, records)
	}
	if err != nil {
		return isHeld, takeovers, err
	}
	digest, hash := sqlb.F("md5($1)", sqlb.Object(bronze.Schema.Names()...)), o.hasher(s)
	events, err := o.events(ctx, s, records, bronze.Schema, digest)
	if err != nil {
		return isHeld, takeovers, err
	}
	var whole, shared, digests []string
	var taken []keyEvent
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		var t tenure
		var isWhole bool
		err := o.revise(hash, key, func(known []claim) []claim {
			t, isWhole = o.settle(known, slices.Concat(expired[key], events[key]))
			return t.claims
		})
		if err != nil {
			return isHeld, takeovers, err
		}
		if isWhole {
			whole = append(whole, key)
		} else if len(t.theirs) > 0 {
			shared, digests = append(shared, key), append(digests, digestsOnlyOf(t.theirs, events[key])...)
		}
		taken = append(taken, t.takeovers...)
	}
	key := o.key(bronze.Schema)
	if isHeld = isAmong(key, whole); len(shared) > 0 {
		isHeld = sqlb.Or(isHeld, isAmong(sqlb.F("CASE WHEN $1 THEN $2 END", isAmong(key, shared), digest), digests))
	}
	if len(taken) > 0 {
		takeovers = sqlb.Where(records, isRowOf(taken))
	}
	return isHeld, takeovers, nil
}

// settle judges all the records that bronze has had of a key. It reports whether nobody but forgotten subjects has had it.
func (o *owners) settle(claims []claim, records []keyEvent) (t tenure, isWhole bool) {
	known := eventsOf(claims...)
	if !slices.ContainsFunc(records, keyEvent.isForgotten) {
		return tenure{claims: claims}, len(known) > 0 && !slices.ContainsFunc(slices.Concat(known, records), keyEvent.isAnothers)
	}
	events := slices.Concat(known, records)
	if len(o.sequence) == 0 && len(known) > 1 { // the first claim and the last
		events = slices.Concat(known[:1], records, known[1:])
	}
	// The claims of others are made again from their records, since some may be the subjects' now.
	events = slices.DeleteFunc(events, func(e keyEvent) bool { return e.row == 0 && e.isAnothers() })
	t = tenureOf(events)
	if len(o.sequence) == 0 { // the delete will arrive last, and must not end the version of a later owner
		t.takeovers = slices.DeleteFunc(t.takeovers, func(taken keyEvent) bool {
			return slices.ContainsFunc(records, func(e keyEvent) bool { return e.row > taken.row && e.isAnothers() })
		})
	}
	return t, !slices.ContainsFunc(events, keyEvent.isAnothers)
}

// digestsOnlyOf leaves out the records that equal one of the others, which has the same values and must stay.
func digestsOnlyOf(some, all []keyEvent) (digests []string) {
	copies := map[string]int{}
	for _, e := range all {
		copies[e.digest]++
	}
	for _, e := range some {
		if copies[e.digest]--; copies[e.digest] == 0 {
			digests = append(digests, e.digest)
		}
	}
	return digests
}
