package kafka

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/internal/testkit"
	"ingest/sinks"
	"ingest/sinks/internal/conformance"
)

func fixture(t *testing.T, broker *testkit.Broker, topic string) conformance.Fixture {
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	closed.Close()
	impatient := defaults()
	impatient.Timeout = 100 * time.Millisecond
	return conformance.Fixture{
		Connector: Connector(), Config: sinks.Config{URL: broker.URL(topic), Options: defaults()}, AtLeastOnce: true,
		Unusable: sinks.Config{URL: "kafka://ann:s3cret@" + closed.Addr().String() + "/t", Options: impatient},
		Read: func() (records []conformance.Record) {
			for _, message := range broker.Consume(topic) {
				record := conformance.Record{Deleted: true, Values: map[string]string{"id": string(message.Key)}}
				if message.Value != nil {
					record = conformance.FromJSON(t, message.Value)
				}
				record.ID = string(message.Headers[0].Value)
				records = append(records, record)
			}
			return records
		},
	}
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Fixture {
		broker := testkit.StartKafka(t)
		return fixture(t, broker, broker.Topic("t", 1))
	})
}

func TestPartitionsAsJavaDoesAndWaitsForAllReplicas(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	var acks atomic.Int32
	broker.Fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		acks.Store(int32(request.(*kmsg.ProduceRequest).Acks))
		return nil, nil, false
	})
	trial := conformance.NewTrial(t, fixture(t, broker, broker.Topic("t", 7)))
	trial.Deliver(trial.Changes("SELECT repeat('k', range % 5) || range AS id, FALSE FROM range(200)", "id"))
	java, messages := kgo.StickyKeyPartitioner(nil).ForTopic("t"), broker.Consume("t")
	for _, message := range messages {
		if want := java.Partition(message, 7); int(message.Partition) != want {
			t.Errorf("key %s is in partition %d, want %d", message.Key, message.Partition, want)
		}
	}
	if acks.Load() != allReplicas || len(messages) != 200 {
		t.Errorf("acks %d, %d messages", acks.Load(), len(messages))
	}
}

func TestMessageLayout(t *testing.T) {
	broker := testkit.StartKafka(t)
	const query = `SELECT 1 AS id, 'eu' AS region, '\xFF'::BLOB AS body, NULL::INT AS none,
		TIMESTAMPTZ '2100-01-01' AS at, range = 1 FROM range(2)`
	for i, c := range []struct {
		options options
		format  string
		keys    []string
		want    string
	}{
		{options{Value: "body", Headers: []string{"region", "none"}}, "", []string{"id"}, `"1" "\xff" [{"region" "eu"} {"none" ""}]`},
		{options{Value: "region", Compression: "zstd"}, "text", []string{"region", "id"}, `"{\"region\":\"eu\",\"id\":1}" "eu" []`},
		{
			options{KeyFormat: "json", Timestamp: "at", Compression: "snappy"}, "csv", []string{"id"},
			`"{\"id\":1}" "1,eu,/w==,,2100-01-01T00:00:00Z" []`,
		},
	} {
		topic := broker.Topic("t"+strconv.Itoa(i), 1)
		trial := conformance.NewTrial(t, fixture(t, broker, topic))
		c.options.Options = defaults().Options
		if c.options.Compression == "" {
			c.options.Compression = "none"
		}
		trial.Config.Options, trial.Config.Format = &c.options, c.format
		trial.Deliver(trial.Changes(query, c.keys...))
		messages := broker.Consume(topic)
		first, tombstone := messages[0], messages[1]
		if got := fmt.Sprintf("%q %q %q", first.Key, first.Value, first.Headers[1:]); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
		hasOwnTime := first.Timestamp.UTC().Year() == 2100
		if tombstone.Value != nil || string(tombstone.Key) != string(first.Key) || hasOwnTime != (c.options.Timestamp != "") {
			t.Errorf("time %s, tombstone %+v", first.Timestamp, tombstone)
		}
	}
}

