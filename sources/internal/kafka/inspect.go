package kafka

import (
	"context"
	"maps"
	"slices"

	"ingest/sources"
)

// inspect opens a source that is never acknowledged, so no consumer group hears of it.
func inspect(ctx context.Context, config sources.Config) (sources.Inspector, error) {
	fromStart := *config.Options.(*options)
	fromStart.Start, fromStart.StartOffsets = "earliest", nil
	config.Options, config.Wait = &fromStart, 0
	opened, err := open(ctx, config)
	if err != nil {
		return nil, err
	}
	return opened.(*source), nil
}

// Tables lists the topics that the stream names or matches.
func (s *source) Tables(ctx context.Context, _ string) ([]sources.Table, error) {
	var topics []sources.Table
	for _, name := range slices.Sorted(maps.Keys(s.now.topics)) {
		topics = append(topics, sources.Table{Name: name, Compacted: s.cleanup(ctx, name).OnlyCompacts()})
	}
	return topics, ctx.Err()
}

// Sample hands out the oldest messages.
func (s *source) Sample(ctx context.Context, rows int, out sources.Writer) error {
	s.options.MaxMessages = int64(rows)
	_, err := s.Read(ctx, sources.Position{}, out)
	return err
}
