// Package sources is how data gets into bronze. A connector finds what is new and hands it over
// as files or messages; ingest decodes it, and commits the rows together with the connector's position.
package sources

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"ingest/internal/fault"
)

// Source reads one stream. Its methods are never called concurrently.
type Source interface {
	// Read hands the next bounded batch after a position to out. It must not change the
	// outside world: the batch may be thrown away, and Read called again with the same position.
	Read(ctx context.Context, at Position, out Writer) (Advance, error)
	// Ack tells the source that the lake holds everything up to a position. It is called after
	// each commit, and once before the first Read in case a crash came between the two.
	Ack(ctx context.Context, at Position) error
	Close() error
}

// Verifier is a Source whose files may change while they are being read.
type Verifier interface {
	// Verify is called when the last Read's files have been read for the last time, before the commit.
	Verify(ctx context.Context) error
}

// ErrAgain, from Read or Verify, asks for the batch to be thrown away and for Read to be called
// again at once, on the same Source, which will then leave out what spoiled it.
var ErrAgain = Passing(errors.New("the batch must be read again"))

// Dropper is a Source that keeps something on its server, such as a replication slot.
type Dropper interface {
	// Drop removes it, when the stream is dropped.
	Drop(ctx context.Context, at Position) error
}

// Resyncer is a Source of a table's changes that can start again from a copy of it: see File.Restates.
type Resyncer interface {
	// Resync asks the Reads that follow for that copy. It is called before the first.
	Resync()
}

// Claimant is a Source whose server keeps changes for one lake, and which therefore stops when Config.Home changes.
type Claimant interface {
	// TakeOver lets it go on in its new home. It is called before the first Ack.
	TakeOver()
}

// Lagger is a Source that can tell how far behind a position is.
type Lagger interface {
	// Lag returns an amount and its unit, such as "messages" or "bytes of log".
	Lag(ctx context.Context, at Position) (amount int64, unit string, err error)
}

// Position is how far a stream has got. The zero value is the beginning.
type Position struct {
	// Cursor is the source's own small JSON value, such as offsets.
	Cursor json.RawMessage
	// Marks is for state that grows, such as the files read. Only its changes are stored with a batch.
	Marks map[string]string
}

// Advance is what one Read adds to the position. The zero value means that nothing was new.
type Advance struct {
	// Cursor replaces the position's, unless nil.
	Cursor json.RawMessage
	// Marks are set in the position; an empty value removes one.
	Marks map[string]string
	// More asks for another Read, because a limit ended this one.
	More bool
	// Unreadable lists what was left out and will be tried again. The rest is committed, and the
	// stream then reports failure.
	Unreadable []error
}

// Config is one row's view of its source.
type Config struct {
	Stream string
	// URL is the row's source, with secrets filled in. A relative path is relative to Dir.
	URL string
	Dir string
	// Format is the row's format, perhaps empty.
	Format string
	// Options is what the connector's Options returned, filled in from the row.
	Options any
	// Keys are the row's cdc_keys.
	Keys []string
	// Snapshots is set when each file, sub-folder or query result is the whole table.
	Snapshots bool
	// Sequenced is set when the snapshots' own rows say in which order they come.
	Sequenced bool
	// Settings differs whenever the row's format or options do.
	Settings string
	// Identity is the same for every run of this bronze table, and differs for any other.
	Identity string
	// Home is the folder or URL of the lake. A copy of the lake has its Identity, but another Home.
	Home string
	// Wait is how long Read may wait for data to arrive. When zero, Read takes only what was
	// there at Open; otherwise the source stays open and each Read takes what is there by then.
	Wait time.Duration
	// Warn reports something that the user should know.
	Warn func(message string)
	// Scrub replaces the secrets in a text by their references. Pass any part of URL through it before storing it.
	Scrub func(text string) string
}

// Passing marks an error that may be gone on another try, so that ingest retries with backoff.
func Passing(err error) error { return fault.Transient(err) }
