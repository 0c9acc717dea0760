package delta

import (
	"context"
	"math"
)

// Join writes the row groups of some Parquet files, in order, as one file. The error may be ErrOtherColumns.
func Join(ctx context.Context, to, first string, others ...string) error {
	end, err := PatchOf(first, math.MaxInt64, math.MaxInt64)
	if err != nil {
		return err
	}
	return end.Apply(ctx, to, others...)
}

// CountGroups returns how many row groups a Parquet file has.
func CountGroups(path string) (int, error) {
	footer, _, err := readFooter(path)
	if err != nil {
		return 0, err
	}
	return len(footer.RowGroups), nil
}
