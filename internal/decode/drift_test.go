package decode

import (
	"fmt"
	"strings"
	"testing"

	"ingest/sources"
)

func TestDrift(t *testing.T) {
	for name, c := range map[string]struct{ mode, first, second, table string }{
		"new, missing and nested": {Evolve, `{"a":1,"o":{"x":1}}`, `{"b":2,"O":{"y":2}}`,
			`a bigint|o struct("x" bigint, "y" bigint)|b bigint` + "\n~|{'x': NULL, 'y': 2}|2"},
		"fraction widens":              {Evolve, `{"v":1}`, `{"v":1.5}`, "v double\n1.5"},
		"2.0 is whole":                 {Evolve, `{"v":1}`, `{"v":2.0}`, "v bigint\n2"},
		"large whole widens":           {Evolve, `{"v":1}`, `{"v":9223372036854775808}`, "v decimal(38,0)\n9223372036854775808"},
		"stored digits need a decimal": {Evolve, `{"v":9007199254740993}`, `{"v":1.5}`, "v decimal(38,1)\n1.5"},
		"new digits need a decimal":    {Evolve, `{"v":0.25}`, `{"v":9007199254740993}`, "v decimal(38,2)\n9007199254740993.00"},
		"no type holds both":           {Evolve, `{"v":1e300}`, `{"v":9007199254740993}`, "v double\n" + `~|{"v":9007199254740993}`},
		"items widen":                  {Evolve, `{"v":[1]}`, `{"v":[1.5,"x"]}`, "v double[]\n" + `[1.5, NULL]|{"v[1]":"x"}`},
		"first value types": {
			Evolve, `{"v":null,"l":[],"o":{}}`, `{"v":1,"l":[true],"o":{"a":1}}`,
			`v bigint|l boolean[]|o struct("a" bigint)` + "\n1|[true]|{'a': 1}",
		},
		"dates gain a time": {Evolve, `{"v":"2026-01-01"}`, `{"v":"2026-01-01T10:00:00Z"}`, "v timestamptz\n2026-01-01 10:00:00+00"},
		"mismatches": {Evolve, `{"n":1,"b":true,"d":"2026-01-01","o":{"a":1},"l":[1]}`, `{"n":"1","b":1,"d":"soon","o":[1],"l":{"a":1.0}}`,
			`n bigint|b boolean|d date|o struct("a" bigint)|l bigint[]` + "\n" + `~|~|~|~|~|{"n":"1","b":1,"d":"soon","o":[1],"l":{"a":1.0}}`},
		"text takes all": {Evolve, `{"v":"a"}`, `{"v":1.10}`, "v varchar\n1.10"},
		"rescue": {Rescue, `{"a":1,"o":{"x":1},"n":null}`, `{"a":1.5,"o":{"x":2,"y":3},"n":4,"new":[1],"none":null}`,
			`a bigint|o struct("x" bigint)|n bigint` + "\n" + `~|{'x': 2}|4|{"a":1.5,"o.y":3,"new":[1]}`},
		"fail rescues a mismatch": {Fail, `{"a":1,"b":2}`, `{"a":true}`, "a bigint|b bigint\n" + `~|~|{"a":true}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStream(t, "")
			s.config.Evolution = c.mode
			s.load(s.file("1.json", c.first))
			s.load(s.file("2.json", c.second)).want(t, c.table)
		})
	}
}

func TestFailNamesTheFileAndTheColumn(t *testing.T) {
	causes := map[string]string{`{"o":{"y":1}}`: "3.json has the new column o.y", `{"a":0.5}`: "3.json would widen column a"}
	for content, cause := range causes {
		s := newStream(t, "")
		s.config.Evolution = Fail
		s.load(s.file("1.json", `{"a":1,"o":{"x":1}}`))
		if err := s.load(s.file("2.json", `{"a":2}`), s.file("3.json", content)).err; err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("error %v, want %q", err, cause)
		}
	}
}

func TestHintOverStoredColumn(t *testing.T) {
	s := newStream(t, "")
	s.load(s.file("1.csv", "a,b\n1,1000\n"))
	s.config.Hints = map[string]string{"a": "decimal(3,2)", "later": "date"}
	s.load(s.file("2.csv", "a,b\n1.5,2\n")).want(t, "a decimal(3,2)|b bigint|later date\n1.50|2|~")
	s.config.Hints["b"] = "tinyint"
	if err := s.load(s.file("3.csv", "a,b\n1,2\n")).err; err == nil || !strings.Contains(err.Error(), "--reread") {
		t.Errorf("a hint that loses stored values gave %v", err)
	}
}

func TestFilesOfAStreamMayDiffer(t *testing.T) {
	s := newStream(t, "")
	s.load(s.file("1.csv", "n;d\n1,5;25.04.2026\n"), s.file("2.csv", "D,N\n4/25/2026,\"1,000.5\"\n"), s.file("3.json", `{"n":2}`)).
		want(t, "n double|d date\n1.5|2026-04-25\n1000.5|2026-04-25\n2.0|~")
	s.load(s.file("4.csv", "n,d\n007,03/04/26\n")).want(t, "n double|d date\n"+`~|~|{"n":"007","d":"03/04/26"}`)
}

func TestAValueWithTwoMeaningsHoldsItsFile(t *testing.T) {
	for _, c := range []struct{ first, doubtful, option, value, want string }{
		{"k\tv\nx\t1.234,5\n", "k\tv\nx\t1.234\n", "decimal", ",", "1234.0"},
		{"k\tv\nx\t0.5\n", "k\tv\nx\t1,234\n", "decimal", ".", "1234.0"},
		{"k;v\nx;5\n", "k;v\nx;1.234\n", "decimal", ",", "1234"},
		{"k;v\nx;0.5\n", "k;v\nx;0.5\nx;1.5\nx;2,5\nx;1.234\n", "decimal", ".", "0.5"},
		{"k,v\nx,25/04/2026\n", "k,v\nx,03/04/2026\n", "date_format", "%d/%m/%Y", "2026-04-03"},
	} {
		s := newStream(t, "")
		s.load(s.file("1.csv", c.first))
		got := s.load(s.file("2.csv", c.doubtful), s.file("3.csv", c.first))
		if err := got.results[0].Err; err == nil || !strings.Contains(err.Error(), "options."+c.option) || got.Rows != 1 {
			t.Errorf("%q: error %v, %d rows", c.doubtful, err, got.Rows)
		}
		s.config.Options = newStream(t, fmt.Sprintf("{%q:%q}", c.option, c.value)).config.Options
		if values := s.load(s.file("2.csv", c.doubtful)).column("v"); values[0] != c.want {
			t.Errorf("%q with its option gave %q", c.doubtful, values)
		}
	}
}

func TestTheTablesColumnsShowTheHeader(t *testing.T) {
	const columns = "id bigint|name varchar|v bigint"
	for _, above := range []string{"Exported,2026-01-01,admin\n", "Details,,Values\n"} {
		s := newStream(t, "")
		s.load(s.file("1.csv", "id,name,v\n1,a,2\n"))
		got := s.load(s.file("2.csv", above+"ID,name,v\n3,b,4\n"))
		got.want(t, columns+"\n3|b|4")
		if !strings.Contains(got.warnings, "skip_rows") {
			t.Errorf("warnings: %s", got.warnings)
		}
	}
	s := newStream(t, "")
	s.load(s.file("1.csv", "id,name\n1,a\n"))
	for _, content := range []string{"2,b\nid,name\n3,c\n", "2,b\n3,c\n", "x,b\ny,c\n"} {
		if got := s.load(s.file("other.csv", content)); got.results[0].Err == nil || got.Rows > 0 {
			t.Errorf("%q, whose first line is not the table's header, gave:\n%s", content, got.table)
		}
	}
}

func TestConstants(t *testing.T) {
	for _, rewrite := range []bool{false, true} {
		s := newStream(t, "")
		s.rewrite = rewrite
		under := func(name, content, day string) sources.File {
			f := s.file(name, content)
			f.Constants = []sources.Constant{
				{Name: "Region", Value: new("eu")}, {Name: "day", Value: &day}, {Name: "hour", Value: new("07")}, {Name: "none"},
			}
			return f
		}
		got := s.load(under("1.json", `{"region":"us"}`, "2026-01-01"), under("2.json", `{"id":1}`, "2026-01-02"),
			under("3.json", `{"id":2}`, "2026-01-03"))
		got.want(t,
			`region varchar|day date|hour varchar|none "null"|id bigint`+"\nus|2026-01-01|07|~|~\neu|2026-01-02|07|~|1\neu|2026-01-03|07|~|2")
		if files := strings.Join(got.column("_source_file"), " "); files != "1.json 2.json 3.json" || !rewrite && got.inPlace != 3 {
			t.Errorf("files %s, %d in place", files, got.inPlace)
		}
		got = s.load(under("4.csv", "id\n3\n", "never"))
		if got.column("_rescued_data")[0] != `{"day":"never"}` {
			t.Errorf("a folder that does not fit gave %s", got.table)
		}
	}
}

func TestPaddedFolderJoinsWholeNumbers(t *testing.T) {
	s := newStream(t, "")
	for month, want := range []string{"12", "1"} {
		f := s.file("a\\[\xff].csv", "id\n1\n")
		f.Constants = []sources.Constant{{Name: "month", Value: &[]string{"12", "01"}[month]}}
		s.load(f).want(t, "id bigint|month bigint\n1|"+want)
	}
}

func TestManyUnlikeFilesKeepTheirOrder(t *testing.T) {
	s := newStream(t, "")
	var files []sources.File
	for i := range 300 {
		files = append(files, s.file(fmt.Sprintf("%d.csv", i), fmt.Sprintf([]string{"id,v\n%d,a\n", "id,v\n%d,a\n", "v,id\r\na,%d\r\n"}[i%3], i)))
	}
	got := s.load(files...)
	for i, id := range got.column("id") {
		if name := got.rows[i][2].String; id != fmt.Sprint(i) || name != id+".csv" {
			t.Fatalf("row %d is %s from %s", i, id, name)
		}
	}
}

func TestAMisfitCountsWhereverItIs(t *testing.T) {
	defer func(size int64) { smallestPiece = size }(smallestPiece)
	smallestPiece = 100 << 10
	const rows = 40_000
	for _, at := range []int{0, 3, rows / 2, rows - 1} {
		var lines, cells strings.Builder
		cells.WriteString("id,n,v\n")
		for i := range rows {
			if i == at {
				fmt.Fprintf(&lines, "{\"id\":%d,\"n\":true,\"v\":\"é\"}\n{\"broken\":1\n", i)
				fmt.Fprintf(&cells, "%d,x,é\n1,2,3,4\n", i)
			} else {
				fmt.Fprintf(&lines, "{\"id\":%d,\"n\":%d,\"v\":\"a\"}\n", i, i)
				fmt.Fprintf(&cells, "%d,%d,a\n", i, i)
			}
		}
		s := newStream(t, "")
		s.load(s.file("0.json", `{"id":0,"n":0}`))
		for _, f := range []sources.File{s.file("a.json", lines.String()), s.file("a.csv", cells.String())} {
			got := s.load(f)
			want, _ := digestOf(t.Context(), f.Path)
			if row := got.rows[at]; got.Rows != rows || got.Rescued != 1 || len(got.malformed) != 1 || len(got.Schema) != 5 ||
				row[0].String != fmt.Sprint(at) || row[1].Valid || row[2].String != "é" || got.results[0].Digest != want {
				t.Errorf("%s, mismatch in row %d: %d rows, %d rescued, row %v, malformed %q", f.Name, at, got.Rows, got.Rescued, row, got.malformed)
			}
		}
	}
}

func TestDeepValuesBecomeText(t *testing.T) {
	s := newStream(t, "")
	got := s.load(s.file("a.json", `{"d":`+strings.Repeat("[", 60)+"1"+strings.Repeat("]", 60)+"}"))
	inner := strings.Repeat("[", 40) + "1" + strings.Repeat("]", 40)
	got.want(t, "d varchar"+strings.Repeat("[]", 20)+"\n"+strings.Repeat("[", 20)+"'"+inner+"'"+strings.Repeat("]", 20))
}

func TestLongRecords(t *testing.T) {
	s, long := newStream(t, ""), strings.Repeat("x", 20<<20)
	for _, f := range []sources.File{s.file("a.json", `{"v":"`+long+`"}`), s.file("a.csv", "v\n"+long+"\n")} {
		if got := s.load(f); got.column("v")[0] != long {
			t.Errorf("%s: the value changed", f.Name)
		}
	}
	err := s.load(s.file("b.json", `{"v":"`+strings.Repeat(long, 4)+`"}`)).results[0].Err
	if err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Errorf("past the limit: %v", err)
	}
	deep := `{"d":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + "}"
	if got := s.load(s.file("c.json", deep+"\n{}\n")); len(got.malformed) != 1 {
		t.Errorf("deep nesting gave %q", got.table)
	}
}
