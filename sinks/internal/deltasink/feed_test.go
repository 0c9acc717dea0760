package deltasink

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
	"ingest/sinks/internal/conformance"
)

func testChangeFeed(t *testing.T, python *conformance.Python, fixture func(*testing.T) conformance.Fixture) {
	const create = `deltalake.write_deltalake(path,
		pa.table({"id": [1, 2, 3, 3], "v": ["a", "b", "c", "c"], "theirs": ["w", "x", "y", "z"]}),
		partition_by=%s, configuration={"delta.enableChangeDataFeed": "true"})`
	const changes = `[json.dumps({"change": "{_commit_version} {_change_type} {id} {v} {theirs}".format(**row)})
		for row in pa.table(deltalake.DeltaTable(path).load_cdf(starting_version=1).read_all()).to_pylist()]`
	const rows = "SELECT id::BIGINT AS id, v, gone FROM (VALUES %s) AS batch(id, v, gone)"
	for _, partitions := range []string{"None", `["v"]`} {
		trial := conformance.NewTrial(t, fixture(t))
		python.Read(t, fmt.Sprintf(create, partitions), trial.Config.URL)
		trial.Deliver(trial.Changes(fmt.Sprintf(rows, "(1, 'a 2', FALSE), (2, NULL, TRUE), (4, 'd', FALSE), (9, NULL, TRUE)"), "id"))
		trial.Deliver(trial.Changes(fmt.Sprintf(rows, "(5, 'e', FALSE)"), "id"))
		trial.Deliver(trial.Changes(fmt.Sprintf(rows, "(3, 'c', TRUE), (6, 'f', FALSE)")))
		var got []string
		for _, record := range python.Read(t, changes, trial.Config.URL) {
			got = append(got, record.Values["change"])
		}
		slices.Sort(got)
		want := []string{
			"1 delete 2 b x", "1 insert 4 d None", "1 update_postimage 1 a 2 w", "1 update_preimage 1 a w",
			"2 insert 5 e None", "3 delete 3 c y", "3 insert 6 f None",
		}
		if !slices.Equal(got, want) {
			t.Errorf("partitioned by %s, the feed is %q", partitions, got)
		}
		trial.Has("id theirs", "1 w", "3 z", "4 -", "5 -", "6 -")
		trial.Refuses(trial.Changes("SELECT 7 AS id, 'x' AS _change_type, FALSE", "id"), "reserves the column name _change_type")
	}
}

// A vacuum that finds no tombstone goes by a file's age, and so deletes what the table's owner meant to keep.
func testRetention(t *testing.T, python *conformance.Python, fixture func(*testing.T) conformance.Fixture) {
	const old, recent = 1, 1500
	for setting, want := range map[string]int{"": recent, "interval 30 days": old + recent, "interval 2 hours": 0} {
		trial := conformance.NewTrial(t, fixture(t))
		trial.Deliver(trial.Changes("SELECT 1 AS id, FALSE", "id"))
		log := delta.Log{Store: storage.NewFolder(trial.Config.URL)}
		var removals []delta.Action
		for i := range old + recent {
			age := time.Duration(3*3600+i) * time.Second
			if i < old {
				age = 10 * 24 * time.Hour
			}
			removed := delta.File{Path: fmt.Sprint(i, ".parquet"), PartitionValues: map[string]*string{}}
			removals = append(removals, delta.Action{Remove: removed.Removal(time.Now().Add(-age).UnixMilli(), true)})
		}
		for version := int64(1); version < 50; version, removals = version+1, []delta.Action{{Txn: &delta.Txn{AppID: "another"}}} {
			if err := log.Commit(t.Context(), version, removals); err != nil {
				t.Fatal(err)
			}
		}
		if setting != "" {
			const alter = `deltalake.DeltaTable(path).alter.set_table_properties({"delta.deletedFileRetentionDuration": %q})`
			python.Read(t, fmt.Sprintf(alter, setting), trial.Config.URL)
		}
		trial.Deliver(trial.Changes("SELECT 2 AS id, FALSE", "id"))
		const tombstones = `["{}" for remove in pq.read_table(glob.glob(path)[0])["remove"].to_pylist() if remove]`
		if got := len(python.Read(t, tombstones, filepath.Join(trial.Config.URL, "_delta_log", "*.checkpoint.parquet"))); got != want {
			t.Errorf("with a retention of %q, the checkpoint has %d tombstones, want %d", setting, got, want)
		}
		trial.Has("id", "1", "2")
	}
}
