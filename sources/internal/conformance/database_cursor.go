package conformance

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// OpenTransactions checks that a row is taken once, however long its transaction stays open.
// The stream reads through reader, which may have fewer privileges than the database's own connection.
func (s DatabaseSuite) OpenTransactions(t *testing.T, d Database, reader string) {
	// Ids are too far apart for gaps, and times for the default lookback.
	for table, cursor := range map[string]struct {
		kind  string
		value func(int) string
	}{
		"ids":   {"bigint", func(n int) string { return fmt.Sprint(n * 5000) }},
		"times": {s.Time, func(n int) string { return fmt.Sprintf("'2024-03-01 %02d:%02d:00'", n/6, n%6*10) }},
		"texts": {"varchar(9)", func(n int) string { return fmt.Sprintf("'k%03d'", n) }},
	} {
		d.Exec(t, fmt.Sprintf("CREATE TABLE %s (n int PRIMARY KEY, c %s)", table, cursor.kind))
		// One at a time: any open transaction may yet write, so a stream would wait for those of the others too.
		t.Run(table, func(t *testing.T) {
			stream, count := d.Stream(t, fmt.Sprintf(`{"query": "SELECT * FROM %s", "cursor": "c"}`, table)), 0
			stream.Config.URL = reader
			insert := func() string {
				count++
				return fmt.Sprintf("INSERT INTO %s VALUES (%d, %s)", table, count, cursor.value(count))
			}
			open := []*sql.Tx{d.Begin(t, insert())} // at the first sync
			random := rand.New(rand.NewPCG(3, 4))
			for range 16 {
				d.Exec(t, insert())
				stream.Sync()
				Equal(t, stream.Bronze, d.Stream(t, fmt.Sprintf(`{"table": %q}`, table)).Sync()...)
				if len(open) > 0 && random.IntN(2) == 0 {
					i := random.IntN(len(open))
					commit(t, open[i])
					open = append(open[:i], open[i+1:]...)
				}
				if random.IntN(2) == 0 {
					open = append(open, d.Begin(t, insert()))
				}
			}
			commit(t, open...)
			stream.Sync()
			Equal(t, stream.Bronze, d.Stream(t, fmt.Sprintf(`{"table": %q}`, table)).Sync()...)
			if marks := stream.Lake.At.Marks; len(marks) != 2 {
				t.Errorf("with no transaction open, the position remembers %v, want only the last row", marks)
			}
		})
	}
}

