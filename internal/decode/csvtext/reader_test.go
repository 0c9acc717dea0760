package csvtext

import (
	"encoding/csv"
	"reflect"
	"strings"
	"testing"

	"ingest/internal/decode/record"
)

func readAll(w *record.Window, d Dialect) (rows []Row, err error) {
	err = NewReader(w, d).Read(func(row *Row) error {
		rows = append(rows, row.Clone())
		rows[len(rows)-1].Cells = append([]record.Value{}, rows[len(rows)-1].Cells...)
		return nil
	})
	return rows, err
}

// FuzzReader checks that rows do not depend on where the window ends, and that sound CSV is read as encoding/csv reads it.
func FuzzReader(f *testing.F) {
	for _, seed := range []string{
		"a,b\r\n\"x\"\"\ny\",\r\n", "sep=;\na; \"b\\\"\"\n1; 2", "a,\"b\n1,\"2\" x\r3", "T\n\n#,b\n,kg\n1,2\n3,4\n",
	} {
		f.Add(seed, uint8(1))
	}
	locale, _ := record.NewLocale(record.LocaleSettings{})
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		sniffed, _ := Sniffer{Stated: Dialect{Quote: '"'}, Usual: ",", Layout: Settings{Locale: locale}}.Sniff(text, true)
		for _, d := range []Dialect{Standard, sniffed, {Delimiter: "::", Quote: '"', Comment: "--"}} {
			whole, wholeErr := readAll(record.WindowOf(text), d)
			pieces, err := readAll(record.OpenWindow(t.Context(), strings.NewReader(text), int64(size)), d)
			if !reflect.DeepEqual(whole, pieces) || (err == nil) != (wholeErr == nil) {
				t.Fatalf("%q as %+v:\n%+v\n%+v", text, d, whole, pieces)
			}
		}
		want, err := csv.NewReader(strings.NewReader(text)).ReadAll()
		if err != nil || strings.Contains(text, "\r") {
			return
		}
		var got [][]string
		rows, _ := readAll(record.WindowOf(text), Standard)
		for _, row := range rows {
			var texts []string
			for _, cell := range row.Cells {
				texts = append(texts, cell.Text)
			}
			if row.Raw != "" {
				got = append(got, texts)
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%q: got %q, want %q", text, got, want)
		}
	})
}
