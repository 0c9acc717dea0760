package postgres

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"ingest/internal/engine/schema"
	"ingest/internal/testkit"
	"ingest/sources"
	"ingest/sources/internal/conformance"
)

const toasted = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 300) g)"

type trial struct {
	*testing.T
	conformance.Database
}

func (t trial) exec(statements ...string) { t.Helper(); t.Exec(t, statements...) }

// follow starts a stream on a table with the key id.
func (t trial) follow(table string) *conformance.Stream {
	t.Helper()
	stream := t.Stream(t, fmt.Sprintf(`{"table": %q}`, table), "id")
	stream.Sync()
	return stream
}

func (t trial) value(query string, args ...any) (value string) {
	t.Helper()
	if err := t.DB.QueryRow(query, args...).Scan(&value); err != nil {
		t.Fatal(err)
	}
	return value
}

func (t trial) want(want, query string, args ...any) {
	t.Helper()
	if got := t.value(query, args...); got != want {
		t.Fatalf("%s gives %s, want %s", query, got, want)
	}
}

const ownSlots = " FROM pg_replication_slots WHERE database = current_database()"

func (t trial) drop(stream *conformance.Stream) {
	t.Helper()
	err := stream.With(func(source sources.Source) error { return source.(sources.Dropper).Drop(t.Context(), stream.Lake.At) })
	if err != nil {
		t.Fatal(err)
	}
}

// fix runs the SQL that an error offers.
func (t trial) fix(message string) {
	t.Helper()
	_, statements, found := strings.Cut(message, "to fix it, run: ")
	if !found {
		t.Fatalf("no fix in: %s", message)
	}
	t.exec(statements)
}

func TestFollowing(t *testing.T) {
	suite := suiteOn(testkit.Postgres(t, "logical_decoding_work_mem=64kB"))
	for name, check := range map[string]func(trial){
		"toast": toast, "truncate": truncate, "definitions": changedDefinitions, "large transaction": largeTransaction,
		"open transaction": openTransaction, "sharing": sharing, "idle": idle, "lost slot": lostSlot, "older lake": olderLake,
		"replaced table": replacedTable, "partitions": partitions, "fixes": fixes, "late flush": lateFlush,
		"unlogged partitions": unloggedPartitions, "deferred keys": deferredKeys, "row security": rowSecurity,
		"rewound server": rewoundServer, "one snapshot": oneSnapshot, "lost identity": lostIdentity,
	} {
		t.Run(name, func(t *testing.T) {
			d := suite.New(t)
			d.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, n int, body text)", "CREATE TABLE u (LIKE t INCLUDING ALL)",
				"INSERT INTO t VALUES (1, 0, "+toasted+")")
			check(trial{t, d})
		})
	}
}

// More continuous streams than the server has connections or slots all join, and follow, at once.
func TestManyContinuousStreams(t *testing.T) {
	d := suiteOn(testkit.Postgres(t, "max_connections=16", "max_replication_slots=2")).New(t)
	var tables []string
	var streams []*conformance.Stream
	for i := range 20 {
		tables = append(tables, fmt.Sprint("t", i))
		d.Exec(t, fmt.Sprintf("CREATE TABLE t%d (%s)", i, testkit.ChurnColumns))
		streams = append(streams, d.Stream(t, fmt.Sprintf(`{"table": "t%d"}`, i), "id"))
	}
	stop := testkit.StartChurn(d.DB, 7, false, tables...)
	var running errgroup.Group
	for _, stream := range streams {
		stream.Config.Wait = 50 * time.Millisecond
		running.Go(func() error {
			return stream.With(func(source sources.Source) (err error) {
				for round := 0; round < 6 && err == nil; round++ {
					_, err = stream.Drain(source)
				}
				return err
			})
		})
	}
	err := running.Wait()
	stop()
	if err != nil {
		t.Fatal(err)
	}
	for i, stream := range streams {
		stream.Config.Wait = 0
		stream.Mirrors(tables[i])
	}
}

func toast(t trial) {
	stream := t.follow("t")
	t.exec("UPDATE t SET n = 1")
	conformance.Want(t, stream.Mirrors("t"), schema.ChangeUnchanged, `["body"]`)
	t.exec("UPDATE t SET id = 2")
	conformance.Want(t, stream.Mirrors("t"), schema.ChangeOp, "delete", "insert")
	if len(stream.Warnings) > 0 {
		t.Errorf("the value was exact, yet: %q", stream.Warnings)
	}
	t.exec("UPDATE t SET id = 3", "UPDATE t SET id = 4", "UPDATE t SET n = 2")
	stream.Mirrors("t")
	stream.Warned("REPLICA IDENTITY FULL")
	t.exec("ALTER TABLE t REPLICA IDENTITY FULL", "UPDATE t SET n = 3", "UPDATE t SET id = 5", "UPDATE t SET body = NULL")
	conformance.Want(t, stream.Mirrors("t"), schema.ChangeUnchanged, "", "", "", "")
}

