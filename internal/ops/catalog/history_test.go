package catalog

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ingest/internal/engine/schema"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/lake/storage"
	"ingest/internal/pipeline/flow"
)

func TestSchemaHistoryOfALongAndTrimmedLog(t *testing.T) {
	dir := t.TempDir()
	store := storage.NewFolder(dir)
	log, snapshot := delta.Log{Store: store, Root: "t"}, delta.Empty()
	const last = 249
	var columns schema.Schema
	for version := range int64(last + 1) {
		actions := []delta.Action{{CommitInfo: &delta.CommitInfo{Timestamp: 1 + version}}}
		if version == 0 || version == 1 || version == 230 || version == last {
			columns = append(columns, schema.Field{Name: fmt.Sprint("c", version), Type: schema.Of(schema.Int64)})
			actions = append(actions, delta.Action{Protocol: &delta.Protocol{MinReaderVersion: 1, MinWriterVersion: 2}},
				delta.Action{Metadata: &delta.Metadata{ID: "t", SchemaString: delta.EncodeSchema(columns)}})
		}
		err := log.Commit(t.Context(), version, actions)
		if err == nil {
			snapshot, err = log.CheckpointIfDue(t.Context(), snapshot.Next(actions))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	history := func() string {
		catalog := New(&flow.Env{Lake: lake.NewReadOnly(store)}, nil)
		changes, err := catalog.schemaHistory(t.Context(), lake.Name{}, lake.Pin{Root: "t", Version: last}, columns)
		if err != nil {
			t.Fatal(err)
		}
		var lines []string
		for _, change := range changes {
			lines = append(lines, fmt.Sprint(change.Version, change.Changes))
		}
		return strings.Join(lines, ", ")
	}
	const recent = "230 [added c230 BIGINT], 249 [added c249 BIGINT]"
	if got := history(); got != "0 [created with 1 column], 1 [added c1 BIGINT], "+recent {
		t.Errorf("got %s", got)
	}
	if _, err := log.Trim(t.Context(), 220); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(dir, "t/_delta_log/00000000000000000001.json")); err == nil {
		t.Fatal("nothing was trimmed")
	}
	got := history()
	if !strings.HasSuffix(got, "[had 2 columns; earlier versions were cleaned up], "+recent) || strings.Contains(got, "created") {
		t.Errorf("after a trim, got %s", got)
	}
}
