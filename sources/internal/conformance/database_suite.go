package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ingest/internal/testkit"
	"ingest/sources"
)

// DatabaseSuite is what every database must do.
type DatabaseSuite struct {
	New func(t *testing.T) Database
	// Time is the SQL type of a timestamp.
	Time string
	// Unordered are SQL types that cannot be a cursor.
	Unordered []string
	// CDC is set if the database has that mode. Track then readies a table for it, where that is needed.
	CDC   bool
	Track string
	// Unbounded is set if the cdc mode has no max_rows.
	Unbounded bool
}

// following returns the options of the cdc mode, with small batches where it can have them.
func (s DatabaseSuite) following(maxRows int) string {
	if s.Unbounded {
		return `"mode": "cdc"`
	}
	return fmt.Sprint(`"mode": "cdc", "max_rows": `, maxRows)
}

// Run runs the conformance suite in each mode that adds rows, and the checks of the modes themselves.
func (s DatabaseSuite) Run(t *testing.T) {
	t.Run("cursor conforms", func(t *testing.T) { s.conform(t, `"cursor": "id"`, true) })
	if s.CDC {
		t.Run("cdc conforms", func(t *testing.T) { s.conform(t, s.following(4), s.Unbounded) })
		t.Run("cdc follows random changes", s.randomChanges)
		t.Run("cdc copies", s.copies)
	}
	t.Run("snapshot", s.snapshot)
	t.Run("cursor ties", s.ties)
	t.Run("cursor lookback", s.lookback)
	t.Run("cursor of an unordered type", s.unordered)
	t.Run("cursor takes random commits once", s.randomCommits)
	t.Run("cursor after columns change", s.alteredColumns)
	t.Run("cursor of ids that start again", s.restartedIDs)
	t.Run("cursor with gaps", s.gaps)
	t.Run("cursor of text", s.textOrder)
	t.Run("inspect", s.inspect)
}

func (s DatabaseSuite) create(t *testing.T, d Database, table, columns string) {
	d.Exec(t, fmt.Sprintf("CREATE TABLE %s (%s)", table, columns))
	if s.Track != "" {
		d.Exec(t, fmt.Sprintf(s.Track, table))
	}
}

func (s DatabaseSuite) conform(t *testing.T, options string, unbounded bool) {
	Run(t, func(t *testing.T) Fixture {
		d, next := s.New(t), 0
		s.create(t, d, "records", "id int PRIMARY KEY, v varchar(50)")
		return Fixture{
			Connector: d.Connector, Config: d.Config(t, `{"table": "records", `+options+`}`),
			Limit: 4, Unordered: true, Unbounded: unbounded,
			Missing: d.Config(t, `{"table": "absent", `+options+`}`), MissingName: "absent",
			Produce: func(records []string) {
				for _, record := range records {
					next++
					d.Exec(t, fmt.Sprintf("INSERT INTO records VALUES (%d, '%s')", next, record))
				}
			},
		}
	})
}

