package health

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"ingest/internal/fault"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
)

const (
	// resendPace is how soon a service tries again to send the alerts that did not arrive.
	resendPace = time.Minute
	// alertHold is longer than all the tries at one alert. After it, that of a sender that was killed is free again.
	alertHold = 30 * time.Second
)

// alertSender is the state of the one goroutine that empties control.db's alerts into the webhook. Notifier.mu guards it.
type alertSender struct {
	// done is closed when it ends, and nil while there is none.
	done chan struct{}
	// hasMore is set if alerts may have been added since it last looked.
	hasMore   bool
	notBefore time.Time
}

// sendAlerts delivers the alerts that are due, in the background.
func (n *Notifier) sendAlerts(env *flow.Env, log *eventlog.Log) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := &n.sender
	s.hasMore = true
	if s.done != nil || time.Now().Before(s.notBefore) {
		return
	}
	s.done = make(chan struct{})
	go func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		for s.hasMore {
			s.hasMore = false
			n.mu.Unlock()
			err := deliverAlerts(context.Background(), env, log)
			n.mu.Lock()
			if err != nil {
				n.fail("webhook", err)
				s.hasMore, s.notBefore = false, time.Now().Add(resendPace)
			}
		}
		close(s.done)
		s.done = nil
	}()
}

// deliverAlerts posts alerts in their order. One that the receiver refuses holds up only the later ones of its table.
func deliverAlerts(ctx context.Context, env *flow.Env, log *eventlog.Log) error {
	address, err := env.Secrets.Resolve(env.Graph.Metadata.Settings.Webhook)
	unresolved, refused := err, map[[2]string]error{}
	var lastRefusal error
	for after := int64(0); ; {
		alert, err := log.TakeAlert(ctx, after, alertHold)
		if err != nil {
			return err
		} else if alert == nil {
			return lastRefusal
		}
		table := [2]string{alert.Stream, alert.Target}
		refusal := refused[table]
		if unresolved != nil {
			refusal = unresolved
		} else if refusal == nil {
			refusal = delivery.Do(ctx, func() error { return post(request{address, bodyOf(alert)}) })
		}
		if err := log.ReturnAlert(ctx, alert, refusal == nil); err != nil {
			return err
		}
		if unresolved != nil || fault.IsTransient(refusal) { // the rest would fare no better
			return refusal
		} else if refusal != nil {
			refused[table], lastRefusal = refusal, refusal
		}
		after = alert.ID
	}
}

func bodyOf(alert *eventlog.Alert) []byte {
	body, _ := json.Marshal(struct { // texts and a time always encode
		*eventlog.Alert
		// Text is all of it in a line, which is what chat tools show.
		Text string `json:"text"`
	}{alert, fmt.Sprintf("ingest %s: %s (%s): %s", alert.Event, alert.Stream, alert.Target, alert.Message)})
	return body
}

// failAlerts notes why troubles could not be looked for or recorded, unless the run is being stopped.
func (n *Notifier) failAlerts(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.fail("webhook", err)
	}
}
