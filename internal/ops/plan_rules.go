package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"ingest/controltable"
	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/pipeline/rules"
)

const (
	mostExamples   = 3
	longestExample = 400
)

// PlannedRule is how a new or changed rule fares on the rows that are already stored, or else on the local files that wait.
type PlannedRule struct {
	controltable.Expectation
	// Table is the table that the rule guards, and Source the one whose rows it was tried on.
	Table  string `json:"table"`
	Source string `json:"source"`
	// Checked leaves out the rows that the filter removes, and CDC deletes.
	Checked int64 `json:"checked"`
	Failed  int64 `json:"failed"`
	// Examples are rows that fail, as they arrived: JSON text, cut short if it is long.
	Examples []string `json:"examples"`
	// Note says why the rule could not be tried, or on which rows.
	Note string `json:"note,omitempty"`
}

// PlannedFilter is what a new or changed filter makes of the same rows.
type PlannedFilter struct {
	Expr    string `json:"expr"`
	Table   string `json:"table"`
	Source  string `json:"source"`
	Checked int64  `json:"checked"`
	Removed int64  `json:"removed"`
	// Note says why it could not be tried.
	Note string `json:"note,omitempty"`
}

// tryRules adds to a stream's plan how the rules and the filter that a step brings would fare.
func (p *planner) tryRules(ctx context.Context, stream *PlannedStream, s step) {
	f := s.flow
	var tried []PlannedRule
	for _, rule := range f.Definition.Expectations {
		if len(f.Rules().Expectations) > 0 && (s.old == nil || !slices.Contains(s.old.Definition.Expectations, rule)) {
			tried = append(tried, PlannedRule{Expectation: rule, Table: f.Node.String(), Examples: []string{}})
		}
	}
	filter := PlannedFilter{Expr: f.Rules().Filter, Table: f.Node.String(), Source: f.Definition.Source}
	isNewFilter := filter.Expr != "" && (s.old == nil || s.old.Rules().Filter != filter.Expr)
	if len(tried) == 0 && !isNewFilter || len(f.Problems) > 0 {
		return
	}
	if f.SQL != "" {
		filter.Source = "the query of " + filter.Table
	}
	session := p.env.Session(f)
	defer session.Close()
	if err := p.judge(ctx, session, f, tried, &filter); err != nil {
		filter.Note = "not tried: " + p.env.Secrets.Scrub(err.Error())
	}
	for _, rule := range tried {
		rule.Source, rule.Note = filter.Source, cmp.Or(filter.Note, rule.Note)
		stream.Rules = append(stream.Rules, rule)
	}
	if isNewFilter {
		stream.Filters = append(stream.Filters, filter)
	}
}

// judge runs the flow's own checks, with the tried rules set to quarantine so that their rows can be shown.
func (p *planner) judge(ctx context.Context, session *lake.Session, f *pipeline.Flow, tried []PlannedRule, filter *PlannedFilter) error {
	spec := f.Rules()
	spec.Expectations = slices.Clone(spec.Expectations)
	for i := range spec.Expectations {
		spec.Expectations[i].Action = rules.Quarantine
	}
	set, err := rules.Parse(ctx, p.env.Parser, f.Dialect(), spec, f.Merge())
	if err != nil {
		return err
	}
	in, err := p.input(ctx, session, f)
	if _, isEmpty := errors.AsType[flow.Waiting](err); isEmpty && f.Query == nil && f.FromLoad() != nil {
		in.Name = f.From.Node.Name.Table
		if in.Rows, in.Columns, err = flow.WaitingRows(ctx, p.env, session, f.FromLoad()); err == nil {
			filter.Source = "the files that wait"
		}
	}
	if err == nil {
		in, err = flow.FillUnchanged(ctx, p.env, session, f, in)
	}
	if err != nil {
		return err
	}
	verdict, err := set.Judge(ctx, session, in)
	if err != nil {
		return err
	}
	filter.Checked, filter.Removed = verdict.Read, verdict.Filtered
	note, err := noteOnErrors(ctx, session, verdict)
	if err != nil {
		return err
	}
	for i := range tried {
		rule := &tried[i]
		count := verdict.Rules[slices.IndexFunc(verdict.Rules, func(c rules.Count) bool { return c.Name == rule.Name })]
		rule.Checked, rule.Failed, rule.Note = count.Passed+count.Failed, count.Failed, note
		if rule.Failed > 0 {
			if rule.Examples, err = examples(ctx, session, verdict, rule.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// noteOnErrors counts the rows on which an expression fails, since they are in no rule's count.
func noteOnErrors(ctx context.Context, session *lake.Session, verdict *rules.Verdict) (string, error) {
	if verdict.Cause == "" || verdict.Quarantined == 0 {
		return "", nil
	}
	n, err := engine.Count(ctx, session, sqlb.Where(verdict.Rejected, rules.Broke(rules.ExpressionError)))
	if err != nil || n == 0 {
		return "", err
	}
	return fmt.Sprintf("an expression fails on %d of all %d rows, which would be quarantined as %s: %s",
		n, verdict.Read, rules.ExpressionError, verdict.Cause), nil
}

// input returns all the rows that the flow would take if it started again.
func (p *planner) input(ctx context.Context, session *lake.Session, f *pipeline.Flow) (in rules.Input, err error) {
	in = rules.Input{Name: f.Node.Name.Table, Resolve: p.env.Resolver(ctx, session)}
	if f.Query != nil {
		in.Rows, in.Columns, err = p.env.Query(ctx, session, f)
		return in, err
	}
	table, err := p.env.Table(ctx, f.From)
	if err != nil {
		return in, err
	}
	if len(table.Schema.Data()) == 0 {
		return in, flow.Waiting{For: f.Definition.Source}
	}
	in.Name, in.Columns = f.From.Node.Name.Table, table.Schema
	in.Rows, err = table.Query(ctx, session)
	return in, err
}

func examples(ctx context.Context, session *lake.Session, verdict *rules.Verdict, rule string) ([]string, error) {
	shown := verdict.RejectedColumns.Where(func(f schema.Field) bool {
		return !f.Meta || slices.Contains([]string{schema.SourceFile, schema.Topic, schema.Partition, schema.Offset}, f.Name)
	}).Names()
	rows, err := session.Rows(ctx, sqlb.F("SELECT substring($1, 1, $2) FROM ($3) AS rejected LIMIT $4",
		sqlb.JSON(sqlb.Struct(shown, sqlb.Each(shown, sqlb.Ident))), sqlb.Int(longestExample),
		sqlb.Where(verdict.Rejected, rules.Broke(rule)), sqlb.Int(mostExamples)))
	texts := make([]string, len(rows))
	for i, row := range rows {
		texts[i] = row[0].String
	}
	return texts, err
}
