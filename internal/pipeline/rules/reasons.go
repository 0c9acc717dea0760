package rules

import (
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/pipeline/cdc"
)

// reason is one way in which a row can fall short.
type reason struct {
	name, action string
	applies      sqlb.SQL
	message      sqlb.SQL
}

// sound is the condition that the traps which matter caught nothing. It is zero if none matters.
func (p *plan) sound(matters func(trap) bool) sqlb.SQL {
	var erred []sqlb.SQL
	for n, t := range p.traps {
		if matters(t) {
			erred = append(erred, sqlb.Ident(trapped(n)))
		}
	}
	if len(erred) == 0 {
		return sqlb.SQL{}
	}
	return sqlb.F("NOT $1", sqlb.Or(erred...))
}

// kindColumns returns the columns that tell a delete or a truncate.
func (j *judge) kindColumns() (columns []string) {
	for _, e := range []*expression{j.set.deletes, j.set.truncates} {
		if e != nil {
			columns = append(columns, j.conditions[e.field].reads...)
		}
	}
	return columns
}

// spoils tells the traps after which some columns, or what kind of event a row is, are unknown.
func (p *plan) spoils(columns ...string) func(trap) bool {
	needed := p.behind(slices.Concat(columns, p.kindColumns())...)
	return func(t trap) bool {
		if t.column == "" {
			return !slices.ContainsFunc(p.set.rules, func(r rule) bool { return r.field == t.field })
		}
		return slices.ContainsFunc(needed, func(o output) bool { return o.name == t.column })
	}
}

// soundFor is the condition that all that a rule reads could be computed. What could not is unknown, not NULL.
func (p *plan) soundFor(r rule) sqlb.SQL {
	spoils := p.spoils(p.conditions[r.field].reads...)
	return p.sound(func(t trap) bool { return t.field == r.field || spoils(t) })
}

func opIs(op string) sqlb.SQL { return sqlb.F("$1 = $2", sqlb.Ident(cdc.Op), sqlb.String(op)) }

// reasons lists the rules in declared order, then the built-in reasons.
func (p *plan) reasons() []reason {
	var reasons []reason
	for n, r := range p.set.rules {
		failed := sqlb.And(p.soundFor(r), sqlb.F("$1 = FALSE", sqlb.Ident(passed(n))))
		reasons = append(reasons, reason{r.name, r.action, failed, sqlb.String(r.name + ": " + r.text)})
	}
	// A truncate needs no key, and only upserts are de-duplicated.
	var keyed, upsert sqlb.SQL
	if p.set.merge.IsCDC() {
		keyed, upsert = sqlb.F("NOT $1", opIs(cdc.Truncate)), opIs(cdc.Upsert)
	}
	keys := slices.Concat(p.nullChecks(p.set.merge.Keys, keyed), p.nullChecks(p.set.merge.DedupeKeys, upsert))
	return slices.Concat(reasons, anyOf(ExpressionError, p.errorChecks(keyed, upsert)), anyOf(NullKey, keys),
		anyOf(NullSequence, p.nullChecks(p.sequence(), sqlb.SQL{})))
}

// errorChecks holds an error only against a row that needs the value. A delete's other columns often hold fillers.
func (p *plan) errorChecks(keyed, upsert sqlb.SQL) []reason {
	inSequence, inKey := p.spoils(p.sequence()...), p.spoils(p.set.merge.Keys...)
	checks := make([]reason, len(p.traps))
	for n, t := range p.traps {
		among := upsert
		if inSequence(t) {
			among = sqlb.SQL{}
		} else if inKey(t) {
			among = keyed
		}
		message := sqlb.String(t.label + ": " + t.text + " cannot be computed for this row")
		checks[n] = reason{applies: sqlb.And(among, sqlb.Ident(trapped(n))), message: message}
	}
	return checks
}

// sequence returns the columns that order events; none means arrival order.
func (j *judge) sequence() []string {
	merge := j.set.merge
	if len(merge.SequenceBy) > 0 || !merge.IsCDC() || !j.scope().Has(schema.ChangeSequence) {
		return merge.SequenceBy
	}
	return []string{schema.ChangeSequence}
}

func (p *plan) nullChecks(columns []string, among sqlb.SQL) []reason {
	checks := make([]reason, len(columns))
	for i, name := range columns {
		isNull := sqlb.And(among, p.sound(p.spoils(name)), sqlb.F("$1 IS NULL", sqlb.Ident(name)))
		checks[i] = reason{applies: isNull, message: sqlb.String(name + " is NULL")}
	}
	return checks
}

func anyOf(name string, checks []reason) []reason {
	if len(checks) == 0 {
		return nil
	}
	applies := sqlb.Or(sqlb.Each(checks, func(r reason) sqlb.SQL { return r.applies })...)
	return []reason{{name, Quarantine, applies, messagesOf(checks)}}
}

func messagesOf(reasons []reason) sqlb.SQL {
	return sqlb.F("concat_ws('; ', $1)", sqlb.List(sqlb.Each(reasons, func(r reason) sqlb.SQL { return when(r.applies, r.message) })...))
}

func (p *plan) fate(live sqlb.SQL) sqlb.SQL {
	var cases []sqlb.SQL
	is := func(condition sqlb.SQL, fate int) {
		cases = append(cases, sqlb.F("WHEN $1 THEN $2", condition, sqlb.Int(fate)))
	}
	if !live.IsZero() {
		// A row on which the filter itself failed is not filtered but quarantined.
		var filterFailed []sqlb.SQL
		if len(p.traps) > 0 && p.traps[0].field == p.set.filter.field {
			filterFailed = append(filterFailed, sqlb.Ident(trapped(0)))
		}
		is(sqlb.F("NOT $1", sqlb.Or(append(filterFailed, live)...)), fateFiltered)
	}
	reasons := p.reasons()
	for i, action := range []string{Fail, Quarantine, Drop} {
		for _, r := range reasons {
			if r.action == action {
				is(r.applies, fateFailed+i)
			}
		}
	}
	if len(cases) == 0 {
		return sqlb.Int(fatePassed)
	}
	return sqlb.F("CASE $1 ELSE $2 END", sqlb.Join(" ", cases...), sqlb.Int(fatePassed))
}
