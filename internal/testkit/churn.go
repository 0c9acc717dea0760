package testkit

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"
)

// ChurnColumns are those that the tables must have.
const ChurnColumns = "id int PRIMARY KEY, n int, body varchar(4000)"

// StartChurn runs two writers, whose transactions overlap, until stop is called. Stop returns how many committed.
func StartChurn(db *sql.DB, seed uint64, truncates bool, tables ...string) (stop func() int) {
	var writers sync.WaitGroup
	var commits [2]int
	stopped := make(chan struct{})
	for writer := range commits {
		writers.Go(func() {
			for random := rand.New(rand.NewPCG(seed, uint64(writer))); ; {
				select {
				case <-stopped:
					return
				case <-time.After(2 * time.Millisecond):
				}
				table := tables[random.IntN(len(tables))]
				if truncates && random.IntN(400) == 0 {
					_, _ = db.Exec("TRUNCATE TABLE " + table)
				} else if transact(db, random, table) {
					commits[writer]++
				}
			}
		})
	}
	return sync.OnceValue(func() int {
		close(stopped)
		writers.Wait()
		return commits[0] + commits[1]
	})
}

// transact rolls back on a duplicate key or a deadlock, and now and then for no reason.
func transact(db *sql.DB, random *rand.Rand, table string) (committed bool) {
	tx, err := db.Begin()
	if err != nil {
		return false
	}
	defer func() { _ = tx.Rollback() }()
	for range 1 + random.IntN(3) {
		if _, err := tx.Exec(change(random, table)); err != nil {
			return false
		}
	}
	return random.IntN(10) > 0 && tx.Commit() == nil
}

// change returns a statement that may fail on a duplicate key.
func change(random *rand.Rand, table string) string {
	const keys = 40
	// Long and incompressible, so that PostgreSQL stores it out of line.
	body := func() string {
		var text strings.Builder
		for text.Len() < 3000 {
			fmt.Fprintf(&text, "%x", random.Uint64())
		}
		return []string{"NULL", "''", "'short'", "'" + text.String() + "'", "'" + text.String() + "'"}[random.IntN(5)]
	}
	id := random.IntN(keys)
	switch kind := random.IntN(100); {
	case kind < 35:
		return fmt.Sprintf("INSERT INTO %s (id, n, body) VALUES (%d, 0, %s)", table, id, body())
	case kind < 60:
		return fmt.Sprintf("UPDATE %s SET n = n + 1 WHERE id BETWEEN %d AND %d", table, id, id+3)
	case kind < 70:
		return fmt.Sprintf("UPDATE %s SET body = %s WHERE id = %d", table, body(), id)
	case kind < 87:
		return fmt.Sprintf("UPDATE %s SET id = %d WHERE id = %d", table, random.IntN(keys), id)
	}
	return fmt.Sprintf("DELETE FROM %s WHERE id = %d", table, id)
}
