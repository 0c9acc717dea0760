package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// cursor is a stream's position.
type cursor struct {
	LSN  lsn    `json:"lsn"`
	Slot string `json:"slot"`
	// Born is the first position at which the log can be read through the stream's publication.
	Born lsn `json:"born"`
	// Entry is the OID of the table's entry in the publication, which is new if either is.
	Entry uint32 `json:"entry"`
	// Publication is empty in the positions of earlier releases, which knew only the first.
	Publication string `json:"publication,omitempty"`
	// Claimed is what the claim held when the position was read. The server cannot go back from that by itself.
	Claimed lsn `json:"claimed,omitempty"`
	definition
	// Remaining is set while the first copy is under way.
	Remaining *database.Remaining `json:"remaining,omitempty"`
}

type follower struct {
	*server
	slot        slot
	publication string
	version     int
	home        home
	takesOver   bool
	// kept is the snapshot of a first copy, between two batches.
	kept *snapshot
	// target is the position that the stream is to reach.
	target lsn
	// holds and needs are as in a claim, but may be newer than the server's.
	holds, needs lsn
	// rest is the least time between two reads of the log.
	rest time.Duration
}

const (
	// idleStep is how far the log moves before an idle continuous stream renews its claim, which is itself logged.
	idleStep = 1 << 20
	walPage  = 8 << 10
)

func follow(ctx context.Context, s *server, stream database.Stream) (database.Follower, error) {
	f := &follower{server: s, slot: slot{s.pool, stream.Options.Slot}, home: homeAt(stream.Home)}
	var shared string
	var standby bool
	err := s.db.QueryRowContext(ctx, `SELECT 'ingest_' || oid, pg_is_in_recovery(), current_setting('server_version_num')::int
		FROM pg_database WHERE datname = current_database()`).Scan(&shared, &standby, &f.version)
	if err != nil {
		return nil, s.explain(err)
	}
	if standby {
		return nil, fmt.Errorf("%s is a standby; point mode: cdc at the primary, or use mode: cursor", s.config.Host)
	}
	if f.slot.name == "" {
		f.slot.name = shared
	}
	f.target, _, err = f.logEnd(ctx)
	return f, s.explain(err)
}

// logEnd returns where the log ends, and how much of it is on disk. A walsender reads only that.
func (f *follower) logEnd(ctx context.Context) (end, flushed lsn, err error) {
	err = f.db.QueryRowContext(ctx, "SELECT pg_current_wal_insert_lsn()::text, pg_current_wal_flush_lsn()::text").Scan(&end, &flushed)
	return end, flushed, err
}

func (f *follower) Read(ctx context.Context, stored []byte, to *database.Landing) (next []byte, more bool, err error) {
	defer func() { err = f.explain(err) }()
	at, err := database.State[cursor](stored)
	if err != nil {
		return nil, false, err
	}
	var reached cursor
	if stored == nil {
		_ = f.Close() // the batch that began it was thrown away
		reached, err = f.join(ctx, to)
		more = reached.Remaining != nil
	} else {
		reached, more, err = f.advance(ctx, at, to)
	}
	if err != nil {
		return nil, false, err
	}
	if stored != nil && at.Remaining == nil && to.IsEmpty() && reached.equal(at.definition) {
		return nil, false, f.stayIdle(ctx, at.LSN, reached.LSN)
	}
	next, err = json.Marshal(reached)
	return next, more, err
}

func (f *follower) advance(ctx context.Context, at cursor, to *database.Landing) (next cursor, more bool, err error) {
	from, claimed, err := f.resume(ctx, at)
	if err != nil {
		return at, false, err
	}
	at.Claimed = claimed
	if at.Remaining != nil {
		return f.continueCopy(ctx, at, to)
	}
	if f.stream.Wait > 0 {
		if moved, err := f.await(ctx, from); !moved {
			return at, false, err
		}
		if _, err := f.ownClaim(ctx, at); err != nil { // another lake may have taken over meanwhile
			return at, false, err
		}
	}
	return f.catchUp(ctx, at, from, to)
}

