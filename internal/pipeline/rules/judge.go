package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline/cdc"
)

// Input is a batch of rows.
type Input struct {
	// Name is what expressions may call the rows' table.
	Name    string
	Rows    sqlb.SQL
	Columns schema.Schema
	// Carry are further columns of Rows, which go along unseen.
	Carry schema.Schema
	// Resolve binds the tables that subqueries read.
	Resolve sqlparse.Resolver
	// TableRows says that each row is the state of a table's row, even if it has no _change_op.
	TableRows bool
	// Partners take other rows of the same source into the same target. A row that one of them takes does not leave it.
	Partners []*Set
}

// Count is how one rule fared. Rows that it did not check (filtered ones, deletes) are in neither number.
type Count struct {
	Name   string `json:"name"`
	Action string `json:"action"`
	Passed int64  `json:"passed"`
	Failed int64  `json:"failed"`
}

// Verdict says what becomes of a batch.
type Verdict struct {
	lake.Counts
	Rules []Count
	// Reasons counts the rows that were quarantined for something other than a rule, by the reason's name.
	Reasons map[string]int64
	// Columns are the output of `columns`, and Meta the columns that ingest added and it did not replace.
	Columns, Meta schema.Schema
	// Passed selects the rows that go on: Columns, Meta, the input's Carry, and Op if the flow has cdc_keys.
	Passed sqlb.SQL
	// Unchanged is set if every row passed, and each of Columns is the input's column of that name.
	Unchanged bool
	// Withheld selects, as Passed does, the rows that were dropped or quarantined.
	Withheld sqlb.SQL
	// Left selects, as Passed does, the key and sequence of each filtered row that takes its key out of the target.
	// It is zero if there is none.
	Left sqlb.SQL
	// Filtered rows that are not in Left are ignored. Ignored selects them as Passed does, or is zero if there is none.
	Ignored sqlb.SQL
	// Origins names the input columns that each computed or renamed column is made from.
	Origins map[string][]string
	// Rejected selects the rows for quarantine: RejectedColumns, then the input's Carry.
	Rejected        sqlb.SQL
	RejectedColumns schema.Schema
	// RejectAll selects every row as Rejected does, for a reason that is found later.
	RejectAll func(reason, message string) sqlb.SQL
	// Warning is set when some rows could not be computed, and Cause is the engine's word on one of them.
	Warning, Cause string
	// Failure is set when a row broke a `fail` rule. Nothing of the batch may then be committed.
	Failure error

	left int64
}

type judge struct {
	set     *Set
	session engine.Session
	in      Input
	outputs []output
	columns schema.Schema
	// conditions has the filter, the conditions of CDC and the rules, by field.
	conditions map[string]condition
	events     eventFilter
}

func (s *Set) judge(ctx context.Context, session engine.Session, in Input) (*Verdict, error) {
	j := &judge{set: s, session: session, in: in}
	if err := j.listOutputs(ctx); err != nil {
		return nil, err
	}
	if err := j.checkKeys(); err != nil {
		return nil, err
	}
	if err := j.bindConditions(ctx); err != nil {
		return nil, err
	}
	verdict, err := j.try(ctx, false)
	if _, onAValue := errors.AsType[engine.ValueError](err); !onAValue {
		return verdict, err
	}
	verdict, again := j.try(ctx, true)
	if _, onAValue := errors.AsType[engine.ValueError](again); onAValue && len(s.expressions()) > 0 {
		return nil, fmt.Errorf("%w; if an expression with a subquery, a random value or error() did this, "+
			"its errors cannot be set aside row by row: use TRY_CAST in it", again)
	} else if again != nil {
		return nil, again
	}
	if verdict.Quarantined > 0 { // else no row needed the value
		verdict.Cause, _, _ = strings.Cut(err.Error(), "\n")
		verdict.Warning = "some rows were quarantined as " + ExpressionError + ", one of them for this: " + verdict.Cause
	}
	return verdict, nil
}

