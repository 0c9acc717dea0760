package eventlog

import (
	"os"
	"runtime/debug"
	"sync"
	"testing"

	"ingest/internal/metadata/controldb"
)

// A service starts a run for each stream at once.
func TestManyRunsAtOnceTakeFewDescriptors(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a finalizer would hide a leak
	db, err := controldb.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	open := func() int {
		entries, _ := os.ReadDir("/dev/fd")
		return len(entries)
	}
	const runs = 100
	log, before := New(db), open()
	var group sync.WaitGroup
	for range runs {
		group.Go(func() {
			run := log.Start("sync", "test", false)
			run.Flow(Flow{Stream: run.ID, Target: "bronze.t", Status: Running})
			run.flush()
			if run.err != nil {
				t.Error(run.err)
			}
		})
	}
	group.Wait()
	statuses, err := log.Statuses(t.Context())
	if taken := open() - before; err != nil || len(statuses) != runs || taken > runs/2 {
		t.Errorf("%d statuses, %d more descriptors, error %v", len(statuses), taken, err)
	}
}
