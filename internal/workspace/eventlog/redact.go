package eventlog

import (
	"context"
	"database/sql"
	"errors"

	"ingest/internal/metadata/controldb"
)

// Redacted stands for a message that may have quoted a record of someone who was forgotten.
const Redacted = "(erased by ingest forget, as it may have quoted a record)"

// plainKinds are the kinds of event that quote no record, unless they are errors.
const plainKinds = `('expectation', 'schema_change', 'maintain', 'drop', 'retract', 'replay', 'discard', 'full_refresh', 'run', 'token',
	'accept', 'rename', 'expire', 'request')`

// Redact erases the errors, warnings and conditions that were recorded for all but some streams, so also under names that are gone.
// What a message quotes cannot be told from its other words, nor whose it is. The counts stay.
// Then it rewrites control.db, so that no free page holds the old text.
func (l *Log) Redact(ctx context.Context, spared []string) error {
	err := controldb.Write(ctx, l.db, func(tx *sql.Tx) error {
		w := writerOn(tx)
		w.Exec(`CREATE TEMP TABLE spared (name TEXT)`)
		for _, stream := range spared {
			w.insert("spared", stream)
		}
		const chosen = `(stream IS NULL OR stream NOT IN (SELECT name FROM spared))`
		// A flow's reason quotes nothing unless it has a quotation mark, a brace, an address or an engine's error in it.
		const quotes, reason = `'*[''"{:@=]*'`, `replace(substr(message, instr(message, ': ') + 2), '''s ', '')`
		const isSummary = `(kind = 'flow' AND message GLOB '*: read [0-9]*, filtered [0-9]*' AND ` + reason + ` NOT GLOB ` + quotes + `)`
		w.Exec(`UPDATE events SET message = substr(message, 1, instr(message, ', where ') + 7) || ?1
			WHERE `+chosen+` AND kind = 'retract' AND instr(message, ', where ')`, Redacted)
		w.Exec(`UPDATE events SET message = ?1 WHERE `+chosen+` AND (level = 'error' OR kind NOT IN `+plainKinds+`)
			AND kind NOT IN ('forget', 'metadata') AND (kind <> 'warning' OR stream IS NOT NULL) AND NOT `+isSummary, Redacted)
		w.Exec(`UPDATE flow_runs SET error = ?1 WHERE `+chosen+` AND error IS NOT NULL`, Redacted)
		w.Exec(`UPDATE flow_runs SET reason = ?1 WHERE `+chosen+` AND replace(reason, '''s ', '') GLOB `+quotes, Redacted)
		w.Exec(`UPDATE flow_status SET error = ?1 WHERE `+chosen+` AND error IS NOT NULL`, Redacted)
		w.Exec(`DROP TABLE spared`)
		w.Exec(controldb.RequestErasure)
		return w.Err
	})
	if err != nil {
		return err
	}
	const tries = 6 // each waits half a second for readers
	for range tries {
		var isDue bool
		if err := controldb.Erase(ctx, l.db); err != nil {
			return err
		}
		if err := l.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM erasures_due)`).Scan(&isDue); err != nil || !isDue {
			return controldb.Explain(err)
		}
	}
	return errors.New("another program has a transaction open in it, so its free pages could not be wiped; close that program")
}
