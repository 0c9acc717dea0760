package main

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ingest/internal/lake/storage"
	"ingest/internal/testkit"
)

// texts returns the one column of a database's query.
func (r *rig) texts(db *sql.DB, query string) (texts []string) {
	r.Helper()
	rows, err := db.Query(query)
	r.must(err)
	defer rows.Close()
	for rows.Next() {
		var text string
		r.must(rows.Scan(&text))
		texts = append(texts, text)
	}
	r.must(rows.Err())
	return texts
}

func (r *rig) sqlite(name string) *sql.DB {
	db, err := sql.Open("sqlite3", r.path(name))
	r.must(err)
	r.Cleanup(func() { db.Close() })
	return db
}

// deltaRows reads a Delta table outside the lake, through a workspace of its own.
func (r *rig) deltaRows(table, columns string) []string {
	r.Helper()
	reader := newRig(r.TB, "streams: [{name: t, template: raw, source: '"+table+"', format: delta}]")
	reader.run(0, "sync")
	return reader.rows("SELECT " + columns + " FROM bronze.t")
}

// replayed applies a log of changes to rows {id, v}, and returns them as id,v.
type replayed map[string]string

func (state replayed) apply(r *rig, key string, object []byte) {
	var row struct {
		ID, V  json.Number
		Change string `json:"_change_type"`
	}
	if object != nil {
		r.must(json.Unmarshal(object, &row))
		key = row.ID.String()
	}
	state[key] = key + "," + row.V.String()
	if object == nil || row.Change == "delete" {
		delete(state, key)
	}
}

