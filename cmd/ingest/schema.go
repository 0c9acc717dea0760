package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"ingest/internal/ops"
)

var _ = register(func(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		GroupID: groupChange,
		Short:   "Print the JSON Schema of the YAML, for completion in editors",
		Long: `Print a JSON Schema for metadata files, with every source's, format's and sink's options.
Most editors use it if the file starts with:

  # yaml-language-server: $schema=metadata.schema.json`,
		Example: "  ingest schema > metadata.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			schema, err := ops.JSONSchema()
			if err == nil {
				_, err = fmt.Fprintf(a.stdout, "%s\n", schema)
			}
			return err
		},
	}
})
