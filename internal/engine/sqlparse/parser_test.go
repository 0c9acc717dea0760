package sqlparse

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"

	"ingest/internal/engine/sqlb"
)

type database struct{ *sql.DB }

func (d database) Text(ctx context.Context, query sqlb.SQL) (text string, err error) {
	return text, d.QueryRowContext(ctx, query.In(sqlb.DuckDB)).Scan(&text)
}

// Each table is there twice: under its own name, for DuckDB to find, and under main, for Bind.
var db = sync.OnceValue(func() database {
	conn, err := sql.Open("duckdb", "?autoload_known_extensions=false&autoinstall_known_extensions=false")
	if err == nil {
		_, err = conn.Exec(`CREATE SCHEMA silver; CREATE SCHEMA bronze;
			CREATE TABLE silver.orders AS SELECT range AS id, range % 2 AS who, {'a': range} AS s FROM range(4);
			CREATE TABLE bronze.orders AS SELECT range + 2 AS id FROM range(4);
			CREATE TABLE silver.people AS SELECT range AS who, 'p' || range AS name FROM range(2);
			CREATE VIEW recent AS SELECT 3 AS id`)
	}
	if err != nil {
		panic(err)
	}
	return database{conn}
})

func byName(ref TableRef) (sqlb.SQL, error) {
	return sqlb.Checked("SELECT * FROM " + ref.String()), nil
}

// result prints a query's column names and sorted rows.
func result(t *testing.T, query string) string {
	t.Helper()
	rows, err := db().Query(query)
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	defer rows.Close()
	columns, _ := rows.Columns()
	var lines []string
	for rows.Next() {
		values, targets := make([]any, len(columns)), make([]any, len(columns))
		for i := range values {
			targets[i] = &values[i]
		}
		if err := rows.Scan(targets...); err != nil {
			t.Fatal(err)
		}
		lines = append(lines, fmt.Sprint(values...))
	}
	if err := rows.Err(); err != nil {
		t.Fatal(err)
	}
	slices.Sort(lines)
	return fmt.Sprintf("%q %q", columns, lines)
}

func wantError(t *testing.T, text string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.200s: got error %v, want %q", text, err, want)
	}
}

func TestBindKeepsNamesAndRows(t *testing.T) {
	for text, tables := range map[string]string{
		"SELECT * FROM silver.orders; -- done":                                                                  "silver.orders",
		"/* é /* nested */ ; */ SELECT 'é;', o.id FROM\u00a0Silver . \"Orders\" o;":                             "silver.orders",
		"SELECT silver.orders.id, sum(silver.orders.s.a) FROM silver.orders GROUP BY 1":                         "silver.orders",
		"SELECT (SELECT max(id) FROM silver.orders), 1 IS DISTINCT FROM (FROM recent)":                          "silver.orders recent",
		"SELECT * FROM (SELECT 3 IN (SELECT id FROM recent))":                                                   "recent",
		"SELECT bronze.orders.id FROM bronze.orders JOIN silver.orders ON bronze.orders.id = silver.orders.id":  "bronze.orders silver.orders",
		"FROM bronze.orders JOIN silver.orders USING (id)":                                                      "bronze.orders silver.orders",
		"SELECT orders.id FROM bronze.orders UNION ALL SELECT orders.id FROM silver.orders":                     "bronze.orders silver.orders",
		"WITH recent AS (SELECT id + 1 AS id FROM recent) SELECT * FROM recent":                                 "recent",
		"SELECT * FROM (WITH recent AS (SELECT 1 AS a) FROM recent), recent":                                    "recent",
		"WITH orders AS (SELECT 1 AS n) SELECT n, id FROM orders, silver.orders o":                              "silver.orders",
		"WITH RECURSIVE c(n) AS (SELECT id FROM recent UNION ALL SELECT n+1 FROM c WHERE n<5) FROM c":           "recent",
		"SELECT x FROM silver.people AS p(x, y)":                                                                "silver.people",
		"SELECT p.name FROM p: silver.people":                                                                   "silver.people",
		"TABLE silver.people":                                                                                   "silver.people",
		"SELECT $a$ ; ' $a$, E'\\';', 1e999 FROM range(2), unnest([1])":                                         "",
		"PIVOT silver.orders ON who IN (0, 1) USING sum(id) GROUP BY s":                                         "silver.orders",
		"SELECT sum(id) OVER w a, min(id) OVER w b FROM silver.orders WINDOW w AS (PARTITION BY (FROM recent))": "recent silver.orders",
	} {
		q, err := New(db()).Query(t.Context(), text, sqlb.DuckDB)
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		got := strings.Join(slices.Sorted(slices.Values(q.Tables())), " ")
		if got != strings.Join(slices.Sorted(strings.FieldsSeq(tables)), " ") {
			t.Errorf("%s reads %q, want %q", text, got, tables)
		}
		bound, err := q.Bind(byName)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := result(t, bound.In(sqlb.DuckDB)), result(t, text); got != want {
			t.Errorf("%s\ngot  %s\nwant %s", bound.In(sqlb.DuckDB), got, want)
		}
	}
}

