package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/ops"
	"ingest/internal/workspace"
)

var _ = register(func(a *app) *cobra.Command {
	var yes, wait bool
	command := &cobra.Command{
		Use:     "drop NAME",
		GroupID: groupRun,
		Short:   "Delete a stream's tables",
		Long: `Delete a stream's tables and progress for good, and what its source keeps on a server, such as a
replication slot. NAME may also be one table, as layer.table. The stream stays: if it is switched on, the
next sync starts it again from nothing.`,
		Example:           "  ingest drop orders\n  ingest drop gold.old_report --yes",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, args []string) error {
			return a.drop(command.Context(), args[0], yes, wait)
		},
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask on a terminal")
	command.Flags().BoolVar(&wait, "wait", false, "wait for a run that holds the tables")
	return command
})

func (a *app) drop(ctx context.Context, name string, yes, wait bool) error {
	w, err := a.open()
	if err != nil {
		return err
	}
	env, report, err := w.Apply(ctx, workspace.Actor())
	if err != nil {
		return err
	}
	// The refused file may be the one that protects the stream.
	if a.refusals(report) {
		return exit(exitUsage)
	}
	drop, err := ops.PlanDrop(ctx, env, name)
	if err != nil {
		return err
	}
	a.warn(drop.Warnings...)
	var tables []string
	for _, group := range drop.Groups {
		tables = append(tables, group.String())
	}
	if len(tables) > 0 && !yes {
		if err := a.confirm(ctx, "Delete "+strings.Join(tables, ", ")+" and their quarantines for good?"); err != nil {
			return err
		}
	}
	err = drop.Run(ctx, w, env, workspace.Actor(), wait)
	a.warn(drop.Warnings...)
	if err != nil {
		return err
	}
	if len(tables) == 0 {
		tables = []string{"nothing: " + name + " has no tables of its own"}
	}
	if stream := env.Graph.Metadata.Find(name); stream != nil && *stream.Enabled {
		fmt.Fprintf(a.stderr, "The stream %s is still switched on, so the next sync starts it again.\n", stream.Name)
	}
	_, err = fmt.Fprintln(a.stdout, "dropped", strings.Join(tables, ", "))
	return err
}
