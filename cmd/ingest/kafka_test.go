package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit"
)

func jsonIDs(from, to int) (values []string) {
	for id := from; id < to; id++ {
		values = append(values, fmt.Sprintf(`{"id":%d}`, id))
	}
	return values
}

func TestKafkaTransactionsPoisonAndDrift(t *testing.T) {
	t.Parallel()
	broker := testkit.StartKafka(t)
	topic := broker.Topic("orders", 2)
	r := newRig(t, "streams: [{name: orders, source: '"+broker.URL(topic)+"', options: {group: "+topic+"}}]")
	r.run(0, "sync")

	producer := broker.Transactional()
	producer.Produce(topic, 0, `{"id":1}`).Produce(topic, 1, `{"id":2}`).Commit()
	producer.Produce(topic, 0, `{"id":666}`).Produce(topic, 1, `not even JSON`).Abort()
	broker.Produce(topic, 1, `{"id":3,`, "\xff\xfe")
	broker.Send(&kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte(`{"id":4}`), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("t1")}}})
	r.run(0, "sync")
	r.want("SELECT id, _topic, _partition, _offset, _key, _timestamp IS NOT NULL, _headers::VARCHAR LIKE '%trace%t1%' FROM bronze.orders WHERE id = 4",
		"4,"+topic+",0,4,k,true,true")
	r.want("SELECT _failed_rules[1], _topic, _partition, _offset, _raw IS NOT NULL FROM quarantine.orders",
		"malformed,"+topic+",1,4,true", "malformed,"+topic+",1,5,true")
	r.want("SELECT _raw FROM quarantine.orders WHERE _offset = 4", `"{""id"":3,"`)

	producer.Produce(topic, 0, `{"id":"five","note":"new"}`).Commit()
	if stdout, _ := r.run(0, "status"); !strings.Contains(stdout, "2 messages") {
		t.Errorf("no lag in:\n%s", stdout)
	}
	r.run(0, "sync")
	r.run(0, "sync")
	r.want("SELECT id, note FROM silver.orders", "1,", "2,", "4,", ",new")
	r.want("SELECT _rescued_data->>'id' FROM bronze.orders WHERE id IS NULL", "five")
	if offsets := broker.GroupOffsets(topic, topic); offsets[0] != 7 || offsets[1] != 6 {
		t.Errorf("the group has %v", offsets)
	}
}

func TestKafkaStartAtLatestAndLostOffsets(t *testing.T) {
	t.Parallel()
	broker := testkit.StartFakeKafka(t)
	broker.Produce(broker.Topic("t", 1), 0, `{"id":0}`)
	row := "streams: [{name: t, source: '" + broker.URL("t") + "', options: {start: latest%s}}]"
	r := newRig(t, fmt.Sprintf(row, ""))
	r.run(0, "sync")
	broker.Produce("t", 0, `{"id":1}`)
	r.run(0, "sync")
	broker.Produce("t", 0, `{"id":2}`)
	broker.Produce("t", 0, `{"id":3}`)
	r.must(broker.Fake.DeleteRecords("t", 0, 3))
	r.syncFails("offsets 2 to 2", "on_data_loss")
	r.write("metadata.yaml", fmt.Sprintf(row, ", on_data_loss: continue"))
	if _, stderr := r.run(0, "sync"); !strings.Contains(stderr, "warning:") {
		t.Errorf("no warning in:\n%s", stderr)
	}
	r.want("SELECT id FROM silver.t", "1", "3")
}

func TestKafkaRowUnderANewName(t *testing.T) {
	t.Parallel()
	broker := testkit.StartFakeKafka(t)
	broker.Produce(broker.Topic("t", 1), 0, `{"id":1}`)
	row := "streams: [{name: %s, source: '" + broker.URL("t") + "', target: t, options: {start: %s}}]"
	r := newRig(t, fmt.Sprintf(row, "first", "earliest"))
	r.run(0, "sync")
	r.write("metadata.yaml", fmt.Sprintf(row, "again", "earliest"))
	r.syncFails("already holds the rows that first took")

	// One that starts where the first ended repeats nothing, even if a value recurs.
	r.write("metadata.yaml", fmt.Sprintf(row, "onward", "latest"))
	r.run(0, "sync")
	broker.Produce("t", 0, `{"id":1}`)
	r.run(0, "sync")
	r.want("SELECT id FROM silver.t", "1", "1")
}

