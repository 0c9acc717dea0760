package refresh

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/testkit"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the property test")
	rounds = flag.Int("rounds", 3, "batches in the property test")
)

var namedViews = map[string]string{
	"live":   "SELECT * FROM silver.o WHERE n IS DISTINCT FROM 0 ORDER BY id",
	"totals": "SELECT who, sum(n) AS total FROM silver.o GROUP BY who",
	"named":  "SELECT p.who, p.name, c.region FROM silver.p p LEFT JOIN silver.c c ON c.city = p.city",
}

// kept is a query, and the technique that keeps it.
type kept struct{ technique, sql string }

// listed reads a file in which each line is a technique and a query.
func listed(file string) (all []kept) {
	for line := range strings.Lines(string(must(os.ReadFile("testdata/" + file)))) {
		technique, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		all = append(all, kept{technique, text})
	}
	return all
}

// Each view may read those before it, as gold.v0 and so on.
var techniques = []kept{
	{Rows, "SELECT who, n, upper(tag) AS tag FROM silver.o WHERE n > 2 OR n IS NULL"},
	{Rows, "SELECT * EXCLUDE (id), {'n': n} AS s, [tag] AS l, ts - TIMESTAMPTZ '2026-01-01' AS age FROM live"},
	{Rows, "SELECT who, tag FROM silver.o UNION ALL SELECT who + 0.5, name FROM silver.p UNION ALL SELECT 1, 'fixed' ORDER BY 1"},
	{Rows, "WITH c(a) AS (SELECT n FROM gold.v0) SELECT a, item FROM c, unnest([a, 1]) AS u(item) " +
		"UNION ALL BY NAME SELECT who AS item FROM silver.p"},

	{Aggregate, "SELECT who, count(*), count(n) AS c, sum(n), avg(n) AS mean, avg(d) AS md, sum(d) AS sd FROM silver.o GROUP BY who"},
	{Aggregate, "SELECT tag, min(n) AS low, max(ts) AS last, sum(x) AS sx, avg(x) AS ax, bool_or(n > 5) AS b FROM silver.o GROUP BY 1"},
	{Aggregate, "SELECT time_bucket(INTERVAL 1 DAY, ts) AS day, tag, sum(x) AS total FROM live " +
		"GROUP BY ALL HAVING total > 1 AND count(*) < 9"},
	{Aggregate, "SELECT 'all' AS label, count(*) AS c, sum(n) AS s, max(n) AS top, sum(x) AS sx FROM silver.o " +
		"WHERE who = 1 AND n > 4 GROUP BY ALL"},
	{Aggregate, "SELECT n % 3 AS r, r + 1 AS q, sum(n) // 2 AS n, max(n) AS top, top * 2 AS twice, count_if(n > 3) AS big, " +
		"sum(n) FILTER (WHERE tag = 'a') AS a FROM silver.o WHERE r < 2 GROUP BY r ORDER BY sum(x)"},
	{Aggregate, "SELECT upper(tag) AS tag, who || ':' || count(*) AS c, max(ts::TIMESTAMP)::VARCHAR AS t FROM silver.o " +
		"GROUP BY o.who, tag HAVING who <> 2"},
	{Aggregate, "SELECT total, count(*) AS people FROM totals WHERE total > 0 GROUP BY total"},
	{Aggregate, "SELECT DISTINCT who, tag FROM silver.o"},
	{Aggregate, "SELECT who FROM silver.o UNION SELECT who + 1 FROM silver.p"},
	{Aggregate, "SELECT window_start, count(*) AS c FROM silver.o, hop(ts, '2 days', '1 day') GROUP BY ALL"},
	{Aggregate, "SELECT max(c) AS most, count(*) AS groups FROM gold.v4"},

	{Groups, "SELECT who, count(DISTINCT tag) AS tags, median(n) AS mid, list(n ORDER BY id) AS l FROM silver.o GROUP BY who HAVING tags > 0"},
	{Groups, "SELECT tumble(ts, '1 day') AS day, tag, arg_max(n, id) AS last, avg(ts) AS mid FROM silver.o " +
		"WHERE day IS NULL OR n > 1 GROUP BY day, tag"},
	{Groups, "SELECT DISTINCT ON (who) who, id FROM silver.o ORDER BY who, id DESC"},
	{Groups, "SELECT k, count(DISTINCT m) AS c " +
		"FROM (SELECT who AS k, n AS m FROM silver.o UNION ALL SELECT city AS m, who AS k FROM silver.p) GROUP BY k"},

	{Partitions, "SELECT id, who, sum(n) OVER w AS running, lag(id) OVER (PARTITION BY tag, who ORDER BY id) AS previous " +
		"FROM silver.o WINDOW w AS (PARTITION BY who ORDER BY id)"},
	{Partitions, "SELECT id, who % 2 AS who FROM silver.o QUALIFY row_number() OVER (PARTITION BY who ORDER BY id DESC) = 1"},
	{Partitions, "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY ts::DATE ORDER BY id) AS rn FROM silver.o) WHERE rn <= 2"},
	{Partitions, "SELECT tag, who, rank() OVER (PARTITION BY tag ORDER BY sum(n)) AS place FROM silver.o GROUP BY tag, who"},

	{Join, "SELECT n, name FROM silver.o JOIN silver.p USING (who)"},
	{Join, "SELECT * FROM silver.o LEFT JOIN silver.p USING (who)"},
	{Join, "SELECT silver.o.id, name, region FROM silver.o LEFT JOIN silver.p p ON p.who = silver.o.who AND n > 2 " +
		"LEFT OUTER JOIN silver.c ON c.city = p.city WHERE region IS NULL OR n < 7"},
	{Join, "SELECT o.id, name, region FROM silver.o o LEFT JOIN named ON o.who = named.who"},
	{Join, "SELECT a.id, b.id AS other FROM silver.o a, silver.o b WHERE a.who = b.n AND a.id < b.id"},
	{Join, "SELECT a.id, b.id AS other, region FROM silver.p a LEFT JOIN silver.p b ON a.city = b.who JOIN silver.c ON c.city = b.city"},
	{Join, "SELECT a.who, b.name, c.region FROM silver.p a, silver.p b JOIN silver.c USING (city) WHERE a.who = b.who"},

	{"join+aggregate", "SELECT name, count(o.id) AS c, sum(n) AS total, min(n) AS low " +
		"FROM silver.p LEFT JOIN silver.o USING (who) GROUP BY name"},
	{"join+groups", "SELECT city, count(DISTINCT n) AS c FROM silver.o LEFT JOIN silver.p ON o.who = p.who GROUP BY city"},
	{"aggregate+join", "SELECT name, coalesce(total, 0) AS total FROM silver.p LEFT JOIN totals USING (who)"},
	{Aggregate, "SELECT k, count(id) AS c FROM range(4) AS r(k) LEFT JOIN silver.o ON n = k GROUP BY k"},
}

