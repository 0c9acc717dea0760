package sqlparse

import (
	"slices"
	"testing"

	"ingest/internal/engine/sqlb"
)

func TestATestInDoubtCountsInTheRowsFavour(t *testing.T) {
	// a is known to be 1, and b is in doubt.
	for condition, want := range map[string]string{
		"b = 5":                                       "true",
		"NOT b IS NULL":                               "true",
		"a = 2 AND b = 5":                             "false",
		"a = 2 OR b = 5 AND a = 1":                    "true",
		"NOT (a = 1 OR b = 5)":                        "false",
		"NOT (a = 1 AND NOT (b = 5))":                 "true",
		"((a = 2) AND (b = 5))":                       "false",
		"b BETWEEN 1 AND 2 AND a NOT BETWEEN 0 AND 3": "false",
		"CASE WHEN a = 2 AND a = 3 THEN FALSE ELSE b END AND a=1": "true",
		"(SELECT 1 = 2 OR 2 = 3) AND b IS NOT NULL":               "false",
	} {
		expr, err := New(db()).Expr(t.Context(), condition, sqlb.DuckDB)
		if err != nil {
			t.Fatal(err)
		}
		bound, err := expr.BindInDoubt(nil, func(test Test) (doubt sqlb.SQL) {
			if slices.Contains(test.Reads, "b") {
				doubt = sqlb.F("TRUE")
			}
			return doubt
		})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := db().Text(t.Context(), sqlb.F("SELECT $1 FROM (SELECT 1 AS a, NULL AS b)", bound)); got != want || err != nil {
			t.Errorf("%s gave %s, %v; want %s", condition, got, err, want)
		}
	}
}
