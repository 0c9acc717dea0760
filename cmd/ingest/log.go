package main

import (
	"log/slog"

	"ingest/internal/metadata/secret"
)

// newLog returns a logger to stderr that hides secrets. With --verbose, it passes the debug level.
func (a *app) newLog(asJSON bool) *slog.Logger {
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Value.Kind() == slog.KindString {
			attr.Value = slog.StringValue(a.scrub(attr.Value.String()))
		}
		return attr
	}}
	if a.verbose {
		options.Level = slog.LevelDebug
	}
	if asJSON {
		return slog.New(slog.NewJSONHandler(a.stderr, options))
	}
	return slog.New(slog.NewTextHandler(a.stderr, options))
}

func (a *app) scrub(text string) string {
	if a.workspace == nil {
		return secret.Mask(text)
	}
	return a.workspace.Scrub(text)
}
