package spark

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/internal/fault"
	"ingest/internal/lake/delta"
	"ingest/internal/testkit"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// engines are a session on each engine. DuckDB is the reference.
type engines struct {
	*testing.T
	spark, duck engine.Session
	warnings    []string
}

func open(t *testing.T, cluster *Cluster) *engines {
	db := duck.New(duck.Config{})
	e := &engines{T: t, duck: db.Session()}
	e.spark = cluster.Session(Host{
		TempDir: func() (string, error) { return e.dir(), nil },
		Local:   func() engine.Session { return db.Session() },
		Warn:    func(message string) { e.warnings = append(e.warnings, message) },
	})
	t.Cleanup(func() { _ = errors.Join(e.spark.Close(), e.duck.Close(), db.Close()) })
	return e
}

func at(t *testing.T, address string) *Cluster {
	cluster := New(func() (string, error) { return address, nil })
	t.Cleanup(func() { _ = cluster.Close() })
	return cluster
}

// dir has a name that Hadoop could take for a pattern, a column or a hidden folder.
func (e *engines) dir() string {
	dir := filepath.Join(e.TempDir(), "_x=1 [a]*{b,c}%20#?é-")
	if err := os.Mkdir(dir, 0o777); err != nil {
		e.Fatal(err)
	}
	return dir
}

func (e *engines) write(s engine.Session, query sqlb.SQL, to engine.Output) []engine.File {
	to.Dir, to.Columns = e.dir(), must(s.Describe(e.Context(), query))
	return must(s.Write(e.Context(), query, to))
}

func (e *engines) show(s engine.Session, query sqlb.SQL) string {
	return fmt.Sprintf("%#v", must(s.Rows(e.Context(), query)))
}

func scanOf(files []engine.File, columns schema.Schema) engine.Scan {
	scan := engine.Scan{Columns: columns}
	for _, file := range files {
		scan.Files = append(scan.Files, engine.ScanFile{Path: file.Path})
	}
	return scan
}

// agree has each engine write a query's rows in order, and compares the files as DuckDB reads them.
func (e *engines) agree(query func(engine.Session) (sqlb.SQL, error)) {
	e.Helper()
	var got [2][]engine.Row
	var types [2]string
	for i, s := range []engine.Session{e.duck, e.spark} {
		rows := must(query(s))
		columns := must(s.Describe(e.Context(), rows))
		scan := scanOf(e.write(s, rows, engine.Output{Ordered: true}), columns)
		got[i], types[i] = must(e.duck.Rows(e.Context(), must(e.duck.Scan(e.Context(), scan)))), schema.StructOf(columns...).String()
	}
	if len(got[0]) == 0 || len(got[0]) != len(got[1]) || types[0] != types[1] {
		e.Fatalf("DuckDB has %d rows of %s\nSpark has %d rows of %s", len(got[0]), types[0], len(got[1]), types[1])
	}
	for i := range got[0] {
		if !slices.Equal(got[0][i], got[1][i]) {
			e.Fatalf("row %d\nDuckDB: %#v\nSpark:  %#v", i, got[0][i], got[1][i])
		}
	}
}

func columnsOf(text string) schema.Schema { return must(schema.Parse("struct(" + text + ")")).Fields }

func TestSession(t *testing.T) {
	address := testkit.SparkAddress(t)
	t.Run("LostConnection", func(t *testing.T) { testLostConnection(t, must(parseAddress(address)).Host) })
	cluster := at(t, address)
	for name, test := range map[string]func(*engines){
		"Scan": testScan, "Order": testOrder, "Types": testTypes, "Partitions": testPartitions, "Stage": testStage,
		"Errors": testErrors, "Cancel": testCancel, "JSON": testJSON, "CSV": testCSV, "Parquet": testParquet, "Try": testTry,
		"DocumentedSubset": testDocumentedSubset, "DocumentedMeanings": testDocumentedMeanings,
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if failure := recover(); failure != nil {
					t.Fatal(failure)
				}
			}()
			test(open(t, cluster))
		})
	}
}

