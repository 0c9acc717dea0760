package mysql

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"ingest/internal/engine/schema"
	"ingest/internal/testkit"
	"ingest/sources"
	"ingest/sources/internal/conformance"
	"ingest/sources/internal/database"
)

func suiteOn(server *testkit.DatabaseServer) conformance.DatabaseSuite {
	unordered := []string{"enum('b', 'a')", "set('a')", "point", "time"}
	if testkit.IsMariaDB() {
		unordered = append(unordered, "uuid")
	}
	return conformance.DatabaseSuite{
		Unordered: unordered, Time: "datetime(6)", CDC: true,
		New: func(t *testing.T) conformance.Database {
			address, db := server.Database(t)
			return conformance.Database{Connector: Connector(), URL: address, DB: db}
		},
	}
}

func TestSuite(t *testing.T) { suiteOn(testkit.MySQL(t)).Run(t) }

var values = []conformance.Value{
	{"tinyint", "-128", "tinyint", "-128"},
	{"tinyint unsigned", "255", "smallint", "255"},
	{"smallint unsigned", "65535", "integer", "65535"},
	{"mediumint", "-8388608", "integer", "-8388608"},
	{"mediumint unsigned", "16777215", "integer", "16777215"},
	{"int(12) zerofill", "4294967295", "bigint", "4294967295"},
	{"bigint unsigned", "18446744073709551615", "decimal(20,0)", "18446744073709551615"},
	{"bit(1)", "1", "bigint", "1"},
	{"bit(64)", "18446744073709551615", "decimal(20,0)", "18446744073709551615"},
	{"decimal(38,10)", "-1234567890123456789012345678.0123456789", "decimal(38,10)", "-1234567890123456789012345678.0123456789"},
	{"decimal(6,2) zerofill", "0.5", "decimal(6,2)", "0.50"},
	{"decimal(65,30)", "1.5", "decimal(38,30)", "1.5" + strings.Repeat("0", 29)},
	{"decimal(65,0)", "1" + strings.Repeat("0", 50), "varchar", "1" + strings.Repeat("0", 50)},
	{"float", "16777216", "float", "16777216"},
	{"double", "0.30000000000000004", "double", "0.30000000000000004"},
	{"year", "2024", "smallint", "2024"},
	{"date", "'2024-02-03'", "date", "2024-02-03"},
	{"date", "'0000-00-00'", "date", "0000-00-00"},
	{"datetime", "'0000-00-00'", "timestamp", "0000-00-00 00:00:00"},
	{"datetime(3)", "'1000-02-03 04:05:06.120'", "timestamp", "1000-02-03 04:05:06.120"},
	{"datetime(6)", "'2024-02-03 04:05:06'", "timestamp", "2024-02-03 04:05:06.000000"},
	{"timestamp(6) NULL", "'2024-02-03 05:30:00.000001'", "timestamptz", "2024-02-03 00:00:00.000001+00"},
	{"time(2)", "'-838:59:59'", "varchar", "-838:59:59.00"},
	{"time(3)", "'01:02:03.5'", "varchar", "01:02:03.500"},
	{"char(5)", "'a '", "varchar", "a"},
	{"varchar(300)", `'a,"\n😀'`, "varchar", "a,\"\n😀"},
	{"text", "''", "varchar", ""},
	{"varchar(9) CHARACTER SET latin1", "'é€'", "varchar", "é€"},
	{"text CHARACTER SET sjis", "'日本'", "varchar", "日本"},
	{"char(4) CHARACTER SET utf16", "'ab'", "varchar", "ab"},
	{"binary(4)", "x'ff00'", "blob", `\xff000000`},
	{"blob", "x''", "blob", `\x`},
	{`enum('a','it''s, \\ unsigned')`, "2", "varchar", `it's, \ unsigned`},
	{"enum('?','😀','😁 é')", "3", "varchar", "😁 é"},
	{"set('😀','why?','c')", "7", "varchar", "😀,why?,c"},
	{"enum('a','é') CHARACTER SET latin1", "2", "varchar", "é"},
	{"year", "0", "smallint", "0"},
	{"float(7,2)", "1.1", "float", "1.1"},
	{"time(1)", "'-00:00:00.5'", "varchar", "-00:00:00.5"},
	{"time(6)", "'-01:00:00.000001'", "varchar", "-01:00:00.000001"},
	{"date", "'2024-00-00'", "date", "2024-00-00"},
	{"timestamp(2) NULL", "0", "timestamptz", "0000-00-00 00:00:00.00"},
	{"decimal(4,4)", "-0.0001", "decimal(4,4)", "-0.0001"},
	{"char(255)", "'é'", "varchar", "é"},
	{"set('a','b','c')", "'c,a'", "varchar", "a,c"},
	{"point", "point(0, 0)", "blob", `\x000000000101000000` + strings.Repeat("0", 32)},
	{"int AS (id * 0 + 7) VIRTUAL", "DEFAULT", "integer", "7"},
}

