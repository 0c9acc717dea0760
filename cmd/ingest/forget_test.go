package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/generic"
	"ingest/internal/lake/storage"
	"ingest/internal/testkit"
)

func (r *rig) wantNoTraces(dir, pattern string) {
	r.Helper()
	if files, err := testkit.Traces(r.Context(), dir, regexp.MustCompile(pattern)); err != nil || len(files) > 0 {
		r.Fatalf("%s is still in %v (%v)", pattern, files, err)
	}
}

// A process that stays open has the logs in memory, and must not write what they once said into its next checkpoint.
func TestForgetRedactsCheckpoints(t *testing.T) {
	t.Parallel()
	python := testkit.Python(t)
	r := newRig(t, "streams: [{name: people, template: raw, source: landing, subjects: {customer: id}, partition_by: [email]}]")
	workspace, err := generic.Open(generic.Config{Dir: r.dir})
	r.must(err)
	defer workspace.Close()
	sync := func(from, to int) {
		for id := from; id < to; id++ {
			email := map[bool]string{true: "zq@", false: "m@"}[id == 7]
			r.write(fmt.Sprintf("landing/%03d.csv", id), fmt.Sprintf("id,email,name\n%d,%s,%[2]s\n", id, email))
			if result, err := workspace.Sync(t.Context(), generic.SyncOptions{}); err != nil || result.Status != generic.OK {
				t.Fatalf("%+v, %v", result, err)
			}
		}
	}
	sync(0, 52)
	r.run(0, "forget", "customer", "7")
	r.wantNoTraces(r.path("lake"), "zq(@|%)")
	const script = `import os, deltalake
table = deltalake.DeltaTable("lake/bronze/people")
print(table.to_pyarrow_table().num_rows, deltalake.DeltaTable("lake/bronze/people", version=6).to_pyarrow_table().num_rows, flush=True)
os._exit(0)`
	read := exec.Command(python, "-c", script)
	read.Dir = r.dir
	if output, err := read.CombinedOutput(); err != nil || string(output) != "51 7\n" {
		t.Fatalf("delta-rs: %v\n%s", err, output)
	}
	sync(52, 102)
	r.wantNoTraces(r.path("lake"), "zq(@|%)")
	r.want("SELECT count(*) FROM bronze.people", "101")
	r.run(0, "verify")
}

// Keys pass among three people at random. The stream "twin" has the same records, and forgets nobody.
func TestForgetLeavesOthersHistories(t *testing.T) {
	t.Parallel()
	for name, order := range map[string]string{"by sequence": "[seq]", "by arrival": "[]"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, fmt.Sprintf(`streams:
  - {name: seats, subjects: {customer: who}, <<: &all {source: in, cdc_keys: [n], sequence_by: %s, scd_type: 2, apply_as_deletes: gone}}
  - {name: twin, <<: *all}`, order))
			random, holders, seq := rand.New(rand.NewPCG(1, 6)), map[int]int{}, 0
			land := func(file string) {
				var lines []string
				for range 200 {
					n, who := random.IntN(60), ""
					if holders[n] == 0 || random.IntN(3) == 0 {
						holders[n] = 7 + random.IntN(3)
						who = strconv.Itoa(holders[n])
					}
					seq++
					note := map[bool]string{true: "zq@", false: "m@"}[holders[n] == 7]
					lines = append(lines, fmt.Sprintf("%d,%d,%s,%s%[2]d,%[5]t\n", n, seq, who, note, random.IntN(6) == 0))
				}
				if order != "[]" {
					random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
				}
				r.write("in/"+file, "n,seq,who,note,gone\n"+strings.Join(lines, ""))
				r.run(0, "sync")
			}
			check := func() {
				t.Helper()
				bounds := map[bool]string{true: "__END_AT IS NULL", false: "__START_AT, __END_AT"}[order == "[]"]
				query := "SELECT n, who, note, " + bounds + " FROM silver."
				r.equal("the others' versions", r.rows(query+"seats"), r.rows(query+"twin WHERE note LIKE 'm%'"))
				r.want("SELECT count(*) FROM bronze.seats WHERE note LIKE 'zq%'", "0")
			}
			land("1.csv")
			r.run(0, "forget", "customer", "7")
			check()
			land("2.csv")
			land("3.csv")
			check()
			r.run(0, "sync", "--full-refresh", "--reread", "seats")
			check()
			r.run(0, "verify")
		})
	}
}

