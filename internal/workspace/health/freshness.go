package health

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"ingest/internal/lake"
	"ingest/internal/metadata"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/eventlog"
)

// find notes a trouble of the flow, or that it has none of that kind. The first that stands gives the status, unless that is worse.
func (h *Flow) find(kind, subject, status string, stands bool, message string) {
	trouble := eventlog.Trouble{Kind: kind, Stream: h.Stream, Target: h.Target, Subject: subject}
	h.findings = append(h.findings, finding{trouble, stands, message})
	if stands {
		h.worsen(status, message)
	}
}

func (h *Flow) worsen(status, detail string) {
	if isHealthy(h.Status) {
		h.Status, h.Detail, h.Healthy = status, detail, false
	}
}

func isHealthy(status string) bool {
	return !slices.Contains([]string{eventlog.Failed, eventlog.Skipped, Invalid, Stale, Slow}, status)
}

// judgeFreshness looks where a stream's data comes in, and where its filter and rules let that through.
// A view may rightly stay the same. If the flow follows another of its stream, source is the head of the table that it reads.
func (h *Flow) judgeFreshness(f *pipeline.Flow, head, source *lake.Head, isBehind bool) {
	written := f.Definition.Freshness
	limit, _ := metadata.ParseDuration(written) // zero for none
	progress, since, lack := head.Flows[f.ID()], h.LastData, "no new data"
	if source != nil {
		since, lack = progress.LastPassed, f.From.String()+" has had new rows, but the filter and the rules have let none through"
		if since.IsZero() && progress.Totals.Written > 0 { // the first release did not record it
			since = h.LastData
		}
	}
	age := time.Since(since).Round(time.Second)
	switch {
	case limit == 0 || f.IsBackfill() || source == nil && f != firstOfStream(f):
		h.find(freshness, "", Stale, false, "it has no limit now")
	case time.Since(since) <= limit:
		h.find(freshness, "", Stale, false, "new data has arrived")
	case source != nil && (isBehind || progress.Totals.Read == 0 || !source.Tables[f.From.Role].ChangedAt.After(since)):
		// It has had nothing to let through, or has yet to look. If that is a trouble, it is its source's.
	case !since.IsZero():
		h.find(freshness, "", Stale, true, fmt.Sprintf("%s for %s; its freshness is %s", lack, age, written))
	case source != nil:
		h.find(freshness, "", Stale, true, lack+"; its freshness is "+written)
	case !h.LastRun.IsZero() && h.Status != eventlog.Running:
		h.find(freshness, "", Stale, true, "no data has ever arrived; its freshness is "+written)
	}
}

// judgeColumns finds the columns of bronze that have stopped getting values because all are rescued.
// A single one may be a stray, until the stream's freshness has passed.
func (h *Flow) judgeColumns(f *pipeline.Flow, progress lake.Progress) {
	limit, _ := metadata.ParseDuration(f.Definition.Freshness) // zero for none
	for _, name := range slices.Sorted(maps.Keys(progress.Rescuing)) {
		streak := progress.Rescuing[name]
		if streak.Values > 1 || limit > 0 && time.Since(streak.Since) > limit {
			h.find(freshness, name, Stale, true, fmt.Sprintf("every new value of the column %s since %s (%d) was rescued to NULL, and is in "+
				"_rescued_data; set the option that reads them, or the column's type in schema",
				name, streak.Since.Format(time.RFC3339), streak.Values))
		}
	}
}

func firstOfStream(f *pipeline.Flow) *pipeline.Flow {
	for _, read := range f.Reads {
		for _, upstream := range read.Flows {
			if upstream.Stream == f.Stream && len(upstream.Problems) == 0 {
				return firstOfStream(upstream)
			}
		}
	}
	return f
}
