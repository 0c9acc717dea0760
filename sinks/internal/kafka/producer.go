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
	// queuedBytes is held before sending.
	queuedBytes = 4 << 20
	// requestBytes bounds the messages of a request. With its framing it stays within what Event Hubs takes.
	requestBytes, eventHubsBytes = 1_000_000, 1_046_528
	// smallRequest is a size that no broker hangs up on, so an outage shrinks requests no further.
	smallRequest = 32 << 10
	// batchOverhead is at least what a partition and its batch take in a request, besides the messages.
	batchOverhead = 128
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
	// limit is the size of a request, less than requestBytes if a broker refused one.
	limit int
}

// request is what one broker is sent in a round.
type request struct {
	partitions      []produce.RequestPartition
	messages, bytes int
	// tooLarge is set if the broker may have refused it for its size.
	tooLarge bool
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
	return &producer{client: client, topic: topic, attributes: attributes, timeout: timeout, queues: queues, limit: requestBytes}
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

// round sends the next batch of as many partitions as a request has room for, to all brokers at once.
func (p *producer) round(ctx context.Context) error {
	byBroker := map[string]*request{}
	for i := range int32(len(p.queues)) {
		if len(p.queues[i].messages) == 0 {
			continue
		}
		broker, err := p.topic.Leader(i)
		if err != nil {
			return err
		}
		if byBroker[broker] == nil {
			byBroker[broker] = &request{}
		}
		p.fill(byBroker[broker], i)
	}
	var group errgroup.Group
	for broker, r := range byBroker {
		group.Go(func() error { return p.send(ctx, broker, r) })
	}
	err := group.Wait()
	for _, r := range byBroker {
		if r.tooLarge {
			p.limit = min(p.limit, r.bytes/2)
		}
	}
	return err
}

// fill adds a partition's next batch to a request. A message that is past a limit by itself goes alone.
func (p *producer) fill(r *request, partition int32) {
	q, size := &p.queues[partition], batchOverhead
	var records []protocol.Record
	for _, m := range q.messages {
		grown := size + m.size()
		if grown > q.limit && records != nil || r.bytes+grown > p.limit && r.messages > 0 {
			break
		}
		key, value := protocol.NewBytes(m.key), protocol.NewBytes(m.value)
		records, size = append(records, protocol.Record{Time: m.time, Key: key, Value: value, Headers: m.headers}), grown
		r.messages++
	}
	if q.sending = len(records); q.sending > 0 {
		set := protocol.RecordSet{Attributes: p.attributes, Records: protocol.NewRecordReader(records...)}
		r.partitions, r.bytes = append(r.partitions, produce.RequestPartition{Partition: partition, RecordSet: set}), r.bytes+size
	}
}

func (p *producer) send(ctx context.Context, broker string, r *request) error {
	response, err := kafkaconn.Do[*produce.Response](ctx, p.client, broker, &produce.Request{
		Acks: allReplicas, Timeout: int32(min(p.timeout*2/3, time.Hour).Milliseconds()),
		Topics: []produce.RequestTopic{{Topic: p.topic.Name, Partitions: r.partitions}},
	})
	// Kafka and Event Hubs both answer a request that is too large by closing the connection.
	switch hungUp := errors.Is(err, kafkaconn.ErrHungUp); {
	case hungUp && r.messages == 1 && r.bytes > smallRequest:
		return fmt.Errorf("%w; a message of %d bytes may be more than it takes (Event Hubs takes %d): "+
			"set options.compression, or send less of the row with columns", err, r.bytes, eventHubsBytes)
	case err != nil:
		r.tooLarge = hungUp && r.bytes > smallRequest
		return err
	case len(response.Topics) != 1 || len(response.Topics[0].Partitions) != len(r.partitions):
		return fault.Transient(fmt.Errorf("broker %s did not answer for every partition", broker))
	}
	for _, answer := range response.Topics[0].Partitions {
		if !slices.ContainsFunc(r.partitions, func(sent produce.RequestPartition) bool { return sent.Partition == answer.Partition }) {
			return fault.Transient(fmt.Errorf("broker %s answered for another partition", broker))
		}
		if refused := p.queues[answer.Partition].acknowledge(answer, r); refused != nil {
			err = fmt.Errorf("topic %s, partition %d: %w", p.topic.Name, answer.Partition, refused)
		}
	}
	return err
}

// acknowledge drops the messages that a broker took.
func (q *queue) acknowledge(answer produce.ResponsePartition, r *request) error {
	err := kafkaconn.Error(answer.ErrorCode)
	tooLarge := errors.Is(err, kafka.MessageSizeTooLarge) || errors.Is(err, kafka.RecordListTooLarge)
	switch {
	case err == nil:
		q.messages = slices.Delete(q.messages, 0, q.sending)
	case tooLarge && q.sending > 1:
		q.limit /= 2
		return nil
	case tooLarge && r.messages > 1: // the limit may be on the whole request
		r.tooLarge = true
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