// Begin returns an open transaction that has run some statements.
func (d Database) Begin(t *testing.T, statements ...string) *sql.Tx {
	t.Helper()
	tx, err := d.DB.Begin()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tx.Rollback() })
	for _, statement := range statements {
		if _, err := tx.Exec(statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
	return tx
}

func commit(t *testing.T, transactions ...*sql.Tx) {
	t.Helper()
	for _, tx := range transactions {
		if err := tx.Commit(); err != nil {
			t.Fatal(err)
		}
	}
}

func (s DatabaseSuite) alteredColumns(t *testing.T) {
	d := s.New(t)
	d.Exec(t, "CREATE TABLE t (id int, n int, amount int, note varchar(9))", "INSERT INTO t VALUES (1, 5, 10, 'x'), (2, 5, 10, NULL)")
	stream := d.Stream(t, `{"query": "SELECT * FROM t", "cursor": "n"}`)
	stream.Sync()
	for i, columns := range []string{
		"id, n, amount, note, 7 AS added", "n, id, amount, note", "id, n, amount", "id AS code, n, amount",
		"id, n, CAST(amount + 0.5 AS decimal(9, 2)) AS amount", "id, n, note",
	} {
		id := fmt.Sprint(-i)
		d.Exec(t, "INSERT INTO t VALUES ("+id+", 5, 10, NULL)")
		stream.Config.Options = d.Config(t, `{"query": "SELECT `+columns+` FROM t", "cursor": "n"}`).Options
		if added := stream.Sync(); len(added) != 1 || added[0]["id"]+added[0]["code"] != id {
			t.Fatalf("as %s, the sync added %v, want the row %s", columns, added, id)
		}
		Equal(t, stream.Sync())
	}
}

func (s DatabaseSuite) restartedIDs(t *testing.T) {
	d := s.New(t)
	insert := func(from, to int, name string) {
		var rows []string
		for id := from; id <= to; id++ {
			rows = append(rows, fmt.Sprintf("(%d, '%s%d', %d)", id, name, id, id%2))
		}
		d.Exec(t, "INSERT INTO t VALUES "+strings.Join(rows, ", "))
	}
	const options, restarted = `{"table": "t", "cursor": "id"}`, `{"table": "t", "cursor": "id", "restarted": true}`
	d.Exec(t, "CREATE TABLE t (id int, name varchar(9), state int)")
	insert(101, 140, "a")
	stream := d.Stream(t, options)
	stream.Sync()

	d.Exec(t, "UPDATE t SET state = id", "DELETE FROM t WHERE id > 138")
	Equal(t, stream.Sync())
	insert(139, 141, "b") // as SQLite gives out the ids of deleted last rows again
	Equal(t, stream.Sync(), d.Stream(t, `{"query": "SELECT * FROM t WHERE id > 138"}`).Sync()...)
	Equal(t, stream.Sync())

	for i, ids := range [][2]int{{1, 3}, {1, 50}, {1, 30}, {1, 2}} {
		d.Exec(t, "DELETE FROM t")
		if i%2 == 0 {
			Equal(t, stream.Sync())
		}
		insert(ids[0], ids[1], fmt.Sprint("c", i))
		stream.Fails("started again", "options.restarted")
		stream.Config.Options = d.Config(t, restarted).Options
		Equal(t, stream.Sync(), d.Stream(t, `{"table": "t"}`).Sync()...)
		Equal(t, stream.Sync())
		stream.Config.Options = d.Config(t, options).Options
	}
}

func (s DatabaseSuite) gaps(t *testing.T) {
	d := s.New(t)
	d.Exec(t, "CREATE TABLE t (id int, v int)", "INSERT INTO t VALUES (1, 0), (4, 0), (5, 0)")
	stream := d.Stream(t, `{"table": "t", "cursor": "id"}`)
	stream.Sync()
	d.Exec(t, "INSERT INTO t VALUES (3, 0)", "UPDATE t SET v = 1 WHERE id = 4")
	Want(t, stream.Sync(), "id", "3")
	d.Exec(t, "INSERT INTO t VALUES (900, 0)")
	Want(t, stream.Sync(), "id", "900")
	d.Exec(t, "INSERT INTO t VALUES (2, 0)")
	Want(t, stream.Sync(), "id", "2")
	Equal(t, stream.Sync())
}

func (s DatabaseSuite) textOrder(t *testing.T) {
	d := s.New(t)
	d.Exec(t, "CREATE TABLE t (c varchar(40))")
	for _, c := range []struct{ first, later, failure string }{
		{"9", "10", `"10" sorts before "9"`},
		{"A-2025-99", "A-2025-100", "sorts before"},
		{"9.5", "10.1", "sorts before"},
		{"0099", "0100", ""},
		{"20250301", "20250302", ""},
		{"2025/03/09 10:00", "2025/03/10 09:00", ""},
		{"", "12/31/2025", "do not sort by time"},
		{"", "31.12.25 10:00", "do not sort by time"},
		{"", "Tue, 04 Mar 2025 10:00:00 GMT", "do not sort by time"},
		{"", "March 4, 2025", "do not sort by time"},
		{"", "2025-3-4", "do not sort by time"},
		{"", "2025/03/04 01:00 PM", "do not sort by time"},
	} {
		d.Exec(t, "DELETE FROM t", "INSERT INTO t VALUES ('"+c.first+"')")
		stream := d.Stream(t, `{"table": "t", "cursor": "c"}`)
		stream.Sync()
		d.Exec(t, "INSERT INTO t VALUES ('"+c.later+"')")
		if c.failure == "" {
			Want(t, stream.Sync(), "c", c.later)
		} else {
			stream.Fails("options.cursor", c.failure)
		}
	}
}
