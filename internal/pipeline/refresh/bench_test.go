package refresh

import (
	"flag"
	"fmt"
	"syscall"
	"testing"
	"time"
)

var benchRows = flag.Int("rows", 10_000_000, "rows of the benchmark's larger table")

var benchShapes = []struct{ name, sql string }{
	{"rows", "SELECT id, upper(note) AS note FROM silver.o WHERE amount > 10"},
	{"join", "SELECT id, amount, name FROM silver.o LEFT JOIN silver.p USING (who)"},
	{"aggregate", "SELECT tumble(ts, '1 hour') AS hour, sum(amount) AS total, count(*) AS n FROM silver.o GROUP BY ALL"},
	{"groups", "SELECT tumble(ts, '1 hour') AS hour, count(DISTINCT who) AS people FROM silver.o GROUP BY ALL"},
	{"groups_scattered", "SELECT who % 100 AS k, median(amount) AS mid FROM silver.o GROUP BY ALL"},
	{"partitions", "SELECT id, rank() OVER (PARTITION BY ts::DATE ORDER BY amount) AS place FROM silver.o QUALIFY place <= 100"},
	{"partitions_scattered", "SELECT id, rank() OVER (PARTITION BY who ORDER BY amount) AS place FROM silver.o"},
	{"left_join_groups", "SELECT tier, count(id) AS n FROM silver.p LEFT JOIN silver.o USING (who) GROUP BY tier"},
	{"right_join", "SELECT id, amount, name FROM silver.o RIGHT JOIN silver.p USING (who)"},
	{"full_join", "SELECT id, amount, name FROM silver.o FULL JOIN silver.p USING (who)"},
	{"semi_join", "SELECT id, amount FROM silver.o SEMI JOIN silver.p ON o.who = p.who AND tier < 5"},
	{"anti_join", "SELECT name FROM silver.p ANTI JOIN silver.o ON o.who = p.who AND amount > 490"},
	{"in", "SELECT id, amount FROM silver.o WHERE who IN (SELECT who FROM silver.p WHERE tier < 5)"},
	{"not_in", "SELECT name FROM silver.p WHERE who NOT IN (SELECT who FROM silver.o WHERE amount > 490)"},
	{"exists", "SELECT name FROM silver.p WHERE EXISTS (FROM silver.o WHERE o.who = p.who AND amount > 250)"},
	{"scalar", "SELECT id, amount FROM silver.o WHERE amount > (SELECT avg(amount) FROM silver.o)"},
	{"scalar_in_all_rows", "SELECT id, amount - (SELECT avg(amount) FROM silver.o) AS gap FROM silver.o"},
	{"correlated", "SELECT name, (SELECT sum(amount) FROM silver.o WHERE o.who = p.who) AS total FROM silver.p"},
	{"correlated_filter", "SELECT id FROM silver.o a WHERE amount > (SELECT 1.9 * avg(amount) FROM silver.o WHERE who = a.who)"},
	{"except", "SELECT who FROM silver.o EXCEPT SELECT who FROM silver.p WHERE tier < 5"},
	{"intersect", "SELECT id FROM silver.o WHERE amount > 100 INTERSECT SELECT id FROM silver.o WHERE who % 2 = 0"},
	{"rollup", "SELECT who % 10 AS a, ts::DATE AS day, sum(amount) AS total FROM silver.o GROUP BY ROLLUP (a, day)"},
	{"cube", "SELECT tier, who % 7 AS b, avg(amount) AS mean FROM silver.o JOIN silver.p USING (who) GROUP BY CUBE (tier, b)"},
	{"limit", "SELECT id, note FROM silver.o ORDER BY amount DESC, id LIMIT 100"},
	{"limit_of_groups", "SELECT who, sum(amount) AS total FROM silver.o GROUP BY who ORDER BY total DESC, who LIMIT 100"},
	{"window_of_groups", "SELECT ts::DATE AS day, sum(sum(amount)) OVER (ORDER BY day) AS running FROM silver.o GROUP BY day"},
	{"window_of_rows", "SELECT id, rank() OVER (ORDER BY amount) AS place FROM silver.o WHERE amount > 10"},
	{"count_distinct", "SELECT count(DISTINCT who) AS people FROM silver.o"},
	{"clock", "SELECT id, amount, note FROM silver.o WHERE ts > now() - INTERVAL 7 DAY"},
	{"clock_aggregate", "SELECT who % 100 AS k, sum(amount) AS total FROM silver.o WHERE ts > now() - INTERVAL 7 DAY GROUP BY k"},
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkIncrement keeps each query three times, with each setting of refresh, and compares their CPU time.
// A batch is 0.1% of two weeks' orders, four fifths new and one fifth recent ones corrected, and ten new customers.
func BenchmarkIncrement(b *testing.B) {
	rows, start := *benchRows, time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	gap, people := 14*24*time.Hour/time.Duration(rows), rows/100
	orders := func(from, to int) string {
		return fmt.Sprintf(`SELECT range AS id, (hash(range) %% %d)::BIGINT AS who, (hash(range, %d) %% 50000 / 100)::DECIMAL(9, 2) AS amount,
			TIMESTAMPTZ '2026-01-01' + to_microseconds(range * %d) AS ts, md5(range::VARCHAR) AS note FROM range(%[2]d, %[4]d)`,
			people, from, gap.Microseconds(), to)
	}
	customers := func(from, to int) string {
		return fmt.Sprintf("SELECT range AS who, 'name ' || range AS name, range %% 10 AS tier FROM range(%d, %d)", from, to)
	}
	w, end, known := newWorld(b), rows, people
	for part := range 20 {
		w.write("silver.o", "", orders(part*rows/20, (part+1)*rows/20))
	}
	w.write("silver.p", "", customers(0, people))
	for _, c := range benchShapes {
		b.Run(c.name, func(b *testing.B) {
			spent := map[string]float64{}
			refreshAll := func() {
				w.setClock(start.Add(gap * time.Duration(end)))
				for _, demand := range []string{Full, Incremental, "auto"} {
					row := definition{Name: c.name + demand, SQL: c.sql, Refresh: demand, Unread: true}
					if demand == Full {
						row.SQL = w.atClock.Replace(row.SQL)
					}
					began := cpuTime()
					result := must(w.refresh(row))
					spent[demand] += (cpuTime() - began).Seconds()
					if demand == Incremental && result.Technique == Full && result.Reason != "it is the view's first refresh" {
						b.Fatal(result.Choice)
					}
				}
			}
			refreshAll()
			clear(spent)
			for b.Loop() {
				corrected := end - rows/5000
				end, known = end+rows/1250, known+10
				w.correct("silver.o", fmt.Sprint("id >= ", corrected), orders(corrected, end))
				w.write("silver.p", "", customers(known-10, known))
				refreshAll()
			}
			b.ReportMetric(spent[Incremental]/spent[Full], "incremental/full")
			b.ReportMetric(spent["auto"]/min(spent[Full], spent[Incremental]), "auto/cheaper")
			b.ReportMetric(spent[Full]/float64(b.N), "full-cpu-s")
			b.ReportMetric(0, "ns/op")
		})
	}
}
