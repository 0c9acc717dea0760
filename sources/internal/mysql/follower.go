package mysql

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// cursor is a stream's position.
type cursor struct {
	place
	// Begun is when the server began the file, which tells it from another of that name. It is 0 until known.
	Begun  uint32        `json:"begun,omitempty"`
	Server uint32        `json:"server"`
	Table  database.Name `json:"table"`
	// Columns are the table's at this place, unless it has been Altered since they were.
	Columns []column `json:"columns"`
	Altered bool     `json:"altered,omitempty"`
	// Copied is the table's definition as far as the rows in the lake reflect it.
	Copied []database.Definition `json:"copied"`
	// Cascaded names a table whose changes may have reached this one's rows, unlogged, since they were copied.
	Cascaded string `json:"cascaded,omitempty"`
	// Remaining is set while the first copy is under way.
	Remaining *database.Remaining `json:"remaining,omitempty"`
}

type follower struct {
	*server
	serverID  uint32
	isMariaDB bool
	// foldsCase is set if the server takes a table's name in any case.
	foldsCase bool
	// table was read just before target, the place that the stream is to reach.
	table    table
	target   place
	cascades []cascade
	// idle is how far a continuous stream has got beyond the position idleSince without finding anything.
	idle      cursor
	idleSince place
}

const (
	pollEvery = 200 * time.Millisecond
	// idleStep is how far the log moves before an idle continuous stream stores its position.
	idleStep = 16 << 20
)

func follow(ctx context.Context, s *server, _ database.Stream) (database.Follower, error) {
	f := &follower{server: s}
	var version string
	err := s.db.QueryRowContext(ctx, "SELECT @@server_id, version(), @@lower_case_table_names <> 0").
		Scan(&f.serverID, &version, &f.foldsCase)
	f.isMariaDB = strings.Contains(version, "MariaDB")
	if err == nil && s.stream.Wait == 0 {
		_ = f.aim(ctx) // Read tries again and reports it; dropping the stream must not fail on it
	}
	return f, s.explain(err)
}

// aim sets the target to the log's end.
func (f *follower) aim(ctx context.Context) (err error) {
	f.target = place{}
	if f.table, err = f.describeTable(ctx, f.db); err != nil {
		return err
	}
	if err := f.check(ctx); err != nil {
		return err
	}
	status, err := logStatus(ctx, f.db)
	if err == nil {
		err = status.covers(f.table.Schema)
	}
	if err == nil {
		f.target = status.place
	}
	return err
}

func (f *follower) Read(ctx context.Context, stored []byte, to *database.Landing) (next []byte, more bool, err error) {
	defer func() { err = f.explain(err) }()
	at, err := database.State[cursor](stored)
	if err != nil {
		return nil, false, err
	}
	from := at
	if stored != nil && at.place == f.idleSince {
		from = f.idle
	}
	if f.stream.Wait > 0 && at.Remaining == nil {
		if moved, err := f.await(ctx, from.place); !moved {
			return nil, false, err
		}
	}
	if f.stream.Wait > 0 || f.target.File == "" {
		if err := f.aim(ctx); err != nil {
			return nil, false, err
		}
	}
	var reached cursor
	if stored == nil {
		reached, err = f.begin(ctx, to)
		more = reached.Remaining != nil
	} else {
		reached, more, err = f.catchUp(ctx, from, to)
	}
	if err != nil {
		return nil, false, err
	}
	if stored != nil && to.IsEmpty() && !more && reached.rank()-at.rank() < f.leastStep() {
		f.idle, f.idleSince = reached, at.place
		return nil, false, nil
	}
	next, err = json.Marshal(reached)
	return next, more, err
}

// leastStep is how far the position must move to be worth storing with no rows. A new file always is,
// since the server will remove the old one.
func (f *follower) leastStep() uint64 {
	if f.stream.Wait > 0 {
		return idleStep
	}
	return 1
}

func (f *follower) await(ctx context.Context, from place) (moved bool, err error) {
	for deadline := time.Now().Add(f.stream.Wait); time.Now().Before(deadline); {
		if err := fault.Sleep(ctx, min(pollEvery, time.Until(deadline))); err != nil {
			return false, err
		}
		if end, err := logStatus(ctx, f.db); err != nil || end.place != from {
			return err == nil, err
		}
	}
	return false, nil
}

