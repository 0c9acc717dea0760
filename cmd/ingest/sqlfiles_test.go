package main

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit"
)

func TestReadKafkaGivesMessagesOrTheirColumns(t *testing.T) {
	t.Parallel()
	broker := testkit.StartFakeKafka(t)
	broker.Topic("t", 1)
	broker.Send(&kgo.Record{Topic: "t", Key: []byte("k"), Value: []byte(`{"id":1}`)})
	server := strings.TrimSuffix(strings.TrimPrefix(broker.URL("t"), "kafka://"), "/t")
	r := newRig(t, "vars: {server: '"+server+"'}")
	r.write("metadata/kafka.sql", `
		CREATE STREAMING TABLE messages AS SELECT CAST(value AS STRING) AS body, key, topic, partition, offset, timestamp IS NULL AS untimed
		FROM STREAM read_kafka(bootstrapServers => '${server}', subscribe => 't', startingOffsets => 'earliest');
		CREATE STREAMING TABLE decoded AS SELECT * FROM STREAM read_kafka(bootstrapServers => '${server}', subscribePattern => 't');
		CREATE VIEW later AS SELECT * FROM STREAM read_kafka(bootstrapServers => '${server}', subscribe => 't',
			startingOffsets => '{"t":{"0":1}}');
		CREATE STREAMING TABLE rest AS SELECT * FROM STREAM(later);`)
	r.run(0, "sync")
	broker.Produce("t", 0, `{"id":2}`)
	r.run(0, "sync")
	r.want("FROM silver.messages", `"{""id"":1}",k,t,0,0,false`, `"{""id"":2}",,t,0,1,false`)
	r.want("FROM silver.decoded", "1", "2")
	r.want("FROM silver.rest", "2")
}

func testSQLFileOnSpark(t *testing.T) {
	r := newRig(t, "")
	r.write("landing/1.json", `{"id":1,"tags":["a","b"],"x":2.7}`+"\n")
	r.write("metadata/spark.sql", `
		CREATE STREAMING TABLE s (id INT, tag STRING, CONSTRAINT known EXPECT (tag <> "it\'s") ON VIOLATION DROP ROW)
		AS SELECT CAST(x AS INT) AS id, tags[1] AS tag FROM STREAM read_files("landing");
		CREATE MATERIALIZED VIEW v AS SELECT * EXCEPT (c) FROM s LATERAL VIEW explode(array(1)) e AS c;
		SET engine = spark;`)
	r.run(0, "sync")
	r.want("FROM gold.v", "2,b")
}
