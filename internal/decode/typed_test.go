package decode

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"

	"ingest/internal/engine"
	"ingest/internal/engine/sqlb"
	"ingest/internal/testkit"
	"ingest/sources"
)

func (s *stream) parquet(name, query string) sources.File {
	path, session := filepath.Join(s.dir, name), db.Session()
	defer session.Close()
	if _, err := session.Exec(s.t.Context(), sqlb.F("COPY ($1) TO $2 (FORMAT parquet)", sqlb.Checked(query), sqlb.String(path))); err != nil {
		s.t.Fatal(err)
	}
	return sources.File{Path: path, Name: name}
}

func TestParquetTypes(t *testing.T) {
	const query = `SELECT 18446744073709551615::UBIGINT u, 200::UTINYINT "tiny one", 1.1::FLOAT f, 'nan'::DOUBLE n,
		12345678901234567890.123456789::DECIMAL(38,9) d, '\x00a\x5C'::BLOB b, TIME '10:00' t, TIMESTAMP_NS '2026-01-01 10:00:00.000001' AS ts,
		[{'a': 1, 'b': ['\xFF'::BLOB, NULL]}] l, MAP {1: DATE '2026-01-01'} m, '00000000-0000-0000-0000-000000000001'::UUID id, 7 file_index`
	const table = `u decimal(20,0)|tiny_one smallint|f float|n double|d decimal(38,9)|b blob|t varchar|ts timestamptz|` +
		`l struct("a" integer, "b" blob[])[]|m map(integer, date)|id varchar|file_index integer`
	const row = "\n" + `18446744073709551615|200|1.1|nan|12345678901234567890.123456789|\x00a\x5C|10:00:00|2026-01-01 10:00:00.000001+00|` +
		`[{'a': 1, 'b': [\xFF, NULL]}]|{1=2026-01-01}|00000000-0000-0000-0000-000000000001|7`
	for _, rewrite := range []bool{false, true} {
		s := newStream(t, "")
		s.rewrite = rewrite
		got := s.load(s.parquet("a[1].parquet", query), s.parquet("b.parquet", query))
		got.want(t, table+row+row)
		if !rewrite && got.inPlace != 2 || got.column("_source_file")[1] != "b.parquet" {
			t.Errorf("%d in place, from %v", got.inPlace, got.column("_source_file"))
		}
	}
}

func TestParquetDrift(t *testing.T) {
	s := newStream(t, `{"timezone":"Asia/Tokyo"}`)
	s.load(s.parquet("1.parquet", `SELECT 1 a, 1::BIGINT b, 1 c, {'x': 1} o`))
	got := s.load(s.parquet("2.parquet", `SELECT 5000000000 a, 0.5::DOUBLE b, {'y': 'z'} o`))
	got.want(t, `a bigint|b double|c integer|o struct("x" integer, "y" varchar)`+"\n5000000000|0.5|~|{'x': NULL, 'y': z}")
	if got.inPlace != 1 {
		t.Error("widening left the fast path")
	}
	s.load(s.parquet("3.parquet", `SELECT 'x' c, {'x': true, 'p q': 1} o, TIMESTAMP '2026-01-01 09:00' AS at, `+
		`TIMESTAMP_NS '2026-01-01 09:00:00.000000001' ns`)).
		want(t, `a bigint|b double|c integer|o struct("x" integer, "y" varchar, "p_q" integer)|at timestamptz|ns timestamptz`+
			"\n~|~|~|{'x': NULL, 'y': NULL, 'p_q': 1}|2026-01-01 00:00:00+00|2026-01-01 00:00:00+00|"+
			`{"c":"x","o.x":true,"ns":"2026-01-01 09:00:00.000000001"}`)
}

func TestNestedWholeNumbersOfParquetWiden(t *testing.T) {
	const shape = `SELECT {'a': %[1]s} o, [[{'p': %[1]s}], NULL] l, MAP {'k': %[1]s} m, [%[2]s] ids`
	const table = `o struct("a" double)|l struct("p" double)[][]|m map(varchar, double)|ids bigint[]` + "\n"
	s := newStream(t, "")
	s.load(s.parquet("1.parquet", fmt.Sprintf(shape, "1::BIGINT", "1, 9007199254740993")))
	s.load(s.parquet("2.parquet", fmt.Sprintf(shape, "1.5::DOUBLE", "1.5::DOUBLE"))).
		want(t, table+`{'a': 1.5}|[[{'p': 1.5}], NULL]|{k=1.5}|[NULL]|{"ids[0]":1.5}`)
}

func TestParquetColumnWithNoNumberTakesText(t *testing.T) {
	s := newStream(t, "")
	s.load(s.parquet("1.parquet", `SELECT NULL::DOUBLE note, {'x': NULL::INT} o, 0 zero`))
	s.load(s.parquet("2.parquet", `SELECT '007' note, {'x': 'a'} o, 'b' zero`)).
		want(t, `note varchar|o struct("x" varchar)|zero integer`+"\n"+`007|{'x': a}|~|{"zero":"b"}`)
}

