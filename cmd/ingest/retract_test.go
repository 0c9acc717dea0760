package main

import (
	"os/exec"
	"strings"
	"testing"

	"ingest/internal/testkit"
)

func testRetractInBucket(s *site) {
	s.land(3)
	s.host().run(0, "sync")
	r := s.host()
	if stdout, _ := r.run(0, "retract", "events", "--file", "**/002.json", "--dry-run", "--json"); !strings.Contains(stdout,
		`{"table":"silver.events","rows_before":27,"rows_after":18,"removed":9,"added":0}`) {
		s.Fatal(stdout)
	}
	s.check()
	r.run(0, "retract", "events", "--file", "**/002.json")
	s.files--
	s.host().run(0, "sync")
	s.check()
	s.host().run(0, "sync", "--full-refresh", "--reread")
	s.check()
}

func TestRetractedOffsetsAreNotReadAgain(t *testing.T) {
	t.Parallel()
	broker := testkit.StartKafka(t)
	topic := broker.Topic("clicks", 1)
	broker.Produce(topic, 0, `{"id":1}`, `{"id":1}`, `not JSON`, `{"id":2}`)
	r := newRig(t, "streams: [{name: clicks, source: '"+broker.URL(topic)+"'}]")
	r.run(0, "sync")
	r.run(0, "retract", "clicks", "--where", "_offset BETWEEN 1 AND 2")
	for _, args := range [][]string{{"sync"}, {"sync", "--full-refresh", "--reread"}} {
		r.run(0, args...)
		r.want("SELECT sum(_offset), (SELECT sum(id) FROM silver.clicks), (SELECT count(*) FROM quarantine.clicks) FROM bronze.clicks", "3,3,0")
		r.run(0, "verify")
	}
}

// A large file keeps its other row groups byte for byte, under a footer that ingest writes.
func TestDeltaRSReadsAFileThatLostRows(t *testing.T) {
	t.Parallel()
	python := testkit.Python(t)
	r := newRig(t, `streams: [{name: s, source: landing, columns: [n, "'v' || n % 9 AS v", "{'l': [n, NULL]} AS nested"]}]`)
	numbers, _ := r.run(0, "query", "--format", "csv", "SELECT range AS n FROM range(400000)")
	r.write("landing/1.csv", numbers)
	r.run(0, "sync")
	r.run(0, "retract", "s", "--where", "n IN (130000, 130002)")
	r.run(0, "sync")
	r.run(0, "verify", "--deep")
	command := exec.Command(python, "-c", `import deltalake, os
rows = deltalake.DeltaTable("lake/silver/s").to_pyarrow_table(filters=[("n", ">=", 100000)]).sort_by("n").to_pylist()
want = [{"n": n, "v": "v%d" % (n % 9), "nested": {"l": [n, None]}} for n in range(100000, 400000) if n not in (130000, 130002)]
os._exit(rows != want)`)
	command.Dir = r.dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
