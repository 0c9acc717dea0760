package main

import (
	"database/sql"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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

var (
	logChanges = flag.Int("changes", 1_000_000, "how many changes BenchmarkPostgresChanges logs")
	logRounds  = flag.Int("rounds", 3, "how many times BenchmarkPostgresChanges reads them")
)

// Each transaction has 100 changes: 50 inserts, 40 updates of earlier rows, and 10 deletes.
const changeOrders = `DO $$ BEGIN SET enable_seqscan = off; FOR n IN 0..%d - 1 LOOP
	INSERT INTO orders SELECT g, g %% 50000, g %% 99991 / 100.0, 'new', timestamptz '2024-01-01' + g * interval '1.001 s', g %% 7 = 0,
		CASE WHEN g %% 5 > 0 THEN md5(g::text) END FROM generate_series(n * 50, n * 50 + 49) g;
	UPDATE orders SET status = 'paid', amount = amount + 1 WHERE id BETWEEN n / 2 * 50 AND n / 2 * 50 + 39;
	DELETE FROM orders WHERE id BETWEEN n * 50 + 40 AND n * 50 + 49;
	COMMIT;
END LOOP; END $$`

// BenchmarkPostgresChanges compares following a log into an SCD 1 table with pg_recvlogical, which only copies it to a file.
// Each round has a slot for each of the two, and all read the same log.
func BenchmarkPostgresChanges(b *testing.B) {
	url, db := testkit.Postgres(b, "autovacuum=off", "max_wal_size=8GB").Database(b)
	b.Setenv("SHOP", url)
	execute := func(statement string) {
		if _, err := db.Exec(statement); err != nil {
			b.Fatal(err)
		}
	}
	execute(`CREATE TABLE orders (id bigint PRIMARY KEY, customer int, amount numeric(12,2), status text, placed timestamptz,
		gift boolean, note text); CREATE PUBLICATION peer FOR TABLE orders`)
	workspaces := make([]databaseWorkspace, *logRounds)
	for n := range workspaces {
		workspaces[n] = newDatabaseWorkspace(b, fmt.Sprintf(
			"streams: [{name: t, source: '${env:SHOP}', cdc_keys: [id], options: {mode: cdc, table: orders, slot: ours%d}}]", n))
		workspaces[n].run("sync")
		execute(fmt.Sprintf("SELECT pg_create_logical_replication_slot('peer%d', 'pgoutput')", n))
	}
	execute(fmt.Sprintf(changeOrders, *logChanges/100))
	const digest = "count(*) || ' ' || sum(id * amount) || ' ' || count(note) || ' ' || sum(length(status))"
	var want, end string
	if err := db.QueryRow("SELECT "+digest+", pg_current_wal_lsn()::text FROM orders").Scan(&want, &end); err != nil {
		b.Fatal(err)
	}
	var ours, peers, ratios []float64
	for n, w := range workspaces {
		peer := exec.Command(testkit.PostgresProgram(b, "pg_recvlogical"), "--dbname", url, "--slot", fmt.Sprint("peer", n), "--start",
			"--no-loop", "--endpos", end, "--file", filepath.Join(w.dir, "log"), "-o", "proto_version=1", "-o", "publication_names=peer")
		began := time.Now()
		if output, err := peer.CombinedOutput(); err != nil {
			b.Fatalf("pg_recvlogical: %v\n%s", err, output)
		}
		peers, began = append(peers, time.Since(began).Seconds()), time.Now()
		w.run("sync")
		ours = append(ours, time.Since(began).Seconds())
		ratios = append(ratios, ours[n]/peers[n])
		got := w.run("query", "--format", "csv", "SELECT "+digest+" AS rows, (SELECT count(*) FROM bronze.t) AS changes FROM silver.t")
		if want := fmt.Sprintf("rows,changes\n%s,%d\n", want, *logChanges/100*100); got != want {
			b.Fatalf("got %s, want %s", got, want)
		}
		_ = os.RemoveAll(w.dir)
	}
	for unit, values := range map[string][]float64{"x-peer": ratios, "s-ingest": ours, "s-pg_recvlogical": peers} {
		b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], unit)
	}
}
