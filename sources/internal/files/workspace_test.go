package files

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ingest/sources"
	"ingest/sources/internal/conformance"
)

// workspace is a stream over a real folder. A file's words are its rows, and one with "corrupt" in it cannot be read.
type workspace struct {
	*testing.T
	config  sources.Config
	options *Options
	lake    conformance.Lake
	// whileReading is called as each file is decoded.
	whileReading func(sources.File)

	// These are of the last sync.
	batches    []*conformance.Batch
	handed     []sources.File
	warnings   string
	unreadable string
}

func newWorkspace(t *testing.T, source string) *workspace {
	w := &workspace{T: t, options: defaultOptions()}
	w.config = sources.Config{URL: source, Dir: t.TempDir(), Options: w.options, Warn: func(m string) { w.warnings += m + "\n" }}
	w.lake = conformance.Lake{T: t, Decode: func(file sources.File, content []byte) ([]string, error) {
		if w.whileReading != nil {
			w.whileReading(file)
		}
		if bytes.Contains(content, []byte("corrupt")) {
			return nil, errors.New("it is truncated")
		}
		return strings.Fields(string(content[file.Loaded:])), nil
	}}
	return w
}

func (w *workspace) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *workspace) path(name string) string { return filepath.Join(w.config.Dir, name) }

// write takes names and contents in turn.
func (w *workspace) write(pairs ...string) {
	w.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		w.must(os.MkdirAll(filepath.Dir(w.path(pair[0])), 0o755))
		w.must(os.WriteFile(w.path(pair[0]), []byte(pair[1]), 0o644))
	}
}

func (w *workspace) date(name string, at time.Time) { w.must(os.Chtimes(w.path(name), at, at)) }

func (w *workspace) open() sources.Source {
	w.Helper()
	source, err := Connector().Open(w.Context(), w.config)
	w.must(err)
	return source
}

// sync runs once, and checks the rows that the run loads.
func (w *workspace) sync(want string) {
	w.Helper()
	w.lake.Records, w.handed, w.warnings, w.unreadable = nil, nil, "", ""
	source := w.open()
	defer source.Close()
	var err error
	w.batches, err = w.lake.Sync(w.Context(), source)
	w.must(err)
	for _, batch := range w.batches {
		w.handed = append(w.handed, batch.Handed...)
		if err := errors.Join(batch.Advance.Unreadable...); err != nil {
			w.unreadable += err.Error()
		}
	}
	if got := strings.Join(w.lake.Records, " "); got != want {
		w.Fatalf("loaded %q, want %q (warnings %q, unreadable %q)", got, want, w.warnings, w.unreadable)
	}
}

// says checks that a text has some words, or is empty if none are given.
func (w *workspace) says(text string, words ...string) {
	w.Helper()
	if len(words) == 0 && text != "" || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
		w.Fatalf("got %q, want %q", text, words)
	}
}

// holds checks the contents of the files beneath a folder, in any order.
func (w *workspace) holds(folder string, want ...string) {
	w.Helper()
	var got []string
	w.must(filepath.WalkDir(w.path(folder), func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), ".ingest-") {
			return err
		}
		content, err := os.ReadFile(path)
		got = append(got, string(content))
		return err
	}))
	slices.Sort(got)
	if !slices.Equal(got, want) {
		w.Fatalf("%s holds %q, want %q", folder, got, want)
	}
}
