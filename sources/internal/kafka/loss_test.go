package kafka

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"ingest/internal/fault"
	"ingest/internal/testkit"
)

// rewritable returns a broker with leader epochs but no topic ids, on which a new topic passes for the old one's log.
func rewritable(t *testing.T) *testkit.Broker {
	broker := testkit.StartFakeKafka(t, kfake.MaxVersions(kversion.V2_7_0()))
	broker.Topic("t", 1)
	return broker
}

// rewrite replaces the log by a history, in which each letter is a message and each bar a new leader.
func rewrite(t *testing.T, broker *testkit.Broker, history string) {
	t.Helper()
	broker.Recreate("t", 1)
	for _, letter := range strings.Split(history, "") {
		if letter != "|" {
			broker.Send(&kgo.Record{Topic: "t", Value: []byte(letter), Timestamp: noon})
		} else if err := broker.Fake.MoveTopicPartition("t", 0, broker.Fake.LeaderFor("t", 0)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestATruncatedLogIsNoticed(t *testing.T) {
	for _, c := range []struct{ read, now, cause, rest string }{
		{"abcd", "ab|xyz", "from offset 2 on", "xyz"},
		{"abcd", "ab|xy", "from offset 2 on", "xy"},
		{"abcd", "ab|x", "from offset 2 on", "x"},
		{"a|bc", "a|b|x|yz", "from offset 2 on", "xyz"},
		{"ab|xy", "abcd||e", "leader epoch 1", "e"},
		{"a||b", "xyz", "leader epoch 2", "z"},
	} {
		t.Run(c.read+" to "+c.now, func(t *testing.T) {
			t.Parallel()
			broker := rewritable(t)
			rewrite(t, broker, c.read)
			s := newStream(t, broker.URL("t"), `"max_batch_messages": 3`)
			s.gives(strings.Split(strings.ReplaceAll(c.read, "|", ""), "")...)
			rewrite(t, broker, c.now)
			s.refused("partition 0 was cut back", c.cause, "on_data_loss")
			s.set(`"on_data_loss": "continue"`).gives(strings.Split(c.rest, "")...)
			s.set(`"on_data_loss": "fail"`).gives()
		})
	}
}

func TestANewLeaderThatHasWhatWasReadIsFollowed(t *testing.T) {
	broker := rewritable(t)
	rewrite(t, broker, "a|b")
	s := newStream(t, broker.URL("t"), "")
	s.gives("a", "b")
	rewrite(t, broker, "a|b||")
	s.gives()
	rewrite(t, broker, "a|b||c|d")
	s.gives("c", "d")
	if s.batches != 2 {
		t.Errorf("%d commits", s.batches)
	}
}

func TestTruncationUnderAPositionThatReadNothing(t *testing.T) {
	broker := rewritable(t)
	rewrite(t, broker, "abc")
	latest, released := newStream(t, broker.URL("t"), `"start": "latest"`), newStream(t, broker.URL("t"), "")
	released.at.Cursor = []byte(`{"version":1,"topics":{"t":{"next":[3]}}}`)
	latest.gives()
	released.gives()
	rewrite(t, broker, "a|xyz")
	latest.refused("from offset 1 on")
	released.refused("from offset 1 on")
}

func TestTruncationAfterTheSurvey(t *testing.T) {
	broker := rewritable(t)
	rewrite(t, broker, "ab")
	s := newStream(t, broker.URL("t"), "")
	s.gives("a", "b")
	broker.Produce("t", 0, "c", "d")
	source := s.open()
	rewrite(t, broker, "a|xyz")
	if err := s.drain(source); !fault.IsTransient(err) || !strings.Contains(err.Error(), "cut back while") {
		t.Fatalf("got %v", err)
	}
	if err := s.drain(source); err == nil || !strings.Contains(err.Error(), "from offset 1 on") {
		t.Fatalf("on the next try: %v", err)
	}
	s.has("a", "b")
}

func TestTruncationOfOnlyUnreadMessagesAfterTheSurvey(t *testing.T) {
	broker := rewritable(t)
	rewrite(t, broker, "ab")
	s := newStream(t, broker.URL("t"), "")
	s.gives("a", "b")
	broker.Produce("t", 0, "c", "d")
	source := s.open()
	rewrite(t, broker, "ab|x")
	if err := s.drain(source); !fault.IsTransient(err) || !strings.Contains(err.Error(), "cut back while") {
		t.Fatalf("got %v", err)
	}
	if err := s.drain(source); err != nil {
		t.Fatal(err)
	}
	s.has("a", "b", "x")
}

func TestTheReleasesCursorGoesOn(t *testing.T) {
	broker := testkit.StartFakeKafka(t)
	broker.Produce(broker.Topic("t", 2), 0, "a", "b")
	s := newStream(t, broker.URL("t"), "")
	s.config.Keys, s.at.Cursor = []string{"id"}, []byte(`{"version":1,"topics":{"t":{"next":[1,0]},"gone":{"id":"x","next":[7]}}}`)
	s.gives("b")
	s.gives()
	if s.batches != 1 {
		t.Errorf("%d commits", s.batches)
	}
}

// compacted is a topic that keeps tombstones for a day, and a stream with keys that has read a1 and b1 from it.
type compacted struct {
	*stream
	broker *testkit.Broker
}

const day = 24 * time.Hour

func newCompacted(t *testing.T) compacted {
	broker := testkit.StartFakeKafka(t)
	c := compacted{newStream(t, broker.URL(broker.Topic("t", 1, "cleanup.policy=compact")), ""), broker}
	c.config.Keys = []string{"id"}
	c.send(9*day, "a1", "b1")
	c.gives("a1", "b1")
	return c
}

// send writes messages of some age. The key is the first letter, and a key alone is a tombstone.
func (c compacted) send(age time.Duration, messages ...string) {
	for _, message := range messages {
		record := &kgo.Record{Topic: "t", Key: []byte(message[:1]), Timestamp: time.Now().Add(-age)}
		if len(message) > 1 {
			record.Value = []byte(message)
		}
		c.broker.Send(record)
	}
}

// pause makes the last commit older.
func (c compacted) pause(length time.Duration) {
	stored, err := parseCursor(c.at)
	if err != nil {
		c.t.Fatal(err)
	}
	stored.Topics["t"].Since[0] -= length.Milliseconds()
	c.at.Cursor, _ = json.Marshal(stored)
}

func TestDroppedTombstonesStopTheStream(t *testing.T) {
	for name, c := range map[string]struct{ messages, rest []string }{
		"at the start of the log": {[]string{"a", "b", "c1"}, []string{"c1"}},
		"first of the unread":     {[]string{"b", "c1"}, []string{"c1"}},
		"among the unread":        {[]string{"c1", "b", "d1"}, []string{"c1", "d1"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newCompacted(t)
			s.pause(3 * day)
			s.send(2*day, c.messages...)
			s.broker.Fake.Compact()
			s.refused("may have dropped tombstones", "24h", "--reread")
			fresh := newStream(t, s.config.URL, `"max_batch_messages": 1`)
			fresh.config.Keys = s.config.Keys
			if err := fresh.sync(); err != nil {
				t.Errorf("reading it again: %v", err)
			}
			s.broker.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
			_ = s.fails("on_data_loss")
			s.set(`"on_data_loss": "continue"`).gives(c.rest...)
			s.set(`"on_data_loss": "fail"`).gives()
		})
	}
}

func TestCompactionThatCannotHaveDroppedATombstone(t *testing.T) {
	for name, prepare := range map[string]func(compacted){
		"a short pause":          func(c compacted) { c.pause(day / 2) },
		"a quiet topic":          func(c compacted) { c.pause(day / 2); c.gives(); c.pause(day / 2); c.gives(); c.pause(day / 2) },
		"after a recent message": func(c compacted) { c.pause(3 * day); c.send(time.Hour, "z1") },
		"a stream without a key": func(c compacted) { c.config.Keys = nil; c.send(9*day, "y1"); c.gives("y1"); c.pause(3 * day) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newCompacted(t)
			prepare(s)
			s.send(0, "b2", "b3", "c1")
			s.broker.Fake.Compact()
			if err := s.sync(); err != nil || s.warnings != nil || string(s.messages[len(s.messages)-2].Value) != "b3" {
				t.Errorf("error %v, warnings %q", err, s.warnings)
			}
		})
	}
}

func TestALongPauseWithoutCompactionLosesNothing(t *testing.T) {
	s := newCompacted(t)
	s.pause(3 * day)
	s.send(2*day, "b", "c1")
	s.gives("", "c1")
}

// answerEmpty makes the broker give no records while slow says so, as when tiered storage takes longer than a fetch may wait.
func answerEmpty(broker *testkit.Broker, end int64, slow func(*kmsg.FetchRequest) bool) {
	broker.Fake.ControlKey(int16(kmsg.Fetch), func(r kmsg.Request) (kmsg.Response, error, bool) {
		broker.Fake.KeepControl()
		request := r.(*kmsg.FetchRequest)
		response := request.ResponseKind().(*kmsg.FetchResponse)
		empty := []kmsg.FetchResponseTopicPartition{{HighWatermark: end, LastStableOffset: end}}
		response.Topics = []kmsg.FetchResponseTopic{{Topic: "t", Partitions: empty}}
		return response, nil, slow(request)
	})
}

func TestSlowFetchesLoadOrFail(t *testing.T) {
	for _, policy := range []string{"delete", "compact"} {
		broker := testkit.StartFakeKafka(t)
		broker.Topic("t", 1, "cleanup.policy="+policy)
		broker.Send(&kgo.Record{Topic: "t", Key: []byte("k"), Value: []byte("a")})
		answerEmpty(broker, 1, func(request *kmsg.FetchRequest) bool { return request.MaxWaitMillis < 8000 })
		newStream(t, broker.URL("t"), "").gives("a")
		_ = newStream(t, broker.URL("t"), `"timeout": "300ms"`).fails("no records for offsets 0 to 0", "tiered", "options.timeout")
	}
}

func TestATailThatWasCompactedAway(t *testing.T) {
	s := newCompacted(t)
	s.send(2*day, "b")
	var removed atomic.Bool
	removed.Store(true)
	answerEmpty(s.broker, 3, func(*kmsg.FetchRequest) bool { return removed.Load() })
	s.gives()
	if !strings.Contains(fmt.Sprint(s.warnings), "compaction left no record from offset 2") {
		t.Errorf("warnings: %q", s.warnings)
	}
	s.pause(3 * day)
	_ = s.set(`"timeout": "300ms"`).fails("no records") // a search by time finds the tombstone
	s.pause(-day - day/2)
	s.refused("may have dropped tombstones")
	removed.Store(false)
	s.gives("")
}
