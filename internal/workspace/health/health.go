package health

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
	"ingest/sources"
	"ingest/templates"
)

// Statuses beside those of the event log.
const (
	New      = "new"
	Disabled = "disabled"
	// Inherited is a flow that a branch does not run.
	Inherited = "inherited"
	Invalid   = "invalid"
	Stale     = "stale" // no new data for longer than the stream's freshness, or no value for a column
	Slow      = "slow"  // a run longer than the stream's max_duration
	Behind    = "behind"
)

// Flow is one flow's health.
type Flow struct {
	Stream   string `json:"stream"`
	Pipeline string `json:"pipeline"`
	Target   string `json:"target"`
	Status   string `json:"status"`
	Healthy  bool   `json:"healthy"`
	// Detail is the error, or whatever else explains the status.
	Detail      string    `json:"detail,omitempty"`
	Rows        int64     `json:"rows"`
	Quarantined int64     `json:"quarantined"`
	LastData    time.Time `json:"last_data,omitzero"`
	LastRun     time.Time `json:"last_run,omitzero"`
	// Lag is how far a source on a server is ahead, in LagUnit.
	Lag     *int64 `json:"lag,omitempty"`
	LagUnit string `json:"lag_unit,omitempty"`

	findings []finding
	// isRead is set if the flow can run, and its table could be looked at.
	isRead bool
}

// lagTimeout bounds the wait for a server that does not answer.
const lagTimeout = 5 * time.Second

