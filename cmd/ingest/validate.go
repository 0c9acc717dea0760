package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"ingest/controltable"
	"ingest/internal/ops"
	"ingest/internal/pipeline/flow"
)

var _ = register(func(a *app) *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "validate",
		GroupID: groupChange,
		Short:   "Check the YAML and every stream",
		Long: `Check the YAML, every stream and every test, and report all mistakes at once. SQL is tried against the tables'
columns, and against those of local files that wait to be read. Nothing is changed, and no source's
server is contacted. The exit status is 2 if YAML is refused, and 1 if a stream or a test is invalid.`,
		Example: "  ingest validate\n  ingest validate --env prod --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			env, report, err := a.preview(command.Context())
			if err != nil {
				return err
			}
			found, err := flow.Probe(command.Context(), env)
			if err != nil {
				return err
			}
			tests, err := ops.LoadTests(command.Context(), a.workspace, env.Graph.Metadata)
			if err != nil {
				return err
			}
			problems := slices.Concat(report.Refusals, report.Conflicts, env.Graph.Problems(), found.Problems)
			if report.OK() { // a test of a stream in a refused file would only add noise
				problems = append(problems, tests.Problems()...)
			}
			warnings := slices.Concat(report.Warnings, found.Warnings)
			for _, stream := range env.Graph.Metadata.Streams {
				warnings = append(warnings, stream.Warnings...)
			}
			a.warnings(warnings)
			a.problems(problems)
			if asJSON {
				err = printJSON(a.stdout, struct {
					Valid    bool                   `json:"valid"`
					Problems []controltable.Problem `json:"problems"`
					Warnings []controltable.Problem `json:"warnings"`
				}{len(problems) == 0, append([]controltable.Problem{}, problems...), append([]controltable.Problem{}, warnings...)})
			} else if len(problems) == 0 {
				_, err = fmt.Fprintf(a.stdout, "valid: %s\n", plural(len(env.Graph.Metadata.Streams), "stream"))
			}
			return exitStatus(err, !report.OK(), len(problems) > 0)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
})
