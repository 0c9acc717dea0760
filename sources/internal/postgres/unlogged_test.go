package postgres

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"ingest/internal/engine/schema"
	"ingest/internal/testkit"
	"ingest/sources"
	"ingest/sources/internal/conformance"
)

func unloggedPartitions(t trial) {
	t.exec(`CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (10);
		CREATE TABLE high PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (1), (11)`)
	stream := t.follow("p")
	t.exec("CREATE TABLE next PARTITION OF p FOR VALUES FROM (20) TO (30)")
	conformance.Equal(t, stream.Sync())
	t.exec("INSERT INTO p VALUES (21)")
	conformance.Want(t, stream.Mirrors("p"), schema.ChangeOp, "insert")
	for _, change := range []string{
		"INSERT INTO p VALUES (2); TRUNCATE low",
		"ALTER TABLE p DETACH PARTITION high",
		"INSERT INTO high VALUES (12); ALTER TABLE p ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
		"ALTER TABLE p DETACH PARTITION high; DELETE FROM high; ALTER TABLE p ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
		"DROP TABLE next",
	} {
		t.exec(change)
		stream.Mirrors("p")
		conformance.Equal(t, stream.Sync())
	}
	stream.Warned("a partition of")
}

func deferredKeys(t trial) {
	t.exec(`CREATE TABLE d (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, n int, body text); ALTER TABLE d REPLICA IDENTITY FULL;
		INSERT INTO d SELECT g, g, ` + toasted + ` FROM generate_series(1, 3) g`)
	stream := t.follow("d")
	t.exec("UPDATE d SET id = id + 1")
	conformance.Want(t, stream.Mirrors("d"), schema.ChangeOp, "delete", "update", "update", "insert")
	t.exec("INSERT INTO d VALUES (2, 9, ''); DELETE FROM d WHERE n = 9")
	conformance.Equal(t, stream.Mirrors("d"))
	random := rand.New(rand.NewPCG(7, 1))
	for round := range 12 {
		t.exec(fmt.Sprintf(`INSERT INTO d VALUES (%d, %d, NULL); UPDATE d SET id = (id + n * %d) %% 4;
			UPDATE d SET id = ranked.id FROM (SELECT n, row_number() OVER (ORDER BY id, n) AS id FROM d) ranked WHERE d.n = ranked.n;
			DELETE FROM d WHERE id = %d`, random.IntN(4), round+10, random.IntN(5), random.IntN(8)))
		stream.Mirrors("d")
	}
}

func rowSecurity(t trial) {
	t.exec("INSERT INTO t VALUES (2); CREATE ROLE tenant LOGIN PASSWORD '" + testkit.DatabasePassword + "'; GRANT SELECT ON t TO tenant")
	t.URL = strings.Replace(t.URL, "//postgres:", "//tenant:", 1)
	var streams []*conformance.Stream
	for _, options := range []string{`{"table": "t"}`, `{"table": "t", "cursor": "id"}`, `{"query": "SELECT id FROM t"}`} {
		streams = append(streams, t.Stream(t, options))
		streams[len(streams)-1].Sync()
	}
	t.exec("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (id = 2)")
	for _, stream := range streams {
		stream.Fails("row-level security", "options.row_security", "BYPASSRLS")
	}
	conformance.Want(t, t.Stream(t, `{"table": "t", "row_security": true}`).Sync(), "id", "2")
}

// rewoundServer gives the lake a position that the server has not reached, as when an older server takes its place.
func rewoundServer(t trial) {
	stream := t.follow("t")
	cursor := stream.Lake.At.Cursor
	stream.Lake.At.Cursor = []byte(strings.Replace(string(cursor), `"lsn":`, `"lsn":1000`, 1))
	stream.Fails("restored backup", "--resync")
	stream.Lake.At.Cursor = cursor
	stream.Fails("--resync")
	stream.Resync()
	stream.Sync()

	// An older server whose log has passed the position is known by its claim.
	backup := t.value("SELECT format('COMMENT ON PUBLICATION %I IS %L', pubname, obj_description(oid)) FROM pg_publication")
	for range 2 {
		t.exec("UPDATE t SET n = n + 1")
		stream.Mirrors("t")
	}
	t.exec(backup)
	stream.Fails("restored backup")
}

// oneSnapshot changes the table between the batches of a copy.
func oneSnapshot(t trial) {
	t.exec("INSERT INTO t VALUES (2, 0), (3, 0)")
	stream := t.Stream(t, `{"table": "t", "max_rows": 2}`, "id")
	err := stream.With(func(source sources.Source) error {
		batch, err := stream.Lake.Read(t.Context(), source)
		stream.Lake.Commit(batch)
		t.exec("UPDATE t SET n = 1")
		if err == nil {
			_, err = stream.Drain(source)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	conformance.Want(t, stream.Bronze, "n", "0")
}

func lostIdentity(t trial) {
	stream := t.follow("t")
	t.exec("ALTER TABLE t DROP CONSTRAINT t_pkey")
	stream.Fails("no longer published", "--resync")
	t.exec("UPDATE t SET n = 1", "ALTER TABLE t ADD PRIMARY KEY (id)")
	stream.Fails("changes were lost")
	stream.Resync()
	stream.Mirrors("t")
}

func TestGeneratedColumnsNeverBreakTheApplication(t *testing.T) {
	d := trial{t, suiteOn(testkit.Postgres18(t)).New(t)}
	d.exec(`CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
		ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1), (2, 2)`)
	stream := d.follow("t")
	d.exec("UPDATE t SET n = 5 WHERE id = 1", "DELETE FROM t WHERE id = 2")
	conformance.Want(t, stream.Mirrors("t"), "twice", "10", "4")
	d.exec("ALTER TABLE t ALTER twice SET EXPRESSION AS (n + n + 1)")
	stream.Mirrors("t")

	// A publication from an older server.
	d.exec("ALTER PUBLICATION " + d.value("SELECT pubname FROM pg_publication") + " SET (publish_generated_columns = none)")
	stream.Sync()
	d.exec("UPDATE t SET n = 6")
	stream.Mirrors("t")

	d.exec("ALTER TABLE t ADD half int GENERATED ALWAYS AS (n / 2) VIRTUAL")
	stream.Fails("virtual generated column half", "REPLICA IDENTITY DEFAULT", "no longer published")
	d.Stream(t, `{"table": "t"}`, "id").Fails("virtual generated column half")
	d.exec("UPDATE t SET n = 7", "ALTER TABLE t REPLICA IDENTITY DEFAULT")
	conformance.Want(t, stream.Resync(), "n", "7")
	stream.Warned("half")
	d.exec("UPDATE t SET n = 8", "DELETE FROM t")

	d.exec("CREATE TABLE loose (id int, next int GENERATED ALWAYS AS (id + 1) VIRTUAL); INSERT INTO loose VALUES (1)")
	if message := d.Stream(t, `{"table": "loose"}`, "id").Fails("give it a primary key"); strings.Contains(message, "to fix it") {
		t.Errorf("the advice would break the table: %s", message)
	}
	d.exec("UPDATE loose SET id = 2")
}
