package refresh

import (
	"errors"
	"math"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// A partial is an aggregate whose value for all rows follows from its values for parts of them.
type partial struct {
	kind partialKind
	call sqlparse.Value
}

type partialKind uint8

const (
	added partialKind = iota // count and sum
	least
	greatest
)

// merger rewrites an aggregating SELECT as partials by key, and a SELECT that finishes them.
type merger struct {
	*scope
	stage *stage
	// unmergeable is set once something turns out not to be mergeable.
	unmergeable bool
}

// merged returns nil if the SELECT cannot be kept as partial aggregates.
func (p *plan) merged(scope *scope) sqlparse.Relation {
	s := scope.query
	if p.err != nil || slices.ContainsFunc(s.Columns, func(c sqlparse.Column) bool { return c.Many || c.Generates }) {
		return nil
	}
	m := &merger{scope: scope, stage: &stage{keys: scope.groupKeys(), where: scope.expand(s.Where, len(s.Columns))}}
	m.partial(added, sqlb.F("count(*)"), sqlparse.Value{})
	values := make([]sqlparse.Value, len(s.Columns))
	for i := range values {
		// An entry without an aggregate follows from the keys, so it can be one of them.
		values[i] = scope.entry(i)
		if !values[i].HasAggregate() && values[i].HasColumn() {
			m.stage.keys = addValue(m.stage.keys, values[i])
		}
	}
	// The first pass collects the partials. The second knows their types.
	m.finish(values, nil)
	if m.unmergeable || p.err != nil {
		return nil
	}
	st := m.stage
	st.query = &sqlparse.Select{From: s.From, Where: st.where, Columns: aliased(st.keys, "__key")}
	for i, partial := range slices.Backward(st.partials) {
		st.query.Columns = slices.Insert(st.query.Columns, 0, column(partial.call, numbered("__value", i+1)[i]))
	}
	for i := range st.keys {
		st.query.GroupBy = sqlb.List(st.query.GroupBy, sqlb.Int(len(st.partials)+i+1))
	}
	p.describeStage(st)
	if p.err != nil {
		if _, final := errors.AsType[needsFull](p.err); !final && p.ctx.Err() == nil {
			p.err = nil // such as the sum within an average of timestamps
		}
		return nil
	}
	finished := m.finish(values, m.outputNames())
	if m.unmergeable || p.err != nil {
		return nil
	}
	finished.From = []sqlparse.Source{{Relation: p.add(st, Aggregate), Alias: sqlb.F("AS state")}}
	return finished
}

func (m *merger) outputNames() []string {
	names := make([]string, len(m.query.Columns))
	for i, c := range m.query.Columns {
		names[i] = c.Name()
		if names[i] == "" {
			return fields(m.plan.describe(statement(m.query, m.plan.from(m.query, never, nil)))).Names()
		}
	}
	return names
}

// finish computes the select list and HAVING from the state.
func (m *merger) finish(values []sqlparse.Value, names []string) *sqlparse.Select {
	finished := &sqlparse.Select{}
	for i, value := range values {
		value = m.finishValue(value)
		if i < len(names) {
			finished.Columns = append(finished.Columns, column(value, names[i]))
		}
	}
	if len(m.query.Having.Parts) > 0 {
		finished.Where = m.finishValue(m.having())
	}
	return finished
}

// having expands the aliases in HAVING, where one hides a column that is not a key.
func (m *merger) having() sqlparse.Value {
	all := len(m.query.Columns)
	having := sqlparse.Value{Hidden: m.query.Having.Hidden}
	for _, part := range m.query.Having.Parts {
		single := sqlparse.Value{Parts: []sqlparse.Part{part}}
		switch i := m.alias(part.Column, all); {
		case i < 0 || len(part.Column) > 1:
			having.Parts = append(having.Parts, m.expand(single, all).Parts...)
		case m.keyIndex(single) >= 0 && m.keyIndex(single) != m.keyIndex(m.entry(i)):
			m.unmergeable = true
		default:
			having = splice(having, m.entry(i))
		}
	}
	return having
}

func (m *merger) keyIndex(value sqlparse.Value) int {
	if i := slices.IndexFunc(m.stage.keys, value.Same); i >= 0 || value.Column() == nil {
		return i
	}
	name := value.Column()
	return slices.IndexFunc(m.stage.keys, func(key sqlparse.Value) bool { // o.city and city
		other := key.Column()
		return min(len(other), len(name)) == 1 && strings.EqualFold(other[len(other)-1], name[len(name)-1])
	})
}

func (m *merger) finishValue(value sqlparse.Value) sqlparse.Value {
	if i := m.keyIndex(value); i >= 0 {
		return m.stored(len(m.stage.partials) + i).read()
	}
	m.unmergeable = m.unmergeable || value.Hidden
	return sqlparse.Text(value.Render(func(part sqlparse.Part) sqlb.SQL {
		switch {
		case part.Aggregate != nil:
			return sqlb.F("($1)", m.finishCall(*part.Aggregate))
		case part.Column == nil:
			return part.SQL
		}
		i := m.keyIndex(sqlparse.Value{Parts: []sqlparse.Part{part}})
		m.unmergeable = m.unmergeable || i < 0
		return m.stored(len(m.stage.partials) + i).read().SQL()
	}))
}

func (m *merger) stored(i int) typed {
	if i < len(m.stage.columns) {
		return m.stage.columns[i]
	}
	return typed{}
}

// partial returns the state's column for a call, adding one if it is new.
func (m *merger) partial(kind partialKind, call sqlb.SQL, filter sqlparse.Value) typed {
	if len(filter.Parts) > 0 {
		call = sqlb.F("$1 FILTER (WHERE $2)", call, filter.SQL())
	}
	value := sqlparse.Text(call)
	i := slices.IndexFunc(m.stage.partials, func(p partial) bool { return p.call.Same(value) })
	if i < 0 {
		i, m.stage.partials = len(m.stage.partials), append(m.stage.partials, partial{kind, value})
	}
	return m.stored(i)
}

func (m *merger) finishCall(call sqlparse.Aggregate) sqlb.SQL {
	x := call.Argument.SQL()
	of := func(kind partialKind, aggregate sqlb.SQL) sqlb.SQL {
		return m.partial(kind, aggregate, call.Filter).read().SQL()
	}
	count := func() sqlb.SQL { return of(added, sqlb.F("count($1)", x)) }
	// Once every value is deleted, a sum is 0 in the state but must be NULL.
	unlessEmpty := func(value sqlb.SQL) sqlb.SQL { return sqlb.F("CASE WHEN $1 > 0 THEN $2 END", count(), value) }
	if !call.Simple {
		call.Function = ""
	}
	switch call.Function {
	case "count_star":
		return of(added, sqlb.F("count(*)"))
	case "count":
		if x.IsZero() {
			return of(added, sqlb.F("count(*)"))
		}
		return count()
	case "count_if", "countif":
		if m.plan.session.Dialect() == sqlb.Spark {
			return of(added, sqlb.F("count_if($1)", x))
		}
		return unlessEmpty(of(added, sqlb.F("count_if($1)", x)))
	case "sum":
		sum := m.partial(added, sqlb.F("sum($1)", x), call.Filter)
		m.unmergeable = m.unmergeable || !sum.Type.IsNumber() && sum.Type.Kind != schema.Null
		return unlessEmpty(sum.read().SQL())
	case "avg", "mean":
		return unlessEmpty(m.average(m.partial(added, sqlb.F("sum($1)", x), call.Filter), count()))
	case "min":
		return of(least, sqlb.F("min($1)", x))
	case "max":
		return of(greatest, sqlb.F("max($1)", x))
	case "bool_and":
		return of(least, sqlb.F("bool_and($1)", x))
	case "bool_or":
		return of(greatest, sqlb.F("bool_or($1)", x))
	}
	m.unmergeable = true
	return sqlb.F("NULL")
}

// average divides as the engine does, with one rounding, so that the last digit is the same.
func (m *merger) average(sum typed, count sqlb.SQL) sqlb.SQL {
	const widestScale = 18
	total, spark := sum.read().SQL(), m.plan.session.Dialect() == sqlb.Spark
	if sum.Type.Kind == schema.Decimal && (spark || sum.Type.Scale > widestScale) || !sum.Type.IsNumber() && sum.Type.Kind != schema.Null {
		m.unmergeable = true
	} else if sum.Type.Scale > 0 {
		unit := sqlb.Int(int64(math.Pow10(sum.Type.Scale)))
		total, count = sqlb.F("CAST($1 * $2 AS HUGEINT)", total, unit), sqlb.F("CAST($1 AS HUGEINT) * $2", count, unit)
	}
	return sqlb.F("CAST($1 AS DOUBLE) / CAST($2 AS DOUBLE)", total, count)
}
