// Package kafka sends rows to a topic, at least once.
package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/protocol"

	"ingest/internal/connector/kafkaconn"
	"ingest/sinks"
)

// Connector serves kafka:// targets.
func Connector() sinks.Connector {
	return sinks.Connector{Options: func() any { return defaults() }, Open: open}
}

type sink struct {
	config  sinks.Config
	options *options
	client  *kafkaconn.Client
	topic   string
	codec   compress.Compression
}

func open(_ context.Context, config sinks.Config) (sinks.Sink, error) {
	s := &sink{config: config, options: config.Options.(*options)}
	address, err := parseTarget(config.URL)
	if err := errors.Join(err, s.codec.UnmarshalText([]byte(s.options.Compression))); err != nil {
		return nil, err
	}
	s.topic = address.Topics[0]
	if s.client, err = kafkaconn.New(address, s.options.Options, config.Dir); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *sink) Close() error { return s.client.Close() }

// stickyRows is how many rows without a key go to one partition before the next gets its turn.
const stickyRows = 1000

func (s *sink) Deliver(ctx context.Context, batch sinks.Batch) error {
	layout, err := newLayout(batch, s.options, s.config.Format)
	if err != nil {
		return err
	}
	topic, err := s.findTopic(ctx)
	if err != nil {
		return err
	}
	out := newProducer(s.client, topic, protocol.Attributes(s.codec), s.options.Timeout)
	partitions := make([]int, len(topic.Leaders))
	for i := range partitions {
		partitions[i] = i
	}
	var rows int64
	err = batch.Rows.Each(ctx, func(row sinks.Row) error {
		m, err := layout.message(row, rows)
		if err != nil {
			return err
		}
		partition := int((batch.Number + rows/stickyRows) % int64(len(partitions)))
		if m.key != nil {
			partition = kafka.Murmur2Balancer{Consistent: true}.Balance(kafka.Message{Key: m.key}, partitions...)
		}
		rows++
		return out.add(ctx, partition, m)
	})
	if err != nil {
		return err
	}
	return out.flush(ctx)
}

func (s *sink) findTopic(ctx context.Context) (topic kafkaconn.Topic, err error) {
	const looks = 4 // a topic that is being made on first use is missing for a moment
	missed := 0
	err = s.client.Retry(ctx, func() error {
		topics, err := s.client.Topics(ctx, []string{s.topic}, true)
		topic = topics[s.topic]
		if topic.Missing() {
			missed++
			if missed == looks {
				return s.client.NoSuchTopic(ctx, s.topic)
			}
		}
		if topic.Err != nil {
			return fmt.Errorf("topic %s: %w", s.topic, topic.Err)
		}
		return err
	})
	return topic, err
}
