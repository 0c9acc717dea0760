package testkit

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkWide adds 100 rows to tables of 1,000, with 200 columns and with 2,000.
func BenchmarkWide(b *testing.B) {
	cost := func(columns int, settings string) float64 {
		w := newBenchWorkspace(b, "streams: [{name: s, source: landing"+settings+"}]")
		w.write("landing/.keep", "")
		land := func(seq, rows int) float64 {
			values := []string{"n AS id", fmt.Sprint(seq, " AS seq")}
			for i := range columns/2 - 1 {
				values = append(values, fmt.Sprintf("n * %[1]d + %[2]d AS number%[1]d, 'v' || (n + %[2]d) %% 97 AS text%[1]d", i, seq))
			}
			w.duckdb(fmt.Sprintf("COPY (SELECT %s FROM range(%d) t(n)) TO 'landing/%d.csv'", strings.Join(values, ", "), rows, seq))
			return w.sync()
		}
		land(0, 1000)
		seconds := repeat(func(round int) float64 { return land(round+1, 100) })
		w.want("SELECT count(*) FROM silver.s", fmt.Sprint(1000+100**rounds))
		return seconds
	}
	const history = ", cdc_keys: [id], sequence_by: [seq], scd_type: 2"
	appended, updated := cost(2000, ""), cost(2000, history)
	b.ReportMetric(appended/cost(200, ""), "append-growth")
	b.ReportMetric(updated/cost(200, history), "update-growth")
	b.ReportMetric(updated/appended, "update/append")
}

// BenchmarkOnePartition compares a query for one of 10,000 partitions with one for all.
func BenchmarkOnePartition(b *testing.B) {
	w, partitions := newBenchWorkspace(b, "streams: [{name: s, source: landing, partition_by: [p]}]"), scaled(10_000)
	w.write("landing/.keep", "")
	w.duckdb(fmt.Sprintf("COPY (SELECT n // 10 AS p, 1 AS v FROM range(%d) t(n)) TO 'landing/1.csv'", 10*partitions))
	w.sync()
	cost := func(query string) float64 {
		return repeat(func(int) float64 {
			_, seconds := w.ingest("query", query)
			return seconds
		})
	}
	const all, one = "SELECT sum(v) FROM silver.s", "SELECT sum(v) FROM silver.s WHERE p = 7"
	w.want(one, "10")
	b.ReportMetric(cost(one)/cost(all), "one/all")
}

// BenchmarkManyFiles loads 100,000 files of one row under a memory limit of 1 GB.
func BenchmarkManyFiles(b *testing.B) {
	w, files := newBenchWorkspace(b, "streams: [{name: s, source: landing}]"), scaled(100_000)
	for i := range files {
		w.write(fmt.Sprintf("landing/%06d.csv", i), fmt.Sprintf("id,name\n%[1]d,n%[1]d\n", i))
	}
	b.ReportMetric(w.sync("--memory-limit", "1GB"), "load-s")
	b.ReportMetric(w.peak, "peak-MiB")
	w.want("SELECT count(DISTINCT id) FROM silver.s", fmt.Sprint(files))
}
