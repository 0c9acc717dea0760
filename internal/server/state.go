package server

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/metadata/controldb"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
	"ingest/internal/workspace/health"
)

const (
	// surveyLife lets many open pages share one survey.
	surveyLife = 250 * time.Millisecond
	// headLife bounds how long a change that logs no event, such as a run on another host, goes unseen.
	headLife = 30 * time.Second
	// filesLife spares merging the YAML at each poll while a conflict stands.
	filesLife = 2 * time.Second
	// mostEvents is how many events are worth reading to spare opening every table.
	mostEvents = 5000
)

// state keeps what is costly to work out for a thousand streams: the graph, and each table's head.
type state struct {
	workspace *generic.Workspace
	db        *sql.DB
	events    *eventlog.Log

	building     sync.Mutex
	revision     string
	exact, shown *flow.Env

	surveying sync.Mutex
	last      *survey
}

// survey is the health of every flow at one moment.
type survey struct {
	// env has the heads that the survey went by.
	env *flow.Env
	// flows are by eventlog.StatusKey, and runs by table.
	flows map[string]health.Flow
	runs  map[string]eventlog.FlowRun
	// unapplied is what of the YAML was held back when it was last read.
	unapplied controltable.Report

	at, headsAt, filesAt time.Time
	lastEvent            int64
}

// current returns the graph of the control table as it is now, so that a change to a grant holds at once.
// The graph that is shown also has the tables of invalid streams.
func (s *state) current(ctx context.Context) (exact, shown *flow.Env, err error) {
	s.building.Lock()
	defer s.building.Unlock()
	revision, err := controldb.Revision(ctx, s.db)
	if err != nil {
		return nil, nil, err
	}
	parent, err := s.workspace.ParentRevision(ctx)
	revision += parent
	if err != nil || revision == s.revision {
		return s.exact, s.shown, err
	}
	if exact, err = s.workspace.Current(ctx); err != nil {
		return nil, nil, err
	}
	if shown, err = s.withInvalid(ctx, exact); err == nil {
		s.revision, s.exact, s.shown = revision, exact, shown
	}
	return exact, shown, err
}

// survey opens only the tables that are being written, or that the event log has new events of.
func (s *state) survey(ctx context.Context, env *flow.Env) (*survey, error) {
	s.surveying.Lock()
	defer s.surveying.Unlock()
	last := s.last
	if last == nil || last.env.Graph != env.Graph || time.Since(last.headsAt) > headLife {
		last = &survey{env: env.Fresh(), headsAt: time.Now()}
	}
	recent, err := s.events.Events(ctx, eventlog.Filter{After: last.lastEvent, Limit: mostEvents})
	if err != nil || len(recent) == 0 && time.Since(last.at) < surveyLife {
		return last, err
	}
	next := &survey{env: last.env, headsAt: last.headsAt, lastEvent: last.lastEvent, unapplied: last.unapplied, filesAt: last.filesAt}
	if time.Since(last.filesAt) > filesLife {
		next.unapplied, next.filesAt = s.unapplied(ctx), time.Now()
	}
	if len(recent) == mostEvents {
		next.env = env.Fresh()
	}
	for _, event := range recent {
		next.forget(event.Target)
		next.lastEvent = event.ID
	}
	for _, f := range last.flows {
		if f.Status == eventlog.Running {
			next.forget(f.Target)
		}
	}
	if err := next.take(ctx, s.events); err != nil {
		return nil, err
	}
	s.last = next
	return next, nil
}

func (s *survey) forget(target string) {
	if table, ok := s.env.Graph.Find(target); ok {
		s.env.Forget(table.Node)
	}
}

func (s *survey) take(ctx context.Context, events *eventlog.Log) error {
	flows, err := health.Check(ctx, s.env, func(string) bool { return true }, false)
	if err != nil {
		return err
	}
	s.flows, s.runs = map[string]health.Flow{}, map[string]eventlog.FlowRun{}
	for _, f := range flows {
		s.flows[eventlog.StatusKey(f.Stream, f.Target)] = f
	}
	runs, err := events.LastFlowRuns(ctx)
	for _, run := range runs {
		s.runs[run.Target] = run
	}
	s.at = time.Now()
	return err
}

// unapplied reports files that cannot even be listed as refused.
func (s *state) unapplied(ctx context.Context) (report controltable.Report) {
	table, err := s.workspace.Control()
	if err == nil {
		report, err = table.Unapplied(ctx)
	}
	if err != nil && ctx.Err() == nil {
		report.Refusals = []controltable.Problem{{Message: err.Error()}}
	}
	return report
}
