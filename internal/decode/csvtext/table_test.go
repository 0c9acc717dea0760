package csvtext

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ingest/internal/decode/infer"
	"ingest/internal/decode/record"
)

// read returns the header and the rows of data in some lines, and how many lines were malformed.
func read(lines []string) (table []string, malformed int, err error) {
	locale, _ := record.NewLocale(record.LocaleSettings{})
	t := Table{Settings: Settings{Locale: locale}, Findings: &infer.Findings{}}
	t.Malformed = func(string, int64, string) error { malformed++; return nil }
	t.Data = func(cells []record.Value) error { table = append(table, rawText(&Row{Cells: cells})); return nil }
	for i, line := range lines {
		row := Row{Number: int64(i + 1), Raw: line}
		for text := range strings.SplitSeq(line, "\t") {
			row.Cells = append(row.Cells, record.Value{Kind: record.Cell, Text: text})
		}
		if err := t.Add(&row); err != nil {
			return nil, 0, err
		}
	}
	err = t.End()
	return append([]string{strings.Join(t.Keys, "\t")}, table...), malformed, err
}

func randomTable(r *rand.Rand) (lines []string) {
	pick := func(texts ...string) string { return texts[r.IntN(len(texts))] }
	spellings := []func() string{
		func() string { return fmt.Sprint(r.IntN(3000)) },
		func() string { return pick("Oslo", "New York", "Zoë", "A-17") },
		func() string { return fmt.Sprintf("2026-01-%02d", 1+r.IntN(28)) },
		func() string { return pick("", "", "N/A", "1.5", "20") },
		func() string { return pick("", "", "late", "see note") },
		func() string { return pick("true", "false") },
	}
	rows := make([][]string, 3+r.IntN(60))
	for column := range 2 + r.IntN(5) {
		kinds := len(spellings)
		if column == 0 {
			kinds = 3
		}
		cell := spellings[r.IntN(kinds)]
		rows[0] = append(rows[0], pick("name", "unit price", "Date")+string(rune('a'+column)))
		for i := 1; i < len(rows); i++ {
			rows[i] = append(rows[i], cell())
		}
	}
	for _, row := range rows {
		lines = append(lines, strings.Join(row, "\t"))
	}
	return lines
}

// A clean table is always read. With lines around it, it gives the same rows or is held.
func TestLinesAroundATableNeverChangeIt(t *testing.T) {
	tops := [][]string{
		nil, {"Sales report"}, {"Sales", ""}, {"Sales report\t\t", "\t\t"}, {"# Exported: today"},
		{"Statement", "", "Card: 1\tAlias: travel", ""}, {"Account\t123", "Owner\tshop", ""}, {"From\t2026-01-01", "To\t2026-01-31", ""},
	}
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 1))
		want, top := randomTable(r), tops[seed%uint64(len(tops))]
		var bottom []string
		if r.IntN(2) == 0 {
			bottom = []string{"Total\t60"}
		}
		got, malformed, err := read(slices.Concat(top, want, bottom))
		if _, isHeld := errors.AsType[record.Doubt](err); isHeld && len(top) > 1 {
			continue
		}
		if err != nil || !slices.Equal(got, want) || malformed != len(bottom) {
			t.Fatalf("seed %d, below %q: %v, %d malformed, got\n%q\nwant\n%q", seed, top, err, malformed, got, want)
		}
	}
}
