package duck

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"ingest/internal/engine"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

func open(t *testing.T) *Session {
	db := New(Config{})
	s := db.Session()
	t.Cleanup(func() { _ = errors.Join(s.Close(), db.Close()) })
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, s *Session, query sqlb.SQL, to engine.Output) []engine.File {
	to.Dir = filepath.Join(t.TempDir(), "x=1 [a]*")
	if err := os.Mkdir(to.Dir, 0o777); err != nil {
		t.Fatal(err)
	}
	to.Columns = must(s.Describe(t.Context(), query))
	return must(s.Write(t.Context(), query, to))
}

func show(rows []engine.Row) string {
	var out string
	for _, row := range rows {
		for _, value := range row {
			out += value.String + "|"
		}
		out += "\n"
	}
	return out
}

func TestScanBindsByNameAndNumbersRows(t *testing.T) {
	s := open(t)
	old := write(t, s, sqlb.F("SELECT range AS file_index, {x: 1} AS s FROM range(2)"), engine.Output{Ordered: true})
	recent := write(t, s, sqlb.F("SELECT 'b' AS c0, {y: 'k', x: 2} AS s, 7::BIGINT AS FILE_INDEX"), engine.Output{})
	columns := must(schema.Parse("struct(file_index bigint, s struct(x int, y varchar), c0 varchar, never null)")).Fields
	scan := must(s.Scan(t.Context(), engine.Scan{
		Files:   []engine.ScanFile{{Path: old[0].Path, First: 10}, {Path: recent[0].Path, First: 50}},
		Columns: columns, Ordinal: "n", FileIndex: "f",
	}))
	want := "0|{'x': 1, 'y': NULL}|||10|0|\n1|{'x': 1, 'y': NULL}|||11|0|\n7|{'x': 2, 'y': k}|b||50|1|\n"
	if got := show(must(s.Rows(t.Context(), scan))); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestUntypedColumnsStayUntyped(t *testing.T) {
	s := open(t)
	query := sqlb.F("SELECT NULL AS a, {k: 1, n: NULL} AS s, [] AS l, [{n: NULL}] AS ls")
	want := must(s.Describe(t.Context(), query))
	got := schema.StructOf(want...).String()
	if got != `STRUCT("a" "NULL", "s" STRUCT("k" INTEGER, "n" "NULL"), "l" "NULL"[], "ls" STRUCT("n" "NULL")[])` {
		t.Fatal(got)
	}
	files := write(t, s, query, engine.Output{})
	scan := must(s.Scan(t.Context(), engine.Scan{Files: []engine.ScanFile{{Path: files[0].Path}}, Columns: want}))
	for name, q := range map[string]sqlb.SQL{"scan": scan, "staged": must(s.Stage(t.Context(), scan)), "empty": sqlb.Empty(want)} {
		if got := must(s.Describe(t.Context(), q)); !got.Equal(want) {
			t.Errorf("%s: %s", name, schema.StructOf(got...))
		}
	}
}

func TestWriteKeepsWideSumsAndPartitionValues(t *testing.T) {
	s := open(t)
	files := write(t, s, sqlb.F(`SELECT p, TIMESTAMP '2026-01-02 03:04:05' AS ts, sum(9007199254740993) AS total
		FROM (VALUES ('a/b=c'), (NULL), ('NULL')) t(p) GROUP BY ALL`), engine.Output{PartitionBy: []string{"p", "ts"}})
	var got string
	for _, file := range files {
		got += fmt.Sprint(file.Partition, show(must(s.Rows(t.Context(),
			sqlb.F("SELECT total FROM read_parquet($1)", sqlb.LiteralPath(file.Path))))))
	}
	const rest = " {2026-01-02 03:04:05.000000 true}]9007199254740993|\n"
	if want := "[{ false}" + rest + "[{NULL true}" + rest + "[{a/b=c true}" + rest; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestErrorsAreClassified(t *testing.T) {
	s := open(t)
	_, err := s.Rows(t.Context(), sqlb.F("SELECT x::INT FROM (VALUES ('two')) t(x)"))
	if _, ok := errors.AsType[engine.ValueError](err); !ok {
		t.Errorf("a failed cast gave %#v", err)
	}
	_, err = s.Rows(t.Context(), sqlb.F("SELECT nothing"))
	if _, ok := errors.AsType[engine.ValueError](err); ok || err == nil {
		t.Errorf("an unknown column gave %#v", err)
	}
}

func TestALargeFileIsScannedOnce(t *testing.T) {
	s := open(t)
	files := write(t, s, sqlb.F("SELECT i, md5(i::VARCHAR) AS filler FROM range(200000) t(i)"), engine.Output{Ordered: true})
	rows := must(s.Scan(t.Context(), engine.Scan{
		Files: []engine.ScanFile{{Path: files[0].Path, First: 5}}, Columns: schema.Schema{{Name: "i", Type: schema.Of(schema.Int64)}},
		Ordinal: "n",
	}))
	got := must(engine.One(t.Context(), s, sqlb.F("SELECT count(*), count_if(n = i + 5) FROM ($1)", rows)))
	if !isLarge(files[0].Path) || got.Int(0) != 200000 || got.Int(1) != 200000 {
		t.Errorf("rows, and rows with the right ordinal: %v", got)
	}
}
