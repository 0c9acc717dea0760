package main

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	_ "github.com/duckdb/duckdb-go/v2"

	"ingest/internal/testkit"
)

// BenchmarkPostgresSnapshot compares the first copy of a followed table into bronze with its floor: psql's
// COPY to a file, then DuckDB's typed load of that file into Parquet. It also reports peak memory at two sizes.
func BenchmarkPostgresSnapshot(b *testing.B) {
	url, db := testkit.Postgres(b, "autovacuum=off").Database(b)
	sizes := map[string]int{"orders": 2_000_000, "more_orders": 4_000_000}
	for table, rows := range sizes {
		for _, statement := range []string{
			fmt.Sprintf(`CREATE TABLE %s AS SELECT g::bigint AS id, g %% 50000 AS customer, (g %% 99991 / 100.0)::numeric(12,2) AS amount,
				(ARRAY['new', 'paid', 'sent'])[1 + g %% 3] AS status, timestamptz '2024-01-01' + g * interval '1.001 s' AS placed,
				g %% 7 = 0 AS gift, CASE WHEN g %% 5 > 0 THEN md5(g::text) END AS note FROM generate_series(1, %d) g`, table, rows),
			"ALTER TABLE " + table + " ADD PRIMARY KEY (id)", "VACUUM (FREEZE, ANALYZE) " + table, "CHECKPOINT",
		} {
			if _, err := db.Exec(statement); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.Setenv("SHOP", url)
	snapshot := func(table string) (took time.Duration, peakMB float64) {
		w := newDatabaseWorkspace(b, "streams: [{name: t, template: raw, source: '${env:SHOP}', options: {mode: cdc, table: "+table+"}}]")
		command, messages := w.command("sync")
		began := time.Now()
		if err := command.Run(); err != nil {
			b.Fatalf("%v\n%s", err, messages)
		}
		took = time.Since(began)
		if got := w.run("query", "--format", "csv", "SELECT count(*) AS n FROM bronze.t"); got != fmt.Sprintf("n\n%d\n", sizes[table]) {
			b.Fatalf("bronze has %s", got)
		}
		_ = os.RemoveAll(w.dir)
		return took, float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	}
	// First, because a child's peak starts at its parent's, which the floor raises.
	_, small := snapshot("orders")
	_, large := snapshot("more_orders")

	var ours, copying, loading time.Duration
	for b.Loop() {
		took, _ := snapshot("orders")
		copied, loaded := snapshotFloor(b, url)
		ours, copying, loading = ours+took, copying+copied, loading+loaded
	}
	b.ReportMetric(float64(ours)/float64(copying+loading), "x-floor")
	b.ReportMetric(ours.Seconds()/float64(b.N), "s-ingest")
	b.ReportMetric(copying.Seconds()/float64(b.N), "s-psql")
	b.ReportMetric(loading.Seconds()/float64(b.N), "s-duckdb")
	b.ReportMetric(small, "MB-2M-rows")
	b.ReportMetric(large, "MB-4M-rows")
}

func snapshotFloor(b *testing.B, url string) (copying, loading time.Duration) {
	dir := b.TempDir()
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "orders.csv")
	psql := exec.Command(testkit.PostgresProgram(b, "psql"), "--no-psqlrc",
		"--output", file, "--command", "COPY orders TO STDOUT (FORMAT csv)", url)
	began := time.Now()
	if output, err := psql.CombinedOutput(); err != nil {
		b.Fatalf("psql: %v\n%s", err, output)
	}
	copying = time.Since(began)

	began = time.Now()
	duck, err := sql.Open("duckdb", "")
	if err != nil {
		b.Fatal(err)
	}
	defer duck.Close()
	_, err = duck.Exec(fmt.Sprintf(`COPY (FROM read_csv('%s', auto_detect = false, header = false, columns = {id: 'BIGINT',
		customer: 'INTEGER', amount: 'DECIMAL(12,2)', status: 'VARCHAR', placed: 'TIMESTAMPTZ', gift: 'BOOLEAN', note: 'VARCHAR'}))
		TO '%[1]s.parquet'`, strings.ReplaceAll(file, "'", "''")))
	if err != nil {
		b.Fatal(err)
	}
	return copying, time.Since(began)
}
