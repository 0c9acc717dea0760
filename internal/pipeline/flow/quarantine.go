package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// Choice picks rows of a quarantine. The zero value picks all.
type Choice struct {
	// Rule is a name in _failed_rules.
	Rule string
	// Where is a SQL condition over the quarantine's columns.
	Where string
	// IDs are values of Arrival.
	IDs []int64
	// Through, if set, leaves out the rows whose Arrival is later.
	Through int64
}

// ErrNoQuarantine marks a name that means no quarantine.
var ErrNoQuarantine = errors.New("no stream or table with a quarantine has this name")

// Quarantined finds the flows whose rejected rows a name means: a stream's, or all that feed a table.
func Quarantined(g *pipeline.Graph, name string) ([]*pipeline.Flow, error) {
	canReject := func(f *pipeline.Flow) bool { return f.Node.Quarantine != "" }
	flows := slices.DeleteFunc(g.FlowsOf(name), func(f *pipeline.Flow) bool { return !canReject(f) })
	// A stream's gold views have quarantines too, but its name means that of its silver table.
	if refines := slices.DeleteFunc(slices.Clone(flows), func(f *pipeline.Flow) bool { return f.Refine == nil }); len(refines) > 0 {
		return refines, nil
	}
	if len(flows) > 0 {
		return flows, nil
	}
	for _, written := range []string{name, lake.Quarantine + "." + name} {
		if table, ok := g.Find(written); ok && table.Node.Quarantine != "" {
			return table.Node.Flows, nil
		}
	}
	var names []string
	for _, f := range g.Flows(canReject) {
		names = append(names, f.Name)
	}
	return nil, cmp.Or(g.WhyInvalid(name), fmt.Errorf("%w: %q%s", ErrNoQuarantine, name, fault.DidYouMean(name, slices.Compact(names))))
}

// DoubtOfRule says that a choice's rule is none of some flows', or is empty. Rows may still have failed one that is gone.
func (c Choice) DoubtOfRule(flows []*pipeline.Flow) string {
	var known []string
	for _, f := range flows {
		for _, rule := range f.Rules().Expectations {
			known = append(known, rule.Name)
		}
	}
	known = append(known, rules.BuiltInReasons...)
	if c.Rule == "" || slices.Contains(known, c.Rule) {
		return ""
	}
	return fmt.Sprintf("%s has no rule %q%s", flows[0].Node, c.Rule, fault.DidYouMean(c.Rule, known))
}

// condition returns the SQL that picks a flow's chosen rows.
func (c Choice) condition(ctx context.Context, env *Env, s *lake.Session, flows []*pipeline.Flow) (sqlb.SQL, error) {
	var conditions []sqlb.SQL
	if flows[0].Refine != nil && len(flows) < len(flows[0].Node.Flows) {
		head, err := env.Head(ctx, flows[0].Node)
		if err != nil {
			return sqlb.SQL{}, err
		}
		conditions = append(conditions, sqlb.Or(sqlb.Each(flows, func(f *pipeline.Flow) sqlb.SQL { return isFrom(head.Origins, f) })...))
	}
	if c.Rule != "" {
		conditions = append(conditions, rules.Broke(c.Rule))
	}
	if len(c.IDs) > 0 {
		conditions = append(conditions, sqlb.F("$1 IN ($2)", sqlb.Ident(Arrival.Name), sqlb.List(sqlb.Each(c.IDs, sqlb.Int)...)))
	}
	if c.Through > 0 {
		conditions = append(conditions, sqlb.F("$1 <= $2", sqlb.Ident(Arrival.Name), sqlb.Int(c.Through)))
	}
	if c.Where != "" {
		expr, err := env.Parser.Expr(ctx, c.Where, s.Dialect())
		if err != nil {
			return sqlb.SQL{}, err
		}
		if expr.Volatile() != "" && !expr.CanTry() {
			return sqlb.SQL{}, fmt.Errorf("the condition must pick the same rows each time, but %s", expr.Volatile())
		}
		where, err := expr.Bind(env.Resolver(ctx, s))
		if err != nil {
			return sqlb.SQL{}, err
		}
		conditions = append(conditions, where)
	}
	return sqlb.And(conditions...), nil
}

// RejectedRows returns the chosen rows of some flows of one node, with the quarantine's columns and
// then Arrival, which is NULL where rows cannot be replayed. The error is Waiting if there is no quarantine yet.
func RejectedRows(ctx context.Context, env *Env, s *lake.Session, flows []*pipeline.Flow, choice Choice) (sqlb.SQL, schema.Schema, error) {
	of, _ := flows[0].Node.Rejected()
	table, err := env.Table(ctx, of)
	if err != nil {
		return sqlb.SQL{}, nil, err
	}
	rows, err := table.QueryFiles(ctx, s, table.Files(), lake.Read{Hidden: true})
	if err != nil {
		return sqlb.SQL{}, nil, err
	}
	columns := table.Schema
	if of.Role == lake.Malformed {
		rows, columns = WithMalformedReason(rows, columns)
	}
	if !table.Hidden.Has(Arrival.Name) {
		rows = sqlb.Extend(rows, sqlb.As(sqlb.Null(Arrival.Type), Arrival.Name))
	}
	condition, err := choice.condition(ctx, env, s, flows)
	selected := sqlb.Idents(append(columns.Names(), Arrival.Name)...)
	return sqlb.F("SELECT $1 FROM ($2) AS rejected WHERE $3", selected, rows, condition), columns, err
}

