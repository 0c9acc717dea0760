package health

import (
	"context"
	"fmt"
	"time"

	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/eventlog"
)

// MaxDuration returns how long a run of a flow's stream may take, or zero for any time.
func MaxDuration(f *pipeline.Flow) time.Duration {
	limit, _ := metadata.ParseDuration(f.Definition.MaxDuration)
	return limit
}

// lastRun is what the event log says of a flow.
type lastRun struct {
	eventlog.Status
	// took is the time of the run in progress so far, or else of the last that says something. It is read only under a limit.
	took time.Duration
	// tookIn is that run.
	tookIn string
}

func lastRuns(ctx context.Context, log *eventlog.Log, statuses map[string]eventlog.Status, flows []*pipeline.Flow,
) (runs []lastRun, err error) {
	runs = make([]lastRun, len(flows))
	for i := 0; i < len(flows) && err == nil; i++ {
		f, last := flows[i], &runs[i]
		last.Status = statuses[eventlog.StatusKey(f.Name, f.Node.String())]
		switch {
		case MaxDuration(f) == 0:
		case last.Status.Status == eventlog.Running:
			last.took, last.tookIn = time.Since(last.CheckedAt), last.RunID
		default:
			// With nothing new a load has still asked its source, in good time. Any other flow has shown nothing.
			last.tookIn, last.took, err = log.LastWork(ctx, f.Name, f.Node.String())
			if f.Load != nil && last.tookIn != last.RunID {
				last.took = 0
			}
		}
	}
	return runs, err
}

// judgeDurations holds the time of each stream's flows together against its limit. The slices run in parallel.
func judgeDurations(flows []*pipeline.Flow, runs []lastRun, report []Flow) {
	byStep := map[[2]string][]int{}
	for i, f := range flows {
		if report[i].isRead {
			step := [2]string{f.Name, f.Step}
			byStep[step] = append(byStep[step], i)
		}
	}
	for _, members := range byStep {
		first, longest, running := members[0], members[0], ""
		for _, i := range members {
			if runs[i].Status.Status == eventlog.Running {
				running = runs[i].RunID
			}
		}
		var total time.Duration
		for _, i := range members {
			if running != "" && runs[i].tookIn != running {
				runs[i].took = 0
			}
			if total += runs[i].took; runs[i].took > runs[longest].took {
				longest = i
			}
		}
		limit, verb := MaxDuration(flows[first]), "its last run took"
		if running != "" {
			verb = "it is still running after"
		}
		trouble := eventlog.Trouble{Kind: maxDuration, Stream: report[first].Stream, Target: report[first].Target}
		switch {
		case limit > 0 && total > limit:
			message := fmt.Sprintf("%s %s, the longest part in %s; its max_duration is %s",
				verb, total.Round(time.Millisecond), report[longest].Target, flows[first].Definition.MaxDuration)
			report[longest].worsen(Slow, message)
			report[first].findings = append(report[first].findings, finding{trouble, true, message})
		case running == "" || limit == 0:
			report[first].findings = append(report[first].findings, finding{trouble, false, "it finishes in time again"})
		}
	}
}
