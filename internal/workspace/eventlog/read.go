package eventlog

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"ingest/internal/metadata/controldb"
)

// Filter chooses events. Empty fields choose all.
type Filter struct {
	Stream, Target, RunID, Kind string
	// Level is the least level.
	Level string
	Since time.Time
	// After is the ID of the last event already seen.
	After int64
	// Before, if set, leaves out that ID and later ones.
	Before int64
	Limit  int
}

// Read asks a question of a workspace's log, without creating or upgrading control.db. If there is none, the answer is zero.
func Read[T any](dir string, ask func(*Log) (T, error)) (answer T, err error) {
	db, err := controldb.OpenExisting(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return answer, nil
	} else if err != nil {
		return answer, err
	}
	defer db.Close()
	return ask(New(db))
}

func parseTime(text string) time.Time {
	t, _ := time.Parse(timeLayout, text)
	return t
}

// Events returns the newest events that match, oldest first.
func (l *Log) Events(ctx context.Context, f Filter) ([]Event, error) {
	events := []Event{}
	err := l.each(ctx, func(rows *sql.Rows) error {
		var e Event
		var at string
		err := rows.Scan(&e.ID, &at, &e.RunID, &e.Stream, &e.Target, &e.Level, &e.Kind, &e.Message)
		e.Time = parseTime(at)
		events = append(events, e)
		return err
	}, `SELECT id, time, ifnull(run_id, ''), ifnull(stream, ''), ifnull(target, ''), level, kind, message FROM events
		WHERE (?1 = '' OR stream = ?1) AND (?2 = '' OR target = ?2) AND (?3 = '' OR run_id = ?3) AND (?4 = '' OR kind = ?4)
		  AND (?5 IN ('', 'info') OR level = ?5 OR level = 'error')
		  AND time >= ?6 AND id > ?7 AND id < ifnull(nullif(?9, 0), 9223372036854775807)
		ORDER BY id DESC LIMIT ifnull(nullif(?8, 0), -1)`,
		f.Stream, f.Target, f.RunID, f.Kind, f.Level, stamp(f.Since), f.After, f.Limit, f.Before)
	slices.Reverse(events)
	return events, err
}

// Status is a flow's last outcome.
type Status struct {
	RunID, Status, Error string
	CheckedAt            time.Time
}

// StatusKey is the key of a flow in the map that Statuses returns.
func StatusKey(stream, target string) string { return strings.ToLower(stream + " " + target) }

// Statuses returns the last outcome of each flow that has run.
func (l *Log) Statuses(ctx context.Context) (map[string]Status, error) {
	statuses := map[string]Status{}
	thisHost, _ := os.Hostname()
	err := l.each(ctx, func(rows *sql.Rows) error {
		var s Status
		var stream, target, at, host string
		var pid int
		err := rows.Scan(&stream, &target, &s.RunID, &at, &s.Status, &s.Error, &host, &pid)
		s.CheckedAt = parseTime(at)
		if s.Status == Running && host == thisHost && !isAlive(pid) {
			s.Status = Killed
		}
		statuses[StatusKey(stream, target)] = s
		return err
	}, `SELECT stream, target, run_id, checked_at, f.status, ifnull(error, ''), ifnull(host, ''), ifnull(pid, 0)
		FROM flow_status f LEFT JOIN runs USING (run_id)`)
	return statuses, err
}

// Forget removes a dropped stream's status.
func (l *Log) Forget(ctx context.Context, stream string) error {
	_, err := l.db.ExecContext(ctx, `DELETE FROM flow_status WHERE stream = ?`, stream)
	return controldb.Explain(err)
}

func (l *Log) each(ctx context.Context, scan func(*sql.Rows) error, query string, args ...any) error {
	rows, err := l.db.QueryContext(ctx, query, args...)
	if err != nil {
		return controldb.Explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return controldb.Explain(rows.Err())
}
