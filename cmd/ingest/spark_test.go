package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ingest/internal/testkit"
)

func TestSpark(t *testing.T) {
	address := testkit.SparkAddress(t)
	t.Setenv("SPARK_REMOTE", address)
	t.Run("Scripts", func(t *testing.T) { testScriptsOnSpark(t, address) })
	t.Run("ChangingEngines", testChangingEngines)
	t.Run("OrderOfArrival", testOrderOfArrivalOnSpark)
	t.Run("SQLFile", testSQLFileOnSpark)
	t.Run("Killed", testKilledOnSpark)
	t.Run("Validate", testValidateOnSpark)
	t.Run("BucketLake", testSparkWithBucketLake)
}

// Each step runs on the other engine than the one before.
func testChangingEngines(t *testing.T) {
	r := &rig{t, t.TempDir()}
	for i, step := range testkit.Scenario(200)[:4] {
		step.Prepare(t, r.dir)
		rows, err := os.ReadFile(r.path("metadata.yaml"))
		r.must(err)
		r.write("metadata.yaml", strings.ReplaceAll(string(rows), "\n    engine: spark", ""))
		if i%2 == 1 {
			r.must(moveToSpark(r.dir))
		}
		r.run(0, step.Args...)
		checkStep(t, r.dir, step)
	}
	if bySpark, others := writersIn(r.path("lake")); bySpark == 0 || others == 0 {
		t.Errorf("Spark wrote %d files, and DuckDB %d", bySpark, others)
	}
}

// Spark takes the largest file first, so these are too large to be read and sorted by one task.
func testOrderOfArrivalOnSpark(t *testing.T) {
	r := newRig(t, `
streams:
  - {name: plain, source: landing, format: json, engine: spark}
  - {name: deduped, source: bronze.plain, dedupe_keys: [id], engine: spark}
  - {name: latest, source: silver.plain, cdc_keys: [k], engine: spark}
`)
	id := 0
	for file, count := range []int{20_000, 30_000, 25_000} {
		var rows strings.Builder
		for range count {
			id++
			fmt.Fprintf(&rows, "{\"id\":%d,\"k\":%d,\"noise\":\"x%x\"}\n", id, id%2, sha256.Sum256(fmt.Append(nil, id)))
		}
		r.write(fmt.Sprintf("landing/%d.json", file), rows.String())
	}
	r.run(0, "sync")
	for _, table := range []string{"bronze.plain", "silver.plain", "silver.deduped"} {
		r.want("SELECT count(*) FROM (SELECT id, row_number() OVER () AS place FROM "+table+") WHERE id = place", "75000")
	}
	r.want("SELECT min(id), max(id) FROM silver.latest", "74999,75000")
}

// slowRows keeps Spark busy for some seconds, and gives each row a value that must be drawn only once.
const slowRows = `
streams:
  - name: s
    source: landing
    format: json
    engine: spark
    columns: [id, rand() AS luck, "length(sha2(repeat(CAST(id AS STRING), 100000), 512)) AS toil"]
    expectations: [{name: lucky, expr: luck < 0.5, action: quarantine}]
`

func newSlowRig(t *testing.T) *rig {
	r := newRig(t, slowRows)
	var rows strings.Builder
	for id := range 1000 {
		fmt.Fprintf(&rows, "{\"id\":%d}\n", id)
	}
	r.write("landing/1.json", rows.String())
	return r
}

// disturb starts a sync, and calls a function once one of Spark's tasks is writing for silver.
func (r *rig) disturb(with func(ingest *os.Process)) (output string, err error) {
	var messages strings.Builder
	command, exited := r.command("sync"), make(chan error, 1)
	command.Stderr = &messages
	r.must(command.Start())
	go func() { exited <- command.Wait() }()
	for writing := false; !writing; {
		select {
		case err := <-exited:
			r.Fatalf("the sync ended undisturbed: %v\n%s", err, &messages)
		case <-time.After(20 * time.Millisecond):
		}
		if _, err := os.Stat(r.path("lake/bronze/s/_delta_log")); err == nil {
			_ = filepath.WalkDir(r.path("lake/_scratch"), func(path string, _ fs.DirEntry, _ error) error {
				writing = writing || strings.Contains(path, "/attempt_")
				return nil
			})
		}
	}
	with(command.Process)
	err = <-exited
	return messages.String(), err
}

func (r *rig) wantEachRowOnce() {
	r.Helper()
	r.want(`SELECT count(*), count(DISTINCT id), (SELECT max(luck) < 0.5 FROM silver.s)
		FROM (SELECT id FROM silver.s UNION ALL SELECT id FROM quarantine.s)`, "1000,1000,true")
	r.run(0, "verify")
}

func testKilledOnSpark(t *testing.T) {
	r := newSlowRig(t)
	if _, err := r.disturb(func(ingest *os.Process) { r.must(ingest.Kill()) }); err == nil {
		t.Fatal("the sync outlived its killing")
	}
	r.run(0, "sync")
	r.wantEachRowOnce()
}

func TestSparkLosesAWorker(t *testing.T) {
	cluster := testkit.SparkCluster(t)
	t.Setenv("SPARK_REMOTE", cluster.Env["SPARK_REMOTE"])
	r := newSlowRig(t)
	output, err := r.disturb(func(*os.Process) { cluster.Kill(t, testkit.BusyWorker(t, cluster)) })
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	r.wantEachRowOnce()
	if !testkit.RepeatedATask(cluster) {
		t.Error("no task was lost")
	}
}

func testValidateOnSpark(t *testing.T) {
	r := newRig(t, "streams: [{name: s, source: landing, format: json, engine: spark, filter: 'nvl(ids, 0) > 1'}]")
	r.write("landing/1.json", `{"id":1}`)
	if _, stderr := r.run(exitFailed, "validate"); !strings.Contains(stderr, "ids") || !strings.Contains(stderr, "metadata.yaml:1") {
		t.Error(stderr)
	}
}

func testSparkWithBucketLake(t *testing.T) {
	testkit.StartS3(t).Use(t)
	shared := t.TempDir()
	metadata := fmt.Sprintf("lake: %s\nspark_shared: %s\nstreams: [{name: s, source: landing, format: json, engine: spark, filter: id > 1}]",
		testkit.S3Folder(), shared)
	r := newRig(t, metadata)
	r.write("landing/1.json", "{\"id\":1}\n{\"id\":2}\n")
	r.run(0, "sync")
	r.must(os.RemoveAll(shared))
	r.want("SELECT id FROM silver.s", "2")
}

func TestUnreachableSparkFailsOnlyItsStream(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r := newRig(t, fmt.Sprintf("spark: sc://%s\nstreams: [{name: far, source: in.csv, engine: spark}, {name: near, source: in.csv}]",
		listener.Addr()))
	r.must(errors.Join(err, listener.Close()))
	r.write("in.csv", "id\n1\n")
	r.syncFails("far", "cannot reach Spark Connect at "+listener.Addr().String(), "engine: duckdb")
	r.want("FROM silver.near", "1")
	if _, stderr := r.run(0, "validate"); !strings.Contains(stderr, "its SQL was not checked") {
		t.Error(stderr)
	}
}
