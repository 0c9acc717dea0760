package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"ingest/internal/metadata"
	"ingest/internal/ops"
	"ingest/internal/workspace/eventlog"
)

var _ = register(func(a *app) *cobra.Command {
	var filter eventlog.Filter
	var since string
	var asJSON bool
	command := &cobra.Command{
		Use:     "events [NAME]",
		GroupID: groupInspect,
		Short:   "Show the event log",
		Long: `Show the newest events: flows and their counts, failed rules, schema changes, what was guessed
about each file, warnings and errors. SQL can read the same log as system.events, system.flows,
system.expectations and system.runs.`,
		Example:           "  ingest events orders\n  ingest events --level error --since 2d --json",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				filter.Stream = args[0]
			}
			if !slices.Contains([]string{eventlog.Info, eventlog.Warning, eventlog.Error}, filter.Level) {
				return usage("--level is info, warning or error, not %q", filter.Level)
			}
			if since != "" {
				age, err := metadata.ParseDuration(since)
				if err != nil {
					return usage("--since: %w", err)
				}
				filter.Since = time.Now().Add(-age)
			}
			w, err := a.openReadOnly()
			if err != nil {
				return err
			}
			log, err := w.Events()
			if err != nil {
				return err
			}
			events, err := log.Events(command.Context(), filter)
			if err != nil {
				return err
			}
			if len(events) == 0 && filter.Stream != "" { // a stream that is gone may still have events
				if env, _, err := w.Preview(command.Context()); err == nil && env.Graph.Metadata.Find(filter.Stream) == nil {
					a.warn(ops.UnknownStream(env.Graph, filter.Stream).Error())
				}
			}
			if asJSON {
				return printJSON(a.stdout, events)
			}
			return a.printEvents(events)
		},
	}
	flags := command.Flags()
	flags.IntVarP(&filter.Limit, "limit", "n", 100, "how many to show; 0 for all")
	flags.StringVar(&filter.Level, "level", eventlog.Info, "the least level: info, warning or error")
	flags.StringVar(&filter.Kind, "kind", "", "only this kind, such as flow, expectation, schema_change or guess")
	flags.StringVar(&filter.RunID, "run", "", "only this run")
	flags.StringVar(&since, "since", "", "only those younger than this, such as 2h")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	return command
})

func (a *app) printEvents(events []eventlog.Event) error {
	if len(events) == 0 {
		fmt.Fprintln(a.stderr, "no events")
		return nil
	}
	listing := newTable("TIME (UTC)", "LEVEL", "STREAM", "TABLE", "KIND", "MESSAGE")
	for _, e := range events {
		listing.add(e.Time.Format(time.DateTime), e.Level, e.Stream, e.Target, e.Kind, e.Message)
	}
	return listing.print(a.stdout)
}
