package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"ingest/internal/ops"
)

var _ = register(func(a *app) *cobra.Command {
	var deep, asJSON bool
	command := &cobra.Command{
		Use:     "verify [NAME…]",
		GroupID: groupInspect,
		Short:   "Check files against logs, and row counts from layer to layer",
		Long: `Check that every file in each table's log is there with its size and rows, that the progress records
are whole, that no table went back behind a flow that reads it, and that row counts add up from layer to
layer. Nothing is changed. The exit status is 1 if something is wrong.`,
		Example:           "  ingest verify\n  ingest verify orders --deep",
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, names []string) error {
			ctx := command.Context()
			env, err := a.look(ctx)
			if err != nil {
				return err
			}
			groups, err := ops.Groups(ctx, env, names)
			if err != nil {
				return err
			}
			results, files, problems := []ops.Verified{}, 0, 0
			for _, group := range groups {
				result := ops.Verify(ctx, env, group, deep)
				if ctx.Err() != nil {
					return ctx.Err()
				}
				for _, problem := range result.Problems {
					fmt.Fprintf(a.stderr, "error: %s: %s\n", group, printable(env.Secrets.Scrub(problem)))
				}
				results, files, problems = append(results, result), files+result.Files, problems+len(result.Problems)
			}
			if asJSON {
				err = printJSON(a.stdout, results)
			} else {
				_, err = fmt.Fprintf(a.stdout, "%s, %s: %s\n", plural(len(groups), "table"), plural(files, "file"), plural(problems, "problem"))
			}
			return exitStatus(err, false, problems > 0)
		},
	}
	command.Flags().BoolVar(&deep, "deep", false, "also compare each file with its checksum, and read every value")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
})
