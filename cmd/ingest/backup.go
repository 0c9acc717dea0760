package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"ingest/internal/metadata"
	"ingest/internal/ops"
)

var _ = register(func(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "backup FOLDER",
		GroupID: groupRun,
		Short:   "Copy the lake, control.db and the YAML to a new folder, even while they are in use",
		Long: `Copy the lake, control.db and the YAML to a new folder. Runs may go on meanwhile: the copy is one that a
sync can carry on from. To restore it, stop all runs, move those three aside, and copy the folder's in their place.`,
		Example: "  ingest backup /mnt/backups/monday",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			folder, err := filepath.Abs(args[0])
			if err != nil {
				return err
			}
			env, err := a.look(command.Context())
			if err != nil {
				return err
			}
			copied, err := ops.Backup(command.Context(), env, folder)
			if err != nil {
				return fmt.Errorf("no backup was made: %w", err)
			}
			_, err = fmt.Fprintf(a.stdout, "%s, %s (%s) in %s\n",
				plural(copied.Groups, "table"), plural(copied.Files, "file"), metadata.Size(copied.Bytes), printable(folder))
			return err
		},
	}
})
