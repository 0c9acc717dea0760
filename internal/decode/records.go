package decode

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"ingest/internal/decode/infer"
)

// scanFile makes the first pass over a file, and judges what it has as a whole.
func (b *Batch) scanFile(ctx context.Context, f *file) error {
	if f.Loaded > 0 {
		return b.scanGrown(ctx, f)
	}
	// A source that gives the format knows it, and cannot bring the same file again.
	if err := b.scan(ctx, f); err != nil || f.Format != "" || f.Columns != nil {
		return err
	}
	rows, malformed := recordsIn(f.inputs)
	if rows == 0 && malformed > 0 {
		in := f.inputs[slices.IndexFunc(f.inputs, func(in *input) bool { _, bad, _ := in.count(); return bad > 0 })]
		return fmt.Errorf("none of its %d record(s) can be read as %s (%s); correct the row's format or options, or repair or remove the file",
			malformed, in.format, in.pieces[0].first.firstReason)
	}
	if rows == 0 && f.isUnended() {
		f.inputs[0].tree = infer.NewTree(f.inputs[0].context) // its header may be cut, and half a name must not become a column
	}
	return nil
}

func recordsIn(inputs []*input) (rows, malformed int64) {
	for _, in := range inputs {
		good, bad, _ := in.count()
		rows, malformed = rows+good, malformed+bad
	}
	return rows, malformed
}

func (f *file) isUnended() bool { return len(f.inputs) == 1 && f.inputs[0].unended }

// lacksLastBreak reports whether the input's last record would read as well if it were cut short.
func (in *input) lacksLastBreak() bool {
	if in.format != formatCSV && in.format != formatText || in.size == 0 {
		return false
	}
	last := []byte{in.head[len(in.head)-1]}
	if !in.isAll() {
		_ = in.withFile(func(file *os.File) error { // a file that is gone fails when it is next read
			_, err := file.ReadAt(last, in.size-1)
			return err
		})
	}
	return !strings.ContainsAny(string(last), "\r\n")
}

// seemsCut reports whether a value that upsets a column of dates or numbers is the start of one.
// A cut row can be taken back, but the type that it gives a new column would stay.
func seemsCut(value string, before, after infer.Seen) bool {
	had, gained := before&infer.Kinds, after&^before&(infer.Text|infer.Number)
	if had == 0 || gained == 0 {
		return false
	}
	return had&^infer.Temporal == 0 && strings.Trim(value, "0123456789-/.:+T ") == "" || had == infer.Number && value == "-"
}
