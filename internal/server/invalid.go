package server

import (
	"context"
	"slices"

	"ingest/controltable"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
	"ingest/templates"
)

// withInvalid adds to a graph the tables of the streams that have become too wrong to make any. They still hold their rows,
// so the pages show them, as invalid. Nothing is run or planned on this graph.
func (s *state) withInvalid(ctx context.Context, env *flow.Env) (*flow.Env, error) {
	if len(env.Graph.Invalid) == 0 {
		return env, nil
	}
	ran, err := s.events.Statuses(ctx)
	if err != nil {
		return nil, err
	}
	metadata := *env.Graph.Metadata
	metadata.Streams = slices.Clone(metadata.Streams)
	for i := range metadata.Streams {
		if stream := &metadata.Streams[i]; len(env.Graph.Invalid[stream.Name]) > 0 {
			if err := s.standIn(ctx, env.Graph, stream, ran); err != nil {
				return nil, err
			}
		}
	}
	shown, err := s.workspace.Env(ctx, &metadata)
	if err == nil {
		shown.Graph.Invalid = env.Graph.Invalid
	}
	return shown, err
}

// standIn gives an invalid stream its newest definition that has run, and whose tables no other stream has.
func (s *state) standIn(ctx context.Context, g *pipeline.Graph, stream *controltable.Stream, ran map[string]eventlog.Status) error {
	table, err := s.workspace.Control()
	if err != nil {
		return err
	}
	versions, err := table.Versions(ctx, s.workspace.Config().Env, stream.Name)
	// If a variable or a template is gone, no version loads any more.
	unknown := []controltable.Row{{Source: "(unknown)"}, {Template: "materialized_view", SQL: "SELECT NULL AS unknown"}}
	hasRun := func(f templates.Flow) bool { return ran[eventlog.StatusKey(f.Name, f.Target)].Status != "" }
	isTaken := func(f templates.Flow) bool {
		_, taken := g.Find(f.Target)
		return taken
	}
	for _, row := range append(versions, unknown...) {
		// Grants go by today's pipeline and tags.
		row.Name, row.Pipeline, row.Tags, row.Enabled, row.RenamedFrom = stream.Name, stream.Pipeline, stream.Tags, stream.Enabled, ""
		if steps, _ := templates.Expand(row, g.Metadata.Templates); slices.ContainsFunc(steps, hasRun) && !slices.ContainsFunc(steps, isTaken) {
			stream.Row, stream.Problems = row, g.Invalid[stream.Name]
			break
		}
	}
	return err
}