func TestOnlyASCIIFolds(t *testing.T) {
	q, err := New(db()).Query(t.Context(), "WITH duc\u212adb_settings AS (SELECT 1) FROM duckdb_settings", sqlb.DuckDB)
	if err != nil || len(q.Tables()) != 1 {
		t.Errorf("a name that DuckDB finds in its catalog was taken for the WITH query: %v", err)
	}
}

func TestAt(t *testing.T) {
	q, err := New(db()).Query(t.Context(), "SELECT count(*) AS n FROM recent, silver.orders o AT (VERSION => 1 + 2)", sqlb.DuckDB)
	if err != nil {
		t.Fatal(err)
	}
	if ref := q.Refs()[1]; ref.Index != 1 || ref.At.Unit != "VERSION" || ref.At.Value.In(sqlb.DuckDB) != "1 + 2" {
		t.Errorf("got %+v", ref)
	}
	if bound, _ := q.Bind(byName); result(t, bound.In(sqlb.DuckDB)) != `["n"] ["4"]` {
		t.Errorf("wrong result from %s", bound.In(sqlb.DuckDB))
	}
}

func TestQueryRefusals(t *testing.T) {
	for text, want := range map[string]string{
		" -- nothing":                "empty",
		"SELECT 1; SELECT 2":         "second statement",
		"COPY (SELECT 1) TO 'x.csv'": "only a SELECT",
		"PRAGMA version":             "only a SELECT",
		"FROM 'x.csv'":               "declared tables only",
		`FROM "x.csv"`:               "declared tables only",
		`WITH "x.csv" AS (FROM "x.csv") FROM "x.csv"`: "declared tables only",
		"FROM a.b.c":                                   "layer.table",
		"SELECT (SELECT 1 FROM read_text('x'))":        "read_text() is not allowed",
		"SELECT 1 ORDER BY (FROM query('SELECT 1'))":   "query() is not allowed",
		"WITH unused AS (FROM glob('*')) SELECT 1":     "glob() is not allowed",
		"SELECT ('threads').current_setting()":         "current_setting() is not allowed",
		"FROM (DESCRIBE silver.orders)":                "DESCRIBE",
		"SELECT ?":                                     "parameters",
		"PIVOT silver.orders ON who":                   "list its values",
		"SELECT 'é'\nFROM silver.orders WHERE AND 1":   "line 2, column 26",
		"SELECT 1 +":                                   "ends too soon",
		"SELECT 'abc":                                  "never closed",
		"SELECT `a b` FROM silver.x":                   "double quotes",
		"SELECT window(ts, '1 hour') FROM silver.x":    "time_bucket",
		"FROM silver.x LATERAL VIEW explode(a) t AS b": "unnest",
		"FROM STREAM(silver.x)":                        "streaming_table",
		"SELECT " + strings.Repeat("(", 500) + "1":     "nest deeper",
		"SELECT 1" + strings.Repeat("+1", 20_000):      "depth",
		"SELECT 1" + strings.Repeat(" ", maxBytes):     "limit",
	} {
		_, err := New(db()).Query(t.Context(), text, sqlb.DuckDB)
		wantError(t, text, err, want)
	}
}

