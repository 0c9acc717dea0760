package infer

import (
	"fmt"
	"testing"

	"ingest/internal/decode/jsontext"
	"ingest/internal/decode/record"
)

// FuzzSkipLines checks that the quick scan skips only lines that would have changed nothing.
func FuzzSkipLines(f *testing.F) {
	f.Add(`{"a":12,"b":"x","c":[1.5,null],"d":{"t":"2026-01-01"}}` + "\n" + `{"a":99,"b":"\n", "c":[2.50],"d":{"t":"2026-01-02"}}` + "\n")
	f.Add(`{"a":1e3,"b":true}` + "\n" + `{"b":false,"a":9007199254740993}` + "\n" + `{"a":100.5,"A":1}` + "\n")
	f.Add(`{"a":1,"a":2,"b` + "\n{}\n")
	locale, _ := record.NewLocale(record.LocaleSettings{})
	f.Fuzz(func(t *testing.T, text string) {
		facts := func(skip bool) (out string) {
			tree := NewTree(&Context{Locale: locale})
			lines := jsontext.Lines{Record: tree.Record, Malformed: func(raw string, _ int64, _ string) error {
				out += raw + "\n"
				return nil
			}}
			if skip {
				lines.Skip = tree.SkipLines
			}
			err := lines.Read(record.WindowOf(text))
			tree.Root.Walk(func(n *Node) { out += fmt.Sprintf("%s %b %+v\n", n.Path, n.Seen, n.Digits) })
			return fmt.Sprint(out, err, lines.NeedsRewrite, lines.Line)
		}
		if quick, slow := facts(true), facts(false); quick != slow {
			t.Fatalf("%q:\n%s\nwant\n%s", text, quick, slow)
		}
	})
}
