package decode

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/metadata"
	"ingest/sources"
)

var db = duck.New(duck.Config{})

// stream plays the load flow: it carries the schema and the memory from batch to batch.
type stream struct {
	t      testing.TB
	config Config
	dir    string
	// rewrite keeps every input off the fast path.
	rewrite bool
}

// loaded is a batch as a user would see it.
type loaded struct {
	Result
	results  []sources.FileResult
	warnings string
	err      error
	// table has a line of names and types, then a line for each row. malformed has each _raw.
	table     string
	rows      []engine.Row
	malformed []string
	inPlace   int
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStream(t testing.TB, options string) *stream {
	s := &stream{t: t, dir: t.TempDir(), config: Config{Options: DefaultOptions()}}
	var values metadata.Options
	if err := json.Unmarshal([]byte(cmp.Or(options, "{}")), &values); err != nil {
		t.Fatal(err)
	}
	if problems := metadata.DecodeOptions(values, s.config.Options); problems != nil {
		t.Fatal(problems)
	}
	if err := s.config.Options.Check(); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *stream) file(name, content string) sources.File {
	path := filepath.Join(s.dir, name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		s.t.Fatal(err)
	}
	return sources.File{Path: path, Name: name}
}

func (s *stream) load(files ...sources.File) *loaded {
	var results []sources.FileResult
	out := s.batch(func(b *Batch) (err error) {
		results, err = b.Files(s.t.Context(), files)
		return err
	})
	out.results = results
	return out
}

func (s *stream) batch(fill func(*Batch) error) *loaded {
	s.t.Helper()
	session, out, config := db.Session(), &loaded{}, s.config
	defer session.Close()
	scratch := filepath.Join(s.dir, "scratch")
	defer os.RemoveAll(scratch)
	config.Scratch = func() (string, error) { return scratch, os.MkdirAll(scratch, 0o755) }
	config.Session = func() (engine.Session, error) { return session, nil }
	config.Warn = func(message string) { out.warnings += message + "\n" }
	b, err := New(config)
	if err != nil {
		s.t.Fatal(err)
	}
	defer b.Close()
	b.alwaysRewrite, out.err = s.rewrite, fill(b)
	if out.err == nil {
		out.Result, out.err = b.Finish(s.t.Context())
	}
	if out.err != nil {
		return out
	}
	s.config.Schema, s.config.Memory = out.Schema, out.Memory
	for _, part := range out.Parts {
		if !strings.HasPrefix(part.Path, scratch) {
			out.inPlace++
		}
	}
	out.rows = s.read(session, out.Parts, out.Schema, out.Rows)
	out.table = formatTable(out.Schema, out.rows)
	for _, row := range s.read(session, out.Malformed, out.MalformedSchema, out.MalformedRows) {
		out.malformed = append(out.malformed, row[len(row)-1].String)
	}
	return out
}

func (s *stream) read(session *duck.Session, parts []engine.Part, columns schema.Schema, want int64) []engine.Row {
	s.t.Helper()
	if len(parts) == 0 && want == 0 {
		return nil
	}
	query, err := session.Read(s.t.Context(), parts, columns)
	if err != nil {
		s.t.Fatal(err)
	}
	rows, err := session.Rows(s.t.Context(), query)
	if err != nil || int64(len(rows)) != want {
		s.t.Fatalf("read %d rows of %d: %v\n%s", len(rows), want, err, query.In(sqlb.DuckDB))
	}
	return rows
}

// formatTable shows the data columns, the change columns, and _rescued_data where a row has any.
func formatTable(columns schema.Schema, rows []engine.Row) string {
	shown := func(f schema.Field) bool { return !f.Meta || changeNames[f.Name] }
	var names []string
	for _, f := range columns.Where(shown) {
		names = append(names, f.Name+" "+strings.ToLower(f.Type.String()))
	}
	lines := []string{strings.Join(names, "|")}
	for _, row := range rows {
		var values []string
		for i, f := range columns {
			if shown(f) && !row[i].Valid {
				values = append(values, "~")
			} else if shown(f) {
				values = append(values, row[i].String)
			}
		}
		if rescued := row[columns.Index(schema.RescuedData)]; rescued.Valid {
			values = append(values, rescued.String)
		}
		lines = append(lines, strings.Join(values, "|"))
	}
	return strings.Join(lines, "\n")
}

func (l *loaded) column(name string) (values []string) {
	for _, row := range l.rows {
		values = append(values, row[l.Schema.Index(name)].String)
	}
	return values
}

func (l *loaded) want(t *testing.T, table string, malformed ...string) {
	t.Helper()
	for _, result := range l.results {
		if result.Err != nil {
			t.Errorf("a file was refused: %v", result.Err)
		}
	}
	if l.err != nil || l.table != table {
		t.Errorf("error %v, table\n%s\nwant\n%s", l.err, l.table, table)
	}
	if !slices.Equal(l.malformed, malformed) {
		t.Errorf("malformed %q, want %q", l.malformed, malformed)
	}
}
