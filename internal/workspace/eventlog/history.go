package eventlog

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"ingest/internal/engine"
	"ingest/internal/lake"
	"ingest/internal/metadata/controldb"
)

// FlowRun is a flow's recorded outcome in one run.
type FlowRun struct {
	RunID     string    `json:"run_id"`
	Stream    string    `json:"stream"`
	Target    string    `json:"target"`
	Started   time.Time `json:"started_at"`
	Seconds   float64   `json:"seconds"`
	Status    string    `json:"status"`
	Technique string    `json:"technique,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	Error     string    `json:"error,omitempty"`
	lake.Counts
}

// FlowRuns returns the runs that did something or failed, newest first.
// An empty target means all tables, and a limit of 0 all runs.
func (l *Log) FlowRuns(ctx context.Context, target string, since time.Time, limit int) ([]FlowRun, error) {
	where := "?1 = ''"
	if target != "" { // an OR would keep SQLite from using the index
		where = "target = ?1"
	}
	return l.flowRuns(ctx, where+` AND started_at >= ?2 ORDER BY rowid DESC LIMIT ifnull(nullif(?3, 0), -1)`, target, stamp(since), limit)
}

// LastFlowRuns returns the newest such run of each table.
func (l *Log) LastFlowRuns(ctx context.Context) ([]FlowRun, error) {
	return l.flowRuns(ctx, `rowid IN (SELECT (SELECT max(rowid) FROM flow_runs WHERE target = s.target) FROM flow_status s)`)
}

func (l *Log) flowRuns(ctx context.Context, condition string, args ...any) ([]FlowRun, error) {
	runs := []FlowRun{}
	err := l.each(ctx, func(rows *sql.Rows) error {
		var r FlowRun
		var at string
		err := rows.Scan(&r.RunID, &r.Stream, &r.Target, &at, &r.Seconds, &r.Status, &r.Technique, &r.Reason, &r.Error,
			&r.Read, &r.Written, &r.Dropped, &r.Quarantined, &r.Filtered, &r.Rescued)
		r.Started = parseTime(at)
		runs = append(runs, r)
		return err
	}, `SELECT run_id, stream, target, started_at, seconds, status, ifnull(technique, ''), ifnull(reason, ''), ifnull(error, ''),
		read, written, dropped, quarantined, filtered, rescued FROM flow_runs WHERE `+condition, args...)
	return runs, err
}

// TimedRun is where a flow's time went in one run.
type TimedRun struct {
	RunID   string       `json:"run_id"`
	Started time.Time    `json:"started_at"`
	Status  string       `json:"status"`
	Seconds float64      `json:"seconds"`
	Times   engine.Times `json:"phases"`
}

// LastTimedRun returns a flow's newest run that did something or failed, or nil if none has its times.
func (l *Log) LastTimedRun(ctx context.Context, stream, target string) (last *TimedRun, err error) {
	var hasTimes bool // version 1 of the database lacks the column
	err = l.db.QueryRowContext(ctx, `SELECT count(*) FROM pragma_table_info('flow_runs') WHERE name = 'times'`).Scan(&hasTimes)
	if !hasTimes {
		return nil, controldb.Explain(err)
	}
	err = l.each(ctx, func(rows *sql.Rows) error {
		var at, times string
		last = &TimedRun{}
		if err := rows.Scan(&last.RunID, &at, &last.Status, &last.Seconds, &times); err != nil {
			return err
		}
		last.Started = parseTime(at)
		return json.Unmarshal([]byte(times), &last.Times)
	}, `SELECT run_id, started_at, status, seconds, times FROM flow_runs
		WHERE target = ? AND stream = ? AND times IS NOT NULL ORDER BY rowid DESC LIMIT 1`, target, stream)
	return last, err
}

// Earlier returns the events that match and that keep accepts, newest first, up to the filter's Limit.
func (l *Log) Earlier(ctx context.Context, f Filter, keep func(Event) bool) ([]Event, error) {
	const page = 2000
	found, limit := []Event{}, f.Limit
	for f.Limit = max(limit, page); ; {
		events, err := l.Events(ctx, f)
		for i := len(events) - 1; i >= 0 && len(found) < limit; i-- {
			if keep(events[i]) {
				found = append(found, events[i])
			}
		}
		if err != nil || len(found) == limit || len(events) < f.Limit {
			return found, err
		}
		f.Before = events[0].ID
	}
}
