package schema

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func randomType(random *rand.Rand, depth int) Type {
	switch n := random.IntN(8); {
	case depth > 0 && n == 0:
		return ListOf(randomType(random, depth-1))
	case depth > 0 && n == 1:
		return MapOf(Of(String), randomType(random, depth-1))
	case depth > 0 && n <= 4:
		names := []string{"a", `quo"te`, "two words", "x,y)", "é[]", "`", "NULL"}
		var fields Schema
		for _, i := range random.Perm(len(names))[:1+random.IntN(3)] {
			fields = append(fields, Field{Name: names[i], Type: randomType(random, depth-1)})
		}
		return StructOf(fields...)
	case n == 5:
		precision := 1 + random.IntN(MaxPrecision)
		return DecimalOf(precision, random.IntN(precision+1))
	}
	kinds := []Kind{Null, Bool, Int8, Int16, Int32, Int64, Float32, Float64, String, Binary, Date, Timestamp}
	return Of(kinds[random.IntN(len(kinds))])
}

func TestATypeIsReadBackFromItsName(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		want := randomType(random, 3)
		if got, err := Parse(want.String()); err != nil || !got.Equal(want) {
			t.Fatalf("%s came back as %s, %v", want, got, err)
		}
	}
}

// Otherwise a table would be rewritten for every batch of one type.
func TestWideningSettles(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 20000 {
		stored, incoming := randomType(random, 2), randomType(random, 2)
		if wide, ok := Widen(stored, incoming); ok {
			if again, ok := Widen(wide, incoming); !ok || !again.Equal(wide) {
				t.Fatalf("%s and %s give %s, and then %s", stored, incoming, wide, again)
			}
		}
	}
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"decimal(12, 2)": "DECIMAL(12,2)", "array<struct<a:int>>": `STRUCT("a" INTEGER)[]`, "ubigint": "DECIMAL(20,0)", "int[3]": "INTEGER[]",
	} {
		if got, err := Parse(text); err != nil || got.String() != want {
			t.Errorf("%s gave %s, %v; want %s", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "not a type", "money": "not a type", "decimal(39,0)": "38", "struct()": "", "int int": "unexpected", "map(int)": "map",
		"STRUCT(BIGINT, VARCHAR)": "needs a name", strings.Repeat("array<", 500): "deep",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %.200v, want an error with %q", text, err, want)
		}
	}
}