// catchUp lands the changes up to the target, and a new copy of the table if its definition calls for one.
func (f *follower) catchUp(ctx context.Context, at cursor, from lsn, to *database.Landing) (next cursor, more bool, err error) {
	t, err := f.inspectFollowed(ctx, at)
	if err != nil {
		return at, false, err
	}
	if _, flushed, err := f.logEnd(ctx); err != nil {
		return at, false, err
	} else if flushed < f.target { // a commit flushes all before it
		if err := f.claim(ctx); err != nil {
			return at, false, err
		}
	}
	began := time.Now()
	if at.LSN, err = f.readLog(ctx, t, at.Born, from, to); err != nil || at.LSN < f.target {
		return at, true, err
	}
	f.rest = max(f.pollEvery(), time.Since(began))

	why := t.unloggedChange(at.definition)
	if why == "" {
		at.definition = t.definition
		return at, false, nil
	}
	f.stream.Warn(why)
	at, err = f.copyAgain(ctx, at, t, to)
	return at, false, err
}

// resume returns where to read the log from, and what the stream's claim holds.
func (f *follower) resume(ctx context.Context, at cursor) (from, claimed lsn, err error) {
	if at.Slot != f.slot.name {
		return 0, 0, fmt.Errorf("this stream has read from the slot %s, and would now read from %s; %s", at.Slot, f.slot.name, database.Resync)
	}
	c, err := f.ownClaim(ctx, at)
	switch {
	case err != nil:
		return 0, 0, err
	case c.Holds != at.LSN:
		f.holds, f.needs = c.Holds, c.Needs
		return at.LSN, c.Holds, f.refuseRewound(ctx, at, c)
	case f.holds != at.LSN:
		f.holds, f.needs = c.Holds, c.Needs
	}
	return f.needs, c.Holds, nil
}

// isRewound reports whether the server was put back to before a position, perhaps with its slot.
func (f *follower) isRewound(ctx context.Context, at cursor, c claim) (bool, error) {
	end, _, err := f.logEnd(ctx)
	return err == nil && (end < at.LSN || c.Holds != 0 && c.Holds < at.Claimed), err
}

// refuseRewound also drops the publication: the log will soon pass the position again, and the stream must stay stopped.
func (f *follower) refuseRewound(ctx context.Context, at cursor, c claim) error {
	rewound, err := f.isRewound(ctx, at, c)
	if !rewound {
		return err
	}
	_, err = f.db.ExecContext(ctx, "DROP PUBLICATION IF EXISTS "+f.publication)
	return errors.Join(fmt.Errorf("the server has gone back to before this stream's position %s, "+
		"as after a failover or a restored backup; %s", at.LSN, database.Resync), err)
}

// pollEvery grows with the number of streams, so that the load on the server does not.
func (f *follower) pollEvery() time.Duration {
	return max(200*time.Millisecond, time.Duration(f.users.Load())*25*time.Millisecond)
}

// await sets the target to the log's end, once that is past a position or Wait is over.
func (f *follower) await(ctx context.Context, from lsn) (moved bool, err error) {
	for deadline := time.Now().Add(f.stream.Wait); ; f.rest = f.pollEvery() {
		if err := fault.Sleep(ctx, min(f.rest, time.Until(deadline))); err != nil {
			return false, err
		}
		end, flushed, err := f.logEnd(ctx)
		if flushed%walPage == 0 { // perhaps inside a record, where no walsender stops
			flushed = end
		}
		f.target = max(f.target, flushed)
		if err != nil || f.target > from {
			return err == nil, err
		}
		if !time.Now().Before(deadline) {
			return false, nil
		}
	}
}

