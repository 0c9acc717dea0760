package kafkaconn

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/internal/fault"
)

// Topic is what the cluster says of a topic just now.
type Topic struct {
	Name string
	// ID differs for a topic that was deleted and made again. It is empty before Kafka 2.8.
	ID       string
	Internal bool
	// Leaders holds each partition's broker, or "" while it has none.
	Leaders []string
	Err     error
	// epochs holds each leader's epoch, if the cluster can check them.
	epochs map[int32]int32
}

// LeaderEpoch returns the epoch of a partition's leader, or NoEpoch.
func (t Topic) LeaderEpoch(partition int32) int32 {
	if epoch, known := t.epochs[partition]; known {
		return epoch
	}
	return NoEpoch
}

// Leader returns the broker that serves a partition.
func (t Topic) Leader(partition int32) (string, error) {
	switch {
	case t.Err != nil:
		return "", fmt.Errorf("topic %s: %w", t.Name, t.Err)
	case int(partition) >= len(t.Leaders) || t.Leaders[partition] == "":
		return "", fault.Transient(fmt.Errorf("topic %s, partition %d has no leader", t.Name, partition))
	}
	return t.Leaders[partition], nil
}

// Missing reports whether the cluster has no such topic.
func (t Topic) Missing() bool { return errors.Is(t.Err, kafka.UnknownTopicOrPartition) }

// Topics describes some topics, or all for nil. With create, a cluster that makes topics on first use does so.
func (c *Client) Topics(ctx context.Context, names []string, create bool) (map[string]Topic, error) {
	const firstWithTopicIDs = 10
	request := &kmsg.MetadataRequest{AllowAutoTopicCreation: create}
	if names != nil {
		request.Topics = []kmsg.MetadataRequestTopic{} // nil asks for all
	}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	var response kmsg.MetadataResponse
	var hasEpochs bool
	err := c.anyBroker(ctx, func(conn *conn) error {
		request.Version, hasEpochs = min(conn.newest[protocol.Metadata], firstWithTopicIDs), conn.hasEpochs()
		return conn.exchange(request, &response, maxResponse)
	})
	if err != nil {
		return nil, err
	}
	brokers := map[int32]string{}
	for _, broker := range response.Brokers {
		brokers[broker.NodeID] = hostPort(broker.Host, broker.Port)
	}
	c.reached.Store(true)
	c.mu.Lock()
	c.brokers = slices.Sorted(maps.Values(brokers))
	c.mu.Unlock()

	topics := map[string]Topic{}
	for _, name := range names {
		topics[name] = Topic{Name: name, Err: Error(int16(kafka.UnknownTopicOrPartition))}
	}
	for _, t := range response.Topics {
		if t.Topic != nil {
			topics[*t.Topic] = describeTopic(t, brokers, hasEpochs)
		}
	}
	return topics, nil
}

func describeTopic(t kmsg.MetadataResponseTopic, brokers map[int32]string, hasEpochs bool) Topic {
	topic := Topic{Name: *t.Topic, Internal: t.IsInternal, Err: Error(t.ErrorCode), Leaders: make([]string, len(t.Partitions))}
	if t.TopicID != [16]byte{} {
		topic.ID = base64.RawURLEncoding.EncodeToString(t.TopicID[:]) // as Kafka's own tools print it
	}
	topic.epochs = map[int32]int32{}
	for _, p := range t.Partitions {
		if hasEpochs {
			topic.epochs[p.Partition] = p.LeaderEpoch
		}
		if p.Partition >= 0 && int(p.Partition) < len(topic.Leaders) {
			topic.Leaders[p.Partition] = brokers[p.Leader]
		}
	}
	if topic.Err == nil && len(topic.Leaders) == 0 {
		topic.Err = Error(int16(kafka.LeaderNotAvailable))
	}
	return topic
}

// NoSuchTopic returns the error for a missing topic, with the nearest name that the cluster has.
func (c *Client) NoSuchTopic(ctx context.Context, name string) error {
	var hint string
	if all, _ := c.Topics(ctx, nil, false); len(all) > 0 && len(all) < 10_000 {
		hint = fault.DidYouMean(name, slices.Sorted(maps.Keys(all)))
	}
	return fault.Final(fmt.Errorf("topic %q does not exist: create it, or correct the name%s", name, hint))
}

// hostPort joins a broker's address.
func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// anyBroker asks the brokers in turn until one answers, those that are already connected first.
func (c *Client) anyBroker(ctx context.Context, request func(*conn) error) error {
	var connected, others []string
	c.mu.Lock()
	for _, broker := range slices.Concat(c.seeds, c.brokers) {
		if len(c.idle[broker]) > 0 {
			connected = append(connected, broker)
		} else if !slices.Contains(others, broker) {
			others = append(others, broker)
		}
	}
	c.mu.Unlock()
	var err error
	for _, broker := range append(connected, others...) {
		err = c.with(ctx, broker, request)
		if !fault.IsTransient(err) {
			break
		}
	}
	return err
}
