// Package eventlog records runs, flows, counts and errors in control.db, for people to read.
package eventlog

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"

	"ingest/internal/engine"
	"ingest/internal/lake"
	"ingest/internal/metadata/controldb"
	"ingest/internal/pipeline/rules"
)

// The outcomes of a flow or a run.
const (
	Running  = "running"
	OK       = "ok"
	Failed   = "failed"
	Skipped  = "skipped" // something that it reads failed
	Waiting  = "waiting" // something that it reads has no data yet
	Busy     = "busy"    // another live run holds it
	Canceled = "canceled"
	Killed   = "killed"
)

// The levels of an event.
const (
	Info    = "info"
	Warning = "warning"
	Error   = "error"
)

// Each table keeps its newest rows only, so the log does not grow without bound.
const keptRows = 200_000

// Log is a workspace's event log.
type Log struct{ db *sql.DB }

// New returns the log in a control database.
func New(db *sql.DB) *Log { return &Log{db} }

// Event is one line of the log.
type Event struct {
	ID      int64     `json:"id"`
	Time    time.Time `json:"time"`
	RunID   string    `json:"run_id,omitempty"`
	Stream  string    `json:"stream,omitempty"`
	Target  string    `json:"target,omitempty"`
	Level   string    `json:"level"`
	Kind    string    `json:"kind"`
	Message string    `json:"message"`
}

// Flow is one flow's outcome in one run.
type Flow struct {
	Stream, Target, Status   string
	Started                  time.Time
	Seconds                  float64
	Technique, Reason, Error string
	lake.Counts
	// Rules are of the batches that were committed, and Tried of one that was not.
	Rules, Tried []rules.Count
	// Reasons counts the rows that were quarantined for something other than a rule.
	Reasons map[string]int64
	// Rebuilt means that the flow judged all of its rows again.
	Rebuilt bool
	Checks  []rules.CheckResult
	Times   engine.Times
	// Idle means that there was nothing to do. Only the flow's status is then recorded.
	Idle bool
}

const timeLayout = "2006-01-02T15:04:05.000Z"

func stamp(t time.Time) string { return t.UTC().Format(timeLayout) }

func orNull(text string) sql.NullString { return sql.NullString{String: text, Valid: text != ""} }

// Add records events that belong to no run.
func (l *Log) Add(ctx context.Context, events ...Event) error {
	return controldb.Write(ctx, l.db, func(tx *sql.Tx) error {
		w := writerOn(tx)
		for _, event := range events {
			w.event(event)
		}
		return w.Err
	})
}

// writer adds to the log in one transaction.
type writer struct{ controldb.Writer }

func writerOn(tx *sql.Tx) *writer { return &writer{controldb.Writer{Tx: tx}} }

func (w *writer) insert(table string, values ...any) {
	w.Exec("INSERT INTO "+table+" VALUES (?"+strings.Repeat(", ?", len(values)-1)+")", values...)
}

func (w *writer) event(e Event) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	w.Exec(`INSERT INTO events (time, run_id, stream, target, level, kind, message) VALUES (?, ?, ?, ?, ?, ?, ?)`,
		stamp(e.Time), orNull(e.RunID), orNull(e.Stream), orNull(e.Target), e.Level, e.Kind, e.Message)
}

func (w *writer) flow(runID string, f Flow) {
	started := stamp(f.Started)
	if f.Status != Busy {
		w.Exec(`INSERT OR REPLACE INTO flow_status VALUES (?, ?, ?, ?, ?, ?)`, f.Stream, f.Target, runID, started, f.Status, orNull(f.Error))
	}
	if f.Idle || f.Status == Running {
		return
	}
	times, _ := json.Marshal(f.Times)
	w.insert("flow_runs", runID, f.Stream, f.Target, started, f.Seconds, f.Status,
		f.Read, f.Written, f.Dropped, f.Quarantined, f.Filtered, f.Rescued,
		orNull(f.Technique), orNull(f.Reason), orNull(f.Error), string(times))
	event := Event{RunID: runID, Stream: f.Stream, Target: f.Target, Level: Info, Kind: "flow", Message: f.summary()}
	if f.Status == Failed {
		event.Level, event.Kind = Error, "error"
	}
	w.event(event)
	w.checks(runID, f)
	w.rules(runID, f)
}

// Summary gives counts as events show them.
func Summary(c lake.Counts) string {
	const format = "read %d, written %d, dropped %d, quarantined %d, filtered %d"
	return fmt.Sprintf(format, c.Read, c.Written, c.Dropped, c.Quarantined, c.Filtered)
}

var summaryOnly = regexp.MustCompile(`^\w*: read \d+(, \w+ \d+)+$`)

// IsSummary reports whether an event holds nothing but a flow's technique and counts. An error or a reason may quote a row.
func (e Event) IsSummary() bool { return e.Kind == "flow" && summaryOnly.MatchString(e.Message) }

func (f Flow) summary() string {
	if f.Error != "" {
		return f.Status + ": " + f.Error
	}
	text := f.Technique + ": " + Summary(f.Counts)
	if f.Reason != "" {
		text += " (" + f.Reason + ")"
	}
	return text
}

// closeKilled ends the record of each run on this host whose process is gone.
func (w *writer) closeKilled(host string) {
	rows, err := w.Tx.Query(`SELECT run_id, pid FROM runs WHERE finished_at IS NULL AND host = ? AND pid <> ?`, host, os.Getpid())
	if err != nil {
		w.Err = err
		return
	}
	defer rows.Close()
	var killed []string
	for rows.Next() {
		var id string
		var pid int
		if rows.Scan(&id, &pid) == nil && !isAlive(pid) {
			killed = append(killed, id)
		}
	}
	w.Err = errors.Join(w.Err, rows.Err())
	for _, id := range killed {
		w.Exec(`UPDATE runs SET status = ?, finished_at = started_at WHERE run_id = ?`, Killed, id)
		w.Exec(`UPDATE flow_status SET status = ? WHERE run_id = ? AND status = ?`, Killed, id, Running)
		w.event(Event{RunID: id, Level: Warning, Kind: "run", Message: "the run was killed; the next one carries on from its last commit"})
	}
}

// isAlive does not use os.FindProcess, whose result holds a descriptor until it is collected.
func isAlive(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }

func (w *writer) trim() {
	for _, table := range []string{"runs", "flow_runs", "expectation_runs", "expectation_runs_replaced", "check_runs", "events"} {
		w.Exec(`DELETE FROM `+table+` WHERE rowid <= (SELECT max(rowid) FROM `+table+`) - ?`, keptRows)
	}
}
