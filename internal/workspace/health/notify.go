package health

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"ingest/internal/fault"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
)

const (
	requestTimeout = 5 * time.Second
	mostQueued     = 10_000
)

var delivery = fault.Backoff{Tries: 3, First: 200 * time.Millisecond, Longest: 2 * time.Second}

// Notifier sends alerts and lineage. It is safe for concurrent use.
type Notifier struct {
	// Log returns the event log, which keeps the troubles that stand and the alerts that are due.
	Log func() (*eventlog.Log, error)

	mu       sync.Mutex
	sender   alertSender
	lineage  *queue // nil while nothing waits
	failures []string
}

type queue struct {
	requests []request
	// drained is closed when the queue's worker ends.
	drained chan struct{}
}

type request struct {
	url  string
	body []byte
}

// Outcome is how one flow ended.
type Outcome struct {
	Of *pipeline.Flow
	eventlog.Flow
}

// Run sends what the settings ask for about a run's flows.
func (n *Notifier) Run(ctx context.Context, env *flow.Env, outcomes []Outcome) {
	settings := env.Graph.Metadata.Settings
	var found []finding
	for _, outcome := range outcomes {
		if len(outcome.Checks) > 0 { // offending rows follow the first line, and what is sent cannot be erased
			outcome.Error, _, _ = strings.Cut(outcome.Error, "\n")
		}
		if settings.Webhook != "" {
			found = append(found, findingsOf(ctx, env, outcome)...)
		}
		if settings.OpenLineage != "" && !outcome.Idle {
			for _, event := range lineageEvents(ctx, env, outcome) {
				n.sendLineage(env, event)
			}
		}
	}
	if found != nil {
		n.settle(context.WithoutCancel(ctx), env, time.Now(), func(troubles) []finding { return found })
	}
}

func (n *Notifier) sendLineage(env *flow.Env, event any) {
	address, err := env.Secrets.Resolve(lineageURL(env.Graph.Metadata.Settings.OpenLineage))
	body, _ := json.Marshal(event)
	n.mu.Lock()
	defer n.mu.Unlock()
	switch q := n.lineage; {
	case err != nil:
		n.fail("openlineage", err)
	case q == nil:
		n.lineage = &queue{requests: []request{{address, body}}, drained: make(chan struct{})}
		go n.drain(n.lineage)
	case len(q.requests) < mostQueued:
		q.requests = append(q.requests, request{address, body})
	default:
		n.fail("openlineage", errors.New("too many are waiting"))
	}
}

func (n *Notifier) fail(setting string, err error) {
	message := fmt.Sprintf("a notification to the %s setting's URL was not delivered: %v", setting, err)
	if !slices.Contains(n.failures, message) {
		n.failures = append(n.failures, message)
	}
}

func (n *Notifier) drain(q *queue) {
	defer close(q.drained)
	n.mu.Lock()
	defer n.mu.Unlock()
	for len(q.requests) > 0 {
		next := q.requests[0]
		q.requests = q.requests[1:]
		n.mu.Unlock()
		err := delivery.Do(context.Background(), func() error { return post(next) })
		n.mu.Lock()
		if err != nil {
			n.fail("openlineage", err)
		}
		if fault.IsTransient(err) {
			q.requests = nil // the receiver is down, and the rest would wait as long
		}
	}
	n.lineage = nil
}

func post(r request) error {
	client := http.Client{
		Timeout: requestTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Post(r.url, "application/json", bytes.NewReader(r.body))
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err // a webhook's URL is itself a secret
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode < 300 {
		return nil
	}
	err = errors.New("it answered " + response.Status)
	if response.StatusCode >= 500 || response.StatusCode == http.StatusTooManyRequests {
		return fault.Transient(err)
	}
	return err
}

// Failures returns what could not be delivered since the last call.
func (n *Notifier) Failures() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	failures := n.failures
	n.failures = nil
	return failures
}

// Flush waits for what is being sent, and returns Failures. The next run tries again at once what did not arrive.
func (n *Notifier) Flush(ctx context.Context) []string {
	n.mu.Lock()
	waits := []chan struct{}{n.sender.done}
	if n.lineage != nil {
		waits = append(waits, n.lineage.drained)
	}
	n.mu.Unlock()
	for _, ended := range slices.DeleteFunc(waits, func(ended chan struct{}) bool { return ended == nil }) {
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
	n.mu.Lock()
	n.sender.notBefore = time.Time{}
	n.mu.Unlock()
	return n.Failures()
}
