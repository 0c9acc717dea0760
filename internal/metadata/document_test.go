package metadata

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func TestValuesKeepTheirText(t *testing.T) {
	for yaml, want := range map[string]string{
		"a: 1.90\nb: 007\nc: 0x1F":                                  `{"a":1.90,"b":"007","c":"0x1F"}`,
		"d: 2026-01-02\ne: no\nf: True":                             `{"d":"2026-01-02","e":"no","f":true}`,
		"g: 12345678901234567890123\nh: 1_000":                      `{"g":12345678901234567890123,"h":"1_000"}`,
		"a: &x {b: 1, c: 2}\nd: {c: 3, <<: *x}":                     `{"a":{"b":1,"c":2},"d":{"c":3,"b":1}}`,
		"a: &x {k: 1}\nb: &y {k: 2, m: 2}\nc: {<<: [*x, *y]}":       `{"a":{"k":1},"b":{"k":2,"m":2},"c":{"k":1,"m":2}}`,
		"a: {b: ${root}/x, c: ${env:HOME}, d: {{ p }}}":             `{"a":{"b":"${root}/x","c":"${env:HOME}","d":"{{ p }}"}}`,
		"---\na: it's fine # don't worry\nb: x > 1 # (or 2)\n---\n": `{"a":"it's fine","b":"x > 1"}`,
		"a: !!str 5\nb: a != 1\nc: \"! x\"":                         `{"a":"5","b":"a != 1","c":"! x"}`,
		"a:\tb\t# tabs may separate":                                `{"a":"b"}`,
		"# nothing\n":                                               `null`,
	} {
		if v, errs := ParseYAML([]byte(yaml)); errs != nil || string(v.JSON()) != want {
			t.Errorf("%q\n got %s %v\nwant %s", yaml, v.JSON(), errs, want)
		}
	}
}

func TestMistakesArePlacedAndExplained(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for _, c := range []struct{ yaml, place, says string }{
		{"a: 1\nexpr: ! is_test", "2:7", "NOT"},
		{"expr: !is_test", "1:7", "NOT"},
		{"ü: [ä, &x ! b]", "1:8", "NOT"},
		{"expr: note <> 'x #1'", "1:7", "comment"},
		{"expr: a = 1 AND\n  note <> 'x #1'", "1:7", "comment"},
		{"options:\n  comment: #\n  header: true", "2:11", "leaves no value"},
		{"r: {expr: x IN (1, 2, 3), action: drop}", "1:11", "comma"},
		{"columns: [id, round(x, 2) AS y]", "1:15", "comma"},
		{"a: 1\nb: 2\na: 3", "3:1", "already on line 1"},
		{"a: 1\n---\nb: 2", "2:1", "second YAML document"},
		{"s:\n  - a: 1\n\tb: 2", "3:1", "tabs"},
		{"s:\n\u00a0\u00a0- a: 1", "2:1", "no-break"},
		{"s:\n  - a: 1\n    b: 2\n    c: 3\n   d: 4\n", "5:4", "indentation"},
		{"s:\n  - a: 1\n    f: \"Order ID\" > 0\n    g: 1", "3:8", "whole value in quotes"},
		{"s:\n  - a: 1\n    f: [*]\n", "3:9", "in quotes"},
		{"s:\n  - a: 1\n    schedule: @every 5m\n", "3:15", "in quotes"},
		{"s:\n  - a: 1\n    schedule: */5 * * * *\n", "3:15", "in quotes"},
		{"a: 1\nb: note: this\n", "2:8", "in quotes"},
		{"s:\n  - name:x\n    b: 2\n", "2:9", "space after the colon"},
		{"a: 1\nb: \"C:\\Users\\x\"\n", "2:1", "single quotes"},
		{"s:\n  - a:\u00a0b\n", "2:7", "no-break"},
		{"```yaml\na: 1\n```\n", "1:1", "Markdown"},
		{"a: 1\nb: *gone\n", "2:1", "anchor"},
		{"a: 1\nb: {c: 1\nd: 2\n", "2:1", "close each"},
		{"a: 1\nb: 'open\nd: 2\n", "2:1", "never closed"},
		{"a: 1\n<<<<<<< HEAD\nb: 2\n=======\n", "2:1", "merge"},
		{"a: 1\nb: x\x00y", "2:5", "control character"},
		{"a: ü\nb: \xfc", "2:4", "UTF-8"},
		{"a: &x [*x]", "1:4", "contains itself"},
		{"a: {<<: 5}", "1:5", "merges maps"},
		{strings.Repeat("[", 100) + strings.Repeat("]", 100), "1:66", "levels deep"},
		{bomb, "", "aliases"},
		{strings.Repeat("#", MaxBytes+1), "1:1", "16 MiB"},
	} {
		_, errs := ParseYAML([]byte(c.yaml))
		if len(errs) != 1 || !strings.HasPrefix(errs[0].Error(), c.place) || !strings.Contains(errs[0].Message, c.says) {
			t.Errorf("%.60q: got %v, want one error at %s about %q", c.yaml, errs, c.place, c.says)
		}
	}
}

