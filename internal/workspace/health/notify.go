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

// Notifier sends notifications. The zero value is ready, and it is safe for concurrent use.
type Notifier struct {
	mu       sync.Mutex
	queues   map[string]*queue // by setting, so that one receiver that is down delays no other
	failures []string
	// raised holds when each alert that still stands was sent.
	raised map[alertKey]time.Time
	// undelivered holds those of them that did not arrive.
	undelivered map[alertKey]bool
}

type queue struct {
	requests []request
	// drained is closed when the queue's worker ends.
	drained chan struct{}
}

type request struct {
	url  string
	body []byte
	// alert is the one that this raises, if any.
	alert alertKey
}

// Outcome is how one flow ended.
type Outcome struct {
	Of *pipeline.Flow
	eventlog.Flow
}

// Run sends what the settings ask for about a run's flows.
func (n *Notifier) Run(ctx context.Context, env *flow.Env, outcomes []Outcome) {
	settings := env.Graph.Metadata.Settings
	for _, outcome := range outcomes {
		if len(outcome.Checks) > 0 { // offending rows follow the first line, and what is sent cannot be erased
			outcome.Error, _, _ = strings.Cut(outcome.Error, "\n")
		}
		if settings.Webhook != "" {
			n.alertOn(ctx, env, outcome)
		}
		if settings.OpenLineage != "" && !outcome.Idle {
			for _, event := range lineageEvents(ctx, env, outcome) {
				n.send(env, "openlineage", lineageURL(settings.OpenLineage), event, alertKey{})
			}
		}
	}
}

func (n *Notifier) send(env *flow.Env, setting, address string, payload any, raises alertKey) {
	address, err := env.Secrets.Resolve(address)
	body, _ := json.Marshal(payload)
	r := request{address, body, raises}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.queues == nil {
		n.queues, n.undelivered = map[string]*queue{}, map[alertKey]bool{}
	}
	q := n.queues[setting]
	switch {
	case err != nil:
		n.fail(setting, err, r)
	case q == nil:
		q = &queue{requests: []request{r}, drained: make(chan struct{})}
		n.queues[setting] = q
		go n.drain(setting, q)
	case len(q.requests) < mostQueued:
		q.requests = append(q.requests, r)
	default:
		n.fail(setting, errors.New("too many are waiting"), r)
	}
}

func (n *Notifier) fail(setting string, err error, lost ...request) {
	for _, r := range lost {
		n.undelivered[r.alert] = true
	}
	message := fmt.Sprintf("a notification to the %s setting's URL was not delivered: %v", setting, err)
	if !slices.Contains(n.failures, message) {
		n.failures = append(n.failures, message)
	}
}

func (n *Notifier) drain(setting string, q *queue) {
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
			n.fail(setting, err, next)
		}
		if fault.IsTransient(err) {
			n.fail(setting, err, q.requests...)
			q.requests = nil // the receiver is down, and the rest would wait as long
		}
	}
	delete(n.queues, setting)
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

// Flush waits for what is queued, and returns Failures.
func (n *Notifier) Flush(ctx context.Context) []string {
	n.mu.Lock()
	var waits []chan struct{}
	for _, q := range n.queues {
		waits = append(waits, q.drained)
	}
	n.mu.Unlock()
	for _, drained := range waits {
		select {
		case <-drained:
		case <-ctx.Done():
		}
	}
	return n.Failures()
}
