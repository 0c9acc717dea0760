package refresh

import (
	"fmt"
	"testing"
	"time"
)

// BenchmarkIncrement reports the time of a refresh over that of the same view's first one, after
// a batch that adds 1% to a table and corrects a thousand of its recent rows.
func BenchmarkIncrement(b *testing.B) {
	const rows = 4_000_000
	orders := func(from, to int) string {
		return fmt.Sprintf(`SELECT range AS id, (hash(range) %% 200000)::BIGINT AS who, hash(range, %d) %% 50000 / 100 AS amount,
			TIMESTAMPTZ '2026-01-01' + to_seconds(range) AS ts, md5(range::VARCHAR) AS note FROM range(%[1]d, %d)`, from, to)
	}
	for _, c := range []struct{ technique, sql string }{
		{Rows, "SELECT id, upper(note) AS note FROM silver.o WHERE amount > 10"},
		{Aggregate, "SELECT tumble(ts, '1 hour') AS hour, sum(amount) AS total, count(*) AS n FROM silver.o GROUP BY ALL"},
		{Groups, "SELECT tumble(ts, '1 hour') AS hour, count(DISTINCT who) AS people FROM silver.o GROUP BY ALL"},
		{Partitions, "SELECT id, rank() OVER (PARTITION BY ts::DATE ORDER BY amount) AS place FROM silver.o QUALIFY place <= 100"},
		{Join, "SELECT id, amount, name FROM silver.o LEFT JOIN silver.p USING (who)"},
	} {
		b.Run(c.technique, func(b *testing.B) {
			w := newWorld(b)
			for part := range 20 {
				w.write("silver.o", "", orders(part*rows/20, (part+1)*rows/20))
			}
			w.write("silver.p", "", "SELECT range AS who, 'name ' || range AS name FROM range(200000)")
			timed := func(want string) time.Duration {
				start := time.Now()
				if result := must(w.refresh(sql(c.sql))); result.Technique != want {
					b.Fatal(result.Choice)
				}
				return time.Since(start)
			}
			first, end, total := timed(Full), rows, time.Duration(0)
			for b.Loop() {
				w.correct("silver.o", fmt.Sprintf("id BETWEEN %d AND %d", end-1000, end), orders(end-1000, end+rows/100))
				end, total = end+rows/100, total+timed(c.technique)
			}
			b.ReportMetric(total.Seconds()/float64(b.N)/first.Seconds(), "increment/first")
			b.ReportMetric(first.Seconds(), "first-s")
			b.ReportMetric(0, "ns/op")
		})
	}
}
