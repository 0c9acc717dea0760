package database

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"ingest/internal/metadata"
	"ingest/sources"
)

func TestModes(t *testing.T) {
	keyed := sources.Config{Keys: []string{"id"}}
	for _, c := range []struct {
		options string
		config  sources.Config
		want    string
	}{
		{`{"table": "t"}`, sources.Config{}, "snapshot"},
		{`{"table": "t"}`, keyed, "cdc"},
		{`{"query": "SELECT 1"}`, keyed, "snapshot"},
		{`{"table": "t"}`, sources.Config{Keys: keyed.Keys, Snapshots: true}, "snapshot"},
		{`{"table": "t", "cursor": "n", "lookback": 5}`, keyed, "cursor"},
		{`{}`, keyed, "needs one of"},
		{`{"table": "t", "query": "q"}`, keyed, "needs one of"},
		{`{"table": "a.b.c"}`, keyed, "options.table"},
		{`{"table": "t", "mode": "cursor"}`, keyed, "needs options.cursor"},
		{`{"table": "t", "lookback": "5m"}`, keyed, "belong to mode: cursor"},
		{`{"table": "t", "cursor": "n", "lookback": -5}`, keyed, "neither a duration"},
		{`{"table": "t", "cursor": "n"}`, sources.Config{Snapshots: true}, "would delete"},
		{`{"query": "q", "mode": "cdc"}`, keyed, "not a query"},
		{`{"table": "t", "slot": "a b"}`, keyed, "options.slot"},
	} {
		options := &Options{MaxRows: 1, follows: true, traits: Traits{HasLog: true, HasSlots: true}}
		var values metadata.Options
		if err := json.Unmarshal([]byte(c.options), &values); err != nil || metadata.DecodeOptions(values, options) != nil {
			t.Fatal(c.options)
		}
		got := options.mode(c.config)
		if err := options.Check(c.config); err != nil && strings.Contains(err.Error(), c.want) && got != c.want {
			continue
		} else if err != nil || got != c.want {
			t.Errorf("%s gives %s and %v, want %s", c.options, got, err, c.want)
		}
	}
}

func TestAnyNameReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		letters := rapid.RuneFrom([]rune("aB .\"`[]\n"))
		name := Name{rapid.StringOfN(letters, 0, 4, -1).Draw(t, "schema"), rapid.StringOfN(letters, 1, 4, -1).Draw(t, "table")}
		if got, err := SplitName(name.String()); err != nil || got != name {
			t.Fatalf("%s reads back as %#v, %v", name, got, err)
		}
	})
}

func TestPasswordsAreReadAndHidden(t *testing.T) {
	for written, want := range map[string]string{
		"s%2Fcret": "s/cret", "s/cret": "s/cret", "123/cret": "123/cret", "s#cret": "s#cret", "s?cret": "s?cret",
		"123?cret": "123?cret", "?cret": "?cret", "s@c/ret": "s@c/ret", "100%": "100%", "s cret": "s cret",
	} {
		stream := Stream{sources.Config{URL: "postgres://me:" + written + "@localhost:5432/shop?sslmode=disable"}, &Options{}}
		address, err := stream.Address()
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := address.User.Password(); got != want || address.Host != "localhost:5432" || address.Path != "/shop" {
			t.Errorf("%s is read as %s", stream.URL, address)
		}
		if got := stream.public(errors.New(want + " " + address.String())).Error(); strings.Count(got, "***") != 2 {
			t.Errorf("the error is %s", got)
		}
	}
}
