package sqlite

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	"ingest/internal/metadata"
	"ingest/sources/internal/conformance"
)

type row = conformance.Row

var suite = conformance.DatabaseSuite{Unordered: []string{"uuid", "boolean", "json"}, Time: "DATETIME", New: newDatabase}

func newDatabase(t *testing.T) conformance.Database {
	dir := t.TempDir()
	db, err := sql.Open("sqlite3", filepath.Join(dir, "app #1%.db?_sync=0"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return conformance.Database{Connector: Connector(), URL: "sqlite://" + filepath.Join(dir, "app #1%.db"), DB: db}
}

func TestSuite(t *testing.T) { suite.Run(t) }

func TestValues(t *testing.T) {
	suite.CheckValues(t, suite.New(t), []conformance.Value{
		{"INTEGER", "9223372036854775807", "bigint", "9223372036854775807"},
		{"INTEGER", "1.5", "bigint", "1.5"},
		{"INTEGER", "'n/a'", "bigint", "n/a"},
		{"REAL", "0.1", "double", "0.1"},
		{"REAL", "9e999", "double", "Infinity"},
		{"DECIMAL(10,2)", "12.345", "decimal(38,3)", "12.345"},
		{"BOOLEAN", "1", "boolean", "true"},
		{"BOOLEAN", "2", "boolean", "2"},
		{"DATE", "'someday'", "date", "someday"},
		{"DATETIME", "'2024-01-02T03:04:05+02:00'", "timestamp", "2024-01-02T03:04:05+02:00"},
		{"DATETIME", "1700000000", "bigint", "1700000000"},
		{"TEXT", "'007'", "varchar", "007"},
		{"TEXT", "x'ff00'", "varchar", `\xff00`},
		{"BLOB", "x''", "blob", `\x`},
		{"BLOB", "'ab'", "blob", `\x6162`},
		{"", "7", "bigint", "7"},
		{"", "'7'", "varchar", "7"},
	})
}

func TestCursorOfTimesAsText(t *testing.T) {
	d := suite.New(t)
	d.Exec(t, "CREATE TABLE t (id, at TEXT)", "INSERT INTO t VALUES (1, '2024-03-01T12:00:00Z')")
	stream := d.Stream(t, `{"table": "t", "cursor": "at", "lookback": "1m"}`)
	stream.Sync()
	d.Exec(t, "INSERT INTO t VALUES (2, '2024-03-01 11:59:30'), (3, '2024-03-01T08:00:00-05:00'), (4, 'soon')")
	conformance.Want(t, stream.Sync(), "id", "2", "3", "4")
	conformance.Equal(t, stream.Sync())
	d.Exec(t, "UPDATE t SET id = 'x' WHERE id = 1")
	d.Stream(t, `{"table": "t", "cursor": "id"}`).Fails("both integer and text")
}

func TestFileIsOnlyRead(t *testing.T) {
	d := suite.New(t)
	d.Stream(t, `{"table": "t"}`).Fails("no SQLite file")
	d.Exec(t, `CREATE TABLE "a.b" (v)`, `INSERT INTO "a.b" VALUES (1)`)
	_, _ = d.Stream(t, `{"query": "SELECT 1 AS v); DELETE FROM \"a.b\"; SELECT * FROM (SELECT 1 AS v"}`).Try()
	relative := d.Stream(t, `{"table": "\"a.b\""}`)
	relative.Config.Dir, relative.Config.URL = filepath.Dir(d.URL[len("sqlite://"):]), "sqlite://app #1%.db"
	conformance.Equal(t, relative.Sync(), row{"v": "1"})
	if err := os.WriteFile(d.URL[len("sqlite://"):], []byte("id,v\n1,this is no database\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	relative.Fails("app #1%.db", "not a database")
}

func TestOptionsOfServersAreRefused(t *testing.T) {
	for name, value := range map[string]string{"mode": `"cdc"`, "slot": `"s"`, "max_rows": "5", "password": `"word"`} {
		if problems := metadata.DecodeOptions(metadata.Options{name: []byte(value)}, Connector().Options()); len(problems) != 1 {
			t.Errorf("%s: %s gives %v", name, value, problems)
		}
	}
}

func TestACursorFollowsANewAddressOnlyToTheSameRows(t *testing.T) {
	with := func(rows string) conformance.Database {
		d := suite.New(t)
		d.Exec(t, "CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES "+rows)
		return d
	}
	const options = `{"table": "t", "cursor": "id"}`
	stream, other := with("(4), (5)").Stream(t, options), with("(1), (7)")
	conformance.Want(t, stream.Sync(), "id", "4", "5")
	stream.Config = with("(4), (5), (6)").Config(t, options)
	conformance.Want(t, stream.Sync(), "id", "6")
	stream.Config = other.Config(t, options)
	stream.Fails("new address", "options.moved", "--reread")
	stream.Config = other.Config(t, `{"table": "t", "cursor": "id", "moved": true}`)
	conformance.Want(t, stream.Sync(), "id", "7")
	stream.Config = other.Config(t, options)
	conformance.Equal(t, stream.Sync())
}
