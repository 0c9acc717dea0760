package workspace

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"ingest/internal/engine"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
	"ingest/templates"
)

var (
	transientRetry = fault.Backoff{Tries: 3, First: 100 * time.Millisecond, Longest: 2 * time.Second}
	// Losing to a rival means that the rival got work done, so it is worth many more tries.
	conflictRetry = fault.Backoff{Tries: 30, First: 20 * time.Millisecond, Longest: time.Second}
)

// slowTry is how long a try that timed out may have taken, and still be repeated at once.
const slowTry = 5 * time.Second

// Run is one command's changes to the lake, with its record in the event log. A sync, a replay and a compaction
// all commit through it. Callers take the tables' locks first: see Lock.
type Run struct {
	*eventlog.Run
	// Accepted are the checks that do not hold this run's batches back.
	Accepted flow.Acceptance

	env     *flow.Env
	actor   string
	memory  *sync.RWMutex
	listing lake.Listing
}

// StartRun begins a run. A quiet one leaves no record unless something happens.
func (r *Resources) StartRun(env *flow.Env, command, actor string, quiet bool) (*Run, error) {
	events, err := r.Events()
	if err != nil {
		return nil, err
	}
	return &Run{Run: events.Start(command, actor, quiet), env: env, actor: actor, memory: &r.memory}, nil
}

// Event records an event, without the secrets in its message.
func (r *Run) Event(event eventlog.Event) {
	event.Message = r.env.Secrets.Scrub(event.Message)
	r.Run.Event(event)
}

// Transact calls try with a transaction on a node's tables until it succeeds, fails for good, or has had its tries.
// Each try starts from what the lake holds by then, so one that committed without hearing so is not repeated.
func (r *Run) Transact(ctx context.Context, node *pipeline.Node, try func(*lake.Tx) error) error {
	if err := r.env.Lake.CheckOwns(node.Name); err != nil {
		return err
	}
	alone := false
	for failures, conflicts := 0, 0; ; {
		began := time.Now()
		err := r.attempt(ctx, node, alone, try)
		if err == nil {
			return nil
		}
		r.env.Forget(node)
		_, outOfMemory := errors.AsType[engine.MemoryError](err)
		timedOutSlowly := fault.IsTimeout(err) && time.Since(began) >= slowTry
		var wait time.Duration
		switch {
		case outOfMemory && !alone:
			alone = true
		case errors.Is(err, lake.ErrConflict) && conflicts < conflictRetry.Tries:
			conflicts++
			wait = conflictRetry.Wait(conflicts)
			for _, f := range node.Flows { // the rival may have read more than this run has seen
				r.env.ForgetInputs(f)
			}
		case fault.IsTransient(err) && failures+1 < transientRetry.Tries && !timedOutSlowly:
			failures++
			wait = transientRetry.Wait(failures)
		default:
			return err
		}
		if err := fault.Sleep(ctx, wait); err != nil {
			return err
		}
	}
}

func (r *Run) attempt(ctx context.Context, node *pipeline.Node, alone bool, try func(*lake.Tx) error) (err error) {
	if alone {
		r.memory.Lock()
		defer r.memory.Unlock()
	} else if node.Kind != templates.Deliver { // a sink may wait long for its target, and must not make others wait
		r.memory.RLock()
		defer r.memory.RUnlock()
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a fault in ingest stopped this flow, and no data was lost; please report it: %v\n%s", cause, debug.Stack())
		}
	}()
	head, err := r.env.Head(ctx, node)
	if err != nil {
		return err
	}
	return try(head.Begin())
}

// Publish is Commit for a batch of some flows, once their table's contracts and checks have let it through.
func (r *Run) Publish(
	ctx context.Context, tx *lake.Tx, operation string, reports map[*pipeline.Flow]*flow.Report,
) (head *lake.Head, warnings []string, err error) {
	gate := flow.Gate{Env: r.env, Tx: tx, Reports: reports, Accepted: r.Accepted}
	if err := gate.Judge(ctx); err != nil {
		tx.Discard(ctx) // a held batch is made again at each sync
		return nil, nil, err
	}
	return r.Commit(ctx, tx, operation)
}

// Commit makes a transaction durable, and shows it to the rest of the run. What fails after that is only a warning.
func (r *Run) Commit(ctx context.Context, tx *lake.Tx, operation string) (head *lake.Head, warnings []string, err error) {
	if tx.Base().Name().Layer != lake.Sinks { // a sink is locked only when its turn comes
		tx.Listing = &r.listing
	}
	head, err = tx.Commit(ctx, operation)
	if head == nil {
		return nil, nil, err
	}
	r.env.Publish(head)
	if err != nil {
		warnings = []string{"the batch is committed, but tidying up after it failed: " + err.Error()}
	}
	return head, warnings, nil
}
