package refresh

import (
	"os/exec"
	"path/filepath"
	"testing"

	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/testkit"
)

// delta-rs gives 2^63 - 1 as the greatest of some decimals that lie above it.
func TestAViewFindsRowsBeyondAnotherToolsStatistics(t *testing.T) {
	const script = `
import os, sys, deltalake
deltalake.DeltaTable(sys.argv[1]).optimize.compact()
os._exit(0)`
	defer func(size int64) { smallTable = size }(smallTable)
	smallTable = 0
	python, w, dir := testkit.Python(t), newWorld(t), t.TempDir()
	w.lake = lake.New(storage.NewFolder(dir))
	const first, last = "1::DECIMAL(38, 0)", "12345678901234567891::DECIMAL(38, 0)"
	w.write("silver.a", "", "SELECT 1 AS x, "+first+" AS t")
	w.write("silver.a", "", "SELECT 2 AS x, "+last+" AS t")
	w.write("silver.b", "", "SELECT "+first+" AS t")
	if out, err := exec.CommandContext(t.Context(), python, "-c", script, filepath.Join(dir, "silver", "a")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	view := definition{Name: "v", SQL: "SELECT x FROM silver.a JOIN silver.b USING (t)"}
	w.check(view, Full)
	w.write("silver.b", "", "SELECT "+last+" AS t")
	w.check(view, Join)
}
