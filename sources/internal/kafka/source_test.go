package kafka

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"ingest/internal/testkit"
	"ingest/sources"
)

func TestReadsUpToTheEndAtOpen(t *testing.T) {
	broker := testkit.StartKafka(t)
	topic := broker.Topic("orders", 3)
	broker.Produce(topic, 0, "a", "b")
	broker.Produce(topic, 2, "c")
	s := newStream(t, broker.URL(topic), `"group": "`+topic+`"`)
	source := s.open()
	broker.Produce(topic, 0, "late")
	if err := s.drain(source); err != nil {
		t.Fatal(err)
	}
	s.has("a", "b", "c")
	if lag, unit, err := source.(sources.Lagger).Lag(t.Context(), s.at); lag != 1 || unit != "messages" || err != nil {
		t.Errorf("lag: %d %s, %v", lag, unit, err)
	}
	if got := broker.GroupOffsets(topic, topic); !maps.Equal(got, map[int32]int64{0: 2, 1: 0, 2: 1}) {
		t.Errorf("the group has %v", got)
	}
	s.gives("late")
	s.gives()
	if s.batches != 2 || s.warnings != nil {
		t.Errorf("%d commits, warnings %q", s.batches, s.warnings)
	}
}

func TestKeepsEveryPartOfAMessage(t *testing.T) {
	broker := testkit.StartKafka(t)
	topic := broker.Topic("t", 1, "retention.ms=-1")
	broker.Send(
		&kgo.Record{Topic: topic, Timestamp: noon, Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{0xff}}, {Key: "h"}}},
		&kgo.Record{Topic: topic, Timestamp: noon.Add(-time.Millisecond), Key: []byte{}, Value: []byte{}},
	)
	s := newStream(t, broker.URL(topic), "")
	s.gives("", "")
	want := []sources.Message{
		{Topic: topic, Time: noon, Key: []byte("k"), Headers: []sources.Header{{Key: "h", Value: []byte{0xff}}, {Key: "h"}}},
		{Topic: topic, Offset: 1, Time: noon.Add(-time.Millisecond), Key: []byte{}, Value: []byte{}},
	}
	if !reflect.DeepEqual(s.messages, want) {
		t.Errorf("got %#v", s.messages)
	}
}

func TestAnOpenTransactionHoldsBackWhatFollows(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	topic := broker.Topic("t", 1)
	s := newStream(t, broker.URL(topic), "")
	producer := broker.Transactional()
	producer.Produce(topic, 0, "committed").Commit()
	producer.Produce(topic, 0, "aborted").Abort()
	s.gives("committed")
	producer.Produce(topic, 0, "open")
	broker.Produce(topic, 0, "plain")
	s.gives()
	producer.Commit()
	s.gives("open", "plain")
	if lag, _, err := s.open().(sources.Lagger).Lag(t.Context(), s.at); lag != 0 || err != nil {
		t.Errorf("lag after a closing marker: %d, %v", lag, err)
	}
}

func TestInterleavedTransactionsInAnyBatches(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 6))
		broker := testkit.StartKafka(t)
		topic := broker.Topic("t", 1)
		producers := []*testkit.Producer{broker.Transactional(), broker.Transactional(), broker.Transactional()}
		open := make([][]string, len(producers))
		// A partition that was never written refuses a batch that overtakes the first.
		written := []string{"first"}
		broker.Produce(topic, 0, written...)
		aborted := map[string]bool{}
		end := func(p int) {
			if open[p] != nil && random.IntN(2) == 0 {
				producers[p].Commit()
			} else if open[p] != nil {
				producers[p].Abort()
				for _, value := range open[p] {
					aborted[value] = true
				}
			}
			open[p] = nil
		}
		for step := range 60 {
			// Large enough that a transaction spans several fetches.
			values := numbered(fmt.Sprint(strings.Repeat("x", random.IntN(60_000)), step, "-"), 1+random.IntN(3))
			if p := random.IntN(len(producers)); random.IntN(3) == 0 {
				end(p)
			} else {
				producers[p].Produce(topic, 0, values...)
				open[p], written = append(open[p], values...), append(written, values...)
			}
		}
		for p := range producers {
			end(p)
		}
		s := newStream(t, broker.URL(topic), "")
		want := slices.DeleteFunc(written, func(value string) bool { return aborted[value] })
		s.gives(want...)
		newStream(t, broker.URL(topic), fmt.Sprint(`"max_batch_messages": `, 1+seed)).gives(want...)
	}
}

func TestEveryCodec(t *testing.T) {
	broker := testkit.StartKafka(t)
	topic := broker.Topic("t", 1)
	var want []string
	for i, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		values := numbered(fmt.Sprint(i, strings.Repeat("-", 500)), 300)
		client := broker.Client(kgo.ProducerBatchCompression(codec))
		if err := client.ProduceSync(t.Context(), testkit.Records(topic, 0, values...)...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		want = append(want, values...)
	}
	newStream(t, broker.URL(topic), `"max_batch_bytes": "100kB"`).gives(want...)
}

