package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"ingest/internal/metadata"
	"ingest/internal/ops"
	"ingest/internal/workspace"
)

var _ = register(func(a *app) *cobra.Command {
	var m workspace.Upkeep
	var retain string
	var asJSON bool
	command := &cobra.Command{
		Use:     "maintain [NAME…]",
		GroupID: groupRun,
		Short:   "Expire old records, compact small files, and vacuum old ones",
		Long: `Expire the records that are past their stream's retain, merge each table's small files, then delete the files and
log entries that only old versions need. What a lagging flow has yet to read is spared. sync and serve do all this
by themselves when it is due; maintain does it now.`,
		Example:           "  ingest maintain\n  ingest maintain orders --retain 1d",
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, names []string) (err error) {
			ctx := command.Context()
			if m.Retain, err = metadata.ParseDuration(retain); err != nil {
				return usage("--retain: %w", err)
			}
			m.ByStream = !command.Flags().Changed("retain")
			w, err := a.open()
			if err != nil {
				return err
			}
			env, _, err := w.Preview(ctx)
			if err != nil {
				return err
			}
			if m.Groups, err = ops.Groups(ctx, env, names); err != nil {
				return err
			}
			results, err := ops.Maintain(ctx, w, env, m)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return errors.Join(err, a.printMaintained(results, asJSON))
		},
	}
	command.Flags().StringVar(&retain, "retain", "7d", "how long old versions stay readable; if given, also for streams with retain.versions")
	command.Flags().BoolVar(&m.Wait, "wait", false, "wait for a run that holds a table")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
})

func (a *app) printMaintained(results []workspace.Maintained, asJSON bool) error {
	var status error
	var total workspace.Maintained
	for _, result := range results {
		total.Merged += result.Merged
		total.Deleted += result.Deleted
		total.DeletedBytes += result.DeletedBytes
		total.Expired += result.Expired
		for _, warning := range result.Warnings {
			fmt.Fprintf(a.stderr, "warning: %s\n", printable(warning))
		}
		if result.Err == nil {
			continue
		}
		fmt.Fprintf(a.stderr, "error: %s: %s\n", result.Table, printable(result.Error))
		if !errors.Is(result.Err, workspace.ErrBusy) {
			status = exit(exitFailed)
		} else if status == nil {
			status = exit(exitBusy)
		}
	}
	if asJSON {
		return errors.Join(printJSON(a.stdout, results), status)
	}
	if total.Expired > 0 {
		fmt.Fprintf(a.stdout, "%s expired\n", plural(total.Expired, "row"))
	}
	fmt.Fprintf(a.stdout, "%s: %s fewer after compaction; vacuum deleted %s (%s)\n",
		plural(len(results), "table"), plural(total.Merged, "file"), plural(total.Deleted, "file"), metadata.Size(total.DeletedBytes))
	return status
}
