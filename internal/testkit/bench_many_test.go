package testkit

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// BenchmarkFleet measures the cost of a stream rather than of its data.
func BenchmarkFleet(b *testing.B) {
	streams := scaled(1000)
	metadata, w := "streams:\n", newBenchWorkspace(b, "")
	var floor []string
	for n := range streams {
		lines := "id,amount\n"
		for id := range 100 {
			lines += fmt.Sprintf("%d,%d\n", id, (id+n)%100)
		}
		w.write(fmt.Sprintf("landing/s%d/1.csv", n), lines)
		metadata += fmt.Sprintf("  - {name: s%d, source: landing/s%[1]d, expectations: [{name: paid, expr: amount > 0, action: drop}]}\n", n)
		floor = append(floor, fmt.Sprintf("COPY (FROM read_csv('landing/s%d/*.csv', filename = true)) TO 'b%[1]d.parquet'", n),
			fmt.Sprintf("COPY (SELECT id, amount FROM 'b%d.parquet' WHERE amount > 0) TO 's%[1]d.parquet'", n))
	}
	w.write("metadata.yaml", metadata)
	kept, seconds := w.duckdb(floor...)
	b.ReportMetric(seconds, "floor-s")
	b.ReportMetric(w.sync()/seconds, "load/floor")
	b.ReportMetric(repeat(func(int) float64 { return w.sync() })/seconds, "idle/floor")
	b.ReportMetric(w.peak, "peak-MiB")
	w.want(fmt.Sprint("SELECT count(*) FROM silver.s", streams-1), kept)
}

// BenchmarkLongHistory times one new file in a stream that has read very many, beside a listing of its folder.
func BenchmarkLongHistory(b *testing.B) {
	for _, history := range []struct {
		name            string
		files, perBatch int
	}{{"files", scaled(100_000), 10_000}, {"commits", scaled(10_000), 1}} {
		b.Run(history.name, func(b *testing.B) {
			w := newBenchWorkspace(b, fmt.Sprintf("streams: [{name: s, source: landing, options: {max_files: %d}}]", history.perBatch))
			file := func(n int) { w.write(fmt.Sprintf("landing/%07d.json", n), fmt.Sprintf("{\"n\":%d}\n", n)) }
			for n := range history.files {
				file(n)
			}
			time.Sleep(3 * time.Second) // a file that is very young when read is read again
			w.sync()
			listing := repeat(func(int) float64 {
				start := time.Now()
				w.must(exec.Command("ls", "-lU", w.dir+"/landing").Run())
				return time.Since(start).Seconds()
			})
			b.ReportMetric(listing, "listing-s")
			b.ReportMetric(repeat(func(round int) float64 { file(history.files + round); return w.sync() })-listing, "s-over-listing")
			rows := history.files + *rounds
			w.want("SELECT count(DISTINCT n) || ' ' || count(*) FROM silver.s", strings.TrimSpace(fmt.Sprintln(rows, rows)))
		})
	}
}