func testScan(e *engines) {
	old := e.write(e.duck, sqlb.F("SELECT range AS _metadata, {x: 1} AS s, {gone: 1} AS u FROM range(2)"), engine.Output{Ordered: true})
	recent := e.write(e.duck, sqlb.F(`SELECT 'b' AS c0, {y: 'k', x: 2} AS s, 7::BIGINT AS _METADATA, 1 AS "a.b c"`), engine.Output{})
	scan := engine.Scan{
		Files:   []engine.ScanFile{{Path: old[0].Path, First: 10}, {Path: recent[0].Path, First: 1 << 40}},
		Columns: columnsOf(`_metadata bigint, s struct(x int, y varchar), c0 varchar, never null, "a.b c" int, u struct(gone int, n null)`),
		Ordinal: "n", FileIndex: "f",
	}
	e.agree(func(s engine.Session) (sqlb.SQL, error) { return s.Scan(e.Context(), scan) })
}

func testOrder(e *engines) {
	scan, random := engine.Scan{Columns: columnsOf("i bigint"), Ordinal: "n", FileIndex: "f"}, rand.New(rand.NewPCG(1, 1))
	for first := int64(0); len(scan.Files) < 12; {
		end := first + 1 + random.Int64N(5000)
		files := e.write(e.duck, sqlb.F("SELECT range AS i FROM range($1, $2)", sqlb.Int(first), sqlb.Int(end)), engine.Output{Ordered: true})
		scan.Files, first = append(scan.Files, engine.ScanFile{Path: files[0].Path, First: first}), end
	}
	defer func(usual limits) { plans = usual }(plans)
	for _, plans = range []limits{plans, {30_000, 100}, {1, 100}, {1, 2}} {
		e.agree(func(s engine.Session) (sqlb.SQL, error) {
			rows, err := s.Scan(e.Context(), scan)
			return sqlb.F("SELECT * FROM ($1) AS scanned WHERE i % 3 > 0", rows), err
		})
	}
	// Read as one branch, each row still knows its file and its place.
	scan.AnyOrder = true
	e.agree(func(s engine.Session) (sqlb.SQL, error) {
		rows, err := s.Scan(e.Context(), scan)
		return sqlb.F("SELECT * FROM ($1) AS scanned ORDER BY n", rows), err
	})
}

func testTypes(e *engines) {
	query := sqlb.F(`SELECT * FROM (VALUES
		(true, 1::TINYINT, 1e10::DOUBLE, 0.1::FLOAT, 12.5::DECIMAL(38,3), 'é"\' || chr(10),
			'\x00a\xFF'::BLOB, DATE '1500-03-01', TIMESTAMPTZ '1500-03-01 01:02:03.000004'),
		(NULL, NULL, 'nan', '-inf', 0, '', '', DATE '9999-12-31', TIMESTAMPTZ '2026-01-01'),
		(false, -1, 1.5e-7, 1e20, -0.001, NULL, NULL, NULL, NULL)) t(a, b, c, d, e, f, g, h, i)`)
	columns := must(e.duck.Describe(e.Context(), query))
	scan := scanOf(e.write(e.duck, query, engine.Output{Ordered: true}), columns)
	e.agree(func(s engine.Session) (sqlb.SQL, error) { return s.Scan(e.Context(), scan) })
	rows := must(e.spark.Scan(e.Context(), scan))
	if got, want := e.show(e.spark, rows), e.show(e.duck, query); got != want {
		e.Errorf("Spark:  %s\nDuckDB: %s", got, want)
	}
	stats := func(s engine.Session, query sqlb.SQL) string {
		return must(delta.Describe(e.write(s, query, engine.Output{Ordered: true})[0].Path, columns)).Stats
	}
	if got, want := stats(e.spark, rows), stats(e.duck, query); got != want {
		e.Errorf("statistics\nSpark:  %s\nDuckDB: %s", got, want)
	}
	if large := must(e.spark.Rows(e.Context(), sqlb.F("SELECT id, repeat('x', 200) FROM range(30000)"))); large[29999].Int(0) != 29999 {
		e.Errorf("a large result ends in %v", large[len(large)-1])
	}
}

