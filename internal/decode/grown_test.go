package decode

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"ingest/internal/engine"
	"ingest/internal/testkit"
	"ingest/sources"
)

func countRows(parts []engine.Part) (rows int) {
	for _, part := range parts {
		rows += int(part.Rows)
	}
	return rows
}

// growsInto checks that a file read up to a cut, and then on from there, gives what it gives when read whole.
func growsInto(t *testing.T, name, content string, cut int) {
	t.Helper()
	s := newStream(t, "")
	want := s.load(s.file(name, content))
	first := s.load(s.file(name, content[:cut]))
	if first.results[0].Err != nil || first.Rows == 0 {
		return // it is held, or is read again whole
	}
	grown := s.file(name, content)
	grown.Loaded = int64(cut)
	second := s.load(grown)
	if second.err != nil || second.results[0].Err != nil {
		t.Fatalf("%s cut at %d: %v, %v", name, cut, second.err, second.results[0].Err)
	}
	rowsCut, malformedCut := countRows(second.Files[0].Cut), countRows(second.Files[0].CutMalformed)
	rows := append(slices.Clip(first.rows[:len(first.rows)-rowsCut]), second.rows...)
	malformed := append(slices.Clip(first.malformed[:len(first.malformed)-malformedCut]), second.malformed...)
	if !reflect.DeepEqual(rows, want.rows) || fmt.Sprint(malformed) != fmt.Sprint(want.malformed) {
		t.Errorf("%s cut after %q:\n%v %q\nwant\n%v %q", name, content[max(cut-20, 0):cut], rows, malformed, want.rows, want.malformed)
	}
	if rowsCut > 2 || malformedCut > 2 {
		t.Errorf("%s cut at %d: %d rows and %d malformed records were taken back", name, cut, rowsCut, malformedCut)
	}
}

func TestAFileCutAnywhereGrowsIntoItsRecords(t *testing.T) {
	for name, content := range map[string]string{
		"a.csv":   "name,note\r\na,b\r\nŁódź,\"x,\r\ny,z\r\n\"\"q\"\"\"\r\ntoo,many,values\r\na,b\r\nlast,één",
		"a.jsonl": "{\"a\":\"x\"}\nnot json\n{\"a\":\"Łódź\"}\n\n{\"a\":\"x\"}",
		"a.log":   "one\none\n\nŁódź two\nthree",
	} {
		first, step := testkit.Stride(t, 3)
		for cut := first + 1; cut < len(content); cut += step {
			growsInto(t, name, content, cut)
		}
	}
}

func TestOnlyTheEndsOfALargeGrownFileAreDecoded(t *testing.T) {
	defer func(was int64) { overlap = was }(overlap)
	overlap = 1000
	content := "name,note\n"
	for i := range 500 {
		content += fmt.Sprintf("n%d,\"a\nb%d,c\"\n", i, i)
	}
	content += "too,many,values\nend,end\n"
	first, step := testkit.Stride(t, 9)
	for cut := len(content) - 60 + first; cut < len(content); cut += step {
		growsInto(t, "a.csv", content, cut)
	}

	s := newStream(t, "")
	grown := s.file("a.csv", content)
	grown.Loaded = int64(strings.Index(content, "too"))
	s.batch(func(b *Batch) error {
		_, err := b.Files(t.Context(), []sources.File{grown})
		if read := b.files[0].inputs[0].size; read > 4*overlap {
			t.Errorf("%d bytes of %d were decoded", read, len(content))
		}
		return err
	})
}
