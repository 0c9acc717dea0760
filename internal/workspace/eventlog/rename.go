package eventlog

import (
	"context"
	"database/sql"

	"ingest/internal/metadata/controldb"
)

// Rename files what was recorded of a stream, and of some tables, under their new names.
func (l *Log) Rename(ctx context.Context, from, to string, tables map[string]string) error {
	return controldb.Write(ctx, l.db, func(tx *sql.Tx) error {
		w := writerOn(tx)
		for _, log := range []string{"flow_runs", "expectation_runs", "expectation_runs_replaced", "check_runs", "events", "flow_status"} {
			w.Exec("UPDATE OR REPLACE "+log+" SET stream = ? WHERE stream = ?", to, from)
			for was, now := range tables {
				w.Exec("UPDATE OR REPLACE "+log+" SET target = ? WHERE target = ?", now, was)
			}
		}
		return w.Err
	})
}
