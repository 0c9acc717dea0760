package sqlparse

import (
	"testing"

	"ingest/internal/engine/sqlb"
)

func TestStreamingGrain(t *testing.T) {
	views := map[string]Streaming{"rows": {Grain: PerRow}, "groups": {Grain: PerGroup}}
	check := func(dialect sqlb.Dialect, want Grain, queries ...string) {
		for _, text := range queries {
			q, err := New(db()).Query(t.Context(), text, dialect)
			if err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			got := q.Streaming("silver.s", func(name string) Streaming { return views[name] })
			if got.Grain != want || (got.Cause != "") != (want == PerBatch) {
				t.Errorf("%s: got %+v, want the grain %d", text, got, want)
			}
		}
	}
	check(sqlb.DuckDB, Static, "FROM silver.l", "SELECT count(*) FROM fixed", "WITH unused AS (FROM silver.s) SELECT 1",
		"WITH rows AS (SELECT 1) FROM rows")
	check(sqlb.DuckDB, PerRow, "FROM Silver.S", "FROM rows ORDER BY 1", "FROM silver.s, unnest(tags)",
		"FROM silver.s LEFT JOIN (SELECT k, max(v) FROM silver.l GROUP BY k LIMIT 9) USING (k)", "FROM silver.l RIGHT JOIN rows USING (k)",
		"SELECT (SELECT max(v) FROM silver.l WHERE l.k = s.k) FROM silver.s", "FROM silver.s ANTI JOIN silver.l USING (k)",
		"FROM silver.s ASOF JOIN silver.l ON s.t >= l.t", "FROM silver.s UNION ALL FROM rows", "FROM silver.s UNPIVOT (v FOR n IN (a, b))",
		"WITH RECURSIVE r AS (FROM silver.s UNION ALL SELECT l.* FROM r JOIN silver.l ON l.k = r.parent) FROM r")
	check(sqlb.DuckDB, PerGroup, "SELECT count(*) FROM silver.s", "SELECT k FROM rows GROUP BY ALL", "SELECT DISTINCT k FROM silver.s",
		"SELECT k FROM silver.s GROUP BY k", "FROM groups JOIN silver.l USING (k)", "SELECT k FROM silver.s UNION SELECT k FROM silver.l",
		"SELECT k, rank() OVER (ORDER BY sum(v)) FROM silver.s GROUP BY k LIMIT 3", "SELECT (SELECT count(*) FROM silver.s)",
		"FROM silver.s PIVOT (sum(v) FOR k IN (1, 2))", "SELECT l.k, count(s.k) FROM silver.l LEFT JOIN silver.s USING (k) GROUP BY 1")
	check(sqlb.DuckDB, PerBatch, "SELECT row_number() OVER () FROM silver.s", "FROM rows LIMIT 1", "FROM silver.s OFFSET 1",
		"FROM silver.s ORDER BY row_number() OVER ()", "SELECT DISTINCT ON (k) * FROM silver.s",
		"FROM silver.s QUALIFY row_number() OVER (PARTITION BY k) = 1", "FROM silver.s USING SAMPLE 5", "FROM silver.s TABLESAMPLE 5",
		"FROM silver.s a JOIN rows b USING (k)", "FROM silver.s JOIN groups USING (k)", "FROM silver.s WHERE v > (SELECT avg(v) FROM silver.s)",
		"FROM silver.l WHERE k IN (SELECT k FROM silver.s)", "FROM silver.l JOIN silver.m ON EXISTS (FROM rows)",
		"FROM silver.l LEFT JOIN silver.s USING (k)", "FROM silver.s RIGHT JOIN silver.l USING (k)", "FROM silver.s FULL JOIN silver.l USING (k)",
		"FROM silver.l SEMI JOIN silver.s USING (k)", "FROM silver.l ASOF JOIN silver.s ON l.t >= s.t", "FROM silver.s POSITIONAL JOIN silver.l",
		"FROM silver.s EXCEPT FROM silver.l", "FROM silver.l INTERSECT ALL FROM silver.s", "FROM silver.s UNION ALL SELECT 1",
		"WITH c AS (FROM silver.s LIMIT 2) FROM c JOIN silver.l USING (k)", "FROM unnest((SELECT tags FROM silver.s))")
	const exploded = " FROM silver.s LATERAL VIEW explode(tags) t AS tag"
	check(sqlb.Spark, PerRow, "SELECT tag"+exploded)
	check(sqlb.Spark, PerGroup, "SELECT tag, count(*)"+exploded+" GROUP BY tag", "SELECT DISTINCT tag"+exploded,
		"SELECT collect_set(k) FROM silver.s")
	check(sqlb.Spark, PerBatch, "SELECT tag"+exploded+" LIMIT 1", "SELECT rank() OVER (ORDER BY tag)"+exploded)
}
