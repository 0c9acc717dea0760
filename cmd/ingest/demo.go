package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"ingest/generic"
	"ingest/internal/ops"
	"ingest/internal/ops/catalog"
)

var _ = register(func(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "demo [DIR]",
		GroupID: groupStart,
		Short:   "Build and run the example workspace",
		Long: `Build the example workspace in DIR (default: ingest-demo) with a week of sample files, sync it,
and show the result. Run again, it lands one more day and syncs only that.`,
		Example: "  ingest demo\n  ingest demo /tmp/shop",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			a.dir = a.folder(args, "ingest-demo")
			return a.demo(command.Context())
		},
	}
})

func (a *app) demo(ctx context.Context) error {
	dir := a.dir
	days, err := ops.LandDemo(dir)
	if errors.Is(err, ops.ErrDemoInUse) {
		return usageError{err}
	} else if err != nil {
		return err
	}
	fmt.Fprintf(a.stdout, "%s has metadata.yaml, and %d days of orders and customers in landing/.\n\n", dir, days)
	if err := a.sync(ctx, generic.SyncOptions{}, false); err != nil {
		return err
	}
	if a.dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	for _, show := range [][2]string{
		{"The four layers", "SELECT name, rows FROM system.tables " +
			"ORDER BY list_position(['bronze', 'silver', 'quarantine', 'gold'], layer), name"},
		{"gold.revenue_by_country", "FROM gold.revenue_by_country ORDER BY revenue DESC"},
	} {
		fmt.Fprintf(a.stdout, "\n%s:\n", show[0])
		if err := a.query(ctx, show[1], "table", catalog.AsOf{}); err != nil {
			return err
		}
	}
	if strings.ContainsAny(dir, " '\"$&;()") {
		dir = "'" + strings.ReplaceAll(dir, "'", `'\''`) + "'"
	}
	_, err = fmt.Fprintf(a.stdout, `
Try next:
  %[1]s -C %[2]s query 'FROM gold.daily_revenue ORDER BY day'
  %[1]s -C %[2]s quarantine list orders
  %[1]s -C %[2]s test     # the tests in metadata.yaml
  %[1]s -C %[2]s serve    # the graph, quality and quarantine in a browser
  %[1]s demo %[2]s        # land one more day; only that is read
`, invocation(), dir)
	return err
}

// invocation is how the user can run this program again.
func invocation() string {
	if strings.Contains(os.Args[0], "go-build") {
		return "go run ./cmd/ingest"
	}
	return os.Args[0]
}
