package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ingest/internal/metadata"
	"ingest/internal/ops/access"
	"ingest/internal/ops/catalog"
)

var _ = register(func(a *app) *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "describe NAME",
		GroupID: groupInspect,
		Short:   "Show a table's columns, owner, size and how it updates",
		Long: `Show a table's comment, owner and tags, how it updates, its size and freshness, its columns and their history.
NAME is a stream (all of its tables), layer.table, or layer.table.column.`,
		Example:           "  ingest describe orders\n  ingest describe silver.orders --json",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, args []string) error {
			c, subject, err := a.subject(command.Context(), args[0])
			if err != nil {
				return err
			}
			tables, err := c.Describe(command.Context(), subject)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(a.stdout, struct {
					Name   string          `json:"name"`
					Tables []catalog.Table `json:"tables"`
				}{subject.Name, tables})
			}
			for i, t := range tables {
				if i > 0 {
					fmt.Fprintln(a.stdout)
				}
				err = errors.Join(err, printDescription(a.stdout, t))
			}
			return err
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
})

func (a *app) catalog(ctx context.Context) (*catalog.Catalog, error) {
	env, err := a.look(ctx)
	if err != nil {
		return nil, err
	}
	return catalog.New(env, access.Everything(env.Graph)), nil
}

func (a *app) subject(ctx context.Context, name string) (*catalog.Catalog, catalog.Subject, error) {
	c, err := a.catalog(ctx)
	if err != nil {
		return nil, catalog.Subject{}, err
	}
	subject, err := c.Resolve(ctx, name)
	if errors.Is(err, catalog.ErrNotFound) {
		err = usageError{err}
	}
	return c, subject, err
}

func printDescription(w io.Writer, t catalog.Table) error {
	say := func(label, value string) {
		if value != "" {
			fmt.Fprintf(w, "  %-11s %s\n", label, strings.ReplaceAll(printable(value), "\n", "\n"+strings.Repeat(" ", 14)))
		}
	}
	fmt.Fprintln(w, oneLine(t.Name))
	say("comment", t.Comment)
	say("owner", t.Owner)
	say("tags", strings.Join(t.Tags, ", "))
	say("pipeline", t.Pipeline)
	if t.Private {
		say("private", "only its own pipeline may read it")
	}
	say("contract", listPairs(t.Contract))
	for _, writer := range t.Writers {
		describeWriter(say, writer)
	}
	switch {
	case t.Stored:
		say("size", fmt.Sprintf("%s, %s in %s, version %d", plural(t.Rows, "row"), metadata.Size(t.Bytes), plural(t.Files, "file"), t.Version))
		say("last data", ago(t.LastData))
	case t.Layer != "view" && t.Layer != "sink":
		say("size", "no data yet")
	}
	say("freshness", t.Freshness)
	say("partitions", strings.Join(t.PartitionBy, ", "))
	say("location", t.Location)
	if t.Quarantine != "" {
		say("rejected", plural(t.Quarantined, "row")+" in "+t.Quarantine)
	}
	say("problem", t.Problem)
	label := "schema"
	for _, change := range t.SchemaHistory {
		say(label, fmt.Sprintf("version %d, %s: %s", change.Version, change.Time.Format(time.RFC3339), strings.Join(change.Changes, "; ")))
		label = ""
	}
	if len(t.Columns) == 0 {
		return nil
	}
	fmt.Fprintln(w)
	columns := newTable("  COLUMN", "TYPE", "COMMENT")
	for _, column := range t.Columns {
		if column.Key {
			column.Type += " (key)"
		}
		columns.add("  "+column.Name, cmp.Or(column.Type, "unknown"), column.Comment)
	}
	return columns.print(w)
}

func listPairs(values map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, key+" "+values[key])
	}
	return strings.Join(pairs, ", ")
}

func describeWriter(say func(label, value string), w catalog.Writer) {
	say("stream", w.Stream)
	say("updates", w.Updates)
	say("reads", strings.Join(w.Reads, ", "))
	say("writes to", w.Target)
	say("schedule", w.Schedule)
	say("sql", w.SQL)
	say("filter", w.Filter)
	say("columns", strings.Join(w.Columns, ", "))
	for _, rule := range w.Rules {
		say("rule", fmt.Sprintf("%s (%s): %s", rule.Name, rule.Action, rule.Expr))
	}
	for _, check := range w.Checks {
		what := cmp.Or(check.SQL, "volume "+listPairs(check.Volume))
		if len(check.Unique) > 0 {
			what = "unique " + strings.Join(check.Unique, ", ")
		}
		say("check", fmt.Sprintf("%s (%s): %s", check.Name, check.Action, what))
	}
	if w.Status != "" {
		say("status", strings.TrimSuffix(fmt.Sprintf("%s, last run %s: %s", w.Status, ago(w.LastRun), w.Detail), ": "))
	}
}
