package decode

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hamba/avro/v2/ocf"
	"github.com/xuri/excelize/v2"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
	"ingest/sources"
)

// sample is a value as a file writes it. Bare ones have no quotes in JSON; an empty one is NULL.
type sample struct {
	text string
	bare bool
}

func pick[T any](r *rand.Rand, among ...T) T { return among[r.IntN(len(among))] }

func digits(r *rand.Rand, most int) string {
	text := strconv.Itoa(1 + r.IntN(9))
	for range r.IntN(most) {
		text += strconv.Itoa(r.IntN(10))
	}
	return text
}

func someTime(r *rand.Rand) time.Time {
	zone := time.FixedZone("", (r.IntN(50)-22)*1800)
	return time.UnixMicro(r.Int64N(8e15) - 4e15).Truncate(pick(r, time.Microsecond, time.Millisecond, time.Second)).In(zone)
}

var samplers = []func(r *rand.Rand) sample{
	func(r *rand.Rand) sample { return sample{strconv.Itoa(r.IntN(400) - 200), true} },
	func(r *rand.Rand) sample { return sample{pick(r, "", "-") + digits(r, pick(r, 16, 19, 20, 41)), true} },
	func(r *rand.Rand) sample {
		return sample{pick(r, "9223372036854775807", "-9223372036854775808", "9223372036854775808", "9007199254740993", "0", "1.0", "1e2",
			"0.10"), true}
	},
	func(r *rand.Rand) sample {
		return sample{pick(r, "0", "-0", digits(r, 6)) + "." + pick(r, "", "00") + digits(r, pick(r, 2, 5, 25)), true}
	},
	func(r *rand.Rand) sample {
		return sample{strconv.FormatFloat(r.NormFloat64()*math.Pow10(r.IntN(pick(r, 3, 60))-5), 'g', -1, 64), true}
	},
	func(r *rand.Rand) sample { return sample{pick(r, "true", "false"), true} },
	func(r *rand.Rand) sample { return sample{text: someTime(r).Format(time.DateOnly)} },
	func(r *rand.Rand) sample {
		return sample{text: someTime(r).Format(pick(r, time.RFC3339Nano, "2006-01-02 15:04:05.000000Z07:00", time.DateTime))}
	},
	func(r *rand.Rand) sample {
		return sample{text: pick(r, "007", "NO", "0x1F", "a,b", `say "hi"`, "two\nlines", "é漢😀", `back\slash`, "#x", "a;b|c", "'", "1-2", "{}",
			"tab\there", "in  side")}
	},
}

