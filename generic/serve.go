package generic

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"ingest/controltable"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
	"ingest/internal/workspace/eventlog"
	"ingest/templates"
)

// ServeOptions connect a service to its host.
type ServeOptions struct {
	// Requests asks for streams to run now, whatever their schedule.
	Requests <-chan Request
	// OnRun is called when a run ends, and OnNotice with each warning. They are never called at the same time.
	OnRun    func(Result)
	OnNotice func(Notice)
}

// Request asks for some streams, or with none for all, to run now.
type Request struct {
	Streams []string
	Actor   string
}

const (
	reloadPace   = time.Second
	serviceActor = "serve"
	// clockSlack is how far the clock may step back without a schedule being read anew.
	clockSlack = time.Minute
)

// service is the state of Serve. Only its own goroutine touches it.
type service struct {
	workspace *Workspace
	options   ServeOptions
	budget    *budget

	env      *flow.Env
	metadata string // what env was built from
	troubles []string
	idle     []string // the rows that were said not to run
	lanes    map[string]*lane
	backoffs map[string]backoff
	running  int
	ended    chan ending
}

type ending struct {
	lane    *lane
	run     *run
	started time.Time
	result  *Result
	err     error
}

// Serve runs each row on its schedule, and continuous ones all the time, until the context ends.
// It picks up changes to the metadata as it goes, and backs off from a stream that fails.
func (w *Workspace) Serve(ctx context.Context, options ServeOptions) error {
	s := &service{workspace: w, options: options, budget: newBudget(), lanes: map[string]*lane{}, backoffs: map[string]backoff{}, ended: make(chan ending)}
	if err := s.reload(ctx); err != nil {
		return err
	}
	reload := time.NewTicker(reloadPace)
	defer reload.Stop()
	for ctx.Err() == nil {
		select {
		case <-time.After(s.start(ctx)):
		case end := <-s.ended:
			s.finish(end)
		case request := <-options.Requests:
			s.keepCurrent(ctx) // it may be for a row that was saved a moment ago
			s.request(request)
		case <-reload.C:
			s.keepCurrent(ctx)
		case <-ctx.Done():
		}
	}
	for s.running > 0 {
		s.finish(<-s.ended)
	}
	for _, l := range s.lanes {
		l.closeSource()
	}
	return nil
}

func (s *service) warn(stream, message string) {
	if s.options.OnNotice != nil {
		s.budget.observing.Lock()
		defer s.budget.observing.Unlock()
		s.options.OnNotice(Notice{Warning: true, Stream: stream, Message: s.workspace.Scrub(message)})
	}
}

func (s *service) keepCurrent(ctx context.Context) {
	if err := s.reload(ctx); err != nil && ctx.Err() == nil {
		s.report(ctx, []string{"the last good rows keep running: " + err.Error()})
	}
	for _, failure := range s.workspace.Notifier().Failures() {
		s.warn("", failure)
	}
}

// report tells of trouble with the metadata once, when it begins.
func (s *service) report(ctx context.Context, troubles []string) {
	for _, trouble := range troubles {
		if slices.Contains(s.troubles, trouble) {
			continue
		}
		s.warn("", trouble)
		if events, err := s.workspace.Events(); err == nil {
			_ = events.Add(ctx, eventlog.Event{Level: eventlog.Error, Kind: "metadata", Message: s.workspace.Scrub(trouble)}) // it was just told
		}
	}
	s.troubles = troubles
}

func (s *service) reload(ctx context.Context) error {
	w := s.workspace
	table, err := w.Control()
	if err != nil {
		return err
	}
	applied, err := table.Apply(ctx, workspace.Actor(), false)
	if err != nil {
		return err
	}
	metadata, err := table.Load(ctx, w.Config().Env)
	if err != nil {
		return err
	}
	text, err := json.Marshal(metadata)
	if err == nil && (string(text) != s.metadata || s.resolvesMore(ctx, metadata)) {
		if err = s.rebuild(ctx, metadata); err == nil {
			s.metadata = string(text)
		}
	}
	if err != nil {
		return err
	}
	var troubles []string
	for _, problem := range slices.Concat(applied.Refusals, applied.Conflicts) {
		troubles = append(troubles, "the last good rows keep running: "+problem.Error())
	}
	s.report(ctx, troubles)
	return nil
}

