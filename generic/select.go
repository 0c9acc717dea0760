package generic

import (
	"fmt"
	"slices"
	"strings"

	"ingest/controltable"
	"ingest/internal/fault"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/templates"
)

// selection is what a run is to do.
type selection struct {
	// streams are the streams that were asked for, and flows theirs and all that depend on them.
	streams []*controltable.Stream
	flows   []*pipeline.Flow
	// rebuilds are the nodes of a full refresh.
	rebuilds map[*pipeline.Node]bool
	accepted flow.Acceptance
}

// choose selects a run's flows. If due is set, it says which of the streams that have a schedule may run.
func choose(g *pipeline.Graph, options SyncOptions, due func(*controltable.Stream) bool) (selection, error) {
	options.Streams = withWriters(g, options.Streams)
	streams, err := chooseStreams(g.Metadata, options)
	if err != nil {
		return selection{}, err
	}
	s := selection{streams: streams}
	held := func(*controltable.Stream) bool { return false }
	if due != nil {
		s.streams = slices.DeleteFunc(s.streams, func(stream *controltable.Stream) bool { return !due(stream) })
		held = func(stream *controltable.Stream) bool { return hasOwnSchedule(stream) && !due(stream) }
	}
	named := map[*controltable.Stream]bool{}
	for _, stream := range s.streams {
		named[stream] = stream.IsEnabled()
	}
	asked := g.Flows(func(f *pipeline.Flow) bool { return named[f.Stream] })
	if options.Resync && !slices.ContainsFunc(asked, func(f *pipeline.Flow) bool { return f.Load != nil }) {
		return s, fmt.Errorf("%w: --resync goes with the names of enabled streams that read a database", ErrOptions)
	}
	s.accepted = flow.Acceptance{Checks: options.Accept, Flows: asked, By: options.Actor}
	if err := s.accepted.Validate(); err != nil {
		return s, fmt.Errorf("%w: %w", ErrOptions, err)
	}
	s.flows = g.Following(asked, func(f *pipeline.Flow) bool { return !held(f.Stream) })
	s.flows = slices.DeleteFunc(s.flows, func(f *pipeline.Flow) bool { return !f.IsEnabled() })
	s.rebuilds = map[*pipeline.Node]bool{}
	if !options.FullRefresh {
		return s, nil
	}
	asked = slices.DeleteFunc(slices.Clone(asked), func(f *pipeline.Flow) bool { return f.Kind == templates.Load && !options.Reread })
	for _, f := range g.WithDownstream(asked) {
		// Downstream, a protected view just recomputes, and a sink sends again only if it is named.
		follows := f.Kind == templates.Refine || f.Kind == templates.Materialize && !f.Protected
		if f.IsEnabled() && f.Kind != templates.View && (named[f.Stream] || follows) {
			s.rebuilds[f.Node] = true
		}
	}
	return s, nil
}

func checkFlags(options SyncOptions) error {
	switch {
	case options.Reread && !options.FullRefresh:
		return fmt.Errorf("%w: --reread goes with --full-refresh", ErrOptions)
	case options.AllowLoss && !options.FullRefresh:
		return fmt.Errorf("%w: --allow-loss goes with --full-refresh", ErrOptions)
	case options.TakeOver && len(options.Streams) == 0:
		return fmt.Errorf("%w: --take-over goes with the names of the streams, and for sinks with --full-refresh", ErrOptions)
	case len(options.Accept) > 0 && len(options.Streams) == 0:
		return fmt.Errorf("%w: --accept goes with the name of the stream, as in: ingest sync NAME --accept CHECK", ErrOptions)
	case options.Resync && (options.FullRefresh || len(options.Streams) == 0):
		return fmt.Errorf("%w: --resync goes with the names of the streams, and without --full-refresh", ErrOptions)
	}
	return nil
}

// withWriters puts the flows' streams of a streaming table in place of its name, unless a stream has that name.
func withWriters(g *pipeline.Graph, names []string) (streams []string) {
	for _, name := range names {
		writers := g.Flows(func(f *pipeline.Flow) bool {
			return f.Kind == templates.Refine && f.IsEnabled() && strings.EqualFold(f.Node.Name.Table, name)
		})
		if len(writers) == 0 || g.Metadata.Find(name) != nil {
			streams = append(streams, name)
			continue
		}
		for _, f := range writers {
			streams = append(streams, f.Name)
		}
	}
	return streams
}

func chooseStreams(metadata *controltable.Metadata, options SyncOptions) ([]*controltable.Stream, error) {
	if err := checkFlags(options); err != nil {
		return nil, err
	}
	var names, pipelines []string
	var chosen []*controltable.Stream
	for i := range metadata.Streams {
		stream := &metadata.Streams[i]
		names, pipelines = append(names, stream.Name), append(pipelines, stream.Pipeline)
		isNamed := slices.ContainsFunc(options.Streams, func(name string) bool { return strings.EqualFold(name, stream.Name) })
		inPipeline := options.Pipeline == "" || strings.EqualFold(options.Pipeline, stream.Pipeline)
		if inPipeline && (isNamed || len(options.Streams) == 0 && stream.IsEnabled()) {
			chosen = append(chosen, stream)
		} else if isNamed {
			return nil, fmt.Errorf("%w: %s is in the pipeline %s, not %s", ErrOptions, stream.Name, stream.Pipeline, options.Pipeline)
		}
	}
	for _, name := range options.Streams {
		if metadata.Find(name) == nil {
			return nil, fmt.Errorf("%w: there is no stream %q%s", ErrOptions, name, fault.DidYouMean(name, names))
		}
	}
	if options.Pipeline != "" && !slices.ContainsFunc(pipelines, func(p string) bool { return strings.EqualFold(p, options.Pipeline) }) {
		slices.Sort(pipelines)
		hint := fault.DidYouMean(options.Pipeline, slices.Compact(pipelines))
		return nil, fmt.Errorf("%w: there is no pipeline %q%s", ErrOptions, options.Pipeline, hint)
	}
	return chosen, nil
}

// checkUnprotected refuses to rebuild a protected table, or one from which a protected table takes
// its rows one by one: that would have to be rebuilt too.
func checkUnprotected(g *pipeline.Graph, node *pipeline.Node) error {
	for _, f := range g.WithDownstream(node.Flows) {
		switch {
		case f.Protected && f.Node == node:
			return fmt.Errorf("%s is protected, so %s is not rebuilt; to allow it, set protected to false", f.Name, node)
		case f.Protected && f.Kind == templates.Refine:
			return fmt.Errorf("%s is not rebuilt, because %s depends on it and %s is protected; to allow it, set protected to false",
				node, f.Node, f.Name)
		}
	}
	return nil
}
