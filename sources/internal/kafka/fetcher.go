package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"ingest/internal/connector/kafkaconn"
	"ingest/internal/fault"
)

const (
	// firstFetchWait doubles with each empty answer: a broker gives up on tiered storage when the wait is over.
	firstFetchWait = 500 * time.Millisecond
	// emptyAnswers is how many are taken before compaction is thought of as their cause.
	emptyAnswers = 3
)

var errTruncated = errors.New("was cut back while it was being read; this batch was not stored")

// fetcher reads some partitions to their ends. They start with one leader, and may move.
type fetcher struct {
	client   *kafkaconn.Client
	cleanup  func(ctx context.Context, topic string) kafkaconn.Cleanup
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
			f := &fetcher{client: s.client, cleanup: s.cleanup, topics: s.now.topics, spans: share, requests: requests, chunks: chunks}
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
				if err := f.findLeaders(ctx); err != nil {
					return err
				}
			}
			stale = true
			return f.fetch(ctx)
		})
		if err != nil {
			return err
		}
		// The first goes last, since only the first is sure to get an outsized batch.
		f.spans = slices.DeleteFunc(append(f.spans[1:], f.spans[0]), func(s *span) bool {
			return s.Offset >= s.end || s.isEmptyTail
		})
	}
	return nil
}

// findLeaders follows the partitions to their present leaders, once these are seen to have all that was read.
func (f *fetcher) findLeaders(ctx context.Context) error {
	topics, err := f.client.Topics(ctx, topicsOf(f.spans), false)
	if err != nil {
		return err
	}
	positions := map[kafkaconn.Partition]kafkaconn.Position{}
	for _, span := range f.spans {
		positions[span.Partition] = span.Position
	}
	truncated, err := f.client.Truncated(ctx, topics, positions)
	if err != nil {
		return err
	}
	if len(truncated) > 0 {
		return fmt.Errorf("%s %w", sorted(truncated)[0], errTruncated)
	}
	f.topics = topics
	return nil
}

// fetch makes one request, for the first partition and others that share its leader. It fails if the first gets no further.
func (f *fetcher) fetch(ctx context.Context) error {
	first, before := f.spans[0], f.spans[0].Offset
	if before >= first.end { // an earlier try failed for another partition
		return nil
	}
	broker, err := f.topics[first.Topic].Leader(first.Index)
	if err != nil {
		return err
	}
	var from []kafkaconn.From
	asked := map[kafkaconn.Partition]*span{}
	for _, span := range f.spans {
		topic := f.topics[span.Topic]
		if leader, _ := topic.Leader(span.Index); leader == broker && span.Offset < span.end && len(from) < partitionsPerRequest {
			from = append(from, kafkaconn.From{Partition: span.Partition, Offset: span.Offset, LeaderEpoch: topic.LeaderEpoch(span.Index)})
			asked[span.Partition] = span
		}
	}
	if err := f.requests.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.requests.Release(1)
	response, err := f.client.Fetch(ctx, broker, from, partitionBytes, first.wait)
	for _, fetched := range response {
		span := asked[fetched.Partition]
		if span == nil {
			continue
		}
		if fetched.Err != nil {
			err = fmt.Errorf("%s, offset %d: %w", span.Partition, span.Offset, fetched.Err)
		} else if err := f.take(ctx, span, fetched); err != nil {
			return err
		}
	}
	if err != nil || first.Offset > before {
		return err
	}
	return f.gotNothing(ctx, first)
}

func (f *fetcher) take(ctx context.Context, span *span, fetched kafkaconn.Fetched) error {
	run, err := fetched.Committed(span.Offset, span.end)
	leaderEpoch := f.topics[span.Topic].LeaderEpoch(span.Index)
	switch {
	case err != nil:
		return err
	case run.Next == span.Offset && fetched.End == span.Offset && leaderEpoch != span.endEpoch: // a new leader has less
		return fmt.Errorf("%s %w", span.Partition, errTruncated)
	case run.Next == span.Offset:
		if span == f.spans[0] {
			span.empties++
		}
		return nil
	}
	taken := chunk{run, span.Partition, leaderEpoch}
	select {
	case f.chunks <- taken:
		span.Position, span.empties = taken.positionAt(run.Next), 0
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// gotNothing asks for another try with a longer wait, unless the rest of the partition was compacted away.
func (f *fetcher) gotNothing(ctx context.Context, span *span) error {
	if span.empties >= emptyAnswers && f.isCompactedAway(ctx, span) {
		span.isEmptyTail = true
		return nil
	}
	span.wait = min(2*span.wait, time.Hour)
	advice := "if they are in tiered storage, raise options.timeout and the broker's remote.fetch.max.wait.ms"
	if span.empties >= emptyAnswers && !f.cleanup(ctx, span.Topic).Known {
		advice += "; if the topic is compacted, grant this user DescribeConfigs on it"
	}
	return fault.Transient(fmt.Errorf("%s: the broker sends no records for offsets %d to %d; %s",
		span.Partition, span.Offset, span.end-1, advice))
}

// isCompactedAway reports whether a topic is compacted and on the broker's own disk, and a search by time finds no unread record.
func (f *fetcher) isCompactedAway(ctx context.Context, span *span) bool {
	if cleanup := f.cleanup(ctx, span.Topic); !cleanup.Compacts || cleanup.Tiered {
		return false
	}
	for _, since := range []int64{0, span.since + 1} {
		found, err := f.client.ListOffsets(ctx, map[string]kafkaconn.Topic{span.Topic: f.topics[span.Topic]}, since)
		if offset := found[span.Partition]; err != nil || offset >= span.Offset && offset < span.end {
			return false
		}
	}
	return true
}
