package refresh

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/pipeline/rules"
)

var (
	database = duck.New(duck.Config{})
	parser   = sync.OnceValue(func() *sqlparse.Parser { return sqlparse.New(database) })
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// world is a lake whose silver tables a test writes directly.
type world struct {
	testing.TB
	lake    *lake.Lake
	named   map[string]string
	atClock *strings.Replacer
	// engine runs the refreshes. All else, and so each expected result, is DuckDB's.
	engine func() engine.Session
}

func newWorld(t testing.TB) *world {
	w := &world{TB: t, lake: lake.New(storage.NewFolder(t.TempDir())), atClock: strings.NewReplacer()}
	w.engine = func() engine.Session { return database.Session() }
	t.Cleanup(func() { _ = w.lake.Close() })
	return w
}

// setClock fixes the time, for refreshes and for the results that they are compared with.
func (w *world) setClock(now time.Time) {
	clock = func() time.Time { return now }
	w.Cleanup(func() { clock = time.Now })
	instant := sqlb.Time(now).In(sqlb.DuckDB)
	w.atClock = strings.NewReplacer("now()", instant, "current_timestamp", instant, "current_date", "CAST("+instant+" AS DATE)")
}

func (w *world) with(use func(*lake.Session)) {
	session := w.lake.Session(database.Session())
	defer session.Close()
	use(session)
}

func (w *world) head(name string) *lake.Head {
	return must(w.lake.Open(w.Context(), lake.ParseName(name)))
}

// edit commits one batch to a table.
func (w *world) edit(name string, change func(*lake.Session, *lake.Tx, *lake.Draft)) {
	w.with(func(s *lake.Session) {
		tx := w.head(name).Begin()
		change(s, tx, must(tx.Table(w.Context(), lake.Target)))
		must(tx.Commit(w.Context(), "WRITE"))
	})
}

// write deletes the rows that meet a condition, then adds those of a query. Either may be "".
func (w *world) write(name, remove, add string) {
	w.edit(name, func(s *lake.Session, _ *lake.Tx, table *lake.Draft) {
		if remove != "" {
			must(table.DeleteWhere(w.Context(), s, sqlb.Checked(remove)))
		}
		if rows := sqlb.Checked(add); add != "" {
			columns := must(s.Describe(w.Context(), rows))
			must(table.Evolve(w.Context(), s, lake.Incoming{Columns: columns, Rows: rows}))
			must(table.Append(w.Context(), s, rows, columns, lake.Layout{}))
		}
	})
}

// correct is write with a change data feed.
func (w *world) correct(name, remove, add string) {
	w.edit(name, func(s *lake.Session, _ *lake.Tx, table *lake.Draft) {
		old := sqlb.Where(must(table.Query(w.Context(), s)), sqlb.Checked(remove))
		must(changeRows(w.Context(), s, table, Change{sqlb.Checked(add), old}, shape{}))
	})
}

// definition is what the tests vary of a view.
type definition struct {
	Name, SQL, Refresh string
	Expectations       []rules.Expectation
	Unread             bool
}

func (w *world) view(row definition) *View {
	v := &View{
		Key: row.Name, Unread: row.Unread,
		Spec:   Spec{SQL: row.SQL, Demand: row.Refresh, Rules: rules.Spec{Expectations: row.Expectations}},
		Parser: parser(), Dialect: w.engine().Dialect(), Inputs: map[string]Input{}, Named: map[string]*sqlparse.Query{},
	}
	var visit func(text string)
	visit = func(text string) {
		for _, name := range must(parser().Query(w.Context(), text, sqlb.DuckDB)).Tables() {
			if text, ok := w.named[name]; ok {
				v.Named[name] = must(parser().Query(w.Context(), text, sqlb.DuckDB))
				visit(text)
			} else {
				v.Inputs[name] = Input{w.head(name), lake.Target}
			}
		}
	}
	visit(row.SQL)
	return v
}

func (w *world) refresh(row definition) (result Result, err error) {
	session := w.lake.Session(w.engine())
	defer session.Close()
	result, err = w.view(row).Run(w.Context(), session, w.head("gold."+row.Name))
	if result.Tx != nil {
		must(result.Tx.Commit(w.Context(), "REFRESH"))
	}
	return result, err
}

// show runs a query over the lake, and prints its columns and its sorted rows as the lake would store them.
func (w *world) show(text string) (shown string) {
	w.with(func(s *lake.Session) {
		var resolve sqlparse.Resolver
		resolve = func(ref sqlparse.TableRef) (sqlb.SQL, error) {
			if text, ok := w.named[ref.String()]; ok {
				return must(parser().Query(w.Context(), text, sqlb.DuckDB)).Bind(resolve)
			}
			if ref.Layer == lake.Quarantine {
				return must(w.head("gold."+ref.Name).Table(w.Context(), lake.Rejected)).Query(w.Context(), s)
			}
			return must(w.head(ref.String()).Table(w.Context(), lake.Target)).Query(w.Context(), s)
		}
		query := must(must(parser().Query(w.Context(), text, sqlb.DuckDB)).Bind(resolve))
		columns := must(s.Describe(w.Context(), query))
		var lines []string
		for _, row := range must(s.Rows(w.Context(), asStored(query, columns))) {
			var values []string
			for _, value := range row {
				values = append(values, map[bool]string{true: value.String, false: "∅"}[value.Valid])
			}
			lines = append(lines, strings.Join(values, ","))
		}
		slices.Sort(lines)
		shown = strings.Join(columns.Names(), ",") + " " + strings.Join(lines, " ")
	})
	return shown
}

// check refreshes a view, and requires a technique (for full, part of the reason) and equality with the SQL.
func (w *world) check(row definition, want string) Result {
	w.Helper()
	result, err := w.refresh(row)
	if err != nil {
		w.Errorf("%s: %v", row.SQL, err)
		return result
	}
	if result.Technique != want && (result.Technique != Full || !strings.Contains("full: "+result.Reason, want)) {
		w.Errorf("%s\nwas refreshed by %+v, want %s", row.SQL, result.Choice, want)
	}
	if got, want := w.show("FROM gold."+row.Name), w.show(w.atClock.Replace(row.SQL)); got != want && len(row.Expectations) == 0 {
		w.Errorf("%s\nby %+v\ngot  %.2000s\nwant %.2000s", row.SQL, result.Choice, got, want)
	}
	return result
}

func (w *world) want(text, want string) {
	w.Helper()
	if got := w.show(text); got != want {
		w.Errorf("%s\ngot  %s\nwant %s", text, got, want)
	}
}

func sql(text string) definition { return definition{Name: "v", SQL: text} }

func values(columns, rows string) string { return fmt.Sprintf("FROM (VALUES %s) t(%s)", rows, columns) }

func TestNothingChanged(t *testing.T) {
	w, view := newWorld(t), sql("SELECT k, count(*) AS n FROM silver.t WHERE k > 0 GROUP BY k")
	w.write("silver.t", "", values("k", "(1)"))
	w.write("silver.t", "", values("k", "(2)"))
	w.check(view, "first refresh")
	w.edit("silver.t", func(s *lake.Session, _ *lake.Tx, table *lake.Draft) { must(table.Compact(t.Context(), s)) })
	if result := w.check(view, Noop); result.Tx != nil {
		t.Error("compaction caused a commit")
	}
	version := w.head("gold.v").Tables[lake.Target].Version
	w.write("silver.t", "k = 1", values("k", "(1), (-1)"))
	w.check(view, Aggregate)
	view.SQL += " -- the same rows"
	w.check(view, "SQL")
	if got := w.head("gold.v").Tables[lake.Target].Version; got != version {
		t.Errorf("the view went from version %d to %d though its rows are the same", version, got)
	}
}

func TestReasons(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT k FROM silver.t ORDER BY k LIMIT 100 PERCENT":                                          "LIMIT",
		"SELECT k, current_date > DATE '2000-01-01' AS late FROM silver.t":                             "clock",
		"SELECT k FROM (SELECT k, 1 AS today FROM silver.t) t(k, current_date) WHERE current_date = 1": "clock",
		"SELECT k FROM silver.t LIMIT 5":                                                               "no ORDER BY",
		"SELECT k FROM silver.t WHERE random() < 2":                                                    "randomness",
		"SELECT (SELECT median(k) FROM silver.t WHERE k <= a.k) AS m FROM silver.t a":                  "correlated",
		"SELECT (SELECT sum(k)) AS n FROM silver.t":                                                    "outer query",
		"SELECT median(k) AS n FROM silver.t":                                                          "no GROUP BY",
		"SELECT rank() OVER (ORDER BY k) AS r FROM silver.t":                                           "PARTITION BY",
		"SELECT k, median(k) AS n FROM silver.t GROUP BY ROLLUP (k)":                                   "grouping sets",
		"SELECT k FROM silver.t FULL JOIN (SELECT 0.5 AS k) USING (k)":                                 "differ in type",
		"SELECT DISTINCT to_days(k) AS d FROM silver.t":                                                "INTERVAL",
		"SELECT k, list(k) AS l FROM (FROM silver.t ORDER BY k) GROUP BY k":                            "ORDER BY",
		"SELECT k::VARCHAR COLLATE nocase AS c FROM silver.t GROUP BY ALL":                             "COLLATE",
		"FROM (SELECT k, max(('a' || k)::INT) FROM silver.t GROUP BY k) WHERE k < 0":                   "Conversion",
	} {
		w := newWorld(t)
		for k := range 2 {
			w.write("silver.t", "", fmt.Sprintf("SELECT %d AS k", k))
			w.check(sql(text), want)
		}
	}
}

