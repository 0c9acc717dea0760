package decode

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"ingest/sources"
)

const (
	firstSchema = "\x00\x00\x00\x00\x01"
	// firstMessage is the short form of the indexes [0].
	firstMessage = firstSchema + "\x00"
	guidFrame    = "\x01" + "0123456789abcdef"
	guidPath     = "/schemas/guids/30313233-3435-3637-3839-616263646566"
)

type registered struct {
	Text       string          `json:"schema"`
	Type       string          `json:"schemaType,omitempty"`
	References json.RawMessage `json:"references,omitempty"`
}

func registryStream(t *testing.T, format string, byPath map[string]registered) *stream {
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if found, exists := byPath[r.URL.Path]; exists {
			must(t, json.NewEncoder(w).Encode(found))
		} else {
			http.Error(w, `{"error_code": 40403}`, http.StatusNotFound)
		}
	}))
	t.Cleanup(registry.Close)
	s := newStream(t, fmt.Sprintf(`{"schema_registry": %q}`, registry.URL))
	s.config.Format = format
	return s
}

func protoStream(t *testing.T, text string) *stream {
	return registryStream(t, "protobuf", map[string]registered{"/schemas/ids/1": {Text: text, Type: "PROTOBUF"}})
}

func varintField(number protowire.Number, value uint64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value))
}

func bytesField(number protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
}

func doubleField(number protowire.Number, value float64) string {
	return string(protowire.AppendFixed64(protowire.AppendTag(nil, number, protowire.Fixed64Type), math.Float64bits(value)))
}

func TestProtobufScalarsAreExact(t *testing.T) {
	s := protoStream(t, `syntax = "proto3"; message M {
		int64 low = 1; uint64 high = 2; uint32 mid = 3; sint32 zigzag = 4; double d = 5; bool ok = 6; bytes raw = 7; string code = 8;
		optional int32 maybe = 9; Color color = 10; oneof pay { string card = 11; int32 cash = 12; }
		enum Color { NONE = 0; RED = 1; } }`)
	full := varintField(1, 1<<63) + varintField(2, math.MaxUint64) + varintField(3, math.MaxUint32) + varintField(4, 3) +
		doubleField(5, 0.1) + varintField(6, 1) + bytesField(7, "\xff") + bytesField(8, "007") + varintField(9, 0) + varintField(10, 1) +
		bytesField(11, "visa") + varintField(12, 0)
	s.send(values(firstMessage+full, firstMessage, firstMessage+varintField(10, 7)+varintField(1, 1<<53+1))...).want(t,
		"low bigint|high decimal(20,0)|mid bigint|zigzag integer|d double|ok boolean|raw blob|code varchar|maybe integer|"+
			"color varchar|card varchar|cash integer\n"+
			"-9223372036854775808|18446744073709551615|4294967295|-2|0.1|true|\\xFF|007|0|RED|~|0\n"+
			"0|0|0|0|0.0|false|||~|NONE|~|~\n"+
			"9007199254740993|0|0|0|0.0|false|||~|7|~|~")
}

func TestProtobufCollections(t *testing.T) {
	// The second is how Java's serializer registers a map.
	for _, counts := range []string{
		`map<int32, int64> counts = 2;`,
		`repeated .shop.M.CountsEntry counts = 2; message CountsEntry { option map_entry = true; int32 key = 1; int64 value = 2; }`,
	} {
		s := protoStream(t, `syntax = "proto3"; package shop; message M { repeated int32 ids = 1; `+counts+` M next = 3; }`)
		entry := func(key, value uint64) string { return bytesField(2, varintField(1, key), varintField(2, value)) }
		got := s.send(values(firstMessage+bytesField(1, "\x01\x02")+varintField(1, 3)+entry(2, 20)+entry(1, 10), firstMessage)...)
		if want := `["[1, 2, 3]" "[]"] ["{1=10, 2=20}" "{}"]`; fmt.Sprintf("%q %q", got.column("ids"), got.column("counts")) != want {
			t.Errorf("error %v, table\n%s", got.err, got.table)
		}
		got = s.send(values(firstMessage + bytesField(3, bytesField(3, varintField(1, 9))))...)
		if !strings.Contains(got.table, "'ids': [9]") {
			t.Errorf("a recursive message: error %v, table\n%s", got.err, got.table)
		}
	}
}

func TestProtobufWellKnownTypes(t *testing.T) {
	s := protoStream(t, `syntax = "proto3";
		import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto"; import "google/protobuf/wrappers.proto";
		import "google/protobuf/struct.proto"; import "google/type/date.proto"; import "google/type/timeofday.proto";
		import "confluent/meta.proto"; import "confluent/type/decimal.proto";
		message M {
			google.protobuf.Timestamp at = 1; google.protobuf.Duration took = 2; google.protobuf.Int64Value n = 3;
			google.protobuf.Struct extra = 4; google.type.Date day = 5; google.type.TimeOfDay clock = 6;
			confluent.type.Decimal price = 7 [(confluent.field_meta) = {params: [{key: "scale", value: "2"}]}];
		}`)
	full := bytesField(1, varintField(1, 1767225600), varintField(2, 5000)) + bytesField(2, varintField(1, 90), varintField(2, 1)) +
		bytesField(3) + bytesField(4, bytesField(1, bytesField(1, "k"), bytesField(2, bytesField(3, "v")))) +
		bytesField(5, varintField(1, 2026), varintField(2, 3), varintField(3, 1)) + bytesField(6, varintField(1, 9), varintField(4, 5e8)) +
		bytesField(7, bytesField(1, "\x01\x00\x00\x00\x00\x00\x00\x00\x01"), varintField(3, 2))
	s.send(values(firstMessage+full, firstMessage)...).want(t,
		"at timestamptz|took decimal(28,9)|n bigint|extra varchar|day date|clock varchar|price decimal(38,2)\n"+
			`2026-01-01 00:00:00.000005+00|90.000000001|0|{"k":"v"}|2026-03-01|09:00:00.5|184467440737095516.17`+"\n~|~|~|~|~|~|~")
}

