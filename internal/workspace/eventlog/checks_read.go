package eventlog

import (
	"context"
	"database/sql"
	"time"
)

// CheckOutcome is how a check last fared on a flow's batch.
type CheckOutcome struct {
	Stream     string    `json:"stream"`
	Table      string    `json:"table"`
	Name       string    `json:"name"`
	Action     string    `json:"action"`
	Status     string    `json:"status"`
	Time       time.Time `json:"time,omitzero"`
	Offending  int64     `json:"offending"`
	AcceptedBy string    `json:"accepted_by,omitempty"`
	// Holds is set while it keeps that batch back.
	Holds bool `json:"holds"`
}

// LastChecks returns the last outcome of each check of a table, for each stream that feeds it.
func (l *Log) LastChecks(ctx context.Context, target string) (outcomes []CheckOutcome, err error) {
	err = l.each(ctx, func(rows *sql.Rows) error {
		var o CheckOutcome
		var at string
		err := rows.Scan(&o.Stream, &o.Table, &o.Name, &o.Action, &o.Status, &at, &o.Offending, &o.AcceptedBy, &o.Holds)
		o.Time = parseTime(at)
		outcomes = append(outcomes, o)
		return err
	}, `SELECT stream, target, name, action, c.status, started_at, offending, ifnull(accepted_by, ''),
			c.status = 'failed' AND action = 'fail' AND ifnull(f.status = 'running' OR f.status = 'failed' AND f.run_id = c.run_id, FALSE)
		FROM check_runs c LEFT JOIN flow_status f USING (stream, target)
		WHERE c.rowid IN (SELECT max(rowid) FROM check_runs WHERE target = ? GROUP BY stream, name) ORDER BY name, stream`, target)
	return outcomes, err
}
