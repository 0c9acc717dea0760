package ops

import (
	"maps"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/pipeline"
	"ingest/templates"
)

// step is a flow that is new, changed or gone.
type step struct {
	// flow is the new one, unless it is gone.
	flow, old *pipeline.Flow
	action    string
	class     controltable.Class
	fields    []controltable.Difference
}

func isView(f *pipeline.Flow) bool {
	return f.Kind == templates.View || f.Kind == templates.Materialize
}

func partnerIn(flows []*pipeline.Flow, f *pipeline.Flow) *pipeline.Flow {
	for _, other := range flows {
		if other.ID() == f.ID() && strings.EqualFold(other.Node.String(), f.Node.String()) {
			return other
		}
	}
	return nil
}

func compareFlows(before, after []*pipeline.Flow) (steps []step) {
	for _, f := range after {
		s := step{flow: f, old: partnerIn(before, f), action: "create", class: controltable.NewRows}
		if s.old != nil {
			s.action, s.class, s.fields = "change", controltable.Cosmetic, controltable.Compare(s.old.Definition, f.Definition)
		} else if isView(f) {
			s.class = controltable.Recompute
		}
		if s.old == nil || len(s.fields) > 0 {
			steps = append(steps, s)
		}
	}
	for _, f := range before {
		// With no flows at all the stream is invalid, which is reported as that.
		if len(after) > 0 && partnerIn(after, f) == nil {
			steps = append(steps, step{flow: f, action: "leave"})
		}
	}
	return steps
}

// weigh gives the step, and each of its fields, its class.
func (p *planner) weigh(s *step) {
	if s.action == "leave" {
		return
	}
	stopping := p.stopping(s.old, s.flow)
	if s.old == nil && len(stopping) > 0 { // such as a stream that joins a table with other keys
		s.class = controltable.FullRefresh
	}
	for i, d := range s.fields {
		s.fields[i].Class = classIn(s.old, s.flow, d, stopping)
		s.class = max(s.class, s.fields[i].Class)
	}
}

// classIn adjusts a field's declared class to the flow that it is in. stopping are the fields that stop that flow.
func classIn(old, f *pipeline.Flow, d controltable.Difference, stopping []string) controltable.Class {
	was, inOld := old.SharedShape()[d.Field]
	is, inNew := f.SharedShape()[d.Field]
	switch {
	case slices.Contains(stopping, d.Field):
		return controltable.FullRefresh
	case d.Class == controltable.Cosmetic, inOld && inNew && was == is: // such as keys in another order
		return controltable.Cosmetic
	case isView(f):
		return controltable.Recompute
	}
	return controltable.NewRows
}

// stopping returns the fields whose change would stop a flow until a full refresh. What the lake
// records of the flow counts before its old definition, which may never have run.
func (p *planner) stopping(old, f *pipeline.Flow) (fields []string) {
	if f.Kind == templates.View {
		return nil
	}
	if outdated := p.found.Outdated[f]; outdated != nil {
		fields = slices.Clone(outdated.Fields)
	}
	if old == nil {
		return fields
	}
	was := old.Shape()
	maps.Copy(was, p.recorded[f])
	if outdated := pipeline.Classify(f, was, f.Shape()); outdated != nil {
		fields = append(fields, outdated.Fields...)
	}
	return fields
}

// classify gives each of the stream's fields the class of what it does to the flows.
func (s *PlannedStream) classify(steps []step, expands bool) {
	effects := map[string]controltable.Class{}
	for _, step := range steps {
		s.Class = max(s.Class, step.class)
		for _, field := range step.causes() {
			effects[field.Field] = max(effects[field.Field], field.Class)
		}
	}
	has := func(action string) bool {
		return slices.ContainsFunc(steps, func(st step) bool { return st.action == action && !isView(st.flow) })
	}
	for i, d := range s.Fields {
		_, hasEffect := effects[d.Field]
		switch {
		case s.Action == "insert", !hasEffect && has("create") && has("leave"): // a new table has nothing to compare with
			s.Fields[i].Class = min(d.Class, controltable.NewRows)
		case d.Field == "params" || d.Field == "template":
			s.Fields[i].Class = max(effects["params"], effects["template"])
		case expands:
			s.Fields[i].Class = effects[d.Field]
		}
		s.Class = max(s.Class, s.Fields[i].Class)
	}
	if s.Action == "insert" && slices.ContainsFunc(steps, func(st step) bool { return !isView(st.flow) }) {
		s.Class = controltable.NewRows
	}
}

// causes returns the stream's fields that lead to the step, each with its class.
func (s step) causes() (fields []controltable.Difference) {
	changed := s.fields
	if s.action == "create" {
		changed = []controltable.Difference{{Field: "target", Class: s.class}, {Field: "template", Class: s.class}}
	}
	for _, d := range changed {
		// A field that is now unset came from somewhere only in the old flow.
		for _, f := range []*pipeline.Flow{s.flow, s.old} {
			if f != nil {
				origin, _, _ := strings.Cut(f.Origin(d.Field), ".")
				fields = append(fields, controltable.Difference{Field: origin, Class: d.Class})
			}
		}
	}
	return fields
}

// inherited is what a change of some class to an input costs a flow that reads it.
func inherited(f *pipeline.Flow, input *pipeline.Node, class controltable.Class) controltable.Class {
	switch {
	case class <= controltable.NewRows:
		return class
	case isView(f):
		return controltable.Recompute
	case f.Kind == templates.Refine && f.From.Node == input:
		return controltable.FullRefresh
	}
	return controltable.NewRows
}
