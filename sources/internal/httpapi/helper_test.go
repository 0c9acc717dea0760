package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"ingest/internal/metadata"
	"ingest/sources"
	"ingest/sources/internal/conformance"
)

func serve(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func configOf(t *testing.T, url, settings string) sources.Config {
	t.Helper()
	values, o := metadata.Options{}, defaults()
	if err := json.Unmarshal([]byte("{"+settings+"}"), &values); err != nil {
		t.Fatal(err)
	}
	if problems := metadata.DecodeOptions(values, o); problems != nil {
		t.Fatal(problems)
	}
	return sources.Config{URL: url, Options: o}
}

// stream is a source and its lake. A record is known by the token in it.
type stream struct {
	*testing.T
	config sources.Config
	lake   conformance.Lake
}

func newStream(t *testing.T, url, settings string) *stream {
	return &stream{T: t, config: configOf(t, url, settings), lake: conformance.Lake{T: t}}
}

func (s *stream) try() (*conformance.Batch, error) {
	source, err := open(s.config)
	if err != nil {
		return s.lake.Batch(), err
	}
	defer source.Close()
	batch, err := s.lake.Read(s.Context(), source)
	if err == nil {
		s.lake.Commit(batch)
	}
	return batch, err
}

// sync wants exactly these records to be new.
func (s *stream) sync(ids ...int) *conformance.Batch {
	s.Helper()
	batch, err := s.try()
	if want := conformance.Tokens([]byte(list(ids...))); err != nil || !slices.Equal(batch.Records, want) {
		s.Fatalf("got %v, %v; want %v", batch.Records, err, want)
	}
	return batch
}

// fails wants an error with some words, and nothing handed over.
func (s *stream) fails(words ...string) string {
	s.Helper()
	batch, err := s.try()
	if err == nil || len(batch.Handed) > 0 {
		s.Fatalf("got %v and %d files, want an error with %q", err, len(batch.Handed), words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			s.Errorf("no %q in: %v", word, err)
		}
	}
	return err.Error()
}

func rec(id int) string { return fmt.Sprintf(`{"id":%d,"v":"record-%06[1]d"}`, id) }

func list(ids ...int) string {
	items := make([]string, len(ids))
	for i, id := range ids {
		items[i] = rec(id)
	}
	return "[" + strings.Join(items, ",") + "]"
}

// script answers each path and query with a body. A line before the body is a Link header, or a status.
func script(t *testing.T, answers map[string]string) string {
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, found := answers[r.URL.RequestURI()]
		first, rest, _ := strings.Cut(body, "\n")
		switch {
		case !found:
			w.WriteHeader(http.StatusNotFound)
		case strings.Contains(first, "rel="):
			w.Header().Set("Link", first)
			body = rest
		case body == "204":
			w.WriteHeader(http.StatusNoContent)
			return
		}
		fmt.Fprint(w, body)
	})
}
