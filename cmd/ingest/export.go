package main

import (
	"context"

	"github.com/spf13/cobra"

	"ingest/controltable"
)

var _ = register(func(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "export",
		GroupID: groupChange,
		Short:   "Print the control table as YAML",
		Long: `Print every stream of the control table, SQL edits included, as one YAML file, with the variables,
environments, templates, grants and settings last applied. Secrets that were written out are masked.`,
		Example: "  ingest export > all.yaml",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return a.export(command.Context()) },
	}
})

func (a *app) export(ctx context.Context) error {
	w, err := a.openReadOnly()
	if err != nil {
		return err
	}
	yaml, err := controltable.Export(ctx, w.Config().Dir)
	if err != nil {
		return err
	}
	// Looked at before anything is printed, because the output may be going to metadata.yaml.
	if outcome, err := controltable.Preview(ctx, w.Config().Dir, controltable.Proposal{}); err == nil {
		pending := !outcome.OK() || len(outcome.Definitions) > 0
		for _, change := range outcome.Changes {
			pending = pending || change.Action != "disable"
		}
		if pending {
			a.warn("the YAML has changes that are not in the table, and so not in this export; see `ingest plan`")
		}
	}
	_, err = a.stdout.Write(yaml)
	return err
}
