package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// Session is an engine's session, together with the local files that its statements need.
type Session struct {
	engine.Session
	lake     *Lake
	mu       sync.Mutex
	cleanups []func()
	// marks has the queries that readMarks has made, by their table and vectors.
	marks sync.Map
	// Warn reports something that the user should know. It may be nil.
	Warn func(message string)
}

// Session wraps an engine's session. Closing it closes that one too.
func (l *Lake) Session(s engine.Session) *Session { return &Session{Session: s, lake: l} }

// Describe refuses a column that cannot be stored whole, in a session that stores its results.
func (s *Session) Describe(ctx context.Context, query sqlb.SQL) (schema.Schema, error) {
	native, ok := s.Session.(engine.Native)
	if !ok || s.Warn == nil {
		return s.Session.Describe(ctx, query)
	}
	names, types, err := native.Types(ctx, query)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		if strings.Contains(types[i], "TIMESTAMP_NS") {
			return nil, fmt.Errorf("the column %s has nanoseconds, but a table keeps microseconds; "+
				"cast it to TIMESTAMP to accept that, or to VARCHAR to keep every digit", name)
		}
	}
	return engine.ColumnsOf(names, types)
}

func (s *Session) atClose(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

// Own makes a further session end with this one, and returns it.
func (s *Session) Own(other engine.Session) engine.Session {
	s.atClose(func() { _ = other.Close() })
	return other
}

// TempDir returns a new, empty folder that lasts until Close.
func (s *Session) TempDir() (string, error) {
	dir, err := s.lake.TempDir()
	if err == nil {
		s.atClose(func() { _ = os.RemoveAll(dir) })
	}
	return dir, err
}

// ErrMissingFile marks a data file that a table's log names but the store lacks.
var ErrMissingFile = errors.New("a data file is missing")

// local returns the path of a stored file, which lasts until Close.
func (s *Session) local(ctx context.Context, from *Lake, key string) (string, error) {
	path, release, err := from.store.Local(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%w: %s; unless vacuum took it from an old version, restore it from a backup, "+
			"or rebuild the table with sync --full-refresh (for bronze, with --reread)", ErrMissingFile, from.store.Locate(key))
	}
	if err == nil {
		s.atClose(release)
	}
	return path, err
}

// Close ends the session.
func (s *Session) Close() error {
	err := s.Session.Close()
	for _, cleanup := range s.cleanups {
		cleanup()
	}
	s.cleanups = nil
	s.marks.Clear()
	return err
}
