package ops

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/fault"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/pipeline/refresh"
	"ingest/internal/workspace/eventlog"
	"ingest/templates"
)

// Explanation is a stream, or those of its flows that make one table.
type Explanation struct {
	Name     string          `json:"name"`
	Template string          `json:"template"`
	Pipeline string          `json:"pipeline"`
	Enabled  bool            `json:"enabled"`
	Flows    []ExplainedFlow `json:"flows"`
	Problems []string        `json:"problems,omitempty"`
}

// ExplainedFlow is one step of a stream.
type ExplainedFlow struct {
	Kind   templates.Kind `json:"kind"`
	Target string         `json:"target"`
	Reads  []string       `json:"reads"`
	Engine string         `json:"engine"`
	// Settings are the fields that shape the rows, in the order in which they apply.
	Settings []Setting `json:"settings,omitempty"`
	SQL      string    `json:"sql,omitempty"`
	// Views has the SQL of the named views that SQL reads.
	Views []Setting `json:"views,omitempty"`
	// The embedded Choice is how a materialized view follows a change, and empty until that is known.
	refresh.Choice
	Last *refresh.Choice `json:"last,omitempty"`
	Next *refresh.Choice `json:"next,omitempty"`
	// Waiting names an input that has no data yet.
	Waiting string `json:"waiting,omitempty"`
	// LastRun is the last that did something or failed.
	LastRun *eventlog.TimedRun `json:"last_run,omitempty"`
}

// Setting is a name, and its value as text.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Explain explains a stream, or the flows that make a table. It writes nothing.
func Explain(ctx context.Context, env *flow.Env, name string) ([]Explanation, error) {
	g := env.Graph
	flows := g.FlowsOf(name)
	if stream, ok := invalidStream(g, name); ok && len(flows) == 0 {
		return []Explanation{stream}, nil
	}
	if len(flows) == 0 {
		flows = g.Flows(func(f *pipeline.Flow) bool {
			return strings.EqualFold(f.Node.String(), name) || strings.EqualFold(f.Node.Name.Table, name)
		})
	}
	if len(flows) == 0 {
		var names []string
		for _, node := range g.Nodes {
			names = append(names, node.Flows[0].Name, node.Name.Table, node.String())
		}
		names = slices.Compact(slices.Sorted(slices.Values(names)))
		return nil, unknown(fmt.Sprintf("no stream or table is named %q%s", name, fault.DidYouMean(name, names)))
	}
	var streams []Explanation
	for _, f := range flows {
		i := slices.IndexFunc(streams, func(s Explanation) bool { return s.Name == f.Name })
		if i < 0 {
			i = len(streams)
			streams = append(streams, Explanation{Name: f.Name, Template: f.Template, Pipeline: f.Pipeline, Enabled: f.IsSwitchedOn()})
		}
		streams[i].add(ctx, env, f)
	}
	return streams, ctx.Err()
}

type unknown string

func (u unknown) Error() string        { return string(u) }
func (u unknown) Is(target error) bool { return target == controltable.ErrNotFound }

func invalidStream(g *pipeline.Graph, name string) (Explanation, bool) {
	for _, row := range g.Metadata.Streams {
		if strings.EqualFold(row.Name, name) {
			stream := Explanation{Name: row.Name, Template: row.Template, Pipeline: row.Pipeline, Enabled: row.IsEnabled()}
			for _, problem := range g.Invalid[row.Name] {
				stream.note(problem)
			}
			return stream, true
		}
	}
	return Explanation{}, false
}

func (s *Explanation) note(problem error) {
	if text := secret.Mask(problem.Error()); !slices.Contains(s.Problems, text) {
		s.Problems = append(s.Problems, text)
	}
}

func (s *Explanation) add(ctx context.Context, env *flow.Env, f *pipeline.Flow) {
	explained := ExplainedFlow{Kind: f.Kind, Target: f.Node.String(), Engine: f.Engine, SQL: strings.TrimSpace(f.SQL)}
	explained.Settings = settings(f.Definition)
	switch f.Kind {
	case templates.Load:
		explained.Reads = []string{secret.Mask(f.Definition.Source)}
	case templates.Deliver:
		explained.Target = secret.Mask(f.Definition.Target)
	default:
	}
	for _, node := range f.Reads {
		explained.Reads = append(explained.Reads, node.String())
	}
	explained.addViews(f)
	for _, problem := range f.Problems {
		s.note(problem)
	}
	if f.Kind == templates.Materialize && len(f.Problems) == 0 {
		if err := explained.addRefresh(ctx, env, f); err != nil {
			s.note(flow.Place(f, err))
		}
	}
	var err error
	explained.LastRun, err = eventlog.Read(env.Dir, func(log *eventlog.Log) (*eventlog.TimedRun, error) {
		return log.LastTimedRun(ctx, f.Name, f.Node.String())
	})
	if err != nil {
		s.note(err)
	}
	s.Flows = append(s.Flows, explained)
}

func (e *ExplainedFlow) addViews(f *pipeline.Flow) {
	for _, node := range f.Reads {
		if node.Kind == templates.View && !slices.ContainsFunc(e.Views, func(view Setting) bool { return view.Name == node.String() }) {
			e.Views = append(e.Views, Setting{node.String(), strings.TrimSpace(node.Flows[0].SQL)})
			e.addViews(node.Flows[0])
		}
	}
}

func (e *ExplainedFlow) addRefresh(ctx context.Context, env *flow.Env, f *pipeline.Flow) error {
	view, err := env.View(ctx, f)
	if waiting, ok := errors.AsType[flow.Waiting](err); ok {
		e.Waiting, e.Reason = waiting.For, env.Graph.AlwaysFull(f)
		if e.Reason != "" {
			e.Technique = refresh.Full
		}
		return nil
	} else if err != nil {
		return err
	}
	head, err := env.Head(ctx, f.Node)
	if err != nil {
		return err
	}
	if last := view.Last(head); last.Technique != "" {
		e.Last = &last
	}
	session := env.Session(f)
	defer session.Close()
	usual, next, err := view.Explain(ctx, session, head)
	if err == nil {
		e.Choice, e.Next = usual, &next
	}
	return err
}

// settings leaves out options, which may hold a password.
func settings(row controltable.Row) (all []Setting) {
	unlisted := []string{"template", "schema_evolution", "gold", "sql"}
	var fields map[string]json.RawMessage
	text, _ := json.Marshal(row)
	_ = json.Unmarshal(text, &fields)
	for _, field := range controltable.RowFields() {
		var list []string
		name, value := field.Name, string(fields[field.Name])
		switch {
		case value == "", field.Class == controltable.Cosmetic, field.Secrets, slices.Contains(unlisted, name):
			continue
		case name == "expectations":
			for _, rule := range row.Expectations {
				all = append(all, Setting{"rule " + rule.Name, rule.Expr + ", or " + rule.Action})
			}
			continue
		case json.Unmarshal(fields[name], &list) == nil:
			value = strings.Join(list, ", ")
		default:
			_ = json.Unmarshal(fields[name], &value) // text loses its quotes; anything else stays as it is
		}
		all = append(all, Setting{name, value})
	}
	return all
}
