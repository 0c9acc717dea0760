package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/ops"
	"ingest/internal/workspace"
)

var _ = register(func(a *app) *cobra.Command {
	var r ops.Retraction
	var conditions []string
	var asJSON bool
	command := &cobra.Command{
		Use:     "retract NAME --file PATH | --where CONDITION",
		GroupID: groupRun,
		Short:   "Take a load back, as if its records had never arrived",
		Long: `Take records out of a stream's bronze table. The next sync undoes all that was made of them: in silver and its
history, the quarantine, gold and sinks. The same content is not loaded again, but a corrected file is.`,
		Example: `  ingest retract orders --file landing/2026-03-01.csv --dry-run
  ingest retract orders --file 'landing/2026-03-*.csv'
  ingest retract clicks --where '_partition = 2 AND _offset BETWEEN 500 AND 900'`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 1 && len(r.Files) > 0 {
				return usage("retract takes one NAME; put a glob in quotes, so that the shell leaves it alone")
			}
			return cobra.ExactArgs(1)(command, args)
		},
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, args []string) error {
			given := slices.Concat(r.Files, conditions)
			switch {
			case len(given) == 0 || len(conditions) > 0 && len(given) > 1:
				return usage("pick the records with --file, or else with one --where")
			case slices.ContainsFunc(given, func(text string) bool { return strings.TrimSpace(text) == "" }):
				return usage("--file and --where cannot be empty")
			}
			r.Name, r.Where, r.Actor = args[0], strings.Join(conditions, ""), workspace.Actor()
			return a.retract(command.Context(), r, asJSON)
		},
	}
	flags := command.Flags()
	flags.StringArrayVar(&r.Files, "file", nil, "a _source_file, or a glob of them; may be repeated")
	flags.StringArrayVar(&conditions, "where", nil, "a SQL condition over bronze's columns")
	flags.BoolVar(&r.DryRun, "dry-run", false, "change nothing, and show what would become of each table")
	flags.BoolVar(&r.Wait, "wait", false, "wait for a run that holds the table")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	return command
})

func (a *app) retract(ctx context.Context, r ops.Retraction, asJSON bool) error {
	w, err := a.open()
	if err != nil {
		return err
	}
	env, report, err := w.Preview(ctx)
	if err != nil {
		return err
	}
	// The refused file may be the one that protects the stream.
	if a.refusals(report) {
		return exit(exitUsage)
	}
	done, err := ops.Retract(ctx, w, env, r)
	if err != nil {
		return err
	}
	a.warn(done.Warnings...)
	if asJSON {
		return printJSON(a.stdout, done)
	}
	what := plural(done.Records, "record")
	if done.Malformed > 0 {
		what += " and " + plural(done.Malformed, "malformed one")
	}
	if len(done.Files) > 0 {
		what += " of " + plural(len(done.Files), "file")
	}
	if !done.DryRun {
		_, err = fmt.Fprintf(a.stdout, "retracted %s from %s; the tables that are made from it follow at the next sync\n", what, done.Table)
		return err
	}
	fmt.Fprintf(a.stdout, "would retract %s from %s; after the next sync:\n", what, done.Table)
	effects := newTable("TABLE", ">ROWS NOW", ">REMOVED", ">ADDED", ">ROWS AFTER", "NOTE")
	for _, e := range done.Tables {
		if strings.HasPrefix(e.Table, "sink.") {
			effects.add(e.Table, "", "", "", "", e.Note)
		} else {
			effects.add(e.Table, count(e.Before), count(e.Removed), count(e.Added), count(e.After), e.Note)
		}
	}
	return effects.print(a.stdout)
}
