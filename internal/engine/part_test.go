package engine

import (
	"slices"
	"testing"
)

func TestRunsKeepEveryPartInOrder(t *testing.T) {
	parts := func(format PartFormat, count int, bytes int64) []Part {
		return slices.Repeat([]Part{{Format: format, Bytes: bytes, Rows: 1}}, count)
	}
	large := []Part{{Format: Parquet, Bytes: 4 * SliceBytes, Rows: 4, Groups: []int64{1, 1, 1, 1}}}
	for _, c := range []struct {
		parts []Part
		rows  []int64
	}{
		{nil, nil},
		{parts(CSV, 1030, 10), []int64{1024, 6}},
		{parts(JSONLines, 9, 3*SliceBytes/2), []int64{4, 4, 1}},
		{parts(Parquet, 5, SliceBytes), []int64{2, 2, 1}},
		{slices.Concat(parts(Parquet, 1, 10), large, parts(Parquet, 3, 10)), []int64{1, 2, 2, 3}},
	} {
		var rows []int64
		for i, run := range Runs(c.parts, 2, true) {
			rows = append(rows, 0)
			for _, part := range run {
				rows[i] += part.Rows
			}
		}
		if !slices.Equal(rows, c.rows) {
			t.Errorf("the runs have %v rows; want %v", rows, c.rows)
		}
	}
}