func TestWaysOfSavingAFile(t *testing.T) {
	const text = "a: Zürich €\nb: |\n  x\n  y\n"
	saved := map[string]string{
		"BOM": "\ufeff" + text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "CR": strings.ReplaceAll(text, "\n", "\r"),
		"CRCRLF": strings.ReplaceAll(text, "\n", "\r\r\n"), "Ctrl-Z": text + "\x1a",
	}
	saved["UTF-16LE"], _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(saved["CRLF"])
	saved["UTF-16BE"], _ = unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	legacy, _ := charmap.Windows1250.NewEncoder().String("a: 1\nb: Łódź\n")
	if _, errs := ParseYAML([]byte(legacy)); len(errs) != 1 || errs[0].At.Line != 2 || !strings.Contains(errs[0].Message, "UTF-8") {
		t.Errorf("another encoding: got %v", errs)
	}
	for name, data := range saved {
		if v, errs := ParseYAML([]byte(data)); errs != nil || string(v.JSON()) != `{"a":"Zürich €","b":"x\ny\n"}` {
			t.Errorf("%s: got %s %v", name, v.JSON(), errs)
		}
	}
}

func TestSplitList(t *testing.T) {
	got := SplitList(`a, round(b, 2) AS c,'x,''y', "p,q", [1, 2] AS l /* , */,`).JSON()
	if want := `["a","round(b, 2) AS c","'x,''y'","\"p,q\"","[1, 2] AS l /* , */"]`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestJSONMistakes(t *testing.T) {
	for text, says := range map[string]string{`{"a":1,"a":2}`: "twice", `[{'a':1}]`: "at character 3", `[1] x`: "invalid", ``: "invalid"} {
		if _, err := ParseJSON(text); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", text, err, says)
		}
	}
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	pieces := strings.Split("a|1|.5| |\n|\t|#|'|\"|(|)|,|:|-|!|&|*|{|}|[|${x}|{{ y }}|null|no|<<|ü|\u00a0|\u2028|\\|---|\r|>", "|")
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 6), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		data, _ := json.Marshal(map[string]any{
			"text": text.Draw(t, "text"), "list": rapid.SliceOfN(text, 0, 3).Draw(t, "list"),
			"rows": []any{rapid.MapOfN(text, text, 0, 3).Draw(t, "map"), 1.5, true, nil},
		})
		v, err := ParseJSON(string(data))
		if err != nil {
			t.Fatal(err)
		}
		yaml, err := v.YAML()
		if back, errs := ParseYAML(yaml); err != nil || errs != nil || string(back.JSON()) != string(v.JSON()) {
			t.Fatalf("%s\nwas written as\n%s\nand read as %s %v %v", v.JSON(), yaml, back.JSON(), errs, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add("a: &x {b: [1, 'c #', ${d}]}\ne: {<<: *x}\n")
	f.Add(`{"a": [1, "\u00e4\"", null, {"b": -1e5}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if v, errs := ParseYAML([]byte(text)); errs == nil && !json.Valid(v.JSON()) {
			t.Errorf("YAML gave the invalid JSON %s", v.JSON())
		}
		if v, err := ParseJSON(text); err == nil && !json.Valid(v.JSON()) {
			t.Errorf("JSON gave the invalid JSON %s", v.JSON())
		}
	})
}
