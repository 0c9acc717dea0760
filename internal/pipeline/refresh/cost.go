package refresh

import (
	"slices"

	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
)

// With refresh: auto, a large view counts the work of following a change before it does it, and
// gives up once that is more than a recompute. It counts rows, not time, so that it decides alike on any machine.

// The cost of one row, as a multiple of reading it.
const (
	readCost    = 1
	queryCost   = 2  // through a query's filters, joins and sums
	groupCost   = 4  // as a group of an aggregate
	sortCost    = 6  // through a window function, or an aggregate such as median
	writeCost   = 10 // into a file
	rewriteCost = 15 // from one file into another
	compareCost = 25 // with the rows on the other side of a change
)

const errCostly = needsFull("following its changes costs more than a recompute")

// A budget is the work that is left. A nil one has no end.
type budget struct{ left int64 }

// spend is called before the work is done.
func (w *work) spend(rows, cost int64) {
	if w.budget == nil {
		return
	}
	w.budget.left -= rows * cost
	if w.budget.left < 0 && w.err == nil {
		w.err = errCostly
	}
}

// twice builds a query whose rows are used twice, at some cost each time, and pays for that.
func (w *work) twice(cost int64, build func() sqlb.SQL) sqlb.SQL {
	if w.budget == nil {
		return build()
	}
	left := w.budget.left
	query := build()
	w.spend(left-w.budget.left, 2*cost-readCost)
	return query
}

func (r *run) inputRows() (rows int64) {
	for _, table := range r.tables {
		rows += table.Rows()
	}
	return rows
}

// budget estimates a recompute. For small inputs, and where the stream demands increments, it is nil.
func (r *run) budget() *budget {
	p := r.plan
	if r.Demand == Incremental || r.inputRows() < largeInput {
		return nil
	}
	cost := max(p.rowsRead(p.query), r.inputRows()) * queryCost
	for _, st := range p.stages {
		state := attempt(p.work, func() (*lake.Table, error) { return r.head.Table(r.ctx, st.role) })
		switch {
		case state == nil:
		case st.technique == Groups || st.technique == Partitions:
			cost += p.rowsRead(st.query) * sortCost
		case st.technique == Rows:
			cost += state.Rows() * sortCost
		default:
			cost += state.Rows() * groupCost
		}
	}
	if view := attempt(p.work, func() (*lake.Table, error) { return r.head.Table(r.ctx, lake.Target) }); view != nil {
		cost += view.Rows() * writeCost
		if !r.Unread || view.Rows() < largeInput {
			cost += 2 * view.Rows() * compareCost
		}
	}
	return &budget{cost}
}

// rowsRead is how many rows there are in the tables that a relation reads, each time that it does.
func (a algebra) rowsRead(relation sqlparse.Relation) (rows int64) {
	a.anywhere(relation, func(r sqlparse.Relation) bool {
		if table, ok := r.(*sqlparse.Table); ok {
			rows += a.leaves[table.Name].now.Rows()
		}
		return false
	})
	return rows
}

// spendOnAll is for a change that may reach every row of some sources, which then come and go.
func (a algebra) spendOnAll(sources []sqlparse.Source) {
	a.spend(2*a.rowsRead(&sqlparse.Select{From: sources}), compareCost)
}

// isUnrelated reports whether no equality ties the kth source of a SELECT to the others.
func isUnrelated(s *sqlparse.Select, k int) bool {
	equates := func(c sqlparse.Conjunct) bool { return c.Operator == sqlparse.Equals }
	joins := func(source sqlparse.Source) bool {
		return source.Using != nil || slices.ContainsFunc(source.On.Conjuncts(), equates)
	}
	return k > 0 && !slices.ContainsFunc(s.From[k:], joins) && !slices.ContainsFunc(s.Where.Conjuncts(), equates)
}

// pause is how long a view recomputes, without state, after following a small change has cost too much.
// The next change is likely to be of the same kind.
type pause struct {
	// Length is in refreshes, and grows each time that the view pauses again at once. Left counts down.
	Length int `json:"length,omitempty"`
	Left   int `json:"left,omitempty"`
}

func (p pause) again() pause {
	const first, longest = 4, 256
	length := min(max(first, 4*p.Length), longest)
	return pause{length, length}
}

// changedLittle reports whether the inputs' changes are too few to be a backfill, which is unlikely to come again.
func (r *run) changedLittle() bool {
	const share = 50
	var changed int64
	for _, changes := range r.changes {
		changed += changes.Rows()
	}
	return changed < r.inputRows()/share
}
