package controldb

import (
	"context"
	"database/sql"
)

// Revision returns a text that changes whenever the streams or the YAML's definitions do, and not with the event log.
func Revision(ctx context.Context, db *sql.DB) (string, error) {
	var revision string
	err := db.QueryRowContext(ctx, `SELECT (SELECT ifnull(max(id), 0) FROM streams_history)
		|| ' ' || (SELECT ifnull(max(fingerprint), '') FROM yaml_applied)
		|| ' ' || (SELECT ifnull(group_concat(shared), '') FROM yaml_files)`).Scan(&revision)
	return revision, Explain(err)
}
