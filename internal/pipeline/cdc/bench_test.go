package cdc

import (
	"testing"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

var customerColumns = schema.Schema{
	{Name: "id", Type: bigint}, {Name: "name", Type: varchar}, {Name: "email", Type: varchar},
	{Name: "city", Type: varchar}, {Name: "seq", Type: bigint},
}

// customers writes some of a series of events, four for each key, to Parquet, and returns them as a batch.
func (f *fixture) customers(total, from, to int, sequence sqlb.SQL) Batch {
	events := sqlb.F(`SELECT (hash(i) % $1)::BIGINT AS id, 'Name ' || hash(i, 1) % 90000 AS name,
		md5(i::VARCHAR)[:12] || '@example.com' AS email,
		'City ' || hash(i, 2) % 800 AS city, $4 AS seq, if(hash(i, 3) % 50 = 0, 'delete', 'upsert') AS $5, i AS $6 FROM range($2, $3) t(i)`,
		sqlb.Int(total/4), sqlb.Int(from), sqlb.Int(to), sequence, op, arrival)
	scan := engine.Scan{Columns: must(f.s.Describe(f.t.Context(), events))}
	for _, file := range must(f.s.Write(f.t.Context(), events, engine.Output{Dir: f.t.TempDir(), Columns: scan.Columns, Ordered: true})) {
		scan.Files = append(scan.Files, engine.ScanFile{Path: file.Path})
	}
	return Batch{
		Spec:    Spec{Keys: []string{"id"}, SequenceBy: []string{"seq"}, History: true, ExceptColumns: []string{"seq"}},
		Columns: customerColumns, Rows: must(f.s.Scan(f.t.Context(), scan)),
	}
}

// BenchmarkHistory compares SCD 2 with the one window query that would do if no event were ever late, repeated or tied.
func BenchmarkHistory(b *testing.B) {
	const total = 2_000_000
	timed := func(work func()) float64 {
		start := time.Now()
		work()
		return time.Since(start).Seconds()
	}
	for b.Loop() {
		f := newFixture(b)
		load := f.customers(total, 0, total, sqlb.F("2 * i"))
		byHand := sqlb.F(`SELECT id, name, email, city, seq, lead(seq) OVER (PARTITION BY id ORDER BY seq) AS until
			FROM ($1) QUALIFY $2 <> 'delete'`, load.Rows, op)
		floor := timed(func() {
			must(f.s.Write(b.Context(), byHand, engine.Output{Dir: b.TempDir(), Columns: must(f.s.Describe(b.Context(), byHand))}))
		})
		for _, step := range []struct {
			name  string
			batch Batch
		}{
			{"load", load},
			{"on-time", f.customers(total, total, total+total/100, sqlb.F("2 * i"))},
			{"late", f.customers(total, total+total/100, total+total/50, sqlb.F("2 * (i - $1) + 1", sqlb.Int(total/2)))},
		} {
			b.ReportMetric(timed(func() { f.apply(step.batch); f.commit() })/floor, step.name+"/floor")
		}
	}
}
