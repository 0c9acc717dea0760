package xml

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"ingest/internal/decode/record"
	"ingest/internal/engine/schema"
	"ingest/internal/testkit"
)

func format(t testing.TB, d *Document, text string) string {
	var lines testkit.RecordLines
	if err := d.Read(t.Context(), strings.NewReader(text), int64(len(text)), &lines); err != nil {
		t.Fatalf("a document that passed its survey cannot be read: %v", err)
	}
	return strings.Join(lines, " ")
}

func read(t testing.TB, text string, options Options) (rows, warnings string, err error) {
	d, err := Survey(t.Context(), strings.NewReader(text), int64(len(text)), options)
	if err != nil {
		return "", "", err
	}
	return format(t, d, text), strings.Join(d.Warnings(), ""), nil
}

func TestAlignment(t *testing.T) {
	texts := []string{
		`<a><o><l n="1"/><l n="2"/><l n="4"/><p>1</p><t>a</t><t>b</t></o></a>`,
		`<a><o><l n="3"/><p c="EUR">2</p><t>c</t></o><o><t>d</t><t>e</t><u>f</u></o></a>`,
	}
	var documents []*Document
	for _, text := range texts {
		d, err := Survey(t.Context(), strings.NewReader(text), int64(len(text)), Options{})
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, d)
	}
	text := schema.Of(schema.String)
	unbound := func(string, string) (string, bool) { return "", false }
	Align(documents, schema.Schema{{Name: "T", Type: text}, {Name: "u", Type: schema.ListOf(text)}}, unbound)
	for i, want := range []string{
		`{l:[{n:<1>} {n:<2>} {n:<4>}] p:{value:<1>} t:[<a> <b>]}`,
		`{l:[{n:<3>}] p:{c:<EUR> value:<2>} t:<c>} {t:[<d> <e>] u:[<f>]}`,
	} {
		if got := format(t, documents[i], texts[i]); got != want || documents[i].Warnings() != nil {
			t.Errorf("got %s, %q; want %s", got, documents[i].Warnings(), want)
		}
	}
}

func TestRowsAreDetected(t *testing.T) {
	for _, c := range []struct{ document, want, warning string }{
		{document: `<a v="1"><b><x>1</x></b><b><x>2</x></b></a>`, want: `{x:<1>} {x:<2>}`},
		{document: `<a><w><b x="1"/><b x="2"/></w></a>`, want: `{x:<1>} {x:<2>}`},
		{document: `<a><b><x>1</x><y>2</y></b></a>`, want: `{x:<1> y:<2>}`},
		{document: `<a><b><x>1</x></b></a>`, want: `{x:<1>}`},
		{document: `<b x="1"/><b x="2"/>`, want: `{x:<1>} {x:<2>}`},
		{document: `<a><x>1</x><y>2</y></a>`, want: `{x:<1> y:<2>}`},
		{document: `<ids><id>1</id><id>2</id></ids>`, want: `{id:<1>} {id:<2>}`},
		{document: `<orders><order><l n="1"/><l n="2"/></order></orders>`, want: `{l:[{n:<1>} {n:<2>}]}`},
		{document: `<a><eu><b x="1"/><b x="2"/></eu><us><b x="3"/></us></a>`, want: `{x:<1>} {x:<2>} {x:<3>}`},
		{document: `<rss><c><title>t</title><i x="1"/><i x="2"/></c></rss>`, want: `{x:<1>} {x:<2>}`, warning: "rss/c/title"},
		{document: `<orders count="0"/>`},
		{document: `<a><orders> </orders></a>`},
		{document: ``},
	} {
		got, warned, err := read(t, c.document, Options{})
		if err != nil || got != c.want || !strings.Contains(warned, c.warning) || c.warning == "" && warned != "" {
			t.Errorf("%s: got %s, %q, %v; want %s", c.document, got, warned, err, c.want)
		}
	}
}

func TestAGuessThatLeavesOutRecordsIsRefused(t *testing.T) {
	for _, c := range []struct{ document, usual, likely string }{
		{document: `<a><p k="1"/><p k="2"/><d><r x="1" y="1"/><r x="2" y="2"/></d></a>`, likely: "r"},
		{document: `<a><p k="1"/><p k="2"/><d><r x="1" y="1"/><r x="2" y="2"/></d></a>`, usual: "p", likely: "r"},
		{document: `<a><c k="1"/><c k="2"/><c k="3"/><o x="1"/><o x="2"/></a>`, likely: "c"},
		{document: `<a><o><id>1</id><to>x</to><at>y</at><l n="1"/><l n="2"/></o></a>`, likely: "o"},
	} {
		_, _, err := read(t, c.document, Options{Usual: c.usual})
		if doubt, _ := errors.AsType[record.Doubt](err); doubt.Option != "row_tag" || doubt.Likely != c.likely {
			t.Errorf("%s: got %v, want a doubt for %s", c.document, err, c.likely)
		}
	}
}

