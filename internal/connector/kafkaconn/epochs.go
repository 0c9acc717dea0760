package kafkaconn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/internal/fault"
)

// NoEpoch stands for a leader epoch that is not known.
const NoEpoch = none

const (
	// firstReliableEpochs is the first version of Metadata whose epochs hold during a reassignment.
	firstReliableEpochs = 9
	// epochEndVersion is the first version of OffsetForLeaderEpoch that is open to consumers.
	epochEndVersion = 3
)

// Epoch is the leader epoch of the log just before some offset. With the offset, it identifies what was read (KIP-320).
type Epoch struct {
	Number int32 `json:"number"`
	// Written is set if a record batch had the number. If not, it is only that of the leader who had the offset.
	Written bool `json:"written,omitempty"`
}

// Position is the next offset to read, and the epoch of what came before.
type Position struct {
	Offset int64
	Epoch  Epoch
}

func (c *conn) hasEpochs() bool {
	return c.newest[protocol.Metadata] >= firstReliableEpochs && c.newest[protocol.OffsetForLeaderEpoch] >= epochEndVersion
}

// Truncated finds the partitions whose leader no longer has all that came before a position. For each it gives the
// offset from which the log is known to differ. Only a leader that is not of the position's own epoch is asked.
func (c *Client) Truncated(ctx context.Context, topics map[string]Topic, positions map[Partition]Position) (Offsets, error) {
	requests, unanswered := map[string]*kmsg.OffsetForLeaderEpochRequest{}, 0
	for p, position := range positions {
		current := topics[p.Topic].LeaderEpoch(p.Index)
		if current == NoEpoch || position.Epoch.Number == NoEpoch || position.Epoch.Number == current {
			continue
		}
		broker, err := topics[p.Topic].Leader(p.Index)
		if err != nil {
			return nil, err
		}
		if requests[broker] == nil {
			requests[broker] = &kmsg.OffsetForLeaderEpochRequest{Version: epochEndVersion, ReplicaID: none}
		}
		askEpochEnd(requests[broker], p, current, position.Epoch.Number)
		unanswered++
	}
	truncated := Offsets{}
	for broker, request := range requests {
		var response kmsg.OffsetForLeaderEpochResponse
		err := c.with(ctx, broker, func(conn *conn) error { return conn.exchange(request, &response, maxResponse) })
		if err != nil {
			return nil, err
		}
		for _, topic := range response.Topics {
			for _, end := range topic.Partitions {
				p := Partition{topic.Topic, end.Partition}
				if err := Error(end.ErrorCode); err != nil {
					return nil, fmt.Errorf("%s: %w", p, err)
				}
				if offset, differs := positions[p].divergence(end, topics[p.Topic].LeaderEpoch(p.Index)); differs {
					truncated[p] = offset
				}
				unanswered--
			}
		}
	}
	if unanswered != 0 {
		return nil, fault.Transient(errors.New("the brokers left out the leader epochs of some partitions"))
	}
	return truncated, nil
}

func askEpochEnd(request *kmsg.OffsetForLeaderEpochRequest, p Partition, current, epoch int32) {
	asked := kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: p.Index, CurrentLeaderEpoch: current, LeaderEpoch: epoch}
	at := slices.IndexFunc(request.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) bool { return t.Topic == p.Topic })
	if at < 0 {
		at, request.Topics = len(request.Topics), append(request.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: p.Topic})
	}
	request.Topics[at].Partitions = append(request.Topics[at].Partitions, asked)
}

// divergence reads a leader's answer: the newest epoch in its log that is not after the position's, and where that ends.
func (p Position) divergence(end kmsg.OffsetForLeaderEpochResponseTopicPartition, current int32) (offset int64, differs bool) {
	switch {
	case current < p.Epoch.Number: // epochs only grow, so the cluster was restored or replaced
		return p.Offset, true
	case end.EndOffset < 0: // the log has no later epoch, or is in a format without epochs
		return 0, false
	}
	neverHadIt := p.Epoch.Written && end.LeaderEpoch >= 0 && end.LeaderEpoch < p.Epoch.Number
	return min(end.EndOffset, p.Offset), end.EndOffset < p.Offset || neverHadIt
}
