package refresh

import (
	"fmt"
	"testing"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/spark"
	"ingest/internal/testkit"
)

func TestTechniquesOnSpark(t *testing.T) {
	address := testkit.SparkAddress(t)
	cluster := spark.New(func() (string, error) { return address, nil })
	defer cluster.Close()
	defer func(size int64) { smallTable = size }(smallTable)
	w, g := seeded(t, 2)
	w.engine = func() engine.Session {
		return cluster.Session(spark.Host{
			TempDir: w.lake.TempDir, Local: func() engine.Session { return database.Session() }, Warn: func(message string) { t.Error(message) },
		})
	}
	views := testkit.Sample(t, []kept{
		{Rows, "SELECT who, upper(tag) AS tag FROM live UNION ALL SELECT who, name FROM silver.p"},
		{Aggregate, "SELECT date_trunc('day', ts) AS day, count(*) AS c, sum(x) AS sx, avg(n) AS mean, min(d) AS low, sum(n) AS total " +
			"FROM silver.o GROUP BY day HAVING c > 0"},
		{Groups, "SELECT who, count(DISTINCT tag) AS tags FROM silver.o GROUP BY ALL"},
		{Partitions, "SELECT id FROM (SELECT *, row_number() OVER (PARTITION BY who ORDER BY id) AS rn FROM silver.o) t WHERE rn = 1"},
		{Join, "SELECT o.id, who, name FROM silver.o LEFT JOIN silver.p USING (who)"},
		{"aggregate+join", "SELECT o.id, who, name FROM silver.o FULL JOIN silver.p USING (who)"},
		{"aggregate+subquery", "SELECT id FROM silver.o WHERE who IN (SELECT who FROM silver.p) AND n > (SELECT avg(n) FROM silver.o)"},
		{"aggregate+subquery", "SELECT id, (SELECT sum(n) FROM silver.o WHERE o.who = p.who) AS total FROM silver.p"},
		{Aggregate, "SELECT who FROM silver.o EXCEPT ALL SELECT who FROM silver.p"},
		{"aggregate+whole", "SELECT who, tag, count(*) AS c FROM silver.o GROUP BY ROLLUP (who, tag)"},
		{Top, "SELECT id, tag FROM silver.o ORDER BY id DESC LIMIT 3"},
		{Clock, "SELECT id FROM silver.o WHERE ts > now() - INTERVAL 1 DAY"},
	}, 4)
	w.setClock(time.Date(2026, 1, 3, 0, 0, 0, 0, time.UTC))
	for i, c := range views {
		w.check(definition{Name: fmt.Sprint("v", i), SQL: c.sql}, "first refresh")
	}
	w.setClock(time.Date(2026, 1, 4, 0, 0, 0, 0, time.UTC))
	for _, table := range tables[:2] {
		w.correct(table, "id % 3 = 0", g.rows(table, 4))
	}
	for i, c := range views {
		if c.technique == Groups { // a search is many statements, so only one view makes one
			smallTable = 0
		} else {
			smallTable = 100
		}
		w.check(definition{Name: fmt.Sprint("v", i), SQL: c.sql}, c.technique)
	}
}
