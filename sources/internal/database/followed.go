package database

import (
	"context"
	"errors"
	"io"

	"ingest/internal/fault"
	"ingest/sources"
)

// Resync ends the message of a fault after which the log no longer continues what the lake holds.
const Resync = "the lake keeps its data; to copy the table again, apply the difference and keep the history, " +
	"run `ingest sync --resync` with this stream's name"

// followed reads in the cdc mode.
type followed struct {
	*source
	follower Follower
	resync   *resync
}

// resync is a request for a new copy. It stands until a position of a later generation comes back from the lake.
type resync struct {
	started    bool
	generation uint64
	// caughtUp is set once the log has given all that it can.
	caughtUp bool
}

func (f *followed) Resync() { f.resync = &resync{} }

func (f *followed) TakeOver() {
	if claimant, ok := f.follower.(sources.Claimant); ok {
		claimant.TakeOver()
	}
}

func (f *followed) Read(ctx context.Context, at sources.Position, out sources.Writer) (sources.Advance, error) {
	return f.batch(ctx, at, out, func(ctx context.Context, state []byte, to *Landing) (sources.Advance, error) {
		read := f.follower.Read
		if f.isResyncDue(state, to.generation) {
			read = f.readForResync
		}
		next, more, err := read(ctx, state, to)
		if err == nil && to.IsEmpty() && f.predatesTimes(at) {
			err = to.BeginEvents(nil)
			if next == nil {
				next = state
			}
		}
		return sources.Advance{Cursor: next, More: more}, err
	})
}

// predatesTimes reports whether bronze may lack _change_time. An empty file of events adds it, so that SQL can name it at once.
func (f *followed) predatesTimes(at sources.Position) bool {
	stored, err := f.unwrap(at)
	return err == nil && stored.Version == 1
}

func (f *followed) isResyncDue(state []byte, generation uint64) bool {
	if f.resync != nil && !f.resync.started {
		f.resync.started, f.resync.generation = true, generation
	}
	if f.resync != nil && (state == nil || generation != f.resync.generation) { // a first copy needs no second
		f.resync = nil
	}
	return f.resync != nil
}

// readForResync takes what history the log still has, and then starts again with a copy, as a new stream would.
func (f *followed) readForResync(ctx context.Context, state []byte, to *Landing) (next []byte, more bool, err error) {
	if !f.resync.caughtUp {
		next, more, err = f.follower.Read(ctx, state, to)
		if fault.IsTransient(err) || ctx.Err() != nil {
			return nil, false, errors.Join(err, ctx.Err())
		}
		f.resync.caughtUp = err != nil || !more
		if err == nil && next != nil {
			return next, true, nil
		}
		to.Discard()
	}
	to.generation++
	to.Restate()
	return f.follower.Read(ctx, nil, to)
}

func (f *followed) Ack(ctx context.Context, at sources.Position) error {
	stored, err := f.unwrap(at)
	if err != nil || stored.State == nil {
		return err
	}
	return f.stream.public(watch(ctx, f.server, func(ctx context.Context) error { return f.follower.Ack(ctx, stored.State) }))
}

func (f *followed) Lag(ctx context.Context, at sources.Position) (int64, string, error) {
	stored, err := f.unwrap(at)
	if err != nil {
		return 0, "", err
	}
	amount, unit, err := f.follower.Lag(ctx, stored.State)
	return amount, unit, f.stream.public(err)
}

func (f *followed) Drop(ctx context.Context, _ sources.Position) error {
	return f.stream.public(watch(ctx, f.server, f.follower.Drop))
}

func (f *followed) Close() (err error) {
	if closer, ok := f.follower.(io.Closer); ok {
		err = closer.Close()
	}
	return errors.Join(err, f.source.Close())
}
