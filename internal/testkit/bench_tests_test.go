package testkit

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkUnitTests times a hundred small tests, which are to take at most ten seconds on two cores.
// Each takes its rows through a rule, CDC and a view, and every other one has a second batch.
func BenchmarkUnitTests(b *testing.B) {
	count := scaled(100)
	streams, tests := "streams:\n", "tests:\n"
	for n := range count {
		streams += fmt.Sprintf(`  - name: s%d
    source: kafka://${env:NO_BROKER}/orders
    cdc_keys: [id]
    expectations: [{name: paid, expr: amount > 0, action: quarantine}]
    gold: [{name: g%[1]d, sql: "SELECT channel, sum(amount) AS revenue FROM silver.s%[1]d GROUP BY channel"}]
`, n)
		tests += fmt.Sprintf(`  - name: t%d
    given: {s%[1]d: [{id: 1, channel: web, amount: %[2]d}, {id: 2, channel: web, amount: 5}, {id: 3, channel: app, amount: -4}]}
    expect: {gold.g%[1]d: [{channel: web, revenue: %[3]d}], quarantine.s%[1]d: [{id: 3}]}
`, n, n+1, n+6)
		if n%2 == 0 {
			tests += fmt.Sprintf(`    then:
      - given: {s%d: [{id: 2, channel: app, amount: 6}]}
        expect: {gold.g%[1]d: [{channel: web, revenue: %d}, {channel: app, revenue: 6}]}
`, n, n+1)
		}
	}
	w := newBenchWorkspace(b, streams+tests)
	b.ReportMetric(repeat(func(int) float64 {
		output, seconds := w.ingest("test", "--json")
		if !strings.HasPrefix(output, fmt.Sprintf(`{"passed":%d,"failed":0,`, count)) {
			b.Fatal(output)
		}
		return seconds * 100 / float64(count)
	}), "s/100-tests")
}
