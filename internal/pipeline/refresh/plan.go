package refresh

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
)

// The techniques. A view that needs several reports them joined by "+", from the inside out.
const (
	Noop       = "noop"
	Full       = "full"
	Rows       = "rows"
	Join       = "join"
	Aggregate  = "aggregate"
	Groups     = "groups"
	Partitions = "partitions"
)

var descriptions = map[string]string{
	Noop:       "no input has changed",
	Full:       "the whole query runs",
	Rows:       "only the changed rows go through the query",
	Join:       "only the changed rows are joined",
	Aggregate:  "partial aggregates of the changed rows are merged into stored ones",
	Groups:     "only the touched groups are computed again",
	Partitions: "only the touched partitions are computed again",
}

// Describe says in words what a technique does.
func Describe(technique string) string {
	parts := strings.Split(technique, "+")
	for i, part := range parts {
		parts[i] = descriptions[part]
	}
	return strings.Join(parts, "; then ")
}

// needsFull is an error that is a reason to recompute in full.
type needsFull string

func (o needsFull) Error() string { return string(o) }

// A plan cuts a query at each aggregate, window and DISTINCT. Each cut is a stage, which stores
// its result as a state table. What lies between the cuts is linear, so its change follows from
// the change of its leaves.
type plan struct {
	algebra
	stages     []*stage // each after those that it reads
	root       sqlparse.Relation
	techniques []string
	// identities has, for a SELECT that gives all its GROUP BY keys, their positions.
	identities map[sqlparse.Relation][]int
}

// A stage keeps one SELECT's result, by key.
type stage struct {
	role lake.Role
	// query gives the state: columns of its own, and last the keys.
	query   *sqlparse.Select
	columns []typed
	// keys and where mean the same outside the query: they refer to none of its aliases.
	keys  []sqlparse.Value
	where sqlparse.Value
	// partials describes the columns before the keys, if they can be merged.
	partials []partial
	// shrinks is set once rows are found to have been removed.
	shrinks bool
}

func (st *stage) names() []string    { return fields(st.columns).Names() }
func (st *stage) keyNames() []string { return st.names()[len(st.columns)-len(st.keys):] }

const statePrefix = "state"

func (p *plan) refuse(format string, args ...any) sqlparse.Relation {
	if p.err == nil {
		p.err = needsFull(fmt.Sprintf(format, args...))
	}
	return &sqlparse.Fixed{}
}

func (p *plan) uses(technique string) {
	if !slices.Contains(p.techniques, technique) {
		p.techniques = append(p.techniques, technique)
	}
}

func (p *plan) technique() string {
	if len(p.techniques) == 0 {
		return Rows
	}
	return strings.Join(p.techniques, "+")
}

// linear returns a relation with the same rows, in which states stand for what is not linear.
func (p *plan) linear(relation sqlparse.Relation) sqlparse.Relation {
	switch r := relation.(type) {
	case *sqlparse.Union:
		return &sqlparse.Union{Left: p.linear(r.Left), Right: p.linear(r.Right), ByName: r.ByName}
	case *sqlparse.Distinct:
		return p.distinct(p.linear(r.Of))
	case *sqlparse.Select:
		return p.linearSelect(r)
	}
	return relation
}

func (p *plan) linearSelect(original *sqlparse.Select) sqlparse.Relation {
	s, tables, ordered := *original, 0, false
	s.From = slices.Clone(s.From)
	for i, source := range s.From {
		if anywhere(source.Relation, func(r sqlparse.Relation) bool { _, ok := r.(*sqlparse.Table); return ok }) {
			tables++
		}
		ordered = ordered || anywhere(source.Relation, isOrdered)
		s.From[i].Relation = p.linear(source.Relation)
	}
	if tables > 1 {
		p.uses(Join)
	}
	if p.err != nil || !s.Grouped && len(s.Partitions) == 0 && len(s.DistinctOn) == 0 {
		return &s
	}
	scope := &scope{plan: p, query: &s}
	if len(s.Partitions) == 0 && len(s.DistinctOn) == 0 {
		if positions, found := scope.identity(); found {
			p.identities[original] = positions
		}
		if merged := p.merged(scope); merged != nil {
			return merged
		}
	}
	if ordered {
		return p.refuse("an aggregate or a window function may depend on the ORDER BY of a subquery; order within the function")
	}
	return p.recomputed(scope)
}