func TestTimeAloneRefreshes(t *testing.T) {
	w, view := newWorld(t), sql("SELECT k FROM silver.t WHERE ts > now() - INTERVAL 1 DAY")
	view.Expectations = []rules.Expectation{{Name: "odd", Expr: "k % 2 = 1", Action: "quarantine"}}
	w.write("silver.t", "", "SELECT range AS k, TIMESTAMPTZ '2026-01-01' + to_hours(10 * range) AS ts FROM range(4)")
	at := func(hour int, technique string) int64 {
		w.setClock(time.Date(2026, 1, 1, hour, 0, 0, 0, time.UTC))
		w.check(view, technique)
		return w.head("gold.v").Batch
	}
	at(20, "first refresh")
	if at(21, Clock) != at(22, Clock) {
		t.Error("a refresh committed, though no row entered or left")
	}
	at(25, Clock)
	w.want("SELECT k FROM quarantine.v", "k 2")
	at(35, Clock)
	w.want("FROM gold.v", "k 3")
	at(23, Clock)
	w.want("FROM gold.v", "k 1 3")
	w.want("SELECT k FROM quarantine.v", "k 0 2")
}

func TestAutoRecomputesWhereThatIsCheaper(t *testing.T) {
	defer func(size int64) { largeInput = size }(largeInput)
	largeInput = 100
	w, next := newWorld(t), 1000
	w.write("silver.t", "", "SELECT range AS k FROM range(1000)")
	all, few := sql("SELECT k - (SELECT avg(k) FROM silver.t) AS gap FROM silver.t"), sql("SELECT max(k) AS top FROM silver.t")
	all.Unread, few.Name = true, "few"
	w.check(all, "first refresh")
	w.check(few, "first refresh")
	for _, reason := range []string{"costs more", "costs more", "costs more", "costs more", "kept no state", "costs more"} {
		next++
		w.write("silver.t", "", fmt.Sprintf("SELECT %d::BIGINT AS k", next))
		w.check(all, reason)
	}
	w.check(few, Aggregate)
	all.Refresh = Incremental
	for _, want := range []string{"kept no state", "aggregate+subquery"} {
		w.write("silver.t", "k % 2 = 0", "SELECT 2::BIGINT AS k")
		w.check(all, want)
	}
}