func TestHintOnBindErrors(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT nvl(id, 1) FROM silver.orders":           "coalesce",
		"SELECT date_format(now(), 'yyyy')":              "strftime",
		"SELECT collect_list(id) FROM silver.orders":     "list(x)",
		"SELECT explode([1])":                            "unnest",
		`SELECT * FROM silver.people WHERE name = "Ada"`: "'Ada'",
	} {
		_, err := db().Exec(text)
		wantError(t, text, Hint(text, err), want)
	}
}

func TestExpr(t *testing.T) {
	p := New(db())
	for text, want := range map[string]string{
		"1) OR (1": "closes nothing", "a FROM x": "syntax error", "a, b": "one expression", "a AS b": "syntax error",
		"SELECT 1": "not a query", "sum(a) > 1": "materialized_view", "row_number() OVER () = 1": "window",
		"unnest(a)": "many rows", "a IN (FROM 'x.csv')": "declared tables", "1; SELECT 2": "second statement",
	} {
		_, err := p.Expr(t.Context(), text, sqlb.DuckDB)
		wantError(t, text, err, want)
	}
	for text, want := range map[string]string{
		"a > 1 -- note":                       "[a] [] true ",
		"a.b IN (SELECT max(id) FROM recent)": "[a b id] [recent] false ",
		"ts < current_date":                   "[ts current_date] [] true it uses the clock (current_date)",
		"random() < 0.5":                      "[] [] false it uses randomness (random)",
		"ts.age() > age(a, b)":                "[ts a b] [] true it uses the clock (age)",
	} {
		e, err := p.Expr(t.Context(), text, sqlb.DuckDB)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := fmt.Sprintf("%v %v %v %s", e.Columns(), e.Tables(), e.CanTry(), e.Volatile()); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
		if len(e.Tables()) > 0 != MayReadTables(text) {
			t.Errorf("%s: MayReadTables is wrong", text)
		}
	}
}

