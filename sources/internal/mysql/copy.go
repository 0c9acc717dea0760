package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strconv"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"ingest/sources/internal/database"
)

func (f *follower) warnOfCascades(ctx context.Context) {
	var constraint string
	err := f.db.QueryRowContext(ctx, `SELECT constraint_name FROM information_schema.referential_constraints
		WHERE constraint_schema = ? AND table_name = ? AND (update_rule IN ('CASCADE', 'SET NULL') OR delete_rule IN ('CASCADE', 'SET NULL'))`,
		f.table.Schema, f.table.Table).Scan(&constraint)
	if err == nil {
		f.stream.Warn(fmt.Sprintf("the foreign key %s of %s cascades, and the binary log leaves out the rows that a cascade changes; "+
			"use mode: snapshot if the lake must see them", constraint, f.table))
	}
}

// copyTable lands the table as of one place in the log, which it returns. With replace, it first lands a truncate.
func (f *follower) copyTable(ctx context.Context, to *database.Landing, replace bool) (at cursor, err error) {
	err = f.atOnePlace(ctx, func(conn *sql.Conn, p place) error {
		t, err := f.describeTable(ctx, conn)
		if err != nil {
			return err
		}
		at = cursor{place: p, Server: f.serverID, Table: t.Name, Columns: t.columns, Copied: definitions(t.columns)}
		relation := t.relation()
		if replace {
			if err := to.Truncate(database.Sequence{Place: p.rank()}, relation.Columns); err != nil {
				return err
			}
		}
		land, err := to.CopyAt(p.rank(), relation.Columns)
		if err != nil {
			return err
		}
		return scan(ctx, conn, relation.Select(), relation.Columns, land)
	})
	return at, err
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
