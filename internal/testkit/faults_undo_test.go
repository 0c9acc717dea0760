package testkit

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"ingest/generic"
	"ingest/internal/ops"
)

const expiringMetadata = `
streams:
  - name: s
    source: landing
    cdc_keys: [k]
    sequence_by: [n]
    scd_type: 2
    expectations: [{name: positive, expr: n > 0, action: quarantine}]
    gold: [{name: total, sql: "SELECT sum(n) AS total FROM silver.s"}]
    %s
`

// Upkeep expires, compacts and vacuums every table here. What it leaves half done must cost no row, and the next finishes it.
func TestUpkeepSurvivesDeathAtAnyWrite(t *testing.T) {
	t.Parallel()
	before, sync, maintain := t.TempDir(), Step{Name: "sync", Args: []string{"sync"}}, Step{Name: "maintain", Args: []string{"maintain"}}
	land := func(dir string, n int) {
		write(t, filepath.Join(dir, "landing", fmt.Sprint(n, ".csv")), fmt.Sprintf("k,n\n1,%d\n%[1]d0,%[1]d\n2,-1\n", n))
	}
	write(t, filepath.Join(before, "metadata.yaml"), fmt.Sprintf(expiringMetadata, ""))
	for n := 1; n <= 3; n++ {
		land(before, n)
		if err := attempt(t, before, sync, nil); err != nil {
			t.Fatal(err)
		}
	}
	write(t, filepath.Join(before, "metadata.yaml"), fmt.Sprintf(expiringMetadata, "retain: {bronze: 1ms, quarantine: 1ms, events: 1ms}"))
	const isWhole = `SELECT 'silver or gold' WHERE
		[(SELECT count(*) FROM silver.s), (SELECT sum(__END_AT) FROM silver.s), (SELECT total FROM gold.total)] <> [8, 9, 20]`
	const hasExpired = " UNION ALL SELECT 'bronze' FROM bronze.s UNION ALL SELECT 'the quarantine' FROM quarantine.s"
	first, stride := Stride(t, faultDistance)
	for n := int64(first + 1); ; n += int64(stride) {
		var writes atomic.Int64
		dir, after := copyOf(t, before), fmt.Sprintf("death at write %d", n)
		_ = attempt(t, dir, maintain, wrapWith(func(isWrite bool, do func() error) error {
			if isWrite && writes.Add(1) >= n {
				return errors.New("the process is dead")
			}
			return do()
		}))
		land(dir, 4)
		finishWith(t, dir, sync, isWhole, after)
		finishWith(t, dir, maintain, isWhole+hasExpired, after)
		if writes.Load() < n {
			return
		}
	}
}

// Two hosts share the lake and no lock. One does all its work just before the other's Nth write.
func TestARetractionMayRaceASync(t *testing.T) {
	for outer, name := range []string{"within a sync", "around a sync"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newModel(t, retractables["scd2 with truncates"], Random(t))
			m.must(m.begin().Close())
			last := slices.Max(slices.Collect(maps.Keys(m.files)))
			r := ops.Retraction{Name: "a", Files: []string{last}}
			delete(m.files, last)
			m.land("a")
			jobs := []func(*generic.Workspace) error{
				func(w *generic.Workspace) error { return m.sync(w, generic.SyncOptions{}) },
				func(w *generic.Workspace) error { return m.retract(w, r) },
			}
			want := m.expected()
			first, stride := Stride(t, 9)
			for n := int64(first + 1); ; n += int64(stride) {
				m.story = []string{fmt.Sprint("a race at write ", n)}
				if !m.race(n, jobs[outer], jobs[1-outer], want) {
					return
				}
			}
		})
	}
}

// race reports whether the outer job had so many writes. If not, the inner one follows it.
func (m *model) race(n int64, outer, inner func(*generic.Workspace) error, want []string) bool {
	dir, other := copyOf(m.t, m.dir), copyOf(m.t, m.dir)
	m.must(errors.Join(os.RemoveAll(filepath.Join(other, "lake")), os.Symlink(filepath.Join(dir, "lake"), filepath.Join(other, "lake"))))
	var writes atomic.Int64
	var innerErr error
	rival := open(m.t, other, nil)
	defer rival.Close()
	w := open(m.t, dir, wrapWith(func(isWrite bool, do func() error) error {
		if isWrite && writes.Add(1) == n {
			innerErr = inner(rival)
		}
		return do()
	}))
	defer w.Close()
	err := outer(w)
	hasRaced := writes.Swap(n) >= n
	if !hasRaced {
		innerErr = inner(rival)
	}
	m.must(errors.Join(err, innerErr, m.sync(rival, generic.SyncOptions{})))
	m.check(rival, want)
	return hasRaced
}
