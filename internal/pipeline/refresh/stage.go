package refresh

import (
	"slices"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
)

// build computes a stage's state from all rows.
func (p *plan) build(st *stage, state *lake.Draft) {
	state.Clear()
	state.Schema = fields(st.columns)
	rows := rename(p.at(st.query, now), st.names())
	if len(st.keys) > 0 && hasBounds(st.columns[len(st.columns)-len(st.keys)].Type) && p.isLarge(st.query) {
		rows = sqlb.F("$1 ORDER BY $2", rows, sqlb.Ident(st.keyNames()[0])) // so that keys near each other share a file
	}
	p.append(state, rows, lake.Layout{})
	p.leaves[string(st.role)] = &leaf{now: state.Table}
}

// update brings a stage's state up to date, and records its change for what reads it.
func (p *plan) update(st *stage, state *lake.Draft, old *lake.Table) {
	p.leaves[string(st.role)] = &leaf{now: state.Table, before: func() (*lake.Table, error) { return old, nil }}
	switch st.technique {
	case Top:
		p.updateTop(st, state)
	case Rows:
		p.updateRows(st, state)
	case Whole:
		if p.mayDiffer(st.query) {
			p.swap(st, state, p.at(st.query, now))
		}
	default:
		p.updateKeys(st, state)
	}
}

// wrote reports whether any state has changed.
func (p *plan) wrote() bool {
	return slices.ContainsFunc(p.stages, func(st *stage) bool { return !p.leaves[string(st.role)].change.none() })
}

// swap replaces a state's rows, if they differ.
func (p *plan) swap(st *stage, state *lake.Draft, rows sqlb.SQL) {
	files, rows := state.Files(), p.stage(asStored(rows, state.Schema))
	change := p.net(Change{rows, p.read(state.Table, files, lake.Read{})}, state.Schema).Change
	if !change.none() {
		p.append(state, rows, lake.Layout{})
		state.Remove(files...)
	}
	p.leaves[string(st.role)].change = change
}

// updateRows keeps the rows of a linear SELECT.
func (p *plan) updateRows(st *stage, state *lake.Draft) {
	change := p.change(st.query)
	if change.none() {
		return
	}
	effect := attempt(p.work, func() (Effect, error) {
		return changeRows(p.ctx, p.session, state, change, shape{unread: true, budget: p.budget})
	})
	if effect != (Effect{}) {
		p.leaves[string(st.role)].change = change.each(func(rows sqlb.SQL) sqlb.SQL { return asStored(rows, state.Schema) })
	}
}

// updateKeys replaces the rows of the touched keys.
func (p *plan) updateKeys(st *stage, state *lake.Draft) {
	result, touched := p.leaves[string(st.role)], p.touched(st)
	if touched.IsZero() {
		return
	}
	switch count := p.count(touched); {
	case count == 0:
		return
	case st.technique == Groups && 5*count > 4*state.Rows() && p.isLarge(st.query): // picking out their rows would spare too little
		p.swap(st, state, p.at(st.query, now))
		return
	}
	// Keys are compared as the state stores them.
	keys := sqlb.Select(touched, sqlb.Idents(st.keyNames()...))
	if len(st.keys) == 0 {
		keys = touched
	} else {
		keys = asStored(keys, fields(st.columns[len(st.columns)-len(st.keys):]))
	}
	files := p.holding(state.Table, keys, st.keyNames(), false)
	p.spend(lake.RowsIn(files), rewriteCost)
	stored := p.read(state.Table, files, lake.Read{})
	result.change.Minus = sqlb.Matching(stored, keys, st.keyNames())
	if st.technique == Partitions && p.budget != nil {
		p.spend(p.count(result.change.Minus), sortCost+2*compareCost)
	}
	var fresh sqlb.SQL
	if st.partials != nil {
		fresh = p.merge(st, touched, result.change.Minus)
	} else {
		fresh = p.stage(p.recompute(st, touched))
	}
	result.change.Plus = asStored(fresh, state.Schema)
	p.append(state, union(sqlb.Lacking(stored, keys, st.keyNames()), result.change.Plus), lake.Layout{})
	state.Remove(files...)
}

const removed = "removed"

