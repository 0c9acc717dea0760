package main

import (
	"database/sql"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ingest/internal/testkit"
)

// The lake is a small file system of its own, which grows until the sync fits.
const growingDisk = `
mount -t tmpfs -o size=16k tmpfs lake || exit
size=16
until ingest sync 2>>errors; do
	[ $size -lt 100000 ] || exit 1
	size=$((size * 3 / 2))
	mount -o remount,size=${size}k lake
done
cp -r lake kept`

func TestAFullDiskIsNamedAndLosesNothing(t *testing.T) {
	if exec.Command(testkit.Program(t, "unshare"), "-rm", "true").Run() != nil {
		testkit.Missing(t, "the right to make a mount namespace")
	}
	dir, step := t.TempDir(), testkit.Scenario(20_000)[0]
	step.Prepare(t, dir)
	lake := filepath.Join(dir, "lake")
	if err := os.Mkdir(lake, 0o777); err != nil {
		t.Fatal(err)
	}
	command := exec.Command("unshare", "-rm", "sh", "-c", growingDisk)
	command.Dir = dir
	output, err := command.CombinedOutput()
	logged, _ := os.ReadFile(filepath.Join(dir, "errors"))
	if err != nil {
		t.Fatalf("%v\n%s\n%s", err, output, logged)
	}
	failures := 0
	for line := range strings.Lines(string(logged)) {
		if strings.HasPrefix(line, "error:") {
			failures++
			if !strings.Contains(strings.ToLower(line), "no space left") || !strings.Contains(line, "free some space") {
				t.Errorf("this does not name the cause and the way out: %s", line)
			}
		}
	}
	if failures < 3 {
		t.Errorf("the disk was full only %d times", failures)
	}
	_ = os.Remove(lake)
	if err := os.Rename(filepath.Join(dir, "kept"), lake); err != nil {
		t.Fatal(err)
	}
	checkStep(t, dir, step)
}

func TestALockedControlDatabaseStopsNoSync(t *testing.T) {
	t.Parallel()
	dir, steps := t.TempDir(), testkit.Scenario(10)
	steps[0].Prepare(t, dir)
	mustRun(t, dir, "sync")
	db, err := sql.Open("sqlite3", filepath.Join(dir, "control.db")+"?_txlock=immediate")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	tx, err := db.Begin()
	if err != nil {
		t.Fatal(err)
	}
	steps[1].Prepare(t, dir)
	output, err := ingestIn(dir, "sync").CombinedOutput()
	if err != nil || !strings.Contains(string(output), "the event log is not") || !strings.Contains(string(output), "locked") {
		t.Errorf("%v\n%s", err, output)
	}
	_ = tx.Rollback()
	checkStep(t, dir, steps[1])
}
