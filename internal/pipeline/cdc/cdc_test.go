package cdc

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/delta"
	"ingest/internal/testkit"
)

func history() Spec {
	return Spec{Keys: []string{"id"}, SequenceBy: []string{"seq"}, History: true, ExceptColumns: []string{"seq"}}
}

// batch takes a query's rows as events, of which those with v = 'D' are deletes.
func (f *fixture) batch(row Spec, query sqlb.SQL) Batch {
	columns := must(f.s.Describe(f.t.Context(), query))
	rows := sqlb.F("SELECT *, if(v::VARCHAR = 'D', 'delete', 'upsert') AS $2, $3 + row_number() OVER () AS $4 FROM ($1)",
		query, op, sqlb.Int(f.arrivals), arrival)
	f.arrivals += 1000
	return Batch{Spec: row, Columns: columns, Rows: rows, Exact: true, PartitionBy: f.partitionBy, ClusterBy: f.clusterBy}
}

func (f *fixture) sync(row Spec, query sqlb.SQL) Result {
	f.t.Helper()
	defer f.commit()
	return f.apply(f.batch(row, query))
}

func (f *fixture) want(rows ...string) {
	f.t.Helper()
	if got := f.rows(); !slices.Equal(got, rows) {
		f.t.Errorf("got  %q\nwant %q", got, rows)
	}
}

func paths(files []delta.File) (keys []string) {
	for _, file := range files {
		keys = append(keys, file.Key())
	}
	return keys
}

func TestClosedHistoryIsRewrittenOnlyWhereItChanges(t *testing.T) {
	f := newFixture(t)
	f.sync(history(), sqlb.F("FROM (VALUES (1, 'a', 10), (1, 'b', 20), (2, 'a', 10)) t(id, v, seq)"))
	first := paths(tagged(f.target().Files(), closedFile))
	f.sync(history(), sqlb.F("FROM (VALUES (1, 'c', 30), (2, 'b', 30)) t(id, v, seq)"))
	both := paths(tagged(f.target().Files(), closedFile))
	if len(first) != 1 || len(both) != 2 || both[0] != first[0] {
		t.Fatalf("closed files were %v and are %v", first, both)
	}
	open := paths(tagged(f.target().Files(), openFile))
	f.sync(history(), sqlb.F("FROM (VALUES (1, 'late', 25)) t(id, v, seq)"))
	if now := paths(f.target().Files()); !slices.Contains(now, first[0]) || !slices.Contains(now, open[0]) || slices.Contains(now, both[1]) {
		t.Errorf("a late event must rewrite only %s, but the files are %v", both[1], now)
	}
	f.want("1|a|10|20", "1|b|20|25", "1|c|30|", "1|late|25|30", "2|a|10|30", "2|b|30|")
}

func TestARepeatedEventMakesNoCommit(t *testing.T) {
	f := newFixture(t)
	events := sqlb.F("FROM (VALUES (1, 'a', 1), (1, 'b', 2), (1, 'c', 2), (2, 'D', 1)) t(id, v, seq)")
	if result := f.sync(history(), events); len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], `{"id":1} at sequence 2`) {
		t.Errorf("warnings of a tie: %q", result.Warnings)
	}
	version := f.head.Tables[lake.Target].Version
	if result := f.sync(history(), events); len(result.Warnings) > 0 || f.head.Tables[lake.Target].Version != version {
		t.Errorf("a repeat gave version %d after %d, and warnings %q", f.head.Tables[lake.Target].Version, version, result.Warnings)
	}
}