func TestProtobufMessagesWithoutFields(t *testing.T) {
	s := protoStream(t, `syntax = "proto3"; import "google/protobuf/empty.proto";
		message M { oneof event { google.protobuf.Empty opened = 1; Closed closed = 2; } message Closed {} }`)
	got := s.send(values(firstMessage+bytesField(1), firstMessage+bytesField(2))...)
	got.want(t, "opened boolean|closed \"null\"\ntrue|~\n~|~|{\"closed\":{}}")
}

func TestProtobufEditions(t *testing.T) {
	s := protoStream(t, `edition = "2023"; message M { int32 a = 1; int32 b = 2 [features.field_presence = IMPLICIT]; }`)
	s.send(values(firstMessage)...).want(t, "a integer|b integer\n~|0")
}

func TestProtobufIndexesAndReferences(t *testing.T) {
	s := registryStream(t, "protobuf", map[string]registered{
		"/schemas/ids/1": {
			Type: "PROTOBUF", References: []byte(`[{"name": "geo/city.proto", "subject": "city", "version": 3}]`),
			Text: `syntax = "proto2"; import "geo/city.proto"; enum E { A = 1; } message First { optional int32 a = 1 [default = 5]; }
				message Second { map<string, string> m = 1; message X { required int32 x = 1; } message Y { optional geo.City city = 1; } }`,
		},
		"/subjects/city/versions/3": {
			Type: "PROTOBUF", References: []byte(`[{"name": "zip.proto", "subject": "zip", "version": 1}]`),
			Text: `syntax = "proto3"; package geo; import "zip.proto"; message City { Zip zip = 1 [(rules.string).len = 5]; }`,
		},
		"/subjects/zip/versions/1": {Type: "PROTOBUF", Text: `syntax = "proto3"; package geo; enum Zip { Z = 0; }`},
	})
	x, y := firstSchema+"\x04\x02\x00", firstSchema+"\x04\x02\x02"
	s.send(values(firstMessage, firstSchema+"\x02\x00"+varintField(1, 6), x+varintField(1, 7), y+bytesField(1))...).
		want(t, "a integer|x integer|city struct(\"zip\" varchar)\n5|~|~\n6|~|~\n~|7|~\n~|~|{'zip': Z}")

	poison := values(firstSchema, firstSchema+"\x02\x04", firstSchema+"\x7e", x, firstMessage+"\x08",
		firstMessage+varintField(2, 1), firstMessage+bytesField(1, "text"))
	if got := s.send(poison...); got.err != nil || got.Rows != 0 || len(got.malformed) != len(poison) {
		t.Errorf("error %v, %d rows, malformed %q", got.err, got.Rows, got.malformed)
	}
}

func TestAProtobufSchemaThatDoesNotCompileCostsNoMessage(t *testing.T) {
	for text, want := range map[string]string{`message {`: "not valid", `import "other.proto"; message M {}`: "other.proto"} {
		if got := protoStream(t, text).send(values(firstMessage)...); got.err == nil || !strings.Contains(got.err.Error(), want) {
			t.Errorf("%s: got %v", text, got.err)
		}
	}
}

func TestSchemaIDsInHeaders(t *testing.T) {
	for _, c := range []struct{ format, schemaType, text, indexes, payload string }{
		{"avro", "", `{"type": "record", "name": "R", "fields": [{"name": "id", "type": "long"}]}`, "", "\x0e"},
		{"protobuf", "PROTOBUF", `syntax = "proto3"; message A {} message R { int64 id = 1; }`, "\x02\x02", varintField(1, 7)},
		{"json", "JSON", `{}`, "", `{"id":7}`},
	} {
		writer := registered{Text: c.text, Type: c.schemaType}
		s := registryStream(t, c.format, map[string]registered{guidPath: writer, "/schemas/ids/1": writer})
		s.config.Keys = []string{"id"}
		header := func(name, frame string) sources.Header {
			return sources.Header{Key: name, Value: []byte(frame + c.indexes)}
		}
		payload, unknown := []byte(c.payload), "\x01"+strings.Repeat("?", 16)
		got := s.send(
			sources.Message{Value: payload, Headers: []sources.Header{header("__value_schema_id", unknown), header("__value_schema_id", guidFrame)}},
			sources.Message{Value: payload, Headers: []sources.Header{header("__value_schema_id", firstSchema)}},
			sources.Message{Value: []byte(guidFrame + c.indexes + c.payload)},
			sources.Message{Key: payload, Headers: []sources.Header{header("__key_schema_id", guidFrame)}},
			sources.Message{Value: payload, Headers: []sources.Header{header("__value_schema_id", unknown)}},
		)
		if got.table != "id bigint|_change_op varchar\n7|~\n7|~\n7|~\n7|delete" || len(got.malformed) != 1 {
			t.Errorf("%s: error %v, malformed %q, table\n%s", c.format, got.err, got.malformed, got.table)
		}
	}
}
