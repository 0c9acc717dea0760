package health

import (
	"context"
	"fmt"
	"time"

	"ingest/internal/lake"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
)

// The kinds of alert.
const (
	failure   = "failure"
	recovery  = "recovery"
	freshness = "freshness"
	rejected  = "rejected_share"
)

const (
	// A share of rejected rows has jumped when it is twice what it was, and so many points more.
	jumpPoints = 0.05
	// fewestRejected keeps a stray row in a tiny batch from being a jump.
	fewestRejected = 3
	jumpPace       = 10 * time.Minute
	// resendPace is how soon an alert that did not arrive is sent again, if its cause stands.
	resendPace = time.Minute
)

type alertKey struct{ kind, stream, target string }

type alert struct {
	Event   string    `json:"event"`
	Stream  string    `json:"stream"`
	Target  string    `json:"target"`
	Message string    `json:"message"`
	Time    time.Time `json:"time"`
	// Text is all of it in a line, which is what chat tools show.
	Text string `json:"text"`
}

// raise sends an alert, unless it stands already: for good if pace is zero, else for that long.
func (n *Notifier) raise(env *flow.Env, key alertKey, pace time.Duration, message string) {
	n.mu.Lock()
	since, stands := n.raised[key]
	if n.undelivered[key] {
		pace = resendPace
	}
	stands = stands && (pace == 0 || time.Since(since) < pace)
	if !stands {
		if n.raised == nil {
			n.raised = map[alertKey]time.Time{}
		}
		n.raised[key] = time.Now()
		delete(n.undelivered, key)
	}
	n.mu.Unlock()
	if !stands {
		n.sendAlert(env, key, message)
	}
}

// lower ends an alert, and says so if it stood.
func (n *Notifier) lower(env *flow.Env, key alertKey, message string) {
	n.mu.Lock()
	_, stood := n.raised[key]
	delete(n.raised, key)
	n.mu.Unlock()
	key.kind = recovery
	if stood {
		n.sendAlert(env, key, message)
	}
}

func (n *Notifier) sendAlert(env *flow.Env, key alertKey, message string) {
	n.send(env, "webhook", env.Graph.Metadata.Settings.Webhook, alert{
		Event: key.kind, Stream: key.stream, Target: key.target, Message: message, Time: time.Now().UTC(),
		Text: fmt.Sprintf("ingest %s: %s (%s): %s", key.kind, key.stream, key.target, message),
	}, key)
}

func (n *Notifier) alertOn(ctx context.Context, env *flow.Env, o Outcome) {
	key := alertKey{failure, o.Stream, o.Target}
	switch o.Status {
	case eventlog.Failed:
		n.raise(env, key, 0, o.Error)
	case eventlog.OK:
		n.lower(env, key, "it runs again")
	}
	judgedLater := o.Of.Node.Name.Layer == lake.Bronze && len(o.Of.Node.Readers) > 0
	if o.Dropped+o.Quarantined < fewestRejected || o.Technique == flow.Full || judgedLater {
		return
	}
	head, err := env.Head(ctx, o.Of.Node)
	if err != nil {
		return
	}
	if now, usual, jumped := jump(o.Counts, head.Flows[o.Of.ID()].Totals); jumped {
		key.kind = rejected
		n.raise(env, key, jumpPace, fmt.Sprintf("%.1f%% of %d rows were dropped or quarantined, against %.1f%% before",
			100*now, o.Read, 100*usual))
	}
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

// Health alerts on the flows that have missed their freshness, and on streams too wrong to run.
func (n *Notifier) Health(env *flow.Env, flows []Flow) {
	if env.Graph.Metadata.Settings.Webhook == "" {
		return
	}
	for _, f := range flows {
		switch key := (alertKey{freshness, f.Stream, f.Target}); f.Status {
		case Stale:
			n.raise(env, key, 0, f.Detail)
		case Invalid:
			n.raise(env, alertKey{failure, f.Stream, f.Target}, 0, f.Detail)
		case eventlog.OK:
			n.lower(env, key, "new data has arrived")
			n.lower(env, alertKey{failure, f.Stream, ""}, "the stream is valid again")
		}
	}
}