func testPartitions(e *engines) {
	query := sqlb.F(`SELECT p, $1 AS ts, 1 AS n FROM (VALUES ('a/b=c'), (NULL), ('NULL'), (''), ('é')) t(p)`, sqlb.Time(time.Unix(1, 0)))
	var got [2][]string
	for i, s := range []engine.Session{e.duck, e.spark} {
		for _, file := range e.write(s, query, engine.Output{PartitionBy: []string{"p", "ts"}}) {
			got[i] = append(got[i], fmt.Sprint(file.Partition))
		}
		slices.Sort(got[i])
		if files := e.write(s, sqlb.F("$1 WHERE p = 'none'", query), engine.Output{}); len(files) > 0 {
			e.Errorf("no rows gave %v", files)
		}
	}
	for want, rows := range map[int64]sqlb.SQL{5: query, 0: sqlb.F("$1 WHERE p = 'none'", query)} {
		for _, partitionBy := range [][]string{nil, {"p", "ts"}} {
			to := engine.Output{Dir: e.dir(), Columns: must(e.spark.Describe(e.Context(), rows)), PartitionBy: partitionBy}
			must(e.spark.Write(e.Context(), rows, to))
			if count := must(e.spark.(*Session).countIn(e.Context(), to)); count != want {
				e.Errorf("partitioned by %v, Spark counts %d rows of %d", partitionBy, count, want)
			}
		}
	}
	if !slices.Equal(got[0], got[1]) {
		e.Errorf("DuckDB: %v\nSpark:  %v", got[0], got[1])
	}
}

func testStage(e *engines) {
	staged := must(e.spark.Stage(e.Context(), sqlb.F("SELECT uuid() AS u, current_timestamp() AS t, NULL AS n FROM range(5)")))
	if first, second := e.show(e.spark, staged), e.show(e.spark, staged); first != second {
		e.Errorf("%s, then %s", first, second)
	}
}

func testErrors(e *engines) {
	badCast := sqlb.F("SELECT CAST(concat('x', id) AS INT) AS n FROM range(1)")
	_, rowsErr := e.spark.Rows(e.Context(), badCast)
	_, stageErr := e.spark.Stage(e.Context(), badCast)
	for _, err := range []error{rowsErr, stageErr} {
		if _, ok := errors.AsType[engine.ValueError](err); !ok || !strings.Contains(err.Error(), "'x0'") || strings.Contains(err.Error(), "\n") {
			e.Errorf("a failed cast gave %#v", err)
		}
	}
	for name, query := range map[string]sqlb.SQL{
		"`nothing`": sqlb.F("SELECT nothing FROM range(1)"), "`unit`": sqlb.F("SELECT date_diff('day', now(), now())"),
	} {
		_, err := e.spark.Describe(e.Context(), query)
		if _, ok := errors.AsType[engine.ValueError](err); ok || !strings.Contains(fmt.Sprint(err), name) || strings.Contains(err.Error(), "\n") {
			e.Errorf("a mistake in %s gave %#v", name, err)
		}
	}
	// A value that holds the words of other errors is still only a bad value.
	const words = "[PATH_NOT_FOUND] stopped SparkContext ExecutorLostFailure: No space left on device"
	var logged strings.Builder
	verbose := engine.WithLog(e.Context(), slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug})))
	_, err := e.spark.Rows(verbose, sqlb.F("SELECT CAST(concat(id, $1) AS INT) AS n FROM range(1)", sqlb.String(words)))
	if _, ok := errors.AsType[engine.ValueError](err); !ok {
		e.Errorf("a misleading value gave %#v", err)
	}
	if log := logged.String(); strings.Count(log, "engine=spark seconds=") != 2 || strings.Count(log, "FROM range(1)") != 2 {
		e.Errorf("the log has:\n%s", log)
	}
	files := e.write(e.duck, sqlb.F("SELECT 1 AS a"), engine.Output{})
	rows := must(e.spark.Scan(e.Context(), scanOf(files, columnsOf("a int"))))
	_ = os.Remove(files[0].Path)
	if _, err := e.spark.Rows(e.Context(), rows); !errors.Is(err, ErrUnseen) {
		e.Errorf("a file that Spark cannot see gave %v", err)
	}
	// A restarted server is one that knows the session under another incarnation.
	server := e.spark.(*Session).server
	stale := &connectSession{address: server.address, conn: server.conn, id: server.id, incarnation: uuid.NewString()}
	if _, err := stale.Texts(e.Context(), sqlRelation(sqlb.F("SELECT 'a'"))); !fault.IsTransient(err) || !stale.Lost() {
		e.Errorf("a session that the server has lost gave %v", err)
	}
}

