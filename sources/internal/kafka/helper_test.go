package kafka

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"ingest/internal/metadata"
	"ingest/sources"
)

// stream plays the engine: it keeps a position, and the messages of the batches that it committed.
type stream struct {
	t        *testing.T
	config   sources.Config
	at       sources.Position
	batch    []sources.Message
	messages []sources.Message
	warnings []string
	batches  int
	// onMessage, if set, runs before each message is taken.
	onMessage func(sources.Message)
	sources.Writer
}

func newStream(t *testing.T, url, optionsJSON string) *stream {
	t.Helper()
	s := &stream{t: t, config: sources.Config{Stream: "s", URL: url, Dir: t.TempDir(), Options: defaults()}}
	s.config.Warn = func(message string) { s.warnings = append(s.warnings, message) }
	return s.set(optionsJSON)
}

func (s *stream) set(optionsJSON string) *stream {
	s.t.Helper()
	var values metadata.Options
	if err := json.Unmarshal([]byte("{"+optionsJSON+"}"), &values); err != nil {
		s.t.Fatal(err)
	}
	if problems := metadata.DecodeOptions(values, s.config.Options); problems != nil {
		s.t.Fatal(problems)
	}
	return s
}

func (s *stream) Message(_ context.Context, message sources.Message) error {
	if s.onMessage != nil {
		s.onMessage(message)
	}
	s.batch = append(s.batch, message)
	return nil
}

func (s *stream) open() sources.Source {
	s.t.Helper()
	source, err := open(s.t.Context(), s.config)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { source.Close() })
	return source
}

// drain commits batches until the source has no more.
func (s *stream) drain(source sources.Source) error {
	for more := true; more; {
		s.batch = nil
		advance, err := source.Read(s.t.Context(), s.at, s)
		if err != nil {
			return err
		}
		if advance.Cursor != nil {
			s.at.Cursor, s.messages = advance.Cursor, append(s.messages, s.batch...)
			s.batches++
		}
		if err := source.Ack(s.t.Context(), s.at); err != nil {
			return err
		}
		more = advance.More
	}
	return nil
}

func (s *stream) sync() error {
	source, err := open(s.t.Context(), s.config)
	if err != nil {
		return err
	}
	defer source.Close()
	return s.drain(source)
}

// gives syncs, and wants these new values: by topic and partition, and in order within each.
func (s *stream) gives(want ...string) {
	s.t.Helper()
	s.messages = nil
	if err := s.sync(); err != nil {
		s.t.Fatal(err)
	}
	s.has(want...)
}

func (s *stream) has(want ...string) {
	s.t.Helper()
	slices.SortStableFunc(s.messages, func(a, b sources.Message) int {
		return strings.Compare(fmt.Sprint(a.Topic, " ", a.Partition), fmt.Sprint(b.Topic, " ", b.Partition))
	})
	var got []string
	for _, message := range s.messages {
		got = append(got, string(message.Value))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("got %d values %.300s\nwant %d values %.300s", len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

func (s *stream) fails(words ...string) error {
	s.t.Helper()
	err := s.sync()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			s.t.Fatalf("got %v, want an error with %q", err, word)
		}
	}
	return err
}

func numbered(prefix string, n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprint(prefix, i)
	}
	return values
}

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