// resolvesMore reports whether a ${file:…} that held flows back can be read by now.
func (s *service) resolvesMore(ctx context.Context, metadata *controltable.Metadata) bool {
	isHeld := func(f *pipeline.Flow) bool { return f.Unresolved != nil && f.IsEnabled() && len(f.Problems) == 0 }
	held := len(s.env.Graph.Flows(isHeld))
	if held == 0 {
		return false
	}
	env, err := s.workspace.Env(ctx, metadata)
	return err == nil && len(env.Graph.Flows(isHeld)) < held
}

func (s *service) rebuild(ctx context.Context, metadata *controltable.Metadata) error {
	env, err := s.workspace.Env(ctx, metadata)
	if err != nil {
		return err
	}
	last, err := s.workspace.lastRuns(ctx, env.Graph)
	if err != nil {
		return err
	}
	shapes := shapeLanes(env.Graph)
	for name, l := range s.lanes {
		if _, kept := shapes[name]; !kept {
			l.laneShape, l.due = (laneShape{}), (time.Time{})
			if !l.running {
				l.closeSource()
				delete(s.lanes, name)
			}
		}
	}
	for name, shape := range shapes {
		l := cmp.Or(s.lanes[name], &lane{name: name})
		shape.definition += metadata.Settings.Lake
		if l.definition != shape.definition && l.actor == "" {
			l.due, l.planned = nextRun(shape.stream, last[shape.stream]), time.Now()
		}
		l.laneShape, s.lanes[name] = shape, l
		if s.isBackingOff(l) { // any edit may be the cure
			l.runAt(time.Now())
		}
	}
	s.env = env
	clear(s.backoffs)
	s.reportIdle(last)
	return nil
}

// reportIdle tells of the rows whose source the service will never read, once, when they appear.
func (s *service) reportIdle(last map[*controltable.Stream]time.Time) {
	var idle, fresh []string
	for _, f := range s.env.Graph.Flows((*pipeline.Flow).IsEnabled) {
		isDone := f.Once && !last[f.Stream].IsZero()
		if f.Kind != templates.Load || f.Stream.Schedule != "" || isDone || slices.Contains(idle, f.Name) {
			continue
		}
		idle = append(idle, f.Name)
		if !slices.Contains(s.idle, f.Name) {
			fresh = append(fresh, f.Name)
		}
	}
	s.idle = idle
	if fresh != nil {
		s.warn("", "serve does not read the source of a row that has no schedule: "+strings.Join(fresh, ", ")+
			"; set schedule to continuous, @every 5m or a cron line, or run it yourself with: ingest sync --wait NAME")
	}
}

func (s *service) request(request Request) {
	for _, l := range s.lanes {
		asked := l.stream != nil && slices.ContainsFunc(request.Streams, func(name string) bool { return strings.EqualFold(name, l.stream.Name) })
		if asked || l.stream != nil && len(request.Streams) == 0 {
			l.due, l.actor = time.Now(), cmp.Or(request.Actor, serviceActor)
		}
	}
}

// start begins the lanes that are due, and returns how long it is until the next one.
func (s *service) start(ctx context.Context) time.Duration {
	now, wait := time.Now(), reloadPace
	for _, l := range s.lanes {
		if l.running || l.due.IsZero() {
			continue
		}
		// The clock was set back since the lane's time was chosen.
		if l.planned.Round(0).After(now.Round(0).Add(clockSlack)) {
			l.planned = now
			l.runAt(nextRun(l.stream, now))
		}
		if until := max(l.due.Sub(now), l.notBefore.Sub(now)); until > 0 {
			wait = min(wait, until)
			continue
		}
		r := s.prepare(l)
		if r == nil {
			wait = 0
			continue
		}
		l.running, l.due, l.actor = true, time.Time{}, ""
		s.running++
		go func() {
			result, err := r.perform(ctx, s.workspace)
			s.ended <- ending{l, r, now, result, err}
		}()
	}
	return wait
}