func TestForgetBesideServeWithKafkaAndAnAPI(t *testing.T) {
	t.Parallel()
	broker, api := testkit.StartFakeKafka(t, kfake.SeedTopics(1, "t")), newWebHost(t)
	send := func(key, value string) {
		headers := []kgo.RecordHeader{{Key: "h", Value: []byte(value)}}
		broker.Send(&kgo.Record{Topic: "t", Key: []byte(key), Value: []byte(value), Headers: headers})
	}
	send("zq1@", `{"id":"zq1@","who":7}`)
	send("a", `{"id":"a","who":8}`)
	send("zq1@", `{"id":"zq1@","note":"zq2@"}`)
	send("x", `{"who":7,"note":"zq3@`)
	api.bodies.Store("/users", `[{"who":8,"at":"2026-01-01T10:00:00Z"},{"who":7,"note":"zq4@","at":"2026-01-01T10:01:00Z"}]`)
	r := newRig(t, fmt.Sprintf(`streams:
  - {name: t, source: '%s', cdc_keys: [id], subjects: {customer: who}, schedule: continuous}
  - {name: users, source: '%s/users', format: json, options: {cursor: at}, subjects: {customer: who}}`, broker.URL("t"), api.URL))
	r.run(0, "sync")
	s := serveIn(t, r.dir)
	send("b", `{"id":"b","who":8}`)
	ids := answer(r.dir, "SELECT string_agg(id, ' ' ORDER BY id) FROM silver.t")
	await(t, ids, "a b zq1@")
	if stdout, _ := r.run(0, "forget", "customer", "7"); !strings.Contains(stdout, "the position of users") {
		t.Error(stdout)
	}
	send("zq1@", `{"id":"zq1@","note":"zq5@"}`)
	broker.Send(&kgo.Record{Topic: "t", Key: []byte("zq1@")}, &kgo.Record{Topic: "t", Key: []byte("a")})
	await(t, ids, "\nb\n")
	s.stop(t)
	api.bodies.Store("/users", `[{"who":7,"note":"zq6@","at":"2026-01-01T10:02:00Z"},{"who":9,"at":"2026-01-01T10:03:00Z"}]`)
	r.run(0, "sync")
	r.want("SELECT who FROM silver.users", "8", "9")
	r.wantNoTraces(r.dir, `zq\d@`)
	r.run(0, "verify")
}

func testForgetInBucket(s *site) {
	host := func() *rig {
		r := newRig(s.T, "lake: "+s.url+"/lake\nstreams: [{name: people, source: landing, cdc_keys: [id], subjects: {customer: id}}]")
		r.write("landing/1.csv", "id,email\n7,zq1@example.com\n8,m@example.com\n")
		return r
	}
	first, second := host(), host()
	first.run(0, "sync")
	if stdout, _ := first.run(0, "forget", "customer", "7"); !strings.Contains(stdout, "old versions that the bucket keeps") {
		s.Fatal(stdout)
	}
	first.wantNoTraces(first.path(".ingest"), "zq.@")
	second.write("landing/2.csv", "id,email\n7,zq2@example.com\n9,n@example.com\n")
	second.run(0, "sync")
	second.want("SELECT id FROM silver.people", "8", "9")

	store, err := storage.OpenStore(s.url+"/lake?endpoint="+os.Getenv("AWS_ENDPOINT_URL"), storage.StoreConfig{Dir: s.TempDir()})
	first.must(err)
	objects, err := store.Walk(s.Context(), "")
	first.must(err)
	for i, object := range objects {
		data, err := store.Get(s.Context(), object.Key)
		first.must(err)
		first.write(fmt.Sprintf("copy/%d-%s", i, filepath.Base(object.Key)), string(data))
	}
	first.wantNoTraces(first.path("copy"), "zq.@")
}
