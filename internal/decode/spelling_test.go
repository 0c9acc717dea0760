package decode

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestASpreadsheetsSpellingIsReadInPlace(t *testing.T) {
	for content, inPlace := range map[string]int{
		"n;d\n1,5;25.04.2026\n-7;03/04/2026\n0;\n":    1,
		"n;d\n1,5;04-25-2026\n1,234;04-03-2026\n":     1,
		"n;d\n1,5;25.04.2026\n1.234,5;03.04.2026\n":   0,
		"n;d\n1,5;25.04.2026\n1,5;3.4.2026\n":         0,
		"n;d\n1,5;25.04.2026\n1,5;2026-04-03\n":       0,
		"n;d\n1,5;25.04.2026\n 1,5;03.04.2026\n":      0,
		"n;d\n1,5;25.04.2026\nn/a;03.04.2026\n":       0,
		"n;d\n1,5;25.04.2026\n\"(1,5)\";03.04.2026\n": 0,
	} {
		s := newStream(t, "")
		if got := s.load(s.file("a.csv", content)); got.err != nil || got.inPlace != inPlace {
			t.Errorf("%q: %d parts in place, %v", content, got.inPlace, got.err)
		}
		sameByBothPaths(t, "a.csv", content)
	}
}

// A space before each cell changes no value, and keeps it off every short way.
func TestShortWaysGiveWhatTheCarefulOneGives(t *testing.T) {
	for seed := range *seeds * 3 {
		r := rand.New(rand.NewPCG(seed, 9))
		plain, padded, isDayFirst := "n;d\n", "n;d\n", r.IntN(2) == 0
		for range 2 + r.IntN(30) {
			number := fmt.Sprint(pick(r, "", "-"), pick(r, "0", "7", "42", "31415", "1234567"), pick(r, "", ",0", ",5", ",50", ",25", ",125"))
			day, month := 1+r.IntN(29), 1+r.IntN(12)
			if r.IntN(40) == 0 {
				number, day = pick(r, "1.5", "123456789012345678,5", "007", "1,1234567", "1,"), pick(r, 0, 31, 32)
			}
			if isDayFirst != (r.IntN(60) > 0) {
				day, month = month, day
			}
			date := fmt.Sprintf("%02d.%02d.%s", day, month, pick(r, "2024", "1999", "0001"))
			plain, padded = plain+number+";"+date+"\n", padded+" "+number+"; "+date+"\n"
		}
		a, b := newStream(t, ""), newStream(t, "")
		got, want := a.load(a.file("a.csv", plain)), b.load(b.file("a.csv", padded))
		values := strings.NewReplacer(" ", "", "-0.0|", "0.0|").Replace
		if got.err != nil || values(got.table) != values(want.table) {
			t.Fatalf("%q gave %v\n%s\nwant\n%s", plain, got.err, got.table, want.table)
		}
	}
}