func TestColumnsAndTypesDrift(t *testing.T) {
	f := newFixture(t)
	row := history()
	row.IgnoreNullUpdates = true
	f.sync(row, sqlb.F("SELECT 1 AS id, NULL AS v, {'x': NULL} AS s, [NULL] AS l, 10 AS seq"))
	f.sync(row, sqlb.F("SELECT 1 AS id, 5 AS v, {'x': 1} AS s, [2] AS l, 30 AS seq"))
	f.sync(row, sqlb.F("SELECT 1::BIGINT AS ID, 1.5::DOUBLE AS v, {'y': 'new'} AS s, 'z' AS added, 20.5::DOUBLE AS seq"))
	f.want("1|1.5|{'x': NULL, 'y': new}|[NULL]|z|20.5|30.0", "1|5.0|{'x': 1, 'y': NULL}|[2]|z|30.0|",
		"1||{'x': NULL, 'y': NULL}|[NULL]||10.0|20.5")
}

// Late events are found by statistics and by a literal, which must hold for every type.
func TestLateEventsOfEveryTypeOfKeyAndSequence(t *testing.T) {
	for _, value := range []sqlb.SQL{
		sqlb.F("n - 2"), sqlb.F("n / 3"), sqlb.F("(n / 3)::FLOAT"),
		sqlb.F("(10::HUGEINT ** 15 + n)::DECIMAL(38,0)"), sqlb.F("(n * 4.5)::DECIMAL(4,1)"),
		sqlb.F("repeat('é''', 40) || n"), sqlb.F("DATE '2020-01-01' + n"), sqlb.F("TIMESTAMPTZ '2020-01-01' + to_microseconds(n)"),
		sqlb.F("encode('\\' || n)"), sqlb.F("{'a': NULL::INT, 'b': n}"), sqlb.F("[1, n]"),
	} {
		f := newFixture(t)
		for _, n := range []int{1, 3, 2} {
			f.sync(history(), sqlb.F("SELECT (SELECT $1 FROM (SELECT 1 AS n)) AS id, n AS v, $1 AS seq FROM (SELECT $2 AS n)", value, sqlb.Int(n)))
		}
		chain := sqlb.F("SELECT a.v, b.v FROM ($1) a LEFT JOIN ($1) b ON a.__END_AT = b.__START_AT", must(f.target().Query(t.Context(), f.s)))
		if got := f.lines(chain); !slices.Equal(got, []string{"1|2", "2|3", "3|"}) {
			t.Errorf("%s: versions follow each other as %q", value.In(sqlb.DuckDB), got)
		}
	}
}

func TestATableOfKeysAlone(t *testing.T) {
	f := newFixture(t)
	row := history()
	row.ExceptColumns, row.IgnoreNullUpdates = []string{"seq", "v"}, true
	f.sync(row, sqlb.F("FROM (VALUES (1, 'a', 1), (1, 'b', 2), (1, 'a', 5)) t(id, v, seq)"))
	f.sync(row, sqlb.F("FROM (VALUES (1, 'D', 3)) t(id, v, seq)"))
	f.want("1|1|3", "1|5|")
}

func TestTheEventStoreStaysInFewFiles(t *testing.T) {
	f := newFixture(t)
	row := Spec{Keys: []string{"id"}, SequenceBy: []string{"seq"}, IgnoreNullUpdates: true}
	for n := range mostSmallFiles + 2 {
		f.sync(row, sqlb.F("SELECT $1 AS id, NULL::INT AS v, 5 AS seq", sqlb.Int(n)))
	}
	if files := f.head.Tables[Events].Files; files > 3 {
		t.Errorf("the store has %d files", files)
	}
	f.sync(row, sqlb.F("SELECT 0 AS id, 7 AS v, 1 AS seq"))
	if f.rows()[0] != "0|7|5" {
		t.Errorf("after a late event the first row is %s", f.rows()[0])
	}
}

// cramped claims to have next to no memory.
type cramped struct{ *duck.Session }

func (cramped) MemoryLimit() int64 { return 1 }

func TestAFirstLoadInPassesGivesTheSameTable(t *testing.T) {
	whole, inPasses := newFixture(t), newFixture(t)
	inPasses.s.Session = cramped{inPasses.s.Session.(*duck.Session)}
	for _, f := range []*fixture{whole, inPasses} {
		f.sync(history(), sqlb.F("SELECT i % 100 AS id, ['a', 'b', 'D'][1 + i * i % 7 % 3] AS v, i // 130 AS seq FROM range(900) t(i)"))
	}
	inPasses.want(whole.rows()...)
	if len(inPasses.target().Files()) <= len(whole.target().Files()) {
		t.Error("it was loaded in one pass")
	}
}