func isOrdered(relation sqlparse.Relation) bool {
	s, ok := relation.(*sqlparse.Select)
	return ok && !s.OrderBy.IsZero() && len(s.DistinctOn) == 0
}

// distinct counts each row: it is there while its count is not 0.
func (p *plan) distinct(of sqlparse.Relation) sqlparse.Relation {
	s := &sqlparse.Select{Grouped: true, From: []sqlparse.Source{{Relation: of, Alias: sqlb.F("AS repeated")}}}
	for _, c := range p.describe(p.at(of, never)) {
		s.Keys = append(s.Keys, sqlparse.Named(c.Name))
		s.Columns = append(s.Columns, sqlparse.Column{SQL: sqlb.Ident(c.Name), Value: sqlparse.Named(c.Name)})
	}
	s.GroupBy = sqlb.List(sqlb.Each(s.Keys, sqlparse.Value.SQL)...)
	if merged := p.merged(&scope{plan: p, query: s}); merged != nil {
		return merged
	}
	return p.refuse("the columns of its DISTINCT cannot be counted")
}

// recomputed makes a stage that runs the SELECT again for the keys that a change touches.
func (p *plan) recomputed(scope *scope) sqlparse.Relation {
	s, technique := scope.query, Groups
	var keys []sqlparse.Value
	switch {
	case len(s.DistinctOn) > 0 && (s.Grouped || len(s.Partitions) > 0):
		return p.refuse("it has DISTINCT ON together with an aggregate or a window function")
	case len(s.DistinctOn) > 0:
		for _, key := range s.DistinctOn {
			keys = append(keys, scope.aliasFirst(key))
		}
	case len(s.Partitions) > 0:
		technique, keys = Partitions, scope.commonPartition()
		if len(keys) == 0 {
			return p.refuse("its window functions have no PARTITION BY column in common, so one row can change all")
		}
	default:
		keys = scope.groupKeys()
		if len(keys) == 0 {
			return p.refuse("it has no GROUP BY columns, and an aggregate that cannot be merged from parts")
		}
	}
	outputs := p.describe(statement(s, p.from(s, never, nil)))
	query := *s
	query.Columns = slices.Concat(s.Columns, aliased(keys, "__key"))
	st := &stage{query: &query, keys: keys, where: scope.expand(s.Where, len(s.Columns))}
	table := p.add(st, technique)
	if p.err != nil {
		return table
	}
	reader := &sqlparse.Select{From: []sqlparse.Source{{Relation: table, Alias: sqlb.F("AS state")}}}
	for i, output := range outputs {
		reader.Columns = append(reader.Columns, column(st.columns[i].read(), output.Name))
	}
	return reader
}

func column(value sqlparse.Value, name string) sqlparse.Column {
	return sqlparse.Column{SQL: sqlb.As(value.SQL(), name), Value: value, Alias: name}
}

func aliased(values []sqlparse.Value, prefix string) []sqlparse.Column {
	columns := make([]sqlparse.Column, len(values))
	for i, name := range numbered(prefix, len(values)) {
		columns[i] = column(values[i], name)
	}
	return columns
}

// describeStage names and types the state's columns.
func (p *plan) describeStage(st *stage) {
	st.columns = p.describe(statement(st.query, p.from(st.query, never, nil)))
	if p.err != nil {
		return
	}
	names := slices.Concat(numbered("value", len(st.columns)-len(st.keys)), numbered("key", len(st.keys)))
	for i, c := range st.columns {
		st.columns[i].Name = names[i]
		// The lake has no nanoseconds, and stores an interval as text, in which 1 day is not 24 hours.
		isKey := i >= len(names)-len(st.keys)
		if strings.Contains(c.native, "_NS") || isKey && strings.Contains(c.native, "INTERVAL") || !p.groupable(c.Type) {
			p.refuse("its state would need a column of the type %s", cmp.Or(c.native, c.Type.String()))
		}
	}
}

// add makes a stage part of the plan, and returns its state.
func (p *plan) add(st *stage, technique string) *sqlparse.Table {
	if st.columns == nil {
		p.describeStage(st)
	}
	st.role = lake.Role(statePrefix + strconv.Itoa(len(p.stages)))
	p.stages = append(p.stages, st)
	p.leaves[string(st.role)] = &leaf{now: &lake.Table{Schema: fields(st.columns)}}
	p.uses(technique)
	return &sqlparse.Table{Name: string(st.role)}
}
