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
	// Accept names checks of Table, whose failure then holds nothing back in that run. Such a run reads no source.
	Accept []string
	Table  string
}

const (
	reloadInterval = time.Second
	serviceActor   = "serve"
	// clockSlack is how far the clock may step back without a schedule being read anew.
	clockSlack = time.Minute
)

// service is the state of Serve. Only its own goroutine touches it.
type service struct {
	workspace *Workspace
	options   ServeOptions
	limits    *limits

	files    controltable.Watcher
	env      *flow.Env
	metadata string // what env was built from
	problems []string
	idle     []string // the streams that were said not to run
	jobs     map[string]*job
	backoffs map[string]backoff
	running  int
	ended    chan runEnd
}

type runEnd struct {
	job     *job
	run     *run
	started time.Time
	result  *Result
	err     error
}

// Serve runs each stream on its schedule, and continuous ones all the time, until the context ends.
// It picks up changes to the metadata as it goes, and backs off from a stream that fails.
func (w *Workspace) Serve(ctx context.Context, options ServeOptions) error {
	s := &service{workspace: w, options: options, limits: newLimits(), ended: make(chan runEnd)}
	s.jobs, s.backoffs = map[string]*job{}, map[string]backoff{}
	if err := s.reload(ctx); err != nil {
		return err
	}
	reload := time.NewTicker(reloadInterval)
	defer reload.Stop()
	for ctx.Err() == nil {
		select {
		case <-time.After(s.start(ctx)):
		case end := <-s.ended:
			s.finish(end)
		case request := <-options.Requests:
			s.keepCurrent(ctx) // it may be for a stream that was saved a moment ago
			s.request(request)
		case <-reload.C:
			s.keepCurrent(ctx)
		case <-ctx.Done():
		}
	}
	for s.running > 0 {
		s.finish(<-s.ended)
	}
	for _, j := range s.jobs {
		j.closeSource()
	}
	return nil
}

func (s *service) warn(stream, message string) {
	if s.options.OnNotice != nil {
		s.limits.observing.Lock()
		defer s.limits.observing.Unlock()
		s.options.OnNotice(Notice{Warning: true, Stream: stream, Message: s.workspace.Scrub(message)})
	}
}

func (s *service) keepCurrent(ctx context.Context) {
	if err := s.reload(ctx); err != nil && ctx.Err() == nil {
		s.report(ctx, []string{"the last good definitions keep running: " + err.Error()})
	}
	for _, failure := range s.workspace.Notifier().Failures() {
		s.warn("", failure)
	}
}

// report tells of a problem with the metadata once, when it begins.
func (s *service) report(ctx context.Context, problems []string) {
	for _, problem := range problems {
		if slices.Contains(s.problems, problem) {
			continue
		}
		s.warn("", problem)
		if events, err := s.workspace.Events(); err == nil {
			event := eventlog.Event{Level: eventlog.Error, Kind: "metadata", Message: s.workspace.Scrub(problem)}
			_ = events.Add(ctx, event) // it was just told
		}
	}
	s.problems = problems
}

func (s *service) reload(ctx context.Context) error {
	table, err := s.workspace.Control()
	if err != nil {
		return err
	}
	applied, err := s.files.Apply(ctx, table, workspace.Actor(), time.Now())
	if err != nil {
		return err
	}
	metadata, err := s.workspace.Metadata(ctx)
	if err != nil {
		return err
	}
	text, err := json.Marshal(metadata)
	if err != nil {
		return err
	}
	parent, err := s.workspace.ParentRevision(ctx)
	if err != nil {
		return err
	}
	text = append(text, parent...)
	if string(text) != s.metadata || s.resolvesMore(ctx, metadata) {
		if err := s.replan(ctx, metadata); err != nil {
			return err
		}
		s.metadata = string(text)
	}
	var problems []string
	for _, problem := range slices.Concat(applied.Refusals, applied.Conflicts) {
		problems = append(problems, "the last good definitions keep running: "+problem.Error())
	}
	s.report(ctx, problems)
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

func (s *service) replan(ctx context.Context, metadata *controltable.Metadata) error {
	env, err := s.workspace.Env(ctx, metadata)
	if err != nil {
		return err
	}
	last, err := s.workspace.lastRuns(ctx, env.Graph)
	if err != nil {
		return err
	}
	specs := planJobs(env.Graph)
	for name, j := range s.jobs {
		if _, kept := specs[name]; !kept {
			j.jobSpec, j.due = jobSpec{}, time.Time{}
			if !j.running {
				j.closeSource()
				delete(s.jobs, name)
			}
		}
	}
	for name, spec := range specs {
		j := cmp.Or(s.jobs[name], &job{name: name})
		spec.definition += metadata.Settings.Lake
		if j.definition != spec.definition && j.actor == "" {
			j.due, j.planned = nextRun(spec.stream, last[spec.stream]), time.Now()
		}
		j.jobSpec, s.jobs[name] = spec, j
		if s.isBackingOff(j) { // any edit may be the cure
			j.runAt(time.Now())
		}
	}
	s.env = env
	clear(s.backoffs)
	s.reportIdle(last)
	return nil
}

// reportIdle tells of the streams whose source the service will never read, once, when they appear.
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
		s.warn("", "serve does not read the source of a stream that has no schedule: "+strings.Join(fresh, ", ")+
			"; set schedule to continuous, @every 5m or a cron line, or run it yourself with: ingest sync --wait NAME")
	}
}

func (s *service) request(request Request) {
	for _, j := range s.jobs {
		isNamed := func(name string) bool { return strings.EqualFold(name, j.stream.Name) }
		if j.stream != nil && (len(request.Streams) == 0 || slices.ContainsFunc(request.Streams, isNamed)) {
			accepted := request.acceptance(j)
			if len(request.Accept) > 0 && accepted == nil {
				continue
			}
			j.accepted = cmp.Or(accepted, j.accepted)
			j.due, j.actor = time.Now(), cmp.Or(request.Actor, serviceActor)
		}
	}
}

// start begins the jobs that are due, and returns how long it is until the next one.
func (s *service) start(ctx context.Context) time.Duration {
	now, wait := time.Now(), reloadInterval
	for _, j := range s.jobs {
		if j.running || j.due.IsZero() {
			continue
		}
		// The clock was set back since the job's time was chosen.
		if j.planned.Round(0).After(now.Round(0).Add(clockSlack)) {
			j.planned = now
			j.runAt(nextRun(j.stream, now))
		}
		if until := max(j.due.Sub(now), j.notBefore.Sub(now)); until > 0 {
			wait = min(wait, until)
			continue
		}
		r := s.prepare(j)
		if r == nil {
			wait = 0
			continue
		}
		j.running, j.due, j.actor = true, time.Time{}, ""
		s.running++
		go func() {
			result, err := r.perform(ctx, s.workspace)
			s.ended <- runEnd{j, r, now, result, err}
		}()
	}
	return wait
}
