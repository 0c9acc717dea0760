package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/ops/catalog"
)

var _ = register(func(a *app) *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "search WORD…",
		GroupID: groupInspect,
		Short:   "Find tables and columns by name, comment, tag or owner",
		Long: `Find the tables and columns that have every word in their name, comment, tags, owner, pipeline, source or rule names.
The best come first.`,
		Example: "  ingest search revenue\n  ingest search pii email --json",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, words []string) error {
			c, err := a.catalog(command.Context())
			if err != nil {
				return err
			}
			hits, err := c.Search(command.Context(), strings.Join(words, " "))
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(a.stdout, struct {
					Hits []catalog.Hit `json:"hits"`
				}{hits})
			case len(hits) == 0:
				_, err = fmt.Fprintln(a.stderr, "nothing matches; try fewer or shorter words")
				return err
			}
			listing := newTable("NAME", "MATCHED", "TYPE", "TAGS", "COMMENT")
			for _, hit := range hits {
				labels := hit.Tags
				if len(hit.Contract) > 0 {
					labels = append(labels, "(contract)")
				}
				if hit.Private {
					labels = append(labels, "(private)")
				}
				listing.add(hit.Name, hit.Matched, hit.Type, strings.Join(labels, ", "), hit.Comment)
			}
			return listing.print(a.stdout)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
})
