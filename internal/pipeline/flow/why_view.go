package flow

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/rules"
)

// LeftOutOfView lists the rows that a materialized view's query gives now, and that its filter or a rule leaves out without a trace.
func (q *Inquest) LeftOutOfView(ctx context.Context, f *pipeline.Flow) error {
	spec := f.Rules()
	drops := slices.ContainsFunc(spec.Expectations, func(rule rules.Expectation) bool { return rule.Action == rules.Drop })
	if f.Materialize == nil || f.Query == nil || len(f.Problems) > 0 || spec.Filter == "" && !drops {
		return nil
	}
	t := &trail{q: q, isSure: true, records: map[int64]*followed{}}
	t.refine = &refine{Refine: &pipeline.Refine{Rules: spec}, Batch: &Batch{Session: q.s}, env: q.env, flow: f}
	in := rules.Input{Name: cmp.Or(f.Materialize.Alias, f.Node.Name.Table), Carry: schema.Schema{Arrival}, Resolve: q.env.Resolver(ctx, q.s)}
	rows, columns, err := q.query(ctx, f)
	if _, isEmpty := errors.AsType[Waiting](err); isEmpty {
		return nil
	} else if err != nil {
		return err
	}
	in.Columns = columns
	if in.Rows, err = q.s.Stage(ctx, sqlb.Extend(rows, sqlb.F("row_number() OVER () AS $1", arrivalColumn))); err != nil {
		return err
	}
	if in.Rows, _, err = t.pick(ctx, in); err != nil {
		return err
	}
	found, err := q.newest(ctx, sqlb.Select(in.Rows, recordOf(columns, valuesOf(columns)), arrivalColumn), arrivalColumn)
	if err != nil || len(found) == 0 {
		return err
	}
	in.Rows = sqlb.Where(in.Rows, sqlb.F("$1 >= $2", arrivalColumn, sqlb.Int(found[0].Int(len(found[0])-1))))
	if _, err := t.judgeToday(ctx, in); err != nil {
		return err
	}
	for _, row := range found {
		record, rest := newRecord(row)
		r := t.records[rest.Int(0)]
		if r != nil && (r.isFiltered || len(t.brokenWith(r, rules.Quarantine))+len(t.brokenWith(r, rules.Fail)) == 0) {
			r.Record = record
			q.add(f, t.fateOf(r))
		}
	}
	return nil
}
