package testkit

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Broker is a cluster that lasts until the test ends.
type Broker struct {
	// Address is host:port.
	Address string
	// Fake is nil for a real broker.
	Fake *kfake.Cluster
	// Login is added to the options of the test's own clients.
	Login []kgo.Opt

	t       testing.TB
	options []kfake.Opt
	suffix  string
	client  *kgo.Client
}

// StartKafka returns the real broker if there is one, and else a fake.
func StartKafka(t testing.TB) *Broker {
	t.Helper()
	if address := os.Getenv("INGEST_TEST_KAFKA"); address != "" {
		return &Broker{Address: address, t: t, suffix: "-" + strings.ToLower(rand.Text()[:8])}
	}
	return StartFakeKafka(t)
}

// StartFakeKafka is for tests that configure the broker or interfere with it.
func StartFakeKafka(t testing.TB, options ...kfake.Opt) *Broker {
	t.Helper()
	b := &Broker{t: t, options: append([]kfake.Opt{kfake.NumBrokers(3)}, options...)}
	b.Resume()
	t.Cleanup(b.Stop)
	return b
}

// StartDurableKafka returns a fake that keeps its data and ports across Stop and Resume.
func StartDurableKafka(t testing.TB) *Broker {
	t.Helper()
	b := StartFakeKafka(t, kfake.DataDir(t.TempDir()))
	var ports []int
	for _, address := range b.Fake.ListenAddrs() {
		_, text, _ := net.SplitHostPort(address)
		port, _ := strconv.Atoi(text)
		ports = append(ports, port)
	}
	b.options = append(b.options, kfake.Ports(ports...))
	return b
}

// Stop closes a fake's ports and connections.
func (b *Broker) Stop() { b.Fake.Close() }

// Resume starts a stopped fake.
func (b *Broker) Resume() {
	b.t.Helper()
	fake, err := kfake.NewCluster(b.options...)
	b.check(err)
	b.Fake, b.Address = fake, fake.ListenAddrs()[0]
}

func (b *Broker) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// URL is a row's source or target for some topics.
func (b *Broker) URL(topics ...string) string {
	return "kafka://" + b.Address + "/" + strings.Join(topics, ",")
}

// Client returns a new client, which writes each record to the partition that it names.
func (b *Broker) Client(options ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	all := append([]kgo.Opt{
		kgo.SeedBrokers(b.Address), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(10 * time.Millisecond),
	}, b.Login...)
	client, err := kgo.NewClient(append(all, options...)...)
	b.check(err)
	b.t.Cleanup(client.Close)
	return client
}

func (b *Broker) shared() *kgo.Client {
	if b.client == nil {
		b.client = b.Client()
	}
	return b.client
}

// Topic creates a topic, with settings written name=value, and returns its name, which on a real broker has a suffix.
func (b *Broker) Topic(name string, partitions int32, settings ...string) string {
	b.t.Helper()
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = strings.TrimSuffix(name, b.suffix)+b.suffix, partitions, 1
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(b.t.Context(), b.shared())
	b.check(err)
	b.check(kerr.ErrorForCode(response.Topics[0].ErrorCode))
	return topic.Topic
}

// Grow gives a topic more partitions.
func (b *Broker) Grow(topic string, partitions int32) {
	b.t.Helper()
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: partitions}}
	response, err := request.RequestWith(b.t.Context(), b.shared())
	b.check(err)
	b.check(kerr.ErrorForCode(response.Topics[0].ErrorCode))
	b.client = nil
}

// Recreate deletes a fake's topic and makes it again.
func (b *Broker) Recreate(topic string, partitions int32) {
	b.t.Helper()
	b.check(b.Fake.DeleteTopic(topic))
	b.client = nil
	b.Topic(topic, partitions)
}

// Records makes one record of each value.
func Records(topic string, partition int32, values ...string) []*kgo.Record {
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}
	}
	return records
}

// Produce writes values to a partition.
func (b *Broker) Produce(topic string, partition int32, values ...string) {
	b.t.Helper()
	b.Send(Records(topic, partition, values...)...)
}

// Send writes records.
func (b *Broker) Send(records ...*kgo.Record) {
	b.t.Helper()
	b.check(b.shared().ProduceSync(b.t.Context(), records...).FirstErr())
}

// Producer writes in transactions.
type Producer struct {
	broker *Broker
	client *kgo.Client
	open   bool
}

// Transactional returns a producer with an id of its own.
func (b *Broker) Transactional() *Producer {
	return &Producer{broker: b, client: b.Client(kgo.TransactionalID(rand.Text()))}
}

// Produce writes values in the open transaction, or in a new one.
func (p *Producer) Produce(topic string, partition int32, values ...string) *Producer {
	p.broker.t.Helper()
	if !p.open {
		p.broker.check(p.client.BeginTransaction())
		p.open = true
	}
	p.broker.check(p.client.ProduceSync(p.broker.t.Context(), Records(topic, partition, values...)...).FirstErr())
	return p
}

// Commit ends the transaction.
func (p *Producer) Commit() { p.end(kgo.TryCommit) }

// Abort ends the transaction.
func (p *Producer) Abort() { p.end(kgo.TryAbort) }

func (p *Producer) end(how kgo.TransactionEndTry) {
	p.broker.t.Helper()
	p.broker.check(p.client.EndTransaction(p.broker.t.Context(), how))
	p.open = false
}

// Consume returns every record of a topic that no transaction wrote to, in order within each partition.
func (b *Broker) Consume(topic string) []*kgo.Record {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), time.Minute)
	defer cancel()
	client := b.Client(kgo.ConsumeTopics(topic), kgo.FetchMaxWait(50*time.Millisecond))
	defer client.Close()
	var records []*kgo.Record
	for total := b.count(topic); int64(len(records)) < total; {
		fetches := client.PollFetches(ctx)
		b.check(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func (b *Broker) count(topic string) (total int64) {
	b.t.Helper()
	metadata := kmsg.NewPtrMetadataRequest()
	metadata.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	described, err := metadata.RequestWith(b.t.Context(), b.shared())
	b.check(err)
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic}}
	for _, p := range described.Topics[0].Partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions,
			kmsg.ListOffsetsRequestTopicPartition{Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: -1})
	}
	response, err := request.RequestWith(b.t.Context(), b.shared())
	b.check(err)
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			total += p.Offset
		}
	}
	return total
}

// GroupOffsets returns what a consumer group has committed, by partition.
func (b *Broker) GroupOffsets(group, topic string) map[int32]int64 {
	b.t.Helper()
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = group
	response, err := request.RequestWith(b.t.Context(), b.shared())
	b.check(err)
	offsets := map[int32]int64{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if t.Topic == topic {
				offsets[p.Partition] = p.Offset
			}
		}
	}
	return offsets
}

// OnFetch calls do when a fake gets its nth fetch from now. It must not wait for the broker.
func (b *Broker) OnFetch(n int, do func()) {
	b.Fake.ControlKey(int16(kmsg.Fetch), func(kmsg.Request) (kmsg.Response, error, bool) {
		n--
		if n == 0 {
			do()
		}
		return nil, nil, false
	})
}