func TestItem(t *testing.T) {
	p := New(db())
	for text, want := range map[string]string{
		"id":                           "id|id|(id)",
		`id AS "A b"`:                  "A b|id|(id)",
		"id::TEXT x":                   "x||(id::TEXT)",
		"x: id + 1":                    "x||(id + 1)",
		"s.a":                          "a||(s.a)",
		"id+1":                         "(id + 1)||(id+1)",
		"a IS DISTINCT FROM b AS from": "from||(a IS DISTINCT FROM b)",
		"s.*":                          "many||s.*",
		"COLUMNS('a') + 1":             "many||COLUMNS('a') + 1",
		"* EXCLUDE (a, b) REPLACE (f(c, 1) AS c) RENAME (d AS e)": "[a b] [{d e}] c=(f(c, 1))",
		"* REPLACE c + 1 AS c": "[] [] c=(c + 1)",
	} {
		item, err := p.Item(t.Context(), text, sqlb.DuckDB)
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		bound, _ := item.Bind(nil)
		got := item.Name + "|" + item.Column + "|" + bound.In(sqlb.DuckDB)
		if item.Many {
			got = "many" + got
		}
		if star := item.Star; star != nil {
			bound, _ = star.Replace[0].Expr.Bind(nil)
			got = fmt.Sprintf("%v %v %s=%s", star.Exclude, star.Rename, star.Replace[0].Column, bound.In(sqlb.DuckDB))
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
	for _, text := range []string{"a FROM silver.orders", "a, b", "DISTINCT a", "a UNION SELECT 1", "a WHERE b", "max(a)",
		"* USING SAMPLE 1", "* REPLACE (sum(a) AS a)"} {
		if _, err := p.Item(t.Context(), text, sqlb.DuckDB); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func TestStatement(t *testing.T) {
	claim := func(ref TableRef) (sqlb.SQL, error) {
		if ref.Layer != "gold" {
			return sqlb.SQL{}, nil
		}
		return sqlb.F("SELECT 1 AS claimed, 2 AS k"), nil
	}
	for text, want := range map[string]string{
		"DESCRIBE gold.x": "claimed", "SUMMARIZE gold.x": "claimed", "SHOW gold.x": "claimed", "DESCRIBE FROM gold.x": "claimed",
		"EXPLAIN FROM gold.x": "physical_plan", "PIVOT gold.x ON k": "claimed", "FROM gold.x, recent, duckdb_settings()": "claimed",
	} {
		q, err := New(db()).Statement(t.Context(), text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		if bound, _ := q.Bind(claim); !strings.Contains(result(t, bound.In(sqlb.DuckDB)), want) {
			t.Errorf("%s: no %q in the result", text, want)
		}
	}
	for _, text := range []string{
		"DELETE FROM gold.x", "WITH a AS (SELECT 1) INSERT INTO x FROM a", "EXPLAIN ANALYZE DROP TABLE x", "SET threads=1",
	} {
		_, err := New(db()).Statement(t.Context(), text)
		wantError(t, text, err, "only a SELECT")
	}
}

func TestSpark(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT `a b`, \"it's\" FROM silver.`x`": "SELECT `a b`, \"it's\" FROM (T) AS `x`",
		"WITH c AS (SELECT extract(DAY FROM d) FROM silver.x) SELECT a DIV 2 + 1 FROM c, v w LATERAL VIEW explode(m) t AS k, u": "WITH c AS " +
			"(SELECT extract(DAY FROM d) FROM (T) AS `x` ) SELECT a DIV 2 + 1 FROM c, (T) w LATERAL VIEW explode(m) t AS k, u",
	} {
		q, err := New(db()).Query(t.Context(), text, sqlb.Spark)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		bound, _ := q.Bind(func(TableRef) (sqlb.SQL, error) { return sqlb.F("T"), nil })
		if got := strings.Join(strings.Fields(bound.In(sqlb.Spark)), " "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	for text, want := range map[string]string{
		"SELECT 1 FROM parquet.`/x` WHERE a RLIKE 'b'":             "declared tables",
		"SELECT 1 FROM v LATERAL VIEW explode(m) t AS k, csv.`/x`": "declared tables",
		"SELECT a RLIKE 'b' FROM (v JOIN json.`x.json`)":           "declared tables",
		"SELECT 'a\\'' RLIKE 'b'; DROP TABLE x":                    "second statement",
		"INSERT OVERWRITE DIRECTORY 'x' SELECT 1":                  "only a SELECT",
		"FROM v INSERT OVERWRITE DIRECTORY 'x' SELECT 1":           "only a SELECT",
		"SELECT reflect('java.lang.Math', 'random')":               "not allowed",
		"SELECT TRANSFORM(a) USING 'cat' FROM v":                   "program",
	} {
		_, err := New(db()).Query(t.Context(), text, sqlb.Spark)
		wantError(t, text, err, want)
	}
}

func TestListsCoverTheCatalog(t *testing.T) {
	const windowsOnly names = `cume_dist dense_rank fill first_value lag last_value lead ` +
		`nth_value ntile percent_rank rank rank_dense row_number`
	list := func(condition string) []string {
		query := sqlb.Checked("SELECT string_agg(DISTINCT function_name, ' ') FROM duckdb_functions() WHERE " + condition)
		text, err := db().Text(t.Context(), query)
		if err != nil {
			t.Fatal(err)
		}
		return strings.Fields(text)
	}
	calls := func(set names) string {
		return `function_type = 'macro' AND regexp_matches(macro_definition, '\b(` + strings.Join(strings.Fields(string(set)), "|") +
			`)\b"?(\(|$| )')`
	}
	for _, name := range list("function_type = 'aggregate' OR " + calls(aggregates) + " AND macro_definition NOT LIKE '%SELECT%'") {
		if !aggregates.has(name) && !windowsOnly.has(name) {
			t.Errorf("%s is an aggregate", name)
		}
	}
	for _, name := range list("stability <> 'CONSISTENT' OR " + calls(clockFunctions+" "+randomFunctions+" "+forbiddenFunctions)) {
		if volatility(name, 0) == "" && !forbiddenFunctions.has(name) && name != "error" {
			t.Errorf("%s is volatile", name)
		}
	}
}
