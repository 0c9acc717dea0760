package conformance

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"ingest/internal/engine/schema"
	"ingest/internal/metadata"
	"ingest/sources"
)

// Database is an empty database.
type Database struct {
	Connector sources.Connector
	URL       string
	DB        *sql.DB
}

// Exec runs statements, one by one.
func (d Database) Exec(t testing.TB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := d.DB.Exec(statement); err != nil {
			t.Fatalf("%.200s: %v", statement, err)
		}
	}
}

// Config returns the configuration of a stream with these options, written as JSON.
func (d Database) Config(t testing.TB, options string, keys ...string) sources.Config {
	t.Helper()
	config := sources.Config{Stream: "s", URL: d.URL, Keys: keys, Identity: t.TempDir(), Options: d.Connector.Options()}
	var values metadata.Options
	if err := json.Unmarshal([]byte(options), &values); err != nil {
		t.Fatal(err)
	}
	if problems := metadata.DecodeOptions(values, config.Options); len(problems) > 0 {
		t.Fatal(problems)
	}
	return config
}

// Row has a row's values that are not NULL.
type Row map[string]string

// Stream is a stream and what it has put in bronze.
type Stream struct {
	Database
	Config   sources.Config
	Lake     Lake
	Bronze   []Row
	Types    map[string]string
	Warnings []string

	t     testing.TB
	mutex sync.Mutex
}

// Stream returns a stream that has not run.
func (d Database) Stream(t testing.TB, options string, keys ...string) *Stream {
	t.Helper()
	s := &Stream{Database: d, Config: d.Config(t, options, keys...), Lake: Lake{T: t}, Types: map[string]string{}, t: t}
	s.Config.Warn = func(message string) {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.Warnings = append(s.Warnings, message)
	}
	return s
}

// With opens the source for as long as use runs.
func (s *Stream) With(use func(sources.Source) error) error {
	source, err := s.Connector.Open(s.t.Context(), s.Config)
	if err != nil {
		return err
	}
	defer source.Close()
	return use(source)
}

// Try is one run. It returns the rows that it added to bronze.
func (s *Stream) Try() (added []Row, err error) {
	err = s.With(func(source sources.Source) error {
		added, err = s.Drain(source)
		return err
	})
	return added, err
}

// Drain takes what an open source has.
func (s *Stream) Drain(source sources.Source) (added []Row, err error) {
	batches, err := s.Lake.Sync(s.t.Context(), source)
	for _, batch := range batches {
		added = append(added, s.Take(batch)...)
	}
	return added, err
}

// Sync is a run that must succeed.
func (s *Stream) Sync() []Row {
	s.t.Helper()
	added, err := s.Try()
	if err != nil {
		s.t.Fatal(err)
	}
	return added
}

// Fails is a run that must fail with all of some texts, and keep its position. It returns the message.
func (s *Stream) Fails(texts ...string) string {
	s.t.Helper()
	added, err := s.Try()
	if err == nil || len(added) > 0 {
		s.t.Fatalf("the run added %v with the error %v, want an error with %q", added, err, texts)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			s.t.Fatalf("the error lacks %q: %v", text, err)
		}
	}
	return err.Error()
}

// Warned checks that there has been a warning with a text.
func (s *Stream) Warned(text string) {
	s.t.Helper()
	if !strings.Contains(strings.Join(s.Warnings, "\n"), text) {
		s.t.Errorf("no warning has %q: %q", text, s.Warnings)
	}
}

// Reread forgets the position and the rows.
func (s *Stream) Reread() { s.Lake.At, s.Bronze = sources.Position{}, nil }

// Resync is a run that copies the table again. It returns the rows that it added to bronze.
func (s *Stream) Resync() (added []Row) {
	s.t.Helper()
	err := s.With(func(source sources.Source) (err error) {
		source.(sources.Resyncer).Resync()
		added, err = s.Drain(source)
		return err
	})
	if err != nil {
		s.t.Fatal(err)
	}
	return added
}