func TestKafkaWrongPassword(t *testing.T) {
	t.Parallel()
	broker := testkit.StartFakeKafka(t, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "ann", "right"))
	r := newRig(t, "streams: [{name: t, source: '"+broker.URL("t")+"', options: {sasl_mechanism: scram-sha-512, username: ann, password: '${file:word}'}}]")
	r.write("word", "s3cret")
	if stderr := r.syncFails("wrong user name or password"); strings.Contains(stderr, "s3cret") {
		t.Errorf("the password is in:\n%s", stderr)
	}
}

func TestKafkaFormatsAndTombstones(t *testing.T) {
	t.Parallel()
	var registryIsUp atomic.Bool
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !registryIsUp.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, `{"schema": %q}`, `{"type":"record","name":"R","fields":[{"name":"id","type":"long"},
			{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}}]}`)
	}))
	defer registry.Close()
	broker := testkit.StartFakeKafka(t, kfake.SeedTopics(1, "avro", "csv", "text", "keyed", "debezium"))
	broker.Produce("avro", 0, "\x00\x00\x00\x00\x01\x02\x04\x07\xcf", "\x00\x00\x00\x00\x01\x02")
	broker.Produce("csv", 0, `1,"a,b"`, "2,c,extra")
	broker.Produce("text", 0, "a line")
	broker.Produce("debezium", 0, `{"op":"c","after":{"id":1}}`, `{"op":"c","after":{"id":2}}`, `{"op":"d","before":{"id":1}}`,
		`{"op":"u","before":{"id":2},"after":{"id":3}}`)
	broker.Send(&kgo.Record{Topic: "debezium", Key: []byte(`{"id":1}`)})
	for _, row := range [][2]string{{"1", "a"}, {"2", "b"}, {"2", "B"}} {
		broker.Send(&kgo.Record{Topic: "keyed", Key: []byte(row[0]), Value: fmt.Appendf(nil, `{"id":%s,"v":%q}`, row[0], row[1])})
	}
	broker.Send(&kgo.Record{Topic: "keyed", Key: []byte("1")})
	r := newRig(t, fmt.Sprintf(`streams:
  - {name: avro, source: '%savro', format: avro, options: {schema_registry: '%s'}}
  - {name: csv, source: '%[1]scsv', format: csv, options: {column_names: [id, v]}}
  - {name: text, source: '%[1]stext', format: text}
  - {name: keyed, source: '%[1]skeyed', cdc_keys: [id]}
  - {name: renamed, source: '%[1]skeyed', cdc_keys: [k], columns: ["* RENAME (id AS k)"]}
  - {name: by_key, source: '%[1]skeyed', cdc_keys: [k], columns: ["*", _key AS k]}
  - {name: moved, source: '%[1]sdebezium', format: debezium, cdc_keys: [k], columns: [id AS k]}
  - {name: debezium, source: '%[1]sdebezium', format: debezium, cdc_keys: [id]}
`, broker.URL(), registry.URL))
	r.syncFails("schema registry", "503")
	registryIsUp.Store(true)
	r.run(0, "sync")
	r.want("FROM silver.avro", "1,19.99")
	r.want("FROM silver.csv", `1,"a,b"`)
	r.want("SELECT _topic, _offset FROM quarantine.avro UNION ALL SELECT _topic, _offset FROM quarantine.csv", "avro,1", "csv,1")
	r.want("FROM silver.text", "a line")
	r.want("FROM silver.keyed", "2,B")
	r.want("FROM silver.renamed", "2,B")
	r.want("FROM silver.by_key", "2,B,2")
	r.want("FROM silver.debezium UNION ALL FROM silver.moved", "3", "3")

	// A row that skips tombstones must not feed one that needs them.
	const feeding = "streams: [{name: raw, source: '%skeyed'%s}, {name: state, source: bronze.raw, cdc_keys: [id]}]"
	r = newRig(t, fmt.Sprintf(feeding, broker.URL(), ""))
	r.syncFails("1 tombstones would be skipped", "silver.state")
	r.write("metadata.yaml", fmt.Sprintf(feeding, broker.URL(), ", cdc_keys: [id]"))
	r.run(0, "sync")
	r.want("FROM silver.state", "2,B")
}

func TestKafkaDeletesAreNeverMissed(t *testing.T) {
	t.Parallel()
	broker := testkit.StartFakeKafka(t, kfake.SeedTopics(1, "t"))
	broker.Send(&kgo.Record{Topic: "t", Key: []byte("1"), Value: []byte(`{"id":1,"seq":1}`)})
	r := newRig(t, fmt.Sprintf(`streams:
  - {name: log, source: '%st'}
  - {name: reader, source: bronze.log, cdc_keys: [id]}
  - {name: sequenced, source: '%[1]st', cdc_keys: [id], sequence_by: [seq]}
`, broker.URL()))
	r.run(0, "sync")
	broker.Send(&kgo.Record{Topic: "t", Key: []byte("1")})
	r.syncFails("tombstones", "1 deletes have no value for sequence_by")
}

