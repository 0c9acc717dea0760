package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// join publishes the table, claims the log, and only then copies the table, so that no change falls between.
func (f *follower) join(ctx context.Context, to *database.Landing) (cursor, error) {
	at := cursor{Slot: f.slot.name}
	if err := f.checkServer(ctx); err != nil {
		return at, err
	}
	t, err := f.inspect(ctx)
	if err != nil {
		return at, err
	}
	// A stream that cannot read its table must not leave a slot behind.
	if _, err := f.db.ExecContext(ctx, "SET LOCAL row_security = off; SELECT * FROM "+t.quoted()+" LIMIT 0"); err != nil {
		return at, err
	}
	if err := f.leaveOtherSlot(ctx); err != nil {
		return at, err
	}
	var first *export
	err = f.slot.locked(ctx, func() (err error) {
		if at.Entry, err = f.publish(ctx, t.table); err == nil {
			first, err = f.takeShare(ctx)
		}
		return err
	})
	if err != nil {
		return at, err
	}
	if first != nil {
		at.LSN, at.Columns, err = f.copyTable(ctx, first, t.table, to)
	} else {
		at.LSN, at.Columns, err = f.copyAside(ctx, t.table, to)
	}
	at.Born = at.LSN
	return at, err
}

func (f *follower) publish(ctx context.Context, t table) (entry uint32, err error) {
	entry, err = f.entry(ctx, t)
	if entry != 0 || err != nil {
		return entry, err
	}
	create := fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s WITH (publish_via_partition_root = true);", f.publication, t.own())
	_, err = f.db.ExecContext(ctx, "DROP PUBLICATION IF EXISTS "+f.publication+"; "+create)
	if sqlState(err) == noPrivilege {
		return 0, withFix(fmt.Errorf("the role %s may not publish %s, which takes a superuser or its owner with CREATE on the database: %w",
			f.role(), t, err), fmt.Sprintf("%s ALTER PUBLICATION %s OWNER TO %s;", create, f.publication, f.role()))
	}
	if err != nil {
		return 0, err
	}
	return f.entry(ctx, t)
}

// own names the table's own rows: those of its partitions, but not those of tables that inherit from it.
func (t table) own() string {
	if t.kind == "p" {
		return t.quoted()
	}
	return "ONLY " + t.quoted()
}

// takeShare claims the log from where the slot is. If it had to make the slot, it returns its export.
func (f *follower) takeShare(ctx context.Context) (first *export, err error) {
	state, err := f.slot.state(ctx)
	if err != nil {
		return nil, err
	}
	if !state.usable {
		if err := f.slot.remove(ctx); err != nil {
			return nil, err
		}
		if first, err = f.makeSlot(ctx, f.slot.name, false); err != nil {
			return nil, err
		}
		state.confirmed = first.at
	}
	// A claim from before a reread stands, since the lake keeps its old position if the reread fails.
	claims, err := f.slot.claims(ctx)
	if old := claims[f.publication]; err == nil && old.Needs >= state.confirmed {
		f.holds, f.needs = old.Holds, old.Needs
	} else if err == nil {
		f.holds, f.needs = 0, state.confirmed
		err = f.claim(ctx)
	}
	if err != nil && first != nil {
		first.end(ctx)
	}
	if sqlState(err) == noPrivilege {
		err = withFix(err, fmt.Sprintf("ALTER PUBLICATION %s OWNER TO %s;", f.publication, f.role()))
	}
	return first, err
}

// export is a view of the database as of a position. It lasts while its connection is left alone.
type export struct {
	conn     *pgconn.PgConn
	at       lsn
	snapshot string
	end      func(context.Context)
}

// makeSlot returns once the transactions that are now running have ended.
func (f *follower) makeSlot(ctx context.Context, name string, temporary bool) (*export, error) {
	conn, err := f.dialReplication(ctx)
	if err != nil {
		return nil, err
	}
	stopWarning := f.warnOfWait(ctx)
	made, err := pglogrepl.CreateReplicationSlot(ctx, conn, name, "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{Temporary: temporary, SnapshotAction: "EXPORT_SNAPSHOT"})
	stopWarning()
	e := &export{conn: conn, snapshot: made.SnapshotName, end: func(ctx context.Context) { hangUp(ctx, conn) }}
	if err == nil {
		e.at, err = pglogrepl.ParseLSN(made.ConsistentPoint)
	}
	if err != nil {
		e.end(ctx)
		return nil, err
	}
	return e, nil
}

// copyAside copies the table through a temporary slot, which ties a view of the database to a position.
func (f *follower) copyAside(ctx context.Context, t table, to *database.Landing) (lsn, []database.Definition, error) {
	if err := f.copying.Acquire(ctx, 1); err != nil {
		return 0, nil, err
	}
	name := fmt.Sprintf("ingest_copy_%016x", rand.Uint64())
	e, err := f.makeSlot(ctx, name, true)
	if err != nil {
		f.copying.Release(1)
		return 0, nil, err
	}
	e.end = func(ctx context.Context) {
		_ = pglogrepl.DropReplicationSlot(ctx, e.conn, name, pglogrepl.DropReplicationSlotOptions{}) // or the server does, soon
		hangUp(ctx, e.conn)
		f.copying.Release(1)
	}
	return f.copyTable(ctx, e, t, to)
}

// copyTable lands the table as an export sees it, and ends the export.
func (f *follower) copyTable(ctx context.Context, e *export, t table, to *database.Landing) (lsn, []database.Definition, error) {
	end := sync.OnceFunc(func() { e.end(ctx) })
	defer end()
	var logged []database.Definition
	err := f.readOnly(ctx, func(conn *sql.Conn) (err error) {
		_, err = conn.ExecContext(ctx, fmt.Sprintf(
			"SET TRANSACTION SNAPSHOT %s; SET LOCAL row_security = off; LOCK TABLE %s IN ACCESS SHARE MODE",
			database.Text(e.snapshot), t.own()))
		end()
		if err != nil {
			return err
		}
		if err := checkNotRewritten(ctx, conn, t); err != nil {
			return err
		}
		if logged, err = definitions(ctx, conn, t.oid); err != nil {
			return err
		}
		relation, err := describe(ctx, conn, t.own(), t.oid)
		if err != nil {
			return err
		}
		relation.Columns = slices.DeleteFunc(relation.Columns, func(c database.Column) bool {
			isLogged := slices.ContainsFunc(logged, func(d database.Definition) bool { return d.Name == c.Name })
			if !isLogged {
				f.stream.Warn(fmt.Sprintf("the column %s of %s is left out, because generated columns are not logged; compute it in columns", c.Name, t))
			}
			return !isLogged
		})
		land, err := to.CopyAt(uint64(e.at), relation.Columns)
		if err != nil {
			return err
		}
		return copyOut(ctx, conn, relation.Select(), relation.Columns, land)
	})
	return e.at, withoutFilled(logged), err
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

// warnOfWait says why a new slot takes long, unless it is stopped first.
func (f *follower) warnOfWait(ctx context.Context) (stop func()) {
	const patience = 10 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	var waiting sync.WaitGroup
	waiting.Go(func() {
		if fault.Sleep(ctx, patience) == nil {
			f.stream.Warn("the copy cannot start until the transactions that are open on the server end; " +
				"to see them: SELECT pid, xact_start FROM pg_stat_activity WHERE backend_xid IS NOT NULL")
		}
	})
	return func() { cancel(); waiting.Wait() }
}
