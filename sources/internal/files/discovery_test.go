package files

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ingest/sources"
	"ingest/sources/internal/conformance"
)

func TestConformance(t *testing.T) {
	for _, archive := range []string{"", "landing/done"} {
		t.Run("archive="+archive, func(t *testing.T) {
			conformance.Run(t, func(t *testing.T) conformance.Fixture {
				w := newWorkspace(t, "landing")
				w.must(os.Mkdir(w.path("landing"), 0o755))
				w.options.MaxFiles, w.options.Archive = 3, archive
				missing := w.config
				missing.URL = "nowhere/*.csv"
				return conformance.Fixture{
					Connector: Connector(), Config: w.config, Limit: 3, Missing: missing, MissingName: "nowhere",
					Produce: func(records []string) {
						for _, record := range records {
							w.write("landing/"+record+".csv", record)
						}
					},
				}
			})
		})
	}
}

func TestWhatASourceTakes(t *testing.T) {
	for source, want := range map[string]string{
		".":                    "bracket a b c r1 rb spark top",
		"landing":              "a b c r1 rb spark",
		"landing/a.csv":        "a",
		"landing/*.csv":        "a r1 rb spark",
		"landing/**/*.json":    "c",
		"landing/*/*.csv":      "b spark",
		"l*/{a,a/b}.csv":       "a b",
		"landing/r[1].csv":     "rb",
		"landing/r[12].csv":    "r1",
		"in[1]/*.csv":          "bracket",
		"landing/*.xml":        "",
		"landing/_staging":     "staged",
		"file://landing/a.csv": "a",
	} {
		t.Run(source, func(t *testing.T) {
			w := newWorkspace(t, source)
			w.write("landing/a.csv", "a", "landing/a/b.csv", "b", "landing/a/x/c.json", "c", "landing/r1.csv", "r1", "landing/r[1].csv", "rb",
				"landing/s.csv/part-0.csv", "spark", "top.csv", "top", "in[1]/x.csv", "bracket", "landing/_staging/x.csv", "staged")
			for _, name := range []string{
				"landing/.x.csv", "landing/_x.csv", "landing/~$x.csv", "landing/x.csv.tmp", "landing/x.csv.part", "landing/.git/x.csv",
				"landing/up.tmp/x.csv", "lake/bronze/x.csv", "control.db", "control.db-wal", "metadata.yaml", "metadata/x.yaml",
			} {
				w.write(name, "skipped")
			}
			w.sync(want)
			w.sync("")
		})
	}
}

func TestRespellingAndMovingRereadNothing(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.write("landing/a.csv", "a", "landing/caf\xe9.csv", "b")
	w.sync("a b")
	w.says(w.handed[0].Name+" "+w.handed[1].Name, "landing/a.csv landing/caf%E9.csv")
	alias := filepath.Join(t.TempDir(), "alias")
	w.must(os.Symlink(w.config.Dir, alias))
	for _, w.config.URL = range []string{
		"./landing/", "landing/*.csv", "landing/a.csv", ".", w.path("landing"), alias + "/landing", "landing/../landing",
	} {
		w.sync("")
	}
	moved := filepath.Join(t.TempDir(), "moved")
	w.date("landing/a.csv", time.Unix(1e9, 0))
	w.must(os.Rename(w.config.Dir, moved))
	w.config.Dir, w.config.URL = moved, "landing/a*"
	w.sync("")
	w.says(w.warnings)

	w.write("../outside/c.csv", "c")
	w.config.URL = "../outside"
	w.sync("c")
	w.config.URL = w.path("../outside")
	w.sync("")
}

