package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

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