func TestMessagesLargerThanAFetch(t *testing.T) {
	broker := testkit.StartKafka(t)
	topic := broker.Topic("t", 9, "max.message.bytes=9000000")
	client := broker.Client(kgo.ProducerBatchMaxBytes(8 << 20))
	var want []string
	for p := range int32(9) {
		values := []string{"small", strings.Repeat("x", 3<<19), "after"}
		if err := client.ProduceSync(t.Context(), testkit.Records(topic, p, values...)...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		want = append(want, values...)
	}
	s := newStream(t, broker.URL(topic), "")
	s.gives(want...)
	if s.warnings != nil {
		t.Error(s.warnings)
	}
}

func TestCompactedTopic(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	topic := broker.Topic("t", 1, "cleanup.policy=compact")
	send := func(pairs ...string) {
		var records []*kgo.Record
		for _, pair := range pairs {
			records = append(records, &kgo.Record{Topic: topic, Key: []byte(pair[:1]), Value: []byte(pair)})
		}
		broker.Send(records...)
	}
	behind := newStream(t, broker.URL(topic), "")
	send("a1")
	behind.gives("a1")
	send("a2")
	send("b1", "c1", "a3")
	send("a4")
	send("b2", "a5")
	send("z1")
	broker.Fake.Compact()
	behind.gives("c1", "b2", "a5", "z1")
	newStream(t, broker.URL(topic), `"max_batch_messages": 1`).gives("c1", "b2", "a5", "z1")
}

func TestTopicListsPatternsAndNewPartitions(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	for _, name := range []string{"eu.orders", "euXorders", "us.orders", "users"} {
		broker.Produce(broker.Topic(name, 1), 0, name)
	}
	newStream(t, broker.URL("users", "us.orders"), "").gives("us.orders", "users")
	newStream(t, broker.URL(), `"topics": ["users"], "topic_pattern": "eu.+"`).gives("eu.orders", "euXorders", "users")

	s := newStream(t, broker.URL("*.orders"), `"start": "latest"`)
	s.gives()
	broker.Produce(broker.Topic("jp.orders", 1), 0, "new topic")
	broker.Grow("us.orders", 2)
	broker.Produce("us.orders", 1, "new partition")
	s.gives("new topic", "new partition")

	early := newStream(t, broker.URL("later*"), `"start": "latest"`)
	early.gives()
	broker.Produce(broker.Topic("later1", 1), 0, "first")
	early.gives("first")
}

func TestStart(t *testing.T) {
	broker := testkit.StartKafka(t)
	topic := broker.Topic("t", 2, "retention.ms=-1")
	for i, value := range []string{"a", "b", "c"} {
		broker.Send(&kgo.Record{Topic: topic, Value: []byte(value), Timestamp: noon.Add(time.Duration(i) * time.Hour)})
	}
	broker.Send(&kgo.Record{Topic: topic, Partition: 1, Value: []byte("old"), Timestamp: noon})
	url := broker.URL(topic)
	newStream(t, url, `"start": "2026-03-01T14:00:00+01:00"`).gives("b", "c")
	newStream(t, url, `"start": "2026-03-01 13:30"`).gives("c")
	newStream(t, url, `"start_offsets": {"0": 2}`).gives("c", "old")
	newStream(t, url, `"start": "latest", "start_offsets": {"`+topic+`:1": 0}`).gives("old")
	_ = newStream(t, url, `"start_offsets": {"0": 4}`).fails("no offset 4", "from 0 to 3")
	_ = newStream(t, url, `"start_offsets": {"7": 0}`).fails("start_offsets names a partition")

	latest := newStream(t, url, `"start": "latest"`)
	latest.gives()
	broker.Produce(topic, 1, "between runs")
	latest.gives("between runs")
}

func TestOffsetsLostToRetention(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	topic := broker.Topic("t", 1)
	s := newStream(t, broker.URL(topic), "")
	broker.Produce(topic, 0, "a")
	s.gives("a")
	for _, value := range []string{"b", "c", "d"} {
		broker.Produce(topic, 0, value)
	}
	opened := s.open()
	if err := broker.Fake.DeleteRecords(topic, 0, 3); err != nil {
		t.Fatal(err)
	}
	if err := s.drain(opened); err == nil || !strings.Contains(err.Error(), "offsets 1 to 2 were deleted") {
		t.Fatalf("deleted after Open: %v", err)
	}
	_ = s.fails("partition 0", "offsets 1 to 2", "on_data_loss", "--reread")
	s.set(`"on_data_loss": "continue"`).gives("d")
	if len(s.warnings) != 1 {
		t.Errorf("warnings: %q", s.warnings)
	}
	newStream(t, broker.URL(topic), "").gives("d")
}

func TestRecreatedTopic(t *testing.T) {
	for name, c := range map[string]struct {
		versions *kversion.Versions
		after    []string
	}{
		"by its id, though it is longer":   {kversion.Stable(), []string{"x", "y", "z"}},
		"by its last message, without ids": {kversion.V2_1_0(), []string{"x", "y", "z"}},
		"by its end, on an old broker":     {kversion.V2_1_0(), []string{"x"}},
	} {
		t.Run(name, func(t *testing.T) {
			broker := testkit.StartFakeKafka(t, kfake.MaxVersions(c.versions))
			topic := broker.Topic("t", 1)
			s := newStream(t, broker.URL(topic), "")
			broker.Produce(topic, 0, "a", "b")
			s.gives("a", "b")
			broker.Recreate(topic, 1)
			broker.Produce(topic, 0, c.after...)
			_ = s.fails("recreated", "on_data_loss")
			s.set(`"on_data_loss": "continue"`).gives(c.after...)
			s.set(`"on_data_loss": "fail"`).gives()
		})
	}
}

func TestABrokerWithoutIDsGoesOnWithTheSameTopic(t *testing.T) {
	broker := testkit.StartFakeKafka(t, kfake.MaxVersions(kversion.V2_1_0()))
	s := newStream(t, broker.URL(broker.Topic("t", 2)), `"max_batch_messages": 2`)
	for range 3 {
		broker.Produce("t", 0, "a", "b", "c")
		broker.Produce("t", 1, "d")
		s.gives("a", "b", "c", "d")
	}
}

func TestTopicRecreatedDuringARead(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	topic := broker.Topic("t", 1)
	broker.Produce(topic, 0, "a")
	s := newStream(t, broker.URL(topic), "")
	source := s.open()
	broker.Recreate(topic, 1)
	broker.Produce(topic, 0, "x", "y")
	if err := s.drain(source); err == nil || !strings.Contains(err.Error(), "recreated") || s.at.Cursor != nil {
		t.Fatalf("got %v at %s", err, s.at.Cursor)
	}
}

func TestRidesOutARestartAndNewLeaders(t *testing.T) {
	broker := testkit.StartDurableKafka(t)
	topic := broker.Topic("t", 2)
	values := numbered(strings.Repeat("x", 20_000), 700)
	broker.Produce(topic, 0, values...)
	broker.Produce(topic, 1, values...)
	s := newStream(t, broker.URL(topic), "")
	source := s.open()
	broker.Fake.ShufflePartitionLeaders()
	resumed := make(chan struct{})
	s.onMessage = func(sources.Message) {
		s.onMessage = nil
		broker.Stop()
		time.AfterFunc(300*time.Millisecond, func() { broker.Resume(); close(resumed) })
	}
	err := s.drain(source)
	<-resumed
	if err != nil {
		t.Fatal(err)
	}
	s.has(slices.Concat(values, values)...)
}

func TestWaitsForMessages(t *testing.T) {
	broker := testkit.StartKafka(t)
	topic := broker.Topic("t", 3)
	s := newStream(t, broker.URL(topic), "")
	s.config.Wait = time.Minute
	source := s.open()
	for _, value := range []string{"a", "b"} {
		produced := make(chan struct{})
		time.AfterFunc(100*time.Millisecond, func() { broker.Produce(topic, 1, value); close(produced) })
		s.messages = nil
		err := s.drain(source)
		<-produced
		if err != nil {
			t.Fatal(err)
		}
		s.has(value)
	}
	s.config.Wait = 50 * time.Millisecond
	if advance, err := s.open().Read(t.Context(), s.at, s); err != nil || advance.Cursor != nil {
		t.Errorf("with nothing new: %+v, %v", advance, err)
	}
}

func TestCheck(t *testing.T) {
	for _, c := range [][3]string{
		{"kafka://host:9092", "", "names no topic"},
		{"kafka:///t", "", "host and port"},
		{"kafka://u:hunter2@host:x/t", "", "host and port"},
		{"kafka://host/t?password=hunter2", "", "put them in options"},
		{"kafka://host/t[0-9]", "", "topic_pattern"},
		{"kafka://host", `"topic_pattern": "("`, "topic_pattern"},
		{"kafka://host/t", `"start": "yesterday"`, "options.start"},
		{"kafka://host/t", `"start_offsets": {"0": -1}`, "start_offsets"},
		{"kafka://host/t", `"sasl_mechanism": "scram-sha-265"`, "scram-sha-256"},
	} {
		config := newStream(t, c[0], c[1]).config
		err := config.Options.(*options).Check(config)
		if err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s {%s}: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
}
