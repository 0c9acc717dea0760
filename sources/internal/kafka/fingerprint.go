package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/zeebo/xxh3"

	"ingest/internal/connector/kafkaconn"
	"ingest/sources"
)

// fingerprint identifies the last message that was read from a partition. It is kept where a broker gives no topic ids,
// since a recreated topic can then look just like the old one. The zero value stands for none.
type fingerprint struct {
	Offset int64  `json:"offset,omitempty"`
	Hash   string `json:"hash,omitempty"`
}

func fingerprintOf(m sources.Message) fingerprint {
	hash := xxh3.HashSeed(m.Value, xxh3.HashSeed(m.Key, uint64(m.Time.UnixMilli())))
	return fingerprint{m.Offset, fmt.Sprintf("%016x", hash)}
}

// replacedMessage says which message is no longer the one that was read at its offset, or returns "".
// It looks only at partitions that have more to read, and at each once while the source is open.
func (s *source) replacedMessage(ctx context.Context, read topicCursor, topic kafkaconn.Topic, now survey) (string, error) {
	for i, last := range read.Last {
		p := kafkaconn.Partition{Topic: topic.Name, Index: int32(i)}
		if last.Hash == "" || s.recognized[p] || read.Next[i] >= now.ends[p] || last.Offset < now.starts[p] {
			continue
		}
		var found []sources.Message
		err := s.client.Retry(ctx, func() (err error) {
			found, err = s.fetchOne(ctx, kafkaconn.From{Partition: p, Offset: last.Offset, LeaderEpoch: topic.LeaderEpoch(p.Index)})
			return err
		})
		if err != nil {
			return "", err
		}
		if len(found) > 0 && fingerprintOf(found[0]) != last { // compaction may have removed it
			return fmt.Sprintf("partition %d has another message at offset %d than was read there", i, last.Offset), nil
		}
		s.recognized[p] = true
	}
	return "", nil
}

// fetchOne returns the message at an offset, if there is one. A new leader is left to the check of epochs, which can tell more.
func (s *source) fetchOne(ctx context.Context, from kafkaconn.From) ([]sources.Message, error) {
	p, offset := from.Partition, from.Offset
	topics, err := s.client.Topics(ctx, []string{p.Topic}, false)
	if err != nil || topics[p.Topic].LeaderEpoch(p.Index) > from.LeaderEpoch {
		return nil, err
	}
	broker, err := topics[p.Topic].Leader(p.Index)
	if err != nil {
		return nil, err
	}
	response, err := s.client.Fetch(ctx, broker, []kafkaconn.From{from}, 1, 5*time.Second)
	switch {
	case err != nil || len(response) == 0:
		return nil, err
	case errors.Is(response[0].Err, kafka.OffsetOutOfRange): // retention took it just now
		return nil, nil
	case response[0].Err != nil:
		return nil, fmt.Errorf("%s, offset %d: %w", p, offset, response[0].Err)
	}
	run, err := response[0].Committed(offset, offset+1)
	return run.Messages, err
}
