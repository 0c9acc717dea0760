package health

import (
	"ingest/internal/pipeline"
	"ingest/internal/workspace/eventlog"
)

// blockersOf carries failures downstream. It returns, for each flow that one holds up, the input by which it does.
func blockersOf(g *pipeline.Graph, statuses map[string]eventlog.Status, breaches map[*pipeline.Flow]error,
) map[*pipeline.Flow]*pipeline.Node {
	blockers, isStuck := map[*pipeline.Flow]*pipeline.Node{}, map[*pipeline.Node]bool{}
	for _, f := range g.Flows((*pipeline.Flow).IsEnabled) {
		for _, input := range f.Reads {
			// A stream's own load runs with it, and what it took before it failed goes on.
			isOwnLoad := input.Flows[0].Load != nil && input.Flows[0].Stream == f.Stream
			if isStuck[input] && !isOwnLoad && blockers[f] == nil {
				blockers[f] = input
			}
		}
		last := statuses[eventlog.StatusKey(f.Name, f.Node.String())].Status
		hasStopped := f.Node.View() == nil && (last == eventlog.Failed || last == eventlog.Skipped)
		isStuck[f.Node] = isStuck[f.Node] || hasStopped || blockers[f] != nil || len(f.Problems) > 0 || breaches[f] != nil
	}
	return blockers
}

// block marks a flow whose input is stuck. If it ran by itself, it found nothing new, but it is not up to date.
func (h *Flow) block(input *pipeline.Node) {
	if input != nil && (h.Status == eventlog.OK || h.Status == Behind) {
		h.worsen(eventlog.Skipped, input.String()+" was not brought up to date")
	}
}
