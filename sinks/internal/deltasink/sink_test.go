package deltasink

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ingest/sinks"
	"ingest/sinks/internal/conformance"
)

func TestDelta(t *testing.T) {
	python := conformance.StartPython(t)
	fixture := func(t *testing.T) conformance.Fixture {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "file"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		config := sinks.Config{URL: filepath.Join(dir, "table"), Dir: dir, Format: "delta", Options: &options{}}
		return conformance.Fixture{
			Connector: Connector(), Config: config, Unusable: sinks.Config{URL: "file/table", Options: &options{}},
			Read: func() []conformance.Record { return python.Read(t, "delta(path)", config.URL) },
		}
	}
	conformance.Run(t, fixture)
	t.Run("a change data feed", func(t *testing.T) { testChangeFeed(t, python, fixture) })
	t.Run("tombstones in a checkpoint", func(t *testing.T) { testRetention(t, python, fixture) })

	t.Run("partitions, past a checkpoint", func(t *testing.T) {
		trial := conformance.NewTrial(t, fixture(t))
		trial.Config.PartitionBy = []string{"region", "day"}
		row := "SELECT id, region::VARCHAR AS region, DATE '2026-03-01' AS day, FALSE FROM (VALUES "
		trial.Deliver(trial.Changes(row+"(1, 'a/b=%'), (2, NULL), (3, 'a/b=%')) AS v(id, region)", "id"))
		var last sinks.Batch
		for range 51 {
			last = trial.Changes(row+"(1, 'é')) AS v(id, region)", "id")
			trial.Deliver(last)
		}
		trial.Deliver(last)
		trial.Has("id region day", "1 é 2026-03-01", "2 - 2026-03-01", "3 a/b=% 2026-03-01")
		trial.Refuses(trial.Changes(row+"(4, '')) AS v(id, region)", "id"), "nullif(region, '')")
	})

	t.Run("a partition value too long for a folder's name", func(t *testing.T) {
		trial := conformance.NewTrial(t, fixture(t))
		trial.Config.PartitionBy = []string{"region"}
		trial.Deliver(trial.Changes("SELECT 1 AS id, repeat('x', 100) AS region, FALSE", "id"))
		trial.Has("id region", "1 "+strings.Repeat("x", 100))
	})

	t.Run("a table that delta-rs made", func(t *testing.T) {
		trial := conformance.NewTrial(t, fixture(t))
		python.Read(t, `deltalake.write_deltalake(path, pa.table({"id": [1, 2], "day": [10, 10], "theirs": ["x", "y"]},
			pa.schema([pa.field("id", pa.int32(), False), ("day", pa.int64()), ("theirs", pa.string())])), partition_by=["day"])`, trial.Config.URL)
		trial.Deliver(trial.Changes("SELECT 1::BIGINT AS id, 11 AS day, 'new' AS ours, FALSE", "id"))
		trial.Has("id day theirs ours", "1 11 x new", "2 10 y -")
		trial.Refuses(trial.Changes("SELECT 1.5 AS id, FALSE", "id"), "a value would change")
		trial.Refuses(trial.Changes("SELECT NULL::INT AS id, FALSE", "id"), "NOT NULL")
		python.Read(t, `deltalake.DeltaTable(path).alter.set_table_properties({"delta.appendOnly": "true"})`, trial.Config.URL)
		trial.Refuses(trial.Changes("SELECT 2 AS id, TRUE", "id"), "appendOnly")
		trial.Has("id", "1", "2")
	})
}
