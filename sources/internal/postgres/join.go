package postgres

import (
	"context"
	"fmt"
	"math/rand/v2"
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
	if _, err := f.choosePublication(ctx); err != nil {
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
		first, err = f.enrol(ctx, t.table, &at)
		return err
	})
	if err != nil {
		return at, err
	}
	var s *snapshot
	if first != nil {
		s, err = f.openSnapshot(ctx, first, t)
	} else {
		s, err = f.snapshotAside(ctx, t)
	}
	if err != nil {
		return at, err
	}
	at.LSN, at.Born, at.definition = s.at, s.at, s.definition
	at.Remaining, err = f.copyFrom(ctx, s, nil, to)
	return at, err
}

// enrol gives the stream its publication and its claim. The caller holds the slot's lock.
func (f *follower) enrol(ctx context.Context, t table, at *cursor) (first *export, err error) {
	original, err := f.choosePublication(ctx) // again, as a copy of the lake may be joining too
	if err != nil {
		return nil, err
	}
	if original != nil {
		f.stream.Warn(f.leftTo(original))
	}
	at.Publication = f.publication
	if at.Entry, err = f.publish(ctx, t); err != nil {
		return nil, err
	}
	return f.takeShare(ctx)
}

func (f *follower) publish(ctx context.Context, t table) (entry uint32, err error) {
	entry, err = f.entry(ctx, t)
	if entry != 0 || err != nil {
		return entry, err
	}
	settings := "publish_via_partition_root = true"
	if f.logsGenerated() {
		settings += ", publish_generated_columns = stored"
	}
	create := fmt.Sprintf("DROP PUBLICATION IF EXISTS %s; CREATE PUBLICATION %[1]s FOR TABLE %s WITH (%s);", f.publication, t.own(), settings)
	_, err = f.db.ExecContext(ctx, create)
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
	f.holds, f.needs = 0, state.confirmed
	if old := claims[f.publication]; old.Needs >= state.confirmed {
		f.holds, f.needs = old.Holds, old.Needs
	}
	if err == nil {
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

// snapshotAside goes through a temporary slot, which ties a view of the database to a position.
func (f *follower) snapshotAside(ctx context.Context, t followedTable) (*snapshot, error) {
	if err := f.copying.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("ingest_copy_%016x", rand.Uint64())
	e, err := f.makeSlot(ctx, name, true)
	if err != nil {
		f.copying.Release(1)
		return nil, err
	}
	e.end = func(ctx context.Context) {
		_ = pglogrepl.DropReplicationSlot(ctx, e.conn, name, pglogrepl.DropReplicationSlotOptions{}) // or the server does, soon
		hangUp(ctx, e.conn)
		f.copying.Release(1)
	}
	return f.openSnapshot(ctx, e, t)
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