func (j *judge) checkKeys() error {
	merge, scope := j.set.merge, j.scope()
	for _, setting := range []struct {
		field string
		names []string
	}{{"cdc_keys", merge.Keys}, {"sequence_by", merge.SequenceBy}, {"dedupe_keys", merge.DedupeKeys}} {
		for _, name := range setting.names {
			if !scope.Has(name) {
				return Error{setting.field, fmt.Errorf("%s: there is no column %q%s", setting.field, name, fault.DidYouMean(name, j.columns.Names()))}
			}
		}
	}
	return nil
}

func (j *judge) try(ctx context.Context, careful bool) (_ *Verdict, err error) {
	p := j.plan(careful)
	// The rows are read several times, and must be judged the same each time.
	if j.set.Volatile() != "" {
		if p.query, err = j.session.Stage(ctx, p.query); err != nil {
			return nil, p.blame(ctx, err)
		}
	}
	verdict, failed, err := p.count(ctx)
	if err != nil {
		return nil, p.blame(ctx, err)
	}
	p.route(verdict)
	if failed > 0 {
		verdict.Failure, err = p.failure(ctx, verdict.Rules)
	}
	return verdict, err
}

// blame finds the expression that the engine refused.
func (p *plan) blame(ctx context.Context, err error) error {
	if _, onAValue := errors.AsType[engine.ValueError](err); onAValue || ctx.Err() != nil {
		return err
	}
	if _, err := p.session.Describe(ctx, p.in.Rows); err != nil {
		return err
	}
	for _, c := range p.checks {
		if _, err := p.session.Describe(ctx, p.over(c.over, c.value)); err != nil {
			return c.from.blame(explainColumns(err, c.columns))
		}
	}
	return err
}

func fateIs(value int) sqlb.SQL { return sqlb.F("$1 = $2", sqlb.Ident(fate), sqlb.Int(value)) }

func (p *plan) count(ctx context.Context) (v *Verdict, failed int64, err error) {
	v = &Verdict{Columns: p.columns, Meta: p.meta(), Origins: p.origins(), Rules: make([]Count, len(p.set.rules))}
	var counts []sqlb.SQL
	var targets []*int64
	count := func(target *int64, condition sqlb.SQL) {
		counts, targets = append(counts, sqlb.F("count($1)", when(condition, sqlb.F("1")))), append(targets, target)
	}
	count(&v.Read, sqlb.SQL{})
	byFate := []*int64{fateFiltered: &v.Filtered, fateFailed: &failed, fateQuarantined: &v.Quarantined, fateDropped: &v.Dropped}
	for value, target := range byFate {
		count(target, fateIs(value))
	}
	if f, ok := p.in.Columns.Find(schema.RescuedData); ok && f.Meta {
		count(&v.Rescued, sqlb.F("$1 IS NOT NULL", p.asArrived(f.Name)))
	}
	if !p.events.leaves.IsZero() {
		count(&v.left, p.leaving())
	}
	reasons := p.reasons()
	for n, r := range p.set.rules {
		v.Rules[n] = Count{Name: r.name, Action: r.action}
		count(&v.Rules[n].Passed, sqlb.And(p.soundFor(r), sqlb.Ident(passed(n))))
		count(&v.Rules[n].Failed, reasons[n].applies)
	}
	builtIn := reasons[len(p.set.rules):]
	rejected := make([]int64, len(builtIn))
	for n, r := range builtIn {
		count(&rejected[n], sqlb.And(fateIs(fateQuarantined), r.applies))
	}
	// Computing every column here brings its errors out before anything is written.
	for _, f := range p.columns {
		if !slices.ContainsFunc(p.outputs, func(o output) bool { return o.input != nil && o.name == f.Name }) {
			counts = append(counts, sqlb.Either("max(hash($1))", "max(length(CAST($1 AS STRING)))", sqlb.Ident(f.Name)))
		}
	}
	row, err := engine.One(ctx, p.session, p.over(p.query, counts...))
	if err != nil {
		return nil, 0, err
	}
	for i, target := range targets {
		*target = row.Int(i)
	}
	v.Reasons = map[string]int64{}
	for n, r := range builtIn {
		v.Reasons[r.name] = rejected[n]
	}
	v.Written = v.Read - v.Filtered - v.Quarantined - v.Dropped - failed
	return v, failed, nil
}

