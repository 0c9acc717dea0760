package controltable_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"ingest/controltable"
	"ingest/internal/testkit"
)

// previewOf returns a workspace's rows as they would be stored, one on a line, or else its refusals.
func previewOf(t *testing.T, dir, name, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	outcome, err := controltable.Preview(t.Context(), dir, controltable.Proposal{})
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, refusal := range outcome.Refusals {
		lines = append(lines, refusal.Error())
	}
	for _, stream := range outcome.After.Streams {
		lines = append(lines, encode(stream.Row))
	}
	return strings.Join(lines, "\n")
}

const (
	streamOf = "CREATE STREAMING TABLE t AS SELECT * FROM STREAM "
	changes  = "CREATE STREAMING TABLE t; CREATE FLOW f AS AUTO CDC INTO t FROM STREAM(s) KEYS (id) "
)

// sameRows pairs statements with the YAML that says the same.
var sameRows = [][2]string{
	{streamOf + "read_files('in', format => 'csv', sep => ';', header => true, skipRows => 2, nullValue => '-', quote => '\\u0001', " +
		"`cloudFiles.schemaHints` => 'zip STRING, m MAP<STRING, INT>', schemaEvolutionMode => 'failOnNewColumns', min_age => '2m')",
		`{name: t, source: in, format: csv, schema: {zip: VARCHAR, m: "MAP(VARCHAR, INTEGER)"}, schema_evolution: fail,
		options: {delimiter: ";", header: "true", skip_rows: "2", null_values: ["-"], quote: "\x01", min_age: 2m}}`},
	{streamOf + "read_files('in/', format => 'csv', header => false, schema => 'a INT', pathGlobFilter => '*.txt', allowOverwrites => true)",
		`{name: t, source: in/**/*.txt, format: csv, schema: {a: INTEGER}, columns: ['"a"'],
		options: {header: "false", on_change: append, column_names: [a]}}`},
	{streamOf + "read_kafka(bootstrapServers => 'a:1, b:2', subscribe => 'x,y', failOnDataLoss => false, startingTimestamp => 1000, " +
		"`kafka.security.protocol` => 'SASL_SSL', " +
		"`kafka.sasl.jaas.config` => 'ScramLoginModule required username=\"u\" password=\"${env:P}\";')",
		`{name: t, source: "kafka://a:1,b:2/x,y",
		options: {on_data_loss: continue, start: "1970-01-01T00:00:01Z", tls: "true", username: u, password: "${env:P}"}}`},
	{"create streaming table t as select a, b + 1 as c from stream read_files('in') where a > ';' -- so; there",
		`{name: t, source: in, columns: [a, b + 1 as c], filter: "a > ';'"}`},
	{"CREATE STREAMING TABLE gold.t AS SELECT s.a FROM STREAM(silver.s) WITH (SKIPCHANGECOMMITS) JOIN u USING (a)",
		`{name: gold_t, template: streaming_table, source: silver.s, target: gold.t, options: {on_change: skip},
		sql: SELECT s.a FROM silver.s JOIN u USING (a)}`},
	{changes + "IGNORE NULL UPDATES APPLY AS TRUNCATE WHEN op = 'T' SEQUENCE BY (a, b) STORED AS SCD TYPE 2 TRACK HISTORY ON (x, y)",
		`{name: f, template: streaming_table, source: s, target: t, cdc_keys: [id], ignore_null_updates: true, apply_as_truncates: op = 'T',
		sequence_by: [a, b], scd_type: 2, track_history_columns: [x, y]}`},
	{"SET engine = 'spark'; SET pipeline = p; CREATE TEMPORARY LIVE TABLE silver.v SCHEDULE CRON '0 30 2 ? * MON' " +
		`AT TIME ZONE 'Europe/Oslo' REFRESH POLICY FULL TBLPROPERTIES (ingest.tags = 'a, b', "c" = 1) AS SELECT nvl(l[0], "\"") FROM s`,
		`{name: v, template: materialized_view, target: silver.v, engine: spark, pipeline: p, private: true, refresh: full, tags: [a, b, c=1],
		schedule: CRON_TZ=Europe/Oslo 30 2 * * MON, sql: 'SELECT nvl(l[0], "\"") FROM s'}`},
	{`CREATE VIEW v AS SELECT '\' AS "a b", $$;$$, l[1] FROM s; SET ENGINE=DuckDB`,
		`{name: v, template: view, sql: 'SELECT ''\'' AS "a b", $$;$$, l[1] FROM s'}`},
	{"SET n = 5; CREATE VIEW v AS SELECT a AS \"b\", {'x':a}, [a][1:1] FROM s_${n} WHERE a > ${n}",
		`{name: v, template: view, sql: "SELECT a AS \"b\", {'x':a}, [a][1:1] FROM s_5 WHERE a > 5"}`},
}