func TestKafkaKillsAndABrokerRestart(t *testing.T) {
	t.Parallel()
	broker := testkit.StartDurableKafka(t)
	broker.Topic("t", 3)
	producer := broker.Transactional()
	for i := range 12 {
		producer.Produce("t", int32(i%3), jsonIDs(i*500, i*500+500)...).Commit()
		producer.Produce("t", int32(i%3), jsonIDs(-100, 0)...).Abort()
		broker.Produce("t", int32(i%3), "poison")
	}
	r := newRig(t, "streams: [{name: t, source: '"+broker.URL("t")+"', options: {max_batch_messages: 170}}]")
	const journal = "lake/bronze/t/_ingest/journal"
	random, kills := rand.New(rand.NewPCG(1, 2)), 0
	for range 8 {
		if r.killSync(time.Duration(random.IntN(30_000))*time.Microsecond, journal) {
			kills++
		}
	}
	if kills == 0 {
		t.Fatal("every sync ended before it was killed")
	}

	// The broker goes away in the middle of the last run.
	fetched := make(chan struct{})
	broker.OnFetch(3, func() { close(fetched) })
	var output strings.Builder
	sync := r.command("sync")
	sync.Stderr = &output
	r.must(sync.Start())
	select {
	case <-fetched:
	case <-time.After(time.Minute):
		t.Fatal("the killed runs left nothing to fetch")
	}
	broker.Stop()
	time.Sleep(time.Second)
	broker.Resume()
	if err := sync.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
	r.want("SELECT count(*), count(DISTINCT id), min(id), max(id) FROM silver.t", "6000,6000,0,5999")
	r.want("SELECT count(*), count(DISTINCT (_partition, _offset)) FROM quarantine.t", "12,12")
}

func TestKcatReadsWhatTheSinkWrote(t *testing.T) {
	t.Parallel()
	kcat := testkit.Program(t, "kcat")
	broker := testkit.StartKafka(t)
	topic := broker.Topic("users", 1)
	metadata := `streams:
  - {name: users, source: landing, cdc_keys: [id], apply_as_deletes: gone, except_columns: [gone], schema: {due: 'decimal(22,2)'}, filter: '%s'}
  - {name: out, template: sink, source: silver.users, target: '` + broker.URL(topic) + `', options: {headers: [region], compression: lz4}}
`
	r := newRig(t, fmt.Sprintf(metadata, "id > 0"))
	seen := 0
	sends := func(args []string, want ...string) {
		t.Helper()
		r.run(0, append([]string{"sync"}, args...)...)
		output, err := exec.Command(kcat, "-C", "-b", broker.Address, "-t", topic, "-e", "-q", "-Z", "-X", "fetch.wait.max.ms=10", "-f", `%k %s %h\n`).Output()
		r.must(err)
		var got []string
		for _, line := range strings.Split(string(output), "\n")[seen:] {
			if message, id, found := strings.Cut(line, " ingest-id="); found {
				_, headers, _ := strings.Cut(id, ",")
				got = append(got, message+" "+headers)
			}
		}
		r.equal("new messages", got, want)
		seen += len(got)
	}
	r.write("landing/1.json", `{"id":1,"region":"eu","due":12345678901234567890.12,"gone":false}
{"id":2,"region":"us","gone":false}
{"id":3,"region":"us","gone":false}`)
	sends(nil, `1 {"id":1,"region":"eu","due":12345678901234567890.12} region=eu`,
		`2 {"id":2,"region":"us","due":null} region=us`, `3 {"id":3,"region":"us","due":null} region=us`)
	r.write("landing/2.json", `{"id":1,"gone":true}`+"\n"+`{"id":2,"region":"jp","gone":false}`)
	sends(nil, "1 NULL region=eu", `2 {"id":2,"region":"jp","due":null} region=jp`)
	sends([]string{"--full-refresh", "users"})
	r.write("metadata.yaml", fmt.Sprintf(metadata, "id <> 2"))
	sends([]string{"--full-refresh", "users"}, "2 NULL region=jp")
	r.write("landing/3.json", `{"id":3,"gone":true}`+"\n"+`{"id":4,"region":"eu","gone":false}`)
	sends([]string{"--full-refresh"}, "3 NULL region=us", `4 {"id":4,"region":"eu","due":null} region=eu`)
}
