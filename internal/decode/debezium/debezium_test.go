package debezium

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"testing"

	"ingest/internal/decode/jsontext"
	"ingest/internal/engine/schema"
	"ingest/internal/testkit"
)

var (
	typeOfOurs = regexp.MustCompile(`(_change_\w+:[^ ]*?)::[^ }]*`)
	nullOfOurs = regexp.MustCompile(` _change_(unchanged|table|time):null`)
)

// read returns a line for each record that some JSON lines give, without the noise of our own columns.
func read(t testing.TB, options Options, lines ...string) string {
	var out testkit.RecordLines
	sink := NewSink(&out, options)
	for _, line := range lines {
		value, syntax := new(jsontext.Parser).Parse(line)
		if syntax != nil {
			t.Fatalf("%s: %v", line, syntax)
		}
		if err := sink.Record(value); err != nil {
			t.Fatal(err)
		}
	}
	text := strings.ReplaceAll(strings.Join(out, "\n"), "::varchar]", "]")
	return strings.ReplaceAll(nullOfOurs.ReplaceAllString(typeOfOurs.ReplaceAllString(text, "$1"), ""), "_change_", "")
}

func TestEnvelopes(t *testing.T) {
	const toast = `"__debezium_unavailable_value"`
	for event, want := range map[string]string{
		`{"op":"r","after":{"id":1},"source":{"lsn":7,"schema":"s","table":"t"}}`:      `{op:snapshot table:s.t sequence:7 id:1}`,
		`{"op":"r","after":{},"source":{"lsn":7,"ts_ms":1500}}`:                        `{op:snapshot time:1970-01-01T00:00:01.5Z sequence:7}`,
		`{"schema":null,"payload":{"op":"c","after":{"id":1}}}`:                        `{op:insert id:1}`,
		`{"op":"d","before":{"id":1,"v":null},"after":null,"source":{"lsn":"1/A"}}`:    `{op:delete sequence:4294967306 id:1 v:null}`,
		`{"op":"t","source":{"lsn":9}}`:                                                `{op:truncate sequence:9}`,
		`{"op":"u","before":{"id":1},"after":{"id":2}}`:                                "{op:delete id:1}\n{op:update id:2}",
		`{"op":"u","after":{"id":1},"source":{"lsn":null,"ts_ms":null}}`:               `{op:update sequence:null id:1}`,
		`{"op":"r","after":{"id":1},"source":{"lsn":null,"sequence":"[\"4\",\"6\"]"}}`: `{op:snapshot sequence:6 id:1}`,

		`{"op":"u","after":{"id":1,"big text":` + toast + `}}`:                       `{op:update unchanged:[big text] id:1 big text:null}`,
		`{"op":"u","after":{"id":1,"v":"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="}}`: `{op:update unchanged:[v] id:1 v:null}`,
		`{"op":"u","after":{"id":1,"v":[` + toast + `]}}`:                            `{op:update unchanged:[v] id:1 v:null}`,
		`{"op":"u","after":{"id":1,"v":["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]}}`:   `{op:update unchanged:[v] id:1 v:null}`,
		`{"op":"u","before":{"id":1,"v":"old"},"after":{"id":1,"v":` + toast + `}}`:  `{op:update id:1 v:"old"}`,

		`{"op":"c","after":{"n":{"scale":3,"value":"/w=="}}}`:    `{op:insert n:-0.001}`,
		`{"op":"c","after":{"born":-1,"price":"MDk="}}`:          `{op:insert born:1969-12-31::date price:123.45::decimal(9,2)}`,
		`{"op":"c","after":{"born":"2020-01-01","price":"1.5"}}`: `{op:insert born:"2020-01-01" price:"1.5"}`,
		`{"op":"c","after":{"other":{"scale":1,"x":2}}}`:         `{op:insert other:{scale:1 x:2}}`,

		`{"schema":null,"payload":null}`: ``,
		`null`:                           ``,
		`{"ts_ms":5}`:                    ``,
		`{"op":"m","message":{}}`:        ``,
		`{"status":"BEGIN","id":"1","data_collections":null}`: ``,
	} {
		hints := map[string]schema.Type{"born": schema.Of(schema.Date), "price": schema.DecimalOf(9, 2)}
		options := Options{Keys: []string{"ID"}, Hints: hints}
		if got := read(t, options, event); got != want {
			t.Errorf("%s\n got %s\nwant %s", event, got, want)
		}
	}
}

func TestWhatIsNoEventIsMalformed(t *testing.T) {
	for event, want := range map[string]string{
		`{"id":1}`:                                      "format: json",
		`{"op":"x","after":{}}`:                         `its op is "x"`,
		`{"op":"d","before":null}`:                      "replica identity",
		`{"op":"c","after":"{}"}`:                       "no row in after",
		`{"schema":{},"payload":[1]}`:                   "no op",
		`{"op":"c","after":{},"source":{"lsn":"soon"}}`: "position",
	} {
		if got := read(t, Options{}, event); !strings.HasPrefix(got, "malformed: ") || !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want malformed with %q", event, got, want)
		}
	}
}

