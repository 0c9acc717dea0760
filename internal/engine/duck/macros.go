package duck

import (
	"context"
	"strings"

	"ingest/internal/engine/sqlb"
)

// macros are the event-time windows of docs/reference/gold.md. Windows start where time_bucket's do: from midnight on a Monday.
const macros = `
CREATE MACRO tumble(ts, size) AS time_bucket(CAST(size AS INTERVAL), ts);
CREATE MACRO tumble(ts, size) AS TABLE
	SELECT time_bucket(CAST(size AS INTERVAL), ts) AS window_start,
		time_bucket(CAST(size AS INTERVAL), ts) + CAST(size AS INTERVAL) AS window_end
	WHERE ts IS NOT NULL;
CREATE MACRO hop(ts, size, slide) AS TABLE
	SELECT __start AS window_start, __start + CAST(size AS INTERVAL) AS window_end
	FROM (
		SELECT time_bucket(CAST(slide AS INTERVAL), ts) - __step * CAST(slide AS INTERVAL) AS __start
		FROM range(CAST(ceil(epoch(CAST(size AS INTERVAL)) / epoch(CAST(slide AS INTERVAL))) AS BIGINT)) AS __steps(__step)
	)
	WHERE ts < __start + CAST(size AS INTERVAL);`

// defineMacros waits for a statement that may use one: defining them takes as long as a small query.
func (db *DB) defineMacros(c *conn, statement sqlb.SQL) error {
	text := strings.ToLower(statement.In(sqlb.DuckDB))
	if !strings.Contains(text, "tumble") && !strings.Contains(text, "hop") {
		return nil
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.hasMacros {
		return nil
	}
	err := c.run(context.Background(), macros, nil)
	db.hasMacros = err == nil
	return err
}
