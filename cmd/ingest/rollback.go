package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"ingest/controltable"
	"ingest/internal/workspace"
)

var _ = register(func(a *app) *cobra.Command {
	var version int
	command := &cobra.Command{
		Use:     "rollback NAME --to VERSION",
		GroupID: groupChange,
		Short:   "Make a stream what it was at an earlier version",
		Long: `Make a stream what it was at a version that "ingest history" lists. No data changes.
Like a SQL edit, the rollback stands until the YAML changes the same fields.
The history keeps no password that was written out, so the stream keeps the one that it has now.`,
		Example:           "  ingest history orders\n  ingest rollback orders --to 3",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, names []string) error {
			return a.rollback(command.Context(), names[0], version)
		},
	}
	command.Flags().IntVar(&version, "to", 0, "the version to go back to")
	_ = command.MarkFlagRequired("to") // the flag is there
	return command
})

func (a *app) rollback(ctx context.Context, name string, version int) error {
	table, err := a.control()
	if err != nil {
		return err
	}
	changed, err := table.Rollback(ctx, workspace.Actor(), name, version)
	switch {
	case errors.Is(err, controltable.ErrNoVersion):
		return usageError{err}
	case err != nil:
		return err
	case len(changed) == 0:
		fmt.Fprintf(a.stdout, "No changes: %s is as it was at version %d.\n", name, version)
		return nil
	}
	fmt.Fprintf(a.stdout, "rolled %s back to version %d\n", name, version)
	for _, d := range changed {
		printDifference(a.stdout, "    ", d, d.Class.String())
	}
	if metadata, err := table.Load(ctx, a.env); err == nil && metadata.Find(name) != nil && metadata.Find(name).File != "" {
		a.warn(metadata.Find(name).File + " is as it was; make the same change there, or a later change to these fields will conflict")
	}
	return nil
}