func TestLinksAddEachFileOnce(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.write("landing/day/a.csv", "a", "elsewhere/b.csv", "b", "single.csv", "c", "other.csv", "unwanted", "lake/x/y.csv", "unwanted")
	for link, target := range map[string]string{
		"landing/current": "day", "landing/a.csv": "day/a.csv", "landing/day/loop": "..", "landing/up": "..", "landing/lake": "../lake/x",
		"landing/far": "../elsewhere", "landing/far2": "../elsewhere", "elsewhere/back": "../landing", "landing/one.csv": "../single.csv",
		"landing/broken.csv": "gone",
	} {
		w.must(os.Symlink(target, w.path(link)))
	}
	w.sync("a b c")
	w.says(w.unreadable, "landing/broken.csv", "link")
}

func TestFoldersBecomeConstants(t *testing.T) {
	var got []string
	for _, c := range constants("in/k=0/city=S%C3%A3o%20Paulo/n=__HIVE_DEFAULT_PARTITION__/p=100%/=x/K=a=b+c/f=1.csv") {
		if c.Value == nil {
			c.Value = new("NULL")
		}
		got = append(got, c.Name+":"+*c.Value)
	}
	if want := "city:São Paulo n:NULL p:100% K:a=b+c"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLateAndYoungFiles(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.options.MinAge = time.Hour
	w.write("landing/m.csv", "m", "landing/young.csv", "young")
	w.date("landing/m.csv", time.Now().Add(-2*time.Hour))
	w.sync("m")
	w.write("landing/a.csv", "late")
	w.date("landing/a.csv", time.Unix(0, 0))
	w.sync("late")
	w.says(w.warnings)
	w.date("landing/young.csv", time.Now().Add(time.Hour))
	w.sync("")
	w.says(w.warnings, "landing/young.csv is dated in the future")
	w.options.MinAge = 0
	w.sync("young")
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	w := newWorkspace(t, "landing")
	w.options.MaxBytes = 4
	w.write("landing/1", "aa", "landing/2", "bb", "landing/3", "enormous", "landing/4", "d")
	w.sync("aa bb enormous d")
	if len(w.batches) != 3 {
		t.Errorf("got %d batches, want 3", len(w.batches))
	}
}

func TestRefusedSources(t *testing.T) {
	for _, c := range []struct{ source, archive, want string }{
		{"landing/b.csv", "", "landing/b.csv does not exist"},
		{"landing/[a", "", "not a valid pattern"},
		{"landing", ".", "options.archive"},
		{"table", "", "format: delta"},
	} {
		w := newWorkspace(t, c.source)
		w.write("landing/a.csv", "a", "table/_delta_log/0.json", "{}")
		w.options.Archive = c.archive
		_, err := Connector().Open(t.Context(), w.config)
		w.says(fmt.Sprint(err), c.want)
	}
}

// BenchmarkOneNewFile reports what finding one new file among many costs, over a bare listing with sizes and times.
func BenchmarkOneNewFile(b *testing.B) {
	config := sources.Config{URL: ".", Dir: b.TempDir(), Options: defaultOptions()}
	at := sources.Position{Marks: map[string]string{}}
	for i := range 100_001 {
		name := fmt.Sprintf("%06d.csv", i)
		if err := os.WriteFile(filepath.Join(config.Dir, name), []byte("a"), 0o644); err != nil {
			b.Fatal(err)
		}
		if info, _ := os.Stat(filepath.Join(config.Dir, name)); i > 0 {
			at.Marks[name] = mark{stamp: stampOf(fileEntry{Version: versionOf(info)})}.String()
		}
	}
	var listing, reading time.Duration
	for b.Loop() {
		began := time.Now()
		dir, _ := os.Open(config.Dir)
		_, _ = dir.Readdir(-1)
		dir.Close()
		listed := time.Now()
		source, err := Connector().Open(b.Context(), config)
		if err != nil {
			b.Fatal(err)
		}
		advance, err := source.Read(b.Context(), at, (&conformance.Lake{T: b}).Batch())
		if err != nil || len(advance.Marks) != 1 {
			b.Fatal(len(advance.Marks), err)
		}
		listing, reading = listing+listed.Sub(began), reading+time.Since(listed)
	}
	b.ReportMetric(float64(reading)/float64(listing), "x-listing")
}
