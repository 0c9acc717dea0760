package ops

import (
	"context"
	"maps"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

// Plan is the effect of a proposal.
type Plan struct {
	Streams []PlannedStream `json:"streams"`
	// Definitions are the changes to settings, variables, environments, templates and grants.
	Definitions []controltable.Difference `json:"definitions"`
	// Conflicts and Refusals keep part of the YAML out, so that part is not in Streams.
	Conflicts []controltable.Problem `json:"conflicts"`
	Refusals  []controltable.Problem `json:"refusals"`
	// Problems are those that the streams would have afterwards.
	Problems []controltable.Problem `json:"problems"`
	Warnings []controltable.Problem `json:"warnings"`
}

// PlannedStream is the effect on one stream.
type PlannedStream struct {
	Name string `json:"name"`
	// Action is insert, update, rename or disable; or indirect, if only a variable or the template changes.
	Action string `json:"action"`
	File   string `json:"file,omitempty"`
	// Class is that of the costliest change.
	Class  controltable.Class        `json:"class"`
	Fields []controltable.Difference `json:"fields"`
	Tables []PlannedTable            `json:"tables"`
	// Downstream is what reads the touched tables, directly or not.
	Downstream []PlannedTable  `json:"downstream"`
	Rules      []PlannedRule   `json:"rules"`
	Filters    []PlannedFilter `json:"filters,omitempty"`
	// Suggestion says that the stream looks like another under a new name.
	Suggestion string `json:"suggestion,omitempty"`
}

// PlannedTable is the effect on one table, view or sink.
type PlannedTable struct {
	Name   string         `json:"name"`
	Stream string         `json:"stream"`
	Kind   templates.Kind `json:"kind"`
	// Action is create, change, or leave for a table that is kept but no longer written.
	// Downstream it is follow.
	Action string             `json:"action"`
	Class  controltable.Class `json:"class"`
	// Fields are the differences in the flow that writes it, after templates and variables.
	Fields []controltable.Difference `json:"fields,omitempty"`
	// Rows and Bytes are what it holds now, and InputRows what the tables that it reads hold.
	Rows      int64 `json:"rows"`
	Bytes     int64 `json:"bytes"`
	InputRows int64 `json:"input_rows"`
}

type planner struct {
	*Plan
	env *flow.Env
	// before and after hold each stream's flows, by its lower-case name.
	before, after map[string][]*pipeline.Flow
	// recorded has the shape under which each flow last ran, and found what a dry run of the flows in question found.
	recorded map[*pipeline.Flow]pipeline.Shape
	found    *flow.Findings
}

// edit is a stream that changes, with its flows that do.
type edit struct {
	PlannedStream
	steps []step
}

// MakePlan works out a plan. The env holds the graph of outcome.After, and its lake may be read-only.
func MakePlan(ctx context.Context, env *flow.Env, outcome *controltable.Outcome) (*Plan, error) {
	before := pipeline.Builder{Dir: env.Dir, Parser: env.Parser, Secrets: env.Secrets}.Build(ctx, outcome.Before)
	p := planner{env: env, before: flowsByRow(before), after: flowsByRow(env.Graph), Plan: &Plan{
		Streams: []PlannedStream{}, Definitions: orEmpty(outcome.Definitions), Problems: orEmpty(env.Graph.Problems()),
		Conflicts: orEmpty(outcome.Conflicts), Refusals: orEmpty(outcome.Refusals), Warnings: orEmpty(outcome.Warnings),
	}}
	changes, old := map[string][]controltable.Change{}, map[string]controltable.Row{}
	for _, change := range outcome.Changes {
		changes[strings.ToLower(change.Stream)] = append(changes[strings.ToLower(change.Stream)], change)
	}
	for _, stream := range outcome.Before.Streams {
		old[strings.ToLower(stream.Name)] = stream.Row
	}
	formers, err := p.foreseeRenames(ctx)
	if err != nil {
		return nil, err
	}
	var edits []edit
	var changed []*pipeline.Flow
	for _, stream := range outcome.After.Streams {
		key := strings.ToLower(stream.Name)
		p.Warnings = append(p.Warnings, stream.Warnings...)
		e := edit{newStream(stream, old[key], changes[key]), compareFlows(p.before[key], p.after[key])}
		if former, isRenamed := formers[key]; isRenamed {
			e.PlannedStream = newStream(stream, old[former], nil)
			e.Action = "rename"
		}
		if len(e.steps)+len(e.Fields) > 0 && !slices.Contains(slices.Collect(maps.Values(formers)), key) {
			edits, changed = append(edits, e), append(changed, p.after[key]...)
		}
	}
	if err := p.probe(ctx, changed); err != nil {
		return nil, err
	}
	for _, e := range edits {
		if err := p.addStream(ctx, e.PlannedStream, e.steps); err != nil {
			return nil, err
		}
	}
	return p.Plan, nil
}

// probe tries the changed flows and their readers, and those whose earlier change may still wait for its full refresh.
func (p *planner) probe(ctx context.Context, changed []*pipeline.Flow) (err error) {
	affected := map[string]bool{}
	for _, f := range p.env.Graph.WithDownstream(changed) {
		affected[f.Name] = true
	}
	p.recorded = map[*pipeline.Flow]pipeline.Shape{}
	flows := p.env.Graph.Flows(func(f *pipeline.Flow) bool { return f.Kind != templates.View })
	for _, f := range flows {
		head, err := p.env.Head(ctx, f.Node)
		if err != nil {
			return err
		}
		p.recorded[f] = head.Flows[f.ID()].Shape
		if f.IsEdited(head) {
			changed = append(changed, f)
		}
	}
	if p.found, err = flow.ProbeAround(ctx, p.env, changed); err != nil {
		return err
	}
	elsewhere := func(problem controltable.Problem) bool { return !affected[problem.Stream] }
	p.Problems = append(p.Problems, slices.DeleteFunc(p.found.Problems, elsewhere)...)
	p.Warnings = append(p.Warnings, slices.DeleteFunc(p.found.Warnings, elsewhere)...)
	for _, f := range flows {
		if outdated := p.found.Outdated[f]; outdated != nil && f.IsEnabled() && !affected[f.Name] {
			p.Warnings = append(p.Warnings, f.Stream.Problem("", p.env.Secrets.Scrub(outdated.Reason)))
		}
	}
	return nil
}

// orEmpty makes a list [] and not null in JSON.
func orEmpty[T any](items []T) []T { return append([]T{}, items...) }

func flowsByRow(g *pipeline.Graph) map[string][]*pipeline.Flow {
	flows := map[string][]*pipeline.Flow{}
	for _, f := range g.Flows(func(*pipeline.Flow) bool { return true }) {
		flows[strings.ToLower(f.Name)] = append(flows[strings.ToLower(f.Name)], f)
	}
	return flows
}

// newStream lists the fields that change as they are written, then those that only a variable changes.
func newStream(stream controltable.Stream, old controltable.Row, changes []controltable.Change) PlannedStream {
	s := PlannedStream{
		Name: stream.Name, Action: "indirect", File: stream.File, Fields: []controltable.Difference{}, Tables: []PlannedTable{},
		Downstream: []PlannedTable{}, Rules: []PlannedRule{},
	}
	for _, change := range changes {
		s.Fields = append(s.Fields, change.Fields...)
	}
	if len(changes) > 0 {
		s.Action = changes[0].Action
	}
	for _, d := range stream.ChangesFrom(old) {
		if !slices.ContainsFunc(s.Fields, func(listed controltable.Difference) bool { return listed.Field == d.Field }) {
			s.Fields = append(s.Fields, d)
		}
	}
	return s
}

func (p *planner) addStream(ctx context.Context, s PlannedStream, steps []step) error {
	after := p.after[strings.ToLower(s.Name)]
	for i := range steps {
		p.weigh(&steps[i])
	}
	s.classify(steps, len(after) > 0)
	touched := map[*pipeline.Flow]controltable.Class{}
	for _, step := range steps {
		if step.class == controltable.Cosmetic && step.action == "change" && len(s.Fields) > 0 {
			continue
		}
		table, err := p.table(ctx, step.flow, step.action, step.class)
		if err != nil {
			return err
		}
		table.Fields = step.fields
		s.Tables = append(s.Tables, table)
		if step.action != "leave" && step.class > controltable.Cosmetic {
			touched[step.flow] = step.class
			p.tryRules(ctx, &s, step)
		}
	}
	if s.Action == "disable" {
		for _, f := range after {
			touched[f] = controltable.Cosmetic
		}
	}
	err := p.suggestRename(ctx, &s)
	if err != nil {
		return err
	}
	s.Downstream, err = p.downstream(ctx, touched)
	if slices.ContainsFunc(s.Downstream, func(t PlannedTable) bool { return t.Stream == s.Name && t.Class == controltable.FullRefresh }) {
		s.Class = controltable.FullRefresh
	}
	p.Streams = append(p.Streams, s)
	return err
}

func (p *planner) table(ctx context.Context, f *pipeline.Flow, action string, class controltable.Class) (PlannedTable, error) {
	t := PlannedTable{Name: f.Node.String(), Stream: f.Name, Kind: f.Kind, Action: action, Class: class}
	own, err := p.size(ctx, f.Node)
	t.Rows, t.Bytes = own.Rows, own.Bytes
	seen := map[*pipeline.Node]bool{}
	for inputs := slices.Clone(f.Reads); len(inputs) > 0 && err == nil; inputs = inputs[1:] {
		switch node := inputs[0]; {
		case seen[node]:
		case node.IsStored():
			var input lake.Pin
			input, err = p.size(ctx, node)
			t.InputRows += input.Rows
		default:
			inputs = append(inputs, node.Flows[0].Reads...)
		}
		seen[inputs[0]] = true
	}
	return t, err
}

func (p *planner) size(ctx context.Context, node *pipeline.Node) (lake.Pin, error) {
	if !node.IsStored() {
		return lake.Pin{}, nil
	}
	head, err := p.env.Head(ctx, node)
	if err != nil {
		return lake.Pin{}, err
	}
	return head.Tables[lake.Target], nil
}

// downstream lists what reads the touched flows' tables, with what that costs each.
func (p *planner) downstream(ctx context.Context, touched map[*pipeline.Flow]controltable.Class) ([]PlannedTable, error) {
	tables := []PlannedTable{}
	if len(touched) == 0 {
		return tables, nil
	}
	costs, listed := map[*pipeline.Node]controltable.Class{}, map[*pipeline.Node]bool{}
	for _, f := range p.env.Graph.WithDownstream(slices.Collect(maps.Keys(touched))) {
		class, isTouched := touched[f]
		for _, input := range f.Reads {
			class = max(class, inherited(f, input, costs[input]))
		}
		// A reader may stop by itself: a sink takes its source's keys, and a streaming table the columns of a view.
		if !isTouched && p.stopping(partnerIn(p.before[strings.ToLower(f.Name)], f), f) != nil {
			class = controltable.FullRefresh
		}
		costs[f.Node] = max(costs[f.Node], class)
		if isTouched || listed[f.Node] {
			continue
		}
		table, err := p.table(ctx, f, "follow", class)
		if err != nil {
			return nil, err
		}
		tables, listed[f.Node] = append(tables, table), true
	}
	return tables, nil
}
