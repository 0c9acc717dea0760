package server

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"ingest/generic"
	"ingest/internal/ops/access"
	"ingest/internal/ops/catalog"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/eventlog"
	"ingest/internal/workspace/health"
)

// node is a table, a view or a sink in the pipeline graph.
type node struct {
	Name        string    `json:"name"`
	Layer       string    `json:"layer"`
	Pipeline    string    `json:"pipeline"`
	Streams     []string  `json:"streams"`
	Reads       []string  `json:"reads,omitempty"`
	Status      string    `json:"status"`
	Detail      string    `json:"detail,omitempty"`
	Rows        int64     `json:"rows"`
	Quarantined int64     `json:"quarantined,omitempty"`
	LastData    time.Time `json:"last_data,omitzero"`
	LastRun     time.Time `json:"last_run,omitzero"`
	// Seconds is how long its last run with something to do took.
	Seconds float64 `json:"seconds,omitempty"`
	// Runnable are those of its streams that are enabled, and that the caller may run.
	Runnable []string `json:"runnable,omitempty"`
}

// invalidStream is a stream so wrong that it makes no table.
type invalidStream struct {
	Stream string `json:"stream"`
	Detail string `json:"detail"`
}

// urgency orders the statuses, so that a table with several flows shows the one that matters most.
var urgency = []string{
	health.Disabled, health.Inherited, eventlog.OK, health.New, health.Behind, eventlog.Waiting, eventlog.Canceled, eventlog.Killed,
	health.Slow, health.Stale, eventlog.Skipped, eventlog.Running, health.Invalid, eventlog.Failed,
}

func (c *call) graph() error {
	now, err := c.state.survey(c.ctx, c.env)
	if err != nil {
		return err
	}
	broken := []invalidStream{}
	for i, stream := range c.env.Graph.Metadata.Streams {
		if len(c.env.Graph.Invalid[stream.Name]) == 0 {
			continue
		}
		status := now.flows[eventlog.StatusKey(stream.Name, "")]
		if !status.Healthy && c.scope.OnStream(&c.env.Graph.Metadata.Streams[i]) >= access.Viewer {
			broken = append(broken, invalidStream{stream.Name, c.scope.Message(nil, status.Detail)})
		}
	}
	refused := []string{}
	if c.scope.IsAdmin() {
		for _, problem := range now.unapplied.Refusals {
			refused = append(refused, c.Workspace.Scrub(problem.Error()))
		}
	}
	return c.reply(http.StatusOK, struct {
		Nodes     []node          `json:"nodes"`
		Invalid   []invalidStream `json:"invalid"`
		Conflicts []conflict      `json:"conflicts"`
		Refused   []string        `json:"refused"`
	}{c.nodes(now), broken, c.conflictsIn(now.unapplied), refused})
}

func (c *call) nodes(now *survey) []node {
	nodes, known := []node{}, catalog.New(now.env, c.scope)
	for _, of := range c.env.Graph.Nodes {
		if c.scope.Sees(of.Target()) {
			nodes = append(nodes, c.node(of, now, known))
		}
	}
	return nodes
}

func (c *call) node(of *pipeline.Node, now *survey, known *catalog.Catalog) node {
	n := node{Name: of.String(), Layer: of.Target().Layer(), Pipeline: of.Flows[0].Pipeline, Seconds: now.runs[of.String()].Seconds}
	for _, f := range of.Flows {
		n.Streams = append(n.Streams, f.Name)
		if f.IsSwitchedOn() && c.scope.On(of.Target()) >= access.Steward {
			n.Runnable = append(n.Runnable, f.Name)
		}
		for _, read := range f.Reads {
			if c.scope.Sees(read.Target()) && !slices.Contains(n.Reads, read.String()) {
				n.Reads = append(n.Reads, read.String())
			}
		}
		h := now.flows[eventlog.StatusKey(f.Name, n.Name)]
		if status := cmp.Or(h.Status, eventlog.OK); n.Status == "" || slices.Index(urgency, status) > slices.Index(urgency, n.Status) {
			n.Status, n.Detail = status, known.Detail(f, h)
		}
		n.Rows, n.LastData = h.Rows, h.LastData
		if h.LastRun.After(n.LastRun) {
			n.LastRun = h.LastRun
		}
		if rejected, ok := of.Rejected(); ok && c.scope.Sees(rejected) {
			n.Quarantined = h.Quarantined
		}
	}
	return n
}

func (c *call) run() error {
	var request struct {
		Streams []string `json:"streams"`
	}
	if err := c.read(&request); err != nil {
		return err
	}
	streams := []string{}
	for _, name := range request.Streams {
		stream, err := c.namedStream(name, access.Steward)
		if err != nil {
			return err
		}
		if !*stream.Enabled {
			return refuse(http.StatusConflict, "%s is disabled; enable it first", stream.Name)
		}
		streams = append(streams, stream.Name)
	}
	if len(streams) == 0 && !c.scope.IsAdmin() {
		mayRun := func(f *pipeline.Flow) bool { return f.IsEnabled() && c.scope.On(f.Node.Target()) >= access.Steward }
		for _, f := range c.env.Graph.Flows(mayRun) {
			streams = append(streams, f.Name)
		}
		slices.Sort(streams)
		if len(streams) == 0 {
			return refuse(http.StatusForbidden, "you are not a steward of any stream")
		}
		streams = slices.Compact(streams)
	}
	if err := c.auditRun(streams); err != nil {
		return err
	}
	if err := c.RunNow(generic.Request{Streams: streams, Actor: c.scope.Name}); err != nil {
		return refuse(http.StatusServiceUnavailable, "%v", err)
	}
	return c.reply(http.StatusAccepted, map[string][]string{"streams": streams})
}

// auditRun records who asked, since the service may fold several requests into one run.
func (c *call) auditRun(streams []string) error {
	message := c.scope.Name + " asked for a run"
	if len(streams) == 0 {
		streams, message = []string{""}, message+" of every stream"
	}
	var events []eventlog.Event
	for _, stream := range streams {
		events = append(events, eventlog.Event{Stream: stream, Level: eventlog.Info, Kind: requestKind, Message: message})
	}
	return c.events.Add(c.ctx, events...)
}
