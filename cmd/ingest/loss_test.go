package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"ingest/internal/testkit"
)

func TestARereadOfATopicKeepsWhatKafkaHasDropped(t *testing.T) {
	t.Parallel()
	broker := testkit.StartKafka(t)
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
	url, db := testkit.Postgres(t).Database(t)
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

// Files land, go, move and are rewritten. A reread is refused just when it would lose rows, and says how many.
func TestARereadCountsWhatItWouldLose(t *testing.T) {
	t.Parallel()
	r, random := newRig(t, "streams: [{name: t, template: raw, source: landing}]"), rand.New(rand.NewPCG(13, 1))
	files := map[int][]int{}
	path := func(file int) string { return fmt.Sprintf("landing/%d.json", file) }
	put := func(file int, values ...int) {
		var text strings.Builder
		for _, value := range values {
			fmt.Fprintf(&text, "{\"v\":%d}\n", value)
		}
		files[file] = values
		r.write(path(file), text.String())
	}
	var stored []int
	for range 12 {
		for range 3 {
			switch file, other := random.IntN(4), random.IntN(4); {
			case files[file] == nil || len(files) == 1:
				put(file, random.IntN(4), random.IntN(4))
			case random.IntN(3) == 0:
				put(file, append(files[file], random.IntN(4))...)
			default:
				values := files[file]
				r.must(os.Remove(r.path(path(file))))
				delete(files, file)
				if random.IntN(3) > 0 {
					put(other, values...)
				}
			}
		}
		now := slices.Concat(slices.Collect(maps.Values(files))...)
		lost := slices.Clone(stored)
		for _, value := range now {
			if i := slices.Index(lost, value); i >= 0 {
				lost = slices.Delete(lost, i, i+1)
			}
		}
		if _, said := r.run(min(len(lost), 1), "sync", "--full-refresh", "--reread"); len(lost) > 0 {
			if want := fmt.Sprintf(" %d of its %d rows", len(lost), len(stored)); !strings.Contains(said, want) {
				t.Fatalf("from %v to %v, it should lose%s:\n%s", stored, now, want, said)
			}
			r.run(0, "sync", "--full-refresh", "--reread", "--allow-loss")
		}
		stored = now
	}
	r.want("SELECT count(*) FROM bronze.t", fmt.Sprint(len(stored)))
}