func TestLeftJoinToALargerTable(t *testing.T) {
	defer func(size int64) { largeInput = size }(largeInput)
	largeInput = 20
	w, g := seeded(t, 3)
	view := definition{Name: "v", Refresh: Incremental, SQL: "SELECT city, n, p.id FROM silver.c LEFT JOIN silver.o ON n = city AND who > 0 " +
		"LEFT JOIN (SELECT id, who FROM silver.p) p USING (who)"}
	w.check(view, "first refresh")
	w.write("silver.o", "", g.rows("silver.o", 30))
	w.check(view, "another layout")
	for _, remove := range []string{"n < 3", "id % 2 = 0"} {
		for _, table := range tables {
			w.correct(table, map[bool]string{true: remove, false: "id % 3 = 0"}[table == "silver.o"], g.rows(table, 5))
		}
		w.write("silver.o", "", g.rows("silver.o", 12))
		w.check(view, "aggregate+join")
	}
}

func TestTextComparedWithANumber(t *testing.T) {
	defer func(size int64) { smallTable = size }(smallTable)
	smallTable = 0
	w := newWorld(t)
	w.write("silver.a", "", values("n, s", "(1, '1')"))
	w.write("silver.b", "", values("k", "('1')"))
	views := []kept{
		{"aggregate+subquery", "SELECT (SELECT count(*) FROM silver.b WHERE k = n) AS c FROM silver.a"},
		{Join, "SELECT n, k FROM silver.a LEFT JOIN silver.b ON k = n"},
		{Full, "SELECT k FROM silver.a, LATERAL (SELECT k FROM silver.b WHERE k = n ORDER BY k LIMIT 1)"},
		{"partitions+subquery+join", "SELECT k FROM silver.a, LATERAL (SELECT k FROM silver.b WHERE k = s ORDER BY k LIMIT 1)"},
	}
	for i, c := range views {
		w.check(definition{Name: fmt.Sprint("v", i), SQL: c.sql}, Full)
	}
	w.write("silver.b", "", values("k", "('01')"))
	for i, c := range views {
		w.check(definition{Name: fmt.Sprint("v", i), SQL: c.sql}, c.technique)
	}
}