func TestRefusals(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	trial := conformance.NewTrial(t, fixture(t, broker, broker.Topic("orders", 1, "max.message.bytes=5000")))
	trial.Deliver(trial.Batch("SELECT range AS id, repeat('x', 1000) AS v FROM range(3, 12)"))
	trial.Refuses(trial.Batch("SELECT 1 AS id, repeat('x', 9000) AS v"), "max.message.bytes")
	trial.Refuses(trial.Changes("SELECT 1 AS id, FALSE"), "options.keys")
	trial.Refuses(trial.Changes("SELECT NULL::INT AS id, TRUE", "id"), "key_format")
	trial.Has("id", "3", "4", "5", "6", "7", "8", "9", "10", "11")
	trial.Config.Options.(*options).Headers = []string{"idd"}
	trial.Refuses(trial.Batch("SELECT 1 AS id"), `did you mean "id"`)
	trial.Config.URL, trial.Config.Options = broker.URL("ordres"), defaults()
	trial.Refuses(trial.Batch("SELECT 1 AS id"), `did you mean "orders"`)
}

func TestKeepsOrderThroughFailures(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	trial := conformance.NewTrial(t, fixture(t, broker, broker.Topic("t", 3)))
	broker.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{1}, Err: kerr.NotEnoughReplicas, Count: 3})
	trial.Deliver(trial.Changes("SELECT range % 10 AS id, range AS n, repeat('x', 2000) AS v, FALSE FROM range(5000)", "id"))
	next := map[string]int{}
	for _, record := range trial.Read() {
		id, _ := strconv.Atoi(record.Values["id"])
		if want := strconv.Itoa(next[record.Values["id"]]*10 + id); record.Values["n"] != want {
			t.Fatalf("key %d: got %s, want %s", id, record.Values["n"], want)
		}
		next[record.Values["id"]]++
	}
	if len(next) != 10 || next["0"] != 500 {
		t.Errorf("messages by key: %v", next)
	}
}

// limitRequests makes a broker refuse produce requests above a size, and returns how many it has refused.
func limitRequests(broker *testkit.Broker, size int, hangsUp bool) *atomic.Int64 {
	refused := new(atomic.Int64)
	broker.Fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		broker.Fake.KeepControl()
		if len(new(kmsg.RequestFormatter).AppendRequest(nil, request, 0)) <= size {
			return nil, nil, false
		}
		refused.Add(1)
		if hangsUp {
			return nil, io.EOF, true
		}
		answer := kmsg.ProduceResponseTopic{Topic: "t"}
		for _, sent := range request.(*kmsg.ProduceRequest).Topics[0].Partitions {
			tooLarge := kmsg.ProduceResponseTopicPartition{Partition: sent.Partition, ErrorCode: kerr.MessageTooLarge.Code}
			answer.Partitions = append(answer.Partitions, tooLarge)
		}
		return &kmsg.ProduceResponse{Version: request.GetVersion(), Topics: []kmsg.ProduceResponseTopic{answer}}, nil, true
	})
	return refused
}

func TestRequestsAreNoLargerThanTheBrokerTakes(t *testing.T) {
	for name, c := range map[string]struct {
		size    int
		hangsUp bool
	}{"Event Hubs": {eventHubsBytes, true}, "less, by hanging up": {100_000, true}, "less, by an error": {100_000, false}} {
		t.Run(name, func(t *testing.T) {
			broker := testkit.StartFakeKafka(t, kfake.NumBrokers(1))
			trial := conformance.NewTrial(t, fixture(t, broker, broker.Topic("t", 32)))
			refused := limitRequests(broker, c.size, c.hangsUp)
			trial.Deliver(trial.Changes("SELECT range AS id, repeat('x', 30000) AS v, FALSE FROM range(100)", "id"))
			if got := len(broker.Consume("t")); got != 100 || (refused.Load() == 0) != (c.size == eventHubsBytes) {
				t.Errorf("%d messages, %d requests refused", got, refused.Load())
			}
			trial.Config.Options.(*options).Timeout = 300 * time.Millisecond
			trial.Refuses(trial.Batch("SELECT 1 AS id, repeat('x', 1100000) AS v"), "send less of the row")
		})
	}
}
