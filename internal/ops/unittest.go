package ops

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"ingest/controltable"
	"ingest/generic"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/pipeline/rules"
)

// The outcomes of a test.
const (
	TestPassed = "passed"
	TestFailed = "failed"
	// TestInvalid is a test with a mistake in it, which says nothing of the streams.
	TestInvalid = "invalid"
)

// TestResult is how one test fared.
type TestResult struct {
	Name     string        `json:"name"`
	Place    string        `json:"place"`
	Status   string        `json:"status"`
	Seconds  float64       `json:"seconds"`
	Failures []TestFailure `json:"failures"`
	// Notes are what the flows had to say, which may explain a failure.
	Notes []string `json:"notes,omitempty"`
}

// TestFailure is one way in which a test went wrong.
type TestFailure struct {
	Place string `json:"place"`
	// Batch counts from 1, which is the test's own `given`. It is 0 for a mistake that was found before the test ran.
	Batch   int    `json:"batch,omitempty"`
	Table   string `json:"table,omitempty"`
	Message string `json:"message"`
	// Missing are the expected rows that the table lacks, and Extra the table's rows that were not expected.
	Missing []json.RawMessage `json:"missing,omitempty"`
	Extra   []json.RawMessage `json:"extra,omitempty"`
}

// Tests are a workspace's tests, checked against its streams.
type Tests struct {
	workspace *generic.Workspace
	env       *flow.Env
	all       []*unitTest
}

// LoadTests reads and checks the tests in a workspace's YAML.
func LoadTests(ctx context.Context, w *generic.Workspace, metadata *controltable.Metadata) (*Tests, error) {
	written, err := controltable.WrittenTests(w.Config().Dir)
	tests := &Tests{workspace: w, all: parseTests(written)}
	if err != nil || len(tests.all) == 0 {
		return tests, err
	}
	tests.env, err = w.Sealed(ctx, *metadata)
	if err != nil {
		return nil, err
	}
	folders := []string{w.Config().Dir}
	if branch := w.Branch(); branch != nil { // it has no copy of the tests' files
		folders = append(folders, branch.Parent)
	}
	for _, test := range tests.all {
		if len(test.problems) == 0 {
			test.plan(tests.env.Graph, folders)
		}
	}
	return tests, nil
}

// Problems returns the mistakes in the tests that show without running them.
func (t *Tests) Problems() (problems []controltable.Problem) {
	for _, test := range t.all {
		for _, problem := range test.problems {
			problems = append(problems, controltable.Problem{Place: problem.Place, Message: "test " + test.name + ": " + problem.Message})
		}
	}
	return problems
}

// Names lists the tests.
func (t *Tests) Names() (names []string) {
	for _, test := range t.all {
		names = append(names, test.name)
	}
	return names
}

// choose returns the tests with some names, or all. A name that no test has stands for the tests that run that stream.
func (t *Tests) choose(names []string) ([]*unitTest, error) {
	chosen := map[*unitTest]bool{}
	for _, name := range names {
		found := slices.DeleteFunc(slices.Clone(t.all), func(test *unitTest) bool { return !strings.EqualFold(test.name, name) })
		if len(found) == 0 {
			found = slices.DeleteFunc(slices.Clone(t.all), func(test *unitTest) bool { return !test.concerns(name) })
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%w: no test has the name %q, or runs such a stream%s",
				generic.ErrOptions, name, fault.DidYouMean(name, t.Names()))
		}
		for _, test := range found {
			chosen[test] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(t.all), func(test *unitTest) bool { return len(names) > 0 && !chosen[test] }), nil
}

// Run runs the tests with some names, or all, several at a time. The results are in the order of the YAML.
func (t *Tests) Run(ctx context.Context, names []string) ([]TestResult, error) {
	chosen, err := t.choose(names)
	if err != nil {
		return nil, err
	}
	if len(chosen) >= 2*runtime.GOMAXPROCS(0) { // the tests keep the cores busy, and handing tiny tasks to threads only costs
		s := t.env.Duck.Session()
		defer s.Close()
		if _, err := s.Exec(ctx, sqlb.F("SET GLOBAL threads = 1")); err != nil {
			return nil, err
		}
	}
	results := make([]TestResult, len(chosen))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * runtime.GOMAXPROCS(0))
	for i, test := range chosen {
		group.Go(func() (err error) {
			results[i], err = t.run(ctx, test)
			return err
		})
	}
	return results, group.Wait()
}

// testRun is one run of a test, in a folder and a lake of its own.
type testRun struct {
	*unitTest
	workspace *generic.Workspace
	env       *flow.Env
	dir       string
	result    TestResult
	// batch counts the steps that have begun.
	batch int
}