func TestDemands(t *testing.T) {
	w := newWorld(t)
	w.write("silver.t", "", "SELECT 1 AS k")
	_, err := w.refresh(definition{Name: "v", SQL: "FROM silver.t LIMIT 1 PERCENT", Refresh: Incremental})
	if err == nil || !strings.Contains(err.Error(), "LIMIT") {
		t.Errorf("got %v", err)
	}
	view := definition{Name: "v", SQL: "SELECT sum(k) AS n FROM silver.t", Refresh: Full}
	w.check(view, "refresh: full")
	w.check(view, Noop)
	view.Refresh = Incremental
	w.write("silver.t", "", "SELECT 2 AS k")
	w.check(view, "no state")

	defer func(size int64) { largeInput = size }(largeInput)
	largeInput = 2
	w.write("silver.t", "TRUE", "SELECT 3 AS k")
	w.check(view, Aggregate)
	view.Refresh = ""
	w.write("silver.t", "TRUE", "SELECT 4 AS k")
	w.check(view, "touches most")
}

func TestUpstreamDriftAndRebuild(t *testing.T) {
	w := newWorld(t)
	w.named = map[string]string{"live": "SELECT * FROM silver.t WHERE k > 0"}
	all, total := sql("FROM live"), definition{Name: "total", SQL: "SELECT sum(k) AS n FROM live"}
	chained := definition{Name: "chained", SQL: "SELECT k FROM gold.v"}
	w.write("silver.t", "", "SELECT 1 AS k")
	for _, view := range []definition{all, total, chained} {
		w.check(view, Full)
	}
	w.write("silver.t", "", "SELECT 2 AS k, 'x' AS note")
	if result := w.check(all, "columns"); result.Effect != (Effect{Added: 1}) || len(result.SchemaChanges) != 1 {
		t.Errorf("a new column changed old rows: %+v", result)
	}
	w.check(total, Aggregate)
	w.check(chained, Rows)
	w.write("silver.t", "k = 1", "SELECT 2.5::DOUBLE AS k")
	for _, view := range []definition{all, total, chained} {
		w.check(view, "columns")
	}
	w.edit("silver.t", func(s *lake.Session, tx *lake.Tx, _ *lake.Draft) {
		must(0, tx.Reset(t.Context()))
		table, rows := must(tx.Table(t.Context(), lake.Target)), sqlb.F("SELECT 2::DOUBLE AS k, 'x' AS note")
		table.Schema = must(s.Describe(t.Context(), rows))
		must(table.Append(t.Context(), s, rows, table.Schema, lake.Layout{}))
	})
	if result := w.check(all, "silver.t was rebuilt"); result.Effect != (Effect{Removed: 1}) {
		t.Errorf("a rebuild upstream changed %+v", result.Effect)
	}
	w.check(chained, Rows)
}

