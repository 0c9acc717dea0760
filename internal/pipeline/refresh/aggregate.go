package refresh

import (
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

// mode is how a stage of groups is kept, and what the SELECT above it does.
type mode uint8

const (
	merging     mode = iota // partials by group, which are finished one by one
	remerging               // partials by finer groups, which are aggregated again
	recomputing             // the aggregates as they are written, computed again for the touched groups
)

// merger rewrites an aggregating SELECT as partials by key, and a SELECT that finishes them.
type merger struct {
	*scope
	mode  mode
	stage *stage
	// unmergeable is set once something turns out not to be mergeable.
	unmergeable bool
}

// merged returns nil if the SELECT cannot be kept in that mode.
func (p *plan) merged(scope *scope, mode mode) *sqlparse.Select {
	s := scope.query
	if p.err != nil || slices.ContainsFunc(s.Columns, func(c sqlparse.Column) bool { return c.Many || c.Generates }) {
		return nil
	}
	st := &stage{technique: Aggregate, keys: scope.groupKeys(), where: scope.key(s.Where)}
	m := &merger{scope: scope, mode: mode, stage: st}
	m.partial(added, sqlb.F("count(*)"), sqlparse.Value{})
	for i := range s.Columns {
		// An entry without an aggregate follows from the keys, so it can be one of them.
		value := scope.entry(i)
		follows := value.HasColumn() || slices.ContainsFunc(value.SQL().Slots(), p.isCorrelated)
		if follows && mode != remerging && !value.HasAggregate() && !value.HasWindow() {
			st.keys = addValue(st.keys, value)
		}
	}
	for _, part := range sqlparse.AllOf(scope.link).Parts {
		if part.Column != nil && !scope.isOuter(part.Column) {
			st.keys = addValue(st.keys, sqlparse.Value{Parts: []sqlparse.Part{part}})
		}
	}
	// The first pass collects the partials. The second knows their types.
	m.finish(nil)
	if m.unmergeable || p.err != nil {
		return nil
	}
	st.query = &sqlparse.Select{From: s.From, Where: st.where, Columns: aliased(st.keys, "__key")}
	for i, partial := range slices.Backward(st.partials) {
		st.query.Columns = slices.Insert(st.query.Columns, 0, column(partial.call, numbered("__value", i+1)[i]))
	}
	for i := range st.keys {
		st.query.GroupBy = sqlb.List(st.query.GroupBy, sqlb.Int(len(st.partials)+i+1))
	}
	p.describeStage(st)
	if p.forgive() || p.err != nil { // such as the sum within an average of timestamps
		return nil
	}
	finished := m.finish(m.outputNames())
	if m.unmergeable || p.err != nil {
		return nil
	}
	if mode == recomputing {
		st.technique, st.partials = Groups, nil
	}
	finished.From = over(p.reader(st, numbered(innerName, len(st.columns))), innerName)
	return finished
}

// finish computes the select list and what follows GROUP BY from the state.
func (m *merger) finish(names []string) *sqlparse.Select {
	s := m.query
	finished := &sqlparse.Select{Partitions: s.Partitions}
	finished.Windows, finished.Qualify = m.finishValue(m.key(s.Windows)), m.finishValue(m.having(s.Qualify))
	for i := range s.Columns {
		value := m.finishValue(m.entry(i))
		if i < len(names) {
			finished.Columns = append(finished.Columns, column(value, names[i]))
		}
	}
	if m.mode != remerging {
		finished.Where = m.finishValue(m.having(s.Having))
		return finished
	}
	keys := s.Keys
	if s.Sets == nil {
		keys = m.groupKeys()
	}
	for _, key := range keys {
		finished.Keys = append(finished.Keys, m.finishValue(m.key(key)))
	}
	finished.Grouped, finished.GroupBy = true, groupBy(finished.Keys, s.Sets)
	hasAggregate := func(c sqlparse.Column) bool { return c.Value.HasAggregate() }
	m.unmergeable = m.unmergeable || finished.GroupBy.IsZero() && !slices.ContainsFunc(s.Columns, hasAggregate)
	finished.Where, finished.Having = mapConjuncts(m.link, m.finishValue), m.finishValue(m.having(s.Having))
	return finished
}

// having expands the aliases in HAVING or QUALIFY, where one hides a column that is not a key.
func (m *merger) having(clause sqlparse.Value) sqlparse.Value {
	all := len(m.query.Columns)
	having := sqlparse.Value{Hidden: clause.Hidden}
	for _, part := range clause.Parts {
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
	if len(value.Parts) == 0 || m.nested && value.Column() != nil && m.isOuter(value.Column()) {
		return value
	}
	if i := m.keyIndex(value); i >= 0 {
		return m.stored(len(m.stage.partials) + i)
	}
	m.unmergeable = m.unmergeable || value.Hidden
	return sqlparse.Text(m.withKeys(value).Render(func(part sqlparse.Part) sqlb.SQL {
		switch {
		case part.Aggregate != nil && m.mode == recomputing:
			return m.partial(added, part.SQL, sqlparse.Value{}).SQL
		case part.Aggregate != nil:
			return sqlb.F("($1)", m.finishCall(*part.Aggregate))
		case part.Column == nil || m.nested && m.isOuter(part.Column):
			m.unmergeable = m.unmergeable || slices.ContainsFunc(part.SQL.Slots(), m.plan.isCorrelated)
			return part.SQL
		}
		i := m.keyIndex(sqlparse.Value{Parts: []sqlparse.Part{part}})
		m.unmergeable = m.unmergeable || i < 0
		return m.stored(len(m.stage.partials) + max(i, 0)).SQL()
	}))
}

// withKeys replaces each key that is a whole argument or bracket within a value.
func (m *merger) withKeys(value sqlparse.Value) (replaced sqlparse.Value) {
	parts := value.Parts
	for i := 0; i < len(parts); i++ {
		k := slices.IndexFunc(m.stage.keys, func(key sqlparse.Value) bool {
			end := i + len(key.Parts)
			return len(key.Parts) > 1 && key.HasColumn() && i > 0 && end < len(parts) && parts[i-1].Edge && parts[end].Edge &&
				key.Same(sqlparse.Value{Parts: parts[i:end]})
		})
		if k < 0 {
			replaced.Parts = append(replaced.Parts, parts[i])
			continue
		}
		replaced.Parts = append(replaced.Parts, sqlparse.Part{SQL: m.stored(len(m.stage.partials) + k).SQL()})
		i += len(m.stage.keys[k].Parts) - 1
	}
	return replaced
}

// stored is a column of the state, as the finishing SELECT names it.
func (m *merger) stored(i int) sqlparse.Value { return sqlparse.Named(numbered(innerName, i+1)[i]) }

// total is a partial for a whole group.
type total struct {
	sqlb.SQL
	Type schema.Type
}

// partial returns the value of a call from the state, adding a column if it is new.
func (m *merger) partial(kind partialKind, call sqlb.SQL, filter sqlparse.Value) total {
	if len(filter.Parts) > 0 {
		call = sqlb.F("$1 FILTER (WHERE $2)", call, filter.SQL())
	}
	value := sqlparse.Text(call)
	i := slices.IndexFunc(m.stage.partials, func(p partial) bool { return p.call.Same(value) })
	if i < 0 {
		i, m.stage.partials = len(m.stage.partials), append(m.stage.partials, partial{kind, value})
	}
	if i >= len(m.stage.columns) {
		return total{SQL: m.stored(i).SQL()}
	}
	c, x := m.stage.columns[i], m.stored(i).SQL()
	switch {
	case m.mode != remerging:
	case kind == least:
		x = sqlb.F("min($1)", x)
	case kind == greatest:
		x = sqlb.F("max($1)", x)
	default:
		x = c.cast(sqlb.F("coalesce(sum($1), 0)", x))
		// A subquery must give the same digits each time, so it may add up only one float.
		unequal := func(c sqlparse.Conjunct) bool { return len(equalColumns(sqlparse.AllOf([]sqlparse.Conjunct{c}))) == 0 }
		m.unmergeable = m.unmergeable || isFloat(c.Type) && slices.ContainsFunc(m.link, unequal)
	}
	return total{x, c.Type}
}

func isFloat(t schema.Type) bool { return t.Kind == schema.Float32 || t.Kind == schema.Float64 }

// countDistinct makes the counted value a key, of groups that are aggregated again.
func (m *merger) countDistinct(call sqlparse.Aggregate) sqlb.SQL {
	value := call.Argument
	if len(call.Filter.Parts) > 0 {
		value = sqlparse.Text(sqlb.F("CASE WHEN $1 THEN $2 END", call.Filter.SQL(), value.SQL()))
	}
	m.stage.keys = addValue(m.stage.keys, value)
	return sqlb.F("count(DISTINCT $1)", m.finishValue(value).SQL())
}

func (m *merger) finishCall(call sqlparse.Aggregate) sqlb.SQL {
	x := call.Argument.SQL()
	of := func(kind partialKind, aggregate sqlb.SQL) sqlb.SQL {
		return m.partial(kind, aggregate, call.Filter).SQL
	}
	count := func() sqlb.SQL { return of(added, sqlb.F("count($1)", x)) }
	// Once every value is deleted, a sum is 0 in the state but must be NULL.
	unlessEmpty := func(value sqlb.SQL) sqlb.SQL { return sqlb.F("CASE WHEN $1 > 0 THEN $2 END", count(), value) }
	if call.Simple && call.Distinct && call.Function == "count" && m.mode == remerging {
		return m.countDistinct(call)
	}
	if !call.Simple || call.Distinct {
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
		return unlessEmpty(sum.SQL)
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
func (m *merger) average(sum total, count sqlb.SQL) sqlb.SQL {
	const widestScale = 18
	total, spark := sum.SQL, m.plan.session.Dialect() == sqlb.Spark
	if sum.Type.Kind == schema.Decimal && (spark || sum.Type.Scale > widestScale) || !sum.Type.IsNumber() && sum.Type.Kind != schema.Null {
		m.unmergeable = true
	} else if sum.Type.Scale > 0 {
		unit := sqlb.Int(int64(math.Pow10(sum.Type.Scale)))
		total, count = sqlb.F("CAST($1 * $2 AS HUGEINT)", total, unit), sqlb.F("CAST($1 AS HUGEINT) * $2", count, unit)
	}
	return sqlb.F("CAST($1 AS DOUBLE) / CAST($2 AS DOUBLE)", total, count)
}