// touched stages the keys of the changed rows. For merging, it has their partials too, and a
// column that says whether these are of removed rows.
func (p *plan) touched(st *stage) sqlb.SQL {
	if st.partials == nil {
		change := p.selectChange(&sqlparse.Select{From: st.query.From, Where: st.where, Columns: aliased(st.keys, "__key")}, st.query)
		if change.none() {
			return sqlb.SQL{}
		}
		return p.stage(sqlb.F("SELECT DISTINCT * FROM ($1) AS touched($2)", union(change.Plus, change.Minus), sqlb.Idents(st.keyNames()...)))
	}
	change := p.change(st.query).each(func(rows sqlb.SQL) sqlb.SQL { return rename(rows, st.names()) })
	if change.none() {
		return sqlb.SQL{}
	}
	st.shrinks = !change.Minus.IsZero()
	parts := union(flagged(change.Plus, sqlb.F("FALSE")), flagged(change.Minus, sqlb.F("TRUE")))
	return p.stage(sqlb.Where(parts, sqlb.F("$1 > 0", sqlb.Ident(st.columns[0].Name))))
}

func flagged(rows, value sqlb.SQL) sqlb.SQL {
	return sqlb.Extend(rows, sqlb.As(value, removed))
}

// recompute runs a stage's query for some keys.
func (p *plan) recompute(st *stage, keys sqlb.SQL) sqlb.SQL {
	query, names := *st.query, st.keyNames()
	if len(names) == 0 {
		return rename(p.at(&query, now), st.names())
	}
	var filters []filter
	for i, key := range st.keys {
		if f, ok := keyFilter(key, filter{values: sqlb.Select(keys, sqlb.Ident(names[i])), nulls: true}); ok {
			filters = append(filters, f)
		}
	}
	// Unlike IN on the keys, the hash finds NULLs. It lets through whole groups, perhaps a few too many.
	hashes := sqlb.Select(keys, sqlb.Hash(sqlb.Each(names, sqlb.Ident)...))
	wanted := sqlb.F("$1 IN ($2)", sqlb.Hash(sqlb.Each(st.keys, sqlparse.Value.SQL)...), hashes)
	query.Where = sqlparse.Text(sqlb.And(query.Where.SQL(), wanted))
	return sqlb.Matching(rename(p.render(&query, now, filters), st.names()), keys, names)
}

// merge adds the partials of the changed rows to the stored ones. Where that cannot be exact, it
// computes the group again: a minimum that was removed, and a float sum, which would drift.
func (p *plan) merge(st *stage, touched, stored sqlb.SQL) sqlb.SQL {
	native := sqlb.Each(st.columns, func(c typed) sqlb.SQL { return sqlb.As(c.read().SQL(), c.Name) })
	all := union(touched, flagged(sqlb.Select(stored, native...), sqlb.F("FALSE")))
	var columns, conditions []sqlb.SQL
	for i, partial := range st.partials {
		merged, inexact := partial.merge(st.columns[i])
		columns, conditions = append(columns, sqlb.As(merged, st.columns[i].Name)), append(conditions, inexact)
	}
	keys := sqlb.Idents(st.keyNames()...)
	query := sqlb.Select(all, sqlb.List(columns...), keys, sqlb.F("coalesce($1, FALSE) AS inexact", sqlb.Or(conditions...)))
	if len(st.keys) > 0 { // without GROUP BY there is a row even for no input
		query = sqlb.Where(sqlb.F("$1 GROUP BY $2", query, keys), sqlb.F("$1 > 0", sqlb.Ident(st.columns[0].Name)))
	}
	merged := p.stage(query)
	sure := sqlb.Select(sqlb.Where(merged, sqlb.F("NOT inexact")), sqlb.Idents(st.names()...))
	inexact := sqlb.Where(merged, sqlb.F("inexact"))
	if !st.shrinks || !slices.ContainsFunc(conditions, func(inexact sqlb.SQL) bool { return !inexact.IsZero() }) || p.count(inexact) == 0 {
		return sure
	}
	return union(sure, p.stage(p.recompute(st, inexact)))
}

// merge returns the aggregate that combines parts, and the condition, if any, under which it may be wrong.
func (pt partial) merge(c typed) (merged, inexact sqlb.SQL) {
	x := sqlb.Ident(c.Name)
	kept, gone := sqlb.F("CASE WHEN NOT removed THEN $1 END", x), sqlb.F("CASE WHEN removed THEN $1 END", x)
	switch {
	case pt.kind == least:
		return sqlb.F("min($1)", kept), sqlb.F("min($1) <= min($2)", gone, kept)
	case pt.kind == greatest:
		return sqlb.F("max($1)", kept), sqlb.F("max($1) >= max($2)", gone, kept)
	case isFloat(c.Type):
		return c.cast(sqlb.F("sum($1)", kept)), sqlb.F("count($1) > 0", gone)
	}
	return c.cast(sqlb.F("sum(CASE WHEN removed THEN -$1 ELSE $1 END)", x)), sqlb.SQL{}
}
