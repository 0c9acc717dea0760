package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"ingest/internal/ops"
)

var _ = register(func(a *app) *cobra.Command {
	var sample int64
	var asJSON bool
	command := &cobra.Command{
		Use:     "branch DIR",
		GroupID: groupChange,
		Short:   "Make a workspace over this one's lake, to try a change on real data",
		Long: `Make a workspace with a copy of this one's metadata, and none of its data. There, sync builds only the tables
whose streams differ from this one's, and what follows from them. All else is read from this lake as it is now.

A branch reads none of this workspace's sources, delivers to no sink, sends no alert, and cannot write to
this lake. ingest diff shows what it changes. Deleting the folder ends it.`,
		Example: "  ingest branch ../dev\n  ingest -C ../dev sync\n  ingest -C ../dev diff",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if command.Flags().Changed("sample") && sample < 1 {
				return usage("--sample is a number of records, at least 1")
			}
			dir, err := filepath.Abs(args[0])
			if err != nil {
				return err
			}
			w, err := a.openReadOnly()
			if err != nil {
				return err
			}
			warnings, err := ops.MakeBranch(command.Context(), w, dir, sample)
			if errors.Is(err, ops.ErrBranchFolder) {
				return usageError{err}
			} else if err != nil {
				return err
			}
			a.warn(warnings...)
			if asJSON {
				return printJSON(a.stdout, map[string]any{"branch": dir, "parent": w.Config().Dir, "sample": sample})
			}
			_, err = fmt.Fprintf(a.stdout, "%s is a branch of %s. Edit its metadata, then run `ingest sync` and `ingest diff` there.\n",
				printable(dir), printable(w.Config().Dir))
			return err
		},
	}
	command.Flags().Int64Var(&sample, "sample", 0, "build from the first `N` records of each bronze table")
	command.Flags().BoolVar(&asJSON, "json", false, "print the result as one JSON object")
	return command
})