func (t *Tests) run(ctx context.Context, test *unitTest) (TestResult, error) {
	began := time.Now()
	result := TestResult{Name: test.name, Place: test.place, Status: TestPassed, Failures: []TestFailure{}}
	if len(test.problems) > 0 || ctx.Err() != nil {
		result.Status, result.Failures = TestInvalid, test.problems
		return result, ctx.Err()
	}
	dir, remove, err := lake.TempFolder("")
	if err != nil {
		return result, fmt.Errorf("a test needs a scratch folder, which TMPDIR can name: %w", err)
	}
	defer remove()
	r := &testRun{unitTest: test, workspace: t.workspace, env: t.env.Fresh(), dir: dir, result: result}
	r.env.Lake = lake.New(storage.NewScratchFolder(filepath.Join(dir, "lake")))
	defer r.env.Lake.Close()
	for i := 0; i < len(test.steps) && r.result.Status == TestPassed; i++ {
		r.batch++
		r.perform(ctx, test.steps[i])
	}
	if r.result.Status == TestPassed {
		r.result.Notes = nil
	}
	r.result.Seconds = math.Round(time.Since(began).Seconds()*1000) / 1000
	return r.result, ctx.Err()
}

func (r *testRun) fail(failure TestFailure) {
	failure.Batch = r.batch
	r.result.Failures = append(r.result.Failures, failure)
	if r.result.Status == TestPassed {
		r.result.Status = TestFailed
	}
}

// refuse reports rows of the test that cannot be used.
func (r *testRun) refuse(rows *testRows, err error) {
	r.fail(TestFailure{Place: rows.place, Table: rows.name, Message: err.Error()})
	r.result.Status = TestInvalid
}

func (r *testRun) note(message string) {
	if !slices.Contains(r.result.Notes, message) {
		r.result.Notes = append(r.result.Notes, message)
	}
}

// perform gives one batch, runs the flows, and compares.
func (r *testRun) perform(ctx context.Context, step testStep) {
	standIns := map[*pipeline.Flow]*pipeline.Source{}
	for _, given := range step.given {
		var err error
		if load := given.load(); load != nil {
			standIns[load], err = r.standIn(ctx, load, given)
		} else {
			err = r.plant(ctx, given)
		}
		if err != nil {
			r.refuse(given, err)
			return
		}
	}
	r.env.StandIn = func(f *pipeline.Flow) *pipeline.Source { return standIns[f] }
	flows := slices.DeleteFunc(slices.Clone(r.flows), func(f *pipeline.Flow) bool { return f.Load != nil && standIns[f] == nil })
	outcomes := r.workspace.Rehearse(ctx, r.env, flows, func(notice generic.Notice) { r.note(notice.Message) })
	r.judge(step, outcomes)
	if r.result.Status != TestPassed {
		return
	}
	for _, expected := range step.expect {
		err := r.compare(ctx, expected, outcomes)
		if mistake, isMistake := errors.AsType[testMistake](err); isMistake {
			r.refuse(expected, mistake)
		} else if err != nil {
			r.fail(TestFailure{Place: expected.place, Table: expected.name, Message: err.Error()})
		}
	}
}

// judge holds the flows that stopped against those that the step expects to.
func (r *testRun) judge(step testStep, outcomes []generic.Flow) {
	var stoppers []string
	errorSeen := false
	for _, outcome := range outcomes {
		if outcome.Status == generic.Waiting {
			r.note(outcome.Target + " was not built: " + outcome.Error)
		}
		if outcome.Status != generic.Failed {
			continue
		}
		names := stoppedBy(outcome)
		hasError := step.errorText != "" && strings.Contains(outcome.Error, step.errorText)
		stoppers, errorSeen = append(stoppers, names...), errorSeen || hasError
		if !hasError && !slices.ContainsFunc(names, func(name string) bool { return schema.HasName(step.fails, name) }) {
			r.fail(TestFailure{Place: step.place, Table: outcome.Target, Message: "its flow stopped: " + outcome.Error})
		}
	}
	for _, name := range step.fails {
		if !schema.HasName(stoppers, name) {
			r.fail(TestFailure{Place: step.place, Message: name + " was expected to stop its flow, and did not"})
		}
	}
	if step.errorText != "" && !errorSeen {
		r.fail(TestFailure{Place: step.place, Message: fmt.Sprintf("no flow stopped with an error that has %q in it", step.errorText)})
	}
}

// stoppedBy names the rules and checks that stopped a flow.
func stoppedBy(outcome generic.Flow) (names []string) {
	for _, rule := range outcome.Expectations {
		if rule.Action == rules.Fail && rule.Failed > 0 {
			names = append(names, rule.Name)
		}
	}
	for _, check := range outcome.Checks {
		if check.Action == rules.Fail && check.Status == rules.CheckFailed {
			names = append(names, check.Name)
		}
	}
	return names
}
