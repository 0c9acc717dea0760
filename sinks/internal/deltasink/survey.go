package deltasink

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"ingest/internal/connector/delivery"
	"ingest/internal/lake/delta"
	"ingest/sinks"
)

// appPrefix and a sink's identity make the appId of the txn that holds the number of its last batch.
const appPrefix = "ingest-sink:"

// Survey implements sinks.Surveyor.
func (s *sink) Survey(ctx context.Context) (sinks.Survey, error) {
	base, err := s.log.Snapshot(ctx, delta.Latest)
	if errors.Is(err, delta.ErrNoTable) {
		return sinks.Survey{Empties: true}, nil
	} else if err != nil {
		return sinks.Survey{}, err
	}
	survey, named := sinks.Survey{Empties: s.owns(base, sinks.Batch{})}, delivery.Writers(slices.Collect(maps.Keys(base.Files)))
	for _, app := range slices.Sorted(maps.Keys(base.Txns)) {
		identity, isSink := strings.CutPrefix(app, appPrefix)
		if !isSink || strings.Contains(identity, ":") || base.Txns[app].Version == 0 {
			continue
		}
		writer := sinks.Writer{Identity: identity}
		if i := slices.IndexFunc(named, func(w sinks.Writer) bool { return strings.HasPrefix(identity, w.Identity) }); i >= 0 {
			writer.Stream = named[i].Stream
		}
		survey.Writers = append(survey.Writers, writer)
	}
	return survey, nil
}

// owns reports whether a table, and every row of it, is this sink's, or that of a sink which a batch succeeds.
func (s *sink) owns(table *delta.Snapshot, batch sinks.Batch) bool {
	for _, file := range table.Files {
		if !s.Replaces(file.Key(), batch) {
			return false
		}
	}
	maker := table.Metadata.Configuration[ownerKey]
	return table.Version < 0 || maker == s.config.Identity ||
		slices.ContainsFunc(batch.Succeeds, func(former sinks.Writer) bool { return former.Identity == maker })
}