func testCancel(e *engines) {
	ctx, cancel := context.WithTimeout(e.Context(), 2*time.Second)
	defer cancel()
	endless := sqlb.F("SELECT id FROM range(0, 38400, 1, 64) WHERE java_method('java.lang.Thread', 'sleep', 100L) = 'never'")
	if _, err := e.spark.Rows(ctx, endless); !errors.Is(err, context.DeadlineExceeded) {
		e.Errorf("got %v", err)
	}
	// If the job ran on, it would hold every core for half an hour.
	ctx, cancel = context.WithTimeout(e.Context(), time.Minute)
	defer cancel()
	if count := must(engine.Count(ctx, e.spark, sqlb.F("SELECT * FROM range(10) WHERE id > 2"))); count != 7 {
		e.Errorf("counted %d", count)
	}
}

func testTry(e *engines) {
	e.agree(func(engine.Session) (sqlb.SQL, error) {
		var tried []sqlb.SQL
		for i, value := range []sqlb.SQL{
			sqlb.F("CAST(x AS INT)"), sqlb.F("CAST(x AS INT) BETWEEN 0 AND 5"), sqlb.F("nullif(CAST(x AS INT) + 2147483646, 0)"),
		} {
			tried = append(tried, sqlb.As(sqlb.Try(value), fmt.Sprint("value", i)), sqlb.As(sqlb.Fails(value), fmt.Sprint("fails", i)))
		}
		return sqlb.F("SELECT $1 FROM (VALUES ('1'), ('two'), (NULL), ('3')) t(x)", sqlb.List(tried...)), nil
	})
}

func testLostConnection(t *testing.T, host string) {
	relay, accepted := must(net.Listen("tcp", "127.0.0.1:0")), make(chan net.Conn, 100)
	defer relay.Close()
	go func() {
		for client, err := relay.Accept(); err == nil; client, err = relay.Accept() {
			server := must(net.Dial("tcp", host))
			accepted <- client
			go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
			go func() { _, _ = io.Copy(client, server) }()
		}
	}()
	cluster := at(t, "sc://"+relay.Addr().String())
	first := open(t, cluster).spark.(*Session)
	must(first.Describe(t.Context(), sqlb.F("SELECT 1")))
	time.AfterFunc(time.Second, func() { _ = (<-accepted).Close() })
	slow := sqlRelation(sqlb.F("SELECT java_method('java.lang.Thread', 'sleep', 5000L)"))
	if _, err := first.server.Texts(t.Context(), slow); !fault.IsTransient(err) {
		t.Errorf("a cut connection gave %v", err)
	}
	zone := must(engine.One(t.Context(), open(t, cluster).spark, sqlb.F("SELECT current_timezone()")))
	if zone[0].String != "UTC" || len(cluster.opened) != 2 {
		t.Errorf("session %d is in %v", len(cluster.opened), zone)
	}
}

func TestUnreachableCluster(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	host := listener.Addr().String()
	_ = listener.Close()
	for address, want := range map[string]string{
		"sc://" + host + "/;token=hunter2": "cannot reach Spark Connect at " + host,
		"spark://u:hunter2@" + host:        "sc://host:port",
		"":                                 "SPARK_REMOTE",
	} {
		_, err := open(t, at(t, address)).spark.Rows(t.Context(), sqlb.F("SELECT 1"))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || fault.IsTransient(err) {
			t.Errorf("%q gave %v", address, err)
		}
	}
}