func TestStatementsGiveTheRowsThatYAMLDoes(t *testing.T) {
	for _, pair := range sameRows {
		got := previewOf(t, t.TempDir(), "metadata/a.sql", pair[0])
		want := previewOf(t, t.TempDir(), "metadata.yaml", "streams: ["+strings.ReplaceAll(pair[1], "\t", " ")+"]")
		if got != want || !strings.HasPrefix(got, "{") {
			t.Errorf("%s\ngot  %s\nwant %s", pair[0], got, want)
		}
	}
}

// refused has statements with a ¦ where the mistake is, and words of its message.
var refused = map[string]string{
	"CREATE STREAMING TABLE t ¦LOCATION '/x'":                                      "LOCATION is not supported",
	"CREATE STREAMING TABLE t ¦USING parquet":                                      "USING is not supported",
	"CREATE STREAMING TABLE t ¦CLUSTER BY AUTO":                                    "CLUSTER BY AUTO is not",
	"CREATE STREAMING TABLE ¦IF NOT EXISTS t":                                      "IF NOT EXISTS is not",
	"CREATE STREAMING TABLE t PARTITIONED BY (¦days(ts))":                          "days(… is not supported",
	"CREATE STREAMING TABLE t COMMENT 'a' ¦COMMENT 'b'":                            "given twice",
	"CREATE STREAMING TABLE t TBLPROPERTIES (¦delta.appendOnly = true)":            "delta.appendOnly is not supported",
	"CREATE STREAMING TABLE t TBLPROPERTIES (¦ingest.ownr = 'x')":                  `did you mean "owner"`,
	"CREATE STREAMING TABLE t SCHEDULE CRON ¦'0 0 0 ? * 2'":                        "CRON line is not supported",
	"CREATE STREAMING TABLE t (a STRING ¦MASK f)":                                  "MASK is not supported",
	"CREATE STREAMING TABLE t (a INT ¦GENERATED ALWAYS AS IDENTITY)":               "IDENTITY is not supported",
	"CREATE STREAMING TABLE t (a ¦VARIANT)":                                        "not a type that Delta can store",
	"CREATE STREAMING TABLE t (a ¦DECIMAL)":                                        "two meanings",
	"CREATE STREAMING TABLE t (a INT, ¦A INT)":                                     "listed twice",
	"CREATE STREAMING TABLE t (CONSTRAINT c EXPECT (a) ON VIOLATION ¦SKIP)":        "want DROP ROW",
	"CREATE STREAMING TABLE t (CONSTRAINT c EXPECT (a), CONSTRAINT ¦c EXPECT (b))": "duplicate rule name",
	"CREATE STREAMING TABLE t (CONSTRAINT c EXPECT (a = ¦\"b\"))":                  "SET engine = duckdb;",
	"CREATE STREAMING TABLE ¦main.shop.t":                                          "catalogs and schemas",
	"CREATE STREAMING TABLE ¦`a b`":                                                "not a valid name",
	"CREATE STREAMING TABLE t\n¦CREATE STREAMING TABLE u":                          "semicolon",
	"CREATE STREAMING TABLE t; CREATE STREAMING TABLE ¦T":                          "duplicate name",
	"CREATE STREAMING TABLE t AS ¦SELECT * FROM s":                                 "FROM STREAM(orders)",
	"CREATE STREAMING TABLE ¦bronze.t AS SELECT 1 FROM STREAM read_files('in')":    "keeps records as they arrive",
	"CREATE MATERIALIZED VIEW ¦v AS SELECT * FROM STREAM s":                        "remove STREAM",
	"CREATE MATERIALIZED VIEW v (a INT) AS ¦SELECT a, b FROM s":                    "not in the column list",
	"CREATE MATERIALIZED VIEW v AS SELECT 'é', ¦concat(a, b) FROM s":               "DuckDB skips a NULL",
	"CREATE MATERIALIZED VIEW v AS SELECT raw¦:id FROM s":                          "two meanings",
	"CREATE MATERIALIZED VIEW v AS SELECT window(ts, ¦'1 month') FROM s":           "fixed length",
	"CREATE MATERIALIZED VIEW v AS SELECT explode(a), ¦explode(b) FROM s":          "second explode",
	"CREATE MATERIALIZED VIEW v AS SELECT ¦'a":                                     "never closed",
	"CREATE MATERIALIZED VIEW v AS SELECT 1\n¦CREATE OR REFRESH":                   "semicolon",
	"CREATE VIEW v (CONSTRAINT ¦c EXPECT (a)) AS SELECT 1":                         "not supported on a view",
	"CREATE VIEW v AS FROM s; " + streamOf + "¦v":                                  "no new rows of its own",
	"CREATE ¦SINK s":                                           "SINK is not supported",
	"CREATE ¦TABLE t AS SELECT 1":                              "TABLE is not supported",
	"¦DROP TABLE t":                                            "DROP is not supported",
	"¦USE CATALOG main":                                        "USE is not supported",
	"SET ¦spark.sql.ansi.enabled = false":                      "spark.sql.ansi.enabled is not supported",
	"SET engine = ¦trino":                                      "duckdb or spark",
	"SET engine = spark; SET engine = ¦duckdb":                 "already",
	"-- COMMAND ----------\n¦-- MAGIC %python\n-- MAGIC x = 1": "%python cell",
	"-- caf¦\xe9":                                              "another encoding",

	streamOf + "s ¦WATERMARK ts DELAY OF INTERVAL 1 HOUR":                            "WATERMARK is not supported",
	streamOf + "s JOIN ¦STREAM u USING (a)":                                          "two streams",
	streamOf + "s UNION ALL SELECT * FROM ¦s":                                        "with STREAM and without",
	streamOf + "¦read_kinesis(streamName => 'x')":                                    "read_kinesis is not supported",
	streamOf + "read_files('in', ¦modifiedAfter => '2026')":                          "modifiedAfter is not supported",
	streamOf + "read_files('in', ¦inferColumnTypes => false)":                        "it can be true",
	streamOf + "read_files('in', format => ¦'orc')":                                  "orc",
	streamOf + "read_files('in', sep => ';', ¦delimiter => ',')":                     "given twice",
	streamOf + "read_files('in') WHERE ¦_metadata.file_size > 0":                     "only file_path and file_name",
	streamOf + "read_kafka(bootstrapServers => ¦secret('a', 'b'))":                   "${env:NAME}",
	streamOf + "¦read_kafka(subscribe => 'x')":                                       "needs bootstrapServers",
	changes + "¦IGNORE NULL UPDATES ON (a) SEQUENCE BY n":                            "IGNORE NULL UPDATES ON is not",
	changes + "SEQUENCE BY n ¦STORED AS BITEMPORAL":                                  "BITEMPORAL is not",
	changes + "SEQUENCE BY n STORED AS SCD TYPE ¦3":                                  "scd_type",
	"CREATE FLOW f AS AUTO CDC INTO t ¦FROM STREAM s KEYS (a)":                       "needs SEQUENCE BY",
	"CREATE FLOW f AS INSERT INTO t ¦SELECT * FROM STREAM s":                         "BY NAME",
	"CREATE VIEW v AS FROM s; CREATE FLOW f AS INSERT INTO ¦v BY NAME FROM STREAM s": "v is a view",

	"CREATE VIEW v AS SELECT ¦0x1F": "0x1F is not a number",
	strings.Replace(changes, "t;", "t (id, op);", 1) + "SEQUENCE BY n COLUMNS * EXCEPT (¦op)": "COLUMNS leaves it out",
}

