package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/engine/schema"
	"ingest/internal/ops"
	"ingest/internal/pipeline"
	"ingest/internal/workspace/health"
)

var _ = register(func(a *app) *cobra.Command {
	var asJSON, offline bool
	command := &cobra.Command{
		Use:     "status [NAME…]",
		GroupID: groupInspect,
		Short:   "Show each stream's health",
		Long: `Show each table's status, rows, quarantined rows, last new data, and how far it lags a server.
The exit status is 1 if a flow failed, is blocked or invalid, took longer than its max_duration, or has had no data
for longer than its freshness. It is 2 if the YAML is refused.`,
		Example:           "  ingest status\n  ingest status orders --json",
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, names []string) error {
			env, report, err := a.preview(command.Context())
			if err != nil {
				return err
			}
			refused := a.refusals(report)
			keep, err := streamFilter(env.Graph, names)
			if err != nil {
				return err
			}
			flows, err := health.Check(command.Context(), env, keep, !offline)
			if err != nil {
				return err
			}
			healthy := !slices.ContainsFunc(flows, func(f health.Flow) bool { return !f.Healthy })
			if asJSON {
				err = printJSON(a.stdout, struct {
					Healthy bool          `json:"healthy"`
					Flows   []health.Flow `json:"flows"`
				}{healthy && !refused, flows})
			} else {
				err = a.printStatus(flows)
			}
			return exitStatus(err, refused, !healthy)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.Flags().BoolVar(&offline, "offline", false, "do not ask servers for the lag")
	return command
})

// exitStatus turns a command's findings into its exit status.
func exitStatus(err error, yamlRefused, failed bool) error {
	switch {
	case err != nil:
		return err
	case yamlRefused:
		return exit(exitUsage)
	case failed:
		return exit(exitFailed)
	}
	return nil
}

// streamFilter accepts the named streams, or all if there are no names.
func streamFilter(g *pipeline.Graph, names []string) (func(string) bool, error) {
	for _, name := range names {
		if g.Metadata.Find(name) == nil {
			return nil, ops.UnknownStream(g, name)
		}
	}
	return func(stream string) bool { return len(names) == 0 || schema.HasName(names, stream) }, nil
}

func (a *app) printStatus(flows []health.Flow) error {
	if len(flows) == 0 {
		_, err := fmt.Fprintln(a.stdout, "no streams yet; add one with `ingest add SOURCE`")
		return err
	}
	headings := []string{"STREAM", "TABLE", "STATUS", ">ROWS", ">QUARANTINED", "LAST DATA", "LAST RUN"}
	if slices.ContainsFunc(flows, func(f health.Flow) bool { return f.Lag != nil }) {
		headings = append(headings, "LAG")
	}
	listing := newTable(headings...)
	var details []string
	for _, f := range flows {
		cells := []string{f.Stream, f.Target, f.Status, count(f.Rows), count(f.Quarantined), ago(f.LastData), ago(f.LastRun)}
		if f.Lag != nil {
			cells = append(cells, count(*f.Lag)+" "+f.LagUnit)
		}
		listing.add(cells...)
		if f.Detail != "" {
			details = append(details, fmt.Sprintf("%s %s: %s\n", f.Stream, f.Target, printable(f.Detail)))
		}
	}
	if err := listing.print(a.stdout); err != nil || len(details) == 0 {
		return err
	}
	_, err := fmt.Fprint(a.stdout, "\n", strings.Join(details, ""))
	return err
}
