package testkit

import (
	"fmt"
	"strings"
	"testing"
)

// workload is a stream, and the same job written by hand: the floor. That knows the schema, writes
// bare Parquet, and has no log, no check of values and no fsync.
type workload struct {
	// rows selects the records numbered n; %[1]d is how many the first load has.
	rows, format, metadata string
	floor                  []string
	// summary is one value that must be the same for the floor's tables and ours.
	summary string
}

func benchOrders(format string) workload {
	return workload{
		format: format,
		rows: `n AS order_id, (hash(n) %% (%[1]d // 20))::BIGINT AS customer_id, 'SKU-' || hash(n, 1) %% 5000 AS sku,
			['web', 'ios', 'android', 'store'][1 + (hash(n, 2) %% 4)::INT] AS channel, 1 + (hash(n, 3) %% 5)::INT AS quantity,
			CASE WHEN hash(n, 4) %% 100 = 0 THEN -1.5 ELSE hash(n, 5) %% 50000 / 100 END AS amount,
			strftime(make_timestamp((1767225600 + n) * 1000000), '%%Y-%%m-%%dT%%H:%%M:%%SZ') AS event_ts, md5(n::TEXT) AS note`,
		metadata: `
streams:
  - name: orders
    source: landing
    expectations:
      - {name: has_id, expr: order_id IS NOT NULL, action: fail}
      - {name: paid, expr: amount >= 0, action: quarantine}
      - {name: small, expr: quantity < 5, action: warn}
    gold: [{name: revenue, sql: "` + revenue + `silver.orders GROUP BY ALL"}]`,
		floor: []string{
			land(format, `order_id: 'BIGINT', customer_id: 'BIGINT', sku: 'TEXT', channel: 'TEXT', quantity: 'BIGINT',
				amount: 'DOUBLE', event_ts: 'TIMESTAMPTZ', note: 'TEXT'`),
			`SELECT [count_if(order_id IS NULL), count_if(amount < 0), count_if(quantity >= 5)]::TEXT FROM 'bronze.parquet'`,
			`COPY (SELECT * EXCLUDE (filename, landed) FROM 'bronze.parquet' WHERE amount >= 0) TO 'silver.orders.parquet'`,
			`COPY (FROM 'bronze.parquet' WHERE amount < 0) TO 'quarantine.orders.parquet'`,
			`COPY (` + revenue + `'silver.orders.parquet' GROUP BY ALL) TO 'gold.revenue.parquet'`,
		},
		summary: `SELECT concat_ws(' ', count(*), sum(orders), sum(revenue::DECIMAL(18, 2)),
			(SELECT sum(order_id) FROM <silver.orders>), (SELECT sum(order_id) FROM <quarantine.orders>)) FROM <gold.revenue>`,
	}
}

const revenue = "SELECT time_bucket(INTERVAL 1 HOUR, event_ts) AS hour, channel, sum(amount) AS revenue, count(*) AS orders FROM "

// benchCustomers has four events a key, out of order within runs of 1,024, and one in fifty is a delete.
var benchCustomers = workload{
	format: "json",
	rows: `(hash(n) %% (%[1]d // 4))::BIGINT AS id, 'Name ' || hash(n, 1) %% 90000 AS name, md5(n::TEXT)[:12] || '@example.com' AS email,
		'City ' || hash(n, 2) %% 800 AS city, CASE WHEN hash(n, 3) %% 50 = 0 THEN 'DELETE' ELSE 'UPDATE' END AS op, xor(n, 682) AS seq`,
	metadata: `
streams:
  - {name: customers, source: landing, cdc_keys: [id], sequence_by: [seq], scd_type: 2, apply_as_deletes: op = 'DELETE',
     except_columns: [op, seq],
     gold: [{name: by_city, sql: "SELECT city, count(*) AS n FROM silver.customers WHERE __END_AT IS NULL GROUP BY city"}]}`,
	floor: []string{
		land("json", `id: 'BIGINT', name: 'TEXT', email: 'TEXT', city: 'TEXT', op: 'TEXT', seq: 'BIGINT'`),
		`COPY (SELECT id, name, email, city, seq AS __START_AT, lead(seq) OVER (PARTITION BY id ORDER BY seq) AS __END_AT
			FROM 'bronze.parquet' QUALIFY op <> 'DELETE') TO 'silver.customers.parquet'`,
		`COPY (SELECT city, count(*) AS n FROM 'silver.customers.parquet' WHERE __END_AT IS NULL GROUP BY city) TO 'gold.by_city.parquet'`,
	},
	summary: `SELECT concat_ws(' ', count(*), sum(__START_AT), sum(__END_AT), (SELECT sum(n) FROM <gold.by_city>)) FROM <silver.customers>`,
}

