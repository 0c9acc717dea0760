package main

import (
	"slices"
	"strings"
	"testing"

	"ingest/internal/testenv/dbtest"
	"ingest/internal/testenv/kafkatest"
)

func TestARereadOfATopicKeepsWhatKafkaHasDropped(t *testing.T) {
	t.Parallel()
	broker := kafkatest.Start(t)
	broker.Produce(broker.Topic("t", 1), 0, append(jsonIDs(0, 3), "not JSON")...)
	r := newRig(t, "streams: [{name: t, source: '"+broker.URL("t")+"'}]")
	r.run(0, "sync")
	r.write("metadata.yaml", "streams: [{name: t, format: text, source: '"+broker.URL("t")+"'}]")
	r.run(0, "sync", "--full-refresh", "--reread")
	r.want("SELECT count(*) FROM silver.t", "4")

	broker.Produce("t", 0, jsonIDs(10, 20)...)
	r.write("metadata.yaml", "streams: [{name: t, format: text, source: '"+broker.URL("t")+"', options: {start_offsets: {0: 2}}}]")
	if _, said := r.run(1, "sync", "--full-refresh", "--reread"); !strings.Contains(said, "2 of its 4 rows") {
		t.Errorf("the refusal is %s", said)
	}
	r.run(0, "sync", "--full-refresh", "--reread", "--allow-loss")
	r.want("SELECT count(*) FROM silver.t", "12")
}

func TestAPostgresTableHasOneLakeAndKeepsOthersRows(t *testing.T) {
	t.Parallel()
	url, db := dbtest.Postgres(t).Database(t)
	r := newRig(t, `vars: {landing: real}
environments: {dev: {lake: devlake, vars: {landing: sample}}}
streams:
  - {name: s, source: "${landing}", cdc_keys: [id]}
  - {name: out, template: sink, source: silver.s, target: "${file:url}"}
`)
	r.write("url", url)
	r.write("real/1.csv", "id\n1\n")
	r.write("sample/1.csv", "id\n9\n")
	holds := func(want ...string) {
		t.Helper()
		if got := r.texts(db, "SELECT id FROM s ORDER BY id"); !slices.Equal(got, want) {
			t.Fatalf("the table has %v, want %v", got, want)
		}
	}
	r.run(0, "sync")
	r.run(1, "--env", "dev", "sync")
	r.run(0, "sync", "--full-refresh", "out")
	_, err := db.Exec("INSERT INTO s VALUES (5)")
	r.must(err)
	r.run(1, "sync", "--full-refresh", "out")
	holds("1", "5")
	r.run(0, "--env", "dev", "sync", "--full-refresh", "--take-over", "out")
	holds("9")
	r.write("real/2.csv", "id\n2\n")
	r.run(1, "sync")
	holds("9")
}
