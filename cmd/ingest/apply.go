package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ingest/controltable"
	"ingest/internal/workspace"
)

var _ = register(func(a *app) *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:     "apply",
		GroupID: groupChange,
		Short:   "Write the YAML to the control table",
		Long: `Write the YAML that changed to the control table, as sync does before it runs. No data moves.
A field that both SQL and the YAML changed is a conflict, and that field stays as it is without --force.`,
		Example: "  ingest apply\n  ingest apply --force    # the YAML wins each conflict",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return a.apply(command.Context(), force) },
	}
	command.Flags().BoolVar(&force, "force", false, "resolve conflicts with SQL edits in the YAML's favour")
	return command
})

// control opens the workspace's control table.
func (a *app) control() (*controltable.Table, error) {
	w, err := a.openReadOnly()
	if err != nil {
		return nil, err
	}
	return w.Control()
}

func (a *app) apply(ctx context.Context, force bool) error {
	table, err := a.control()
	if err != nil {
		return err
	}
	report, err := table.Apply(ctx, workspace.Actor(), force)
	if err != nil {
		return err
	}
	a.printApplied(report)
	a.warnings(report.Warnings)
	refused := a.refusals(report)
	env, err := a.workspace.Current(ctx)
	if err != nil {
		return err
	}
	for _, stream := range env.Graph.Metadata.Streams {
		a.warnings(stream.Warnings)
	}
	problems := env.Graph.Problems()
	a.problems(problems)
	return exitStatus(nil, refused, len(problems) > 0)
}

func (a *app) printApplied(report controltable.Report) {
	for _, d := range report.Definitions {
		fmt.Fprintln(a.stdout, "changed", oneLine(d.Field))
	}
	for _, change := range report.Changes {
		line := strings.TrimSuffix(change.Action, "e") + "ed " + change.Stream
		if change.Action == "update" {
			var fields []string
			for _, d := range change.Fields {
				fields = append(fields, d.Field)
			}
			line += ": " + strings.Join(fields, ", ")
		}
		fmt.Fprintln(a.stdout, oneLine(line))
	}
	if len(report.Changes)+len(report.Definitions) == 0 && report.OK() {
		fmt.Fprintln(a.stdout, "No changes: the control table has all of the YAML.")
	}
}

func (a *app) warnings(warnings []controltable.Problem) {
	for _, warning := range warnings {
		a.warn(warning.Error())
	}
}
