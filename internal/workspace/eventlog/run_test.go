package eventlog

import (
	"testing"

	"ingest/internal/lake"
	"ingest/internal/metadata/controldb"
)

func TestARunDoesNotWaitForALockedDatabase(t *testing.T) {
	db, err := controldb.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	lock, err := db.Begin()
	if err != nil {
		t.Fatal(err)
	}
	// Had these waited for the lock, they would have given up, and their entries would be lost.
	log := New(db)
	run := log.Start("sync", "test", false)
	run.Event(Event{Level: Info, Kind: "guess", Message: "tabs"})
	_ = lock.Rollback()
	if err := run.Finish(OK); err != nil {
		t.Fatal(err)
	}
	if events, err := log.Events(t.Context(), Filter{}); len(events) != 1 {
		t.Errorf("the log has %v (%v)", events, err)
	}
}

func TestOnlyCountsPassForASummary(t *testing.T) {
	counts := lake.Counts{Read: 2, Written: 1, Dropped: 1}
	for _, c := range []struct {
		flow Flow
		want bool
	}{
		{Flow{Technique: "append", Counts: counts}, true},
		{Flow{Technique: "full", Counts: counts, Reason: "its incremental form failed on 'card-7'"}, false},
		{Flow{Status: Canceled, Error: "cannot convert 'card-7, written 1'"}, false},
	} {
		if event := (Event{Kind: "flow", Message: c.flow.summary()}); event.IsSummary() != c.want {
			t.Errorf("%q: want %v", event.Message, c.want)
		}
	}
}
