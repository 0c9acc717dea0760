package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
	"golang.org/x/sync/errgroup"

	"ingest/internal/connector/kafkaconn"
	"ingest/internal/fault"
)

const (
	// queuedBytes is held before sending. It also bounds a request.
	queuedBytes = 4 << 20
	// batchBytes is within a broker's default max.message.bytes.
	batchBytes  = 900_000
	allReplicas = -1
)

// producer has at most one batch of a partition on its way, so a retry can repeat messages but never reorder them.
type producer struct {
	client     *kafkaconn.Client
	topic      kafkaconn.Topic
	attributes protocol.Attributes
	timeout    time.Duration
	queues     []queue
	queued     int
}

type queue struct {
	messages []message
	// limit is the size of a batch, less than batchBytes if the topic refused one.
	limit int
	// sending is how many messages the request on its way has.
	sending int
}

func newProducer(client *kafkaconn.Client, topic kafkaconn.Topic, attributes protocol.Attributes, timeout time.Duration) *producer {
	queues := slices.Repeat([]queue{{limit: batchBytes}}, len(topic.Leaders))
	return &producer{client: client, topic: topic, attributes: attributes, timeout: timeout, queues: queues}
}

func (p *producer) add(ctx context.Context, partition int, m message) error {
	p.queues[partition].messages = append(p.queues[partition].messages, m)
	p.queued += m.size()
	if p.queued < queuedBytes {
		return nil
	}
	return p.flush(ctx)
}

// flush returns once every replica in sync has all that was added.
func (p *producer) flush(ctx context.Context) error {
	for slices.ContainsFunc(p.queues, func(q queue) bool { return len(q.messages) > 0 }) {
		stale := false
		err := p.client.Retry(ctx, func() error {
			if stale {
				topics, err := p.client.Topics(ctx, []string{p.topic.Name}, false)
				if err != nil {
					return err
				}
				p.topic = topics[p.topic.Name]
			}
			stale = true
			return p.round(ctx)
		})
		if err != nil {
			return err
		}
	}
	p.queued = 0
	return nil
}

// round sends each partition's next batch, to all brokers at once.
func (p *producer) round(ctx context.Context) error {
	byBroker := map[string][]produce.RequestPartition{}
	for i := range int32(len(p.queues)) {
		if len(p.queues[i].messages) == 0 {
			continue
		}
		broker, err := p.topic.Leader(i)
		if err != nil {
			return err
		}
		set := protocol.RecordSet{Attributes: p.attributes, Records: protocol.NewRecordReader(p.queues[i].nextBatch()...)}
		byBroker[broker] = append(byBroker[broker], produce.RequestPartition{Partition: i, RecordSet: set})
	}
	var group errgroup.Group
	for broker, partitions := range byBroker {
		group.Go(func() error { return p.send(ctx, broker, partitions) })
	}
	return group.Wait()
}

func (q *queue) nextBatch() []protocol.Record {
	var records []protocol.Record
	size := 0
	for _, m := range q.messages {
		size += m.size()
		if size > q.limit && records != nil {
			break
		}
		records = append(records, protocol.Record{Time: m.time, Key: protocol.NewBytes(m.key), Value: protocol.NewBytes(m.value), Headers: m.headers})
	}
	q.sending = len(records)
	return records
}

func (p *producer) send(ctx context.Context, broker string, partitions []produce.RequestPartition) error {
	response, err := kafkaconn.Do[*produce.Response](ctx, p.client, broker, &produce.Request{
		Acks: allReplicas, Timeout: int32(min(p.timeout*2/3, time.Hour).Milliseconds()),
		Topics: []produce.RequestTopic{{Topic: p.topic.Name, Partitions: partitions}},
	})
	if err != nil {
		return err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != len(partitions) {
		return fault.Transient(fmt.Errorf("broker %s did not answer for every partition", broker))
	}
	for _, answer := range response.Topics[0].Partitions {
		if !slices.ContainsFunc(partitions, func(sent produce.RequestPartition) bool { return sent.Partition == answer.Partition }) {
			return fault.Transient(fmt.Errorf("broker %s answered for another partition", broker))
		}
		if refused := p.queues[answer.Partition].settle(answer); refused != nil {
			err = fmt.Errorf("topic %s, partition %d: %w", p.topic.Name, answer.Partition, refused)
		}
	}
	return err
}

// settle drops the messages that a broker took.
func (q *queue) settle(answer produce.ResponsePartition) error {
	err := kafkaconn.Error(answer.ErrorCode)
	tooLarge := errors.Is(err, kafka.MessageSizeTooLarge) || errors.Is(err, kafka.RecordListTooLarge)
	switch {
	case err == nil:
		q.messages = slices.Delete(q.messages, 0, q.sending)
	case tooLarge && q.sending > 1:
		q.limit /= 2
		return nil
	case tooLarge:
		return fault.Final(fmt.Errorf("a message of %d bytes (key %.60q) is too large; raise the topic's max.message.bytes, "+
			"set options.compression, or send less of the row with columns", len(q.messages[0].value), q.messages[0].key))
	case errors.Is(err, kafka.InvalidRecord) && q.messages[0].key == nil:
		return fmt.Errorf("%w; a compacted topic needs a key in every message: set options.keys", err)
	case answer.ErrorMessage != "":
		return fmt.Errorf("%w (%s)", err, answer.ErrorMessage)
	}
	return err
}
