package refresh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/pipeline/cdc"
	"ingest/internal/pipeline/rules"
)

var clock = time.Now

// run is one refresh of a view.
type run struct {
	*View
	ctx     context.Context
	session *lake.Session
	head    *lake.Head

	query   *sqlparse.Query
	rules   *rules.Set
	tables  map[string]*lake.Table
	columns schema.Schema
	untyped rules.Untyped

	volatile bool
	// plan is nil if the view is always recomputed; unplanned says why.
	plan      *plan
	unplanned string
	types     string
	identity  []string
	changes   map[string]*lake.Changes
	pause     pause
	// requarantined is set once the quarantine has changed.
	requarantined bool
}

func (v *View) prepare(ctx context.Context, session *lake.Session, head *lake.Head) (*run, error) {
	r := &run{View: v, ctx: ctx, session: session, head: head, tables: map[string]*lake.Table{}}
	if err := r.load(); err != nil {
		return nil, err
	}
	var err error
	r.untyped.Queries = r.queries()
	if _, r.columns, err = r.untyped.Describe(ctx, session, func() (sqlb.SQL, error) { return r.query.Bind(r.resolver(never)) }); err != nil {
		return nil, r.blame(err)
	}
	r.unplanned = r.whyFull()
	if r.unplanned == "" && len(r.untyped.Times) > 0 {
		r.unplanned = "the column " + r.untyped.Times[0] + " has only ever been NULL, and so has no type yet"
		return r, nil
	}
	if r.unplanned == "" {
		err := r.makePlan()
		if err != nil && !r.mayFallBack(err) {
			return nil, err
		} else if err != nil {
			r.plan, r.unplanned = nil, reasonFor(err)
		}
	}
	if r.plan == nil && v.Demand == Incremental {
		return nil, rules.Error{Field: "refresh", Err: NotIncremental(r.unplanned)}
	}
	return r, nil
}

func (r *run) load() (err error) {
	if r.query, err = r.Parser.Query(r.ctx, r.SQL, r.Dialect); err != nil {
		return r.blame(err)
	}
	for name, input := range r.Inputs {
		if r.tables[name], err = input.Head.Table(r.ctx, input.Role); err != nil {
			return err
		}
	}
	r.rules, err = rules.Parse(r.ctx, r.Parser, r.Dialect, r.Rules, cdc.Spec{})
	return err
}

func (r *run) blame(err error) error {
	for _, named := range r.Named {
		err = sqlparse.Hint(named.Text(), err)
	}
	return rules.InQuery(r.SQL, err)
}

func (r *run) queries() []*sqlparse.Query {
	queries := []*sqlparse.Query{r.query}
	for _, name := range slices.Sorted(maps.Keys(r.Named)) {
		queries = append(queries, r.Named[name])
	}
	return queries
}

// resolver binds tables as they are now, or never: with their columns and no rows.
func (r *run) resolver(when moment) sqlparse.Resolver {
	return func(ref sqlparse.TableRef) (sqlb.SQL, error) {
		table, stored := r.tables[ref.String()]
		switch named := r.Named[ref.String()]; {
		case named != nil:
			return named.Bind(r.resolver(when))
		case !stored || !table.Exists():
			return sqlb.SQL{}, fmt.Errorf("%s has not been built yet", ref)
		case when == never:
			return r.untyped.Table(sqlb.Empty(table.Schema), table.Schema), nil
		}
		rows, err := table.Query(r.ctx, r.session)
		return r.untyped.Table(rows, table.Schema), err
	}
}

// whyFull finds what, beside the shape of the query, calls for a full recompute.
func (r *run) whyFull() (why string) {
	for _, query := range r.queries() {
		r.volatile = r.volatile || query.Volatile() != ""
	}
	if volatile := r.rules.Volatile(); volatile != "" {
		why = cmp.Or(why, "a rule may judge a row otherwise each time: "+volatile)
	}
	r.volatile = r.volatile || why != ""
	for _, expectation := range r.Rules.Expectations {
		if rule, err := r.Parser.Expr(r.ctx, expectation.Expr, r.Dialect); err == nil && len(rule.Tables()) > 0 {
			why = cmp.Or(why, "the rule "+expectation.Name+" reads a table")
		}
	}
	for _, text := range append([]string{r.Rules.Filter}, r.Rules.Columns...) {
		if !sqlparse.MayReadTables(text) {
			continue
		}
		if item, err := r.Parser.Item(r.ctx, text, r.Dialect); err == nil && len(item.Tables()) > 0 {
			why = cmp.Or(why, "its filter or columns read a table")
		}
	}
	if r.Demand == Full {
		return "the stream says refresh: full"
	}
	return why
}

