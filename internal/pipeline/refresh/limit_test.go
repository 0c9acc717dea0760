package refresh

import (
	"testing"
	"time"
)

// With DuckDB's join_filter_pushdown, about two runs in five gave rows from below the first five of the third round's data.
func TestAJoinDoesNotReachBeneathALimit(t *testing.T) {
	const query = "SELECT name, t.id FROM (SELECT id, who FROM silver.o ORDER BY ALL DESC LIMIT 5) t JOIN silver.p USING (who)"
	w, g := seeded(t, 20000)
	for range 3 {
		w.setClock(time.Date(2026, 1, 2, g.IntN(100), 0, 0, 0, time.UTC))
		must(w.refresh(definition{Name: "v", SQL: query}))
		kept := w.show("FROM gold.v")
		for range 25 {
			w.want(query, kept)
		}
		for range 1 + g.IntN(4) {
			g.batch(w, tables[max(0, g.IntN(4)-1)])
		}
	}
}