var csvField = regexp.MustCompile(`^(?:"((?:[^"]|"")*)"|([^,\n]*))[,\n]`)

// Take adds a committed batch's rows to bronze, and returns them.
func (s *Stream) Take(batch *Batch) (rows []Row) {
	// In place of the difference, which the lake works out, a truncate just before the copy.
	if i := slices.IndexFunc(batch.Handed, func(file sources.File) bool { return file.Restates != nil }); i >= 0 {
		s.Bronze = append(s.Bronze, Row{schema.ChangeOp: schema.OpTruncate, schema.ChangeSequence: *batch.Handed[i].Constants[1].Value})
	}
	for _, file := range batch.Handed {
		content, err := os.ReadFile(file.Path)
		if err != nil {
			s.t.Error(err)
		}
		if file.Replaces {
			s.Bronze = nil
		}
		for _, column := range file.Columns {
			s.Types[column.Name] = column.Type
		}
		for rest := string(content); rest != ""; {
			row := Row{}
			for _, constant := range file.Constants {
				if constant.Value != nil {
					row[constant.Name] = *constant.Value
				}
			}
			for _, column := range file.Columns {
				match := csvField.FindStringSubmatch(rest)
				rest = rest[len(match[0]):]
				if len(match[0]) > 1 {
					row[column.Name] = strings.ReplaceAll(match[1], `""`, `"`) + match[2]
				}
			}
			rows = append(rows, row)
		}
	}
	s.Bronze = append(s.Bronze, rows...)
	return rows
}

// Silver applies bronze's events in the order of their sequence.
func (s *Stream) Silver() []Row {
	s.t.Helper()
	sequence := func(event Row) *big.Int {
		number, _ := new(big.Int).SetString(event[schema.ChangeSequence], 10)
		return number
	}
	events := slices.Clone(s.Bronze)
	slices.SortStableFunc(events, func(a, b Row) int { return sequence(a).Cmp(sequence(b)) })
	table, seen := map[string]Row{}, map[string]bool{}
	for _, event := range events {
		var key string
		for _, name := range s.Config.Keys {
			key += fmt.Sprintf("%q", event[name])
		}
		if id := key + event[schema.ChangeSequence]; seen[id] {
			s.t.Errorf("two events have one key and sequence: %v", event)
		} else {
			seen[id] = true
		}
		row := maps.Clone(event)
		maps.DeleteFunc(row, func(name, _ string) bool { return strings.HasPrefix(name, "_change_") })
		var unchanged []string
		_ = json.Unmarshal([]byte(event[schema.ChangeUnchanged]), &unchanged) // most have none
		for _, name := range unchanged {
			if value, had := table[key][name]; had {
				row[name] = value
			}
		}
		switch event[schema.ChangeOp] {
		case schema.OpTruncate:
			clear(table)
		case schema.OpDelete:
			delete(table, key)
		default:
			table[key] = row
		}
	}
	return slices.Collect(maps.Values(table))
}

// Mirrors syncs, and checks that the events add up to what a query of a table gives.
func (s *Stream) Mirrors(table string) (added []Row) {
	s.t.Helper()
	added = s.Sync()
	Equal(s.t, s.Silver(), s.Database.Stream(s.t, fmt.Sprintf(`{"table": %q}`, table)).Sync()...)
	return added
}

// Equal compares rows, in any order.
func Equal(t testing.TB, got []Row, want ...Row) {
	t.Helper()
	counts := map[string]int{}
	for _, row := range got {
		counts[fmt.Sprintf("%q", row)]++
	}
	for _, row := range want {
		counts[fmt.Sprintf("%q", row)]--
	}
	for _, row := range slices.Sorted(maps.Keys(counts)) {
		if counts[row] != 0 {
			t.Errorf("%+d times %.3000s", counts[row], row)
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

// Want checks one column of some rows, in order.
func Want(t testing.TB, rows []Row, column string, want ...string) {
	t.Helper()
	var got []string
	for _, row := range rows {
		got = append(got, row[column])
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%s is %.500q, want %q", column, got, want)
	}
}