func (r *run) makePlan() error {
	shaped, why := r.query.Shape(func(name string) *sqlparse.Query { return r.Named[name] })
	if shaped == nil {
		return needsFull(why)
	}
	relation := shaped.Root
	p := &plan{query: relation, identities: map[sqlparse.Relation][]int{}}
	p.work = &work{ctx: r.ctx, session: r.session, described: map[sqlb.SQL][]typed{}}
	p.leaves, p.slots = map[string]*leaf{}, map[int]*slot{}
	p.clock.before, p.clock.now = r.remembered(r.head).Clock, clock().UTC().Truncate(time.Microsecond)
	for n, each := range shaped.Slots {
		p.slots[n] = &slot{Slot: each}
		for _, table := range r.tables {
			if each.Query == nil && table.Schema.Has(each.Clock) {
				return needsFull(each.Clock + " is both the clock and a column")
			}
		}
	}
	var types []any
	for _, name := range slices.Sorted(maps.Keys(r.tables)) {
		p.leaves[name] = &leaf{now: r.tables[name]}
		for _, f := range r.tables[name].Schema {
			// A column that only * reads matters only if it reaches the state or the view.
			if slices.ContainsFunc(r.queries(), func(q *sqlparse.Query) bool { return q.Mentions(f.Name) }) {
				types = append(types, name, f.Name, f.Type)
			}
		}
	}
	p.root = p.linear(relation)
	if positions, found := p.identities[relation]; found && len(r.Rules.Columns) == 0 {
		r.identity = make([]string, len(positions))
		for i, position := range positions {
			r.identity[i] = r.columns[position].Name
		}
	}
	for _, st := range p.stages {
		for _, c := range st.columns {
			types = append(types, c.Type, c.native)
		}
	}
	r.plan, r.types = p, digest(types, schema.StructOf(r.columns...))
	if !p.groupable(schema.StructOf(r.columns...)) {
		p.refuse("Spark cannot compare its MAP columns")
	}
	// Once the plan has given the right columns for these types, it need not be asked again.
	if m := r.remembered(r.head); p.err == nil && (m.Types != r.types || m.Definition != r.definition()) {
		same := func(a typed, b schema.Field) bool { return a.Type.Equal(b.Type) }
		if !slices.EqualFunc(p.columnsOf(p.root), r.columns, same) {
			p.refuse("its incremental form would give other column types")
		}
	}
	return p.err
}

// increment follows the inputs' changes through the stages to the view.
func (r *run) increment(result *Result) error {
	p := r.plan
	p.budget = r.budget()
	for name, changes := range r.changes {
		if changes.Empty() {
			continue
		}
		// This version has the rows of the last refresh, in files that a compaction since then has left.
		input, version := r.Inputs[name], changes.Steps[0].Version-1
		p.leaves[name].before = sync.OnceValues(func() (*lake.Table, error) { return input.Head.TableAt(r.ctx, input.Role, version) })
		p.leaves[name].change = p.halves(changes)
	}
	for _, st := range p.stages {
		old := attempt(p.work, func() (*lake.Table, error) { return r.head.Table(r.ctx, st.role) })
		state := attempt(p.work, func() (*lake.Draft, error) { return result.Tx.Table(r.ctx, st.role) })
		if p.err != nil {
			return p.err
		}
		if !state.Schema.Equal(fields(st.columns)) {
			return needsFull("its state is missing")
		}
		p.update(st, state, old)
	}
	if p.rerun {
		if p.err != nil || !p.mayDiffer(p.root) {
			return p.err
		}
		return r.replaceFromPlan(result)
	}
	if change := p.change(p.root); p.err == nil && !change.none() {
		return r.apply(result, change)
	}
	return p.err
}

// halves reads a table's changes as the rows that came and the rows that went.
func (w *work) halves(changes *lake.Changes) Change {
	switch {
	case changes.AppendOnly():
		return Change{Plus: attempt(w, func() (sqlb.SQL, error) { return changes.Inserts(w.ctx, w.session, lake.Read{}) })}
	case changes.Table.Schema.Has(delta.ChangeType) || changes.Table.Schema.Has(delta.CommitVersion):
		w.err = cmp.Or(w.err, error(needsFull("an input has a column named like those of the change data feed")))
	}
	all := attempt(w, func() (sqlb.SQL, error) { return changes.Query(w.ctx, w.session, lake.Read{}) })
	half := func(kind, update string) sqlb.SQL {
		return sqlb.Select(sqlb.Where(all, sqlb.OneOf(delta.ChangeType, kind, update)), sqlb.Idents(changes.Table.Schema.Names()...))
	}
	return Change{half(delta.Insert, delta.UpdatePostimage), half(delta.Delete, delta.UpdatePreimage)}
}

// rebuild computes every stage's state afresh, and the view from them.
func (r *run) rebuild(result *Result) error {
	p := r.plan
	p.err, p.budget = nil, nil
	for _, st := range p.stages {
		if state := attempt(p.work, func() (*lake.Draft, error) { return result.Tx.Table(r.ctx, st.role) }); state != nil {
			p.build(st, state)
		}
	}
	return errors.Join(r.replaceFromPlan(result), r.dropStates(result.Tx, len(p.stages)))
}

func (r *run) replaceFromPlan(result *Result) error {
	rows := r.plan.at(r.plan.root, now)
	if r.plan.err != nil {
		return r.plan.err
	}
	return r.replace(result, rows)
}

// recompute runs the user's own SQL.
func (r *run) recompute(result *Result) error {
	rows, err := r.query.Bind(r.resolver(now))
	if err != nil {
		return err
	}
	if err := r.dropStates(result.Tx, 0); err != nil {
		return err
	}
	return r.replace(result, rows)
}

// dropStates empties all but the first so many state tables.
func (r *run) dropStates(tx *lake.Tx, keep int) error {
	for role, pin := range r.head.Tables {
		if pin.Files > 0 && strings.HasPrefix(string(role), statePrefix) && !slices.Contains(numbered(statePrefix, keep), string(role)) {
			state, err := tx.Table(r.ctx, role)
			if err != nil {
				return err
			}
			state.Clear()
		}
	}
	return nil
}