func (s DatabaseSuite) snapshot(t *testing.T) {
	d := s.New(t)
	d.Exec(t, "CREATE TABLE t (id int, v varchar(20))", `INSERT INTO t VALUES (1, ''), (2, NULL), (3, ' a,"b" '), (NULL, NULL)`)
	plain, keyed := d.Stream(t, `{"query": "SELECT * FROM t -- all;\n;"}`), d.Stream(t, `{"table": "t", "mode": "snapshot"}`, "id")
	Equal(t, plain.Sync(), Row{"id": "1", "v": ""}, Row{"id": "2"}, Row{"id": "3", "v": ` a,"b" `}, Row{})
	d.Exec(t, "DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1, '')")
	Equal(t, plain.Sync())
	d.Exec(t, "DELETE FROM t")
	plain.Sync()
	Equal(t, plain.Bronze)

	keyed.Config.Snapshots = d.Connector.Snapshots(keyed.Config)
	if !keyed.Config.Snapshots {
		t.Fatal("the connector does not say that it yields snapshots")
	}
	var last sources.File
	for i := range 2 {
		d.Exec(t, fmt.Sprintf("INSERT INTO t VALUES (%d, 'x')", i))
		err := keyed.With(func(source sources.Source) error {
			batches, err := keyed.Lake.Sync(t.Context(), source)
			file := batches[0].Handed[0]
			if file.Replaces || file.Snapshot == last.Snapshot || !file.Modified.After(last.Modified) {
				t.Errorf("the snapshot %+v follows %+v", file, last)
			}
			last = file
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	d.Exec(t, "DROP TABLE t")
	keyed.Fails("t does not exist")
}

func (s DatabaseSuite) ties(t *testing.T) {
	d := s.New(t)
	d.Exec(t, "CREATE TABLE t (n int, v varchar(20))", "INSERT INTO t VALUES (1, 'a'), (5, 'b'), (NULL, 'c')")
	stream := d.Stream(t, `{"table": "t", "cursor": "N"}`)
	stream.Sync()
	d.Exec(t, "INSERT INTO t VALUES (5, 'b'), (5, 'd'), (NULL, 'e')")
	Equal(t, stream.Sync(), Row{"n": "5", "v": "b"}, Row{"n": "5", "v": "d"}, Row{"v": "e"})
	d.Exec(t, "ALTER TABLE t ADD extra int")
	Equal(t, stream.Sync())
	for _, v := range []string{"changed", "d"} {
		d.Exec(t, fmt.Sprintf("UPDATE t SET v = '%s' WHERE v IN ('changed', 'd')", v))
		Equal(t, stream.Sync(), Row{"n": "5", "v": v})
	}
	d.Exec(t, "DELETE FROM t WHERE n = 5")
	Equal(t, stream.Sync()) // the floor does not fall to 1
	stream.Config.Options = d.Config(t, `{"table": "t", "cursor": "v"}`).Options
	stream.Fails("by the cursor N", "--reread")

	byText := d.Stream(t, `{"table": "t", "cursor": "v"}`)
	d.Exec(t, `INSERT INTO t (v) VALUES ('x''; --')`)
	byText.Sync()
	d.Exec(t, "INSERT INTO t (v) VALUES ('y')")
	Equal(t, byText.Sync(), Row{"v": "y"})
	d.Stream(t, `{"table": "t", "cursor": "extre"}`).Fails(`did you mean "extra"`)
	d.Stream(t, `{"table": "t", "cursor": "n", "lookback": "5m"}`).Fails("is a number")
}

func (s DatabaseSuite) lookback(t *testing.T) {
	d := s.New(t)
	d.Exec(t, "CREATE TABLE t (id int, seen "+s.Time+")",
		"INSERT INTO t VALUES (1, '2024-03-01 10:00:00'), (2, '2024-03-01 12:00:00.123'), (3, '2099-01-01 00:00:00')")
	stream := d.Stream(t, `{"table": "t", "cursor": "seen", "lookback": "10m"}`)
	stream.Sync()
	d.Exec(t, "INSERT INTO t VALUES (4, '2024-03-01 11:50:00.123')")
	Want(t, stream.Sync(), "id", "4")
	d.Exec(t, "INSERT INTO t VALUES (5, '2024-03-02 00:00:00')")
	Want(t, stream.Sync(), "id", "5")
	if marks := stream.Lake.At.Marks; len(marks) != 4 { // their hashes, and their fingerprints
		t.Errorf("the position remembers %v, want only the rows 3 and 5", marks)
	}
	stream.Config.Options = d.Config(t, `{"table": "t", "cursor": "seen", "lookback": "30d"}`).Options
	Equal(t, stream.Sync())
	Equal(t, stream.Sync())
}

func (s DatabaseSuite) unordered(t *testing.T) {
	d := s.New(t)
	d.Exec(t, "CREATE TABLE t (id varchar(36))", "INSERT INTO t VALUES ('9b2f6c1e-55d0-4a7b-8c3d-0e1f2a3b4c5d')")
	d.Stream(t, `{"table": "t", "cursor": "id"}`).Fails("id holds random UUID values", "updated_at")
	for i, kind := range s.Unordered {
		d.Exec(t, fmt.Sprintf("CREATE TABLE t%d (c %s)", i, kind))
		d.Stream(t, fmt.Sprintf(`{"table": "t%d", "cursor": "c"}`, i)).Fails("options.cursor: c holds", "updated_at")
	}
}

func (s DatabaseSuite) randomCommits(t *testing.T) {
	d, random := s.New(t), rand.New(rand.NewPCG(7, 1))
	d.Exec(t, "CREATE TABLE t (n bigint, v int)")
	stream := d.Stream(t, `{"table": "t", "cursor": "n", "lookback": 20}`)
	high := -50
	for range 25 {
		for range random.IntN(6) {
			high += random.IntN(8)
			d.Exec(t, fmt.Sprintf("INSERT INTO t VALUES (%d, %d)", high-random.IntN(21), random.IntN(2)))
		}
		stream.Sync()
	}
	Equal(t, stream.Bronze, d.Stream(t, `{"table": "t"}`).Sync()...)
}

// randomChanges starts streams one after another, and runs them at once, while a writer is at work.
func (s DatabaseSuite) randomChanges(t *testing.T) {
	d, tables := s.New(t), []string{"a", "b", "c"}
	for _, table := range tables {
		s.create(t, d, table, testkit.ChurnColumns)
	}
	stop := testkit.StartChurn(d.DB, 7, false, tables...)
	var streams []*Stream
	for round := range 9 {
		if round%2 == 0 && len(streams) < len(tables) {
			streams = append(streams, d.Stream(t, fmt.Sprintf(`{"table": %q, %s}`, tables[len(streams)], s.following(20)), "id"))
		}
		failures := make(chan error)
		for _, stream := range streams {
			go func() { _, err := stream.Try(); failures <- err }()
		}
		for range streams {
			if err := <-failures; err != nil {
				t.Error(err)
			}
		}
	}
	stop()
	for i, stream := range streams {
		stream.Mirrors(tables[i])
	}
}

func (s DatabaseSuite) inspect(t *testing.T) {
	d := s.New(t)
	d.Exec(t, "CREATE TABLE pairs (a int, b int, c int, PRIMARY KEY (b, a))", "CREATE TABLE notes (v int)",
		"CREATE VIEW seen AS SELECT v FROM notes", "INSERT INTO notes VALUES (1), (1), (1)")
	stream := d.Stream(t, `{}`)
	inspector, err := d.Connector.Inspect(t.Context(), stream.Config)
	if err != nil {
		t.Fatal(err)
	}
	defer inspector.Close()
	tables, err := inspector.(sources.Lister).Tables(t.Context(), "")
	if err != nil || len(tables) != 2 {
		t.Fatalf("got %+v, %v", tables, err)
	}
	if tables[0].Name != "notes" || tables[0].Keys != nil || !slices.Equal(tables[1].Keys, []string{"b", "a"}) {
		t.Fatalf("got %+v", tables)
	}
	sampler, err := d.Connector.Inspect(t.Context(), d.Config(t, fmt.Sprintf(`{"table": %q}`, tables[0].Option)))
	if err != nil {
		t.Fatal(err)
	}
	defer sampler.Close()
	batch := stream.Lake.Batch()
	if err := sampler.Sample(t.Context(), 2, batch); err != nil {
		t.Fatal(err)
	}
	Want(t, stream.Take(batch), "v", "1", "1")
}

// Value is a column's type, a value of it in SQL, the lake's type and the value as text.
type Value [4]string

// CheckValues checks values as a query reads them and, with cdc, as its first copy and a change do.
func (s DatabaseSuite) CheckValues(t *testing.T, d Database, values []Value) {
	var columns, literals []string
	for i, v := range values {
		columns, literals = append(columns, fmt.Sprint("c", i, " ", v[0])), append(literals, v[1])
	}
	s.create(t, d, "typed", "id int PRIMARY KEY, "+strings.Join(columns, ", "))
	check := func(how string, stream *Stream, id string) {
		rows := stream.Sync()
		row := rows[slices.IndexFunc(rows, func(r Row) bool { return r["id"] == id })]
		for i, v := range values {
			name := fmt.Sprint("c", i)
			if got, found := row[name]; !found || got != v[3] || stream.Types[name] != v[2] {
				t.Errorf("%s: %s %s is %s %q, want %s %q", how, v[0], v[1], stream.Types[name], got, v[2], v[3])
			}
		}
	}
	insert := "INSERT INTO typed VALUES (%d, %s)"
	d.Exec(t, fmt.Sprintf(insert, 1, strings.Join(literals, ", ")))
	check("snapshot", d.Stream(t, `{"table": "typed"}`), "1")
	if s.CDC {
		stream := d.Stream(t, `{"table": "typed", "mode": "cdc"}`, "id")
		check("first copy", stream, "1")
		d.Exec(t, fmt.Sprintf(insert, 2, strings.Join(literals, ", ")), "INSERT INTO typed (id) VALUES (3)")
		check("change", stream, "2")
		stream.Mirrors("typed")
	}
}
