package lake

import (
	"context"
	"encoding/json"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// Skip leaves out the files for which a DuckDB condition on low and high, a column's bounds in the file, is FALSE.
func (t *Table) Skip(ctx context.Context, s *Session, files []delta.File, name string, mayHold sqlb.SQL) ([]delta.File, error) {
	column, found := t.Schema.Find(name)
	// The bounds of floats say nothing of NaN, which is above them all.
	if kind := column.Type.Kind; !found || column.Type.IsNested() || slices.Contains(unbounded, kind) {
		return files, nil
	}
	bounds := make([][]string, len(files))
	for i, file := range files {
		if value := file.PartitionValues[column.Name]; value != nil && *value != "" {
			bounds[i] = []string{*value, *value}
		} else if low, high, known := file.Statistics().Bounds(column); known && !isForeign(file) { // others round times down
			bounds[i] = []string{low, high}
		}
	}
	text, err := json.Marshal(bounds)
	if err != nil {
		return nil, err
	}
	listed := sqlb.F(`SELECT n - 1 AS n, $1 AS low, $2 AS high FROM unnest(from_json($3, '[["VARCHAR"]]')) WITH ORDINALITY AS t(pair, n)`,
		sqlb.Cast(sqlb.F("pair[1]"), column.Type), sqlb.Cast(sqlb.F("pair[2]"), column.Type), sqlb.String(string(text)))
	rows, err := s.Rows(ctx, sqlb.F("SELECT n FROM ($1) AS files WHERE ($2) IS NOT FALSE ORDER BY n", listed, mayHold))
	kept := make([]delta.File, len(rows))
	for i, row := range rows {
		kept[i] = files[row.Int(0)]
	}
	return kept, err
}

var unbounded = []schema.Kind{schema.Float32, schema.Float64, schema.Binary, schema.Null}
