package main

import (
	"context"

	"github.com/spf13/cobra"

	"ingest/generic"
)

var _ = register(func(a *app) *cobra.Command {
	var options generic.SyncOptions
	var asJSON bool
	command := &cobra.Command{
		Use:     "sync [NAME…]",
		GroupID: groupRun,
		Short:   "Bring streams, and what depends on them, up to date",
		Long: `Apply the YAML that changed, then bring these streams (default: all) and what depends on them
up to date. It is safe to run at any time, to run twice at once, and to kill.`,
		Example: `  ingest sync
  ingest sync orders --json
  ingest sync --due                    # from the system's cron, every minute
  ingest sync --full-refresh orders    # rebuild silver and gold from bronze`,
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, names []string) error {
			options.Streams = names
			return a.sync(command.Context(), options, asJSON)
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.Pipeline, "pipeline", "", "only the streams of this pipeline")
	flags.BoolVar(&options.Due, "due", false, "only the streams whose schedule has come round since their last run")
	flags.BoolVar(&options.FullRefresh, "full-refresh", false, "rebuild the tables from bronze, under today's rules")
	flags.BoolVar(&options.Reread, "reread", false, "with --full-refresh: rebuild bronze too, from what the source has now")
	flags.BoolVar(&options.AllowLoss, "allow-loss", false, "with --full-refresh: give up rows or history that cannot be had again")
	flags.BoolVar(&options.Resync, "resync", false, "copy the named streams' database tables again, and apply the difference as changes")
	flags.BoolVar(&options.TakeOver, "take-over", false,
		"let the named sources go on after the lake moved; with --full-refresh, let the named sinks replace another lake's rows")
	flags.BoolVar(&options.AcceptDefinition, "accept-definition", false, "run streams as they are, though a lost control.db had edited them")
	flags.StringArrayVar(&options.Accept, "accept", nil, "let the named streams' batches through once, though this `CHECK` fails")
	flags.BoolVar(&options.Wait, "wait", false, "wait for another run that holds the streams")
	flags.BoolVar(&asJSON, "json", false, "print the result as one JSON object")
	return command
})

func (a *app) sync(ctx context.Context, options generic.SyncOptions, asJSON bool) error {
	w, err := a.open()
	if err != nil {
		return err
	}
	progress := newProgress(a)
	options.OnFlow, options.OnNotice = progress.flow, progress.notice
	result, err := w.Sync(ctx, options)
	progress.stop()
	if result != nil {
		a.problems(result.Refused)
	}
	if err != nil {
		return err
	}
	if asJSON {
		err = printJSON(a.stdout, result)
	} else {
		err = a.summarize(result)
	}
	switch {
	case result.Status == generic.Canceled:
		return ctx.Err()
	case len(result.Refused) > 0:
		return exit(exitUsage)
	case result.Status == generic.Failed:
		return exit(exitFailed)
	case result.Status == generic.Busy:
		return exit(exitBusy)
	}
	return err
}
