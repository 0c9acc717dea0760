// Package deltasource reads a Delta table that another tool writes: first the table as it is, then
// what each later version adds.
package deltasource

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"ingest/internal/fault"
	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata"
	"ingest/sources"
)

// The values of on_change.
const (
	fail = "fail"
	skip = "skip"
	feed = "feed"
)

const startOver = "run sync --full-refresh --reread to load the table as it is now, " +
	"with --allow-loss to give up the rows that it no longer has"

// Options are the settings of a Delta source.
type Options struct {
	storage.BucketOptions
	OnChange string        `option:"on_change" choices:"fail|skip|feed" doc:"What to do at a version that updates or deletes rows."`
	MaxFiles int           `option:"max_files" doc:"The most data files in one batch."`
	MaxBytes metadata.Size `option:"max_bytes" doc:"The most bytes of data files in one batch."`
}

// defaultOptions returns the options of a stream that sets none.
func defaultOptions() *Options { return &Options{OnChange: fail, MaxFiles: 10_000, MaxBytes: 1e9} }

// Check reports an option that cannot work.
func (o *Options) Check(config sources.Config) error {
	switch {
	case o.MaxFiles < 1:
		return metadata.OptionError{Name: "max_files", Message: "must be at least 1"}
	case o.MaxBytes < 1:
		return metadata.OptionError{Name: "max_bytes", Message: "must be at least 1"}
	case config.Snapshots:
		return errors.New("a Delta table has its own record of changes; remove cdc_from, and set options.on_change to feed")
	}
	return nil
}

// Connector opens tables on this machine or in a bucket.
func Connector() sources.Connector {
	return sources.Connector{
		Options: func() any { return defaultOptions() },
		Open: func(ctx context.Context, config sources.Config) (sources.Source, error) {
			dir, err := filepath.Abs(config.Dir)
			if err != nil {
				return nil, err
			}
			options := config.Options.(*Options)
			location := strings.TrimPrefix(config.URL, "delta://")
			store, err := storage.OpenStore(location, storage.StoreConfig{Dir: dir, Options: options.BucketOptions})
			if err != nil {
				return nil, err
			}
			return newSource(ctx, store, config, options)
		},
	}
}

// tableSource reads one table.
type tableSource struct {
	log     delta.Log
	config  sources.Config
	options *Options
	// latest is the table as of Open, or of the last look for more.
	latest *delta.Snapshot
	// releases free the last batch's files.
	releases []func()
}

// newSource opens the table at the root of a store.
func newSource(ctx context.Context, store storage.Store, config sources.Config, options *Options) (sources.Source, error) {
	s := &tableSource{log: delta.Log{Store: store}, config: config, options: options}
	if err := errors.Join(options.Check(config), s.look(ctx)); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *tableSource) look(ctx context.Context) error {
	latest, err := s.log.Snapshot(ctx, delta.Latest)
	if errors.Is(err, delta.ErrNoTable) {
		return fmt.Errorf("the source %w; correct the stream's source or format", err)
	}
	if err != nil {
		return err
	}
	s.latest = latest
	return s.refuse(latest.Protocol.Check())
}

func (s *tableSource) refuse(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the Delta table %s cannot be read: %w", s.log.Store.Locate(""), err)
}

// cursor is the next thing to read: a file of the first snapshot, or of one version's changes.
type cursor struct {
	Format   int    `json:"format"`
	Table    string `json:"table"`
	Version  int64  `json:"version"`
	Snapshot bool   `json:"snapshot,omitempty"`
	File     int    `json:"file,omitempty"`
}

const cursorFormat = 1

func (s *tableSource) cursorAt(at sources.Position) (cursor, error) {
	if at.Cursor == nil {
		return cursor{Format: cursorFormat, Table: s.latest.Metadata.ID, Version: s.latest.Version, Snapshot: true}, nil
	}
	var c cursor
	if err := json.Unmarshal(at.Cursor, &c); err != nil || c.Format != cursorFormat {
		return c, errors.New("the stream's position is another source's, or a newer ingest's; upgrade, or " + startOver)
	}
	if c.Table != s.latest.Metadata.ID || c.Version > s.latest.Version+1 {
		return c, s.refuse(errors.New("it was replaced by another table, or by an older copy; " + startOver))
	}
	return c, nil
}

// Read hands over the next data files.
func (s *tableSource) Read(ctx context.Context, at sources.Position, out sources.Writer) (sources.Advance, error) {
	const poll = 500 * time.Millisecond
	s.release()
	deadline := time.Now().Add(s.config.Wait)
	from, err := s.cursorAt(at)
	for pause := time.Duration(0); err == nil && from.Version > s.latest.Version && time.Now().Before(deadline); pause = poll {
		if err = fault.Sleep(ctx, min(pause, time.Until(deadline))); err == nil {
			err = s.look(ctx)
		}
		if err == nil {
			from, err = s.cursorAt(at)
		}
	}
	if err = errors.Join(err, ctx.Err()); err != nil || from.Version > s.latest.Version {
		return sources.Advance{}, err
	}
	b := batch{tableSource: s, out: out, next: from}
	if err := b.fill(ctx); err != nil {
		return sources.Advance{}, err
	}
	next, err := json.Marshal(b.next)
	return sources.Advance{Cursor: next, More: b.next.Version <= s.latest.Version}, err
}

// Lag counts the versions that wait to be read.
func (s *tableSource) Lag(_ context.Context, at sources.Position) (int64, string, error) {
	c, err := s.cursorAt(at)
	return s.latest.Version + 1 - c.Version, "versions", err
}

// Ack has nothing to tell a table.
func (s *tableSource) Ack(context.Context, sources.Position) error { return nil }

// Close frees the last batch's files.
func (s *tableSource) Close() error {
	s.release()
	return nil
}

func (s *tableSource) release() {
	for _, release := range s.releases {
		release()
	}
	s.releases = nil
}
