package decode

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/hamba/avro/v2/ocf"
	"github.com/xuri/excelize/v2"

	"ingest/internal/engine/schema"
	"ingest/sources"
)

// twinWriters write one record that has some names. Each value is its name.
var twinWriters = []func(s *stream, keys []string) sources.File{
	func(s *stream, keys []string) sources.File {
		return s.file("a.json", "{"+joinEach(keys, `%[1]q:%[1]q`, ",")+"}\n")
	},
	func(s *stream, keys []string) sources.File {
		return s.file("a.csv", "n,"+joinEach(keys, "%s", ",")+"\n1,"+joinEach(keys, "%s", ",")+"\n")
	},
	func(s *stream, keys []string) sources.File {
		book, content := excelize.NewFile(), new(strings.Builder)
		must(s.t, book.SetSheetRow("Sheet1", "A1", new(append([]string{"n"}, keys...))))
		must(s.t, book.SetSheetRow("Sheet1", "A2", new(append([]string{"1"}, keys...))))
		must(s.t, book.Write(content))
		return s.file("a.xlsx", content.String())
	},
	func(s *stream, keys []string) sources.File { // as a database lands its rows
		f := s.file("a.csv", "1,"+joinEach(keys, "%s", ",")+"\n")
		f.Format, f.Columns = "csv", []sources.Column{{Name: "n", Type: "bigint"}}
		for _, key := range keys {
			f.Columns = append(f.Columns, sources.Column{Name: key, Type: "varchar"})
		}
		return f
	},
}

func joinEach(keys []string, format, separator string) string {
	parts := make([]string, len(keys))
	for i, key := range keys {
		parts[i] = fmt.Sprintf(format, key)
	}
	return strings.Join(parts, separator)
}

func TestTwinsKeepTheirColumns(t *testing.T) {
	for seed := range uint64(25) {
		r, s := rand.New(rand.NewPCG(seed, 5)), newStream(t, "")
		keys := []string{"t", "T", "t_2", "unit price", "unit_price", "Unit Price", "_error", "_error_2"}
		columnOf := map[string]string{}
		for batch := range 4 {
			r.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
			some := keys[:1+r.IntN(len(keys))]
			if batch == 0 {
				some = keys
			}
			got := s.load(pick(r, twinWriters...)(s, some))
			if got.err != nil || got.results[0].Err != nil {
				t.Fatalf("seed %d: %v %v", seed, got.err, got.results)
			}
			for i, f := range got.Schema.Data() {
				if batch == 0 {
					columnOf[got.rows[0][i].String] = f.Name
				}
			}
			for _, key := range some {
				if column := columnOf[key]; column == "" || got.column(column)[0] != key {
					t.Fatalf("seed %d, batch %d: %q left column %q:\n%s", seed, batch, key, column, got.table)
				}
			}
		}
	}
}

func TestTwinsThatMeetLate(t *testing.T) {
	s := newStream(t, "")
	s.load(s.file("1.json", `{"o":[{"t":1}]}`+"\n"+`{"o":[{"T":"b"}]}`), s.file("2.json", `{"o":[{"T":"d","t":3}]}`+"\n{}")).
		want(t, `o struct("t" bigint, "t_2" varchar)[]`+"\n[{'t': 1, 'T_2': NULL}]\n[{'t': NULL, 'T_2': b}]\n[{'t': 3, 'T_2': d}]\n~")

	s = newStream(t, "")
	s.load(s.file("1.json", `{"a b":1}`))
	s.load(s.file("2.json", `{"a_b":"x","a b":2}`)).want(t, "a_b bigint|a_b_2 varchar\n2|x")

	s = newStream(t, "")
	s.load(s.file("1.json", `{"t":1}`))
	s.load(s.file("2.json", `{"T":2}`)).want(t, "t bigint\n2")
	if err := s.load(s.file("3.json", `{"T":4,"t":3}`)).err; err == nil || !strings.Contains(err.Error(), "column_for") {
		t.Errorf("twins that had shared a column gave %v", err)
	}
	s.config.Options.ColumnFor = map[string]string{"T": "upper"}
	s.load(s.file("3.json", `{"T":4,"t":3}`)).want(t, "t bigint|upper bigint\n3|4")
}

func TestTwinsInOtherFormats(t *testing.T) {
	s := newStream(t, "")
	const members = `o struct("t" integer, "t_2" integer)`
	nested := func(first, second string) sources.File {
		f := s.parquet("a.parquet", "SELECT {'xqx1': 1, 'xqx2': 2} AS o")
		return s.renamed(f, "xqx1", first, "xqx2", second)
	}
	s.load(nested("tttt", "TTTT")).want(t, strings.ReplaceAll(members, `"t`, `"tttt`)+"\n{'tttt': 1, 'TTTT_2': 2}")
	s.load(nested("TTTT", "tttt")).want(t, strings.ReplaceAll(members, `"t`, `"tttt`)+"\n{'tttt': 2, 'TTTT_2': 1}")

	s = newStream(t, `{"row_tag":"r"}`)
	s.load(s.file("1.xml", "<a><r><t>1</t><T>2</T></r></a>"))
	s.load(s.file("2.xml", "<a><r><T>4</T><t>3</t></r></a>"), s.file("3.xml", "<a><r><T>6</T></r></a>")).
		want(t, "t bigint|T_2 bigint\n3|4\n~|6")
	s.load(s.parquet("b.parquet", "SELECT 8 AS T")).want(t, "t bigint|T_2 bigint\n~|8")
}

