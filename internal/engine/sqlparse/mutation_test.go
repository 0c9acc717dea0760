package sqlparse

import (
	"flag"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ingest/internal/engine/sqlb"
)

var mutations = flag.Int("mutations", 600, "texts in TestMutatedSQL")

// Whatever the text, nothing panics, and what is accepted reads only what Bind gives it.
func TestMutatedSQL(t *testing.T) {
	var texts [][]string
	for _, text := range []string{
		"WITH c(a) AS (FROM silver.o AT (VERSION => 1)) SELECT DISTINCT ON (a) a, " +
			"sum(b) FILTER (a > 1) OVER w FROM c WINDOW w AS (PARTITION BY a)",
		"SELECT silver.o.id, (FROM v) FROM silver.o LEFT JOIN x: gold.p USING (id), unnest(l) u(i) " +
			"GROUP BY 1, (a, b) UNION ALL BY NAME VALUES (1)",
		"* EXCLUDE (a) REPLACE (b + 1 AS b) RENAME (c AS d)", "x: list_transform(l, lambda i: i.f())", "`a` RLIKE \"b\\\"\" AS c",
		"PIVOT v ON a IN (1, 'b') USING sum(c)", "FROM v UNPIVOT (a FOR b IN (c, d))", "SELECT $a$'$a$, E'\\'' /* /* */ */ --", "DESCRIBE v",
		"SELECT a, count(*) FROM (TABLE v) t JOIN silver.o ON a = b WHERE a::DATE > 1 GROUP BY ALL HAVING max(b) > 1 ORDER BY 1",
	} {
		texts = append(texts, regexp.MustCompile(`\([^()]*\)|\w+|\S`).FindAllString(text, -1))
	}
	words, random := slices.Concat(texts...), rand.New(rand.NewPCG(1, 2))
	for range *mutations {
		text := slices.Clone(texts[random.IntN(len(texts))])
		for range random.IntN(3) {
			i := random.IntN(len(text))
			text = slices.Replace(text, i, min(len(text), i+random.IntN(3)), words[random.IntN(len(words))])
		}
		exercise(t, strings.Join(text[:len(text)-random.IntN(2)*random.IntN(len(text))], " "), sqlb.Dialect(random.IntN(2)))
	}
}

func exercise(t *testing.T, text string, dialect sqlb.Dialect) {
	defer func() {
		if cause := recover(); cause != nil {
			t.Errorf("%s: %v", text, cause)
		}
	}()
	p := New(db())
	if item, err := p.Item(t.Context(), text, dialect); err == nil {
		item.Lineage(givenRow, known)
	}
	_, _ = p.Statement(t.Context(), text)
	q, err := p.Query(t.Context(), text, dialect)
	if err != nil {
		return
	}
	q.Lineage(known)
	q.Shape(func(string) *Query { return q })
	bound, err := q.Bind(func(TableRef) (sqlb.SQL, error) { return sqlb.F("SELECT 1"), nil })
	if err != nil {
		t.Fatal(err)
	}
	if again, err := p.Query(t.Context(), bound.In(dialect), dialect); err == nil && dialect == sqlb.DuckDB && len(again.Tables()) > 0 {
		t.Errorf("%s still reads %v", bound.In(dialect), again.Tables())
	}
}
