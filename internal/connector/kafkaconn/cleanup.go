package kafkaconn

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"

	"ingest/internal/fault"
)

// Cleanup is how a topic sheds records.
type Cleanup struct {
	// Known is false if the cluster would not say.
	Known bool
	// Compacts and Deletes are the parts of cleanup.policy.
	Compacts, Deletes bool
	// TombstoneRetention is delete.retention.ms, or Kafka's default.
	TombstoneRetention time.Duration
	// Tiered is set if old records are in object storage, from which a fetch can come back empty.
	Tiered bool
}

// OnlyCompacts reports whether the topic drops nothing but tombstones, and records that a later one replaced.
func (c Cleanup) OnlyCompacts() bool { return c.Compacts && !c.Deletes }

const (
	defaultTombstoneRetention = 24 * time.Hour
	// forever keeps a retention of 2^63-1 ms from overflowing.
	forever = 100 * 365 * 24 * time.Hour
)

const policySetting, retentionSetting = "cleanup.policy", "delete.retention.ms"

var tieredSettings = []string{"remote.storage.enable", "confluent.tier.enable", "redpanda.remote.read"}

var cleanupTries = fault.Backoff{Tries: 3, First: 20 * time.Millisecond, Longest: time.Second}

// Cleanup asks for a topic's settings, which takes the DescribeConfigs right.
func (c *Client) Cleanup(ctx context.Context, topic string) Cleanup {
	names := append([]string{policySetting, retentionSetting}, tieredSettings...)
	request := &describeconfigs.Request{Resources: []describeconfigs.RequestResource{
		{ResourceType: int8(kafka.ResourceTypeTopic), ResourceName: topic, ConfigNames: names},
	}}
	settings := map[string]string{}
	ask := func(conn *conn) error {
		if _, offered := conn.newest[protocol.DescribeConfigs]; !offered {
			return nil
		}
		message, err := conn.RoundTrip(request)
		if err != nil {
			return err
		}
		for _, resource := range message.(*describeconfigs.Response).Resources {
			for _, entry := range resource.ConfigEntries {
				settings[entry.ConfigName] = entry.ConfigValue
			}
		}
		return nil
	}
	_ = cleanupTries.Do(ctx, func() error { return c.anyBroker(ctx, ask) }) // a failure leaves the settings unknown

	policy := settings[policySetting]
	cleanup := Cleanup{
		Known: policy != "", Compacts: strings.Contains(policy, "compact"), Deletes: strings.Contains(policy, "delete"),
		TombstoneRetention: defaultTombstoneRetention,
	}
	switch millis, err := strconv.ParseInt(settings[retentionSetting], 10, 64); {
	case err != nil:
	case millis < 0 || millis > forever.Milliseconds():
		cleanup.TombstoneRetention = forever
	default:
		cleanup.TombstoneRetention = time.Duration(millis) * time.Millisecond
	}
	for _, name := range tieredSettings {
		cleanup.Tiered = cleanup.Tiered || settings[name] == "true"
	}
	return cleanup
}
