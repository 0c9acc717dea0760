package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/semaphore"

	"ingest/sources/internal/database"
)

// pool is shared by the streams of this process that have one URL, so that a hundred
// tables do not hold a hundred connections.
type pool struct {
	address string
	config  *pgx.ConnConfig
	db      *sql.DB
	users   atomic.Int64
	queue   queue
	// copying admits one temporary slot at a time, since a server has few.
	copying *semaphore.Weighted
	// locking keeps those who wait for a slot's lock from taking the connections that its holder needs.
	locking *semaphore.Weighted
	// lent counts the connections that copies keep between batches. The lock of pools guards it.
	lent int
}

const mostConnections = 8

var pools = struct {
	sync.Mutex
	open map[string]*pool
}{open: map[string]*pool{}}

// sessionSettings make COPY and the log write every value in the same exact way, and let long reads finish.
const sessionSettings = `SET client_encoding = UTF8; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres;
	SET TimeZone = UTC; SET extra_float_digits = 3; SET bytea_output = hex; SET standard_conforming_strings = on;
	SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0`

func openPool(address *url.URL) (*pool, error) {
	pools.Lock()
	defer pools.Unlock()
	p := pools.open[address.String()]
	if p == nil {
		config, err := pgx.ParseConfig(address.String())
		if err != nil {
			// Only the cause, because the rest repeats the URL.
			return nil, fmt.Errorf("the PostgreSQL URL is not valid: %w", errors.Join(errors.Unwrap(err), errCheckURL))
		}
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
		if config.ConnectTimeout == 0 {
			config.ConnectTimeout = database.Patience
		}
		if config.RuntimeParams["application_name"] == "" {
			config.RuntimeParams["application_name"] = "ingest"
		}
		config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
			return conn.Exec(ctx, sessionSettings).Close()
		}
		p = &pool{
			address: address.String(), config: config, db: stdlib.OpenDB(*config),
			copying: semaphore.NewWeighted(1), locking: semaphore.NewWeighted(1),
		}
		p.queue.turn = make(chan struct{}, 1)
		p.db.SetMaxOpenConns(mostConnections)
		p.db.SetMaxIdleConns(mostConnections)
		p.db.SetConnMaxIdleTime(time.Minute)
		pools.open[p.address] = p
	}
	p.users.Add(1)
	return p, nil
}

// lend counts a connection as outside the pool's limit, or no longer, so that its holder cannot starve itself of others.
func (p *pool) lend(connections int) {
	pools.Lock()
	defer pools.Unlock()
	p.lent += connections
	p.db.SetMaxOpenConns(mostConnections + p.lent)
}

var errCheckURL = errors.New("write it like postgres://user:password@host:5432/database?sslmode=require")

func (p *pool) Close() error {
	pools.Lock()
	defer pools.Unlock()
	if p.users.Add(-1) > 0 {
		return nil
	}
	delete(pools.open, p.address)
	return p.db.Close()
}

// Probe goes past the pool, whose connections may all be in use, and leaves out the session's settings, which have no time limit.
func (p *pool) Probe(ctx context.Context) error {
	config := p.config.Config.Copy()
	config.AfterConnect = nil
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err == nil {
		hangUp(ctx, conn)
	}
	return err
}

// dialReplication opens a connection to a walsender.
func (p *pool) dialReplication(ctx context.Context) (*pgconn.PgConn, error) {
	config := p.config.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	return pgconn.ConnectConfig(ctx, config)
}

const cleanUpTime = 5 * time.Second

func hangUp(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
	defer cancel()
	_ = conn.Close(ctx)
}

// restore ends a transaction or a lock, or else the connection, so that the pool never reuses one that holds it.
func restore(ctx context.Context, conn *sql.Conn, statement string, args ...any) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
	defer cancel()
	if _, err := conn.ExecContext(ctx, statement, args...); err != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}
