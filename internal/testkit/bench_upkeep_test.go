package testkit

import (
	"fmt"
	"testing"
)

// BenchmarkManyRuns compares a one-row sync after 1,000 of them with one after 10, in two workspaces that take turns.
// Each is a mean over a whole cycle of checkpoints and compactions, and the young workspace is put back before each.
func BenchmarkManyRuns(b *testing.B) {
	const metadata = `streams: [{name: s, source: landing, gold: [{name: total, sql: "SELECT sum(n) AS total FROM silver.s"}]}]`
	const cycle = 100
	run := func(w *benchWorkspace, n int) float64 {
		w.remove("landing/*")
		w.write(fmt.Sprintf("landing/%07d.csv", n), fmt.Sprintf("n\n%d\n", n))
		return w.sync()
	}
	runs, old := max(scaled(1000), cycle), newBenchWorkspace(b, metadata)
	for n := range runs - cycle/2 {
		run(old, n)
	}
	var young *benchWorkspace
	var early, late float64
	for n := range cycle {
		if n%10 == 0 {
			young = newBenchWorkspace(b, metadata)
			for first := range 5 {
				run(young, first)
			}
		}
		early += run(young, 5+n%10)
		late += run(old, runs-cycle/2+n)
	}
	b.ReportMetric(early/cycle, "run10-s")
	b.ReportMetric(late/early, "x-run10")
	old.want("SELECT count(*) FROM silver.s", fmt.Sprint(runs+cycle/2))
}
