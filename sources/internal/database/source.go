package database

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"ingest/internal/connector"
	"ingest/sources"
)

// Reread ends the message of a fault that only a new start can cure.
const Reread = connector.Reread

const positionVersion = 2

// position is what every mode stores. State means something only for the same Reads.
type position struct {
	Version int                `json:"version"`
	Reads   string             `json:"reads"`
	State   json.RawMessage    `json:"state"`
	Digits  map[string]*digits `json:"digits,omitempty"`
	// Generation counts the resyncs, after each of which the places in the log may start lower.
	Generation uint64 `json:"generation,omitempty"`
}

// source reads by query, in the snapshot or cursor mode.
type source struct {
	stream Stream
	server Server
	pace   connector.Pace
}

// reads says what a position counts. Any snapshot can follow any other, and a query may be edited.
func (s *source) reads() string {
	options := s.stream.Options
	switch options.mode(s.stream.Config) {
	case modeCursor:
		return fmt.Sprintf("%s by the cursor %s", s.name(), options.Cursor)
	case modeCDC:
		return "the changes of a table"
	}
	return "snapshots"
}

// name becomes _source_file.
func (s *source) name() string {
	if s.stream.Options.Table == "" {
		return "query"
	}
	return s.stream.Options.Table
}

func (s *source) unwrap(at sources.Position) (stored position, err error) {
	if len(at.Cursor) == 0 {
		return stored, nil
	}
	if err := json.Unmarshal(at.Cursor, &stored); err != nil || stored.Version == 0 {
		return stored, fmt.Errorf("this stream used to read another kind of source; %s", Reread)
	}
	if stored.Version > positionVersion {
		return stored, fmt.Errorf("a newer ingest stored this stream's position (version %d); upgrade", stored.Version)
	}
	if stored.Reads != s.reads() {
		return stored, fmt.Errorf("this stream has read %s, and would now read %s; %s", stored.Reads, s.reads(), Reread)
	}
	return stored, nil
}

// batch lets read land rows, and hands them over unless it returns no cursor.
func (s *source) batch(ctx context.Context, at sources.Position, out sources.Writer,
	read func(ctx context.Context, state []byte, to *Landing) (sources.Advance, error),
) (sources.Advance, error) {
	stored, err := s.unwrap(at)
	if err != nil {
		return sources.Advance{}, err
	}
	landing := s.newLanding(out)
	defer landing.Discard()
	landing.generation = stored.Generation
	for name, measured := range stored.Digits {
		measured.stored, landing.measured[name] = true, measured
	}
	var advance sources.Advance
	err = watch(ctx, s.server, func(ctx context.Context) (err error) {
		advance, err = read(ctx, stored.State, landing)
		return err
	})
	if err != nil || advance.Cursor == nil {
		return sources.Advance{}, s.stream.public(err)
	}
	if err := landing.deliver(ctx); err != nil {
		return sources.Advance{}, err
	}
	advance.Cursor, err = json.Marshal(position{positionVersion, s.reads(), advance.Cursor, landing.measured, landing.generation})
	return advance, err
}

func (s *source) describe(ctx context.Context) (Relation, error) {
	relation, err := s.server.Describe(ctx)
	names := Names(relation.Columns)
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return relation, fmt.Errorf("options.query gives two columns named %q; name one otherwise with AS", name)
		}
	}
	return relation, err
}

func (s *source) Read(ctx context.Context, at sources.Position, out sources.Writer) (sources.Advance, error) {
	if err := s.pace.Wait(ctx, s.stream.Wait); err != nil {
		return sources.Advance{}, err
	}
	defer s.pace.Done()
	return s.batch(ctx, at, out, func(ctx context.Context, state []byte, to *Landing) (sources.Advance, error) {
		relation, err := s.describe(ctx)
		if err != nil {
			return sources.Advance{}, err
		}
		if s.stream.Options.mode(s.stream.Config) == modeCursor {
			return s.readByCursor(ctx, relation, state, at.Marks, to)
		}
		return s.readSnapshot(ctx, relation, state, to)
	})
}

func (s *source) Ack(context.Context, sources.Position) error { return nil }

func (s *source) Close() error { return s.server.Close() }

func (s *source) Tables(ctx context.Context, schema string) ([]sources.Table, error) {
	tables, err := s.server.Tables(ctx, schema)
	return tables, s.stream.public(err)
}

func (s *source) Sample(ctx context.Context, rows int, out sources.Writer) error {
	relation, err := s.describe(ctx)
	if err != nil {
		return s.stream.public(err)
	}
	landing := s.newLanding(out)
	defer landing.Discard()
	if err := landing.Begin(relation.Columns); err != nil {
		return err
	}
	if err := s.server.Scan(ctx, s.server.First(relation.Select(), rows), relation.Columns, landing.Row); err != nil {
		return s.stream.public(err)
	}
	return landing.deliver(ctx)
}

// State decodes what a mode stored. No state gives the zero value.
func State[T any](stored []byte) (state T, err error) {
	if stored == nil {
		return state, nil
	}
	if err := json.Unmarshal(stored, &state); err != nil {
		return state, fmt.Errorf("this stream's position belongs to another kind of database (%w); %s", err, Reread)
	}
	return state, nil
}