var mariaDBValues = []conformance.Value{
	{"json", `'{"n": 1.10}'`, "varchar", `{"n": 1.10}`},
	{"uuid", "'123e4567-e89b-12d3-a456-426655440000'", "varchar", "123e4567-e89b-12d3-a456-426655440000"},
	{"inet6", "'2001:db8::'", "varchar", "2001:db8::"},
	{"inet4", "'192.0.2.0'", "varchar", "192.0.2.0"},
}

// MySQL stores JSON in a binary form, which the log has and a query formats.
var mysqlValues = []conformance.Value{
	{"json", `'{"bb":[1,2.50,1.0,null,{}],"a":"x, y: \\"<é😀>\\n\\u0001/","c":[]}'`, "varchar",
		`{"a": "x, y: \"<é😀>\n\u0001/", "c": [], "bb": [1, 2.5, 1.0, null, {}]}`},
	{"json", "'[18446744073709551615, -9223372036854775808, 0.30000000000000004, 1e15, 1e14, 1.5e300, 1e-7, 0.00001, -0.0]'", "varchar",
		"[18446744073709551615, -9223372036854775808, 0.30000000000000004, 1e15, 100000000000000.0, 1.5e300, 0.0000001, 0.00001, -0.0]"},
	{"json", "JSON_ARRAY(1.10, DATE '2024-02-03', TIME '-01:02:03', TIMESTAMP '2024-02-03 04:05:06', x'ff')", "varchar",
		`[1.10, "2024-02-03", "-01:02:03.000000", "2024-02-03 04:05:06.000000", "base64:type15:/w=="]`},
	{"json", `'{"&\\\\u003c":"\\b\\f\\t\\u001f\\u007f\\u2028\\\\"}'`, "varchar", `{"&\\u003c": "\b\f\t\u001f` + "\x7f\u2028" + `\\"}`},
	{"json", "'null'", "varchar", "null"},
	{"json", `'""'`, "varchar", `""`},
}

// pick chooses by the server that the tests run on.
func pick[T any](forMariaDB, forMySQL T) T {
	if testkit.IsMariaDB() {
		return forMariaDB
	}
	return forMySQL
}

func TestValues(t *testing.T) {
	suite := suiteOn(testkit.MySQL(t, "--default-time-zone=+05:30"))
	for _, settings := range []string{
		"binlog_row_metadata = " + pick("NO_LOG", "MINIMAL"),
		"binlog_row_metadata = FULL, GLOBAL " + pick("log_bin_compress", "binlog_transaction_compression") + " = ON",
	} {
		t.Run(settings, func(t *testing.T) {
			d := suite.New(t)
			d.Exec(t, "SET GLOBAL "+settings)
			d.DB.SetMaxIdleConns(0) // a global setting reaches only new sessions
			suite.CheckValues(t, d, slices.Concat(values, pick(mariaDBValues, mysqlValues)))
			whole := d.Stream(t, `{"table": "typed"}`).Sync()
			conformance.Equal(t, d.Stream(t, `{"query": "SELECT * FROM typed"}`).Sync(), whole...)
		})
	}
}

type trial struct {
	*testing.T
	conformance.Database
	stream *conformance.Stream
}

func (t trial) exec(statements ...string) { t.Helper(); t.Exec(t, statements...) }

func (t trial) resetLog(to string) {
	t.Helper()
	if _, err := t.DB.Exec("RESET MASTER" + to); err != nil { // MySQL 8.4 renamed it
		t.exec("RESET BINARY LOGS AND GTIDS" + to)
	}
}