func land(format, columns string) string {
	options := map[string]string{"json": "format = 'newline_delimited'", "csv": "header = true, auto_detect = false"}[format]
	read := fmt.Sprintf("read_%[1]s('landing/*.%[1]s', %s, filename = true, columns = {%s})", format, options, columns)
	return "COPY (SELECT *, now() AS landed FROM " + read + ") TO 'bronze.parquet'"
}

// volume is a workload's workspace, with the records landed so far.
type volume struct {
	*benchWorkspace
	load         workload
	first, total int
}

func newVolume(b *testing.B, load workload, rows int) *volume {
	v := &volume{benchWorkspace: newBenchWorkspace(b, load.metadata), load: load, first: rows}
	v.write("landing/.keep", "")
	for v.total < rows {
		v.land(min(scaled(100_000), rows-v.total))
	}
	return v
}

func (v *volume) land(rows int) {
	v.duckdb(fmt.Sprintf("COPY (SELECT %s FROM range(%d, %d) numbers(n)) TO 'landing/%012[2]d.%[4]s'",
		fmt.Sprintf(v.load.rows, v.first), v.total, v.total+rows, v.load.format))
	v.total += rows
}

func (v *volume) floor() float64 {
	v.remove("*.parquet")
	_, seconds := v.duckdb(v.load.floor...)
	return seconds
}

func (v *volume) firstLoad(args ...string) float64 {
	v.remove("lake", "control.db*")
	return v.sync(args...)
}

func (v *volume) increment(args ...string) float64 {
	return repeat(func(int) float64 { v.land(scaled(40_000)); return v.sync(args...) })
}

func (v *volume) check() {
	v.floor()
	want, _ := v.duckdb(strings.NewReplacer("<", "'", ">", ".parquet'").Replace(v.load.summary))
	v.want(strings.NewReplacer("<", "", ">", "").Replace(v.load.summary), want)
}

func BenchmarkVolume(b *testing.B) {
	for _, w := range []struct {
		name string
		workload
	}{{"orders", benchOrders("json")}, {"orders_csv", benchOrders("csv")}, {"customers", benchCustomers}} {
		b.Run(w.name, func(b *testing.B) {
			v := newVolume(b, w.workload, scaled(4_000_000))
			var floors []float64
			load := repeat(func(int) float64 { floors = append(floors, v.floor()); return v.firstLoad() })
			floor := median(floors)
			b.ReportMetric(floor, "floor-s")
			b.ReportMetric(load/floor, "load/floor")
			b.ReportMetric(v.increment()/floor, "increment/floor")
			b.ReportMetric(repeat(func(int) float64 { return v.sync() })/floor, "idle/floor")
			b.ReportMetric(v.peak, "peak-MiB")
			v.check()
		})
	}
}

// BenchmarkTenTimes compares a workload with the same at ten times the size, both under a memory limit.
func BenchmarkTenTimes(b *testing.B) {
	for _, w := range []struct {
		name string
		workload
	}{{"orders", benchOrders("json")}, {"customers", benchCustomers}} {
		b.Run(w.name, func(b *testing.B) {
			limit := []string{"--memory-limit", "2GB"}
			small := newVolume(b, w.workload, scaled(4_000_000))
			smallLoad, smallIncrement := repeat(func(int) float64 { return small.firstLoad(limit...) }), small.increment(limit...)
			large := newVolume(b, w.workload, scaled(40_000_000))
			b.ReportMetric(large.firstLoad(limit...)/smallLoad, "load-growth")
			b.ReportMetric(large.increment(limit...)/smallIncrement, "increment-growth")
			b.ReportMetric(large.peak, "peak-MiB")
			large.check()
		})
	}
}
