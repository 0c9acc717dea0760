package duck

import (
	"testing"

	"ingest/internal/engine"
)

func TestRowGroupsTakeAWholePiece(t *testing.T) {
	for name, c := range map[string]struct {
		part engine.Part
		want int64
	}{
		"small input": {engine.Part{Format: engine.JSONLines, Bytes: 128 << 20, Rows: 1 << 20}, usualGroupRows},
		"JSON lines":  {engine.Part{Format: engine.JSONLines, Bytes: 1 << 30, Rows: 8 << 20}, 294_912},
		"narrow CSV":  {engine.Part{Format: engine.CSV, Bytes: 1 << 30, Rows: 32 << 20}, 294_912},
		"wide CSV":    {engine.Part{Format: engine.CSV, Bytes: 1 << 30, Rows: 1 << 20}, usualGroupRows},
		"Parquet":     {engine.Part{Format: engine.Parquet, Bytes: 1 << 30, Rows: 32 << 20}, usualGroupRows},
	} {
		if got := groupRows([]engine.Part{c.part}); got != c.want {
			t.Errorf("%s: %d rows a group, want %d", name, got, c.want)
		}
	}
}