func truncate(t trial) {
	stream := t.follow("t")
	t.exec("INSERT INTO t VALUES (2); TRUNCATE u, t; INSERT INTO t VALUES (3)", "TRUNCATE u")
	conformance.Want(t, stream.Mirrors("t"), schema.ChangeOp, "insert", "truncate", "insert")
}

func changedDefinitions(t trial) {
	stream := t.follow("t")
	t.exec("INSERT INTO t VALUES (2); ALTER TABLE t ADD tags text[]; INSERT INTO t VALUES (3, 0, '', '{a}')")
	conformance.Want(t, stream.Mirrors("t"), "tags", "", `["a"]`)
	for _, change := range []string{"ADD price numeric DEFAULT 1.5", "ALTER n TYPE bigint USING n + 1", "RENAME body TO text"} {
		t.exec("ALTER TABLE t "+change, "UPDATE t SET id = id + 10 WHERE id % 10 = 1")
		stream.Mirrors("t")
		conformance.Equal(t, stream.Sync())
	}
	stream.Warned("copying the table again")

	t.exec("ALTER TABLE u ADD twice int GENERATED ALWAYS AS (n * 2) STORED")
	if t.value("SELECT current_setting('server_version_num')") < "18" {
		t.follow("u").Warned("twice")
	}
}

func largeTransaction(t trial) {
	stream := t.Stream(t, `{"table": "t", "max_rows": 10}`, "id")
	stream.Sync()
	t.exec(`BEGIN; INSERT INTO t SELECT generate_series(2, 5000); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s;
		UPDATE t SET n = id; COMMIT`, "BEGIN; DELETE FROM t; ROLLBACK")
	if added := stream.Mirrors("t"); len(added) != 9999 {
		t.Errorf("got %d events", len(added))
	}
}

// openTransaction commits a change after the slot has moved past the place where it was made.
func openTransaction(t trial) {
	stream := t.follow("t")
	tx, err := t.DB.Begin()
	if err == nil {
		_, err = tx.Exec("INSERT INTO t VALUES (2)")
	}
	if err != nil {
		t.Fatal(err)
	}
	t.exec("INSERT INTO t VALUES (3)", "CHECKPOINT")
	conformance.Want(t, stream.Sync(), "id", "3")
	conformance.Equal(t, stream.Sync())
	if err := tx.Commit(); err != nil {
		t.Fatal(err)
	}
	conformance.Want(t, stream.Mirrors("t"), "id", "2")
}