func TestVacuumedHistory(t *testing.T) {
	w, view := newWorld(t), sql("SELECT sum(k) AS n FROM silver.t")
	w.write("silver.t", "", values("k", "(1), (2)"))
	w.check(view, Full)
	w.write("silver.t", "k = 1", "")
	must(w.head("silver.t").Vacuum(t.Context(), -1e9, nil))
	w.check(view, "gone")
	w.write("silver.t", "", "SELECT 5 AS k")
	w.check(view, Aggregate)
}

func TestFloatSumsDoNotDrift(t *testing.T) {
	w, view := newWorld(t), sql("SELECT k, sum(x) AS total, avg(x) AS mean FROM silver.t GROUP BY k")
	w.write("silver.t", "", values("k, x", "(1, 0.1::DOUBLE), (2, 1)"))
	w.check(view, Full)
	w.write("silver.t", "", values("k, x", "(1, 1e30), (2, 'NaN'::DOUBLE)"))
	w.check(view, Aggregate)
	w.write("silver.t", "x > 1e20", "")
	w.check(view, Aggregate)
	w.want("SELECT total FROM gold.v", "total 0.1 1.0")
}

func TestRules(t *testing.T) {
	w, view := newWorld(t), sql("SELECT k, sum(n) AS n FROM silver.t GROUP BY k")
	view.Expectations = []rules.Expectation{
		{Name: "even", Expr: "n % 2 = 0", Action: "warn"}, {Name: "positive", Expr: "n > 0", Action: "drop"},
		{Name: "small", Expr: "n < 10", Action: "quarantine"}, {Name: "sane", Expr: "n < 100", Action: "fail"},
	}
	w.write("silver.t", "", values("k, n", "(1, 1), (2, -2), (3, 30)"))
	result := w.check(view, Full)
	if result.Counts != (lake.Counts{Read: 3, Written: 1, Dropped: 1, Quarantined: 1}) || result.Rules[0].Failed != 1 {
		t.Errorf("got %+v", result)
	}
	w.write("silver.t", "", values("k, n", "(1, 20), (2, 5), (3, -25)"))
	w.check(view, Aggregate)
	w.want("FROM gold.v", "k,n 2,3 3,5")
	w.want("SELECT k, n, _failed_rules FROM quarantine.v", "k,n,_failed_rules 1,21,[even, small]")

	w.write("silver.t", "", values("k, n", "(2, 500)"))
	if _, err := w.refresh(view); err == nil || !strings.Contains(err.Error(), "rule sane") {
		t.Errorf("got %v", err)
	}
	w.want("FROM gold.v", "k,n 2,3 3,5")
	w.write("silver.t", "n >= 20", "")
	w.check(view, Aggregate)
	w.want("FROM gold.v", "k,n 1,1 2,3")
	w.want("SELECT k FROM quarantine.v", "k ")
}
