package spark

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
)

// sample is the row that the expressions of docs/reference/scaling.md are about.
var sample = sqlb.F(`SELECT 7 AS n, CAST(2.7 AS DOUBLE) AS x, ' Ab,c' AS s, CAST(NULL AS STRING) AS none,
	$1 AS ts, DATE '2026-03-01' AS d`, sqlb.Time(time.Date(2026, 3, 1, 14, 35, 20, 0, time.UTC)))

var quoted = regexp.MustCompile("`([^`]+)`")

// tableAfter returns the cells of the table under a heading of docs/reference/scaling.md.
func tableAfter(heading string) (rows [][]string) {
	_, section, _ := strings.Cut(string(must(os.ReadFile("../../../docs/reference/scaling.md"))), "### "+heading+"\n")
	_, table, _ := strings.Cut(section, "---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	for line := range strings.Lines(table) {
		rows = append(rows, strings.Split(strings.ReplaceAll(strings.Trim(line, "| \n"), `\|`, "|"), " | "))
	}
	return rows
}

func (e *engines) evaluate(s engine.Session, expressions []string) []string {
	var columns []sqlb.SQL
	for i, text := range expressions {
		columns = append(columns, sqlb.As(sqlb.Checked(text), "v"+strconv.Itoa(i)))
	}
	var values []string
	for _, value := range must(engine.One(e.Context(), s, sqlb.F("SELECT $1 FROM ($2) AS t", sqlb.List(columns...), sample))) {
		if !value.Valid {
			value.String = "NULL"
		}
		values = append(values, value.String)
	}
	return values
}

func testDocumentedSubset(e *engines) {
	same := 0
	for _, row := range tableAfter("The same on both") {
		var expressions []string
		for _, match := range quoted.FindAllStringSubmatch(row[1], -1) {
			expressions = append(expressions, match[1])
		}
		duck, spark := e.evaluate(e.duck, expressions), e.evaluate(e.spark, expressions)
		for i, text := range expressions {
			same++
			if duck[i] != spark[i] {
				e.Errorf("%s is %s on DuckDB, and %s on Spark", text, duck[i], spark[i])
			}
		}
	}
	if same < 40 {
		e.Errorf("only %d expressions were found", same)
	}
}
