package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"ingest/internal/connector/kafkaconn"
	"ingest/internal/fault"
	"ingest/sources"
)

// These bound the memory that is ahead of the decoder to about 64 MB, or more where single batches are larger.
const (
	partitionBytes       = 1 << 20
	partitionsPerRequest = 8
	fetchersPerBroker    = 2
	maxRequests          = 6
	chunksAhead          = 8
)

const (
	fetchWait = 100 * time.Millisecond
	// emptyAnswers is how often a broker may give nothing for offsets before the end, until the
	// partition is left for barrenFor. Compaction can remove a partition's last records.
	emptyAnswers = 5
	barrenFor    = time.Minute
)

type barren struct {
	end  int64
	when time.Time
}

// span is what is left to fetch of a partition.
type span struct {
	kafkaconn.From
	end     int64
	empties int
}

// chunk is the messages of a partition up to an offset.
type chunk struct {
	partition kafkaconn.Partition
	messages  []sources.Message
	next      int64
}

func sorted(offsets kafkaconn.Offsets) []kafkaconn.Partition {
	return slices.SortedFunc(maps.Keys(offsets), func(a, b kafkaconn.Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
}

func (s *source) behind(c cursor) []*span {
	var spans []*span
	for _, p := range sorted(s.now.ends) {
		end, tried := s.now.ends[p], s.barren[p]
		if c.next(p) < end && (tried.end != end || time.Since(tried.when) > barrenFor) {
			spans = append(spans, &span{From: kafkaconn.From{Partition: p, Offset: c.next(p)}, end: end})
		}
	}
	return spans
}

// copy hands over messages, and moves the cursor past them, until the ends or a limit.
// Brokers are read concurrently, while out decodes.
func (s *source) copy(ctx context.Context, c cursor, out sources.Writer) (more bool, err error) {
	spans := s.behind(c)
	if len(spans) == 0 {
		return false, nil
	}
	// Each Read starts elsewhere, so that a limit starves no partition.
	first := s.turn % len(spans)
	s.turn++
	fetching, stop := context.WithCancel(ctx)
	defer stop()
	chunks := make(chan chunk, chunksAhead)
	var fetchErr error
	go func() {
		defer close(chunks)
		fetchErr = s.fetchAll(fetching, slices.Concat(spans[first:], spans[:first]), chunks)
	}()
	more, err = s.drain(ctx, c, chunks, out)
	stop()
	for range chunks { // until the fetchers have stopped
	}
	if err == nil && !more {
		err = fetchErr
	}
	if err != nil && !errors.Is(err, kafka.OffsetOutOfRange) {
		return false, err
	}
	if err := s.checkSameTopics(ctx, c, spans); err != nil {
		return false, err
	}
	if err != nil {
		return true, s.outOfRange(ctx, c, err)
	}
	for _, span := range spans {
		if span.empties >= emptyAnswers {
			s.barren[span.Partition] = barren{span.end, time.Now()}
			s.warn(fmt.Sprintf("%s: the broker has no record from offset %d to the end, as after compaction; "+
				"the next run asks again", span.Partition, span.Offset))
		}
	}
	return more, nil
}

func (s *source) drain(ctx context.Context, c cursor, chunks <-chan chunk, out sources.Writer) (more bool, err error) {
	messages, bytes := s.options.MaxMessages, int64(s.options.MaxBytes)
	for chunk := range chunks {
		for _, message := range chunk.messages {
			if messages <= 0 || bytes <= 0 {
				c.move(chunk.partition, message.Offset)
				return true, nil
			}
			if err := out.Message(ctx, message); err != nil {
				return false, err
			}
			messages--
			bytes -= int64(len(message.Key) + len(message.Value))
		}
		c.move(chunk.partition, chunk.next)
	}
	return false, nil
}

// checkSameTopics makes sure that the messages came from the topics that the cursor is for: a fetch goes by name.
func (s *source) checkSameTopics(ctx context.Context, c cursor, spans []*span) error {
	return s.client.Retry(ctx, func() error {
		topics, err := s.client.Topics(ctx, topicsOf(spans), false)
		for name, topic := range topics {
			if c.Topics[name].differs(topic) {
				return fault.Final(fmt.Errorf("topic %s was deleted and recreated while it was being read; "+
					"this batch was not stored, and the next run shows the way out", name))
			}
		}
		return err
	})
}

// outOfRange finds out why a broker refused an offset that the survey allowed.
func (s *source) outOfRange(ctx context.Context, c cursor, refusal error) error {
	now, err := s.takeSurvey(ctx)
	if err != nil {
		return err
	}
	if maps.Equal(now.starts, s.now.starts) && maps.Equal(now.ends, s.now.ends) {
		return fault.Transient(refusal)
	}
	s.now = now
	return s.align(ctx, c, now, false)
}

func topicsOf(spans []*span) []string {
	names := make([]string, len(spans))
	for i, span := range spans {
		names[i] = span.Topic
	}
	slices.Sort(names)
	return slices.Compact(names)
}
