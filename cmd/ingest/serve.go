package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"ingest/internal/engine"
	"ingest/internal/metadata"
	"ingest/internal/server"
)

var _ = register(func(a *app) *cobra.Command {
	var config server.Config
	var retain, logFormat string
	command := &cobra.Command{
		Use:     "serve",
		GroupID: groupRun,
		Short:   "Run schedules and continuous streams, with the web workbench",
		Long: `Run each stream on its schedule, and continuous ones in small batches, until stopped. Changes to the
streams and the YAML are picked up within seconds, and tables are compacted and vacuumed. The workbench,
its API, /healthz and /metrics are served on --listen. The API and /metrics always take a token: until an
admin has one, serve prints an address that signs you in. Beyond loopback, run "ingest token create" first.`,
		Example: "  ingest serve\n  ingest serve --listen 0.0.0.0:8750 --retain 1d",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if config.Retain, err = metadata.ParseDuration(retain); err != nil {
				return usage("--retain: %w", err)
			}
			wantsTLS := command.Flags().Changed("tls-cert") || command.Flags().Changed("tls-key")
			if wantsTLS && (config.TLSCert == "" || config.TLSKey == "") {
				return usage("--tls-cert and --tls-key go together, and each names a file")
			}
			if !slices.Contains([]string{"", "text", "json"}, logFormat) {
				return usage("--log-format is text or json, not %q", logFormat)
			}
			config.Log = a.newLog(logFormat == "json" || logFormat == "" && !isTerminal(a.stderr))
			ctx := command.Context()
			if a.verbose {
				ctx = engine.WithLog(ctx, config.Log)
			}
			if config.Workspace, err = a.open(); err != nil {
				return err
			}
			config.OnSignIn = func(address string) {
				fmt.Fprintf(a.stdout, "Open this address to sign in as admin. It works until serve stops.\n\n    %s\n\n", address)
			}
			err = server.Run(ctx, config)
			if errors.Is(err, server.ErrListen) {
				return usageError{err}
			}
			return err
		},
	}
	command.Flags().StringVar(&config.Listen, "listen", "127.0.0.1:8750", "the address to serve on")
	command.Flags().StringSliceVar(&config.Hosts, "host", nil, "a further name by which browsers reach it, such as a proxy's")
	command.Flags().StringVar(&config.TLSCert, "tls-cert", "", "speak HTTPS, with the certificate chain in this PEM file")
	command.Flags().StringVar(&config.TLSKey, "tls-key", "", "the PEM file of that certificate's key")
	command.Flags().StringVar(&retain, "retain", "7d", "how long vacuum keeps old versions readable")
	command.Flags().StringVar(&logFormat, "log-format", "", "text or json (default: text on a terminal)")
	return command
})
