package testkit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"ingest/generic"
)

const renamedMetadata = `
streams:
  - name: %[1]s
    %[2]s
    source: landing
    expectations: [{name: positive, expr: n > 0, action: quarantine}]
    gold: [{name: total, sql: "SELECT sum(n) AS total FROM silver.%[1]s"}]
  - {name: copy, source: silver.%[1]s}
`

// beforeRename returns a workspace whose YAML has renamed a stream, and whose first file is gone.
func beforeRename(t *testing.T) string {
	dir := t.TempDir()
	put := func(name, text string) { write(t, filepath.Join(dir, name), text) }
	put("metadata.yaml", fmt.Sprintf(renamedMetadata, "acme", ""))
	put("landing/1.csv", "n\n1\n-1\n")
	if err := errors.Join(attempt(t, dir, Step{Args: []string{"sync"}}, nil), os.Remove(filepath.Join(dir, "landing/1.csv"))); err != nil {
		t.Fatal(err)
	}
	put("metadata.yaml", fmt.Sprintf(renamedMetadata, "vendor", "renamed_from: acme"))
	put("landing/2.csv", "n\n2\n")
	return dir
}

func finishRename(t *testing.T, dir, after string) {
	t.Helper()
	const check = `SELECT 'a count' WHERE [(SELECT count(*) FROM bronze.vendor), (SELECT count(*) FROM quarantine.vendor),
		(SELECT count(*) FROM silver.copy), (SELECT total FROM gold.total)] <> [3, 1, 2, 3]`
	finishWith(t, dir, Step{Name: "rename", Args: []string{"sync"}}, check, after)
	if left, _ := filepath.Glob(filepath.Join(dir, "lake/*/acme/*/*")); len(left) > 0 {
		t.Fatalf("after %s, these are left: %s", after, strings.Join(left, " "))
	}
}

func TestRenameSurvivesDeathAtAnyWrite(t *testing.T) {
	t.Parallel()
	before := beforeRename(t)
	first, stride := Stride(t, 7)
	for n := int64(first + 1); ; n += int64(stride) {
		var writes atomic.Int64
		dir := copyOf(t, before)
		_ = attempt(t, dir, Step{Args: []string{"sync"}}, wrapWith(func(isWrite bool, do func() error) error {
			if isWrite && writes.Add(1) >= n {
				return errors.New("the process is dead")
			}
			return do()
		}))
		finishRename(t, dir, fmt.Sprintf("death at write %d", n))
		if writes.Load() < n {
			return
		}
	}
}

// The two workspaces share the lake and no lock, as two hosts do.
func TestRenameOnTwoHostsAtOnce(t *testing.T) {
	t.Parallel()
	dir := beforeRename(t)
	other := copyOf(t, dir)
	lake := filepath.Join(other, "lake")
	if err := errors.Join(os.RemoveAll(lake), os.Symlink(filepath.Join(dir, "lake"), lake)); err != nil {
		t.Fatal(err)
	}
	var hosts sync.WaitGroup
	for _, host := range []string{dir, other} {
		w := open(t, host, nil)
		hosts.Go(func() {
			defer w.Close()
			_, _ = w.Sync(t.Context(), generic.SyncOptions{Streams: []string{"copy"}}) // either may lose, and the lake must be right
		})
	}
	hosts.Wait()
	finishRename(t, dir, "a race")
}
