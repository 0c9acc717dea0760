package main

import (
	"bufio"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/engine"
	"ingest/internal/ops/catalog"
)

var _ = register(func(a *app) *cobra.Command {
	var format string
	var asOf catalog.AsOf
	command := &cobra.Command{
		Use:     "query SQL",
		GroupID: groupInspect,
		Short:   "Run DuckDB SQL over the tables",
		Long: `Run one read-only DuckDB statement over every table, named view and system table
(` + strings.Join(catalog.SystemTables(), ", ") + `). Give - to read it from standard input.`,
		Example: `  ingest query 'SELECT * FROM gold.revenue LIMIT 5'
  ingest query --format csv 'FROM silver.orders AT (VERSION => 3)'
  ingest query "FROM silver.orders AT (TIMESTAMP => now() - INTERVAL 1 DAY)"
  ingest query "FROM system.flows WHERE status = 'failed'"`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			text := args[0]
			if text == "-" {
				input, err := io.ReadAll(os.Stdin)
				text = string(input)
				if err != nil {
					return err
				}
			}
			if asOf.Version != "" && asOf.Timestamp != "" {
				return usage("give --version or --timestamp, not both")
			}
			return a.query(command.Context(), text, format, asOf)
		},
	}
	formatFlag(command, &format)
	command.Flags().StringVar(&asOf.Version, "version", "", "read the tables as of this Delta version")
	command.Flags().StringVar(&asOf.Timestamp, "timestamp", "", "read the tables as they were at this time (UTC unless it has an offset)")
	return command
})

func formatFlag(command *cobra.Command, format *string) {
	command.Flags().StringVar(format, "format", "table", "table, csv or json")
	_ = command.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions([]string{"table", "csv", "json"}, cobra.ShellCompDirectiveNoFileComp))
}

func (a *app) query(ctx context.Context, text, format string, asOf catalog.AsOf) error {
	env, err := a.look(ctx)
	if err != nil {
		return err
	}
	// Files that the statement names are relative to the workspace, as a stream's are.
	if err := os.Chdir(env.Dir); err != nil {
		return err
	}
	session := catalog.NewQuerySession(env)
	defer session.Close()
	result, err := session.Prepare(ctx, text, asOf)
	if err != nil {
		return err
	}
	return a.printRows(ctx, result, format)
}

func (a *app) printRows(ctx context.Context, result *catalog.QueryResult, format string) error {
	out := bufio.NewWriterSize(a.stdout, 1<<16)
	var err error
	switch format {
	case "table":
		err = printTable(ctx, out, result)
	case "csv":
		err = printCSV(ctx, out, result)
	case "json":
		err = printObjects(ctx, out, result)
	default:
		return usage("--format is table, csv or json, not %q", format)
	}
	if err != nil {
		return err
	}
	return out.Flush()
}

func printTable(ctx context.Context, out io.Writer, result *catalog.QueryResult) error {
	// A table is laid out in memory, so a long one comes in pages.
	const pageRows = 10_000
	page := &table{header: result.Columns, right: map[int]bool{}}
	for i := range result.Columns {
		page.right[i] = result.IsNumber(i)
	}
	err := result.Each(ctx, func(row engine.Row) error {
		if len(page.rows) == pageRows {
			if err := page.print(out); err != nil {
				return err
			}
			page.rows = nil
		}
		cells := make([]string, len(row))
		for i, value := range row {
			cells[i] = value.String
			if !value.Valid {
				cells[i] = "NULL"
			}
		}
		page.add(cells...)
		return nil
	})
	if err != nil {
		return err
	}
	return page.print(out)
}

// printCSV is written out because encoding/csv cannot tell NULL from empty text.
func printCSV(ctx context.Context, out *bufio.Writer, result *catalog.QueryResult) error {
	header := csv.NewWriter(out)
	if err := header.WriteAll([][]string{result.Columns}); err != nil {
		return err
	}
	return result.Each(ctx, func(row engine.Row) error {
		for i, value := range row {
			if i > 0 {
				_ = out.WriteByte(',')
			}
			text := value.String
			if value.Valid && (text == "" || strings.ContainsAny(text, ",\"\r\n")) {
				text = `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
			}
			_, _ = out.WriteString(text) // the writer keeps its first error
		}
		return out.WriteByte('\n')
	})
}

func printObjects(ctx context.Context, out io.Writer, result *catalog.QueryResult) error {
	separator := ""
	fmt.Fprint(out, "[")
	err := result.EachJSON(ctx, func(object string) error {
		_, err := fmt.Fprint(out, separator, object)
		separator = ",\n "
		return err
	})
	fmt.Fprintln(out, "]")
	return err
}