func (p *plan) route(v *Verdict) {
	carried := sqlb.Idents(p.in.Carry.Names()...)
	passed := []sqlb.SQL{sqlb.Idents(p.scope().Names()...), carried}
	if p.set.merge.IsCDC() {
		passed = append(passed, sqlb.Ident(cdc.Op))
	}
	v.Withheld = sqlb.F("$1 WHERE $2", p.over(p.query, passed...), sqlb.Or(fateIs(fateQuarantined), fateIs(fateDropped)))
	v.Passed = p.over(p.query, passed...)
	if v.Written < v.Read {
		v.Passed = sqlb.F("$1 WHERE $2", v.Passed, fateIs(fatePassed))
	}
	isChanged := func(o output) bool { return o.input == nil || o.input.Name != o.name }
	v.Unchanged = v.Written == v.Read && !slices.ContainsFunc(p.outputs, isChanged)
	ignored := fateIs(fateFiltered)
	if v.left > 0 {
		v.Left, ignored = p.left(), sqlb.And(ignored, sqlb.F("NOT $1", p.leaving()))
	}
	if v.Filtered > v.left {
		v.Ignored = sqlb.F("$1 WHERE $2", p.over(p.query, passed...), ignored)
	}
	v.RejectedColumns = RejectedColumns(p.in.Columns)
	var rejected []sqlb.SQL
	for i, f := range p.in.Columns {
		rejected = append(rejected, sqlb.As(p.asArrived(f.Name), v.RejectedColumns[i].Name))
	}
	names, message := sqlb.Null(Explanation[0].Type), sqlb.Null(Explanation[1].Type)
	if reasons := p.reasons(); len(reasons) > 0 {
		names = sqlb.Compact(sqlb.Array(sqlb.Each(reasons, func(r reason) sqlb.SQL { return when(r.applies, sqlb.String(r.name)) })...))
		message = messagesOf(reasons)
	}
	noRaw := sqlb.As(sqlb.Null(Explanation[2].Type), schema.Raw)
	explained := func(names, message sqlb.SQL) sqlb.SQL {
		return p.over(p.query, sqlb.List(rejected...), sqlb.As(names, schema.FailedRules), sqlb.As(message, schema.Error), noRaw, carried)
	}
	v.Rejected = sqlb.F("$1 WHERE $2", explained(names, message), fateIs(fateQuarantined))
	v.RejectAll = func(reason, message string) sqlb.SQL {
		return explained(sqlb.Array(sqlb.String(reason)), sqlb.String(message))
	}
}

// failure describes the first `fail` rule that was broken, with a row that broke it.
func (p *plan) failure(ctx context.Context, counts []Count) (failure, err error) {
	const longestExample = 1000
	n := slices.IndexFunc(counts, func(c Count) bool { return c.Action == Fail && c.Failed > 0 })
	shown := p.scope().Where(func(f schema.Field) bool {
		return !f.Meta || slices.Contains([]string{schema.SourceFile, schema.Topic, schema.Partition, schema.Offset}, f.Name)
	}).Names()
	row, err := engine.One(ctx, p.session, sqlb.F("$1 WHERE $2 LIMIT 1",
		p.over(p.query, sqlb.F("substring($1, 1, $2)", sqlb.Object(shown...), sqlb.Int(longestExample))), p.reasons()[n].applies))
	if err != nil {
		return nil, err
	}
	r := p.set.rules[n]
	return Error{r.field, fmt.Errorf("rule %s (%s) failed on %d of the rows, such as %s; nothing was written. "+
		"Change the rule or its action, and run sync again", r.name, r.text, counts[n].Failed, row[0].String)}, nil
}