func TestRefusals(t *testing.T) {
	for want, change := range map[string]func(*Spec){
		`cdc_keys: there is no column "idd"; did you mean "id"?`: func(row *Spec) { row.Keys = []string{"idd"} },
		`track_history_columns: there is no column "vv"`:         func(row *Spec) { row.TrackHistoryColumns = []string{"vv"} },
		`the column name __end_at is taken`:                      func(row *Spec) { row.ExceptColumns = nil },
	} {
		f, row := newFixture(t), history()
		row.ExceptColumns = []string{"__END_AT"}
		change(&row)
		_, err := Apply(t.Context(), f.s, f.tx, f.batch(row, sqlb.F("SELECT 1 AS id, 1 AS v, 1 AS seq, 1 AS __end_at")))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestDeltaRsReadsTheTableAndItsFeed(t *testing.T) {
	const script = `
import os, sys, deltalake, pyarrow
table = deltalake.DeltaTable(sys.argv[1])
for rows, skipped in (table.to_pyarrow_table(), ""), (pyarrow.table(table.load_cdf(starting_version=0).read_all()), "_commit_timestamp"):
    print(*sorted(" ".join(str(row[name]) for name in sorted(row) if name != skipped) for row in rows.to_pylist()), sep="\n", flush=True)
os._exit(0)`
	python := testkit.Python(t)
	for _, partitionBy := range [][]string{nil, {"v"}} {
		f, row := newFixture(t), history()
		f.partitionBy, f.clusterBy = partitionBy, []string{"id"}
		f.sync(row, sqlb.F("FROM (VALUES (1, 'a', 5), (2, 'a', 5)) t(id, v, seq)"))
		f.sync(row, sqlb.F("FROM (VALUES (1, 'b', 6), (2, 'a', 3)) t(id, v, seq)"))
		out, err := exec.CommandContext(t.Context(), python, "-c", script, filepath.Join(f.dir, "silver", "t")).CombinedOutput()
		const want = `6 5 1 a
None 3 2 a
None 6 1 b
6 5 update_postimage 1 1 a
None 3 insert 1 2 a
None 5 delete 1 2 a
None 5 insert 0 1 a
None 5 insert 0 2 a
None 5 update_preimage 1 1 a
None 6 insert 1 1 b
`
		if err != nil || string(out) != want {
			t.Errorf("partitioned by %v: %v\n%s", partitionBy, err, out)
		}
	}
}

// Version 50 has a checkpoint, so the reader takes one vector from that, and the next from an entry.
func TestDeltaRsReadsOurDeletionVectors(t *testing.T) {
	const script = `
import os, sys, deltalake, pyarrow
for version in 50, 51:
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(sys.argv[1], version=version))
    print(*pyarrow.table(query.execute("SELECT count(*), sum(seq) FROM t").read_all()).to_pylist()[0].values(), flush=True)
os._exit(0)`
	python, f := testkit.Python(t), newFixture(t)
	for version := range 52 {
		if err := f.tx.UseVectors(t.Context(), f.s, true); err != nil {
			t.Fatal(err)
		}
		rows := sqlb.F("SELECT range AS id, 'a' AS v, 0 AS seq FROM range(70000)")
		if version > 0 && version < 49 {
			f.target().Comment = strconv.Itoa(version)
			f.commit()
			continue
		} else if version > 0 {
			rows = sqlb.F("SELECT range * 700 + $1 AS id, 'a' AS v, 1 AS seq FROM range(100)", sqlb.Int(version))
		}
		f.sync(Spec{Keys: []string{"id"}, SequenceBy: []string{"seq"}}, rows)
	}
	if first := f.target().Files()[0]; first.StoredRows() != 70000 || first.Rows() != 69700 {
		t.Errorf("the first file has %d of %d rows, want it kept with 300 marks", first.Rows(), first.StoredRows())
	}
	out, err := exec.CommandContext(t.Context(), python, "-c", script, filepath.Join(f.dir, "silver", "t")).CombinedOutput()
	if err != nil || string(out) != "70000 200\n70000 300\n" {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestRewritingMuchForLittleSuggestsVectors(t *testing.T) {
	f, spec := newFixture(t), Spec{Keys: []string{"id"}, SequenceBy: []string{"seq"}}
	f.sync(spec, sqlb.F("SELECT range AS id, 'a' AS v, 0 AS seq FROM range(60000)"))
	for seq, c := range []struct {
		changed   int
		suggested bool
	}{{500, true}, {700, false}} {
		result := f.sync(spec, sqlb.F("SELECT range AS id, 'a' AS v, $1 AS seq FROM range($2)", sqlb.Int(seq+1), sqlb.Int(c.changed)))
		if got := strings.Contains(strings.Join(result.Warnings, ""), "deletion_vectors: true"); got != c.suggested {
			t.Errorf("for %d rows: %q", c.changed, result.Warnings)
		}
	}
}

func TestManyColumnsAreComparedAsOne(t *testing.T) {
	f := newFixture(t)
	var padding []sqlb.SQL
	for i := range mostWindows {
		padding = append(padding, sqlb.As(sqlb.Int(i), "c"+strconv.Itoa(i)))
	}
	f.sync(history(), sqlb.F(`SELECT 1 AS id, NULL AS never, $1, * FROM (VALUES
		(1, 'a', 0.0::DOUBLE, [1], MAP {'k': 1}), (2, 'a', -0.0::DOUBLE, [1], MAP {'k': 1}),
		(3, 'a', 'NaN', [1], MAP {'k': 1}), (4, 'a', 'NaN', [1], MAP {'k': 1}),
		(5, 'a', NULL, [NULL], NULL), (6, 'a', NULL, [], NULL), (7, 'a', NULL, NULL, NULL), (8, 'a', NULL, NULL, NULL),
		(9, '', NULL, NULL, NULL), (10, NULL, NULL, NULL, NULL), (11, NULL, NULL, NULL, MAP {'k': NULL})) t(seq, v, x, l, m)`,
		sqlb.List(padding...)))
	got := f.lines(sqlb.F("SELECT list(__START_AT ORDER BY __START_AT) FROM ($1)", must(f.target().Query(t.Context(), f.s))))
	if got[0] != "[1, 3, 5, 6, 7, 9, 10, 11]" {
		t.Errorf("versions start at %s", got[0])
	}
}

func TestTurningVectorsOffLeavesOnlySnappy(t *testing.T) {
	f, spec := newFixture(t), Spec{Keys: []string{"id"}, SequenceBy: []string{"seq"}}
	for id, want := range []string{"LZ4_RAW", "SNAPPY"} {
		if err := f.tx.UseVectors(t.Context(), f.s, id == 0); err != nil {
			t.Fatal(err)
		}
		f.sync(spec, sqlb.F("SELECT $1 AS id, 'a' AS v, 0 AS seq", sqlb.Int(id)))
		files := sqlb.Each(must(f.target().Paths(t.Context(), f.s, f.target().Files())), sqlb.String)
		got := f.lines(sqlb.F("SELECT DISTINCT compression FROM parquet_metadata($1)", sqlb.Array(files...)))
		if !slices.Equal(got, []string{want}) {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestALargeBatchIsWrittenWhole(t *testing.T) {
	f := newFixture(t)
	batch := f.batch(history(), sqlb.F("SELECT range // 2 AS id, range AS v, range AS seq FROM range(500000)"))
	batch.Count = 500_000
	f.apply(batch)
	files := f.target().Files()
	if open, closed := lake.RowsIn(tagged(files, openFile)), lake.RowsIn(tagged(files, closedFile)); open != 250_000 || closed != 250_000 {
		t.Errorf("%d open and %d closed versions", open, closed)
	}
}
