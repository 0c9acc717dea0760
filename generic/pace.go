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

// keysOf returns the keys under which a lane's own flows, and the lane itself, may be set back.
func keysOf(l *lane) []string {
	keys := []string{l.name}
	for _, f := range l.flows {
		if laneName(f) == l.name {
			keys = append(keys, backoffKey(f))
		}
	}
	return keys
}

func (s *service) isBackingOff(l *lane) bool { return !s.nextRetry(l).IsZero() }

// nextRetry returns when the first of a lane's failed flows may be tried again, or zero if none failed.
func (s *service) nextRetry(l *lane) (first time.Time) {
	for _, key := range keysOf(l) {
		if back, ok := s.backoffs[key]; ok && (first.IsZero() || back.until.Before(first)) {
			first = back.until
		}
	}
	return first
}

func (s *service) settle(key string, failed bool) {
	if !failed {
		delete(s.backoffs, key)
		return
	}
	failures := s.backoffs[key].failures + 1
	s.backoffs[key] = backoff{failures, time.Now().Add(serviceBackoff.Wait(failures))}
}

// prepare returns a lane's next run, without the flows that are set back and those that follow them.
// If that leaves nothing, it puts the lane off and returns nil.
func (s *service) prepare(l *lane) *run {
	waits := func(key string) bool { return l.actor == "" && time.Now().Before(s.backoffs[key].until) }
	failed := slices.DeleteFunc(slices.Clone(l.flows), func(f *pipeline.Flow) bool { return !waits(backoffKey(f)) })
	flows := l.flows
	if len(failed) > 0 {
		held := s.env.Graph.WithDownstream(failed)
		flows = slices.DeleteFunc(slices.Clone(flows), func(f *pipeline.Flow) bool { return slices.Contains(held, f) })
	}
	if waits(l.name) || len(flows) == 0 && len(l.flows) > 0 {
		l.due, l.notBefore = s.nextRetry(l), time.Now().Add(intakePace)
		return nil
	}
	r := &run{
		budget: s.budget, lane: l, env: s.env.Fresh(), selection: selection{streams: []*controltable.Stream{l.stream}, flows: flows},
		options: SyncOptions{Wait: true, Actor: cmp.Or(l.actor, serviceActor), OnNotice: s.options.OnNotice},
	}
	if l.sourceOf != l.definition {
		l.closeSource()
	}
	l.intakeRun, l.sourceOf = l.intake, l.definition
	if l.intake {
		r.env.Wait = intakeWait
	}
	// Only a continuous row's idle runs go unrecorded: a schedule's last run is read from the log.
	if l.actor != "" || s.isBackingOff(l) || !isContinuous(l.stream) {
		l.recorded = time.Time{}
	}
	return r
}

// finish takes in a run's outcome, and decides when its lane runs next.
func (s *service) finish(end ending) {
	l, now := end.lane, time.Now()
	l.running, l.planned = false, now
	s.running--
	if end.result != nil && s.options.OnRun != nil {
		s.budget.observing.Lock()
		s.options.OnRun(*end.result)
		s.budget.observing.Unlock()
	}
	if l.stream == nil { // its row is gone
		l.closeSource()
		delete(s.lanes, l.name)
		return
	}
	if end.result == nil && !errors.Is(end.err, context.Canceled) {
		s.warn(l.stream.Name, fmt.Sprint("could not run: ", end.err))
	}
	s.settle(l.name, end.result == nil || len(end.run.flows) == 0)
	backlog := s.passOn(end)
	switch {
	case l.intake && backlog:
		l.due, l.notBefore = now, now.Add(intakeRest)
	case l.intake:
		l.due, l.notBefore = end.started.Add(intakePace), now.Add(intakeRest)
	case isContinuous(l.stream):
		l.runAt(now.Add(followPace))
	default:
		// Times that passed during the run are skipped.
		next := nextRun(l.stream, end.started)
		if !next.IsZero() && next.Before(now) {
			next = nextRun(l.stream, now)
		}
		l.runAt(next)
	}
	if retry := s.nextRetry(l); retry.After(now) {
		l.runAt(retry)
	}
}

// passOn sets back the flows that failed in a run, and wakes the lanes that read what it wrote.
// It reports whether a flow has a backlog.
func (s *service) passOn(end ending) (backlog bool) {
	wake := func(f *pipeline.Flow, at time.Time) {
		if l := s.lanes[laneName(f)]; l != nil && l.stream != nil {
			l.runAt(at)
		}
	}
	for f, t := range end.run.tasks {
		backlog = backlog || t.more
		// An unreadable file must not slow down the files that come after it.
		s.settle(backoffKey(f), t.status == Failed && !t.partial)
		if end.run.env.Graph != s.env.Graph && t.status == Failed { // it ran as it was before an edit
			s.settle(backoffKey(f), false)
			wake(f, time.Now())
		}
		wake(f, s.backoffs[backoffKey(f)].until)
		if !t.changed && (end.lane.intakeRun || t.status != OK) {
			continue
		}
		for _, reader := range f.Node.Readers {
			if end.run.tasks[reader] == nil && (reader.Stream == f.Stream || !keepsOwnTime(reader.Stream)) {
				wake(reader, time.Now())
			}
		}
	}
	return backlog
}
