// Package conformance is the one test suite that every sink passes.
package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"ingest/internal/connector/delivery"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/sinks"
)

// Fixture is one empty target, and a way to read it that shares no code with the sink.
type Fixture struct {
	Connector sinks.Connector
	Config    sinks.Config
	// Read returns a table's rows, or a log's messages in order.
	Read func() []Record
	// Same reports whether a value that Read gave stands for one that was sent, formatted as in sinks.Row.
	// It is asked only if the two differ, and may be nil.
	Same func(t schema.Type, sent, read string) bool
	// AtLeastOnce is set if a batch may arrive again, with the same Record.IDs. A restart then removes nothing.
	AtLeastOnce bool
	// Unusable is a Config whose target cannot be written.
	Unusable sinks.Config
}

// Record is a row or a message.
type Record struct {
	// Values leave out NULLs. A tombstone has only its key.
	Values  map[string]string
	Deleted bool
	ID      string
}

// Run checks a sink, with a new fixture for each check.
func Run(t *testing.T, fixture func(t *testing.T) Fixture) {
	for _, check := range []struct {
		name string
		run  func(*Trial)
	}{
		{"appends in order", appends},
		{"takes a batch once", takesOnce},
		{"keeps values exact", keepsValues},
		{"keeps names as text", keepsNames},
		{"applies changes by key", appliesChanges},
		{"follows new and wider columns", followsColumns},
		{"starts over", restarts},
		{"shows nothing of a failed batch", failsWhole},
		{"reports an unusable target", reportsUnusable},
		{"deletes equal rows when there are no keys", deletesEqualRows},
		{"refuses a batch out of turn", refusesOutOfTurn},
		{"spares the rows of another sink", sparesOthers},
	} {
		t.Run(check.name, func(t *testing.T) { check.run(NewTrial(t, fixture(t))) })
	}
}

// Trial plays the engine.
type Trial struct {
	*testing.T
	Fixture
	Warnings []string

	session *duck.Session
	number  int64
}

// NewTrial returns a trial that has sent nothing.
func NewTrial(t *testing.T, f Fixture) *Trial {
	db := duck.New(duck.Config{})
	trial := &Trial{T: t, Fixture: f, session: db.Session()}
	t.Cleanup(func() { trial.Must(errors.Join(trial.session.Close(), db.Close())) })
	trial.Config.Stream, trial.Config.Source, trial.Config.Identity = "out", "silver.t", "identity1"
	return trial
}

// Must fails the test on an error.
func (t *Trial) Must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Batch returns the next batch of appends: the rows of a query.
func (t *Trial) Batch(query string) sinks.Batch {
	t.Helper()
	return t.batch(query, false, nil)
}

// Changes returns the next batch of changes. Its query has a last column, which is TRUE for a delete.
func (t *Trial) Changes(query string, keys ...string) sinks.Batch {
	t.Helper()
	return t.batch(query, true, keys)
}

func (t *Trial) batch(text string, changes bool, keys []string) sinks.Batch {
	t.Helper()
	query, deleted := sqlb.Checked(text), sqlb.F("FALSE")
	columns, err := t.session.Describe(t.Context(), query)
	t.Must(err)
	if last := len(columns) - 1; changes {
		columns, deleted = columns[:last], sqlb.Ident(columns[last].Name)
	}
	query = sqlb.F("SELECT $1, $2, $3 FROM ($4)", sqlb.Idents(columns.Names()...),
		sqlb.As(deleted, delivery.Deleted), sqlb.As(sqlb.F("row_number() OVER ()"), delivery.Order), query)
	t.number++
	return sinks.Batch{
		Number: t.number, ID: strings.ToLower(rand.Text()), Columns: delivery.Describe(columns), Changes: changes, Keys: keys,
		Rows: delivery.Rows{Session: t.session, Query: query, Columns: columns, Changes: changes},
	}
}

// Try delivers a batch through a sink of its own, as a new run would.
func (t *Trial) Try(batch sinks.Batch) error { return t.try(t.Context(), batch) }

func (t *Trial) try(ctx context.Context, batch sinks.Batch) error {
	config := t.Config
	config.Warn = func(message string) { t.Warnings = append(t.Warnings, message) }
	sink, err := t.Connector.Open(ctx, config)
	if err != nil {
		return err
	}
	return errors.Join(sink.Deliver(ctx, batch), sink.Close())
}

// Deliver sends batches that must arrive.
func (t *Trial) Deliver(batches ...sinks.Batch) {
	t.Helper()
	for _, batch := range batches {
		t.Must(t.Try(batch))
	}
}

// Refuses sends a batch that must fail with some words, and gives its number back.
func (t *Trial) Refuses(batch sinks.Batch, words string) {
	t.Helper()
	if err := t.Try(batch); err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
	t.number--
}

// records are what a reader makes of the target: repeats dropped, and a log's changes applied by the column id.
func (t *Trial) records(keyed bool) (records []Record) {
	t.Helper()
	seen := map[string]Record{}
	for _, record := range t.Read() {
		if first, repeat := seen[record.ID]; repeat && t.AtLeastOnce {
			if !maps.Equal(first.Values, record.Values) {
				t.Fatalf("message %s was %v and then %v", record.ID, first, record)
			}
			continue
		}
		seen[record.ID] = record
		if keyed && !t.Connector.Table {
			records = slices.DeleteFunc(records, func(r Record) bool { return r.Values["id"] == record.Values["id"] })
		}
		if !record.Deleted {
			records = append(records, record)
		}
	}
	return records
}

// Has checks the target's rows, each given as its values of some columns with spaces between, and - for NULL.
func (t *Trial) Has(columns string, want ...string) {
	t.Helper()
	t.compare(t.records(false), columns, want)
}

func (t *Trial) hasByKey(columns string, want ...string) {
	t.Helper()
	t.compare(t.records(true), columns, want)
}

func (t *Trial) compare(records []Record, columns string, want []string) {
	t.Helper()
	var got []string
	for _, record := range records {
		values := strings.Fields(columns)
		for i, name := range values {
			values[i] = record.Values[name]
			if values[i] == "" {
				values[i] = "-"
			} else if strings.Contains(values[i], ".") {
				values[i] = strings.TrimSuffix(strings.TrimRight(values[i], "0"), ".")
			}
		}
		got = append(got, strings.Join(values, " "))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Fatalf("the target has %d rows %.400s\nwant %d rows %.400s", len(got), strings.Join(got, ", "), len(want), strings.Join(want, ", "))
	}
}
