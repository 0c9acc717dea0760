package sqlparse

import (
	"strings"
	"testing"

	"ingest/internal/engine/sqlb"
)

func TestGroupKeys(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT k, sum(v) FROM silver.s GROUP BY k":                                         "k",
		"SELECT sum(v), s.K AS key FROM silver.s GROUP BY k HAVING sum(v) > 1 LIMIT 3":      "key",
		"SELECT a.k, b.k AS j, sum(v) FROM silver.s a, silver.t b GROUP BY b.k, a.k":        "j k",
		"SELECT k % 2 AS odd, k % 3 AS third, sum(v) FROM silver.s GROUP BY k % 3, odd":     "third odd",
		"SELECT sum(v), k, j FROM silver.s GROUP BY 3, 2":                                   "j k",
		"SELECT k, 1 + sum(v) AS n, j, now(), 7 FROM silver.s GROUP BY ALL":                 "k j",
		"SELECT k, j, sum(v) FROM silver.s GROUP BY ROLLUP (k, j)":                          "k j",
		"SELECT count(*) FROM silver.s":                                                     "",
		"WITH g AS (SELECT k, sum(v) AS n FROM silver.s GROUP BY k) SELECT k AS j FROM g":   "j",
		"FROM (SELECT k, sum(v) AS n FROM silver.s GROUP BY k) WHERE n > 1":                 "k",
		"SELECT n FROM (SELECT k, sum(v) AS n FROM silver.s GROUP BY k)":                    "none",
		"SELECT sum(v) FROM silver.s GROUP BY k":                                            "none",
		"SELECT k, sum(v) OVER (), (SELECT max(v) FROM silver.t) FROM silver.s":             "none",
		"SELECT k, sum(v) FROM silver.s GROUP BY k UNION ALL SELECT k, v FROM silver.other": "none",
	} {
		q, err := New(db()).Query(t.Context(), text, sqlb.DuckDB)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		keys, ok := q.GroupKeys(nil)
		if got := strings.Join(keys, " "); ok != (want != "none") || ok && got != want {
			t.Errorf("%s: got %q (%t), want %q", text, got, ok, want)
		}
	}
}

func TestRunColumns(t *testing.T) {
	const text = "SELECT now() AS a, current_date AS b, uuid()::text AS c, now() - seen AS age, 1 AS one FROM silver.s"
	q, err := New(db()).Query(t.Context(), text, sqlb.DuckDB)
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(q.RunColumns(), " "); got != "a b c" {
		t.Errorf("got %q", got)
	}
}