// Check returns the health of every flow of the streams that keep accepts. With askServers it also measures lag.
// A named view is among them only if it is invalid or blocked, or breaks its contract.
func Check(ctx context.Context, env *flow.Env, keep func(stream string) bool, askServers bool) ([]Flow, error) {
	statuses, err := eventlog.Read(env.Dir, func(log *eventlog.Log) (map[string]eventlog.Status, error) { return log.Statuses(ctx) })
	if err != nil {
		return nil, err
	}
	breaches := map[*pipeline.Flow]error{}
	for _, f := range env.Graph.Flows(func(f *pipeline.Flow) bool { return keep(f.Name) && f.IsEnabled() && len(f.Problems) == 0 }) {
		breaches[f] = env.CheckView(ctx, f)
	}
	blockers := blockersOf(env.Graph, statuses, breaches)
	flows := env.Graph.Flows(func(f *pipeline.Flow) bool {
		return keep(f.Name) && (f.Kind != templates.View || len(f.Problems) > 0 || breaches[f] != nil || blockers[f] != nil)
	})
	runs, err := eventlog.Read(env.Dir, func(log *eventlog.Log) ([]lastRun, error) { return lastRuns(ctx, log, statuses, flows) })
	if err != nil {
		return nil, err
	}
	if runs == nil { // there is no event log
		runs = make([]lastRun, len(flows))
	}
	report := make([]Flow, len(flows))
	var group errgroup.Group
	group.SetLimit(16)
	for i, f := range flows {
		group.Go(func() error {
			report[i] = check(ctx, env, f, runs[i].Status, breaches[f], askServers)
			report[i].block(blockers[f])
			report[i].Detail = env.Secrets.Scrub(report[i].Detail)
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	judgeDurations(flows, runs, report)
	for _, stream := range env.Graph.Metadata.Streams {
		if problems := env.Graph.Invalid[stream.Name]; len(problems) > 0 && keep(stream.Name) {
			entry := Flow{Stream: stream.Name, Pipeline: stream.Pipeline, Status: Invalid, Detail: problems[0].Error()}
			if !stream.IsEnabled() {
				entry.Status, entry.Healthy = Disabled, true
			} else {
				entry.find(failure, "", Invalid, true, entry.Detail)
			}
			report = append(report, entry)
		}
	}
	return report, nil
}

func check(ctx context.Context, env *flow.Env, f *pipeline.Flow, last eventlog.Status, breach error, askServers bool) Flow {
	h := Flow{Stream: f.Name, Pipeline: f.Pipeline, Target: f.Node.String(), Status: last.Status, Detail: last.Error, LastRun: last.CheckedAt}
	var head *lake.Head
	var err error
	if f.Kind != templates.View {
		head, err = env.Head(ctx, f.Node)
	}
	if err == nil && head != nil {
		h.Rows, h.Quarantined = head.Tables[lake.Target].Rows, head.Tables[lake.Rejected].Rows+head.Tables[lake.Malformed].Rows
		h.LastData = head.Tables[lake.Target].ChangedAt
		if f.Kind == templates.Deliver {
			h.Rows, h.LastData = head.Flows[f.ID()].Totals.Written, head.Time
		}
	}
	switch {
	case !f.IsSwitchedOn():
		h.Status, h.Detail = Disabled, ""
	case !f.IsEnabled():
		h.Status, h.Detail = Inherited, ""
	case len(f.Problems) > 0:
		h.Status, h.Detail = Invalid, f.Problems[0].Error()
		h.find(failure, "", Invalid, true, h.Detail)
	case breach != nil:
		h.Status, h.Detail = eventlog.Failed, breach.Error()
		h.find(failure, "", eventlog.Failed, true, h.Detail)
	case err != nil:
		h.Status, h.Detail = eventlog.Failed, err.Error()
	case f.Kind == templates.View:
		h.Status, h.Detail = eventlog.OK, ""
	case f.Share != 0 && !env.Lake.Owns(f.Node.Name) && h.Status != eventlog.Failed && h.Status != eventlog.Skipped:
		h.Status, h.Detail = New, "the branch has yet to build it, and shows the parent's"
	default:
		h.isRead = true
		h.judge(ctx, env, f, head)
		h.judgeColumns(f, head.Flows[f.ID()])
		if askServers && f.Kind == templates.Load && f.IsRemote() {
			h.measureLag(ctx, env, f, head)
		}
	}
	h.Healthy = isHealthy(h.Status)
	return h
}

func (h *Flow) judge(ctx context.Context, env *flow.Env, f *pipeline.Flow, head *lake.Head) {
	if h.Status == "" { // the event log may have been deleted; the lake knows better
		h.Status = eventlog.OK
		if head.Batch == 0 {
			h.Status = New
		}
	}
	if h.Status == eventlog.Failed || h.Status == eventlog.Skipped {
		return
	}
	hasBacklog := env.HasBacklog(ctx, head.Flows[f.ID()])
	if h.Status == eventlog.OK && hasBacklog {
		h.Status, h.Detail = Behind, "what it reads has changed since its last run"
	}
	var source *lake.Head
	if f.Refine != nil && f != firstOfStream(f) {
		source, _ = env.Head(ctx, f.From.Node) // if it cannot be read, its own flow says so
	}
	h.judgeFreshness(f, head, source, hasBacklog)
}

func (h *Flow) measureLag(ctx context.Context, env *flow.Env, f *pipeline.Flow, head *lake.Head) {
	ctx, cancel := context.WithTimeout(ctx, lagTimeout)
	defer cancel()
	if err := h.askLag(ctx, env, f, head); err != nil && h.Detail == "" {
		h.Detail = "lag unknown: " + err.Error()
	}
}

func (h *Flow) askLag(ctx context.Context, env *flow.Env, f *pipeline.Flow, head *lake.Head) error {
	source, _, err := flow.OpenSource(ctx, env, f, func(string) {})
	if err != nil {
		return err
	}
	defer source.Close()
	lagger, ok := source.(sources.Lagger)
	if !ok {
		return nil
	}
	at, err := flow.PositionOf(ctx, head, f)
	if err != nil {
		return err
	}
	amount, unit, err := lagger.Lag(ctx, at)
	if err == nil && unit != "" {
		h.Lag, h.LagUnit = &amount, unit
	}
	return err
}