// Every kind of sink follows random changes, through kills, lag and a rebuild of the source.
func TestSinksFollowTheirSources(t *testing.T) {
	t.Parallel()
	broker := testkit.StartKafka(t)
	topic := broker.Topic("out", 3)
	url, postgres := testkit.Postgres(t).Database(t)
	r := newRig(t, `streams:
  - name: t
    source: landing
    cdc_keys: [id]
    sequence_by: [seq]
    apply_as_deletes: v = 0
    except_columns: [seq]
    gold: [{name: counts, sql: 'SELECT v, count(*) AS n FROM silver.t GROUP BY v'}, {name: repeats, sql: SELECT v FROM silver.t}]
  - {name: history, source: bronze.t, cdc_keys: [id], sequence_by: [seq], apply_as_deletes: v = 0, except_columns: [seq], scd_type: 2}
  - {name: pg, template: sink, source: silver.t, target: '${file:url}'}
  - {name: pg_events, template: sink, source: bronze.t, target: '${file:url}', options: {table: events}}
  - {name: pg_repeats, template: sink, source: gold.repeats, target: '${file:url}'}
  - {name: lite_history, template: sink, source: silver.history, target: 'sqlite://out.db'}
  - {name: lite_open, template: sink, source: silver.history, target: 'sqlite://out.db', filter: __END_AT IS NULL AND v > 2,
     columns: [id, v * 2 AS double], options: {table: open, keys: [id]}}
  - {name: lite_values, template: sink, source: silver.t, target: 'sqlite://out.db', columns: [v], options: {table: vs, keys: [v]}}
  - {name: lite_counts, template: sink, source: gold.counts, target: 'sqlite://out.db'}
  - {name: delta, template: sink, source: silver.t, target: out/delta, format: delta, partition_by: [v]}
  - {name: delta_repeats, template: sink, source: gold.repeats, target: out/repeats, format: delta}
  - {name: changes, template: sink, source: silver.t, target: out/changes, format: json}
  - {name: events, template: sink, source: bronze.t, target: out/events}
  - {name: topic, template: sink, source: silver.t, target: '`+broker.URL(topic)+`'}
`)
	r.write("url", url)
	lite := r.sqlite("out.db")
	control := r.sqlite("control.db")
	switchSinks := func(on bool) {
		_, err := control.Exec("UPDATE streams SET enabled = ? WHERE template = 'sink'", on)
		r.must(err)
	}
	random, kills, files := rand.New(rand.NewPCG(3, 4)), 0, 0
	land := func() {
		var events strings.Builder
		for range 40 {
			fmt.Fprintf(&events, "{\"id\":%d,\"v\":%d,\"seq\":%d}\n", random.IntN(30), random.IntN(12)/2, files*1000+random.IntN(1500))
		}
		files++
		r.write(fmt.Sprintf("landing/%03d.json", files), events.String())
	}
	check := func() {
		t.Helper()
		r.run(0, "sync")
		current, repeats, events := r.rows("SELECT id, v FROM silver.t"), r.rows("FROM gold.repeats"), r.rows("SELECT id, v, seq FROM bronze.t")
		r.equal("pg", r.texts(postgres, "SELECT id || ',' || v FROM t"), current)
		r.equal("pg_events", r.texts(postgres, "SELECT concat_ws(',', id, v, seq) FROM events"), events)
		r.equal("pg_repeats", r.texts(postgres, "SELECT v FROM repeats"), repeats)
		r.equal("lite_history", r.texts(lite, "SELECT concat_ws(',', id, v, __START_AT, coalesce(__END_AT, '')) FROM history"),
			r.rows("FROM silver.history"))
		r.equal("lite_open", r.texts(lite, "SELECT id || ',' || double FROM open"), r.rows("SELECT id, v * 2 FROM silver.t WHERE v > 2"))
		r.equal("lite_values", r.texts(lite, "SELECT v FROM vs"), slices.Compact(slices.Clone(repeats)))
		r.equal("lite_counts", r.texts(lite, "SELECT v || ',' || n FROM counts"), r.rows("FROM gold.counts"))
		r.equal("delta", r.deltaRows(r.path("out/delta"), "id, v"), current)
		r.equal("delta_repeats", r.deltaRows(r.path("out/repeats"), "v"), repeats)
		r.equal("events", r.rows("FROM read_parquet('"+r.path("out/events/**/*.parquet")+"')"), events)

		fromFiles, fromTopic, sent := replayed{}, replayed{}, map[string]string{}
		names, _ := filepath.Glob(r.path("out/changes/*"))
		for _, name := range names {
			content, err := os.ReadFile(name)
			r.must(err)
			for line := range strings.Lines(string(content)) {
				fromFiles.apply(r, "", []byte(line))
			}
		}
		for _, message := range broker.Consume(topic) {
			id, content := string(message.Headers[0].Value), string(message.Key)+string(message.Value)
			if first, repeat := sent[id]; repeat && first != content {
				t.Fatalf("message %s was %s and then %s", id, first, content)
			} else if sent[id] = content; !repeat {
				fromTopic.apply(r, string(message.Key), message.Value)
			}
		}
		r.equal("changes", slices.Collect(maps.Values(fromFiles)), current)
		r.equal("topic", slices.Collect(maps.Values(fromTopic)), current)
	}
	for range 5 {
		land()
		if r.killSync(time.Duration(random.IntN(400))*time.Millisecond, "lake/_sinks/pg/_ingest/journal") {
			kills++
		}
	}
	check()
	if kills == 0 {
		t.Error("every sync ended before it was killed")
	}
	switchSinks(false)
	for range 3 {
		land()
		r.run(0, "sync")
	}
	r.run(0, "maintain", "--retain", "0")
	switchSinks(true)
	check()
	land()
	r.run(0, "sync", "--full-refresh", "t")
	check()
	land()
	r.run(0, "sync", "--full-refresh")
	check()
}

