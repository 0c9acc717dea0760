package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The first release wrote the fixture in two syncs: silver.counts has buy 2, view 1 and buy 1, and no flow has a record of its columns.
func TestTheFirstReleasesStreamingTablesAreRepairedAndGuarded(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	output, err := exec.Command("tar", "-C", dir, "-xzf", "testdata/groups_by_batch.tar.gz").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	metadata, err := os.ReadFile(filepath.Join(dir, "metadata.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	place(t, dir, "metadata.yaml", strings.Replace(string(metadata), "scd_type: 2", "scd_type: 2, except_columns: [id]", 1))
	got := mustRun(t, dir, "validate", "--json")
	if strings.Count(got, "--full-refresh") != 1 || !strings.Contains(got, "the column id was renamed or removed") {
		t.Errorf("only the removed column should need a full refresh:\n%s", got)
	}
	place(t, dir, "metadata.yaml", string(metadata))
	mustRun(t, dir, "sync")
	if got := mustRun(t, dir, "query", "--format", "csv", "FROM silver.counts ORDER BY kind"); got != "kind,n\nbuy,3\nview,1\n" {
		t.Errorf("silver.counts is\n%s", got)
	}
	mustRun(t, dir, "verify", "--deep")
}
