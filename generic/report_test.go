package generic

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"ingest/internal/engine"
)

func TestOnlyAFullDiskGetsItsRemedy(t *testing.T) {
	written := &fs.PathError{Op: "write", Path: "a", Err: syscall.ENOSPC}
	for _, c := range []struct {
		err    error
		isFull bool
	}{
		{fmt.Errorf("spool: %w", errors.Join(written, written)), true},
		{engine.NewIOError(errors.New(`IO Error: Could not write file "a": No space left on device`)), true},
		{engine.NewIOError(errors.New(`IO Error: Could not write file "a": Disk quota exceeded`)), true},
		{engine.NewIOError(errors.New(`IO Error: Cannot open file "no space left on device": Permission denied`)), false},
		{engine.NewValueError(errors.New("Invalid Input Error: No space left on device")), false},
		{errors.New("the sink's server said: No space left on device"), false},
	} {
		got := withRemedy(c.err).Error()
		if strings.Contains(got, "free some space") != c.isFull || strings.Contains(got, "\n") {
			t.Errorf("%q became %q", c.err, got)
		}
	}
}
