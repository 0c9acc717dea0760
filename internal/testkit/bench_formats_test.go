package testkit

import (
	"fmt"
	"strings"
	"testing"
)

// fileKind is a way to write files, and how DuckDB reads them when it is told their schema and spelling.
type fileKind struct {
	name, rows, write, read, summary string
	records                          int
}

// spreadsheet has 61 columns as a European spreadsheet saves them.
func spreadsheet() fileKind {
	values, types := []string{"n AS id"}, []string{"id: 'BIGINT'"}
	for i := range 20 {
		values = append(values,
			fmt.Sprintf("replace((hash(n, %[1]d) %% 99999 / 100)::DECIMAL(9, 2)::TEXT, '.', ',') AS amount%[1]d", i),
			fmt.Sprintf("strftime(DATE '2020-01-01' + (hash(n, %[1]d) %% 2000)::INT, '%%d.%%m.%%Y') AS day%[1]d", i),
			fmt.Sprintf("'Text ' || hash(n, %[1]d) %% 5000 AS text%[1]d", i))
		types = append(types, fmt.Sprintf("amount%[1]d: 'DOUBLE', day%[1]d: 'DATE', text%[1]d: 'TEXT'", i))
	}
	return fileKind{
		name: "csv", records: 400_000, rows: strings.Join(values, ", "), write: "DELIMITER ';'",
		read: "read_csv('landing/*.csv', header = true, auto_detect = false, delim = ';', decimal_separator = ',', " +
			"dateformat = '%d.%m.%Y', filename = true, columns = {" + strings.Join(types, ", ") + "})",
		summary: "sum(amount3::DECIMAL(9, 2)), max(day7)",
	}
}

const nestedRows = `n AS id, {name: 'Name ' || hash(n) % 90000, address: {city: 'City ' || hash(n, 1) % 800, zone: n % 9}} AS buyer,
	[{sku: 'SKU-' || hash(n, i) % 5000, quantity: i} FOR i IN range(1, 2 + n % 3)] AS items, md5(n::TEXT) AS note`

// BenchmarkFormats loads files into bronze and silver, beside DuckDB writing the same two tables.
func BenchmarkFormats(b *testing.B) {
	for _, kind := range []fileKind{spreadsheet(), {
		name: "parquet", records: 4_000_000, write: "FORMAT parquet", summary: "sum(customer)",
		rows: "n AS id, (hash(n) % 200000)::BIGINT AS customer, 'SKU-' || hash(n, 1) % 5000 AS sku, n / 7 AS amount, md5(n::TEXT) AS note",
		read: "read_parquet('landing/*.parquet', filename = true)",
	}, {
		name: "json.gz", records: 2_000_000, rows: nestedRows, write: "FORMAT json, COMPRESSION gzip", summary: "sum(len(items))",
		read: `read_json('landing/*.gz', format = 'newline_delimited', filename = true, columns = {id: 'BIGINT', note: 'TEXT',
			buyer: 'STRUCT(name TEXT, address STRUCT(city TEXT, zone BIGINT))', items: 'STRUCT(sku TEXT, quantity BIGINT)[]'})`,
	}} {
		b.Run(kind.name, func(b *testing.B) {
			const files = 10
			w, each := newBenchWorkspace(b, "streams: [{name: s, source: landing}]"), scaled(kind.records/files)
			w.write("landing/.keep", "")
			for i := range files {
				w.duckdb(fmt.Sprintf("COPY (SELECT %s FROM range(%d, %d) t(n)) TO 'landing/%d.%s' (%s)",
					kind.rows, i*each, (i+1)*each, i, kind.name, kind.write))
			}
			var floors []float64
			load := repeat(func(int) float64 {
				w.remove("lake", "control.db*", "*.parquet")
				_, floor := w.duckdb("COPY (SELECT *, now() AS landed FROM "+kind.read+") TO 'bronze.parquet'",
					"COPY (SELECT * EXCLUDE (filename, landed) FROM 'bronze.parquet') TO 'silver.parquet'")
				floors = append(floors, floor)
				return w.sync()
			})
			summary := "SELECT concat_ws(' ', count(*), " + kind.summary + ") FROM "
			want, _ := w.duckdb(summary + "'silver.parquet'")
			w.want(summary+"silver.s", want)
			b.ReportMetric(median(floors), "floor-s")
			b.ReportMetric(load/median(floors), "load/floor")
		})
	}
}
