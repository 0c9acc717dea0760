// Package httpapi reads the pages of a JSON API, or a file, from an http or https URL.
// One read is one batch: every page is on disk before any record is handed over.
package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"ingest/internal/connector"
	"ingest/internal/fault"
	"ingest/internal/metadata/secret"
	"ingest/sources"
)

// Connector serves http:// and https:// sources.
func Connector() sources.Connector {
	return sources.Connector{
		Kind:    "http",
		Options: func() any { return defaults() },
		Open:    func(_ context.Context, config sources.Config) (sources.Source, error) { return open(config) },
		Inspect: func(_ context.Context, config sources.Config) (sources.Inspector, error) { return open(config) },
		Snapshots: func(config sources.Config) bool { // change events say themselves what is deleted
			return config.Options.(*options).mode() == modeSnapshot && config.Format != "debezium"
		},
	}
}

type source struct {
	*client
	// name is the URL without its secrets. It becomes _source_file.
	name   string
	pace   connector.Pace
	warned map[string]bool
}

func open(config sources.Config) (*source, error) {
	if config.Scrub == nil {
		config.Scrub = secret.Mask
	}
	if err := config.Options.(*options).Check(config); err != nil {
		return nil, err
	}
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	return &source{client: c, name: bare(config.Scrub(config.URL)), warned: map[string]bool{}}, nil
}

// warn says a thing once, however long the source stays open.
func (s *source) warn(message string) {
	if s.config.Warn != nil && !s.warned[message] {
		s.warned[message] = true
		s.config.Warn(s.scrub(message))
	}
}

const positionVersion = 1

// position has the state of one of the modes.
type position struct {
	Version  int            `json:"version"`
	Snapshot *snapshotState `json:"snapshot,omitempty"`
	Cursor   *cursorState   `json:"cursor,omitempty"`
}

func (s *source) unwrapPosition(at sources.Position) (stored position, err error) {
	if len(at.Cursor) == 0 {
		return stored, nil
	}
	switch err := json.Unmarshal(at.Cursor, &stored); {
	case stored.Version > positionVersion:
		return stored, fmt.Errorf("a newer ingest stored this stream's position (version %d); upgrade", stored.Version)
	case err != nil || stored.Snapshot == nil && stored.Cursor == nil:
		return stored, fmt.Errorf("this stream used to read another kind of source; %s", connector.Reread)
	case (stored.Cursor != nil) != (s.options.mode() == modeCursor):
		return stored, fmt.Errorf("this stream's mode has changed to %s; %s", s.options.mode(), connector.Reread)
	}
	return stored, nil
}

func (s *source) Read(ctx context.Context, at sources.Position, out sources.Writer) (advance sources.Advance, err error) {
	if err := s.pace.Wait(ctx, s.config.Wait); err != nil {
		return advance, err
	}
	defer s.pace.Done()
	last, err := s.unwrapPosition(at)
	if err != nil {
		return advance, err
	}
	next := position{Version: positionVersion}
	if s.options.mode() == modeCursor {
		next.Cursor, advance.Marks, err = s.readByCursor(ctx, last.Cursor, at.Marks, out)
	} else {
		next.Snapshot, err = s.readSnapshot(ctx, last.Snapshot, out)
	}
	if err != nil || next.Cursor == nil && next.Snapshot == nil {
		return sources.Advance{}, s.public(err)
	}
	advance.Cursor, err = json.Marshal(next)
	return advance, err
}

func (s *source) Ack(context.Context, sources.Position) error { return nil }

// public prepares an error to leave the connector: it names the source, and holds no secret.
func (s *source) public(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	named := fmt.Errorf("%s: %w", s.name, err)
	clean := s.scrub(err.Error())
	if clean == err.Error() {
		return named
	}
	named = errors.New(s.name + ": " + clean)
	if fault.IsTransient(err) {
		return fault.Transient(named)
	}
	return named
}
