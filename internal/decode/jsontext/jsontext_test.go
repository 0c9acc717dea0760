package jsontext

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"ingest/internal/decode/record"
)

var seeds = []string{`{"a":[1,-0.5e+3,true,null],"b\n":"\ud83d\ude00\"","c":{}}`, "[\n {\"a\": 1}, /* x */ {\"a\": \"]\"},\n]", `{"a":01}`}

func decoded(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	return value
}

// FuzzParser checks the parser and the writer against encoding/json.
func FuzzParser(f *testing.F) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var p Parser
		value, err := p.Parse(text)
		switch valid := json.Valid([]byte(text)); {
		case !utf8.ValidString(text) || p.Nonstandard:
		case err != nil && valid && !strings.Contains(err.Reason, "escape") && !strings.Contains(err.Reason, "limit"), err == nil && !valid:
			t.Fatalf("%q: valid is %t, but the error is %v", text, valid, err)
		case err == nil && !reflect.DeepEqual(decoded(AppendValue(nil, &value)), decoded([]byte(text))):
			t.Fatalf("%q became %q", text, AppendValue(nil, &value))
		}
	})
}

// FuzzFlatten checks that an array's items come out whole, wherever the window ends.
func FuzzFlatten(f *testing.F) {
	for _, seed := range append(seeds, `[{"a":"\\"}, [1, 2], "x"]`) {
		f.Add(seed, uint8(1))
	}
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		IsLines(text, true)
		if err := Flatten(record.WindowOf(text), "a.b", bufio.NewWriter(io.Discard)); err != nil && err.Error() == "" {
			t.Fatal("an error with no text")
		}
		var got, want bytes.Buffer
		out := bufio.NewWriter(&got)
		err := Flatten(record.OpenWindow(t.Context(), strings.NewReader(text), int64(size)), "", out)
		var items []json.RawMessage
		if json.Unmarshal([]byte(text), &items) != nil || items == nil {
			return
		}
		for _, item := range items {
			if err := json.Compact(&want, item); err != nil {
				t.Fatal(err)
			}
			want.WriteByte('\n')
		}
		out.Flush()
		if err != nil || got.String() != want.String() {
			t.Fatalf("%q became %q: %v", text, got.String(), err)
		}
	})
}
