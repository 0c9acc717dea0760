package generic

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ingest/internal/lake"
)

type upkeepRig struct {
	*testing.T
	*Workspace
	dir      string
	files    int
	warnings []string
}

func newUpkeepRig(t *testing.T, metadata string) *upkeepRig {
	r := &upkeepRig{T: t, dir: t.TempDir()}
	r.must(errors.Join(os.Mkdir(r.path("landing"), 0o777), os.WriteFile(r.path("metadata.yaml"), []byte(metadata), 0o666)))
	var err error
	r.Workspace, err = Open(Config{Dir: r.dir})
	r.must(err)
	t.Cleanup(func() { r.Close() })
	return r
}

func (r *upkeepRig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *upkeepRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// syncRows runs a sync for each of so many new rows, or one idle sync.
func (r *upkeepRig) syncRows(rows int) {
	r.Helper()
	for range max(rows, 1) {
		file := r.path(fmt.Sprintf("landing/%d.csv", r.files))
		if rows > 0 {
			r.files++
			r.must(os.WriteFile(file, fmt.Appendf(nil, "n\n%d\n", r.files), 0o666))
		}
		result, err := r.Sync(r.Context(), SyncOptions{OnNotice: func(n Notice) { r.warnings = append(r.warnings, n.Message) }})
		r.must(errors.Join(err, os.RemoveAll(file)))
		if result.Status != OK {
			r.Fatalf("%+v", result)
		}
	}
}

func (r *upkeepRig) head(layer string) *lake.Head {
	r.Helper()
	env, err := r.Current(r.Context())
	r.must(err)
	head, err := env.Lake.Open(r.Context(), lake.Name{Layer: layer, Table: "s"})
	r.must(err)
	return head
}

func TestSyncKeepsFilesFew(t *testing.T) {
	t.Parallel()
	r := newUpkeepRig(t, "streams: [{name: s, source: landing}]")
	r.syncRows(200)
	for _, layer := range []string{lake.Bronze, lake.Silver} {
		head := r.head(layer)
		if pin := head.Tables[lake.Target]; pin.Files > 60 || pin.Rows != 200 {
			t.Errorf("%s has %d rows in %d files", layer, pin.Rows, pin.Files)
		}
		first, err := head.TableAt(t.Context(), lake.Target, 0)
		r.must(err)
		if _, err := os.Stat(r.path("lake/" + layer + "/s/" + first.Files()[0].Key())); err != nil {
			t.Errorf("the first version is within the retention, but: %v", err)
		}
	}
	before := r.head(lake.Bronze).Batch
	if r.syncRows(0); r.head(lake.Bronze).Batch != before {
		t.Error("an idle sync committed")
	}
}

func TestSyncExpiresAndVacuums(t *testing.T) {
	t.Parallel()
	r := newUpkeepRig(t, "streams: [{name: s, source: landing, retain: {bronze: 1ms, versions: 1ms}}]")
	r.syncRows(2)
	stored := func() []string {
		files, _ := filepath.Glob(r.path("lake/bronze/s/*.parquet"))
		return files
	}
	for tries := 0; len(stored()) > 0; tries++ { // a run may leave some to the next
		if r.syncRows(0); tries > 50 {
			t.Fatalf("still there: %v", stored())
		}
	}
	bronze, silver := r.head(lake.Bronze), r.head(lake.Silver)
	if bronze.Expired[lake.Target].Rows != 2 || silver.Tables[lake.Target].Rows != 2 {
		t.Errorf("expired: %v; silver: %v", bronze.Expired, silver.Tables)
	}
}

func TestFailedUpkeepBlocksNoData(t *testing.T) {
	t.Parallel()
	r := newUpkeepRig(t, "streams: [{name: s, template: raw, source: landing}]")
	r.syncRows(1)
	files, _ := filepath.Glob(r.path("lake/bronze/s/*.parquet"))
	r.must(os.WriteFile(files[0], []byte("damaged"), 0o666))
	r.syncRows(25)
	rows := r.head(lake.Bronze).Tables[lake.Target].Rows
	if rows != 26 || !strings.Contains(fmt.Sprint(r.warnings), "upkeep of bronze.s failed") {
		t.Errorf("%d rows, and the warnings %q", rows, r.warnings)
	}
}
