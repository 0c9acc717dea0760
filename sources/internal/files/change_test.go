package files

import (
	"errors"
	"os"
	"testing"
	"time"

	"ingest/sources"
)

func TestTouchedAndCopiedFilesAreNotChanged(t *testing.T) {
	for _, mode := range []string{fail, warn, reread, replace} {
		w := newWorkspace(t, "landing")
		w.options.OnChange = mode
		w.write("landing/a", "a", "landing/b", "b")
		w.sync("a b")
		w.date("landing/a", time.Now().Add(time.Hour))
		w.must(os.Remove(w.path("landing/b")))
		w.write("landing/b", "b")
		w.sync("")
		w.says(w.warnings)
		w.sync("")
		if len(w.batches[0].Advance.Marks) > 0 {
			t.Error("touched files are examined again and again")
		}
	}
}

func TestRewriteOfTheSameSizeAndTimeIsSeen(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.options.OnChange = reread
	for _, content := range []string{"1", "2", "3", "1", "2", "3"} {
		w.write("landing/a", content)
		w.date("landing/a", time.Unix(1e9, 0))
		w.sync(content)
		if w.handed[0].Replaces {
			t.Error("append replaced rows")
		}
	}
}

func TestRewrittenFileFailsUntilItIsSettled(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.write("landing/a", "old", "landing/b", "old")
	w.sync("old old")
	w.write("landing/a", "new", "landing/b", "longer")
	for range 2 {
		w.sync("")
		w.says(w.unreadable, "landing/a", "landing/b", "options.on_change")
	}
	w.options.OnChange = warn
	w.sync("")
	w.says(w.warnings, "landing/a", "landing/b", "options.on_change", "--reread")
	w.says(w.unreadable)
	w.write("landing/b", "old")
	w.options.OnChange = replace
	w.sync("new")
	w.says(w.warnings)
	if !w.handed[0].Replaces {
		t.Error("the old rows stay")
	}
	w.sync("")
	w.write("landing/a", "")
	w.sync("")
	w.says(w.warnings, "landing/a", "empty")
}

func TestAnUploadThatHadBegunLoadsLater(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.write("landing/a", "", "landing/b", "\n")
	w.sync("")
	w.write("landing/a", "a", "landing/b", "\nb")
	w.sync("a b")
	w.says(w.warnings)
}

func TestCorruptFileHoldsUpNoOther(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.options.MaxFiles = 1
	w.write("landing/a", "a", "landing/b", "corrupt", "landing/c", "c")
	for _, want := range []string{"a c", ""} {
		w.sync(want)
		if w.unreadable != "landing/b: it is truncated" {
			t.Errorf("got %q", w.unreadable)
		}
	}
	w.write("landing/b", "b")
	w.sync("b")
	w.says(w.unreadable)
}

func TestFileThatChangesAsItIsReadIsNotCommitted(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.write("landing/a", "a", "landing/b", "half")
	w.whileReading = func(sources.File) { w.write("landing/b", "half whole") }
	w.sync("a")
	w.says(w.warnings, "landing/b", "min_age")
	w.whileReading = nil

	source := w.open()
	_, err := w.lake.Read(t.Context(), source)
	w.must(err)
	w.write("landing/b", "half whole more")
	if err := source.(sources.Verifier).Verify(t.Context()); !errors.Is(err, sources.ErrAgain) {
		t.Errorf("a change between Read and the commit gave %v", err)
	}
	w.sync("half whole more")
}

func TestSnapshots(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.config.Snapshots, w.options.MaxFiles = true, 1
	w.write("landing/1/a", "1a", "landing/1/x/b", "1b", "landing/2/a", "2a", "landing/2/b", "corrupt", "landing/3", "3",
		"landing/4/a", "4a", "landing/4/b.part", "4b")
	w.sync("1a 1b 3")
	w.says(w.unreadable, "snapshot landing/2", "landing/2/b")
	w.says(w.warnings, "landing/4/b.part")
	first := w.batches[0].Handed
	if len(first) != 2 || first[0].Snapshot != first[1].Snapshot || first[0].Modified != first[1].Modified ||
		first[0].Snapshot == w.handed[2].Snapshot {
		t.Fatalf("got %+v", w.handed)
	}
	third := w.handed[2]

	w.write("landing/2/b", "2b", "landing/1/a", "1a")
	w.must(os.Rename(w.path("landing/4/b.part"), w.path("landing/4/b")))
	w.sync("2a 2b 4a 4b")
	w.write("landing/1/c", "1c")
	w.sync("")
	w.says(w.unreadable, "landing/1", "roll the table back")
	w.options.OnChange = reread
	w.sync("1a 1c 1b")

	for _, content := range []string{"", "3"} {
		w.write("landing/3", content)
		w.date("landing/3", time.Unix(1e9, 0))
		w.sync(content)
		if len(w.handed) != 1 || !w.handed[0].Modified.After(third.Modified) || w.handed[0].Snapshot == third.Snapshot {
			t.Fatalf("%+v does not follow %+v", w.handed, third)
		}
		third = w.handed[0]
	}
}

func TestArchiveTakesOnlyWhatWasLoaded(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.options.Archive = "done"
	w.write("landing/x/a.csv", "a", "landing/b.csv", "corrupt")
	for _, content := range []string{"a", "a", "c"} {
		w.write("landing/x/a.csv", content)
		w.sync(content)
	}
	w.holds("done/x", "a", "a", "c")
	w.holds("landing", "corrupt")
	w.must(os.Rename(w.path("done"), w.path("stored")))
	w.sync("")
	if len(w.lake.At.Marks) > 0 {
		t.Errorf("archived files are remembered: %v", w.lake.At.Marks)
	}

	w.write("landing/d.csv", "d")
	source := w.open()
	batch, err := w.lake.Read(t.Context(), source)
	w.must(err)
	w.lake.Commit(batch)
	w.write("landing/d.csv", "d unread")
	w.must(source.Ack(t.Context(), w.lake.At))
	w.holds("landing", "corrupt", "d unread")
	w.sync("unread")
	w.holds("done", "d unread")
}

func TestArchiveAcrossCrashes(t *testing.T) {
	for _, source := range []string{"landing", "landing/a"} {
		w := newWorkspace(t, source)
		w.options.Archive = "done"
		crash := func(content string, afterAck bool) {
			w.write("landing/a", content)
			source := w.open()
			batch, err := w.lake.Read(t.Context(), source)
			w.must(err)
			w.lake.Commit(batch)
			if len(batch.Records) != 1 {
				t.Fatalf("%s: got %v", content, batch.Records)
			}
			if afterAck {
				w.must(source.Ack(t.Context(), w.lake.At))
			}
		}
		crash("1", false)
		w.date("landing/a", time.Unix(1e9, 0))
		w.sync("")
		crash("2", true)
		crash("3", true)
		w.write("landing/a", "3")
		w.sync("3")
		w.sync("")
		w.holds("done", "1", "2", "3", "3")
		w.holds("landing")
	}
}

func TestArchivingALinkKeepsItsContent(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.options.Archive = "deep/done"
	w.write("real", "r", "landing/a", "a")
	w.must(os.Symlink("../real", w.path("landing/r")))
	w.sync("a r")
	w.holds("deep/done", "a", "r")
	w.holds("landing")
	w.holds("real", "r")
}
