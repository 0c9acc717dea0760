package generic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"ingest/controltable"
	"ingest/internal/pipeline"
)

// backoffKeys returns the keys under which a job's own flows, and the job itself, may back off.
func backoffKeys(j *job) []string {
	keys := []string{j.name}
	for _, f := range j.flows {
		if jobName(f) == j.name {
			keys = append(keys, backoffKey(f))
		}
	}
	return keys
}

func (s *service) isBackingOff(j *job) bool { return !s.nextRetry(j).IsZero() }

// nextRetry returns when the first of a job's failed flows may be tried again, or zero if none failed.
func (s *service) nextRetry(j *job) (first time.Time) {
	for _, key := range backoffKeys(j) {
		if back, ok := s.backoffs[key]; ok && (first.IsZero() || back.until.Before(first)) {
			first = back.until
		}
	}
	return first
}

func (s *service) updateBackoff(key string, failed bool) {
	if !failed {
		delete(s.backoffs, key)
		return
	}
	failures := s.backoffs[key].failures + 1
	s.backoffs[key] = backoff{failures, time.Now().Add(serviceBackoff.Wait(failures))}
}

// prepare returns a job's next run, without the flows that are backing off and those that follow them.
// If that leaves nothing, it puts the job off and returns nil.
func (s *service) prepare(j *job) *run {
	waits := func(key string) bool { return j.actor == "" && time.Now().Before(s.backoffs[key].until) }
	failed := slices.DeleteFunc(slices.Clone(j.flows), func(f *pipeline.Flow) bool { return !waits(backoffKey(f)) })
	flows := j.flows
	if len(failed) > 0 {
		held := s.env.Graph.WithDownstream(failed)
		flows = slices.DeleteFunc(slices.Clone(flows), func(f *pipeline.Flow) bool { return slices.Contains(held, f) })
	}
	if waits(j.name) || len(flows) == 0 && len(j.flows) > 0 {
		j.due, j.notBefore = s.nextRetry(j), time.Now().Add(pollInterval)
		return nil
	}
	r := &run{
		limits: s.limits, job: j, env: s.env.Fresh(), selection: selection{streams: []*controltable.Stream{j.stream}, flows: flows},
		options: SyncOptions{Wait: true, Actor: cmp.Or(j.actor, serviceActor), OnNotice: s.options.OnNotice},
	}
	if j.accepted != nil {
		r.accept(*j.accepted)
		j.accepted = nil
	}
	if j.sourceOf != j.definition {
		j.closeSource()
	}
	j.runsContinuousLoad, j.sourceOf = j.continuousLoad, j.definition
	if j.continuousLoad {
		r.env.Wait = readWait
	}
	// Only a continuous stream's idle runs go unrecorded: a schedule's last run is read from the log.
	if j.actor != "" || s.isBackingOff(j) || !isContinuous(j.stream) {
		j.recorded = time.Time{}
	}
	return r
}

// finish takes in a run's outcome, and decides when its job runs next.
func (s *service) finish(end runEnd) {
	j, now := end.job, time.Now()
	j.running, j.planned = false, now
	s.running--
	if end.result != nil && s.options.OnRun != nil {
		s.limits.observing.Lock()
		s.options.OnRun(*end.result)
		s.limits.observing.Unlock()
	}
	if j.stream == nil { // its stream is gone
		j.closeSource()
		delete(s.jobs, j.name)
		return
	}
	if end.result == nil && !errors.Is(end.err, context.Canceled) {
		s.warn(j.stream.Name, fmt.Sprint("could not run: ", end.err))
	}
	s.updateBackoff(j.name, end.result == nil || len(end.run.flows) == 0)
	backlog := s.propagate(end)
	switch {
	case j.continuousLoad && backlog:
		j.due, j.notBefore = now, now.Add(commitPause)
	case j.continuousLoad && slices.ContainsFunc(end.run.flows, end.run.hasChanged):
		j.due, j.notBefore = end.started.Add(commitInterval), now.Add(commitPause)
	case j.continuousLoad:
		j.due, j.notBefore = end.started.Add(pollInterval), now.Add(commitPause)
	case isContinuous(j.stream):
		j.runAt(now.Add(followInterval))
	default:
		// Times that passed during the run are skipped.
		next := nextRun(j.stream, end.started)
		if !next.IsZero() && next.Before(now) {
			next = nextRun(j.stream, now)
		}
		j.runAt(next)
	}
	if retry := s.nextRetry(j); retry.After(now) {
		j.runAt(retry)
	}
}

// propagate backs off from the flows that failed in a run, and wakes the jobs that read what it wrote.
// It reports whether a flow has a backlog.
func (s *service) propagate(end runEnd) (backlog bool) {
	wake := func(f *pipeline.Flow, at time.Time) {
		if j := s.jobs[jobName(f)]; j != nil && j.stream != nil {
			j.runAt(at)
		}
	}
	for f, t := range end.run.tasks {
		backlog = backlog || t.more
		// An unreadable file must not slow down the files that come after it.
		s.updateBackoff(backoffKey(f), t.status == Failed && !t.partial)
		if end.run.env.Graph != s.env.Graph && t.status == Failed { // it ran as it was before an edit
			s.updateBackoff(backoffKey(f), false)
			wake(f, time.Now())
		}
		wake(f, s.backoffs[backoffKey(f)].until)
		if !t.changed && (end.job.runsContinuousLoad || t.status != OK) {
			continue
		}
		for _, reader := range f.Node.Readers {
			if end.run.tasks[reader] == nil && (reader.Stream == f.Stream || !hasOwnSchedule(reader.Stream)) {
				wake(reader, time.Now())
			}
		}
	}
	return backlog
}