func TestRewrittenParquetKeepsRatesAndKeys(t *testing.T) {
	s := newStream(t, "")
	s.rewrite = true
	s.load(s.parquet("1.parquet", `SELECT 0.25::DECIMAL(2,2) rate, [-0.5::DECIMAL(2,2)] rates, MAP {'\xFFa'::BLOB: 1} m`)).
		want(t, "rate decimal(2,2)|rates decimal(2,2)[]|m map(blob, integer)\n"+`.25|[-.50]|{\xFFa=1}`)
}

func TestGeoParquetShapesAreBytes(t *testing.T) {
	s := newStream(t, "")
	writeWithArrow(t, s.dir, `
import json, pyarrow as pa, pyarrow.parquet as pq
geo = {"version": "1.0.0", "primary_column": "at", "columns": {"at": {"encoding": "WKB", "geometry_types": []}}}
pq.write_table(pa.table({"at": [bytes([1, 7, 0, 0, 0, 0, 0, 0, 0])]}).replace_schema_metadata({"geo": json.dumps(geo)}), "a.parquet")`)
	s.load(sources.File{Path: filepath.Join(s.dir, "a.parquet"), Name: "a.parquet"}).want(t,
		"at blob\n"+`\x01\x07\x00\x00\x00\x00\x00\x00\x00`)
}

func TestParquetPagesMustMatchTheirChecksums(t *testing.T) {
	s := newStream(t, "")
	writeWithArrow(t, s.dir, `
import pyarrow as pa, pyarrow.parquet as pq
rows = pa.table({"id": range(4000), "v": ["v%d" % i for i in range(4000)]})
for name, version, dictionary in ("a", "1.0", True), ("b", "2.0", False):
    pq.write_table(rows, name + ".parquet", write_page_checksum=True, compression="none", data_page_version=version,
        use_dictionary=dictionary, row_group_size=3000, data_page_size=100, write_batch_size=100)
    open("bad-" + name + ".parquet", "wb").write(open(name + ".parquet", "rb").read().replace(b"v3456", b"v9999"))`)
	var files []sources.File
	for _, name := range []string{"bad-a.parquet", "bad-b.parquet", "a.parquet", "b.parquet"} {
		files = append(files, sources.File{Path: filepath.Join(s.dir, name), Name: name})
	}
	got := s.load(files...)
	for _, result := range got.results[:2] {
		if result.Err == nil || !strings.Contains(result.Err.Error(), "column v does not match its checksum") {
			t.Errorf("a damaged file gave %v", result.Err)
		}
	}
	if got.Rows != 8000 {
		t.Errorf("%d rows of the sound files", got.Rows)
	}
}