func sharing(t trial) {
	first, second := t.follow("t"), t.follow("u")
	t.want("1", "SELECT count(*)"+ownSlots)
	t.exec("INSERT INTO u VALUES (1)", "INSERT INTO t VALUES (2)")
	between := t.value("SELECT pg_current_wal_lsn()::text")
	first.Mirrors("t")
	t.want("true", "SELECT confirmed_flush_lsn < $1"+ownSlots, between)
	// A batch that is read and not committed moves nothing.
	read := func(source sources.Source) error { _, err := second.Lake.Read(t.Context(), source); return err }
	if err := second.With(read); err != nil {
		t.Fatal(err)
	}
	t.want("true", "SELECT confirmed_flush_lsn < $1"+ownSlots, between)
	conformance.Want(t, second.Mirrors("u"), "id", "1")
	t.want("true", "SELECT confirmed_flush_lsn >= $1"+ownSlots, between)

	// Nor does a reread that is not.
	first.Sync()
	second.Sync()
	err := first.With(func(source sources.Source) error {
		_, err := source.Read(t.Context(), sources.Position{}, first.Lake.Batch())
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	conformance.Equal(t, first.Sync())
	first.Reread()
	conformance.Want(t, first.Mirrors("t"), schema.ChangeOp, "snapshot", "snapshot")
	t.drop(first)
	t.want("u", "SELECT string_agg(tablename, ',') FROM pg_publication_tables")
	t.exec("DELETE FROM u")
	second.Mirrors("u")
	t.exec("DROP TABLE u")
	t.drop(second)
	t.drop(second)
	t.want("0", "SELECT count(*) + (SELECT count(*) FROM pg_publication)"+ownSlots)
}

func idle(t trial) {
	stream := t.follow("t")
	position := string(stream.Lake.At.Cursor)
	retained := func() (bytes int64) {
		err := stream.With(func(source sources.Source) (err error) {
			bytes, _, err = source.(sources.Lagger).Lag(t.Context(), stream.Lake.At)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		return bytes
	}
	t.exec("SELECT pg_logical_emit_message(true, 'other', repeat('x', 20000000))", "CHECKPOINT")
	before := retained()
	conformance.Equal(t, stream.Sync())
	if after := retained(); before < 20e6 || after > 1e6 || string(stream.Lake.At.Cursor) != position {
		t.Errorf("the log retained went from %d to %d, and the position to %s", before, after, stream.Lake.At.Cursor)
	}
	t.exec("INSERT INTO t VALUES (2)")
	stream.Mirrors("t")
}

func lostSlot(t trial) {
	first, second := t.follow("t"), t.follow("u")
	t.exec("SELECT pg_drop_replication_slot(slot_name)"+ownSlots, "INSERT INTO u VALUES (1)")
	first.Fails("slot", "does not exist", "--resync")
	first.Resync()
	first.Mirrors("t")
	second.Fails("made anew", "--resync")
	// The stream that lost its changes does not hold the new slot back.
	now := t.value("SELECT pg_current_wal_lsn()::text")
	first.Sync()
	t.want("true", "SELECT confirmed_flush_lsn >= $1"+ownSlots, now)
	second.Resync()
	second.Mirrors("u")
}

func olderLake(t trial) {
	stream := t.follow("t")
	backup := stream.Lake.At
	t.exec("INSERT INTO t VALUES (2)")
	stream.Sync()
	stream.Lake.At = backup
	stream.Fails("older copy")
}

func replacedTable(t trial) {
	stream := t.follow("t")
	t.exec("ALTER TABLE t RENAME TO moved", "INSERT INTO moved VALUES (2)")
	stream.Fails("t does not exist")
	stream.Config.Options = t.Config(t, `{"table": "moved"}`).Options
	conformance.Want(t, stream.Mirrors("moved"), "id", "2")
	t.exec("DROP TABLE moved", "CREATE TABLE moved (id int PRIMARY KEY)", "INSERT INTO moved VALUES (9)")
	stream.Fails("is not the table", "--resync")
	stream.Resync()
	stream.Mirrors("moved")

	stream.Config.Options = t.Config(t, `{"table": "moved", "slot": "own"}`).Options
	stream.Fails("would now read from own")
	stream.Resync()
	stream.Mirrors("moved")
	t.want("own", "SELECT string_agg(slot_name, ',')"+ownSlots)
}

func partitions(t trial) {
	t.exec(`CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF p DEFAULT;
		INSERT INTO p VALUES (1, 1), (11, 11)`)
	whole, part := t.follow("p"), t.follow("low")
	t.exec("UPDATE p SET id = 12 WHERE id = 1", "INSERT INTO low VALUES (2, 2)")
	whole.Mirrors("p")
	part.Mirrors("low")
}

// fixes runs the SQL of each error in turn, until a role with no rights can follow a table with no key.
func fixes(t trial) {
	t.exec(`CREATE SCHEMA "My App"; CREATE TABLE "My App".loose (id int, v int); INSERT INTO "My App".loose VALUES (1, 1);
		ALTER TABLE "My App".loose ENABLE ROW LEVEL SECURITY; CREATE ROLE plain LOGIN PASSWORD '` + testkit.DatabasePassword + `'`)
	stream := t.Stream(t, `{"table": "My App.loose"}`, "id")
	stream.Config.URL = strings.Replace(t.URL, "//postgres:", "//plain:", 1)
	for _, fix := range []string{"WITH REPLICATION", "GRANT USAGE", "REPLICA IDENTITY FULL", "BYPASSRLS", "CREATE PUBLICATION"} {
		t.fix(stream.Fails(fix))
		t.want("0", "SELECT count(*)"+ownSlots)
		t.exec(`UPDATE "My App".loose SET v = v + 1`)
	}
	stream.Sync()
	t.exec(`UPDATE "My App".loose SET id = 2`)
	stream.Mirrors("My App.loose")
	t.drop(stream)

	t.Stream(t, `{"table": "t"}`, "n").Fails("ALTER TABLE t REPLICA IDENTITY FULL;")
	t.exec("CREATE VIEW v AS SELECT * FROM t")
	t.Stream(t, `{"table": "v"}`, "id").Fails("not a table")
}

func lateFlush(t trial) {
	stream := t.follow("t")
	t.exec("SET LOCAL synchronous_commit = off; INSERT INTO t VALUES (2)")
	conformance.Want(t, stream.Sync(), "id", "2")
}

func TestATableThatOthersInheritFromIsFollowedOnlyOnRequest(t *testing.T) {
	d := suiteOn(testkit.Postgres(t)).New(t)
	d.Exec(t, "CREATE TABLE parent (id int PRIMARY KEY)", "CREATE TABLE child () INHERITS (parent)",
		"INSERT INTO parent VALUES (1)", "INSERT INTO child VALUES (2)")
	d.Stream(t, `{"table": "parent"}`, "id").Fails("child inherits from", "options.own_rows")
	conformance.Want(t, d.Stream(t, `{"table": "parent", "own_rows": true}`, "id").Sync(), "id", "1")
}