// yields makes changes, and checks the events that they lead to.
func (t trial) yields(statements string, ops ...string) {
	t.Helper()
	t.exec(statements)
	conformance.Want(t, t.stream.Mirrors("t"), schema.ChangeOp, ops...)
}

func TestFollowing(t *testing.T) {
	suite := suiteOn(testkit.MySQL(t))
	for name, check := range map[string]func(trial){
		"changes": changes, "definitions": changedDefinitions, "unlogged rows": unloggedRows, "dropped": droppedTable,
		"purged": purged, "reset": reset, "locks": locks, "fixes": fixes, "XA": xa, "cascades": cascades, "repeated keys": repeatedKeys,
	} {
		t.Run(name, func(t *testing.T) {
			d := suite.New(t)
			d.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE u LIKE t; INSERT INTO t VALUES (1, 0)")
			stream := d.Stream(t, `{"table": "t"}`, "id")
			stream.Sync()
			check(trial{t, d, stream})
		})
	}
}

func changes(t trial) {
	t.yields("UPDATE t SET n = 1; INSERT INTO u VALUES (5, 5); UPDATE t SET id = 2", "update", "delete", "insert")
	t.yields("FLUSH LOGS; TRUNCATE u; TRUNCATE TABLE t; FLUSH LOGS; INSERT INTO t VALUES (3, 0); FLUSH LOGS", "truncate", "insert")
	t.yields("BEGIN; REPLACE INTO t VALUES (3, 1); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT", "update")
	t.yields("ALTER TABLE t ADD mood enum('a', '😀'); UPDATE t SET mood = 2; UPDATE t SET mood = 1", "update", "update")
	t.stream.Warned("may stand for an emoji")
	t.yields("CREATE TABLE w LIKE t; ALTER TABLE u ADD t int; DROP TABLE w; OPTIMIZE TABLE t; CREATE INDEX i ON t (n)")
}

func changedDefinitions(t trial) {
	t.yields(`INSERT INTO t VALUES (2, 0); ALTER TABLE t ADD a int unsigned; INSERT INTO t VALUES (3, 0, 4000000000);
		ALTER TABLE t ADD b text; INSERT INTO t VALUES (4, 0, 1, 'b')`, "insert", "insert", "insert")
	t.yields("DELETE FROM t WHERE id > 2; ALTER TABLE t ADD c date FIRST; UPDATE t SET c = '2024-01-01' WHERE id = 1",
		"delete", "delete", "update")
	t.yields("ALTER TABLE t ADD d int NOT NULL DEFAULT 7", "snapshot", "snapshot")
	t.yields("UPDATE t SET d = 8 WHERE id = 1", "update")
	t.yields("ALTER TABLE t DROP a; UPDATE t SET n = 5; ALTER TABLE t MODIFY n int FIRST", "snapshot", "snapshot")
	t.stream.Warned("altered more than once")
	hiddenColumn := pick("ALTER TABLE t ADD UNIQUE (b)", "ALTER TABLE t ADD INDEX ((n + 1))")
	t.yields(hiddenColumn+"; UPDATE t SET b = 'x' WHERE id = 1", "update")
	t.yields("ALTER TABLE t ADD e int; UPDATE t SET e = 9 WHERE id = 1", "update")
}

func unloggedRows(t trial) {
	t.yields("SET binlog_format = STATEMENT; UPDATE t SET n = 1; SET binlog_format = ROW", "snapshot")
	t.yields("SET binlog_row_image = MINIMAL; UPDATE t SET n = 2; SET binlog_row_image = FULL", "snapshot")
	if !testkit.IsMariaDB() {
		t.yields(`ALTER TABLE t ADD j json; UPDATE t SET j = JSON_OBJECT('a', 1, 'b', repeat('b', 99));
			SET binlog_row_value_options = PARTIAL_JSON;
			UPDATE t SET j = JSON_SET(j, '$.a', 2); SET binlog_row_value_options = ''`, "snapshot")
	}
	t.yields("SET sql_log_bin = 0; ALTER TABLE t ADD a int FIRST; SET sql_log_bin = 1; UPDATE t SET n = 3", "snapshot")
	t.yields("INSERT INTO u VALUES (7, 7); RENAME TABLE t TO old, u TO t", "snapshot")
}