func writeWithArrow(t *testing.T, dir, script string) {
	t.Helper()
	python := exec.Command(testkit.Python(t), "-c", script)
	python.Dir = dir
	if out, err := python.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestInt96NanosecondsAreRescued(t *testing.T) {
	s := newStream(t, `{"timezone":"Asia/Tokyo"}`)
	writeWithArrow(t, s.dir, `
import pyarrow as pa, pyarrow.parquet as pq
ns, at = pa.timestamp("ns"), 1767311999999999000
for name, top, deep in ("top", 999, 0), ("deep", 0, 1):
    t = pa.array([at + top, -1000, None], ns)
    o = pa.array([{"l": [at + deep]}, None, None], pa.struct([("l", pa.list_(ns))]))
    pq.write_table(pa.table({"t": t, "o": o}), name + ".parquet", use_deprecated_int96_timestamps=True, use_dictionary=bool(top))`)
	const (
		first = `t timestamptz|o struct("l" timestamptz[])` + "\n2026-01-01 23:59:59.999999+00|{'l': ['2026-01-01 23:59:59.999999+00']}|"
		rest  = "\n1969-12-31 23:59:59.999999+00|~\n~|~"
	)
	for name, rescued := range map[string]string{
		"top.parquet": `{"t":"2026-01-01 23:59:59.999999999Z"}`, "deep.parquet": `{"o.l[0]":"2026-01-01 23:59:59.999999001Z"}`,
	} {
		s.load(sources.File{Path: filepath.Join(s.dir, name), Name: name}).want(t, first+rescued+rest)
	}
}

func TestEachNestedTimestampKeepsItsOwnZone(t *testing.T) {
	s := newStream(t, `{"timezone":"Asia/Tokyo"}`)
	writeWithArrow(t, s.dir, `
import pyarrow as pa, pyarrow.parquet as pq
both = pa.struct([("l", pa.list_(pa.timestamp("ns"))), ("utc", pa.timestamp("ns", "UTC"))])
pq.write_table(pa.table({"o": pa.array([{"l": [0], "utc": 0}], both)}), "a.parquet")`)
	s.load(sources.File{Path: filepath.Join(s.dir, "a.parquet"), Name: "a.parquet"}).
		want(t, `o struct("l" timestamptz[], "utc" timestamptz)`+"\n{'l': ['1969-12-31 15:00:00+00'], 'utc': '1970-01-01 00:00:00+00'}")
}

func TestSlicesOfParquetHaveEachRowOnceInOrder(t *testing.T) {
	s, session := newStream(t, ""), db.Session()
	defer session.Close()
	got := s.load(s.parquet("a.parquet", "SELECT range AS n FROM range(7)"))
	whole := got.Parts[0]
	whole.Groups, whole.Bytes = []int64{2, 1, 1, 2, 1}, 7*engine.SliceBytes
	slices := whole.Slices(2)
	if table := formatTable(got.Schema, s.read(session, slices, got.Schema, 7)); len(slices) != 3 || table != "n bigint\n0\n1\n2\n3\n4\n5\n6" {
		t.Errorf("%d slices give\n%s", len(slices), table)
	}
}

func TestAmountsWithASignStayTextWithAWarning(t *testing.T) {
	s := newStream(t, "")
	const content = "price,share,fee,note\n$12.5,12%,\"1,50 €\",$HOME\n-$3,7.5 %,2 €,100% sure\n"
	got := s.load(s.file("1.csv", content))
	got.want(t, "price varchar|share varchar|fee varchar|note varchar\n$12.5|12%|1,50 €|$HOME\n-$3|7.5 %|2 €|100% sure")
	if strings.Count(got.warnings, "stays text") != 3 || strings.Contains(got.warnings, "note") {
		t.Errorf("warnings: %s", got.warnings)
	}
	got = s.load(s.file("2.csv", content))
	if got.warnings != "" {
		t.Errorf("columns that are text already gave: %s", got.warnings)
	}
}

func TestParquetFromArrow(t *testing.T) {
	s := newStream(t, `{"timezone":"Asia/Tokyo"}`)
	writeWithArrow(t, s.dir, `
import pyarrow as pa, pyarrow.parquet as pq
at = 1767225600000001000
pq.write_table(pa.table({"t": pa.array([at], pa.timestamp("ns", "UTC")), "n": pa.array([None]), "a": [1], "A": [2]}), "micros.parquet")
pq.write_table(pa.table({"t": pa.array([at + 1], pa.timestamp("ns", "UTC"))}), "nanos.parquet")
pq.write_table(pa.table({"t": pa.array([at], pa.timestamp("ns"))}), "int96.parquet", use_deprecated_int96_timestamps=True)`)
	var files []sources.File
	for _, name := range []string{"micros.parquet", "nanos.parquet", "int96.parquet"} {
		files = append(files, sources.File{Path: filepath.Join(s.dir, name), Name: name})
	}
	const at = "\n2026-01-01 00:00:00.000001+00|~|"
	got := s.load(files...)
	got.want(t, `t timestamptz|n "null"|a bigint|A_2 bigint`+at+"1|2"+at+`~|~|{"t":"2026-01-01 00:00:00.000001001Z"}`+at+"~|~")
	if got.inPlace != 2 {
		t.Errorf("%d files were read in place", got.inPlace)
	}
}

func TestParquetWithACorruptPage(t *testing.T) {
	s := newStream(t, "")
	bad := s.parquet("bad.parquet", "SELECT i id, md5(i::VARCHAR) v FROM range(5000) t(i)")
	content, _ := os.ReadFile(bad.Path)
	copy(content[4:], bytes.Repeat([]byte{0xff}, 200))
	got := s.load(s.file("bad.parquet", string(content)), s.parquet("good.parquet", "SELECT 1 id"))
	if err := got.results[0].Err; err == nil || !strings.Contains(err.Error(), "corrupt") || got.table != "id integer\n1" {
		t.Errorf("error %v, table %q", err, got.table)
	}
}

func TestParquetOfADeclaredTable(t *testing.T) {
	s := newStream(t, "")
	f := s.parquet("1.parquet", "SELECT 1 dropped, 2 id")
	f.Format, f.Columns = "parquet", []sources.Column{{Name: "day", Type: "date"}, {Name: "id", Type: "int"}, {Name: "added", Type: "bigint"}}
	f.Constants = []sources.Constant{{Name: "day", Value: new("2026-01-01"), Type: "date"}}
	s.load(f).want(t, "day date|id integer|added bigint\n2026-01-01|2|~")
}

func declare(f sources.File, format string, namesAndTypes ...string) sources.File {
	f.Format = format
	for i := 0; i < len(namesAndTypes); i += 2 {
		f.Columns = append(f.Columns, sources.Column{Name: namesAndTypes[i], Type: namesAndTypes[i+1]})
	}
	return f
}

func TestDeclaredColumns(t *testing.T) {
	columns := []string{
		"a b", "int", "z", "varchar", "ok", "boolean", "d", "decimal(5,2)", "f", "double", "at", "timestamp", "raw", "blob",
		"_change_unchanged", "varchar[]",
	}
	const names = "a_b integer|z varchar|ok boolean|d decimal(5,2)|f double|at timestamptz|raw blob|_change_unchanged varchar[]\n"
	for _, rewrite := range []bool{false, true} {
		s := newStream(t, `{"null_values":["007"]}`)
		s.rewrite = rewrite
		got := s.load(declare(s.file("1", "2147483647,007,t,1.50,1e+20,2026-01-02 03:04:05.5+00,\\x00ff,\n"+
			",,,,,,,\n1,\"\",f,-1,-Infinity,2026-01-02 03:04:05,\\x,\n"), "csv", columns...))
		got.want(t, names+`2147483647|007|true|1.50|1e+20|2026-01-02 03:04:05.5+00|\x00\xFF|~`+
			"\n~|~|~|~|~|~|~|~\n1||false|-1.00|-inf|2026-01-02 03:04:05+00||~")
		if !rewrite && got.inPlace != 1 || !got.Schema[len(got.Schema)-1].Meta {
			t.Errorf("%d in place, schema %v", got.inPlace, got.Schema)
		}
		s.load(declare(s.file("2", `,,,NaN,,infinity,zz,"[""a b""]"`+"\n"), "csv", columns...)).
			want(t, names+`~|~|~|~|~|~|~|[a_b]|{"d":"NaN","at":"infinity","raw":"zz"}`)
		s.load(declare(s.file("3", `{"a b":1,"d":"1.5","raw":"\\x41"}`+"\n"), "json", columns...)).want(t, names+"1|~|~|1.50|~|~|A|~")
	}
}

func TestDeclaredTypesChange(t *testing.T) {
	s := newStream(t, "")
	s.load(declare(s.file("1", "1.5\n\n"), "csv", "v", "decimal(38,1)")).want(t, "v decimal(38,1)\n1.5\n~")
	s.load(declare(s.file("2", "1.25\n"), "csv", "v", "decimal(38,2)")).want(t, "v decimal(38,2)\n1.25")
	s.load(declare(s.file("3", "2.5\nNaN\n"), "csv", "v", "varchar")).want(t, "v decimal(38,2)\n2.50\n"+`~|{"v":"NaN"}`)
}

func TestArchives(t *testing.T) {
	var gz, archive bytes.Buffer
	packer := gzip.NewWriter(&gz)
	fmt.Fprint(packer, "id\n1\n")
	packer.Close()
	zipper := zip.NewWriter(&archive)
	for name, content := range map[string]string{"a.csv": "id\n2\n", "b.json": `{"id":3}`, "README.txt": "hello"} {
		member, _ := zipper.Create(name)
		fmt.Fprint(member, content)
	}
	zipper.Close()
	s := newStream(t, "")
	got := s.load(s.file("a.csv.gz", gz.String()), s.file("b.zip", archive.String()), s.file("empty.csv", ""))
	got.want(t, "id bigint\n1\n2\n3")
	if !strings.Contains(got.warnings, "README.txt") || got.Files[1].Rows != 2 || len(got.Files) != 3 {
		t.Errorf("warnings %q, files %v", got.warnings, got.Files)
	}
}

func TestWorksheetSharesTheHeaderLogic(t *testing.T) {
	book := excelize.NewFile()
	for cell, row := range map[string][]any{
		"B2": {"Sales report"}, "B4": {"id", "zip", "price"}, "B5": {1, "007", 1.5}, "B7": {2, "x", "n/a", "note"},
	} {
		if err := book.SetSheetRow("Sheet1", cell, &row); err != nil {
			t.Fatal(err)
		}
	}
	content, _ := book.WriteToBuffer()
	s := newStream(t, "")
	s.load(s.file("a.xlsx", content.String())).want(t, "id bigint|zip varchar|price double|column_5 varchar\n1|007|1.5|~\n2|x|~|note")
}

func TestXMLElementsThatRepeatInSomeFiles(t *testing.T) {
	const one, two = "<r><row><id>1</id><tag>a</tag></row><row><id>2</id></row></r>", "<r><row><id>3</id><tag>b</tag><tag>c</tag></row></r>"
	s := newStream(t, `{"row_tag":"row"}`)
	s.load(s.file("1.xml", one), s.file("2.xml", two)).want(t, "id bigint|tag varchar[]\n1|[a]\n2|~\n3|[b, c]")
	s.load(s.file("3.xml", one)).want(t, "id bigint|tag varchar[]\n1|[a]\n2|~")
}
