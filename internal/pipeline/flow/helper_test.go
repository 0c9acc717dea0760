package flow

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ingest/controltable"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
)

var (
	database = duck.New(duck.Config{})
	parser   = sqlparse.New(database)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fixture is a workspace whose flows the test steps and commits itself.
type fixture struct {
	*testing.T
	env *Env
	// clock is the time of the last file that was written.
	clock time.Time
}

func newFixture(t *testing.T, streams ...string) *fixture {
	dir := t.TempDir()
	tables := lake.New(storage.NewFolder(filepath.Join(dir, "lake")))
	t.Cleanup(func() { must(0, tables.Close()) })
	x := &fixture{t, &Env{Dir: dir, Lake: tables, Duck: database, Parser: parser, Secrets: secret.New(dir)}, time.Now().Add(-time.Hour)}
	x.define(streams...)
	return x
}

func (x *fixture) write(name, text string) {
	path := filepath.Join(x.env.Dir, name)
	x.clock = x.clock.Add(time.Minute)
	must(0, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600), os.Chtimes(path, x.clock, x.clock)))
}

// define replaces the streams. Each is a YAML map without its braces.
func (x *fixture) define(streams ...string) {
	x.Helper()
	x.write("metadata.yaml", "streams:\n- {"+strings.Join(streams, "}\n- {")+"}\n")
	outcome := must(controltable.Preview(x.Context(), x.env.Dir, controltable.Proposal{}))
	graph := pipeline.Builder{Dir: x.env.Dir, Parser: parser, Secrets: x.env.Secrets}.Build(x.Context(), outcome.After)
	if !outcome.OK() || len(graph.Problems()) > 0 {
		x.Fatal(outcome.Refusals, graph.Problems())
	}
	x.env = x.env.Over(graph)
}

func (x *fixture) flow(table string) *pipeline.Flow {
	found, _ := x.env.Graph.Find(table)
	return found.Node.Flows[0]
}

// batch runs one batch of a flow, and commits it unless it fails.
func (x *fixture) batch(f *pipeline.Flow, do func(*Batch) error) (*Batch, error) {
	b := &Batch{Tx: must(x.env.Head(x.Context(), f.Node)).Begin(), Session: x.env.Session(f)}
	defer b.Session.Close()
	err := do(b)
	if err == nil {
		x.env.Stamp(b.Tx, f)
		x.env.Publish(must(b.Tx.Commit(x.Context(), "TEST")))
	}
	return b, err
}

// run steps a flow until it has no more.
func (x *fixture) run(f *pipeline.Flow) (report Report, err error) {
	stepper := must(New(x.env, f))
	defer stepper.Close()
	for more := true; more && err == nil; {
		var b *Batch
		b, err = x.batch(f, func(b *Batch) error { return Step(x.Context(), x.env, f, stepper, b) })
		more = b.More
		report.Add(b.Report)
	}
	return report, err
}

// sync runs every flow, and returns the first error or the last flow's report.
func (x *fixture) sync() (last Report, err error) {
	for _, f := range x.env.Graph.Flows(func(f *pipeline.Flow) bool { return f.Node.View() == nil }) {
		if last, err = x.run(f); err != nil {
			break
		}
	}
	return last, err
}

// want compares a query's rows, sorted, with commas between values.
func (x *fixture) want(query, want string) {
	x.Helper()
	session := x.env.LocalSession()
	defer session.Close()
	bound := must(must(parser.Query(x.Context(), query, sqlb.DuckDB)).Bind(x.env.Resolver(x.Context(), session)))
	var lines []string
	for _, row := range must(session.Rows(x.Context(), sqlb.Select(bound, sqlb.F("concat_ws(',', *COLUMNS(*))")))) {
		lines = append(lines, row[0].String)
	}
	slices.Sort(lines)
	if got := strings.Join(lines, " "); got != want {
		x.Errorf("%s\n got %s\nwant %s", query, got, want)
	}
}
