package decode

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// sameByBothPaths requires any bytes to be refused, or to give one table whether or not DuckDB reads them in place.
func sameByBothPaths(t *testing.T, name, content string) {
	fast, slow := newStream(t, ""), newStream(t, "")
	slow.rewrite = true
	file := fast.file(name, content)
	got, rewritten := fast.load(file), slow.load(file)
	if got.err != nil || rewritten.err != nil {
		t.Fatalf("%q failed the batch: %v, %v", content, got.err, rewritten.err)
	}
	if got.table != rewritten.table || !slices.Equal(got.malformed, rewritten.malformed) {
		t.Fatalf("%q in place:\n%q\nrewritten:\n%q", content, got.table, rewritten.table)
	}
}

var (
	csvSeeds = []string{
		"id,v,at\n1,\"a \"\"b\"\"\",2026-01-01T10:00:00+02:00\n-2,c,2026-01-01\n",
		"a;b;c\r\n1.5;true;x\r\n2e3;FALSE;\"\"\r\n",
		"Title\n\nk\tv\nx\t1,5\ny\t25.04.2026\n",
		"v\nx\ny\n",
		"n;d\n1,5;25.04.2026\n-20,25;03.04.2026\n7;01/01/2026\n3,5;02.03.2026\n",
	}
	jsonSeeds = []string{
		`{"id":1,"v":"a\u00e9\n","at":"2026-01-01 10:00:00.5Z"}` + "\n" + `{"id":-20,"v":"","at":null}` + "\n",
		`{"o":{"a":[1.5,2e3],"b":true},"l":[{"x":"2026-01-01"}]}` + "\n" + `{"o":{"a":[],"b":false},"l":[null]}` + "\n",
		"[\n {\"a\": 12345678901234567890},\n {\"a\": 0.1}\n]",
	}
)

func FuzzCSV(f *testing.F) {
	for _, seed := range csvSeeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) { sameByBothPaths(t, "a.csv", content) })
}

func FuzzJSON(f *testing.F) {
	for _, seed := range jsonSeeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) { sameByBothPaths(t, "a.json", content) })
}

func TestDamagedFilesGiveOneTableByBothPaths(t *testing.T) {
	bits := strings.Split("\"|\"\"|,|;|\n|\r|\r\n| |\t|\x00|\\|#|'|0|9|-|+|.|e|E|T|Z|:|{|}|[|]|null|é|\xff|\ufeff|\v|\u00a0|A", "|")
	for seed := range *seeds * 3 {
		r := rand.New(rand.NewPCG(seed, 4))
		name, content := "a.csv", pick(r, csvSeeds...)
		if seed%2 == 0 {
			name, content = "a.json", pick(r, jsonSeeds...)
		}
		for range 1 + r.IntN(3) {
			at := r.IntN(len(content))
			content = content[:at] + pick(r, bits...) + content[at+r.IntN(2):]
		}
		sameByBothPaths(t, name, content)
	}
}
