package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ingest/generic"
	"ingest/internal/ops"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace"
)

type forgetFlags struct {
	from                      string
	lift, dryRun, asJSON, yes bool
}

var _ = register(func(a *app) *cobra.Command {
	var flags forgetFlags
	command := &cobra.Command{
		Use:     "forget KIND VALUE…",
		GroupID: groupRun,
		Short:   "Erase a person from every table and file, for good",
		Long: `Erase the records of some subjects from every table, and every trace of them from the lake, control.db
and .ingest. Their later records are left out. KIND is a key of the streams' subjects, such as customer.
The exit status is 1 if a table could not be cleaned. Run it again to finish an erasure that was stopped.`,
		Example: "  ingest forget customer 7 --dry-run\n  ingest forget customer --from requests.txt\n  ingest forget --lift customer 7",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			values := args[1:]
			if command.Flags().Changed("from") {
				listed, err := ops.ReadSubjects(flags.from, command.InOrStdin())
				if err != nil {
					return usage("--from: %w", err)
				}
				values = append(values, listed...)
			}
			return a.forget(command.Context(), args[0], values, flags)
		},
	}
	command.Flags().StringVar(&flags.from, "from", "", "a file with one value on each line, or - for the standard input")
	command.Flags().BoolVar(&flags.lift, "lift", false, "let the subjects' records in again from now on")
	command.Flags().BoolVar(&flags.dryRun, "dry-run", false, "show what would be erased, and change nothing")
	command.Flags().BoolVar(&flags.asJSON, "json", false, "print JSON")
	command.Flags().BoolVarP(&flags.yes, "yes", "y", false, "do not ask on a terminal")
	return command
})

func (a *app) forget(ctx context.Context, kind string, values []string, flags forgetFlags) error {
	w, env, err := a.openToForget(ctx, flags.dryRun)
	if err != nil {
		return err
	}
	subjects, err := ops.NewSubjects(env.Graph, kind, values)
	if err != nil {
		return err
	}
	var erased ops.Erased
	switch {
	case flags.lift:
		return a.lift(ctx, w, env, subjects, flags)
	case flags.dryRun:
		erased, err = ops.PlanForget(ctx, env, subjects)
	default:
		if !flags.yes {
			err = a.confirm(ctx, fmt.Sprintf("Erase %s of the kind %s for good?", plural(len(subjects.Values), "subject"), subjects.Kind))
		}
		if err == nil {
			erased, err = ops.Forget(ctx, w, env, subjects, workspace.Actor())
		}
	}
	if err != nil {
		return err
	}
	for _, uncleaned := range erased.NotCleaned {
		fmt.Fprintf(a.stderr, "error: %s is not clean: %s\n", uncleaned.Table, printable(uncleaned.Cause))
	}
	if len(erased.Unmatched) > 0 && len(erased.NotCleaned) == 0 {
		var which string
		if len(erased.Unmatched) < len(values) { // by place, since a log must not have the values
			places := strings.ReplaceAll(strings.Trim(fmt.Sprint(erased.Unmatched), "[]"), " ", ", ")
			which = fmt.Sprintf(" as value %s of the %d", places, len(values))
		}
		fmt.Fprintf(a.stderr, "warning: no record has such a %s%s; check the spelling, unless they were forgotten before\n", subjects.Kind, which)
	}
	if flags.asJSON {
		err = printJSON(a.stdout, erased)
	} else {
		err = a.printErased(erased)
	}
	return exitStatus(err, false, len(erased.NotCleaned) > 0)
}

func (a *app) openToForget(ctx context.Context, dryRun bool) (*generic.Workspace, *flow.Env, error) {
	w, err := a.openAs(dryRun)
	if err != nil {
		return nil, nil, err
	}
	if branch := w.Branch(); branch != nil {
		return nil, nil, usage("this is a branch; run forget in its parent, %s, which cleans its branches too", branch.Parent)
	}
	env, report, err := w.Preview(ctx)
	if err == nil && !dryRun {
		env, report, err = w.Apply(ctx, workspace.Actor())
	}
	if err == nil && a.refusals(report) { // the refused file may be one that has subjects
		err = exit(exitUsage)
	}
	return w, env, err
}

func (a *app) lift(ctx context.Context, w *generic.Workspace, env *flow.Env, subjects ops.Subjects, flags forgetFlags) error {
	lifted, err := ops.Lift(ctx, w, env, subjects, workspace.Actor(), flags.dryRun)
	switch {
	case err != nil:
		return err
	case lifted == 0:
		return fmt.Errorf("no such %s is forgotten, so there is nothing to lift", subjects.Kind)
	case lifted < len(subjects.Values):
		a.warn(fmt.Sprintf("%d of the values were not forgotten", len(subjects.Values)-lifted))
	}
	if flags.asJSON {
		return printJSON(a.stdout, map[string]any{"kind": subjects.Kind, "lifted": lifted, "dry_run": flags.dryRun})
	}
	verb := "lifted"
	if flags.dryRun {
		verb = "would lift"
	}
	_, err = fmt.Fprintf(a.stdout, "%s %s: new records load again; the earlier ones need sync --full-refresh --reread\n",
		verb, plural(lifted, "subject"))
	return err
}

func (a *app) printErased(erased ops.Erased) error {
	tables := newTable("TABLE", ">ROWS")
	for _, table := range erased.Tables {
		rows := "?"
		if table.Rows != nil {
			rows = count(*table.Rows)
		}
		tables.add(table.Table, rows)
	}
	if err := tables.print(a.stdout); err != nil {
		return err
	}
	var out strings.Builder
	if slices.ContainsFunc(erased.Tables, func(table ops.ErasedTable) bool { return table.Rows == nil }) {
		out.WriteString("?: the table has no column that says whose its rows are; it follows its sources\n")
	}
	for _, branch := range erased.Branches {
		fmt.Fprintf(&out, "The branch %s has discarded its tables.\n", oneLine(branch))
	}
	out.WriteString("\nOut of reach:\n")
	for _, place := range erased.OutOfReach {
		fmt.Fprintf(&out, "  %s\n", oneLine(place))
	}
	what := fmt.Sprintf("%s (%s)", plural(erased.Subjects, "subject"), plural(erased.Records, "record"))
	switch {
	case erased.DryRun:
		fmt.Fprintf(&out, "\nwould forget %s; nothing was changed\n", what)
	case len(erased.NotCleaned) > 0:
		fmt.Fprintf(&out, "\nnot finished: mend what is named, and run the same command again; so far %s\n", what)
	default:
		fmt.Fprintf(&out, "\nforgot %s, and deleted %s\n", what, plural(erased.Files, "old file"))
	}
	_, err := fmt.Fprint(a.stdout, out.String())
	return err
}
