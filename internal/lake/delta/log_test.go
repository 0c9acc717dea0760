package delta

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"ingest/internal/engine/schema"
	"ingest/internal/lake/storage"
)

func newLog(t *testing.T) Log { return Log{Store: storage.NewFolder(t.TempDir()), Root: "silver/t"} }

// fill commits versions that each add a file and remove an older one.
func fill(t *testing.T, log Log, versions int) *Snapshot {
	columns, _ := schema.Parse("struct(a bigint, p varchar, s struct(x null, y decimal(9,2)[]), m map(varchar, date))")
	snapshot := Empty()
	file := func(n int) File {
		return File{
			Path: EncodePath(fmt.Sprintf("p=a b%%/%d.parquet", n)), Size: int64(n + 1), ModificationTime: 5, Stats: `{"numRecords":3}`,
			PartitionValues: map[string]*string{"p": new("a b%"), "q": nil}, Tags: map[string]string{"k": "v"},
		}
	}
	for n := range versions {
		actions := []Action{
			{CommitInfo: &CommitInfo{Timestamp: int64(1000 * (n + 1))}}, {Add: new(file(n))}, {Txn: &Txn{AppID: "flow", Version: int64(n)}},
		}
		if n == 0 {
			actions = append(actions, Action{Protocol: &Protocol{MinReaderVersion: 1, MinWriterVersion: 2}}, Action{Metadata: &Metadata{
				ID: "id", Format: Format{Provider: "parquet"}, SchemaString: EncodeSchema(columns.Fields),
				PartitionColumns: []string{"p", "q"}, Configuration: map[string]string{"a": "1", "b": ""},
			}})
		} else if n%3 == 0 {
			actions = append(actions, Action{Remove: file(n-2).Removal(time.Now().UnixMilli(), false)})
		}
		err := log.Commit(t.Context(), int64(n), actions)
		if err == nil {
			snapshot, err = log.CheckpointIfDue(t.Context(), snapshot.Next(actions))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if got, err := snapshot.Metadata.Schema(); err != nil || !got.Equal(columns.Fields) {
		t.Fatalf("the schema came back as %v, %v", got, err)
	}
	return snapshot
}

func TestACheckpointHoldsTheWholeState(t *testing.T) {
	log := newLog(t)
	want := fill(t, log, 101)
	if deleted, err := log.Trim(t.Context(), 100); err != nil || deleted != 101 {
		t.Fatalf("trimmed %d files, %v", deleted, err)
	}
	got, err := log.Snapshot(t.Context(), Latest)
	if err != nil {
		t.Fatal(err)
	}
	if got.Version != 100 || !reflect.DeepEqual(got.Files, want.Files) || !reflect.DeepEqual(got.Txns, want.Txns) ||
		!reflect.DeepEqual(got.Metadata, want.Metadata) || len(got.Tombstones) != 33 {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	if _, err := log.Snapshot(t.Context(), 60); err == nil || !strings.Contains(err.Error(), "cleaned up") {
		t.Errorf("a trimmed version gave %v", err)
	}
}

func TestADamagedCheckpointIsPassedOverAndNeverTrimmedTo(t *testing.T) {
	log := newLog(t)
	want := fill(t, log, 60)
	path := log.Store.Locate(log.key("00000000000000000050.checkpoint.parquet"))
	data, _ := os.ReadFile(path)
	clear(data[20:400])
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	if got, err := log.Snapshot(t.Context(), Latest); err != nil || len(got.Files) != len(want.Files) {
		t.Fatalf("got %v, %v", got, err)
	}
	if deleted, err := log.Trim(t.Context(), 59); deleted > 0 || err == nil {
		t.Errorf("trimmed %d files, %v", deleted, err)
	}
}

func TestACommitNeverOverwritesButMayBeRepeated(t *testing.T) {
	log := newLog(t)
	mine, theirs := []Action{{Txn: &Txn{AppID: "mine"}}}, []Action{{Txn: &Txn{AppID: "theirs"}}}
	if err := errors.Join(log.Commit(t.Context(), 0, mine), log.Commit(t.Context(), 0, mine)); err != nil {
		t.Fatal(err)
	}
	if err := log.Commit(t.Context(), 0, theirs); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a rival's commit gave %v", err)
	}
}

func TestVersionAt(t *testing.T) {
	log := newLog(t)
	fill(t, log, 5)
	for millis, want := range map[int64]int64{999: -1, 1000: 0, 3500: 2, 9000: 4} {
		if got, err := log.VersionAt(t.Context(), time.UnixMilli(millis)); got != want || err != nil {
			t.Errorf("at %d: got %d, %v; want %d", millis, got, err, want)
		}
	}
}

func TestFeaturesAreRefusedByName(t *testing.T) {
	for want, s := range map[string]*Snapshot{
		"v2Checkpoint":     {Protocol: Protocol{MinWriterVersion: 7, WriterFeatures: []string{"v2Checkpoint"}}},
		"columnMapping":    {Metadata: Metadata{Configuration: map[string]string{"delta.columnMapping.mode": "name"}}},
		"typeWidening":     {Protocol: Protocol{MinReaderVersion: 3, ReaderFeatures: []string{"typeWidening-preview"}}},
		"checkConstraints": {Metadata: Metadata{Configuration: map[string]string{"delta.constraints.x": "a > 0"}}},
	} {
		if err := s.CheckWritable(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestStringBoundsRoundOutwards(t *testing.T) {
	long := strings.Repeat("é", 40)
	if got, want := string(stringBound(long, true)), `"`+strings.Repeat("é", 31)+`ê"`; got != want {
		t.Errorf("upper: %s", got)
	}
	if got, want := string(stringBound(long, false)), `"`+strings.Repeat("é", 32)+`"`; got != want {
		t.Errorf("lower: %s", got)
	}
	if got := stringBound(strings.Repeat("\U0010FFFF", 40), true); got != nil {
		t.Errorf("no upper bound exists, but got %s", got)
	}
}
