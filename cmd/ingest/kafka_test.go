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
	trace := []kgo.RecordHeader{{Key: "trace", Value: []byte("t1")}}
	broker.Send(&kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte(`{"id":4}`), Headers: trace})
	r.run(0, "sync")
	r.want("SELECT id, _topic, _partition, _offset, _key, _timestamp IS NOT NULL, _headers::VARCHAR LIKE '%trace%t1%' "+
		"FROM bronze.orders WHERE id = 4", "4,"+topic+",0,4,k,true,true")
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
	const login = "{sasl_mechanism: scram-sha-512, username: ann, password: '${file:word}'}"
	r := newRig(t, "streams: [{name: t, source: '"+broker.URL("t")+"', options: "+login+"}]")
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

	// Nor may CDC begin on a table from which they were left out.
	r = newRig(t, fmt.Sprintf("streams: [{name: raw, source: '%skeyed'}]", broker.URL()))
	r.run(0, "sync")
	r.write("metadata.yaml", fmt.Sprintf(feeding, broker.URL(), ""))
	r.syncFails("bronze.raw lacks 1 tombstones", "--full-refresh --reread raw", "--full-refresh --allow-loss state")
	r.run(0, "sync", "--full-refresh", "--allow-loss", "state")
	r.want("FROM silver.state ORDER BY id", "1,a", "2,B")
	r.write("metadata.yaml", fmt.Sprintf(feeding, broker.URL(), ", cdc_keys: [id]"))
	r.run(1, "sync", "--full-refresh", "raw")
	r.run(0, "sync", "--full-refresh", "--reread", "raw")
	r.want("FROM silver.raw UNION ALL FROM silver.state", "2,B", "2,B")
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
  - {name: users, source: landing, cdc_keys: [id], apply_as_deletes: gone, except_columns: [gone],
     schema: {due: 'decimal(22,2)'}, filter: '%s'}
  - {name: out, template: sink, source: silver.users, target: '` + broker.URL(topic) + `', options: {headers: [region], compression: lz4}}
`
	r := newRig(t, fmt.Sprintf(metadata, "id > 0"))
	seen := 0
	sends := func(args []string, want ...string) {
		t.Helper()
		r.run(0, append([]string{"sync"}, args...)...)
		consume := []string{"-C", "-b", broker.Address, "-t", topic, "-e", "-q", "-Z", "-X", "fetch.wait.max.ms=10", "-f", `%k %s %h\n`}
		output, err := exec.Command(kcat, consume...).Output()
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

func TestKafkaDroppedTombstones(t *testing.T) {
	t.Parallel()
	broker := testkit.StartFakeKafka(t)
	broker.Topic("t", 1, "cleanup.policy=compact", "delete.retention.ms=0")
	put := func(id string) {
		broker.Send(&kgo.Record{Topic: "t", Key: []byte(id), Value: []byte(`{"id":` + id + `}`)})
	}
	put("1")
	put("2")
	r := newRig(t, "streams: [{name: t, source: '"+broker.URL("t")+"', cdc_keys: [id]}]")
	r.run(0, "sync")
	broker.Send(&kgo.Record{Topic: "t", Key: []byte("2")})
	put("3")
	broker.Fake.Compact()
	r.syncFails("may have dropped tombstones", "ingest sync --full-refresh --reread --allow-loss t")
	r.want("FROM silver.t", "1", "2")
	r.run(0, "sync", "--full-refresh", "--reread", "--allow-loss", "t")
	r.run(0, "sync")
	r.want("FROM silver.t", "1", "3")
}

func TestKafkaProtobuf(t *testing.T) {
	t.Parallel()
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"schemaType": "PROTOBUF", "schema": %q}`,
			`syntax = "proto3"; message Account { uint64 id = 1; map<string, int32> tags = 2; } message Key { uint64 id = 1; }`)
	}))
	defer registry.Close()
	const schema, largest = "\x00\x00\x00\x00\x01", "\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"
	broker := testkit.StartFakeKafka(t, kfake.SeedTopics(1, "t"))
	broker.Produce("t", 0, schema+"\x00\x08\x01", schema+"\x00"+largest+"\x12\x05\x0a\x01k\x10\x07", schema+"\x00\x08")
	guid := "\x01" + strings.Repeat("g", 16)
	broker.Send(
		&kgo.Record{Topic: "t", Value: []byte{}, Headers: []kgo.RecordHeader{{Key: "__value_schema_id", Value: []byte(guid + "\x00")}}},
		&kgo.Record{Topic: "t", Key: []byte("\x08\x01"), Headers: []kgo.RecordHeader{{Key: "__key_schema_id", Value: []byte(guid + "\x02\x02")}}},
	)
	const streams = "streams: [{name: t, source: '%s', format: protobuf, cdc_keys: [id], options: {schema_registry: '%s'}}]"
	r := newRig(t, fmt.Sprintf(streams, broker.URL("t"), registry.URL))
	r.run(0, "sync")
	r.want("SELECT id, tags['k'] FROM silver.t", "0,", "18446744073709551615,7")
	r.want("SELECT _offset FROM quarantine.t", "2")
}

func TestKafkaOAuthOptionsValidate(t *testing.T) {
	t.Parallel()
	r := newRig(t, `streams:
  - name: t
    source: kafka://127.0.0.1:1/t
    options:
      oauth_token_url: https://127.0.0.1:1/oauth2/token
      oauth_client_id: ingest
      oauth_client_secret: ${file:word}
      oauth_scope: https://example.com/.default
      oauth_extensions: {logicalCluster: lkc-abc123, identityPoolId: pool-xyz}
`)
	r.write("word", "s3cret")
	if stdout, stderr := r.run(0, "validate"); strings.Contains(stdout+stderr, "warning") {
		t.Errorf("%s%s", stdout, stderr)
	}
}
