package mysql

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"ingest/internal/fault"
	"ingest/sources/internal/database"
)

// visitor takes an event and the place where it ends. It returns errEnough to stop.
type visitor func(event *replication.BinlogEvent, end place) error

var errEnough = errors.New("enough of the log was read")

// walk visits the log's events from one place until it reaches another. Only the rows of decodedTables are decoded.
func (f *follower) walk(ctx context.Context, from, until place, visit visitor) error {
	if from.Offset > math.MaxUint32 {
		return unreadable("the protocol cannot start reading " + from.File + " beyond 4 GB")
	}
	config, err := f.replicaConfig(ctx)
	if err != nil {
		return err
	}
	syncer := replication.NewBinlogSyncer(config)
	defer syncer.Close()
	stream, err := syncer.StartSync(protocol.Position{Name: from.File, Pos: uint32(from.Offset)})
	for at := from; err == nil; {
		var event *replication.BinlogEvent
		if event, err = stream.GetEvent(ctx); err != nil {
			break
		}
		at = after(at, event)
		if err := visit(event, at); errors.Is(err, errEnough) {
			return nil
		} else if err != nil {
			return err
		}
		if _, rotates := event.Event.(*replication.RotateEvent); !rotates && at.rank() >= until.rank() {
			return nil
		}
	}
	return f.logError(err, from)
}

func (f *follower) logError(err error, from place) error {
	if undecoded, ok := errors.AsType[*replication.EventError](err); ok { // its own text is the event's bytes
		return fmt.Errorf("cannot decode a %s in the binary log after %s offset %d: %.200s; use mode: snapshot or mode: cursor",
			undecoded.Header.EventType, from.File, from.Offset, undecoded.Err)
	}
	err = fmt.Errorf("reading the binary log: %w", err)
	switch errorNumber(err) {
	case protocol.ER_ACCESS_DENIED_ERROR: // the same login has worked for queries
		return f.needs(err, replicationPrivileges)
	case 0:
		return fault.Transient(err)
	}
	return err
}

// after returns where an event ends. Its header has only 32 bits of that, or 0 if the server made the event up.
func after(at place, event *replication.BinlogEvent) place {
	if rotate, ok := event.Event.(*replication.RotateEvent); ok {
		return place{string(rotate.NextLogName), rotate.Position}
	}
	if kind := event.Header.EventType; event.Header.LogPos != 0 && kind != replication.HEARTBEAT_EVENT &&
		(kind != replication.FORMAT_DESCRIPTION_EVENT || at.Offset < uint64(event.Header.LogPos)) {
		at.Offset += uint64(event.Header.LogPos - uint32(at.Offset))
	}
	return at
}

func (f *follower) replicaConfig(ctx context.Context) (replication.BinlogSyncerConfig, error) {
	host, port, _ := net.SplitHostPort(f.config.Addr)
	portNumber, _ := strconv.ParseUint(port, 10, 16)
	config := replication.BinlogSyncerConfig{
		// The server cuts off a replica when another takes its ID.
		ServerID: 1<<31 | rand.Uint32(),
		Flavor:   protocol.MySQLFlavor,
		Host:     host, Port: uint16(portNumber), User: f.config.User, Password: f.config.Passwd, Localhost: "ingest",
		Dialer:           (&net.Dialer{Timeout: f.config.Timeout}).DialContext,
		DisableRetrySync: true, HeartbeatPeriod: 30 * time.Second, ReadTimeout: 5 * time.Minute,
		VerifyChecksum: true, DiscardGTIDSet: true, EventCacheCount: 16,
		TimestampStringLocation: time.UTC, RenderJSONAsMySQLText: true,
		Logger: slog.New(slog.DiscardHandler),
	}
	if f.isMariaDB {
		config.Flavor = protocol.MariaDBFlavor
	}
	names := f.decodedTables() // this runs on the client's goroutine
	config.RowsEventDecodeFunc = func(event *replication.RowsEvent, data []byte) error {
		start, err := event.DecodeHeader(data)
		isChanged := func(name database.Name) bool {
			return f.same(name, string(event.Table.Schema), string(event.Table.Table))
		}
		if err != nil || !slices.ContainsFunc(names, isChanged) {
			return err
		}
		return event.DecodeData(start, data)
	}
	// Encrypt exactly when the queries are.
	var variable, cipher string
	err := f.db.QueryRowContext(ctx, "SHOW SESSION STATUS LIKE 'Ssl_cipher'").Scan(&variable, &cipher)
	if cipher != "" || !f.config.AllowFallbackToPlaintext {
		config.TLSConfig = f.config.TLS
	}
	return config, err
}

// fileBegun returns when the server began the file that a place is in.
func (f *follower) fileBegun(ctx context.Context, at place) (begun uint32, err error) {
	err = f.walk(ctx, place{at.File, 4}, at, func(event *replication.BinlogEvent, _ place) error {
		if event.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		begun = event.Header.Timestamp
		return errEnough
	})
	return begun, err
}