// CheckReplayable refuses a flow whose rejected rows cannot be replayed or discarded.
func CheckReplayable(f *pipeline.Flow) error {
	switch {
	case f.Load != nil:
		return fmt.Errorf("%s has only bronze, which keeps its malformed records for good", f.Name)
	case f.Refine == nil:
		return fmt.Errorf("%s is a view, whose quarantine holds the rows that fail now; change its rules or its inputs, and run sync", f.Node)
	case len(f.Problems) > 0:
		return f.Problems[0]
	}
	return f.Unresolved
}

// chosen returns a flow's quarantine and the condition for its chosen rows.
func chosen(ctx context.Context, env *Env, f *pipeline.Flow, b *Batch, choice Choice) (*lake.Draft, sqlb.SQL, error) {
	table, err := b.Tx.Table(ctx, lake.Rejected)
	if err != nil {
		return nil, sqlb.SQL{}, err
	}
	condition, err := choice.condition(ctx, env, b.Session, []*pipeline.Flow{f})
	return table, sqlb.And(condition, isFrom(b.Tx.Origins, f)), err
}

// Discard deletes a flow's chosen rows from quarantine, and reports them as dropped.
func Discard(ctx context.Context, env *Env, f *pipeline.Flow, b *Batch, choice Choice) error {
	_, known := b.Tx.Flows[f.ID()]
	if !known || !b.Tx.Base().Has(lake.Rejected) {
		return nil
	}
	table, condition, err := chosen(ctx, env, f, b, choice)
	if err != nil {
		return err
	}
	deleted, err := table.DeleteWhere(ctx, b.Session, condition)
	b.Report.Technique, b.Report.Read, b.Report.Dropped = "discard", deleted, deleted
	newRefine(env, f, b).recordRelease()
	return err
}

// recordRelease moves the rows that left quarantine to their new place in the flow's totals.
func (r *refine) recordRelease() {
	moved := r.Report.Counts
	moved.Quarantined, moved.Read, moved.Rescued = moved.Quarantined-moved.Read, 0, 0
	r.record(r.Tx.Flows[r.flow.ID()], moved)
}

const replayed = "replay"

// Replay runs today's rules over a flow's chosen rows. They leave the quarantine in the same commit
// that takes them into the target, so each moves once. Malformed records stay.
func Replay(ctx context.Context, env *Env, f *pipeline.Flow, b *Batch, choice Choice) (err error) {
	_, known := b.Tx.Flows[f.ID()]
	if !known || b.Tx.Base().Tables[lake.Rejected].Rows == 0 {
		return nil
	}
	if err := env.CheckStamp(ctx, f); err != nil {
		return err
	}
	r := newRefine(env, f, b)
	if err := f.CheckShape(b.Tx, f.Shape()); err != nil {
		return err
	}
	if r.set, err = env.parseRules(ctx, f); err != nil {
		return err
	}
	table, condition, err := chosen(ctx, env, f, b, choice)
	if err != nil {
		return err
	}
	condition = sqlb.And(condition, sqlb.F("NOT $1", rules.Broke(rules.Malformed)))
	in, err := r.replayInput(ctx, table, condition)
	if err != nil {
		return err
	}
	b.Report.Technique = replayed
	verdict, err := r.judge(ctx, in)
	if err != nil || verdict.Read == 0 {
		return err
	}
	deleted, err := table.DeleteWhere(ctx, b.Session, condition)
	if err := checkWritten(deleted, verdict.Read, err); err != nil {
		return err
	}
	if err := r.store(ctx, verdict); err != nil {
		return err
	}
	r.recordRelease()
	return nil
}

// replayInput gives quarantined rows the columns that new rows have today.
func (r *refine) replayInput(ctx context.Context, table *lake.Draft, condition sqlb.SQL) (rules.Input, error) {
	in := r.inputOf(ctx)
	in.Columns = rules.ArrivedColumns(table.Schema)
	if r.flow.SQL == "" {
		source, err := r.env.Table(ctx, r.flow.From)
		if err != nil {
			return in, err
		}
		feed := in.Columns.Where(func(f schema.Field) bool {
			return !source.Schema.Has(f.Name) && (lake.FeedColumns.Has(f.Name) || strings.EqualFold(f.Name, schema.ChangeOp))
		})
		in.Columns = slices.Concat(source.Schema, feed)
	}
	rows, err := table.QueryFiles(ctx, r.Session, table.Files(), lake.Read{Hidden: true})
	rows = sqlb.F("SELECT * FROM ($1) AS rejected WHERE $2", rows, condition)
	kept := slices.Concat(rules.RejectedColumns(in.Columns)[:len(in.Columns)], in.Carry)
	var restored []sqlb.SQL
	for i, f := range slices.Concat(in.Columns, in.Carry) {
		restored = append(restored, sqlb.As(sqlb.Ident(kept[i].Name), f.Name))
	}
	in.Rows = sqlb.Select(sqlb.Conform(rows, slices.Concat(table.Schema, table.Hidden), kept), restored...)
	return in, err
}
