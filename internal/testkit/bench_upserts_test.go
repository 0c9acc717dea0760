package testkit

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"
)

// BenchmarkUpserts updates 4,000 random keys of an SCD 1 table of 20 million rows, beside a copy-on-write merge by hand.
func BenchmarkUpserts(b *testing.B) {
	for _, vectors := range []bool{false, true} {
		b.Run(fmt.Sprint("deletion_vectors=", vectors), func(b *testing.B) { upserts(b, scaled(20_000_000), vectors) })
	}
}

func upserts(b *testing.B, rows int, vectors bool) {
	w := newBenchWorkspace(b, fmt.Sprintf("streams: [{name: s, source: landing, cdc_keys: [id], sequence_by: [seq], deletion_vectors: %t}]",
		vectors))
	land := func(ids string, seq int) {
		w.duckdb(fmt.Sprintf(`COPY (SELECT id, 'Name ' || hash(id, %[2]d) %% 90000 AS name, md5(id || '%[2]d')[:12] || '@example.com' AS email,
			(hash(id, %[2]d, 1) %% 100000)::BIGINT AS cents, %[2]d::BIGINT AS seq FROM (%[1]s) t(id)) TO 'landing/%[2]d.parquet'`, ids, seq))
	}
	w.write("landing/.keep", "")
	land(fmt.Sprintf("FROM range(%d)", rows), 0)
	w.sync()
	before, table := w.lakeBytes(), "landing/0.parquet"
	var floors []float64
	ours := repeat(func(round int) float64 {
		seq, merged := round+1, fmt.Sprintf("floor%d.parquet", round)
		land(fmt.Sprintf("SELECT DISTINCT (hash(i, %d) %% %d)::BIGINT FROM range(4000) r(i)", seq, rows), seq)
		_, floor := w.duckdb(fmt.Sprintf(`COPY (FROM '%s' ANTI JOIN 'landing/%d.parquet' USING (id) UNION ALL FROM 'landing/%[2]d.parquet')
			TO '%s'`, table, seq, merged))
		floors, table = append(floors, floor), merged
		return w.sync()
	})
	const totals = "SELECT concat_ws(' ', count(*), sum(cents), sum(seq)) FROM "
	want, _ := w.duckdb(totals + "'" + table + "'")
	w.want(totals+"silver.s", want)
	b.ReportMetric(median(floors), "floor-s")
	b.ReportMetric(ours/median(floors), "upsert/floor")
	b.ReportMetric(float64(w.lakeBytes()-before)/float64(*rounds)/(1<<20), "MiB-written")
}

func (w *benchWorkspace) lakeBytes() (size int64) {
	w.must(filepath.Walk(filepath.Join(w.dir, "lake"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return err
	}))
	return size
}
