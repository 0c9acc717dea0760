package files

import (
	"os"
	"testing"
)

func TestWhatAWriterMayYetFinishIsLeft(t *testing.T) {
	for _, snapshots := range []bool{false, true} {
		w := newWorkspace(t, "landing")
		w.config.Snapshots, w.options.Archive = snapshots, "done"
		w.write("landing/a", "1\ncorrupt")
		writer, err := os.OpenFile(w.path("landing/a"), os.O_WRONLY, 0)
		w.must(err)
		first, second := "1", "2"
		if snapshots {
			first, second = "", "1 2"
		}
		w.sync(first)
		w.says(w.warnings, "landing/a is still being written")
		w.says(w.unreadable)
		_, err = writer.WriteAt([]byte("2      \n"), 2)
		w.must(err)
		w.must(writer.Close())
		w.sync(second)
		w.holds("landing")
	}
}