// generate makes rows whose columns each keep to a kind, but for a few strays.
func generate(r *rand.Rand, kinds []int, stray float64) (rows [][]sample) {
	for id := range 1 + r.IntN(12) {
		row := []sample{{strconv.Itoa(id), true}}
		for _, kind := range kinds {
			if r.Float64() < stray {
				kind = r.IntN(len(samplers))
			}
			row = append(row, sample{})
			if r.IntN(8) > 0 {
				row[len(row)-1] = samplers[kind](r)
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func columnName(i int) string { return "c" + strconv.Itoa(i) }

func jsonObjects(rows [][]sample) (objects []string) {
	for _, row := range rows {
		var members []string
		for i, v := range row {
			quoted, _ := json.Marshal(v.text)
			switch {
			case v.bare:
				quoted = []byte(v.text)
			case v.text == "":
				quoted = []byte("null")
			}
			members = append(members, fmt.Sprintf("%q:%s", columnName(i), quoted))
		}
		objects = append(objects, "{"+strings.Join(members, ",")+"}")
	}
	return objects
}

func textRows(rows [][]sample) [][]string {
	out := make([][]string, len(rows)+1)
	for i := range rows[0] {
		out[0] = append(out[0], columnName(i))
		for at, row := range rows {
			out[at+1] = append(out[at+1], row[i].text)
		}
	}
	return out
}

// writersOf write a table in each format, with code that is not the decoder's.
var writersOf = map[string]func(s *stream, r *rand.Rand, rows [][]sample) sources.File{
	"lines": func(s *stream, _ *rand.Rand, rows [][]sample) sources.File {
		return s.file("a.json", strings.Join(jsonObjects(rows), "\n"))
	},
	"array": func(s *stream, _ *rand.Rand, rows [][]sample) sources.File {
		var pretty bytes.Buffer
		must(s.t, json.Indent(&pretty, []byte("["+strings.Join(jsonObjects(rows), ",")+"]"), "", "  "))
		return s.file("a.json", pretty.String())
	},
	"csv": func(s *stream, r *rand.Rand, rows [][]sample) sources.File {
		var out strings.Builder
		w := csv.NewWriter(&out)
		w.Comma = pick(r, ',', ';', '\t', '|')
		must(s.t, w.WriteAll(textRows(rows)))
		return s.file("a.csv", out.String())
	},
	"xml": func(s *stream, _ *rand.Rand, rows [][]sample) sources.File {
		var out bytes.Buffer
		for _, row := range rows {
			out.WriteString("<row>")
			for i, v := range row {
				if v.text != "" {
					fmt.Fprintf(&out, "<c%d>", i)
					must(s.t, xml.EscapeText(&out, []byte(v.text)))
					fmt.Fprintf(&out, "</c%d>", i)
				}
			}
			out.WriteString("</row>")
		}
		return s.file("a.xml", "<rows>"+out.String()+"</rows>")
	},
	"xlsx": func(s *stream, _ *rand.Rand, rows [][]sample) sources.File {
		book := excelize.NewFile()
		for at, row := range textRows(rows) {
			for i, cell := range row {
				if name, _ := excelize.CoordinatesToCellName(i+1, at+1); cell != "" {
					must(s.t, book.SetCellStr("Sheet1", name, cell))
				}
			}
		}
		content, _ := book.WriteToBuffer()
		return s.file("a.xlsx", content.String())
	},
	"avro": func(s *stream, _ *rand.Rand, rows [][]sample) sources.File {
		var fields []string
		types := nativeTypes(rows)
		for i, t := range types {
			fields = append(fields, fmt.Sprintf(`{"name":"c%d","type":["null","%s"]}`, i, t))
		}
		var out bytes.Buffer
		w, _ := ocf.NewEncoder(`{"type":"record","name":"r","fields":[`+strings.Join(fields, ",")+"]}", &out)
		for _, row := range rows {
			datum := map[string]any{}
			for i, v := range row {
				datum[columnName(i)] = nil
				if v.text != "" {
					datum[columnName(i)] = native(v, types[i])
				}
			}
			if err := w.Encode(datum); err != nil {
				s.t.Fatal(err)
			}
		}
		w.Close()
		return s.file("a.avro", out.String())
	},
	"parquet": func(s *stream, _ *rand.Rand, rows [][]sample) sources.File {
		var selects []string
		types := nativeTypes(rows)
		for _, row := range rows {
			var columns []string
			for i, v := range row {
				columns = append(columns, fmt.Sprintf("nullif(%s, '')::%s c%d", sqlb.String(v.text).In(sqlb.DuckDB), types[i], i))
			}
			selects = append(selects, "SELECT "+strings.Join(columns, ", "))
		}
		return s.parquet("a.parquet", strings.Join(selects, " UNION ALL "))
	},
}

func native(v sample, t string) any {
	switch t {
	case "long":
		if n, err := strconv.ParseInt(v.text, 10, 64); err == nil {
			return n
		}
	case "double":
		if f, err := strconv.ParseFloat(v.text, 64); err == nil && v.bare && strconv.FormatFloat(f, 'g', -1, 64) == v.text {
			return f
		}
	case "boolean":
		if b, err := strconv.ParseBool(v.text); err == nil && len(v.text) > 1 {
			return b
		}
	default:
		return v.text
	}
	return nil
}

func nativeTypes(rows [][]sample) (types []string) {
	for i := range rows[0] {
		all := []string{"long", "double", "boolean", "string"}
		types = append(types, all[slices.IndexFunc(all, func(t string) bool {
			return !slices.ContainsFunc(rows, func(row []sample) bool {
				return row[i].text != "" && (native(row[i], t) == nil || t == "long" && !row[i].bare)
			})
		})])
	}
	return types
}

func parseTime(text string) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05-07", time.DateTime, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

func sameValue(want sample, got string, t schema.Type, respelled bool) bool {
	a, isNumber := new(big.Rat).SetString(want.text)
	if b, ok := new(big.Rat).SetString(got); want.bare && isNumber && ok && (t.IsNumber() || respelled) {
		return a.Cmp(b) == 0
	}
	if then, ok := parseTime(want.text); ok && (t.Kind == schema.Date || t.Kind == schema.Timestamp) {
		now, _ := parseTime(got)
		return now.Equal(then)
	}
	return got == want.text
}

// checkValues requires each value to be in its column, equal, or else NULL there and rescued.
func checkValues(t *testing.T, got *loaded, rows [][]sample, respelled bool) {
	t.Helper()
	if got.err != nil || got.results[0].Err != nil || len(got.rows) != len(rows) {
		t.Fatalf("%v %v: %d rows of %d, malformed %q\n%v", got.err, got.results, len(got.rows), len(rows), got.malformed, rows)
	}
	for at, row := range rows {
		var rescued map[string]json.RawMessage
		must(t, json.Unmarshal([]byte(cmp.Or(got.rows[at][got.Schema.Index(schema.RescuedData)].String, "{}")), &rescued))
		for i, want := range row {
			var value string
			f, inTable := got.Schema.Find(columnName(i))
			if inTable {
				value = got.rows[at][got.Schema.Index(f.Name)].String
			}
			if kept, ok := rescued[columnName(i)]; ok && value == "" {
				value, f.Type = string(kept), text
				if kept[0] == '"' {
					must(t, json.Unmarshal(kept, &value))
				}
			}
			if !sameValue(want, value, f.Type, respelled) {
				t.Fatalf("row %d, column %d: %q came back as %q\n%s", at, i, want.text, value, got.table)
			}
		}
	}
}

// checkWidening requires the values of earlier batches to survive sqlb.Convert to the new types.
func checkWidening(t *testing.T, earlier *loaded, now schema.Schema) {
	t.Helper()
	session := db.Session()
	defer session.Close()
	for i, old := range earlier.Schema {
		f, _ := now.Find(old.Name)
		for _, row := range earlier.rows {
			if f.Type.Equal(old.Type) || !row[i].Valid {
				continue
			}
			stored := sqlb.Cast(sqlb.String(row[i].String), old.Type)
			got, err := session.Rows(t.Context(), sqlb.F("SELECT $1 AS v", sqlb.Convert(stored, old.Type, f.Type)))
			if err != nil || !sameValue(sample{row[i].String, old.Type.IsNumber()}, got[0][0].String, f.Type, false) {
				t.Fatalf("%s as %s became %v as %s: %v", row[i].String, old.Type, got, f.Type, err)
			}
		}
	}
}

var seeds = flag.Uint64("seeds", 120, "how many seeds the property tests try")

// Each seed is a stream of three batches, in any formats, loaded by the fast path where it may be and by rewriting.
func TestEveryValueIsKeptOrRescued(t *testing.T) {
	formats := slices.Sorted(maps.Keys(writersOf))
	for seed := range *seeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 3))
			fast, slow := newStream(t, `{"row_tag":"row"}`), newStream(t, `{"row_tag":"row"}`)
			fast.config.Evolution = pick(r, Evolve, Evolve, Rescue)
			slow.config.Evolution, slow.rewrite = fast.config.Evolution, true
			kinds := []int{r.IntN(len(samplers)), r.IntN(len(samplers)), r.IntN(5)}
			var earlier []*loaded
			for range 3 {
				if r.IntN(3) == 0 {
					kinds = append(kinds[:2], r.IntN(5), r.IntN(len(samplers)))
				}
				format, rows := pick(r, append(formats, "lines", "lines", "csv", "csv")...), generate(r, kinds, pick(r, 0, 0, 0.1))
				file := writersOf[format](fast, r, rows)
				got, rewritten := fast.load(file), slow.load(file)
				checkValues(t, got, rows, format == "avro" || format == "parquet")
				if got.table != rewritten.table {
					t.Fatalf("%s in place:\n%s\nrewritten:\n%s", format, got.table, rewritten.table)
				}
				t.Logf("%s %s\n%s", format, got.Memory, got.table)
				for _, before := range earlier {
					checkWidening(t, before, got.Schema)
				}
				earlier = append(earlier, got)
			}
		})
	}
}
