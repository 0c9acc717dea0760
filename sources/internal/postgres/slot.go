package postgres

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/zeebo/xxh3"

	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// Streams share a slot, whichever process or workspace they run in, so what they must know of each
// other is kept on the server. Each has a publication of its own, and the publication's comment is
// its claim on the log. The slot is never confirmed past any claim.
//
// A position P stands for every transaction whose commit record starts before P.

type lsn = pglogrepl.LSN

type claim struct {
	Version int    `json:"ingest"`
	Stream  string `json:"stream"`
	Slot    string `json:"slot"`
	// Holds is the position that the stream's lake holds.
	Holds lsn `json:"holds"`
	// Needs is where its next change may be: Holds, or later if the table was idle since.
	Needs lsn   `json:"needs"`
	Home  *home `json:"home,omitempty"`
}

type slot struct {
	*pool
	name string
}

type slotState struct {
	// usable is false if the slot is missing, or the server has removed log that it needs.
	exists, usable     bool
	confirmed, restart lsn
}

func (s slot) state(ctx context.Context) (slotState, error) {
	state := slotState{exists: true}
	var ours bool
	err := s.db.QueryRowContext(ctx, `
		SELECT wal_status IS DISTINCT FROM 'lost' AND confirmed_flush_lsn IS NOT NULL,
			coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(restart_lsn, '0/0')::text,
			coalesce(database = current_database() AND plugin = 'pgoutput', false)
		FROM pg_replication_slots WHERE slot_name = $1`, s.name).Scan(&state.usable, &state.confirmed, &state.restart, &ours)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return slotState{}, nil
	case err == nil && !ours:
		return state, fmt.Errorf("the replication slot %s belongs to another database or plugin; choose another options.slot", s.name)
	}
	return state, err
}

// covers returns an error unless the slot still has every change from a position on.
// Asked for less, the server would skip ahead without a word.
func (s slot) covers(state slotState, from lsn) error {
	var problem string
	switch {
	case !state.exists:
		problem = "does not exist any more"
	case !state.usable:
		problem = "was invalidated by the server (see max_slot_wal_keep_size)"
	case state.confirmed > from:
		problem = fmt.Sprintf("is at %s, past this stream's %s: it was made anew, or the lake is an older copy", state.confirmed, from)
	default:
		return nil
	}
	return fmt.Errorf("changes were lost: the replication slot %s %s; %s", s.name, problem, database.Resync)
}

// allClaims returns the database's, by publication.
func allClaims(ctx context.Context, db database.Querier) (map[string]claim, error) {
	comments, err := database.List(ctx, db, func(c *[2]string) []any { return []any{&c[0], &c[1]} }, `
		SELECT p.pubname, d.description FROM pg_publication p
		JOIN pg_description d ON d.objoid = p.oid AND d.classoid = 'pg_publication'::regclass`)
	claims := map[string]claim{}
	for _, comment := range comments {
		var c claim
		if json.Unmarshal([]byte(comment[1]), &c) == nil && c.Slot != "" {
			claims[comment[0]] = c
		}
	}
	return claims, err
}

// claims returns those on this slot.
func (s slot) claims(ctx context.Context) (map[string]claim, error) {
	claims, err := allClaims(ctx, s.db)
	maps.DeleteFunc(claims, func(_ string, c claim) bool { return c.Slot != s.name })
	return claims, err
}

// locked runs use while no other stream, here or in another process, uses the slot.
func (s slot) locked(ctx context.Context, use func() error) error {
	if err := s.locking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.locking.Release(1)
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	key := int64(xxh3.HashString("ingest slot " + s.name))
	defer restore(ctx, conn, "SELECT pg_advisory_unlock($1)", key)
	if _, err := conn.ExecContext(ctx, "SELECT pg_advisory_lock($1)", key); err != nil {
		return err
	}
	return use()
}

// whenFree retries while the walsender of the lock's last holder has yet to notice that it is gone.
func whenFree(ctx context.Context, try func() error) error {
	backoff := fault.Backoff{Tries: 24, First: 5 * time.Millisecond, Longest: 2 * time.Second}
	for failures := 1; ; failures++ {
		if err := try(); sqlState(err) != slotInUse || failures == backoff.Tries {
			return err
		}
		if err := fault.Sleep(ctx, backoff.Wait(failures)); err != nil {
			return err
		}
	}
}

// releasable returns how far the slot may be confirmed, or 0 if no further than it is.
func (s slot) releasable(ctx context.Context) (lsn, slotState, error) {
	state, err := s.state(ctx)
	if err != nil || !state.usable {
		return 0, state, err
	}
	claims, err := s.claims(ctx)
	var least lsn
	for _, c := range claims {
		// A claim behind the slot is that of a stream that has lost its changes already.
		if c.Needs >= state.confirmed && (least == 0 || c.Needs < least) {
			least = c.Needs
		}
	}
	if err != nil || least == state.confirmed {
		return 0, state, err
	}
	return least, state, nil
}

// release lets the server remove the log that no stream claims.
func (s slot) release(ctx context.Context) error {
	if to, _, err := s.releasable(ctx); to == 0 {
		return err
	}
	return s.locked(ctx, func() error {
		to, state, err := s.releasable(ctx)
		if to == 0 {
			return err
		}
		advance := func() error {
			_, err := s.db.ExecContext(ctx, "SELECT pg_replication_slot_advance($1, $2::text::pg_lsn)", s.name, to.String())
			return err
		}
		if err := whenFree(ctx, advance); err != nil || to-state.restart < walSegment {
			return err
		}
		// The point where decoding restarts moves only over log that was confirmed before it was read.
		return whenFree(ctx, advance)
	})
}

const walSegment = 16 << 20

// remove drops the slot. The caller holds its lock.
func (s slot) remove(ctx context.Context) error {
	return whenFree(ctx, func() error {
		_, err := s.db.ExecContext(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
			WHERE slot_name = $1 AND database = current_database()`, s.name)
		return err
	})
}
