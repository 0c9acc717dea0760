package eventlog

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"ingest/internal/metadata/controldb"
)

// Trouble is something that has an alert when it begins, and one when it ends.
type Trouble struct {
	Kind, Stream, Target string
	// Subject tells apart several of one kind in one table, such as columns.
	Subject string
}

// TroubleState is where a trouble stands, and since when. The zero value is one that is not known.
type TroubleState struct {
	Stands bool
	Since  time.Time
}

// Turn is the beginning or the end of a trouble.
type Turn struct {
	Trouble
	Was TroubleState
	// Event and Message are those of its alert.
	Event, Message string
}

// Alert is one that the webhook has yet to take.
type Alert struct {
	ID      int64     `json:"-"`
	Event   string    `json:"event"`
	Stream  string    `json:"stream"`
	Target  string    `json:"target"`
	Message string    `json:"message"`
	Time    time.Time `json:"time"`
}

// alertLife is how long an alert waits for the webhook, and how long a trouble is remembered after its end.
const alertLife = 7 * 24 * time.Hour

// Troubles returns those that stand, and those that ended lately.
func (l *Log) Troubles(ctx context.Context) (map[Trouble]TroubleState, error) {
	troubles := map[Trouble]TroubleState{}
	err := l.each(ctx, func(rows *sql.Rows) error {
		var t Trouble
		var stands bool
		var since int64
		err := rows.Scan(&t.Kind, &t.Stream, &t.Target, &t.Subject, &stands, &since)
		troubles[t] = TroubleState{stands, time.UnixMicro(since)}
		return err
	}, `SELECT kind, stream, target, subject, stands, changed_at FROM troubles`)
	return troubles, err
}

// Turn records that troubles began or ended, each with its alert. It leaves out those that another run has turned meanwhile.
func (l *Log) Turn(ctx context.Context, turns []Turn) error {
	return controldb.Write(ctx, l.db, func(tx *sql.Tx) error {
		w, now := writerOn(tx), time.Now()
		for _, t := range turns {
			var isOurs bool
			err := tx.QueryRow(`INSERT INTO troubles VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
				SET stands = excluded.stands, changed_at = excluded.changed_at WHERE changed_at = ? RETURNING 1`,
				t.Kind, t.Stream, t.Target, t.Subject, !t.Was.Stands, now.UnixMicro(), t.Was.Since.UnixMicro()).Scan(&isOurs)
			if errors.Is(err, sql.ErrNoRows) {
				continue
			} else if err != nil {
				return err
			}
			event := Event{Stream: t.Stream, Target: t.Target, Level: Warning, Kind: "alert", Message: t.Message}
			if t.Was.Stands {
				event.Level = Info
			}
			w.event(event)
			w.Exec(`INSERT OR REPLACE INTO alerts_due (event_id, kind) VALUES (last_insert_rowid(), ?)`, t.Event)
		}
		w.Exec(`DELETE FROM troubles WHERE NOT stands AND changed_at < ?`, now.Add(-alertLife).UnixMicro())
		w.Exec(`DELETE FROM alerts_due WHERE NOT EXISTS (SELECT 1 FROM events WHERE id = event_id AND time >= ?)`, stamp(now.Add(-alertLife)))
		return w.Err
	})
}

// TakeAlert returns the first alert that is due after an ID, and holds it for a while against other senders.
// It returns nil if there is none, or if another holds it: that one goes on to the rest.
func (l *Log) TakeAlert(ctx context.Context, after int64, hold time.Duration) (*Alert, error) {
	var alert Alert
	var at string
	var heldUntil int64
	now := time.Now()
	err := l.db.QueryRowContext(ctx, `SELECT id, d.kind, ifnull(stream, ''), ifnull(target, ''), message, time, held_until
		FROM alerts_due d CROSS JOIN events e ON id = event_id AND e.kind = 'alert' WHERE event_id > ? AND time >= ? ORDER BY event_id LIMIT 1`,
		after, stamp(now.Add(-alertLife))).Scan(&alert.ID, &alert.Event, &alert.Stream, &alert.Target, &alert.Message, &at, &heldUntil)
	left := time.UnixMicro(heldUntil).Sub(now)
	if errors.Is(err, sql.ErrNoRows) || left > 0 && left <= 2*hold { // a longer hold is from before the clock was set back
		return nil, nil
	} else if err != nil {
		return nil, controldb.Explain(err)
	}
	alert.Time = parseTime(at)
	taken, err := l.change(ctx, `UPDATE alerts_due SET held_until = ? WHERE event_id = ? AND held_until = ?`,
		now.Add(hold).UnixMicro(), alert.ID, heldUntil)
	if !taken {
		return nil, err
	}
	return &alert, err
}

// ReturnAlert ends the hold on an alert. Unless it was delivered, it stays due.
func (l *Log) ReturnAlert(ctx context.Context, alert *Alert, delivered bool) error {
	statement := `UPDATE alerts_due SET held_until = 0 WHERE event_id = ?`
	if delivered {
		statement = `DELETE FROM alerts_due WHERE event_id = ?`
	}
	_, err := l.change(ctx, statement, alert.ID)
	return err
}

// change runs one statement, and reports whether it changed a row.
func (l *Log) change(ctx context.Context, statement string, args ...any) (bool, error) {
	var rows int64
	err := controldb.Write(ctx, l.db, func(tx *sql.Tx) error {
		result, err := tx.Exec(statement, args...)
		if err == nil {
			rows, err = result.RowsAffected()
		}
		return err
	})
	return rows > 0 && err == nil, err
}

// LastWork returns the last run in which a flow did something or failed, and how long the flow took. Both are zero if there is none.
func (l *Log) LastWork(ctx context.Context, stream, target string) (runID string, took time.Duration, err error) {
	err = l.each(ctx, func(rows *sql.Rows) error {
		var seconds float64
		err := rows.Scan(&runID, &seconds)
		took = time.Duration(seconds * float64(time.Second))
		return err
	}, `SELECT run_id, seconds FROM flow_runs WHERE target = ? AND stream = ? ORDER BY rowid DESC LIMIT 1`, target, stream)
	return runID, took, err
}
