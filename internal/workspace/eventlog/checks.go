package eventlog

import (
	"fmt"

	"ingest/internal/pipeline/rules"
)

// Checks records how the checks fared on a batch that is no flow's outcome, such as a replay.
func (r *Run) Checks(flow Flow) {
	r.queue(true, func(w *writer) { w.checks(r.ID, flow) })
}

func (w *writer) checks(runID string, f Flow) {
	for _, check := range f.Checks {
		w.insert("check_runs", runID, f.Stream, f.Target, stamp(f.Started),
			check.Name, check.Action, check.Status, check.Offending, orNull(check.AcceptedBy))
		if check.Status == rules.CheckAccepted {
			message := fmt.Sprintf("%s accepted a batch that failed the check %s", check.AcceptedBy, check.Name)
			w.event(Event{RunID: runID, Stream: f.Stream, Target: f.Target, Level: Warning, Kind: "accept", Message: message})
		}
	}
}