func TestAMistakeIsNamedAndPlaced(t *testing.T) {
	for marked, words := range refused {
		before, after, _ := strings.Cut(marked, "¦")
		line := before[strings.LastIndexByte(before, '\n')+1:]
		place := "metadata/a.sql:" + encode(1+strings.Count(before, "\n")) + ":" + encode(1+len([]rune(line))) + ": "
		got := previewOf(t, t.TempDir(), "metadata/a.sql", before+after)
		if !strings.HasPrefix(got, place) || !strings.Contains(got, words) || strings.Contains(got, "\n") {
			t.Errorf("%s\ngot  %s\nwant %s… %s", marked, got, place, words)
		}
	}
}

func TestASQLFileIsReadAsPeopleSaveIt(t *testing.T) {
	const clean = "-- Orders\nCREATE MATERIALIZED VIEW v\nCOMMENT 'Café;\nbar' AS\nSELECT a /* ; */\nFROM s;\n"
	want := previewOf(t, t.TempDir(), "metadata/a.sql", clean)
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{
		strings.ReplaceAll(clean, "/* ; */", " \n-- more  "),
		"\ufeff" + clean, wide, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		strings.ReplaceAll(clean, "VIEW v", "VIEW\u00a0v"), strings.TrimSuffix(clean, ";\n"), ";" + clean + ";;\x1a",
	} {
		if got := previewOf(t, t.TempDir(), "metadata/sub/A.SQL", text); got != want {
			t.Errorf("%q\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func TestAPasswordInASQLFileIsMasked(t *testing.T) {
	w := newWorkspace(t)
	w.write("metadata/a.sql", "SET engine = duckdb;"+streamOf+`read_kafka(bootstrapServers => 'a', subscribe => 'x', password => "hunter2") k`)
	w.apply(false)
	if stored := w.sql("SELECT * FROM yaml_rows; SELECT * FROM streams_history"); strings.Contains(stored, "hunter2") || stored == "" {
		t.Errorf("the password is kept in %s", stored)
	}
}

// Whatever is typed, a file is applied or refused. A panic would stop every stream.
func TestDamagedStatementsNeverPanic(t *testing.T) {
	texts := []string{
		"CREATE MATERIALIZED VIEW v (a INT, b ARRAY<INT>) AS WITH c AS (SELECT x::int, struct(a AS b), named_struct('a', 1), a.b.* FROM s) " +
			"SELECT window.start, CAST(CASE WHEN a THEN 1 END AS ARRAY<INT>) FROM c LATERAL VIEW OUTER explode(l) e AS v WHERE a <=> b " +
			"GROUP BY window(ts, '1 hour', '5 minutes') ORDER BY f(a)[1] LIMIT 1",
	}
	for _, pair := range sameRows {
		texts = append(texts, pair[0])
	}
	random, dir, token := testkit.Random(t), t.TempDir(), regexp.MustCompile(`'[^']*'|\w+|\S`)
	rounds := 500
	if testkit.Thorough() {
		rounds = 20_000
	}
	for round := range rounds {
		words := token.FindAllString(strings.Repeat("SET engine = duckdb;", round%2)+texts[max(0, random.IntN(len(texts)+4)-4)], -1)
		for range 1 + random.IntN(3) {
			i, j := random.IntN(len(words)), random.IntN(len(words))
			words[i] = []string{"", words[j], words[i] + " " + words[j], "()", ";"}[random.IntN(5)]
		}
		previewOf(t, dir, "metadata/a.sql", strings.Join(words, " "))
	}
}
