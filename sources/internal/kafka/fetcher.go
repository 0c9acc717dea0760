package kafka

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"ingest/internal/connector/kafkaconn"
)

// fetcher reads some partitions to their ends. They start with one leader, and may move.
type fetcher struct {
	client   *kafkaconn.Client
	topics   map[string]kafkaconn.Topic
	spans    []*span
	requests *semaphore.Weighted
	chunks   chan<- chunk
}

func (s *source) fetchAll(ctx context.Context, spans []*span, chunks chan<- chunk) error {
	byBroker := map[string][]*span{}
	for _, span := range spans {
		broker := s.now.topics[span.Topic].Leaders[span.Index]
		byBroker[broker] = append(byBroker[broker], span)
	}
	group, ctx := errgroup.WithContext(ctx)
	requests := semaphore.NewWeighted(maxRequests)
	for _, led := range byBroker {
		for share := range slices.Chunk(led, (len(led)+fetchersPerBroker-1)/fetchersPerBroker) {
			f := &fetcher{client: s.client, topics: s.now.topics, spans: share, requests: requests, chunks: chunks}
			group.Go(func() error { return f.run(ctx) })
		}
	}
	return group.Wait()
}

func (f *fetcher) run(ctx context.Context) error {
	for len(f.spans) > 0 {
		stale := false
		err := f.client.Retry(ctx, func() error {
			if stale {
				topics, err := f.client.Topics(ctx, topicsOf(f.spans), false)
				if err != nil {
					return err
				}
				f.topics = topics
			}
			stale = true
			return f.fetch(ctx)
		})
		if err != nil {
			return err
		}
		// The first goes last, since only the first is sure to get an outsized batch.
		f.spans = slices.DeleteFunc(append(f.spans[1:], f.spans[0]), func(s *span) bool {
			return s.Offset >= s.end || s.empties >= emptyAnswers
		})
	}
	return nil
}

// fetch makes one request, for the first partition and others that share its leader.
func (f *fetcher) fetch(ctx context.Context) error {
	first := f.spans[0]
	broker, err := f.topics[first.Topic].Leader(first.Index)
	if err != nil {
		return err
	}
	var from []kafkaconn.From
	asked := map[kafkaconn.Partition]*span{}
	for _, span := range f.spans {
		if leader, _ := f.topics[span.Topic].Leader(span.Index); leader == broker && span.Offset < span.end && len(from) < partitionsPerRequest {
			from, asked[span.Partition] = append(from, span.From), span
		}
	}
	if err := f.requests.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.requests.Release(1)
	response, err := f.client.Fetch(ctx, broker, from, partitionBytes, fetchWait)
	for _, fetched := range response {
		span := asked[fetched.Partition]
		if span == nil {
			continue
		}
		if fetched.Err != nil {
			err = fmt.Errorf("%s, offset %d: %w", span.Partition, span.Offset, fetched.Err)
		} else if err := f.take(ctx, span, fetched, span == first); err != nil {
			return err
		}
	}
	return err
}

func (f *fetcher) take(ctx context.Context, span *span, fetched kafkaconn.Fetched, wasFirst bool) error {
	messages, next, err := fetched.Committed(span.Offset, span.end)
	if err != nil || next == span.Offset {
		if wasFirst {
			span.empties++
		}
		return err
	}
	select {
	case f.chunks <- chunk{span.Partition, messages, next}:
		span.Offset, span.empties = next, 0
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
