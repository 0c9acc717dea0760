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

// emptyTail is the end of a partition before which compaction left no unread record, and when that was found.
type emptyTail struct {
	end  int64
	when time.Time
}

// emptyTailPause is how long an open source leaves such a partition alone, unless it grows.
const emptyTailPause = time.Minute

// span is what is left to fetch of a partition.
type span struct {
	kafkaconn.Partition
	kafkaconn.Position
	// end is where the leader of endEpoch said that the log ends.
	end      int64
	endEpoch int32
	// since is the cursor's time for the partition.
	since int64
	// wait is how long the broker may take to find records, and empties how often in a row it has found none.
	wait    time.Duration
	empties int
	// isEmptyTail is set once it is clear that there are none.
	isEmptyTail bool
}

// chunk is a run of a partition's messages, as one leader gave them.
type chunk struct {
	kafkaconn.Run
	partition   kafkaconn.Partition
	leaderEpoch int32
}

// positionAt returns the position of an offset in the chunk, or at its end.
func (c chunk) positionAt(offset int64) kafkaconn.Position {
	epoch := kafkaconn.Epoch{Number: c.EpochBefore(offset), Written: true}
	if epoch.Number < 0 || epoch.Number > c.leaderEpoch {
		epoch = kafkaconn.Epoch{Number: c.leaderEpoch}
	}
	return kafkaconn.Position{Offset: offset, Epoch: epoch}
}

func sorted(offsets kafkaconn.Offsets) []kafkaconn.Partition {
	return slices.SortedFunc(maps.Keys(offsets), func(a, b kafkaconn.Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
}

func (s *source) behind(c cursor) []*span {
	var spans []*span
	for _, p := range sorted(s.now.ends) {
		end, tail := s.now.ends[p], s.emptyTails[p]
		if c.next(p) < end && (tail.end != end || time.Since(tail.when) > emptyTailPause) {
			spans = append(spans, &span{
				Partition: p, Position: c.position(p), end: end, endEpoch: s.now.topics[p.Topic].LeaderEpoch(p.Index),
				since: c.Topics[p.Topic].Since[p.Index], wait: firstFetchWait,
			})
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
	if errors.Is(err, errTruncated) {
		return false, s.surveyAgain(ctx, err)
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
	return more, s.noteEmptyTails(ctx, c, spans)
}

// noteEmptyTails leaves the cursor before such a tail, so that a broker which was only slow costs no message.
func (s *source) noteEmptyTails(ctx context.Context, c cursor, spans []*span) error {
	for _, span := range spans {
		if !span.isEmptyTail || c.next(span.Partition) != span.Offset {
			continue
		}
		if err := s.checkGap(ctx, c.Topics[span.Topic], span.Partition, span.Offset); err != nil {
			return err
		}
		s.emptyTails[span.Partition] = emptyTail{span.end, time.Now()}
		s.warn(fmt.Sprintf("%s: compaction left no record from offset %d to the end; the next run asks again", span.Partition, span.Offset))
	}
	return nil
}

func (s *source) drain(ctx context.Context, c cursor, chunks <-chan chunk, out sources.Writer) (more bool, err error) {
	messages, bytes := s.options.MaxMessages, int64(s.options.MaxBytes)
	for chunk := range chunks {
		p, read := chunk.partition, c.Topics[chunk.partition.Topic]
		if chunk.Gap != kafkaconn.NoGap {
			read.raiseSince(chunk, chunk.Gap)
			if err := s.checkGap(ctx, read, p, chunk.Gap); err != nil {
				return false, err
			}
		}
		next, taken := chunk.Next, chunk.Messages
		for i, message := range chunk.Messages {
			if messages <= 0 || bytes <= 0 {
				next, taken, more = message.Offset, taken[:i], true
				break
			}
			if err := out.Message(ctx, message); err != nil {
				return false, err
			}
			messages--
			bytes -= int64(len(message.Key) + len(message.Value))
		}
		if len(taken) > 0 && read.Last != nil {
			read.remember(p.Index, fingerprintOf(taken[len(taken)-1]))
		}
		if next > c.next(p) {
			c.move(p, chunk.positionAt(next))
			read.raiseSince(chunk, next)
		}
		if more {
			return true, nil
		}
	}
	return false, nil
}

// surveyAgain gives up a batch whose log changed under it. The next try finds out whether stored rows are affected.
func (s *source) surveyAgain(ctx context.Context, cause error) error {
	now, err := s.takeSurvey(ctx)
	if err != nil {
		return err
	}
	s.now = now
	return fault.Transient(cause)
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
