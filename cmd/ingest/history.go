package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
)

var _ = register(func(a *app) *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "history [NAME]",
		GroupID: groupChange,
		Short:   "Show who changed which stream, when, and from what to what",
		Long: `Show every change to one stream, or to all, oldest first.
A change that did not come through ingest has the actor "sql".`,
		Example:           "  ingest history orders\n  ingest history --json",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, names []string) error {
			return a.history(command.Context(), append(names, "")[0], asJSON)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print a JSON list, with each version's whole stream")
	return command
})

func (a *app) history(ctx context.Context, name string, asJSON bool) error {
	table, err := a.control()
	if err != nil {
		return err
	}
	revisions, err := table.History(ctx, name)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(a.stdout, revisions)
	}
	if len(revisions) == 0 {
		fmt.Fprintln(a.stderr, "No stream has been written yet.")
	}
	for _, r := range revisions {
		fmt.Fprintln(a.stdout, oneLine(fmt.Sprintf("%s version %d: %s by %s at %s",
			r.Stream, r.Version, r.Action, r.Actor, r.At.Format(time.RFC3339))))
		for _, d := range r.Changes {
			printDifference(a.stdout, "    ", d, "")
		}
	}
	return nil
}