// Losing the record that a batch arrived is what a kill at the worst moment does.
func TestSinksTakeARepeatedBatchOnce(t *testing.T) {
	t.Parallel()
	broker := testkit.StartKafka(t)
	topic := broker.Topic("out", 1)
	r := newRig(t, `streams:
  - {name: t, source: landing}
  - {name: lite, template: sink, source: silver.t, target: 'sqlite://out.db'}
  - {name: delta, template: sink, source: silver.t, target: delta, format: delta}
  - {name: csv, template: sink, source: silver.t, target: csv, format: csv}
  - {name: topic, template: sink, source: silver.t, target: '`+broker.URL(topic)+`'}
`)
	for id := range 3 {
		r.write(fmt.Sprintf("landing/%d.json", id), jsonIDs(id, id+1)[0])
		r.run(0, "sync")
		for _, sink := range []string{"lite", "delta", "csv", "topic"} {
			records, _ := filepath.Glob(r.path("lake/_sinks/" + sink + "/_ingest/journal/*.json"))
			r.must(os.Remove(records[len(records)-1]))
		}
	}
	r.run(0, "sync")
	all := []string{"0", "1", "2"}
	r.equal("lite", r.texts(r.sqlite("out.db"), "SELECT id FROM t"), all)
	r.equal("delta", r.deltaRows(r.path("delta"), "id"), all)
	r.want("FROM read_csv('"+r.path("csv/*")+"')", all...)
	byID, messages := map[string]string{}, broker.Consume(topic)
	for _, message := range messages {
		byID[string(message.Headers[0].Value)] = string(message.Value)
	}
	r.equal("topic", slices.Collect(maps.Values(byID)), jsonIDs(0, 3))
	if len(messages) != 6 {
		t.Errorf("%d messages, want each of 3 twice", len(messages))
	}
}

func TestASinkSplitsABacklogThatVacuumSpared(t *testing.T) {
	t.Parallel()
	r := newRig(t, `streams:
  - {name: t, template: raw, source: landing}
  - {name: out, template: sink, source: bronze.t, target: blocked/out, enabled: false}
`)
	r.write("blocked", "")
	for i, rows := range []int{1, 1_000_000, 2, 3} {
		r.write(fmt.Sprintf("landing/%d.csv", i), "id,v\n"+strings.Repeat(fmt.Sprintf("%d,a\n", i), rows))
		r.run(0, "sync")
	}
	_, err := r.sqlite("control.db").Exec("UPDATE streams SET enabled = TRUE")
	r.must(err)
	r.syncFails("must be a folder")
	r.run(0, "maintain", "--retain", "0")
	r.must(os.Remove(r.path("blocked")))
	r.run(0, "sync")
	r.run(0, "maintain", "--retain", "0")
	r.run(0, "sync")
	r.want("SELECT count(*), sum(id) FROM read_parquet('"+r.path("blocked/out/*")+"', filename = TRUE) GROUP BY filename",
		"1000001,1000000", "5,13")
}

func TestSinksInABucket(t *testing.T) {
	testkit.StartS3(t).Use(t)
	files, table := testkit.S3Folder(), testkit.S3Folder()
	r := newRig(t, `streams:
  - {name: t, source: landing, cdc_keys: [id]}
  - {name: files, template: sink, source: bronze.t, target: '`+files+`'}
  - {name: delta, template: sink, source: silver.t, target: '`+table+`', format: delta}
`)
	for i, rows := range []string{"id,v\n1,a\n2,b\n", "id,v\n1,c\n"} {
		r.write(fmt.Sprintf("landing/%d.csv", i), rows)
		r.run(0, "sync")
	}
	r.run(0, "sync", "--full-refresh", "files")
	download := func(url, to string) string {
		// A process keeps its clients by URL, and other tests have other servers.
		store, err := storage.OpenStore(url+"?endpoint="+os.Getenv("AWS_ENDPOINT_URL"), storage.StoreConfig{Dir: r.dir})
		r.must(err)
		objects, err := store.Walk(t.Context(), "")
		r.must(err)
		for _, object := range objects {
			content, err := store.Get(t.Context(), object.Key)
			r.must(err)
			r.write(to+"/"+object.Key, string(content))
		}
		return r.path(to)
	}
	r.equal("delta", r.deltaRows(download(table, "table"), "id, v"), []string{"1,c", "2,b"})
	r.want("FROM read_parquet('"+download(files, "files")+"/*')", "1,a", "2,b", "1,c")
}