type generator struct {
	*rand.Rand
	next int
}

// pick returns one of so many values, or sometimes NULL.
func (g *generator) pick(format string, count int) string {
	if g.IntN(7) == 0 {
		return "NULL"
	}
	return fmt.Sprintf(format, g.IntN(count))
}

func (g *generator) rows(table string, count int) string {
	var rows []string
	for range count {
		g.next++
		row := []string{fmt.Sprint(g.next), g.pick("%d", 6)}
		switch table {
		case "silver.o": // the times are in no order, so most rows are late; the floats add exactly
			row = append(row, g.pick("%d", 10), g.pick("%d.25", 5), g.pick("%d.17", 9), g.pick("chr(97 + %d)", 3),
				g.pick("TIMESTAMPTZ '2026-01-01' + INTERVAL (%d) HOUR", 120))
		case "silver.p":
			row = append(row, g.pick("'p%d'", 4), g.pick("%d", 4))
		default:
			row = append(row, g.pick("'r%d'", 3))
		}
		rows = append(rows, "("+strings.Join(row, ", ")+")")
	}
	columns := map[string]string{
		"silver.o": "a::BIGINT AS id, b::BIGINT AS who, c::BIGINT AS n, d::DOUBLE AS x, e::DECIMAL(9,2) AS d, " +
			"f::VARCHAR AS tag, g::TIMESTAMPTZ AS ts",
		"silver.p": "a::BIGINT AS id, b::BIGINT AS who, c::VARCHAR AS name, d::BIGINT AS city",
		"silver.c": "a::BIGINT AS id, b::BIGINT AS city, c::VARCHAR AS region",
	}[table]
	return "SELECT " + columns + " " + values("a, b, c, d, e, f, g"[:3*len(strings.Split(columns, " AS "))-5], strings.Join(rows, ", "))
}

// batch inserts, updates or deletes rows, with a change data feed or without.
func (g *generator) batch(w *world, table string) {
	condition := fmt.Sprintf("hash(id, %d) %% %d = 0", g.Int64(), 2+g.IntN(4))
	switch g.IntN(6) {
	case 0, 1:
		w.write(table, "", g.rows(table, 1+g.IntN(6)))
	case 2:
		w.write(table, condition, g.rows(table, 1+g.IntN(6)))
	case 3:
		w.write(table, map[bool]string{true: "TRUE", false: condition}[g.IntN(5) == 0], "")
	default:
		w.edit(table, func(s *lake.Session, _ *lake.Tx, draft *lake.Draft) {
			old := sqlb.Where(must(draft.Query(w.Context(), s)), sqlb.Checked(condition))
			key := sqlb.Ident(draft.Schema[1].Name)
			updated := sqlb.Select(old, sqlb.F("* REPLACE (($1 + 1) % 6 AS $1)", key))
			must(changeRows(w.Context(), s, draft, Change{union(updated, sqlb.Checked(g.rows(table, 1))), old}, shape{}))
		})
	}
}

