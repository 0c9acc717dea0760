package refresh

import (
	"cmp"
	"fmt"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline/rules"
)

// The view holds the rows of its SQL that pass the rules, and its quarantine those that are
// quarantined. Both follow the SQL: a row that the SQL no longer gives leaves either.

// hasRules reports whether anything stands between the rows of the SQL and the table.
func (r *run) hasRules() bool {
	return len(r.Rules.Expectations)+len(r.Rules.Columns) > 0 || r.Rules.Filter != ""
}

func (r *run) shape(columns schema.Schema) shape {
	layout := lake.Layout{ClusterBy: r.ClusterBy}
	return shape{columns: columns, partitionBy: r.PartitionBy, layout: layout, identity: r.identity, unread: r.Unread}
}

func (r *run) judge(rows sqlb.SQL) (*rules.Verdict, error) {
	if rows.IsZero() {
		return &rules.Verdict{}, nil
	}
	name := cmp.Or(r.Alias, r.head.Name().Table)
	return r.rules.Judge(r.ctx, r.session, rules.Input{Name: name, Rows: rows, Columns: r.columns, Resolve: r.resolver(now)})
}

// admit judges rows that are new to the view.
func (r *run) admit(result *Result, rows sqlb.SQL) (*rules.Verdict, error) {
	verdict, err := r.judge(rows)
	if err != nil {
		return nil, err
	}
	result.Counts, result.Rules, result.Reasons = verdict.Counts, verdict.Rules, verdict.Reasons
	if verdict.Warning != "" && r.session.Warn != nil {
		r.session.Warn(verdict.Warning)
	}
	if verdict.Failure != nil {
		return nil, verdict.Failure
	}
	return verdict, r.Rules.CheckShare(verdict.Counts)
}

// replace makes the view hold exactly these rows.
func (r *run) replace(result *Result, rows sqlb.SQL) (err error) {
	rows, rejected := asStored(rows, r.columns), sqlb.Empty(r.rejectedColumns())
	columns := r.columns
	if r.hasRules() {
		if rows, err = r.session.Stage(r.ctx, rows); err != nil {
			return err
		}
		verdict, err := r.admit(result, rows)
		if err != nil {
			return err
		}
		rows, rejected, columns = verdict.Passed, verdict.Rejected, verdict.Columns
	}
	if r.hasRules() || r.head.Has(lake.Rejected) {
		if err := r.replaceRejected(result.Tx, rejected); err != nil {
			return err
		}
	}
	table, err := result.Tx.Table(r.ctx, lake.Target)
	if err != nil {
		return err
	}
	result.SchemaChanges = describeChanges(table.Schema, columns)
	if result.Effect, err = replaceRows(r.ctx, r.session, table, rows, r.shape(columns)); err != nil {
		return err
	}
	if !r.hasRules() {
		result.Read, result.Written = table.Rows(), table.Rows()
	}
	return nil
}

func (r *run) rejectedColumns() schema.Schema {
	return rules.RejectedColumns(r.columns)
}

func (r *run) replaceRejected(tx *lake.Tx, rows sqlb.SQL) error {
	table, err := tx.Table(r.ctx, lake.Rejected)
	if err != nil {
		return err
	}
	effect, err := replaceRows(r.ctx, r.session, table, rows, shape{columns: r.rejectedColumns()})
	r.requarantined = effect != Effect{}
	return err
}

// apply changes the view's rows.
func (r *run) apply(result *Result, change Change) error {
	if r.hasRules() {
		var err error
		if change, err = r.sift(result, change); err != nil {
			return err
		}
	}
	table, err := result.Tx.Table(r.ctx, lake.Target)
	if err != nil {
		return err
	}
	want := r.shape(table.Schema)
	want.budget = r.plan.budget
	result.Effect, err = changeRows(r.ctx, r.session, table, change, want)
	if !r.hasRules() {
		result.Read, result.Written = result.Added, result.Added
	}
	return err
}

// sift applies the quarantine's part of a change, and returns the view's.
func (r *run) sift(result *Result, change Change) (Change, error) {
	// A row that comes and goes within the change was never the view's, and must not fail a rule.
	w := &work{ctx: r.ctx, session: r.session}
	if change.Minus.IsZero() {
		change.Plus = w.stage(asStored(change.Plus, r.columns))
	} else {
		change = w.net(change, r.columns).Change
	}
	if w.err != nil {
		return change, w.err
	}
	came, err := r.admit(result, change.Plus)
	if err != nil {
		return change, err
	}
	went, err := r.judge(change.Minus)
	if err != nil || came.Quarantined+went.Quarantined == 0 {
		return Change{came.Passed, passedIf(went)}, err
	}
	table, err := result.Tx.Table(r.ctx, lake.Rejected)
	if err != nil {
		return change, err
	}
	rejected := Change{Plus: came.Rejected}
	r.requarantined = true
	if went.Quarantined > 0 {
		rejected.Minus = went.Rejected
	}
	_, err = changeRows(r.ctx, r.session, table, rejected, shape{})
	return Change{came.Passed, passedIf(went)}, err
}

func passedIf(verdict *rules.Verdict) sqlb.SQL {
	if verdict == nil || verdict.Written == 0 {
		return sqlb.SQL{}
	}
	return verdict.Passed
}

func describeChanges(old, columns schema.Schema) (changes []string) {
	if len(old) == 0 {
		return nil
	}
	for _, f := range columns {
		if was, found := old.Find(f.Name); !found {
			changes = append(changes, fmt.Sprintf("added column %s %s", f.Name, f.Type))
		} else if !was.Type.Equal(f.Type) {
			changes = append(changes, fmt.Sprintf("changed column %s from %s to %s", f.Name, was.Type, f.Type))
		}
	}
	for _, f := range old {
		if !columns.Has(f.Name) {
			changes = append(changes, "removed column "+f.Name)
		}
	}
	return changes
}
