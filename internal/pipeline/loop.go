package pipeline

import (
	"fmt"
	"slices"
	"strings"

	"ingest/templates"
)

// loops finds the cycles that leave the lake through a sink and come back through a source.
type loops struct {
	Builder
	sinks   []*Flow
	targets []place
	// writers holds the sinks that write into each load flow's source.
	writers map[*Flow][]*Flow
}

// refuseLoops stops each sink whose rows would come back to it, for ever more.
func (b Builder) refuseLoops(g *Graph) {
	l := loops{Builder: b, writers: map[*Flow][]*Flow{}}
	l.sinks = g.Flows(func(f *Flow) bool { return f.Kind == templates.Deliver && f.IsEnabled() && len(f.Problems) == 0 })
	for _, sink := range l.sinks {
		l.targets = append(l.targets, sinkPlace(sink.Definition, b.Dir, b.Secrets))
	}
	for _, sink := range l.sinks {
		if load := l.wayBack(sink, sink, map[*Flow]bool{}); load != nil {
			sink.refuse("target", fmt.Sprintf("the stream %s reads what is written to %s, and its rows reach this sink, "+
				"so they would go round for ever; choose a target outside that stream's source", load.Name, writtenTarget(sink)))
		}
	}
}

// writtenTarget names a target, unless it may hold a password.
func writtenTarget(sink *Flow) string {
	if strings.ContainsAny(sink.Definition.Target, "@?") {
		return "this target"
	}
	return sink.Definition.Target
}

// wayBack returns a load flow, at or upstream of a flow, whose source a sink writes into.
func (l loops) wayBack(sink, from *Flow, seen map[*Flow]bool) *Flow {
	if seen[from] || !from.IsEnabled() {
		return nil
	}
	seen[from] = true
	var upstream []*Flow
	if from.Kind == templates.Load {
		upstream = l.writersOf(from)
		if slices.Contains(upstream, sink) {
			return from
		}
	}
	for _, read := range from.Reads {
		upstream = append(upstream, read.Flows...)
	}
	for _, next := range upstream {
		if load := l.wayBack(sink, next, seen); load != nil {
			return load
		}
	}
	return nil
}

func (l loops) writersOf(load *Flow) []*Flow {
	writers, known := l.writers[load]
	if !known {
		source := sourcePlace(load.Definition, l.Dir, l.Secrets)
		for i, target := range l.targets {
			if source.Reads(target) {
				writers = append(writers, l.sinks[i])
			}
		}
		l.writers[load] = writers
	}
	return writers
}
