package lake

import (
	"context"
	"encoding/json"
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake/delta"
)

// Range is what the log proves of a column in one file. The zero value rules nothing out.
type Range struct {
	// Low and High cast to the column's type. If IsBounded, all its values but NULL lie from one to the other.
	Low, High string
	IsBounded bool
	// HasNoNulls and HasOnlyNulls are false if that is not known.
	HasNoNulls, HasOnlyNulls bool
}

// RangeOf is the one source of what a reader may skip a file by.
func RangeOf(file delta.File, column schema.Field) (r Range) {
	kind := column.Type.Kind
	if column.Type.IsNested() || kind == schema.Binary || kind == schema.Null {
		return r
	}
	// A float's text need not be its exact value.
	if value := file.PartitionValues[column.Name]; value != nil && *value != "" && kind != schema.Float32 && kind != schema.Float64 {
		return Range{Low: *value, High: *value, IsBounded: true, HasNoNulls: true}
	}
	// Other tools round times down, cut text and overlook NaN.
	if isForeign(file) {
		return r
	}
	stats := file.Statistics()
	nulls, isCounted := stats.Nulls(column.Name)
	r.Low, r.High, r.IsBounded = stats.Bounds(column)
	r.HasNoNulls, r.HasOnlyNulls = isCounted && nulls == 0, isCounted && nulls == file.StoredRows()
	return r
}

// Skip leaves out the files for which a DuckDB condition on low and high, a column's bounds in the file, is FALSE.
func (t *Table) Skip(ctx context.Context, s *Session, files []delta.File, name string, mayHold sqlb.SQL) ([]delta.File, error) {
	column, found := t.Schema.Find(name)
	if !found {
		return files, nil
	}
	bounds := make([][]string, len(files))
	for i, file := range files {
		if r := RangeOf(file, column); r.IsBounded {
			bounds[i] = []string{r.Low, r.High}
		}
	}
	if !slices.ContainsFunc(bounds, func(pair []string) bool { return pair != nil }) {
		return files, nil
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