func cascades(t trial) {
	t.exec(`CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE leaf (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES child (id) ON DELETE SET NULL ON UPDATE CASCADE);
		INSERT INTO child VALUES (1); INSERT INTO leaf VALUES (7, 1)`,
		"CREATE USER reader@'127.0.0.1' IDENTIFIED BY '"+testkit.DatabasePassword+"'; GRANT SELECT ON leaf TO reader@'127.0.0.1'")
	leaf := t.Stream(t, `{"table": "leaf"}`, "id")
	leaf.Sync()
	t.exec("UPDATE t SET n = 1; INSERT INTO t VALUES (5, 0)")
	conformance.Equal(t, leaf.Sync())
	for _, change := range []string{"UPDATE t SET id = 2 WHERE id = 1", "DELETE FROM t"} {
		t.exec(change)
		conformance.Want(t, leaf.Mirrors("leaf"), schema.ChangeOp, "snapshot")
		conformance.Equal(t, leaf.Sync())
	}
	leaf.Warned("may have cascaded")

	t.exec("GRANT " + replicationPrivileges + " TO reader@'127.0.0.1'")
	leaf.Reread()
	leaf.Config.URL = strings.Replace(t.URL, "admin:", "reader:", 1)
	leaf.Fails("cascade to", "GRANT SELECT ON", "`child`")
}

func repeatedKeys(t trial) {
	t.exec("CREATE TABLE loose (id int, n int); INSERT INTO loose VALUES (1, 1), (2, 2), (3, 3)")
	loose := t.Stream(t, `{"table": "loose"}`, "id")
	loose.Sync()
	t.exec("UPDATE loose SET id = id + 1")
	conformance.Want(t, loose.Mirrors("loose"), schema.ChangeOp, "delete", "update", "update", "insert")
}

func droppedTable(t trial) {
	t.exec("DROP TABLE t")
	t.stream.Fails("t does not exist")
	t.exec("CREATE TABLE t LIKE u")
	t.stream.Fails("was dropped", "--resync")
	t.stream.Reread()
	t.yields("INSERT INTO t VALUES (1, 1)", "snapshot")
}

func purged(t trial) {
	t.exec("INSERT INTO t VALUES (2, 0)")
	var behind int64
	err := t.stream.With(func(source sources.Source) (err error) {
		behind, _, err = source.(sources.Lagger).Lag(t.Context(), t.stream.Lake.At)
		return err
	})
	if err != nil || behind < 100 || behind > 1000 {
		t.Errorf("the lag of one insert is %d, %v", behind, err)
	}
	t.resetLog(" TO 900")
	t.stream.Fails("purged", "--resync")
	t.stream.Resync()
	t.resetLog("") // its places are now lower
	t.exec("DELETE FROM t WHERE id = 1")
	t.stream.Resync()
	t.yields("UPDATE t SET n = 1", "update")
}

// reset leaves a file of the same name and a greater size.
func reset(t trial) {
	t.resetLog("")
	t.stream.Reread()
	t.stream.Sync()
	t.exec("DO sleep(1)")
	t.resetLog("")
	t.exec("INSERT INTO t WITH RECURSIVE s(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM s WHERE n < 500) SELECT n, 0 FROM s")
	t.stream.Fails("reset")
}

