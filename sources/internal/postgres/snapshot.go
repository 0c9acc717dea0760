package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// snapshot is an open transaction that sees the table as of one position.
type snapshot struct {
	conn *sql.Conn
	at   lsn
	copy database.Copy
	definition
}

// openSnapshot takes over an export's view, and ends the export.
func (f *follower) openSnapshot(ctx context.Context, e *export, t followedTable) (*snapshot, error) {
	conn, err := f.db.Conn(ctx)
	if err != nil {
		e.end(ctx)
		return nil, err
	}
	// The time limit frees the table if ingest stalls between two batches of a copy.
	_, err = conn.ExecContext(ctx, fmt.Sprintf(`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT %s;
		SET LOCAL row_security = off; SET LOCAL idle_in_transaction_session_timeout = '5min'; LOCK TABLE %s IN ACCESS SHARE MODE`,
		database.Text(e.snapshot), t.own()))
	e.end(ctx)
	s := &snapshot{conn: conn, at: e.at}
	if err == nil {
		err = f.describeSnapshot(ctx, s, t)
	}
	if err != nil {
		s.close(ctx)
		return nil, err
	}
	return s, nil
}

func (f *follower) describeSnapshot(ctx context.Context, s *snapshot, t followedTable) (err error) {
	if err := checkNotRewritten(ctx, s.conn, t.table); err != nil {
		return err
	}
	if s.definition, err = f.definitionOf(ctx, s.conn, t.table); err != nil {
		return err
	}
	relation, err := describe(ctx, s.conn, t.own(), t.oid)
	if err != nil {
		return err
	}
	relation.Columns = slices.DeleteFunc(relation.Columns, func(c database.Column) bool {
		isLogged := slices.ContainsFunc(s.Columns, func(d database.Definition) bool { return d.Name == c.Name })
		if !isLogged {
			f.stream.Warn(fmt.Sprintf("the generated column %s of %s is left out, because the log lacks it; compute it in columns", c.Name, t))
		}
		return !isLogged
	})
	s.copy = database.Copy{
		Server: f.server, Relation: relation, Place: uint64(s.at), Order: t.identity, ComparesRows: true,
		CanPage: func(c database.Column) bool { return c.Native == "" }, // an array lands as JSON
	}
	if s.copy.Keys, err = database.KeyPositions(relation.Columns, f.stream.Keys, t.identity); err != nil {
		return err
	}
	return s.conn.QueryRowContext(ctx, "SELECT now()").Scan(&s.copy.Time)
}

func (s *snapshot) close(ctx context.Context) {
	restore(ctx, s.conn, "ROLLBACK")
	_ = s.conn.Close()
}

// copyFrom lands a batch of a snapshot's rows. If more remain, it keeps the snapshot for them.
func (f *follower) copyFrom(
	ctx context.Context, s *snapshot, rest *database.Remaining, to *database.Landing,
) (*database.Remaining, error) {
	s.copy.Scan = func(query string, each func(database.Row) error) error {
		return copyOut(ctx, s.conn, query, s.copy.Columns, each)
	}
	rest, err := to.Copy(s.copy, rest)
	if err != nil || rest == nil {
		s.close(ctx)
		return nil, err
	}
	f.kept = s
	f.lend(1)
	return rest, nil
}

// takeKept returns the snapshot that the last batch left open, if any.
func (f *follower) takeKept() *snapshot {
	s := f.kept
	if s != nil {
		f.kept = nil
		f.lend(-1)
	}
	return s
}

// Close ends a copy that was left unfinished.
func (f *follower) Close() error {
	if s := f.takeKept(); s != nil {
		s.close(context.Background())
	}
	return nil
}

// continueCopy lands the next batch of a first copy. After an interruption that is from a later snapshot:
// the changes since the first still follow, and sort before the rows that show them.
func (f *follower) continueCopy(ctx context.Context, at cursor, to *database.Landing) (next cursor, more bool, err error) {
	s := f.takeKept()
	wasKept := s != nil
	if !wasKept {
		t, err := f.inspectFollowed(ctx, at)
		if err != nil {
			return at, false, err
		}
		if s, err = f.snapshotAside(ctx, t); err != nil {
			return at, false, err
		}
		f.target = max(f.target, s.at)
	}
	at.Remaining, err = f.copyFrom(ctx, s, at.Remaining, to)
	if wasKept && sqlState(err) == idleTooLong {
		err = fault.Transient(err)
	}
	return at, at.Remaining != nil || s.at > at.LSN, err
}

// copyAgain lands the whole table, with the changes up to it, for values that the log lacks.
func (f *follower) copyAgain(ctx context.Context, at cursor, t followedTable, to *database.Landing) (cursor, error) {
	s, err := f.snapshotAside(ctx, t)
	if err != nil {
		return at, err
	}
	to.Restate()
	if _, err := f.copyFrom(ctx, s, nil, to); err != nil {
		return at, err
	}
	f.target, at.definition = s.at, s.definition
	at.LSN, err = f.readLog(ctx, t, at.Born, at.LSN, to)
	return at, err
}

// checkNotRewritten guards against a table that was truncated or altered after the export: it would look empty.
func checkNotRewritten(ctx context.Context, conn *sql.Conn, t table) error {
	var rewritten bool
	err := conn.QueryRowContext(ctx, `
		SELECT to_regclass($2) IS DISTINCT FROM $1::oid OR EXISTS (SELECT FROM pg_class
			WHERE (oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1::oid::regclass)))
				AND relfilenode <> pg_relation_filenode(oid))`, t.oid, t.quoted()).Scan(&rewritten)
	if rewritten {
		return fault.Transient(fmt.Errorf("%s was truncated or rewritten as its copy began; try again", t))
	}
	return err
}
