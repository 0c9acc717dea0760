package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"ingest/internal/ops"
	"ingest/internal/pipeline/refresh"
	"ingest/internal/workspace/eventlog"
	"ingest/templates"
)

var _ = register(func(a *app) *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "explain NAME",
		GroupID: groupInspect,
		Short:   "Show a stream's flows, their SQL, and where their last run's time went",
		Long: `Show the flows of a stream, or those that make a table, with their SQL. For a materialized view, also show
the technique that follows a change, the last refresh, and the next one if no input changes before it.
A full recompute comes with its reason. Each flow's last run is divided into the time spent on its source,
decoding, SQL, its sink and the commit. Nothing is written.`,
		Example:           "  ingest explain orders\n  ingest explain --json gold.revenue",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, args []string) error {
			env, err := a.look(command.Context())
			if err != nil {
				return err
			}
			streams, err := ops.Explain(command.Context(), env, args[0])
			if err != nil {
				return err
			}
			return a.printExplanations(streams, asJSON)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return command
})

func (a *app) printExplanations(streams []ops.Explanation, asJSON bool) (err error) {
	if asJSON {
		err = printJSON(a.stdout, map[string]any{"streams": streams})
	}
	for _, stream := range streams {
		if !asJSON {
			printExplanation(a.stdout, stream)
		}
		for _, problem := range stream.Problems {
			fmt.Fprintln(a.stderr, "error:", printable(a.workspace.Scrub(problem)))
			err = exit(exitFailed)
		}
	}
	return err
}

var flowKinds = map[templates.Kind]string{
	templates.Load: "loads new records", templates.Refine: "takes new rows", templates.Materialize: "materialized view",
	templates.View: "named view, not stored", templates.Deliver: "sink",
}

func printExplanation(w io.Writer, stream ops.Explanation) {
	fmt.Fprintf(w, "%s: template %s, pipeline %s", oneLine(stream.Name), oneLine(stream.Template), oneLine(stream.Pipeline))
	if !stream.Enabled {
		fmt.Fprint(w, ", disabled")
	}
	fmt.Fprintln(w)
	for _, f := range stream.Flows {
		fmt.Fprintf(w, "\n%s (%s, on %s)\n", oneLine(f.Target), flowKinds[f.Kind], f.Engine)
		out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		line := func(name, text string) {
			text = printable(strings.ReplaceAll(text, "\t", "    "))
			if text != "" {
				fmt.Fprintf(out, "  %s\t%s\n", oneLine(name), strings.ReplaceAll(text, "\n", "\n\t"))
			}
		}
		line("reads", strings.Join(f.Reads, ", "))
		line("sql", f.SQL)
		for _, view := range f.Views {
			line("view "+view.Name, view.Value)
		}
		for _, setting := range f.Settings {
			line(setting.Name, setting.Value)
		}
		line("technique", formatChoice(&f.Choice))
		line("last refresh", formatChoice(f.Last))
		line("next refresh", formatChoice(f.Next))
		if f.Waiting != "" {
			line("next refresh", "waits for the first data in "+f.Waiting+", whose columns decide the technique")
		}
		line("last run", formatTimes(f.LastRun))
		_ = out.Flush()
	}
}

// formatTimes says where a run's time went, leaving out the phases that it did not have.
func formatTimes(run *eventlog.TimedRun) string {
	if run == nil {
		return ""
	}
	text, other := fmt.Sprintf("%s, %s, %.3fs:", run.Status, ago(run.Started), run.Seconds), run.Seconds
	for _, phase := range []struct {
		name    string
		seconds float64
	}{
		{"source", run.Times.Source}, {"decode", run.Times.Decode}, {"sql", run.Times.SQL},
		{"sink", run.Times.Sink}, {"commit", run.Times.Commit},
	} {
		if phase.seconds > 0 {
			text += fmt.Sprintf(" %s %.3fs,", phase.name, phase.seconds)
			other -= phase.seconds
		}
	}
	return text + fmt.Sprintf(" other %.3fs", max(other, 0))
}

func formatChoice(choice *refresh.Choice) string {
	switch {
	case choice == nil || choice.Technique == "":
		return ""
	case choice.Reason != "":
		return choice.Technique + ", because " + choice.Reason
	}
	return choice.Technique + ": " + refresh.Describe(choice.Technique)
}