func TestTwinsInAvro(t *testing.T) {
	s := newStream(t, "")
	for _, keys := range [][]string{{"t", "T"}, {"T", "t"}} {
		var out strings.Builder
		w, err := ocf.NewEncoder(`{"type":"record","name":"r","fields":[`+joinEach(keys, `{"name":%q,"type":"string"}`, ",")+"]}", &out)
		must(t, err)
		must(t, w.Encode(map[string]any{"t": "lower", "T": "upper"}))
		must(t, w.Close())
		s.load(s.file("a.avro", out.String())).want(t, "t varchar|T_2 varchar\nlower|upper")
	}
}

func TestTwinsInMessages(t *testing.T) {
	defer func(size int) { chunkBytes = size }(chunkBytes)
	for _, chunkBytes = range []int{100, 1 << 20} {
		s := newStream(t, "")
		s.batch(func(b *Batch) error {
			for _, value := range []string{`{"t":1}`, `{"t":2}`, `{"T":3}`, `{"T":4}`, `{"T":6,"t":5}`, `{"t":7}`} {
				must(t, b.Message(t.Context(), sources.Message{Topic: "t", Value: []byte(value)}))
			}
			return nil
		}).want(t, "t bigint|T_2 bigint\n1|~\n2|~\n~|3\n~|4\n5|6\n7|~")
	}
}

// Memory of version 1 has no spellings.
func TestTwinsOfAnEarlierRelease(t *testing.T) {
	stored := func(columns ...string) *stream {
		s := newStream(t, "")
		s.config.Memory = []byte(`{"version":1}`)
		for _, name := range columns {
			s.config.Schema = append(s.config.Schema, schema.Field{Name: name, Type: schema.Of(schema.Int64)})
		}
		return s
	}
	for content, row := range map[string]string{`{"T":2,"t":1}`: "1|2", `{"T":2}`: "~|2", `{"t":1}`: "1|~", `{"t":1,"t_2":2}`: "1|2"} {
		s := stored("t", "T_2")
		s.load(s.file("a.json", content)).want(t, "t bigint|T_2 bigint\n"+row)
	}
	s := stored("a_b", "a_b_2")
	s.load(s.file("a.csv", "a b,a b\n1,2\n")).want(t, "a_b bigint|a_b_2 bigint\n1|2")
	for _, content := range []string{`{"a_b":2,"a b":1}`, `{"a_b":2}`} {
		s = stored("a_b", "a_b_2")
		if err := s.load(s.file("a.json", content)).err; err == nil || !strings.Contains(err.Error(), "column_for") {
			t.Errorf("%s gave %v", content, err)
		}
		s.config.Options.ColumnFor = map[string]string{"a_b": "a_b_2"}
		if got := s.load(s.file("a.json", content)); got.err != nil || got.column("a_b_2")[0] != "2" {
			t.Errorf("%s with column_for gave %v\n%s", content, got.err, got.table)
		}
	}
}

// renamed replaces texts in a file, to give it names that its writer would refuse.
func (s *stream) renamed(f sources.File, pairs ...string) sources.File {
	content, err := os.ReadFile(f.Path)
	must(s.t, err)
	return s.file(f.Name, strings.NewReplacer(pairs...).Replace(string(content)))
}

func TestXMLNamesWithOneLocalNameKeepTheirColumns(t *testing.T) {
	document := func(s *stream, rows string) sources.File {
		return s.file(fmt.Sprint(len(rows), ".xml"), `<rs xmlns:a="urn:a" xmlns:b="urn:b">`+rows+"</rs>")
	}
	for name, c := range map[string]struct{ first, second, want string }{
		"two namespaces": {
			"<r><a:id>1</a:id><b:id>2</b:id></r>", "<r><b:id>4</b:id><a:id>3</a:id></r><r><b:id>6</b:id></r>", "id bigint|id_2 bigint\n3|4\n~|6",
		},
		"never in one row": {"<r><a:id>1</a:id></r><r><b:id>2</b:id></r>", "<r><b:id>4</b:id></r>", "id bigint|id_2 bigint\n~|4"},
		"an attribute":     {`<r id="1"><id>2</id></r>`, "<r><id>4</id></r>", "id bigint|id_2 bigint\n~|4"},
		"a list and a value": {
			`<r id="1"><id>2</id><id>3</id></r>`, "<r><id>4</id></r>", "id bigint|id_2 bigint[]\n~|[4]",
		},
		"in a struct": {
			`<r><o id="1"><id>2</id></o></r>`, "<r><o><id>4</id></o></r>", `o struct("id" bigint, "id_2" bigint)` + "\n{'id': NULL, 'id_2': 4}",
		},
		"a new namespace": {"<r><a:id>1</a:id></r>", "<r><b:id>22</b:id></r>", "id bigint\n22"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStream(t, `{"row_tag":"r"}`)
			s.load(document(s, c.first))
			s.load(document(s, c.second)).want(t, c.want)
		})
	}

	s := newStream(t, `{"row_tag":"r"}`)
	s.load(document(s, `<r><a:id>1</a:id><b:id>2</b:id></r>`))
	s.config.Memory = nil // as in a table from before names were kept
	both := document(s, `<r><b:id>4</b:id><a:id>3</a:id></r>`)
	if err := s.load(both).err; err == nil || !strings.Contains(err.Error(), `["id (urn:b)" "id (urn:a)"]`) {
		t.Fatalf("got %v, want an error that names both", err)
	}
	s.config.Options.ColumnFor = map[string]string{"id (urn:a)": "id", "id (urn:b)": "id_2"}
	s.load(both).want(t, "id bigint|id_2 bigint\n3|4")
}
