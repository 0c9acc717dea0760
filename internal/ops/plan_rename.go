package ops

import (
	"context"
	"fmt"
	"strings"

	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
)

// foreseeRenames makes the flows as they were, and the lake, look as they will once renamed, so that only other changes cost anything.
// It returns the former name of each stream that the proposal renames, by its new one. Both are in lower case.
func (p *planner) foreseeRenames(ctx context.Context) (map[string]string, error) {
	renaming := flow.FindRenames(ctx, p.env)
	if len(renaming.Pending) == 0 {
		return nil, nil
	}
	formers := map[string]string{}
	for _, rename := range renaming.Pending {
		from, to := strings.ToLower(rename.Stream.RenamedFrom), strings.ToLower(rename.Stream.Name)
		if len(p.before[to]) > 0 || len(p.before[from]) == 0 {
			continue
		}
		formers[to], p.before[to] = from, p.before[from]
		for _, old := range p.before[from] {
			for _, step := range rename.Steps {
				if old.ID() == step.FormerID() && (old.Node.Name == step.Former.Name || old.Node.Name == step.Node.Name) {
					old.Step, old.Node.Name, old.Node.Quarantine = step.Step, step.Node.Name, step.Node.Quarantine
				}
			}
		}
	}
	names := pipeline.FormerNamesOf(renaming.Pending)
	for key, flows := range p.after {
		for _, f := range flows {
			if old := partnerIn(p.before[key], f); old != nil {
				adoptNames(old, f, names)
			}
		}
	}
	return formers, renaming.Foresee(ctx)
}

// adoptNames gives an old flow the fields of the new one that differ only in names.
func adoptNames(old, f *pipeline.Flow, names pipeline.FormerNames) {
	was, former, now := &old.Definition, f.FormerDefinition(names), f.Definition
	was.Name = now.Name
	if was.Source == former.Source {
		was.Source = now.Source
	}
	if was.Target == former.Target {
		was.Target = now.Target
	}
	if was.SQL == former.SQL {
		was.SQL = now.SQL
	}
}

// suggestRename tells of a stream that goes, and whose place a new one seems to take.
func (p *planner) suggestRename(ctx context.Context, s *PlannedStream) error {
	for _, f := range p.after[strings.ToLower(s.Name)] {
		if p.recorded[f] != nil || !f.IsEnabled() || s.Action == "rename" {
			return nil
		}
		former, err := p.env.Predecessor(ctx, f)
		if err != nil {
			return err
		}
		if former != "" {
			s.Suggestion = fmt.Sprintf("it has the source of %s, which goes; to keep that stream's tables and progress, add renamed_from: %[1]s",
				former)
			return nil
		}
	}
	return nil
}
