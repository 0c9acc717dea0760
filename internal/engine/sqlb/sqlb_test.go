package sqlb_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
)

func TestTextStaysText(t *testing.T) {
	db := duck.New(duck.Config{})
	defer db.Close()
	session := db.Session()
	defer session.Close()
	pieces := []string{"'", `"`, "`", `\`, "$1", "?", "--", "/*", ";", "\n", " ", "é", "a", "\x00"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		text := "x"
		for range random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		name := strings.ReplaceAll(text, "\x00", "")
		query := sqlb.F("SELECT $1 FROM ($2) AS q", sqlb.Ident(name), sqlb.F("SELECT $1", sqlb.As(sqlb.String(text), name)))
		if rows, err := session.Rows(t.Context(), query); err != nil || rows[0][0].String != text {
			t.Fatalf("%q came back as %v, %v", text, rows, err)
		}
	}
}

func TestZeroPartsAreLeftOut(t *testing.T) {
	a, none := sqlb.F("a"), sqlb.SQL{}
	for want, got := range map[string]sqlb.SQL{"a, a": sqlb.List(none, a, none, a), "TRUE": sqlb.And(none), "FALSE": sqlb.Or()} {
		if got.In(sqlb.DuckDB) != want || got.In(sqlb.Spark) != want {
			t.Errorf("got %s, want %s", got.In(sqlb.DuckDB), want)
		}
	}
}
