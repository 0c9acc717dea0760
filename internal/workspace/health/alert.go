package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
	"ingest/templates"
)

// The kinds of trouble, each of which is also the event of its first alert. That of its second is recovery.
const (
	failure     = "failure"
	freshness   = "freshness"
	maxDuration = "max_duration"
	rejected    = "rejected_share"
	recovery    = "recovery"
)

const (
	// A share of rejected rows has jumped when it is twice what it was, and so many points more.
	jumpPoints = 0.05
	// fewestRejected keeps a stray row in a tiny batch from being a jump.
	fewestRejected = 3
	// jumpPace is how soon after its end a jump may begin again. The share in a continuous stream's small batches swings widely.
	jumpPace = 10 * time.Minute
)

// troubles are those that control.db knows.
type troubles = map[eventlog.Trouble]eventlog.TroubleState

// finding says that a trouble stands, or that it does not. Of one that has no finding, nothing new is known.
type finding struct {
	eventlog.Trouble
	stands  bool
	message string
}

// findingsOf says what one flow's run shows.
func findingsOf(ctx context.Context, env *flow.Env, o Outcome) (found []finding) {
	trouble := eventlog.Trouble{Kind: failure, Stream: o.Stream, Target: o.Target}
	switch o.Status {
	case eventlog.Failed:
		found = []finding{{trouble, true, o.Error}}
	case eventlog.OK, eventlog.Waiting:
		found = []finding{{trouble, false, "it runs again"}}
	}
	judgedLater := o.Of.Node.Name.Layer == lake.Bronze && len(o.Of.Node.Readers) > 0
	if o.Read == 0 || o.Technique == flow.Full || judgedLater {
		return found
	}
	head, err := env.Head(ctx, o.Of.Node)
	if err != nil {
		return found
	}
	now, usual, jumped := jump(o.Counts, head.Flows[o.Of.ID()].Totals)
	if jumped && o.Dropped+o.Quarantined < fewestRejected {
		return found
	}
	trouble.Kind = rejected
	message := fmt.Sprintf("%.1f%% of %d rows were dropped or quarantined, against %.1f%% before", 100*now, o.Read, 100*usual)
	return append(found, finding{trouble, jumped, message})
}

// jump compares a run's share of rejected rows with that of all runs before it.
func jump(run, total lake.Counts) (now, usual float64, jumped bool) {
	if total.Read <= run.Read {
		return 0, 0, false
	}
	bad := run.Dropped + run.Quarantined
	now, usual = float64(bad)/float64(run.Read), float64(total.Dropped+total.Quarantined-bad)/float64(total.Read-run.Read)
	return now, usual, now >= 2*usual && now >= usual+jumpPoints
}

// Watch checks the streams that may be in a trouble which no run shows, and alerts. It looks at no other stream's tables.
// With ran, it also checks the streams whose loads have just brought rows.
func (n *Notifier) Watch(ctx context.Context, env *flow.Env, ran func(*pipeline.Flow) bool) {
	if env.Graph.Metadata.Settings.Webhook == "" {
		return
	}
	seen := time.Now()
	_, known, err := n.recall(ctx)
	watched := map[string]bool{}
	for trouble, state := range known {
		watched[trouble.Stream] = watched[trouble.Stream] || state.Stands
	}
	for _, f := range env.Graph.Flows((*pipeline.Flow).IsEnabled) {
		hasLimit := f.Definition.Freshness != "" || f.Definition.MaxDuration != ""
		isPromisedView := f.Kind == templates.View && len(f.Definition.Contract) > 0
		watched[f.Name] = watched[f.Name] || hasLimit || isPromisedView || len(f.Problems) > 0 || f.Load != nil && ran != nil && ran(f)
	}
	var flows []Flow
	if err == nil {
		flows, err = Check(ctx, env.Fresh(), func(stream string) bool { return watched[stream] || env.Graph.Invalid[stream] != nil }, false)
	}
	if err != nil {
		n.failAlerts(ctx, err)
		return
	}
	n.Health(ctx, env, flows, seen)
}

// Health alerts on what Check found when it began at some time.
func (n *Notifier) Health(ctx context.Context, env *flow.Env, flows []Flow, seen time.Time) {
	if env.Graph.Metadata.Settings.Webhook == "" {
		return
	}
	n.settle(ctx, env, seen, func(known troubles) (found []finding) {
		for _, h := range flows {
			found = append(found, h.findings...)
		}
		for trouble, state := range known {
			isFound := func(f finding) bool { return f.Trouble == trouble }
			if !state.Stands || slices.ContainsFunc(found, isFound) {
				continue
			}
			if why := whyOver(env.Graph, flows, trouble); why != "" {
				found = append(found, finding{trouble, false, why})
			}
		}
		return found
	})
}

// whyOver says why a trouble that Check did not find has ended, or "" if it may stand.
func whyOver(g *pipeline.Graph, checked []Flow, t eventlog.Trouble) string {
	stream := g.Metadata.Find(t.Stream)
	if stream == nil || !stream.IsEnabled() {
		return "the stream is disabled or gone"
	}
	flows := g.FlowsOf(t.Stream)
	i := slices.IndexFunc(flows, func(f *pipeline.Flow) bool { return f.Node.String() == t.Target })
	wasRead := slices.ContainsFunc(checked, func(h Flow) bool { return h.Stream == t.Stream && h.Target == t.Target && h.isRead })
	switch {
	case len(g.Invalid[stream.Name]) > 0:
		return ""
	case t.Target == "", i >= 0 && flows[i].Kind == templates.View && len(flows[i].Problems) == 0:
		return "the stream is valid again"
	case i < 0:
		return "the stream no longer makes this table"
	case t.Subject != "" && wasRead:
		return "the values of the column " + t.Subject + " are no longer lost"
	}
	return ""
}

// settle records the troubles that have begun or ended, and sends their alerts. Every process that runs the workspace
// does so through control.db, so only the first to see a change tells of it.
func (n *Notifier) settle(ctx context.Context, env *flow.Env, seen time.Time, find func(troubles) []finding) {
	log, known, err := n.recall(ctx)
	if err != nil {
		n.failAlerts(ctx, err)
		return
	}
	var turns []eventlog.Turn
	for _, f := range find(known) {
		was := known[f.Trouble]
		age := time.Since(was.Since) // below zero if the clock was set back
		isOutdated := age >= 0 && (was.Since.After(seen) || f.Kind == rejected && f.stands && age < jumpPace)
		if was.Stands == f.stands || isOutdated {
			continue
		}
		const longestMessage = 3000 // chat tools refuse a long one
		message := fmt.Sprintf("%.*s", longestMessage, env.Secrets.Scrub(f.message))
		turn := eventlog.Turn{Trouble: f.Trouble, Was: was, Event: recovery, Message: message}
		if f.stands {
			turn.Event = f.Kind
		}
		turns = append(turns, turn)
	}
	if turns != nil {
		slices.SortStableFunc(turns, func(a, b eventlog.Turn) int { return cmp.Compare(a.Stream, b.Stream) })
		n.failAlerts(ctx, log.Turn(ctx, turns))
	}
	n.sendAlerts(env, log)
}

func (n *Notifier) recall(ctx context.Context) (*eventlog.Log, troubles, error) {
	log, err := n.Log()
	if err != nil {
		return nil, nil, err
	}
	known, err := log.Troubles(ctx)
	return log, known, err
}
