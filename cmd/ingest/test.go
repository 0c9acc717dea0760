package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ingest/controltable"
	"ingest/internal/ops"
)

var _ = register(func(a *app) *cobra.Command {
	var asJSON bool
	var junitPath string
	command := &cobra.Command{
		Use:     "test [NAME…]",
		GroupID: groupChange,
		Short:   "Run the tests in the YAML",
		Long: `Run the tests under tests: in the YAML (default: all). NAME is a test, or a stream whose tests to run.
Each runs the real flows on the rows that it gives, in a scratch lake. No source, sink, secret or lake
is touched, and nothing is written to the workspace. The exit status is 1 if a test fails or is invalid,
and 2 if there are no tests.`,
		Example: "  ingest test\n  ingest test refund_is_set_aside\n  ingest test --junit report.xml",
		RunE: func(command *cobra.Command, names []string) error {
			results, err := a.runTests(command.Context(), names)
			if err != nil {
				return err
			}
			passed := countTests(results, ops.TestPassed)
			if asJSON {
				err = printJSON(a.stdout, struct {
					Passed int              `json:"passed"`
					Failed int              `json:"failed"`
					Tests  []ops.TestResult `json:"tests"`
				}{passed, len(results) - passed, results})
			} else {
				err = a.printTests(results)
			}
			if junitPath != "" {
				err = errors.Join(err, writeJUnit(junitPath, results))
			}
			if err == nil && passed < len(results) {
				return exit(exitFailed)
			}
			return err
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.Flags().StringVar(&junitPath, "junit", "", "also write the results to this file as JUnit XML")
	return command
})

func (a *app) runTests(ctx context.Context, names []string) ([]ops.TestResult, error) {
	w, err := a.openReadOnly()
	if err != nil {
		return nil, err
	}
	outcome, err := controltable.Preview(ctx, w.Config().Dir, controltable.Proposal{Env: a.env})
	if err != nil {
		return nil, err
	}
	if a.refusals(outcome.Report) { // the last good definitions are not what is to be tested
		return nil, exit(exitUsage)
	}
	tests, err := ops.LoadTests(ctx, w, outcome.After)
	if err != nil {
		return nil, err
	}
	if len(tests.Names()) == 0 { // a job in the wrong folder must not pass
		return nil, usage("there are no tests in %s; add them under tests: in the YAML", w.Config().Dir)
	}
	results, err := tests.Run(ctx, names)
	for _, result := range results {
		for _, failure := range result.Failures {
			if err == nil && result.Status == ops.TestInvalid {
				a.problems([]controltable.Problem{{Place: failure.Place, Message: "test " + result.Name + ": " + describeFailure(failure)}})
			}
		}
	}
	return results, err
}

func countTests(results []ops.TestResult, status string) (n int) {
	for _, result := range results {
		if result.Status == status {
			n++
		}
	}
	return n
}

func (a *app) printTests(results []ops.TestResult) error {
	var out strings.Builder
	for _, result := range results {
		label := strings.ToUpper(result.Status)
		if result.Status == ops.TestPassed {
			label = "ok"
		}
		fmt.Fprintf(&out, "%-7s %s\n", label, oneLine(result.Name))
		for line := range strings.Lines(testDetails(result)) {
			out.WriteString("  " + line)
		}
	}
	if passed := countTests(results, ops.TestPassed); passed == len(results) {
		fmt.Fprintf(&out, "%s passed\n", plural(passed, "test"))
	} else {
		fmt.Fprintf(&out, "%d of %s failed\n", len(results)-passed, plural(len(results), "test"))
	}
	_, err := fmt.Fprint(a.stdout, out.String())
	return err
}

func describeFailure(failure ops.TestFailure) string {
	text := failure.Message
	if failure.Table != "" {
		text = failure.Table + ": " + text
	}
	if failure.Batch > 1 {
		text = fmt.Sprintf("batch %d: %s", failure.Batch, text)
	}
	return text
}

// testDetails says why a test did not pass, with the rows that differ.
func testDetails(result ops.TestResult) string {
	const mostShown = 20
	var out strings.Builder
	list := func(label string, rows []json.RawMessage) {
		for _, row := range rows[:min(len(rows), mostShown)] {
			fmt.Fprintf(&out, "  %s %s\n", label, row)
		}
		if len(rows) > mostShown {
			fmt.Fprintf(&out, "  %s and %d more, which --json lists\n", label, len(rows)-mostShown)
		}
	}
	for _, failure := range result.Failures {
		fmt.Fprintf(&out, "%s: %s\n", failure.Place, describeFailure(failure))
		list("- missing", failure.Missing)
		list("+ extra  ", failure.Extra)
	}
	for _, note := range result.Notes {
		fmt.Fprintln(&out, "note:", note)
	}
	return printable(out.String())
}
