package ops

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"ingest/internal/engine/schema"
	"ingest/internal/metadata"
)

func TestValuesMatchByWhatTheyMean(t *testing.T) {
	for _, c := range []struct {
		typeName, want, got string
		same                bool
	}{
		{"bigint", `1.0`, `1`, true},
		{"bigint", `9007199254740993`, `9007199254740992`, false},
		{"bigint", `true`, `1`, false},
		{"bigint", `1.4`, `1`, false},
		{"decimal(12,2)", `"15"`, `15.00`, true},
		{"decimal(12,2)", `15.004`, `15.00`, false},
		{"double", `0.3`, `0.30000000000000004`, true},
		{"double", `1.0000001`, `1`, false},
		{"double", `".inf"`, `1e308`, false},
		{"varchar", `7`, `"007"`, false},
		{"varchar", `null`, `"null"`, false},
		{"varchar", `""`, `null`, false},
		{"varchar", `"A"`, `"a"`, false},
		{"varchar", `{"b":1,"a":"x"}`, `"{\"a\":\"x\",\"b\":1}"`, true},
		{"date", `"2026-03-01T00:00:01Z"`, `"2026-03-01"`, false},
		{"timestamptz", `"2026-03-01T12:00:00.5+02:00"`, `"2026-03-01 10:00:00.5+00"`, true},
		{"timestamptz", `"2026-03-01"`, `"2026-03-01 00:00:00.000001+00"`, false},
		{"bigint[]", `[2,1]`, `[1,2]`, false},
		{"bigint[]", `[]`, `null`, false},
		{"bigint[]", `"[1.0, null]"`, `[1,null]`, true},
		{"map(varchar, bigint)", `{"a":1}`, `{"a":1,"b":2}`, false},
		{"struct(a bigint, b date)", `{"B":"2026-03-01"}`, `{"a":1,"b":"2026-03-01"}`, true},
		{"struct(a bigint, b date)", `{"a":null}`, `{"a":1,"b":null}`, false},
	} {
		columnType, err := schema.Parse(c.typeName)
		want, badWant := metadata.ParseJSON(c.want)
		got, badGot := metadata.ParseJSON(c.got)
		if err != nil || badWant != nil || badGot != nil || matches(want, got, columnType) != c.same {
			t.Errorf("%+v does not hold: %v %v %v", c, err, badWant, badGot)
		}
	}
}

// Rows that are a table's, shuffled and with columns left out, always pair with it; with a row more or fewer, all but one do.
func TestRowsPairWheneverTheyCan(t *testing.T) {
	random, number := rand.New(rand.NewPCG(1, 2)), schema.Of(schema.Int64)
	columns := schema.Schema{{Name: "a", Type: number}, {Name: "b", Type: number}, {Name: "c", Type: schema.Of(schema.Float64)}}
	for range 300 {
		found := make([]metadata.Value, 1+random.IntN(8))
		for i := range found {
			for _, name := range columns.Names() {
				found[i] = found[i].With(name, metadata.Value{Kind: metadata.Number, Text: strconv.Itoa(random.IntN(2))})
			}
		}
		wanted := slices.Clone(found)
		random.Shuffle(len(wanted), func(i, j int) { wanted[i], wanted[j] = wanted[j], wanted[i] })
		for i := range wanted {
			wanted[i] = wanted[i].Without(columns[random.IntN(3)].Name, columns[1+random.IntN(2)].Name)
		}
		for rows, c := range map[string]struct {
			wanted         []metadata.Value
			missing, extra int
		}{"all": {wanted, 0, 0}, "fewer": {wanted[1:], 0, 1}, "more": {slices.Concat(wanted[:1], wanted), 1, 0}} {
			if missing, extra := pairRows(c.wanted, found, columns); len(missing) != c.missing || len(extra) != c.extra {
				t.Fatalf("%s of %v against %v: %s are missing, and %s extra", rows, wanted, found, missing, extra)
			}
		}
	}
}