func (f *follower) begin(ctx context.Context, to *database.Landing) (cursor, error) {
	if _, err := f.cascadesInto(ctx, f.table); err != nil {
		return cursor{}, err
	}
	// A user who may not read the log should hear of it before the copy, not after.
	end := f.target
	begun, err := f.fileBegun(ctx, end)
	if err != nil {
		return cursor{}, err
	}
	at, err := f.copyTable(ctx, nil, to)
	if at.File == end.File {
		at.Begun = begun
	}
	return at, err
}

// unreadable says why the log does not tell how the table changed, so that only a new copy can.
type unreadable string

func (u unreadable) Error() string { return string(u) }

// catchUp lands the changes up to the target, and a new copy of the table if they do not tell all.
func (f *follower) catchUp(ctx context.Context, at cursor, to *database.Landing) (next cursor, more bool, err error) {
	if at.Table != f.table.Name {
		return at, false, fmt.Errorf("this stream has followed %s, and would now follow %s; %s", at.Table, f.table, database.Reread)
	}
	if _, err := f.behind(ctx, at); err != nil {
		return at, false, err
	}
	if at.Remaining != nil {
		// These rows are ahead of the position. The changes between still follow, and sort before them.
		copied, err := f.copyTable(ctx, at.Remaining, to)
		at.Remaining = copied.Remaining
		return at, true, err
	}
	if at.rank() > f.target.rank() { // a copy is newer than the target
		return at, false, nil
	}
	next, err = f.readLog(ctx, at, to)
	if why, ok := errors.AsType[unreadable](err); ok {
		f.stream.Warn(fmt.Sprintf("%s; copying %s again", why, f.table))
		to.Discard()
		to.Restate()
		next, err = f.copyTable(ctx, nil, to)
		return next, false, err
	}
	if err != nil || next.rank() < f.target.rank() {
		return next, true, err
	}
	now := definitions(f.table.columns)
	name, altered := database.Altered(next.Copied, now)
	next.Copied = now
	switch {
	case altered:
		f.stream.Warn(database.CopyingAgain(f.table.Name, name))
	case next.Cascaded != "":
		f.stream.Warn(fmt.Sprintf("a change to %s may have cascaded to %s, which is not logged; copying the table again", next.Cascaded, f.table))
	default:
		return next, false, nil
	}
	next, err = f.copyAgain(ctx, next, to)
	return next, false, err
}

// copyAgain lands the whole table, with as many of the changes up to it as can be read.
func (f *follower) copyAgain(ctx context.Context, from cursor, to *database.Landing) (cursor, error) {
	to.Restate()
	copied, err := f.copyTable(ctx, nil, to)
	if err != nil {
		return from, err
	}
	reached, err := f.readLog(ctx, from, to)
	if _, isUnreadable := errors.AsType[unreadable](err); isUnreadable {
		return copied, nil
	}
	copied.Begun = reached.Begun
	return copied, err
}

// behind returns the bytes of log after a position, or why they cannot be read.
func (f *follower) behind(ctx context.Context, at cursor) (bytes int64, err error) {
	if at.Server != f.serverID {
		return 0, fmt.Errorf("this stream has followed the server with server_id %d, and this one has %d, whose log is another; %s",
			at.Server, f.serverID, database.Resync)
	}
	files, err := show(ctx, f.db, "SHOW BINARY LOGS")
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(files, func(file status) bool { return file.File == at.File && file.Offset >= at.Offset })
	if i < 0 {
		return 0, lost(at.place)
	}
	for _, file := range files[i:] {
		bytes += int64(file.Offset)
	}
	return bytes - int64(at.Offset), nil
}

func lost(at place) error {
	return fmt.Errorf("changes were lost: the server has purged or reset its binary log, and no longer has %s from offset %d "+
		"(see binlog_expire_logs_seconds); %s", at.File, at.Offset, database.Resync)
}

func (f *follower) Lag(ctx context.Context, stored []byte) (int64, string, error) {
	const unit = "bytes of log"
	at, err := database.State[cursor](stored)
	if err != nil || stored == nil {
		return 0, unit, err
	}
	bytes, err := f.behind(ctx, at)
	return bytes, unit, f.explain(err)
}

// Ack has nothing to do: the server keeps its log by age, whoever has read it.
func (f *follower) Ack(context.Context, []byte) error { return nil }

// Drop has nothing to remove.
func (f *follower) Drop(context.Context) error { return nil }
