package flow

import (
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

// Findings are what a dry run of the flows found.
type Findings struct {
	Problems, Warnings []pipeline.Problem
	// Columns are those that each table would have after the next sync, where they can be told.
	Columns map[pipeline.Table]schema.Schema
	// Memories are what each sampled load would remember of its records, such as their own names for the columns.
	Memories map[*pipeline.Flow][]byte
	// Outdated has the flows that the next sync would stop. Each is among the warnings too.
	Outdated map[*pipeline.Flow]*pipeline.Outdated
}

// Probe tries every flow's SQL on tables without rows, whose columns come from the lake and from a
// sample of the local files that wait to be read. It changes nothing, and connects to no source.
func Probe(ctx context.Context, env *Env) (*Findings, error) {
	env, refused, err := env.foreseen(ctx)
	if err != nil {
		return nil, err
	}
	p := &probe{env: env, Findings: Findings{Columns: map[pipeline.Table]schema.Schema{}, Outdated: map[*pipeline.Flow]*pipeline.Outdated{}}}
	p.Problems = refused
	p.promised, p.tried = map[*pipeline.Node]schema.Schema{}, map[*pipeline.Flow]bool{}
	flows := env.Graph.Flows(func(f *pipeline.Flow) bool { return len(f.Problems) == 0 })
	for _, f := range flows {
		err := p.checkShape(ctx, f)
		if err == nil {
			err = p.try(ctx, f)
		}
		if err == nil {
			p.noteColumns(f)
		} else if _, unknown := errors.AsType[Waiting](err); !unknown && f.IsSwitchedOn() {
			p.Problems = append(p.Problems, problemsOf(f, err)...)
		}
	}
	for _, f := range flows {
		if err := p.promises(ctx, f); err != nil {
			p.Problems = append(p.Problems, problemsOf(f, err)...)
		}
	}
	return &p.Findings, ctx.Err()
}

// ProbeAround is Probe for some flows and their readers. It leaves the rest of the graph out,
// but for what they read, so that its cost does not grow with the workspace.
func ProbeAround(ctx context.Context, env *Env, flows []*pipeline.Flow) (*Findings, error) {
	needed := map[*pipeline.Node]bool{}
	for flows = env.Graph.WithDownstream(flows); len(flows) > 0; flows = flows[1:] {
		for _, node := range append([]*pipeline.Node{flows[0].Node}, flows[0].After()...) {
			if !needed[node] {
				needed[node], flows = true, append(flows, node.Flows...)
			}
		}
	}
	part := *env.Graph
	part.Nodes = slices.DeleteFunc(slices.Clone(part.Nodes), func(node *pipeline.Node) bool { return !needed[node] })
	return Probe(ctx, env.Over(&part))
}

type probe struct {
	Findings
	env *Env
	// promised has the columns that the flows which have been tried give each node together.
	promised map[*pipeline.Node]schema.Schema
	tried    map[*pipeline.Flow]bool
}

func problemsOf(f *pipeline.Flow, err error) (problems []pipeline.Problem) {
	for _, part := range fault.Parts(err) {
		cause, _ := errors.AsType[rules.Error](part)
		problems = append(problems, pipeline.Problem{Place: f.Problem(cause.Field, part.Error()).Place, Stream: f.Name, Message: part.Error()})
	}
	return problems
}

func (p *probe) warn(f *pipeline.Flow, field string, err error) {
	if f.IsSwitchedOn() {
		p.Warnings = append(p.Warnings, f.Problem(field, p.env.Secrets.Scrub(err.Error())))
	}
}

// noteOutdated records an error that is Outdated, and returns any other.
func (p *probe) noteOutdated(f *pipeline.Flow, err error) error {
	outdated, is := errors.AsType[*pipeline.Outdated](err)
	if !is {
		return err
	}
	p.Outdated[f] = outdated
	p.warn(f, "", err)
	return nil
}

func (p *probe) checkShape(ctx context.Context, f *pipeline.Flow) error {
	if f.Node.View() != nil {
		return nil
	}
	head, err := p.env.Head(ctx, f.Node)
	if err == nil && f.IsEnabled() {
		if held := p.env.admit(ctx, f, head.Begin()); held != nil {
			p.warn(f, "", held)
		}
	}
	if err == nil && !f.HasGroupsByBatch(head.Begin()) { // which sync repairs by itself
		err = f.CheckShape(head.Begin(), f.Shape())
	}
	return p.noteOutdated(f, err)
}

func (p *probe) empty(table pipeline.Table) (sqlb.SQL, error) {
	if len(p.Columns[table]) == 0 {
		return sqlb.SQL{}, Waiting{table.String()}
	}
	return sqlb.Empty(p.Columns[table]), nil
}

func (p *probe) try(ctx context.Context, f *pipeline.Flow) error {
	b := &Batch{Tx: p.env.Lake.Blank().Begin(), Session: p.env.LocalSession()}
	defer b.Session.Close()
	if f.Load != nil {
		return p.sample(ctx, f, b)
	}
	set, err := p.env.parseRules(ctx, f)
	if err != nil {
		return err
	}
	if f.Dialect() == sqlb.Spark && f.Deliver == nil { // only Spark can bind Spark's SQL
		b.Session = p.env.Session(f)
		defer b.Session.Close()
		if _, err := b.Session.Stage(ctx, sqlb.F("SELECT 1 AS reachable")); err != nil {
			p.warn(f, "engine", fmt.Errorf("its SQL was not checked: %w", err))
			p.Warnings = slices.Compact(p.Warnings) // each flow of the stream says the same
			return nil
		}
	}
	in := rules.Input{Name: f.Node.Name.Table, Columns: p.Columns[f.From], Carry: schema.Schema{Arrival}, Resolve: p.env.ResolverOf(p.empty)}
	if f.From.Node != nil {
		in.Name = f.From.Node.Name.Table
		if len(in.Columns.Data()) == 0 {
			return Waiting{f.From.String()}
		}
	}
	if f.Unresolved != nil {
		p.warn(f, "options", fmt.Errorf("its SQL was not checked: %w", f.Unresolved))
		return nil
	}
	if f.OnChange() == pipeline.ReadChanges {
		in.Columns, _ = changeColumns(f, in.Columns)
	}
	if f.Query != nil {
		source := in.Columns
		_, in.Columns, err = p.env.bindQuery(ctx, b.Session, f, func(of pipeline.Table) (sqlb.SQL, schema.Schema, error) {
			if of == f.From {
				return sqlb.Empty(source), source, nil
			}
			rows, err := p.empty(of)
			return rows, p.Columns[of], err
		})
		if err != nil {
			return err
		}
	}
	if f.Deliver != nil && f.Rules().Filter == "" && len(f.Rules().Columns) == 0 {
		return p.sink(ctx, f, in.Columns.Data())
	}
	in.Rows = sqlb.Empty(slices.Concat(in.Columns, in.Carry))
	verdict, err := set.Judge(ctx, b.Session, in)
	if err != nil {
		return p.unlessPremature(ctx, f, b, set, in, err)
	}
	p.warnOfNames(f, verdict.Columns)
	p.Columns[pipeline.Table{Node: f.Node, Role: lake.Rejected}] = verdict.RejectedColumns
	if f.Refine != nil {
		return p.refine(ctx, f, b, verdict)
	}
	p.Columns[f.Node.Target()] = verdict.Columns
	return p.sink(ctx, f, verdict.Columns)
}

// sink checks the columns of a sink that was edited. One whose source lost a column starts over by itself.
func (p *probe) sink(ctx context.Context, f *pipeline.Flow, columns schema.Schema) error {
	if f.Deliver == nil || f.From.Role != lake.Target || p.Outdated[f] != nil {
		return nil //nolint:nilerr // an outdated sink is reported already
	}
	head, err := p.env.Head(ctx, f.Node)
	if err == nil && f.IsEdited(head) {
		_, err = checkSinkColumns(f, head.Flows[f.ID()], columns)
	}
	return p.noteOutdated(f, err)
}

// warnOfNames points out the computed columns whose names Delta allows only with column mapping.
func (p *probe) warnOfNames(f *pipeline.Flow, columns schema.Schema) {
	field := "columns"
	if f.SQL != "" {
		field = "sql"
	}
	for _, name := range columns.Names() {
		if strings.ContainsAny(name, " ,;{}()=\t\n") && (f.Refine != nil || f.Materialize != nil) && !p.Columns[f.From].Has(name) {
			p.warn(f, field, fmt.Errorf("some Delta tools refuse the column name %q; give it a plain one with AS", name))
		}
	}
}

// unlessPremature turns an error into Waiting if the source has had nothing but deletes and truncates.
func (p *probe) unlessPremature(ctx context.Context, f *pipeline.Flow, b *Batch, set *rules.Set, in rules.Input, cause error) error {
	if !f.Merge().IsCDC() || f.From.Node == nil || f.Query != nil {
		return cause
	}
	var err error
	if in.Rows, _, err = p.env.rowsOf(ctx, b.Session, f.From); err == nil && set.Premature(ctx, b.Session, in, cause) {
		return Waiting{f.From.String()}
	}
	return cause
}

// refine stores no rows into a blank table, which checks the keys and the layout, and gives its columns.
func (p *probe) refine(ctx context.Context, f *pipeline.Flow, b *Batch, verdict *rules.Verdict) error {
	if err := newRefine(p.env, f, b).storePassed(ctx, verdict); err != nil {
		return err
	}
	fresh, err := b.Tx.Table(ctx, lake.Target)
	if err != nil {
		return err
	}
	for _, name := range f.ClusterBy {
		if !fresh.Schema.Has(name) {
			return rules.Error{Field: "cluster_by", Err: fmt.Errorf("cluster_by: there is no column %q", name)}
		}
	}
	target := f.Node.Target()
	head, err := p.env.Head(ctx, f.Node)
	if err != nil {
		return err
	}
	if p.Outdated[f] == nil {
		if err := p.noteOutdated(f, p.compare(ctx, f, b, verdict, head.Begin())); err != nil {
			return err
		}
	}
	stored, err := head.Table(ctx, lake.Target)
	if err != nil {
		return err
	}
	kept := p.Columns[target]
	if p.Outdated[f] == nil { // else only a full refresh goes on, which starts with no columns
		kept = slices.Concat(kept, stored.Schema)
	}
	columns := slices.Clone(fresh.Schema)
	for _, column := range kept {
		if !columns.Has(column.Name) {
			columns = append(columns, column)
		}
	}
	p.Columns[target] = columns
	return nil
}

// compare holds the columns that a flow gives, and their types, against the rows that it has stored.
func (p *probe) compare(ctx context.Context, f *pipeline.Flow, blank *Batch, verdict *rules.Verdict, stored *lake.Tx) error {
	_, warning, err := checkColumns(ctx, f, stored, verdict)
	if err != nil {
		return err
	}
	if warning != "" {
		p.warn(f, "", errors.New(warning))
	}
	return checkTypes(ctx, f, blank, stored)
}
