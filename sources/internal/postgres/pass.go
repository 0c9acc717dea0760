package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// queue lets one pass over the log serve all the streams that are waiting for it, since only one
// walsender can hold a slot and each pass makes the server decode the log anew.
type queue struct {
	turn    chan struct{}
	mutex   sync.Mutex
	waiting []*reader
}

// readLog lands the table's changes from a position to the target or a full batch, and returns how far it got.
func (f *follower) readLog(ctx context.Context, t followedTable, born, from lsn, to *database.Landing) (lsn, error) {
	r := &reader{follower: f, ctx: ctx, table: t, to: to, born: born, at: from, done: make(chan struct{})}
	q := &f.queue
	q.mutex.Lock()
	q.waiting = append(q.waiting, r)
	q.mutex.Unlock()
	select {
	case <-r.done:
	case <-ctx.Done():
		if q.withdraw(r) {
			return 0, ctx.Err()
		}
	case q.turn <- struct{}{}:
		f.lead(ctx, r)
		<-q.turn
	}
	<-r.done
	return r.at, r.err
}

func (q *queue) withdraw(r *reader) bool {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	i := slices.Index(q.waiting, r)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return i >= 0
}

// companions takes the leader and those that can share its pass. No pass may start before one of
// its publications was born, a partition's changes would be sent as its parent's, and the server
// refuses two publications of one table that differ in their generated columns.
func (q *queue) companions(leader *reader) []*reader {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	group, start, born := []*reader{leader}, leader.at, leader.born
	q.waiting = slices.DeleteFunc(q.waiting, func(r *reader) bool {
		sameTable := func(other *reader) bool { return other.table.oid == r.table.oid }
		canShare := r.slot.name == leader.slot.name && !r.table.isPartition && !leader.table.isPartition &&
			max(born, r.born) <= min(start, r.at) && !slices.ContainsFunc(group, sameTable)
		if canShare {
			group, start, born = append(group, r), min(start, r.at), max(born, r.born)
		}
		return canShare
	})
	return group
}

func (f *follower) lead(ctx context.Context, leader *reader) {
	if !f.queue.withdraw(leader) { // the last pass served it
		return
	}
	p := &pass{readers: []*reader{leader}}
	err := f.slot.locked(ctx, func() error {
		p.readers = f.queue.companions(leader)
		state, err := f.slot.state(ctx)
		if err != nil {
			return err
		}
		p.visit(func(r *reader) error { return f.slot.covers(state, r.at) })
		p.reach(0)
		if len(p.readers) == 0 {
			return nil
		}
		return p.run(ctx, f)
	})
	if err != nil && ctx.Err() != nil && len(p.readers) > 0 {
		p.visit(func(r *reader) error { return r.ctx.Err() })
		err = fault.Transient(errors.New("the stream that was reading the log for this one was stopped"))
	}
	p.visit(func(*reader) error { return err })
}

// pass is one reading of the log.
type pass struct {
	// readers are those that want more.
	readers []*reader
	// open is the transaction that is being received, if any.
	open *pglogrepl.BeginMessage
}

var errServed = errors.New("the reader has what it asked for")

// visit calls each reader, and lets go of those that return an error.
func (p *pass) visit(each func(*reader) error) {
	p.readers = slices.DeleteFunc(p.readers, func(r *reader) bool {
		err := each(r)
		if err == nil {
			return false
		}
		if !errors.Is(err, errServed) {
			r.err = err
		}
		close(r.done)
		return true
	})
}

// reach notes that every transaction before a position has been received.
func (p *pass) reach(position lsn) {
	p.visit(func(r *reader) error {
		r.at = max(r.at, min(position, r.target))
		if r.at >= r.target || r.to.Full() {
			return errServed
		}
		return r.ctx.Err()
	})
}

const (
	reportEvery = time.Second
	// silenceLimit is how long a server may leave reports unanswered.
	silenceLimit = 10 * time.Minute
)

func (p *pass) run(ctx context.Context, f *follower) error {
	start, publications := p.readers[0].at, []string{}
	for _, r := range p.readers {
		start, publications = min(start, r.at), append(publications, r.publication)
	}
	var conn *pgconn.PgConn
	err := whenFree(ctx, func() (err error) {
		if conn, err = f.dialReplication(ctx); err != nil {
			return err
		}
		err = pglogrepl.StartReplication(ctx, conn, f.slot.name, start, pglogrepl.StartReplicationOptions{
			Mode:       pglogrepl.LogicalReplication,
			PluginArgs: []string{"proto_version '1'", "publication_names '" + strings.Join(publications, ",") + "'"},
		})
		if err != nil {
			hangUp(ctx, conn)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer hangUp(ctx, conn)
	for heard := time.Now(); len(p.readers) > 0; {
		// The report confirms nothing: only slot.release does. It keeps the connection alive, and asks how far the server is.
		err := pglogrepl.SendStandbyStatusUpdate(ctx, conn, pglogrepl.StandbyStatusUpdate{ReplyRequested: true})
		if err != nil {
			return err
		}
		received, err := p.receiveUntil(ctx, conn, time.Now().Add(reportEvery))
		if err != nil {
			return err
		}
		if received {
			heard = time.Now()
		} else if time.Since(heard) > silenceLimit {
			return fault.Transient(fmt.Errorf("the server has sent nothing for %s", silenceLimit))
		}
	}
	return nil
}

func (p *pass) receiveUntil(ctx context.Context, conn *pgconn.PgConn, deadline time.Time) (received bool, err error) {
	// A deadline on the socket, because watching a context for each message costs more than decoding it.
	if err := errors.Join(ctx.Err(), conn.Conn().SetReadDeadline(deadline)); err != nil {
		return false, err
	}
	for ; len(p.readers) > 0; received = true {
		message, err := conn.ReceiveMessage(context.Background())
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
			return received, nil
		} else if err != nil {
			return received, err
		}
		switch message := message.(type) {
		case *pgproto3.ErrorResponse:
			return true, pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return true, fault.Transient(errors.New("the server ended replication, as it does when it shuts down"))
		case *pgproto3.CopyData:
			if err := p.take(message.Data); err != nil {
				return true, err
			}
		}
	}
	return true, nil
}

func (p *pass) take(data []byte) error {
	const header = 25 // the kind, two positions and a time
	switch {
	case len(data) > 8 && data[0] == pglogrepl.PrimaryKeepaliveMessageByteID && p.open == nil:
		p.reach(lsn(binary.BigEndian.Uint64(data[1:])))
		return nil
	case len(data) <= header || data[0] != pglogrepl.XLogDataByteID:
		return nil
	}
	message, err := pglogrepl.Parse(data[header:])
	if err != nil {
		return err
	}
	switch message := message.(type) {
	case *pglogrepl.BeginMessage:
		p.reach(message.FinalLSN)
		p.open = message
	case *pglogrepl.CommitMessage:
		p.visit((*reader).landNet)
		p.reach(message.TransactionEndLSN)
		p.open = nil
	default:
		p.visit(func(r *reader) error { return r.take(p.open, message) })
	}
	return nil
}
