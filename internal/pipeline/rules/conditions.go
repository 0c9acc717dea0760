package rules

import (
	"context"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// expandColumns makes an expression name the columns that it means by COLUMNS(…) or by its table's name.
// Like *, these leave out the columns that ingest added.
func (j *judge) expandColumns(ctx context.Context, e *sqlparse.Expr, among schema.Schema) ([]*sqlparse.Expr, error) {
	if !among.Has(j.in.Name) && !slices.ContainsFunc(j.outputs, func(o output) bool { return strings.EqualFold(o.name, j.in.Name) }) {
		e = e.WithRow(j.in.Name, among.Data().Names())
	}
	return e.Expand(func(pattern sqlb.SQL) ([]string, error) { return j.namesOf(ctx, pattern, among) })
}

// namesOf returns the columns that an entry of a select list gives.
func (j *judge) namesOf(ctx context.Context, entry sqlb.SQL, among schema.Schema) ([]string, error) {
	columns, err := j.session.Describe(ctx, j.over(sqlb.Empty(among.Data()), entry))
	return columns.Names(), err
}

// condition is an expression as SQL, and the columns that it reads.
type condition struct {
	value sqlb.SQL
	reads []string
}

// bindConditions gives the filter, the conditions of CDC and the rules as SQL.
func (j *judge) bindConditions(ctx context.Context) (err error) {
	j.conditions = map[string]condition{}
	bind := func(e *expression, among schema.Schema, unknown unknownIf) {
		if e != nil && err == nil {
			j.conditions[e.field], err = j.bindCondition(ctx, *e, among, unknown)
		}
	}
	// A value that the event left out, and that could not be read back, is not held against it.
	var inputLeftOut, outputLeftOut unknownIf
	if j.mayLeaveOut() {
		inputLeftOut = func(t sqlparse.Test) sqlb.SQL {
			return sqlb.ContainsAnyName(sqlb.Ident(schema.ChangeUnchanged), t.Reads)
		}
		outputLeftOut = func(t sqlparse.Test) sqlb.SQL { return j.leavesOut(t.Reads) }
	}
	bind(j.set.filter, j.in.Columns, inputLeftOut)
	bind(j.set.deletes, j.scope(), nil)
	bind(j.set.truncates, j.scope(), nil)
	for _, r := range j.set.rules {
		bind(&r.expression, j.scope(), outputLeftOut)
	}
	if err != nil {
		return err
	}
	return j.bindEventFilter(ctx)
}

// unknownIf gives the condition under which a test cannot be judged on a row, and counts in its favour.
type unknownIf func(sqlparse.Test) sqlb.SQL

// bindCondition takes COLUMNS(…) as WHERE does: the condition must hold for each. unknown may be nil.
func (j *judge) bindCondition(ctx context.Context, e expression, among schema.Schema, unknown unknownIf) (condition, error) {
	each, err := j.expandColumns(ctx, e.Expr, among)
	if err != nil {
		return condition{}, e.blame(err)
	}
	var all []sqlb.SQL
	var reads []string
	for _, one := range each {
		value, err := one.Bind(j.in.Resolve)
		if unknown != nil {
			value, err = one.BindInDoubt(j.in.Resolve, unknown)
		}
		if err != nil {
			return condition{}, e.blame(err)
		}
		all, reads = append(all, sqlb.Cast(value, schema.Of(schema.Bool))), append(reads, one.Columns()...)
	}
	return condition{sqlb.And(all...), reads}, nil
}

// mayLeaveOut reports whether an event may lack a value that has not changed, which CDC then keeps.
func (j *judge) mayLeaveOut() bool {
	f, ok := j.in.Columns.Find(schema.ChangeUnchanged)
	return ok && f.Meta && f.Type.Equal(schema.ListOf(schema.Of(schema.String))) && j.set.merge.IsCDC()
}

// leavesOut is the condition for an event that lacks what one of some output columns is made from.
func (j *judge) leavesOut(columns []string) sqlb.SQL {
	var inputs []string
	for _, name := range columns {
		inputs = append(inputs, j.inputsBehind(name)...)
	}
	return sqlb.ContainsAnyName(j.asArrived(schema.ChangeUnchanged), inputs)
}
