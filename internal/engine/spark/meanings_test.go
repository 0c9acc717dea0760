package spark

import (
	"os"
	"regexp"
	"strconv"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
)

// meaningsRow is the table that the tables of docs/reference/sql.md are about.
var meaningsRow = sqlb.F(`SELECT 7 AS n, CAST(2.7 AS DOUBLE) AS x, 'Ab,c' AS s, CAST(NULL AS STRING) AS none, DATE '2026-03-01' AS d, $1`,
	sqlb.Either(`TIMESTAMPTZ '2026-03-01 14:35:20.5' AS ts, [3, NULL, 3] AS l, [[1], NULL] AS ll, MAP {'k': 1} AS m`,
		`TIMESTAMP '2026-03-01 14:35:20.5' AS ts, array(3, NULL, 3) AS l, array(array(1), NULL) AS ll, map('k', 1) AS m`))

var codeSpan = regexp.MustCompile("`` (.+?) ``|`([^`]+)`")

// documentedRows returns the cells of each table of docs/reference/sql.md that has a header.
func documentedRows(header string) (rows [][]string) {
	for _, section := range strings.Split(string(must(os.ReadFile("../../../docs/reference/sql.md"))), header+"\n")[1:] {
		table, _, _ := strings.Cut(section, "\n\n")
		for _, line := range strings.Split(table, "\n")[1:] {
			rows = append(rows, strings.Split(strings.Trim(line, "| "), " | "))
		}
	}
	return rows
}

func asQuery(text string) string {
	if strings.HasPrefix(text, "SELECT") {
		return text
	}
	return "SELECT " + text + " FROM t"
}

// answers runs queries together, since each round trip to Spark is slow. Each gives one value in any number of rows.
func (e *engines) answers(s engine.Session, queries []string) []string {
	var parts []sqlb.SQL
	for i, query := range queries {
		parts = append(parts, sqlb.F("SELECT $1 AS i, CAST(v AS STRING) AS v FROM ($2) AS q(v)", sqlb.Int(int64(i)), sqlb.Checked(query)))
	}
	all := sqlb.F("WITH t AS ($1) SELECT * FROM ($2) AS answers ORDER BY i, v", meaningsRow, sqlb.Join(" UNION ALL ", parts...))
	values := make([][]string, len(queries))
	for _, row := range must(s.Rows(e.Context(), all)) {
		value := row[1].String
		if !row[1].Valid {
			value = "NULL"
		} else if value == "" {
			value = "empty"
		}
		i := must(strconv.Atoi(row[0].String))
		values[i] = append(values[i], value)
	}
	joined := make([]string, len(queries))
	for i := range values {
		joined[i] = strings.Join(values[i], "; ")
	}
	return joined
}

func scriptOf(query string) *sqlparse.Script {
	return sqlparse.ParseScripts([]byte("CREATE VIEW v AS " + query))[0]
}

// testDocumentedMeanings holds docs/reference/sql.md, the parser of .sql files and both engines to one another.
func testDocumentedMeanings(e *engines) {
	var written, respelled []string
	for _, row := range documentedRows("| kind | accepted |") {
		for _, match := range codeSpan.FindAllStringSubmatch(row[1], -1) {
			query := asQuery(match[1] + match[2])
			script := scriptOf(query)
			if script.Mistakes != nil {
				e.Fatalf("%s is refused: %v", query, script.Mistakes)
			}
			written, respelled = append(written, query), append(respelled, script.Declarations[0].Query.SQL("").Text)
		}
	}
	duck, spark := e.answers(e.duck, respelled), e.answers(e.spark, written)
	for i := range written {
		if duck[i] != spark[i] || duck[i] == "" {
			e.Errorf("%s is %s on Spark, but %s is %s on DuckDB", written[i], spark[i], respelled[i], duck[i])
		}
	}

	differences := documentedRows("| text | DuckDB | Spark |")
	var queries []string
	for _, row := range differences {
		query := asQuery(strings.Trim(row[0], "`"))
		mistakes := scriptOf(query).Mistakes
		if len(mistakes) != 1 || !strings.Contains(mistakes[0].Message, "two meanings") || row[1] == row[2] {
			e.Errorf("%s is not refused for its two meanings: %v", query, mistakes)
		}
		queries = append(queries, query)
	}
	for column, s := range []engine.Session{e.duck, e.spark} {
		for i, got := range e.answers(s, queries) {
			if want := differences[i][1+column]; got != want {
				e.Errorf("%s is %s in column %d, not %s", queries[i], got, 1+column, want)
			}
		}
	}
	if len(written) < 40 || len(differences) < 40 {
		e.Errorf("only %d and %d expressions were found", len(written), len(differences))
	}
}
