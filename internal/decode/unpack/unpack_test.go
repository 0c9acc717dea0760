package unpack

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	w.Close()
	return packed.String()
}

func zstded(text string) string {
	w, _ := zstd.NewWriter(nil)
	return string(w.EncodeAll([]byte(text), nil))
}

// zipped packs names and contents, given in turn.
func zipped(pairs ...string) string {
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	for pair := range slices.Chunk(pairs, 2) {
		entry, _ := w.Create(pair[0])
		_, _ = entry.Write([]byte(pair[1]))
	}
	w.Close()
	return packed.String()
}

func tarred(name, text string) string {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	_ = w.WriteHeader(&tar.Header{Name: name, Size: int64(len(text)), Mode: 0o644})
	_, _ = w.Write([]byte(text))
	w.Close()
	return packed.String()
}

// bzipped is "a\n", since Go has no bzip2 writer.
func bzipped() string {
	data, _ := hex.DecodeString("425a6839314159265359633ed6e2000000c100001020002000210082b177245385090633ed6e20")
	return string(data)
}

// unpacked returns name=content for each member.
func unpacked(t *testing.T, name, data string, maxBytes int64) ([]string, error) {
	t.Helper()
	path, scratch := filepath.Join(t.TempDir(), "file"), t.TempDir()
	if err := os.WriteFile(path, []byte(data), 0o644); err != nil {
		t.Fatal(err)
	}
	members, err := Open(context.Background(), path, name, Options{func() (string, error) { return scratch, nil }, maxBytes})
	if left, _ := os.ReadDir(scratch); err != nil && len(left) > 0 {
		t.Errorf("%s: %d files were left after %v", name, len(left), err)
	}
	var found []string
	for _, member := range members {
		content, err := os.ReadFile(member.Path)
		if err != nil {
			t.Fatal(err)
		}
		found = append(found, member.Name+"="+string(content))
	}
	return found, err
}

func TestOpen(t *testing.T) {
	workbook := zipped("[Content_Types].xml", "<x/>", "xl/workbook.xml", "<y/>")
	for _, c := range []struct {
		name, data string
		want       []string
	}{
		{"a.csv", "BZh9,x\n", []string{"a.csv=BZh9,x\n"}},
		{"a.csv.gz", "plain", []string{"a.csv=plain"}},
		{"a.csv", gzipped("a"), []string{"a.csv=a"}},
		{"a.csv.GZ", gzipped("a") + gzipped("") + gzipped("b") + "\x00\x00", []string{"a.csv=ab"}},
		{"a.json.zst", zstded("a") + zstded("b"), []string{"a.json=ab"}},
		{"a.csv.bz2", bzipped(), []string{"a.csv=a\n"}},
		{"a.tgz", gzipped(tarred("./x/b.csv", "b")), []string{"a.tar/x/b.csv=b"}},
		{"a.xlsx.gz", gzipped(workbook), []string{"a.xlsx=" + workbook}},
		{"empty.zip", zipped(), nil},
		{
			"a.zip", zipped("z.csv.gz", gzipped("z"), "__MACOSX/z.csv", "-", "d/", "", "d/.DS_Store", "-", `..\d\b.csv`, "b"),
			[]string{"a.zip/d/b.csv=b", "a.zip/z.csv=z"},
		},
	} {
		if got, err := unpacked(t, c.name, c.data, 0); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestEveryTruncationIsAnError(t *testing.T) {
	text := strings.Repeat("1,abc\n", 20)
	for name, data := range map[string]string{
		"a.gz": gzipped(text), "a.zst": zstded(text), "a.bz2": bzipped(), "a.zip": zipped("a", text),
	} {
		for size := 1; size < len(data); size++ {
			if got, err := unpacked(t, name, data[:size], 0); err == nil || !strings.Contains(err.Error(), "truncated") {
				t.Errorf("%s cut to %d of %d bytes: got %q, %v", name, size, len(data), got, err)
			}
		}
	}
	for name, data := range map[string]string{"second.gz": gzipped(text) + "\x1f\x8b", "a.tar": tarred("a", text)[:1024]} {
		if got, err := unpacked(t, name, data, 0); err == nil {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestRefusals(t *testing.T) {
	big := strings.Repeat("0", 1<<20)
	for _, c := range []struct{ data, want string }{
		{gzipped(big), "options.max_unpacked"},
		{zipped("a", big[:60_000], "b", big[:60_000]), "options.max_unpacked"},
		{gzipped(gzipped(gzipped(gzipped(gzipped("a"))))), "layers deep"},
		{"\xfd7zXZ\x00abc", "xz files cannot be opened"},
	} {
		if _, err := unpacked(t, "a", c.data, 100_000); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func FuzzOpen(f *testing.F) {
	for _, seed := range []string{gzipped("a"), zstded("a"), bzipped(), zipped("a", "b"), tarred("a", "b")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		const limit = 1 << 20
		if got, _ := unpacked(t, "a", data, limit); len(strings.Join(got, "")) > limit+100*len(data)+2 {
			t.Fatalf("%d bytes expanded past the limit", len(data))
		}
	})
}
