package spark

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// part writes a file under a name that Spark would skip, and take for a compressed one.
func (e *engines) part(like engine.Part, columns schema.Schema, rows int, content string) engine.Part {
	like.Path, like.Rows = filepath.Join(e.dir(), "_part.gz"), int64(rows)
	if err := os.WriteFile(like.Path, []byte(content), 0o666); err != nil {
		e.Fatal(err)
	}
	return declare(like, columns)
}

func declare(part engine.Part, columns schema.Schema) engine.Part {
	part.Constants = map[string]string{"file": part.Path}
	for _, f := range columns {
		part.Columns = append(part.Columns, engine.PartColumn{InFile: f.Name, Name: f.Name, Type: f.Type})
	}
	return part
}

// agreeOnParts also checks whether Spark left the files to DuckDB.
func (e *engines) agreeOnParts(columns schema.Schema, converted bool, parts ...engine.Part) {
	e.Helper()
	e.warnings = nil
	columns = append(columnsOf("file varchar, absent int"), columns...)
	e.agree(func(s engine.Session) (sqlb.SQL, error) { return s.Read(e.Context(), parts, columns) })
	if converted != (len(e.warnings) > 0) {
		e.Errorf("warnings: %q", e.warnings)
	}
}

func testJSON(e *engines) {
	columns := columnsOf(`i bigint, f double, d decimal(38,2), "s.t" varchar, b blob, day date, ts timestamptz, n null,
		o struct(ts timestamptz, l bigint[], n null), m map(bigint, date), _corrupt_record varchar`)
	lines := []string{
		`{"i":-9223372036854775808,"f":0.1,"d":"123456789012345678901234567890.12",` +
			`"s.t":"\u0000\ud83d\ude00\r\n\\","b":"AP8=","day":"0001-01-01"}`,
		`{}`,
		`{"f":"NaN","d":1.5,"s.t":"","ts":"2026-01-02T03:04:05.123456+02:00","o":{"ts":"2026-01-02","l":[1,null]},"_corrupt_record":"x"}`,
		`{"f":"-Infinity","ts":"2026-01-02 03:04:05","o":{},"m":{"7":"2026-02-28"},"I":5,"other":[1]}` + "\r",
		`{"f":1e300,"ts":"1582-10-10T00:00:00Z","o":null,"n":null,"m":{}}`,
		`{"f":12,"ts":"2026-01-02 03:04:05+00"}`,
	}
	e.agreeOnParts(columns, false, e.part(engine.Part{}, columns, 2, strings.Join(lines[:2], "\n")),
		e.part(engine.Part{}, columns, 6, strings.Join(lines, "\n")+"\n"), e.part(engine.Part{}, columns[:1], 1, `{"i":1}`))
}

func testCSV(e *engines) {
	columns := columnsOf("a varchar, b varchar, n int")
	random := rand.New(rand.NewPCG(2, 2))
	rows := func(like engine.Part, pieces ...string) engine.Part {
		end := map[bool]string{false: "\n", true: "\r\n"}[like.CRLF]
		like.Format, like.Header = engine.CSV, true
		content := strings.Join(columns.Names(), string(like.Delimiter)) + end
		for n := range 300 {
			for range 2 {
				var value string
				for range random.IntN(4) {
					value += pieces[random.IntN(len(pieces))]
				}
				if strings.ContainsAny(value, "\"\r\n"+string(like.Delimiter)) || random.IntN(3) == 0 {
					value = `"` + strings.ReplaceAll(value, `"`, `""`) + `"`
				}
				content += value + string(like.Delimiter)
			}
			content += fmt.Sprint(n, end)
		}
		return e.part(like, columns, 300, content)
	}
	plain := []string{"a", " ", `"`, `\`, ",", "#", "\t", "é", "NULL", "'"}
	e.agreeOnParts(columns, false, rows(engine.Part{Delimiter: ','}, plain...), rows(engine.Part{Delimiter: '\t', CRLF: true}, plain...),
		rows(engine.Part{Delimiter: ';'}, append(plain, "\n")...))
	e.agreeOnParts(columns, true, rows(engine.Part{Delimiter: ',', CRLF: true}, append(plain, "\r\n")...))

	typed := columnsOf("ok boolean, b blob, f double, d decimal(20,2), ts timestamptz")
	e.agreeOnParts(typed, false, e.part(engine.Part{Format: engine.CSV, Delimiter: ','}, typed, 3,
		"t,\\x00ff,1e+20,-0.50,2024-01-02 03:04:05.5+00\n,,,,\nfalse,\\x,-Infinity,7,2024-01-02\n"))
}

func testParquet(e *engines) {
	for converted, query := range map[bool]sqlb.SQL{
		false: sqlb.F("SELECT 1 AS i, TIMESTAMP '2026-01-02 03:04:05' AS ts, [{x: 1.5}] AS l, 4000000000::UINTEGER AS u"),
		true:  sqlb.F("SELECT '550e8400-e29b-41d4-a716-446655440000'::UUID AS id, TIME '01:02:03' AS t"),
	} {
		part := engine.Part{Format: engine.Parquet, Path: filepath.Join(e.TempDir(), "source"), Rows: 1}
		must(e.duck.(*duck.Session).Exec(e.Context(), sqlb.F("COPY ($1) TO $2 (FORMAT parquet)", query, sqlb.String(part.Path))))
		columns := must(e.duck.Describe(e.Context(), query))
		e.agreeOnParts(columns, converted, declare(part, columns))
	}
}
