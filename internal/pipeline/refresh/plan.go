package refresh

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/fault"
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
	Subquery   = "subquery"
	Clock      = "clock"
	Top        = "top"
	Whole      = "whole"
)

var descriptions = map[string]string{
	Noop:       "no input has changed",
	Full:       "the whole query runs",
	Rows:       "only the changed rows go through the query",
	Join:       "only the changed rows are joined",
	Aggregate:  "partial aggregates of the changed rows are merged into stored ones",
	Groups:     "only the touched groups are computed again",
	Partitions: "only the touched partitions are computed again",
	Subquery:   "a subquery's result is kept, and the rows that its change may reach are computed again",
	Clock:      "only the rows that enter or leave as time passes are followed",
	Top:        "new rows are merged into the first ones, which are sought again if one of them goes",
	Whole:      "a step over all rows runs again in full, on a stored result",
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
	stages []*stage // each after those that it reads
	// query is the view as it was written, and root what it has become. With rerun, that is not linear, and runs again whole.
	query, root sqlparse.Relation
	rerun       bool
	techniques  []string
	// identities has, for a SELECT that gives all its GROUP BY keys, their positions.
	identities map[sqlparse.Relation][]int
}

// A stage keeps one SELECT's result, by key.
type stage struct {
	role      lake.Role
	technique string
	// query gives the state: columns of its own, and last the keys.
	query   *sqlparse.Select
	text    sqlb.SQL // of the query, by name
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

// forgive clears an error in the SQL that was last described, and reports whether there was one.
func (p *plan) forgive() bool {
	_, refused := errors.AsType[needsFull](p.err)
	if p.err == nil || refused || p.ctx.Err() != nil || fault.IsTransient(p.err) {
		return false
	}
	p.err = nil
	return true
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

// digest changes whenever a state table would mean something else. It is "" if there is none.
func (p *plan) digest() string {
	if len(p.stages) == 0 {
		return ""
	}
	var stages []string
	for _, st := range p.stages {
		stages = append(stages, st.technique, st.text.In(sqlb.DuckDB))
	}
	return digest(stages)
}

// linear returns a relation with the same rows, in which states stand for what is not linear.
func (p *plan) linear(relation sqlparse.Relation) sqlparse.Relation {
	switch r := relation.(type) {
	case *sqlparse.Union:
		return &sqlparse.Union{Left: p.linear(r.Left), Right: p.linear(r.Right), ByName: r.ByName}
	case *sqlparse.Distinct:
		return p.distinct(p.linear(r.Of))
	case *sqlparse.Comparison:
		return p.compared(r)
	case *sqlparse.Select:
		return p.linearSelect(r)
	case *sqlparse.Fixed:
		if p.reads(r) {
			return p.refuse("it has a subquery within VALUES")
		}
	}
	return relation
}

// describeStage names and types the state's columns.
func (p *plan) describeStage(st *stage) {
	st.columns = p.columnsOf(st.query)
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

// reader makes a stage part of the plan, and returns the first columns of its state, under these names.
func (p *plan) reader(st *stage, names []string) sqlparse.Relation {
	if st.columns == nil {
		p.describeStage(st)
	}
	unfiltered := *st.query
	unfiltered.Where = sqlparse.Value{}
	if st.technique != Whole && slices.ContainsFunc(slotsOf(&unfiltered), func(n int) bool { return p.isClock(n) && p.slots[n].Test == nil }) {
		p.refuse("it uses the clock within an aggregate, or above a window function")
	}
	if p.err != nil {
		return &sqlparse.Fixed{}
	}
	// Two uses of one WITH query must agree in their ties and last digits, so they share a state.
	st.text = p.at(st.query, byName)
	if i := slices.IndexFunc(p.stages, func(other *stage) bool { return other.text == st.text && other.technique == st.technique }); i >= 0 {
		st.role = p.stages[i].role
	} else {
		st.role = lake.Role(statePrefix + strconv.Itoa(len(p.stages)))
		p.stages = append(p.stages, st)
		p.leaves[string(st.role)] = &leaf{now: &lake.Table{Schema: fields(st.columns)}}
	}
	p.uses(st.technique)
	reader := &sqlparse.Select{From: over(&sqlparse.Table{Name: string(st.role)}, "state")}
	for i, name := range names {
		reader.Columns = append(reader.Columns, column(st.columns[i].read(), name))
	}
	return reader
}