func TestConnectEncodings(t *testing.T) {
	const decimal = `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":`
	for _, c := range [][3]string{
		{decimal + `{"scale":"2","connect.decimal.precision":"10"}`, `"MDk="`, "123.45::decimal(10,2)"},
		{decimal + `{"scale":"2"}`, `"z8c="`, "-123.45::decimal(38,2)"},
		{decimal + `{"scale":"4"}`, `"AIA="`, "0.0128::decimal(38,4)"},
		{decimal + `{"scale":"-2","connect.decimal.precision":"3"}`, `"Bw=="`, "700::decimal(5,0)"},
		{decimal + `{"scale":"2"}`, `1.25`, "1.25::decimal(38,2)"},
		{decimal + `{"scale":"2"}`, `null`, "null::decimal(38,2)"},
		{`"type":"struct","name":"io.debezium.data.VariableScaleDecimal"`, `{"scale":1,"value":"Dw=="}`, "1.5"},
		{`"type":"int32","name":"io.debezium.time.Date"`, `19723`, "2024-01-01::date"},
		{`"type":"int32","name":"io.debezium.time.Date"`, `2147483647`, "2147483647::date"},
		{`"type":"int64","name":"io.debezium.time.Timestamp"`, `-1`, "1969-12-31T23:59:59.999::timestamptz"},
		{`"type":"int64","name":"io.debezium.time.MicroTimestamp"`, `1704067200000001`, "2024-01-01T00:00:00.000001::timestamptz"},
		{`"type":"int64","name":"io.debezium.time.NanoTimestamp"`, `1704067200000002000`, "2024-01-01T00:00:00.000002::timestamptz"},
		{`"type":"string","name":"io.debezium.time.ZonedTimestamp"`, `"2024-01-01T02:00:00+02:00"`, "2024-01-01T02:00:00+02:00::timestamptz"},
		{`"type":"int64","name":"io.debezium.time.MicroTime"`, `45296500000`, "12:34:56.5::varchar"},
		{`"type":"int32","name":"io.debezium.time.Time"`, `-90000000`, "-25:00:00::varchar"},
		{`"type":"bytes"`, `"aGk="`, "hi::blob"},
		{`"type":"string"`, `"2024-01-01"`, "2024-01-01::varchar"},
		{`"type":"array","items":{"type":"int32","name":"io.debezium.time.Date"}`, `[1]`, "[1970-01-02::date]"},
		{`"type":"struct","fields":[{"field":"x","type":"double"}]`, `{"x":1}`, "{x:1::double}"},
	} {
		declared := fmt.Sprintf(`{"fields":[{"field":"before"},{"field":"after","fields":[{"field":"v",%s}]}]}`, c[0])
		event := fmt.Sprintf(`{"schema":%s,"payload":{"op":"c","after":{"v":%s}}}`, declared, c[1])
		if got, want := read(t, Options{}, event), "{op:insert v:"+c[2]+"}"; got != want {
			t.Errorf("%s as {%s}:\n got %s\nwant %s", c[1], c[0], got, want)
		}
	}
}

func TestPositionsRise(t *testing.T) {
	sequence := regexp.MustCompile(`sequence:(\d+)`)
	for name, sources := range map[string][]string{
		"postgres": {`"lsn":9,"ts_ms":8`, `"lsn":10,"ts_ms":7`, `"lsn":"FFFFFFFF/FFFFFFFF"`},
		"mysql": {
			`"file":"bin.000009","pos":900,"row":0`, `"file":"bin.000009","pos":900,"row":0`, `"file":"bin.000009","pos":900,"row":10`,
			`"file":"bin.000009","pos":1000,"row":0`, `"file":"bin.999999","pos":4,"row":0`, `"file":"bin.1000000","pos":4,"row":0`,
		},
		"sqlserver": {
			`"commit_lsn":"00000027:00000758:0005","change_lsn":null`,
			`"commit_lsn":"00000027:00000759:0001","change_lsn":"00000026:0000ffff:0009","event_serial_no":1`,
			`"commit_lsn":"00000027:00000759:0001","change_lsn":"00000027:00000001:0001","event_serial_no":1`,
			`"commit_lsn":"00000027:00000759:0001","change_lsn":"00000027:00000001:0001","event_serial_no":2`,
			`"commit_lsn":"0fffffff:0fffffff:ffff","change_lsn":"0fffffff:0fffffff:ffff","event_serial_no":2`,
		},
		"oracle": {`"scn":"100","commit_scn":null`, `"scn":"90","commit_scn":"101"`, `"scn":"91","commit_scn":"101"`},
		"other":  {`"ts_ms":999`, `"ts_ms":1000`},
	} {
		last, op := big.NewInt(-1), "r"
		for _, source := range sources {
			text := sequence.FindStringSubmatch(read(t, Options{}, `{"op":"`+op+`","after":{},"source":{`+source+`}}`))[1]
			number, _ := new(big.Int).SetString(text, 10)
			if number.Cmp(last) <= 0 || len(text) > schema.MaxPrecision {
				t.Errorf("%s: {%s} gives %s after %s", name, source, text, last)
			}
			last, op = number, "u"
		}
	}
}
