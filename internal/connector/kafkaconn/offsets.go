package kafkaconn

import (
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"

	"ingest/internal/fault"
)

// Partition names one log.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("topic %s, partition %d", p.Topic, p.Index) }

// Offsets holds one offset for each of some partitions.
type Offsets map[Partition]int64

// Times that ListOffsets takes besides milliseconds since 1970.
const (
	Latest   = -1
	Earliest = -2
)

const (
	readCommitted = 1
	// none stands for a replica, an epoch or a generation that an ordinary client does not have.
	none = -1
)

// ListOffsets returns the first offset at or after a time in every partition of some topics, or -1 where there
// is none. Latest stops before the first open transaction.
func (c *Client) ListOffsets(ctx context.Context, topics map[string]Topic, time int64) (Offsets, error) {
	requests, wanted := map[string]*listoffsets.Request{}, 0
	for _, topic := range topics {
		byBroker := map[string][]listoffsets.RequestPartition{}
		for index := range int32(len(topic.Leaders)) {
			broker, err := topic.Leader(index)
			if err != nil {
				return nil, err
			}
			asked := listoffsets.RequestPartition{Partition: index, CurrentLeaderEpoch: none, Timestamp: time}
			byBroker[broker] = append(byBroker[broker], asked)
			wanted++
		}
		for broker, partitions := range byBroker {
			if requests[broker] == nil {
				requests[broker] = &listoffsets.Request{ReplicaID: none, IsolationLevel: readCommitted}
			}
			requests[broker].Topics = append(requests[broker].Topics, listoffsets.RequestTopic{Topic: topic.Name, Partitions: partitions})
		}
	}
	offsets := Offsets{}
	for broker, request := range requests {
		response, err := Do[*listoffsets.Response](ctx, c, broker, request)
		if err != nil {
			return nil, err
		}
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				partition := Partition{topic.Topic, p.Partition}
				if err := Error(p.ErrorCode); err != nil {
					return nil, fmt.Errorf("%s: %w", partition, err)
				}
				offsets[partition] = p.Offset
			}
		}
	}
	if len(offsets) != wanted {
		return nil, fault.Transient(errors.New("the brokers left out the offsets of some partitions"))
	}
	return offsets, nil
}

// Commit stores offsets for a consumer group that has no members.
func (c *Client) Commit(ctx context.Context, group string, offsets Offsets) error {
	var found *findcoordinator.Response
	err := c.anyBroker(ctx, func(conn *conn) error {
		message, err := conn.RoundTrip(&findcoordinator.Request{Key: group})
		found, _ = message.(*findcoordinator.Response)
		return err
	})
	if err != nil {
		return err
	}
	if err := Error(found.ErrorCode); err != nil {
		return err
	}
	byTopic := map[string][]offsetcommit.RequestPartition{}
	for partition, offset := range offsets {
		byTopic[partition.Topic] = append(byTopic[partition.Topic],
			offsetcommit.RequestPartition{PartitionIndex: partition.Index, CommittedOffset: offset, CommittedLeaderEpoch: none})
	}
	request := &offsetcommit.Request{GroupID: group, GenerationID: none, RetentionTimeMs: none}
	for topic, partitions := range byTopic {
		request.Topics = append(request.Topics, offsetcommit.RequestTopic{Name: topic, Partitions: partitions})
	}
	response, err := Do[*offsetcommit.Response](ctx, c, hostPort(found.Host, found.Port), request)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if err := Error(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}
