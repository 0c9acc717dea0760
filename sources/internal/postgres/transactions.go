package postgres

import (
	"context"
	"database/sql"

	"ingest/sources/internal/database"
)

// openTransactions needs no privilege: pg_locks shows every transaction, which pg_stat_activity does not.
// It runs in a transaction that holds locks on the tables of the stream's relation, and so finds them behind any view or query.
// A transaction that is prepared leaves its session, and a standby has the primary's only by their numbers.
const openTransactions = `
	WITH locks AS (SELECT * FROM pg_locks),
	tables AS (
		SELECT database, relation FROM locks WHERE pid = pg_backend_pid() AND locktype = 'relation'),
	sources AS (
		SELECT database, relation FROM tables
		UNION SELECT database, d.objid FROM tables JOIN pg_depend d ON d.refobjid = relation
			JOIN pg_sequence s ON s.seqrelid = d.objid AND d.classid = 'pg_class'::regclass
		UNION SELECT database, d.refobjid FROM tables JOIN pg_attrdef a ON a.adrelid = relation
			JOIN pg_depend d ON d.objid = a.oid AND d.classid = 'pg_attrdef'::regclass),
	writers AS (
		SELECT virtualtransaction, pid FROM locks JOIN sources USING (database, relation)
		WHERE mode IN ('RowExclusiveLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock'))
	SELECT CASE WHEN pid IS NULL THEN '' ELSE virtualtransaction END, true FROM writers WHERE NOT pg_is_in_recovery()
	UNION SELECT l.virtualtransaction, false FROM locks l JOIN pg_stat_activity a USING (pid)
		WHERE l.locktype = 'virtualxid' AND a.datname = current_database() AND a.usesysid IS NOT NULL AND pid <> pg_backend_pid()
			AND NOT (a.application_name = 'ingest' AND a.usename = session_user) AND NOT pg_is_in_recovery()
	UNION SELECT number::text, true
		FROM txid_current_snapshot() now, generate_series(txid_snapshot_xmin(now), txid_snapshot_xmax(now) - 1) number
		WHERE pg_is_in_recovery() AND txid_status(number) = 'in progress'`

// OpenTransactions implements database.TransactionLister.
func (s *server) OpenTransactions(ctx context.Context, relation database.Relation) (open []database.Transaction, err error) {
	err = s.readOnly(ctx, func(conn *sql.Conn) error {
		if _, err := conn.ExecContext(ctx, "SELECT FROM "+relation.From+" LIMIT 0"); err != nil {
			return err
		}
		open, err = database.List(ctx, conn, func(t *database.Transaction) []any { return []any{&t.ID, &t.Writes} }, openTransactions)
		return err
	})
	return open, s.explain(err)
}
