package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"strconv"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"ingest/sources/internal/database"
)

// copyTable lands the table, or a batch of its remaining rows, as of one place in the log, which it returns.
func (f *follower) copyTable(ctx context.Context, rest *database.Remaining, to *database.Landing) (at cursor, err error) {
	err = f.atOnePlace(ctx, func(conn *sql.Conn, p place) error {
		t, err := f.describeTable(ctx, conn)
		if err != nil {
			return err
		}
		f.table, f.target = t, p
		at = cursor{place: p, Server: f.serverID, Table: t.Name, Columns: t.columns, Copied: definitions(t.columns)}
		c := database.Copy{Server: f.server, Relation: t.relation(), Place: p.rank(), CanPage: canPage}
		c.Scan = func(query string, each func(database.Row) error) error {
			return scan(ctx, conn, query, c.Columns, each)
		}
		if c.Keys, err = database.KeyPositions(c.Columns, f.stream.Keys, t.primary); err != nil {
			return err
		}
		if c.Order, c.Time, err = primaryKeyAndTime(ctx, conn, t); err != nil {
			return err
		}
		at.Remaining, err = to.Copy(c, rest)
		return err
	})
	return at, err
}

// canPage leaves out, among others, an ENUM, which sorts by number and compares by label.
func canPage(c database.Column) bool {
	return slices.Contains([]string{
		"tinyint", "smallint", "mediumint", "int", "bigint", "char", "varchar", "binary", "varbinary", "date", "datetime", "uuid",
	}, c.Native)
}

// primaryKeyAndTime gives the key in the order of its index, and whole seconds as the log does.
func primaryKeyAndTime(ctx context.Context, conn *sql.Conn, t table) ([]string, time.Time, error) {
	var seconds int64
	if err := conn.QueryRowContext(ctx, "SELECT unix_timestamp()").Scan(&seconds); err != nil {
		return nil, time.Time{}, err
	}
	key, err := database.List(ctx, conn, func(name *string) []any { return []any{name} }, `SELECT column_name
		FROM information_schema.statistics WHERE table_schema = ? AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index`,
		t.Schema, t.Table)
	return key, time.Unix(seconds, 0), err
}

// atOnePlace calls read with a connection that sees the table exactly as it was at a place in the log.
func (f *follower) atOnePlace(ctx context.Context, read func(*sql.Conn, place) error) error {
	conn, err := f.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer discard(conn)
	var at place
	switch {
	case f.table.engine != "InnoDB": // no snapshots, so writers wait for the whole copy
		at, err = f.lockTable(ctx, conn)
	case f.isMariaDB:
		at, err = f.snapshotPlace(ctx, conn)
	default:
		at, err = f.snapshotUnderLock(ctx, conn)
	}
	if err != nil {
		return err
	}
	return read(conn, at)
}

// discard closes a connection for good, which ends its locks and its transaction.
func discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }

// startSnapshot also opens the table, which keeps its definition as it is until the transaction ends.
func (f *follower) startSnapshot(ctx context.Context, conn *sql.Conn) error {
	for _, statement := range []string{
		"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
		"START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
		"SELECT 1 FROM " + f.table.Quoted(quote) + " LIMIT 1",
	} {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// snapshotPlace needs no lock, because MariaDB says where in the log a snapshot is.
func (f *follower) snapshotPlace(ctx context.Context, conn *sql.Conn) (at place, err error) {
	if err := f.startSnapshot(ctx, conn); err != nil {
		return at, err
	}
	status, err := variables(ctx, conn, "SHOW STATUS LIKE 'binlog_snapshot_%'")
	if err != nil {
		return at, err
	}
	at.File = status["binlog_snapshot_file"]
	if at.File == "" {
		return at, errNoLog
	}
	at.Offset, err = strconv.ParseUint(status["binlog_snapshot_position"], 10, 64)
	return at, err
}

// snapshotUnderLock holds off the table's writers just while the snapshot starts.
func (f *follower) snapshotUnderLock(ctx context.Context, conn *sql.Conn) (place, error) {
	locker, err := f.db.Conn(ctx)
	if err != nil {
		return place{}, err
	}
	defer discard(locker)
	at, err := f.lockTable(ctx, locker)
	if err == nil {
		_, err = conn.ExecContext(ctx, shortLockWait) // an ALTER that waits for the lock would have us wait for it
	}
	if err != nil {
		return at, err
	}
	return at, f.startSnapshot(ctx, conn)
}

const shortLockWait = "SET SESSION lock_wait_timeout = 10"

func (f *follower) lockTable(ctx context.Context, conn *sql.Conn) (place, error) {
	_, err := conn.ExecContext(ctx, shortLockWait) // while we wait, new writers wait behind us
	if err == nil {
		_, err = conn.ExecContext(ctx, "LOCK TABLES "+f.table.Quoted(quote)+" READ")
	}
	if errorNumber(err) == protocol.ER_DBACCESS_DENIED_ERROR {
		err = f.needs(err, "LOCK TABLES ON "+quote(f.table.Schema)+".*")
	}
	if err != nil {
		return place{}, err
	}
	status, err := logStatus(ctx, conn)
	return status.place, err
}
