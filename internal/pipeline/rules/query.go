package rules

import (
	"slices"
	"strconv"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/pipeline/cdc"
)

// fate is the helper column that says what becomes of a judged row.
const fate = "__ingest_fate"

// The values of fate, strongest first.
const (
	fateFiltered = iota
	fateFailed
	fateQuarantined
	fateDropped
	fatePassed
)

// plan is the judged rows as one query. No step has a WHERE: an engine may reorder conditions, and
// would then evaluate an expression on a row that the filter had ruled out. CASE keeps the order.
type plan struct {
	*judge
	// careful traps each row's errors, which is slower.
	careful bool
	query   sqlb.SQL
	// traps are the expressions whose errors are trapped; the nth sets the column trapped(n).
	traps []trap
	// checks pairs each step's input with its expressions, to find the one that an engine refuses.
	checks []check
	// marks are the columns that filter added.
	marks []string
}

type trap struct {
	expression
	// column is the output that the expression computes, if it is one of `columns`.
	column string
}

type check struct {
	over    sqlb.SQL
	columns schema.Schema
	from    expression
	value   sqlb.SQL
}

func trapped(n int) string { return "__ingest_error" + strconv.Itoa(n) }

// passed is TRUE or FALSE for a row that the nth rule checked, else NULL.
func passed(n int) string { return "__ingest_passed" + strconv.Itoa(n) }

func when(condition, value sqlb.SQL) sqlb.SQL {
	if condition.IsZero() {
		return value
	}
	return sqlb.F("CASE WHEN $1 THEN $2 END", condition, value)
}

func (j *judge) plan(careful bool) *plan {
	p := &plan{judge: j, careful: careful, query: j.in.Rows}
	live, placed := p.filter()
	p.project(live, placed)
	checked := p.classify(live, placed)
	var results []sqlb.SQL
	for n, r := range j.set.rules {
		value, flags := p.condition(r.expression, checked, p.scope())
		results = append(append(results, sqlb.As(when(checked, value), passed(n))), flags...)
	}
	p.add(results...)
	p.add(sqlb.As(p.fate(p.withRemovals(live)), fate))
	return p
}

func (p *plan) add(columns ...sqlb.SQL) {
	if len(columns) > 0 {
		p.query = p.over(p.query, sqlb.F("*"), sqlb.List(columns...))
	}
}

// guard returns a value that is NULL where it cannot be computed, and the column that says where.
func (p *plan) guard(from trap, value, live sqlb.SQL) (sqlb.SQL, []sqlb.SQL) {
	if !p.careful || !from.CanTry() {
		return value, nil
	}
	p.traps = append(p.traps, from)
	failed := sqlb.F("coalesce($1, FALSE)", when(live, sqlb.Fails(value)))
	return sqlb.Try(value), []sqlb.SQL{sqlb.As(failed, trapped(len(p.traps)-1))}
}

// condition returns an expression that is TRUE or FALSE, never NULL.
func (p *plan) condition(from expression, live sqlb.SQL, scope schema.Schema) (sqlb.SQL, []sqlb.SQL) {
	value := p.conditions[from.field].value
	p.checks = append(p.checks, check{p.query, scope, from, value})
	value, flags := p.guard(trap{expression: from}, value, live)
	return sqlb.F("coalesce($1, FALSE)", value), flags
}

func (j *judge) hasChangeOps() bool {
	return j.set.merge.IsCDC() && j.in.Columns.Meta().Has(schema.ChangeOp)
}

// meta returns the columns that ingest added and `columns` did not replace.
func (j *judge) meta() schema.Schema {
	return j.in.Columns.Meta().Where(func(f schema.Field) bool { return !j.columns.Has(f.Name) })
}

// scope is what rules, keys and CDC see.
func (j *judge) scope() schema.Schema { return slices.Concat(j.columns, j.meta()) }

func (p *plan) project(live, placed sqlb.SQL) {
	placing := p.placing()
	compute := func(o output) []sqlb.SQL {
		if slices.ContainsFunc(placing, func(needed output) bool { return needed.name == o.name }) {
			return p.compute(o, placed)
		}
		return p.compute(o, live)
	}
	outputs := p.inSteps(p.outputs, func(o output) { p.add(compute(o)...) })
	columns := sqlb.Each(p.marks, sqlb.Ident)
	for n := range p.traps {
		columns = append(columns, sqlb.Ident(trapped(n)))
	}
	for _, o := range outputs {
		columns = append(columns, compute(o)...)
	}
	for i, f := range p.in.Columns {
		columns = append(columns, sqlb.As(sqlb.Ident(f.Name), original(i)))
	}
	p.query = p.over(p.query, append(columns, sqlb.Idents(slices.Concat(p.meta(), p.in.Carry).Names()...))...)
}

// compute returns an output's entry in a select list, after the one that traps its errors.
func (p *plan) compute(o output, live sqlb.SQL) []sqlb.SQL {
	switch {
	case o.several:
		return []sqlb.SQL{o.value}
	case o.input != nil:
		return []sqlb.SQL{sqlb.As(o.value, o.name)}
	}
	value, flags := p.guard(trap{o.from, o.name}, o.value, live)
	return append(flags, sqlb.As(when(live, value), o.name))
}

// asArrived returns an input column, which `columns` may have hidden.
func (j *judge) asArrived(name string) sqlb.SQL {
	return sqlb.Ident(original(j.in.Columns.Index(name)))
}

// classify adds cdc.Op, and returns the condition for a row that expectations check.
func (p *plan) classify(live, placed sqlb.SQL) sqlb.SQL {
	if !p.set.merge.IsCDC() {
		return live
	}
	var cases, flags []sqlb.SQL
	for _, kind := range []struct {
		condition    *expression
		op, sourceOp string
	}{{p.set.truncates, cdc.Truncate, schema.OpTruncate}, {p.set.deletes, cdc.Delete, schema.OpDelete}} {
		var conditions []sqlb.SQL
		if p.hasChangeOps() {
			conditions = append(conditions, sqlb.F("$1 = $2", p.asArrived(schema.ChangeOp), sqlb.String(kind.sourceOp)))
		}
		if kind.condition != nil {
			value, more := p.condition(*kind.condition, placed, p.scope())
			conditions, flags = append(conditions, when(placed, value)), append(flags, more...)
		}
		cases = append(cases, sqlb.F("WHEN $1 THEN $2", sqlb.Or(conditions...), sqlb.String(kind.op)))
	}
	p.add(append(flags, sqlb.As(sqlb.F("CASE $1 ELSE $2 END", sqlb.Join(" ", cases...), sqlb.String(cdc.Upsert)), cdc.Op))...)
	return sqlb.And(live, opIs(cdc.Upsert))
}
