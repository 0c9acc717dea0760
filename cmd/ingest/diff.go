package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ingest/internal/ops"
)

// diffFlags are those that diff and plan share.
type diffFlags struct {
	ops.DiffOptions
	format string
	asJSON bool
}

func (f *diffFlags) addTo(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.Keys, "keys", nil, "pair rows by these `columns`, in each table that has them")
	flags.StringSliceVar(&f.Ignore, "ignore", nil, "do not compare the values of these `columns`")
	flags.StringVar(&f.format, "format", "text", "text, markdown or json")
	flags.BoolVar(&f.asJSON, "json", false, "print one JSON object")
}

func (f *diffFlags) check(flags *pflag.FlagSet) error {
	switch {
	case !slices.Contains([]string{"text", "markdown", "json"}, f.format):
		return usage("--format is text, markdown or json")
	case f.asJSON && flags.Changed("format") && f.format != "json":
		return usage("--json does not go with --format %s", f.format)
	case flags.Changed("keys") && (len(f.Keys) == 0 || slices.Contains(f.Keys, "")):
		return usage("--keys takes the names of columns, such as --keys shop,day")
	}
	f.asJSON = f.asJSON || f.format == "json"
	return nil
}

var _ = register(func(a *app) *cobra.Command {
	var flags diffFlags
	var version int64
	command := &cobra.Command{
		Use:     "diff [NAME…]",
		GroupID: groupChange,
		Short:   "Show the rows in which a branch differs from its parent, or a table from an earlier version",
		Long: `In a branch, compare each table that it has built with the parent's. With --version, compare one table with
that earlier version of it.

Rows are paired by cdc_keys, by the keys of a GROUP BY, or by --keys. Without keys, a changed row counts as one
removed and one added. The exit status is 0 whether or not tables differ, and 1 if one could not be compared.`,
		Example:           "  ingest -C ../dev diff\n  ingest diff silver.orders --version 12 --keys order_id",
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, names []string) error {
			if err := flags.check(command.Flags()); err != nil {
				return err
			}
			flags.Names = names
			if !command.Flags().Changed("version") {
				return a.diff(command.Context(), flags, nil)
			}
			if len(names) != 1 {
				return usage("--version goes with one table: ingest diff silver.orders --version %d", version)
			}
			return a.diff(command.Context(), flags, &version)
		},
	}
	command.Flags().Int64Var(&version, "version", 0, "compare the table with its version `N`")
	flags.addTo(command.Flags())
	return command
})

func (a *app) diff(ctx context.Context, flags diffFlags, version *int64) error {
	env, report, err := a.preview(ctx)
	if err != nil {
		return err
	}
	var d *ops.Diff
	if version != nil {
		d, err = ops.DiffVersion(ctx, env, flags.Names[0], *version, flags.DiffOptions)
	} else {
		d, err = ops.DiffBranch(ctx, a.workspace, env, flags.DiffOptions)
	}
	if err != nil {
		return err
	}
	if version == nil {
		d.NoteUnapplied(report)
	}
	switch {
	case flags.asJSON:
		err = printJSON(a.stdout, d)
	case flags.format == "markdown":
		printMarkdownDiff(a.stdout, d)
	default:
		printDiff(a.stdout, d)
	}
	a.diffProblems(d)
	if version != nil {
		return err
	}
	// A stream that is refused or invalid was not built, which must not pass for one that changes nothing.
	a.problems(env.Graph.Problems())
	return exitStatus(err, a.refusals(report), len(d.Failures)+len(env.Graph.Problems()) > 0)
}
