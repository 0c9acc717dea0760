package files

import (
	"bytes"
	"compress/gzip"
	"os"
	"testing"
	"time"

	"ingest/sources"
)

func (w *workspace) move(from, to string) { w.must(os.Rename(w.path(from), w.path(to))) }

func TestAGrownFileGivesItsNewRowsUnderEveryOnChange(t *testing.T) {
	for _, mode := range []string{fail, warn, reread, replace} {
		w := newWorkspace(t, "landing")
		w.options.OnChange = mode
		w.write("landing/a", "1\n")
		w.sync("1")
		w.write("landing/a", "1\n2\n")
		w.sync("2")
		if w.handed[0].Replaces {
			t.Errorf("%s replaced the rows of a file that grew", mode)
		}
		w.says(w.warnings + w.unreadable)
		w.sync("")
	}
}

func TestALogThatNeverRestsIsRead(t *testing.T) {
	w := newWorkspace(t, "landing")
	content := "1\n2"
	w.write("landing/log", content)
	w.whileReading = func(sources.File) {
		content += "0\n3"
		w.write("landing/log", content)
	}
	w.sync("1")
	w.sync("20 30")
	w.whileReading = nil
	w.sync("30 30 3")
}

func TestOnlyTheUnreadableEndOfAGrownFileIsHeld(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.options.Archive = "done"
	w.write("landing/log", "1\n")
	source := w.open()
	batch, err := w.lake.Read(t.Context(), source)
	w.must(err)
	w.lake.Commit(batch)
	w.write("landing/log", "1\n2\ncorrupt")
	for _, want := range []string{"2", ""} {
		w.sync(want)
		w.says(w.unreadable, "landing/log", "truncated")
	}
	w.write("landing/log", "1\n2\n3\n")
	w.sync("3")
	w.holds("done", "1\n2\n3\n")
}

func TestRotation(t *testing.T) {
	for _, maxFiles := range []int{1, 10} {
		w := newWorkspace(t, "landing")
		w.options.MaxFiles = maxFiles
		w.write("landing/log", "1\n")
		w.sync("1")

		w.write("landing/log.1", "1\n2\n", "landing/log", "3\n")
		w.sync("2 3")
		if w.handed[0].Name != "landing/log" {
			t.Errorf("the moved file's rows are labelled %s", w.handed[0].Name)
		}
		w.says(w.warnings, "landing/log.1 was landing/log")

		// Copied and truncated, and the one before it compressed.
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, err := writer.Write([]byte("1\n2\n4\n"))
		w.must(err)
		w.must(writer.Close())
		w.write("landing/log.2.gz", packed.String(), "landing/log.1", "3\n", "landing/log", "")
		w.sync("4")
		w.write("landing/log", "5\n")
		w.move("landing/log.2.gz", "landing/log.3.gz")
		w.sync("5")
		w.sync("")
		w.says(w.unreadable + w.warnings)

		w.options.OnChange = replace
		w.write("landing/log", "6\n")
		w.sync("")
		w.says(w.unreadable, "cannot be swapped")
	}
}

func TestMovesAndCopies(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.options.OnChange = replace
	w.write("landing/a", "a", "landing/b", "b", "landing/day=1/c", "c")
	w.sync("a b c")
	w.move("landing/a", "landing/z")
	w.write("landing/copy", "b")
	w.sync("b")
	w.says(w.warnings, "landing/copy has the content of landing/b")

	w.write("landing/z", "new")
	w.sync("new")
	if !w.handed[0].Replaces || w.handed[0].Name != "landing/a" {
		t.Errorf("the rows that the file gave under its old name stay: %+v", w.handed[0])
	}
	// Under another folder's value, the same content is other rows.
	w.move("landing/day=1", "landing/day=2")
	w.sync("c")

	w.move("landing", "elsewhere")
	w.config.URL = "elsewhere"
	w.sync("")
}

func TestWritesToAnArchivedFileAreLoaded(t *testing.T) {
	for _, diesAfterMoving := range []bool{false, true} {
		w := newWorkspace(t, "landing")
		w.options.Archive = "done"
		w.write("landing/a", "1\n")
		if diesAfterMoving {
			source := w.open()
			batch, err := w.lake.Read(t.Context(), source)
			w.must(err)
			w.lake.Commit(batch)
			w.must(source.Ack(t.Context(), w.lake.At))
		} else {
			w.sync("1")
		}
		w.write("done/a", "1\n2\n")
		w.sync("2")
		if w.handed[0].Name != "landing/a" {
			t.Errorf("the rows are labelled %s", w.handed[0].Name)
		}
		w.sync("")
		w.date("done/a", time.Now().Add(-watchedFor))
		w.sync("")
		w.sync("")
		if len(w.lake.At.Marks) > 0 {
			t.Errorf("a file that has rested is still watched: %v", w.lake.At.Marks)
		}
		w.holds("done", "1\n2\n")
	}
}

func TestAFileWithNoRowsIsReadAgainUnderOtherSettings(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.write("landing/a", " ")
	for i, settings := range []string{"json", "json", "csv"} {
		w.config.Settings = settings
		w.sync("")
		if len(w.handed) != 1-i%2 {
			t.Errorf("sync %d read %v", i, w.handed)
		}
	}
	// The first release quarantined such a file's records, and counted it as read.
	read, err := parseMark("", w.lake.At.Marks["landing/a"])
	w.must(err)
	read.state, read.stamp = unparsed, "old"
	w.lake.At.Marks["landing/a"] = read.String()
	w.sync("")
	if !w.handed[0].Replaces {
		t.Error("its malformed records stay")
	}
}

func TestAnOlderSnapshotSentAgainRollsNothingBack(t *testing.T) {
	for _, archive := range []string{"", "done"} {
		w := newWorkspace(t, "landing")
		w.config.Snapshots, w.options.Archive = true, archive
		for _, day := range []string{"mon", "2026-03-02", "tue"} {
			w.write("landing/"+day, day)
			w.sync(day)
		}
		w.write("landing/mon", "mon")
		w.sync("")
		w.says(w.unreadable)

		w.write("landing/mon", "mended", "landing/2026-03-01 (1)", "late")
		w.sync("")
		w.says(w.unreadable, "landing/mon seems older than landing/tue", "landing/2026-03-01 (1) seems older", "sequence_by")
		w.date("landing/mon", time.Unix(1e9, 0))
		w.sync("mended")
		w.config.Sequenced = true
		w.sync("late")

		w.move("landing", "elsewhere")
		w.config.URL = "elsewhere"
		w.sync("")
	}
}

func TestAFileThatTheFirstReleaseIgnoredGivesItsNewRows(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.write("landing/grown", "1\n", "landing/rewritten", "a\n")
	w.sync("1 a")
	w.write("landing/grown", "1\n2\n", "landing/rewritten", "b\n")
	for name, stored := range w.lake.At.Marks {
		read, err := parseMark(name, stored)
		w.must(err)
		info, err := os.Stat(w.path(name))
		w.must(err)
		read.stamp, read.state = stampOf(fileEntry{Version: versionOf(info)}), differed
		w.lake.At.Marks[name] = read.String()
	}
	w.sync("2")
	w.says(w.unreadable, "landing/rewritten was rewritten")
}
