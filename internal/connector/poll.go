package connector

import (
	"cmp"
	"context"
	"time"

	"ingest/internal/fault"
	"ingest/sources"
)

// Reread ends the message of a fault that only a new start can cure.
const Reread = "the lake keeps its data; to start again from the source, run `ingest sync --full-refresh --reread` on this stream, " +
	"which asks for --allow-loss if bronze has rows that the source no longer gives"

// Pace spaces the reads of a continuous stream: a query cannot wait for rows, so it is asked once in each wait.
type Pace struct{ last time.Time }

// Wait returns when the next read is due.
func (p *Pace) Wait(ctx context.Context, wait time.Duration) error {
	if pause := time.Until(p.last.Add(wait)); pause > 0 {
		return fault.Sleep(ctx, pause)
	}
	return nil
}

// Done notes the end of a read.
func (p *Pace) Done() { p.last = time.Now() }

// PollSnapshot is what a position keeps of the last snapshot.
type PollSnapshot struct {
	// Name stays the first snapshot's, so that a later one replaces it even if the row is edited.
	Name   string    `json:"name"`
	Digest string    `json:"digest"`
	Taken  time.Time `json:"taken"`
}

// Next starts the following snapshot. Its time orders it, whatever the clock does.
func (s PollSnapshot) Next(name string) PollSnapshot {
	next := PollSnapshot{Name: cmp.Or(s.Name, name), Taken: time.Now().UTC().Truncate(time.Microsecond)}
	if !next.Taken.After(s.Taken) {
		next.Taken = s.Taken.Add(time.Microsecond)
	}
	return next
}

// Label makes a file part of the snapshot. Without keys, it takes the place of the last one's rows.
func (s PollSnapshot) Label(file *sources.File, config sources.Config) {
	file.Name, file.Modified = s.Name, s.Taken
	if config.Snapshots {
		file.Snapshot = s.Taken.Format("2006-01-02T15:04:05.000000Z")
	} else {
		file.Replaces = len(config.Keys) == 0
	}
}