// stayIdle gives up the log that had nothing for this table. The lake need not hear of it:
// it holds all that there was.
func (f *follower) stayIdle(ctx context.Context, at, reached lsn) error {
	from := f.needs
	if at != f.holds || reached <= from { // only an acknowledged position is known to be in the lake
		return nil
	}
	f.needs = reached
	if f.stream.Wait > 0 && reached/idleStep == from/idleStep {
		return nil
	}
	if err := f.claim(ctx); err != nil {
		return err
	}
	return f.slot.release(ctx)
}

func (f *follower) claim(ctx context.Context) error {
	return f.writeClaim(ctx, claim{Slot: f.slot.name, Holds: f.holds, Needs: f.needs})
}

func (f *follower) writeClaim(ctx context.Context, c claim) error {
	c.Version, c.Stream, c.Home = 1, f.stream.Stream, &f.home
	comment, _ := json.Marshal(c)
	_, err := f.db.ExecContext(ctx, fmt.Sprintf("SET LOCAL synchronous_commit = local; COMMENT ON PUBLICATION %s IS %s",
		f.publication, database.Text(string(comment))))
	return err
}

func (f *follower) Ack(ctx context.Context, stored []byte) (err error) {
	defer func() { err = f.explain(err) }()
	at, err := database.State[cursor](stored)
	if err != nil || at.Slot != f.slot.name {
		return err
	}
	c, err := f.ownClaim(ctx, at)
	if _, isOthers := errors.AsType[othersError](err); isOthers || err == nil && c.Slot != f.slot.name {
		return nil // Read says what that means
	} else if err != nil {
		return err
	}
	switch {
	case c.Holds != at.LSN:
		if rewound, err := f.isRewound(ctx, at, c); err != nil || rewound { // Read reports it
			return err
		}
		f.holds, f.needs = at.LSN, at.LSN
		if err := f.claim(ctx); err != nil {
			return err
		}
	case f.holds != at.LSN:
		f.holds, f.needs = c.Holds, c.Needs
	}
	return f.slot.release(ctx)
}

// Lag is the log that the server keeps for the slot.
func (f *follower) Lag(ctx context.Context, stored []byte) (int64, string, error) {
	const unit = "bytes of log retained"
	state, err := f.slot.state(ctx)
	if err != nil || stored == nil && !state.usable {
		return 0, unit, f.explain(err)
	}
	if err := f.slot.covers(state, state.confirmed); err != nil {
		return 0, unit, err
	}
	end, _, err := f.logEnd(ctx)
	return int64(end - state.restart), unit, f.explain(err)
}

// Drop removes the stream's publication, and the slot if no other stream claims it.
func (f *follower) Drop(ctx context.Context) error {
	original, err := f.choosePublication(ctx)
	if err != nil {
		return f.explain(err)
	}
	if original != nil {
		f.stream.Warn(f.leftTo(original))
		return nil
	}
	if err := f.leaveOtherSlot(ctx); err != nil {
		return f.explain(err)
	}
	return f.explain(f.leave(ctx, f.slot))
}

func (f *follower) leave(ctx context.Context, s slot) error {
	err := s.locked(ctx, func() error {
		claims, err := s.claims(ctx)
		if err != nil {
			return err
		}
		_, member := claims[f.publication]
		// The slot goes first: a crash between the two must not leave it with no one to drop it.
		delete(claims, f.publication)
		if len(claims) == 0 && (member || f.stream.Options.Slot == "") {
			if err := s.remove(ctx); err != nil {
				return err
			}
		}
		_, err = f.db.ExecContext(ctx, "DROP PUBLICATION IF EXISTS "+f.publication)
		return err
	})
	if err != nil {
		return err
	}
	return s.release(ctx)
}

// leaveOtherSlot gives up a claim from before options.slot was changed.
func (f *follower) leaveOtherSlot(ctx context.Context) error {
	claims, err := allClaims(ctx, f.db)
	old, isClaimed := claims[f.publication]
	if !isClaimed || old.Slot == f.slot.name {
		return err
	}
	return f.leave(ctx, slot{f.pool, old.Slot})
}