var tables = []string{"silver.o", "silver.p", "silver.c"}

func seeded(t *testing.T, stream uint64) (*world, *generator) {
	w, g := newWorld(t), &generator{Rand: rand.New(rand.NewPCG(*seed, stream))}
	w.named = namedViews
	for i, table := range tables {
		for range len(tables) - i {
			w.write(table, "", g.rows(table, 5))
		}
	}
	return w, g
}

// The file has unusual syntax, aliases that hide columns, nested and NULL types.
func TestAwkwardSQL(t *testing.T) {
	w, g := seeded(t, 1)
	views := testkit.Sample(t, listed("awkward.txt"), 36)
	for round := range 2 {
		for i, c := range views {
			if round == 0 {
				c.technique = Full
			}
			w.check(definition{Name: fmt.Sprint("v", i), SQL: c.sql}, c.technique)
		}
		for _, table := range tables {
			w.write(table, "id % 3 = 0", g.rows(table, 4))
		}
	}
}

func TestViewsEqualTheirSQL(t *testing.T) {
	defer func(size int64) { smallTable = size }(smallTable)
	for _, smallTable = range []int64{smallTable, 0} {
		t.Run(fmt.Sprint("searching tables above ", smallTable), func(t *testing.T) {
			w, g := seeded(t, uint64(smallTable))
			views := slices.Concat(techniques[:5], testkit.Sample(t, techniques[5:], 8), testkit.Sample(t, listed("shapes.txt"), 12))
			for round := range *rounds + 1 {
				w.setClock(time.Date(2026, 1, 2, g.IntN(100), 0, 0, 0, time.UTC))
				for i, c := range views {
					row, want := definition{Name: fmt.Sprint("v", i), SQL: c.sql}, c.technique
					if round == 0 {
						want = "first refresh"
					} else if w.view(row).Current(w.head("gold." + row.Name)) {
						want = Noop
					}
					w.check(row, want)
				}
				for range 1 + g.IntN(4) {
					g.batch(w, tables[max(0, g.IntN(4)-1)])
				}
			}
		})
	}
}

// An increment must not even open the files that statistics rule out: here they are gone.
func TestUntouchedFilesAreNotRead(t *testing.T) {
	defer func(size int64) { smallTable = size }(smallTable)
	smallTable = 0
	day := func(n int) string {
		return fmt.Sprintf("SELECT %d + range AS id, TIMESTAMPTZ '2026-01-01' + INTERVAL (%d + range) HOUR AS ts, "+
			"range::DOUBLE AS x FROM range(3)", 100*n, 24*n)
	}
	for _, c := range []struct{ technique, sql, changed string }{
		{Aggregate, "SELECT date_trunc('day', ts) AS day, sum(x) AS total FROM silver.t GROUP BY day", ""},
		{Groups, "SELECT day, median(x) AS mid FROM (SELECT x, ts::DATE AS day FROM silver.t) GROUP BY ALL", ""},
		{Partitions, "SELECT id, rank() OVER (PARTITION BY id ORDER BY x) AS r FROM (FROM silver.t)", ""},
		{Join, "SELECT x FROM silver.t JOIN silver.u USING (id)", "silver.u"},
		{Join, "SELECT u.id, x FROM silver.u LEFT JOIN silver.t ON u.id = t.id", ""},
		{Join, "SELECT x, u.id FROM silver.t LEFT JOIN silver.u ON u.id = t.id", "silver.u"},
	} {
		w := newWorld(t)
		for n := range 3 {
			w.write("silver.t", "", day(n))
		}
		w.write("silver.u", "", values("id", "(0::BIGINT), (100), (200)"))
		w.check(sql(c.sql), Full)
		w.write(cmp.Or(c.changed, "silver.t"), map[bool]string{true: "id = 200"}[c.changed == ""],
			map[bool]string{true: "SELECT 201::BIGINT AS id", false: day(0) + " WHERE range = 1"}[c.changed != ""])
		var middle string
		w.with(func(s *lake.Session) {
			table := must(w.head("silver.t").Table(t.Context(), lake.Target))
			middle = must(table.Paths(t.Context(), s, table.Files()))[1]
		})
		aside := filepath.Join(t.TempDir(), "aside")
		must(0, os.Rename(middle, aside))
		if result, err := w.refresh(sql(c.sql)); err != nil || result.Technique != c.technique {
			t.Errorf("%s: %+v, %v", c.sql, result.Choice, err)
			continue
		}
		must(0, os.Rename(aside, middle))
		w.check(sql(c.sql), Noop)
	}
}
