package ops

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/internal/workspace/eventlog"
)

// Groups returns the lake's groups that some names mean: tables, or streams, even deleted ones.
// No names mean all. Bronze comes first, and sinks last.
func Groups(ctx context.Context, env *flow.Env, names []string) ([]lake.Name, error) {
	all, err := env.Lake.Names(ctx, lake.Bronze, lake.Silver, lake.Gold, lake.Sinks)
	if err != nil || len(names) == 0 {
		return all, err
	}
	chosen := map[lake.Name]bool{}
	for _, name := range names {
		known := env.Graph.Metadata.Find(name) != nil
		for _, group := range all {
			if strings.EqualFold(group.String(), name) || isWrittenBy(ctx, env, group, name) {
				chosen[group], known = true, true
			}
		}
		if !known {
			return nil, UnknownStream(env.Graph, name)
		}
	}
	return slices.DeleteFunc(all, func(group lake.Name) bool { return !chosen[group] }), nil
}

// UnknownStream returns the error for a name that no stream has, with the nearest that one does.
func UnknownStream(g *pipeline.Graph, name string) error {
	var names []string
	for _, stream := range g.Metadata.Streams {
		names = append(names, stream.Name)
	}
	return fmt.Errorf("%w %q%s", controltable.ErrNotFound, name, fault.DidYouMean(name, names))
}

func isWrittenBy(ctx context.Context, env *flow.Env, group lake.Name, stream string) bool {
	for _, f := range env.Graph.FlowsOf(stream) {
		if f.Node.Name == group {
			return true
		}
	}
	head, err := env.Lake.Open(ctx, group)
	if err != nil {
		return false
	}
	_, wrote := head.Flows[strings.ToLower(stream)]
	return wrote
}

// Maintain expires, compacts and vacuums groups in a run of its own.
func Maintain(ctx context.Context, w *generic.Workspace, env *flow.Env, options workspace.Upkeep) ([]workspace.Maintained, error) {
	run, err := w.StartRun(env, "maintain", workspace.Actor(), true)
	if err != nil {
		return nil, err
	}
	results, status := w.Maintain(ctx, run, options), eventlog.OK
	if slices.ContainsFunc(results, func(result workspace.Maintained) bool { return result.Err != nil }) {
		status = eventlog.Failed
	}
	return results, run.Finish(status)
}