func TestExpansionIsBounded(t *testing.T) {
	entity := `<!DOCTYPE a [<!ENTITY e "` + strings.Repeat("x", 1000) + `">]>`
	_, _, err := read(t, entity+"<a>"+strings.Repeat("<r><v>&e;</v></r>", 2000)+"</a>", Options{MaxUnpacked: 1 << 20})
	if err == nil || !strings.Contains(err.Error(), "options.max_unpacked") {
		t.Errorf("got %v", err)
	}
}

func TestUsualTagSettlesALoneRow(t *testing.T) {
	if got, _, err := read(t, `<a><b><l n="1"/><l n="2"/></b></a>`, Options{Usual: "b"}); err != nil || got != `{l:[{n:<1>} {n:<2>}]}` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestValues(t *testing.T) {
	for _, c := range []struct{ document, want string }{
		{`<a><r><t>1</t></r><r><t>2</t><u/><t>3</t></r></a>`, `{t:[<1>]} {t:[<2> <3>] u:null}`},
		{`<a><r><p c="EUR">1</p></r><r><p>2</p></r></a>`, `{p:{c:<EUR> value:<1>}} {p:{value:<2>}}`},
		{
			`<n:a xmlns:n="u" xmlns:m="v"><n:r><n:id>1</n:id><m:id>2</m:id></n:r><n:r><m:id>3</m:id></n:r></n:a>`,
			`{id:<1> id_2:<2>} {id_2:<3> id:null}`,
		},
		{`<r xmlns:i="http://www.w3.org/2001/XMLSchema-instance"><x i:nil="true"> </x><y i:type="int">1</y></r>`, `{x:null y:<1>}`},
		{"<r><x>\n <![CDATA[\n<b> ]]>\n</x><y>\n  1\n</y><z> a<!-- c -->b </z></r>", "{x:<\n<b> > y:<1> z:< ab >}"},
		{`<r><p>a <b>c</b> d</p></r>`, `{p:{b:<c> value:<a c d>}}`},
		{`<r><r>1</r><x>2</x></r>`, `{r:<1> x:<2>}`},
		{`<r><r x="1"/><r x="2"/></r>`, `{x:<1>} {x:<2>}`},
		{`<!DOCTYPE r SYSTEM "r.dtd" [<!ENTITY co "A &amp; B">]><r x="&co;&#233;&euro;"/>`, `{x:<A & Bé€>}`},
		{"\n<?xml version='1.1' encoding='ISO-8859-2'?><r x='\xb3'/>", `{x:<ł>}`},
		{"<?xml version='1.0' encoding='UTF-16'?><r x='é'/>", `{x:<é>}`},
		{"\xff\xfe<\x00r\x00>\x00\xe9\x00<\x00/\x00r\x00>\x00", `{r:<é>}`},
		{`<rs/>`, ``},
	} {
		if got, _, err := read(t, c.document, Options{RowTag: "n:R"}); err != nil || got != c.want {
			t.Errorf("%s: got %s, %v; want %s", c.document, got, err, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ document, want string }{
		{"<a><row x='1'/>\n<row x='2'/>", "truncated at line 2"},
		{"<a><row></a>", "line 1 is not well-formed"},
		{"<a><rowe x='1'/></a>", `did you mean "rowe"`},
		{"id,name\n", "not XML"},
		{`<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><row>&e;</row>`, "not expanded"},
		{`<!DOCTYPE a [<!ENTITY e "x"><!ENTITY f "&e;&e;">]><row>&f;</row>`, "not expanded"},
		{`<!DOCTYPE a [<!ENTITY e "` + strings.Repeat("x", 1<<20) + `">]><row>` + strings.Repeat("&e;", 100), "larger than the limit"},
		{"<?xml version='1.0' encoding='ISO-8859-1'?><r x='é'/>", "it is UTF-8"},
		{"<?xml version='1.0' encoding='UTF-8'?>\n<r x='\xe9'/>", "line 2 has bytes that are not UTF-8; set options.encoding"},
		{strings.Repeat("<a>", 100), "64 levels"},
	} {
		if got, _, err := read(t, c.document, Options{RowTag: "rowx"}); got != "" || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60s: got %s, %v; want %s", c.document, got, err, c.want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(`<?xml version="1.0"?><a><b x="1"> <![CDATA[c]]> <d/><d>1</d></b><b>&lt;</b></a>`)
	f.Add(`<!DOCTYPE a [<!ENTITY e "x">]><a xmlns:n="u"><n:b>&e;</n:b></a>`)
	f.Fuzz(func(t *testing.T, document string) {
		if got, _, err := read(t, document, Options{}); err != nil && got != "" || !utf8.ValidString(got) {
			t.Fatalf("got %q with %v", got, err)
		}
	})
}