// locks takes the ways to a consistent copy that MySQL, and tables with no transactions, need.
func locks(t trial) {
	t.exec("ALTER TABLE t ENGINE = MyISAM")
	t.stream.Reread()
	t.yields("INSERT INTO t VALUES (2, 0)", "snapshot", "snapshot")
	t.yields("INSERT INTO t VALUES (3, 0)", "insert")

	config := t.Config(t, `{"table": "u"}`, "id")
	s, err := connect(t.Context(), database.Stream{Config: config, Options: config.Options.(*database.Options)})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	f := &follower{server: s}
	if err := f.aim(t.Context()); err != nil {
		t.Fatal(err)
	}
	err = f.atOnePlace(t.Context(), func(conn *sql.Conn, at place) error {
		t.exec("INSERT INTO u VALUES (1, 1)")
		var rows int
		if err := conn.QueryRowContext(t.Context(), "SELECT count(*) FROM u").Scan(&rows); err != nil || rows != 0 || at != f.target {
			return fmt.Errorf("the copy at %v sees %d rows (%w), want none at %v", at, rows, err, f.target)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func fixes(t trial) {
	t.exec("CREATE USER plain@'127.0.0.1' IDENTIFIED BY '"+testkit.DatabasePassword+"'; GRANT SELECT ON u TO plain@'127.0.0.1'",
		"SET GLOBAL binlog_format = MIXED")
	t.stream.Config.URL = strings.Replace(t.URL, "admin:", "plain:", 1)
	t.stream.Reread()
	fix := func(want string) {
		t.Helper()
		_, statement, _ := strings.Cut(t.stream.Fails(want), "to fix it, run: ")
		t.exec(strings.Split(statement, ";")[0])
	}
	fix("GRANT SELECT")
	fix("SET GLOBAL binlog_format = 'ROW'")
	fix("GRANT REPLICATION SLAVE, REPLICATION CLIENT")
	t.exec("REVOKE REPLICATION SLAVE ON *.* FROM plain@'127.0.0.1'")
	fix("GRANT REPLICATION SLAVE")
	if !testkit.IsMariaDB() {
		fix("GRANT LOCK TABLES")
	}
	t.stream.Mirrors("t")
	t.yields("DELETE FROM t", "delete")

	wrong := t.Stream(t, `{"table": "t", "password": "wrong-word"}`)
	if message := wrong.Fails("Access denied"); strings.Contains(message, "wrong-word") {
		t.Error(message)
	}
	wrong.Config.URL += "?tls=yes"
	wrong.Fails("choose from true")
}

func xa(t trial) {
	t.exec("XA START 'x'; DELETE FROM t; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'")
	t.stream.Fails("XA transaction")
}

func TestFilteredLog(t *testing.T) {
	d := suiteOn(testkit.MySQL(t, "--binlog-do-db=other")).New(t)
	d.Exec(t, "CREATE TABLE t (id int PRIMARY KEY)")
	d.Stream(t, `{"table": "t"}`, "id").Fails("binlog_do_db")
}

func TestJSONOfTheLogIsFormattedAsAQueryDoes(t *testing.T) {
	const logged, queried = `{"a\\":"\u003cx,y:\"\u0026\\u003e\u0001","b":[1,{}]}`, `{"a\\": "<x,y:\"&\\u003e\u0001", "b": [1, {}]}`
	if got := string(appendJSON(nil, []byte(logged))); got != queried {
		t.Errorf("got %s, want %s", got, queried)
	}
}

func TestEffects(t *testing.T) {
	f := &follower{table: table{Name: database.Name{Schema: "shop", Table: "t"}}}
	for statement, want := range map[string]effect{
		"truncate t": truncated,
		"/* app */ TRUNCATE TABLE `shop`.`t` -- all":        truncated,
		"SET STATEMENT max_statement_time=9 FOR TRUNCATE t": truncated,
		"TRUNCATE other.t": untouched,
		"TRUNCATE T":       untouched,
		"TRUNCATE t.u":     untouched,
		"DROP TABLE IF EXISTS `u`,`t` /* generated */":        dropped,
		"DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`":      untouched,
		"DROP DATABASE IF EXISTS shop":                        dropped,
		"CREATE OR REPLACE TABLE t (id int)":                  dropped,
		"CREATE OR REPLACE TABLE u LIKE t":                    untouched,
		"ALTER TABLE t ADD `first` int COMMENT 'drop it'":     extended,
		"ALTER TABLE t DROP INDEX i, ALTER n DROP DEFAULT":    extended,
		"/*!50100 ALTER TABLE shop.t ADD a int AFTER id */":   altered,
		"ALTER TABLE t RENAME COLUMN a TO b":                  altered,
		"ALTER TABLE t TRUNCATE PARTITION p":                  rewritten,
		"ALTER TABLE u EXCHANGE PARTITION p WITH TABLE t":     rewritten,
		"ALTER TABLE u RENAME TO t":                           rewritten,
		"ALTER TABLE u ADD FOREIGN KEY (id) REFERENCES t(id)": untouched,
		"INSERT INTO u VALUES ('t')":                          untouched,
		"DELETE FROM t":                                       rewritten,
	} {
		if got := f.effectOf(statement, "shop"); got != want {
			t.Errorf("%s has the effect %d, want %d", statement, got, want)
		}
	}
}
