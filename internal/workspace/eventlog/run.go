package eventlog

import (
	"context"
	"crypto/rand"
	"database/sql"
	"os"
	"strings"
	"sync"
	"time"

	"ingest/internal/metadata/controldb"
)

// flushInterval is how far the log may lag a live run.
const flushInterval = 250 * time.Millisecond

// Run records one run. Flows never wait for it: entries are written in the background, many at a time.
// The zero value records nothing.
type Run struct {
	ID  string
	log *Log

	mu      sync.Mutex
	pending []func(*writer)
	timer   *time.Timer
	// quiet holds the entries back until something happens, and drops them if nothing does.
	quiet bool

	writing sync.Mutex
	err     error
}

// Start begins the record of a run. A quiet one leaves no record when it has nothing to do.
func (l *Log) Start(command, actor string, quiet bool) *Run {
	now := time.Now()
	r := &Run{ID: now.UTC().Format("20060102T150405") + "-" + strings.ToLower(rand.Text()[:8]), log: l, quiet: quiet}
	host, _ := os.Hostname()
	r.queue(false, func(w *writer) {
		w.closeKilled(host)
		w.Exec(`INSERT INTO runs VALUES (?, ?, NULL, ?, ?, ?, ?, ?)`, r.ID, stamp(now), Running, command, actor, host, os.Getpid())
	})
	return r
}

func (r *Run) queue(notable bool, entry func(*writer)) {
	if r.log == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending, r.quiet = append(r.pending, entry), r.quiet && !notable
	if r.timer == nil && !r.quiet {
		r.timer = time.AfterFunc(flushInterval, r.flush)
	}
}

func (r *Run) flush() {
	r.writing.Lock()
	defer r.writing.Unlock()
	r.mu.Lock()
	entries := r.pending
	if r.quiet {
		entries = nil
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	r.pending, r.timer = nil, nil
	r.mu.Unlock()
	// After one failure, such as a lock that is held too long, the rest would only wait and fail too.
	if len(entries) == 0 || r.err != nil {
		return
	}
	r.err = controldb.Write(context.Background(), r.log.db, func(tx *sql.Tx) error {
		w := writerOn(tx)
		for _, entry := range entries {
			entry(w)
		}
		return w.Err
	})
}

// Flow records a flow's outcome, or that it is Running.
func (r *Run) Flow(flow Flow) {
	r.queue(!flow.Idle && flow.Status != Running, func(w *writer) { w.flow(r.ID, flow) })
}

// Event records an event of the run.
func (r *Run) Event(event Event) {
	event.RunID, event.Time = r.ID, time.Now()
	r.queue(true, func(w *writer) { w.event(event) })
}

// Show writes what the run has done so far, even if it is quiet.
func (r *Run) Show() {
	r.queue(true, func(*writer) {})
	r.flush()
}

// Finish ends the record, and returns the error if any of it could not be written.
func (r *Run) Finish(status string) error {
	now := time.Now()
	r.queue(false, func(w *writer) {
		w.Exec(`UPDATE runs SET status = ?, finished_at = ? WHERE run_id = ?`, status, stamp(now), r.ID)
		w.trim()
	})
	r.flush()
	r.writing.Lock()
	defer r.writing.Unlock()
	return r.err
}
