package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"ingest/internal/ops/catalog"
)

var _ = register(func(a *app) *cobra.Command {
	var format, column string
	var asJSON, upstream, downstream bool
	command := &cobra.Command{
		Use:     "lineage NAME",
		GroupID: groupInspect,
		Short:   "Show where a table or a column comes from, and where it goes",
		Long: `Follow a table or a column upstream to its outside sources, and downstream to its views and sinks.
NAME is a stream, layer.table, or layer.table.column.`,
		Example: `  ingest lineage orders
  ingest lineage gold.daily_revenue.revenue --upstream
  ingest lineage silver.orders --format mermaid`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeStreams,
		RunE: func(command *cobra.Command, args []string) error {
			if !slices.Contains([]string{"tree", "mermaid", "json"}, format) {
				return usage("--format: choose tree, mermaid or json, not %q", format)
			}
			name, sides := args[0], []string{catalog.Upstream, catalog.Downstream}
			if column != "" {
				name += "." + column
			}
			if upstream && !downstream {
				sides = sides[:1]
			} else if downstream && !upstream {
				sides = sides[1:]
			}
			c, subject, err := a.subject(command.Context(), name)
			if err != nil {
				return err
			}
			lineage, err := c.Trace(command.Context(), subject, sides...)
			if err != nil {
				return err
			}
			if asJSON || format == "json" {
				return printJSON(a.stdout, lineage)
			}
			lines := lineage.Tree(sides...)
			if format == "mermaid" {
				lines = lineage.Mermaid()
			}
			for _, line := range lines {
				fmt.Fprintln(a.stdout, oneLine(line))
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVar(&format, "format", "tree", "tree, mermaid or json")
	flags.BoolVar(&asJSON, "json", false, "the same as --format json")
	flags.StringVar(&column, "column", "", "follow this column of the table")
	flags.BoolVar(&upstream, "upstream", false, "show only where it comes from")
	flags.BoolVar(&downstream, "downstream", false, "show only where it goes")
	return command
})
