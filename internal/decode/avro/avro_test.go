package avro

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	hamba "github.com/hamba/avro/v2"
	"github.com/hamba/avro/v2/ocf"
	"github.com/ulikunitz/xz"

	"ingest/internal/testkit"
)

func long(value int64) string { return string(binary.AppendVarint(nil, value)) }

func sized(text string) string { return long(int64(len(text))) + text }

// file is a container with one block.
func file(schema, codec string, count int64, block string) string {
	const sync = "0123456789abcdef"
	return Magic + long(2) + sized("avro.schema") + sized(schema) + sized("avro.codec") + sized(codec) + long(0) + sync +
		long(count) + sized(block) + sync
}

func read(t testing.TB, data string) (testkit.RecordLines, error) {
	var lines testkit.RecordLines
	err := Read(t.Context(), strings.NewReader(data), int64(len(data)), 1<<20, &lines)
	return lines, err
}

func TestValuesThatAnotherLibraryWrites(t *testing.T) {
	at := time.Date(1969, 12, 31, 23, 59, 58, 123456000, time.UTC)
	for _, c := range []struct {
		schema string
		value  any
		want   string
	}{
		{`"long"`, int64(math.MinInt64), "-9223372036854775808::bigint"},
		{`"boolean"`, true, "true::boolean"},
		{`"float"`, float32(0.1), "0.1::float"},
		{`"double"`, math.Inf(-1), "-Infinity::double"},
		{`"string"`, "007", "007::varchar"},
		{`["null","double"]`, nil, "null::double"},
		{`["int","long"]`, 5, "5::bigint"},
		{`["null","long","string"]`, "a", "a::varchar"},
		{`{"type":"enum","name":"e","symbols":["a","b"]}`, "b", "b::varchar"},
		{`{"type":"fixed","name":"f","size":2}`, [2]byte{'a', 'b'}, "ab::blob"},
		{`{"type":"array","items":"long"}`, []int64{1, 2}, "[1::bigint 2::bigint]"},
		{`{"type":"map","values":"string"}`, map[string]string{"k": "v"}, "{k:v::varchar}"},
		{`{"type":"int","logicalType":"date"}`, time.Date(1, 1, 2, 0, 0, 0, 0, time.UTC), "0001-01-02::date"},
		{`{"type":"int","logicalType":"time-millis"}`, 3723004 * time.Millisecond, "01:02:03.004::varchar"},
		{`{"type":"long","logicalType":"timestamp-micros"}`, at, "1969-12-31T23:59:58.123456Z::timestamptz"},
		{`{"type":"bytes","logicalType":"decimal","precision":6,"scale":4}`, big.NewRat(-128, 10000), "-0.0128::decimal(6,4)"},
		{
			`{"type":"fixed","name":"d","size":9,"logicalType":"decimal","precision":20,"scale":2}`,
			big.NewRat(math.MaxInt64, 100), "92233720368547758.07::decimal(20,2)",
		},
		{
			`{"type":"fixed","name":"p","size":12,"logicalType":"duration"}`,
			hamba.LogicalDuration{Months: 1, Days: 2, Milliseconds: 3}, "{months:1::bigint days:2::bigint milliseconds:3::bigint}",
		},
	} {
		datum, err := hamba.Marshal(hamba.MustParse(c.schema), c.value)
		if err != nil {
			t.Fatal(c.schema, err)
		}
		if got, err := read(t, file(c.schema, "null", 1, string(datum))); err != nil || got[0] != "{value:"+c.want+"}" {
			t.Errorf("%s: got %q, %v; want %s", c.schema, got, err, c.want)
		}
	}
}

const chain = `{"type":"record","name":"link","namespace":"a","fields":[{"name":"next","type":["null","link"],"default":7}]}`

func TestDatums(t *testing.T) {
	for _, c := range []struct{ schema, datum, want string }{
		{`{"type":"long","logicalType":"local-timestamp-nanos"}`, long(1), "1970-01-01T00:00:00.000000001::timestamptz"},
		{`{"type":"bytes","logicalType":"big-decimal"}`, sized(sized("\x7b") + long(1)), "12.3"},
		{`{"type":"bytes","logicalType":"decimal","precision":50,"scale":1}`, sized("\x7b"), "12.3::varchar"},
		{`{"type":"fixed","name":"u","size":16,"logicalType":"uuid"}`, "0123456789abcdef", "30313233-3435-3637-3839-616263646566::varchar"},
		{`{"type":"long","logicalType":"unheard-of"}`, long(1), "1::bigint"},
		{`"a.link"`, long(1) + long(0), "{next:{next:null}}"},
		{`"long"`, "\x80", "middle of a value"},
		{`"long"`, "\x02\x02", "1 bytes are left over"},
		{`"string"`, sized("\xff"), "not UTF-8"},
		{`["null"]`, long(1), "no choice 1"},
		{`{"type":"array","items":"null"}`, long(1 << 60), "past the limit"},
		{`{"type":"record","name":"r","fields":[{"name":"r","type":"r"}]}`, "", "past the limit"},
		{`"nothing"`, "", `"nothing" is not defined`},
	} {
		got := ""
		schema, err := Parse(c.schema, chain)
		if err == nil {
			value, problem := schema.Decode([]byte(c.datum))
			got, err = testkit.FormatValue(value), problem
		}
		if err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %s, %v; want %s", c.schema, got, err, c.want)
		}
	}
}

func written(t testing.TB, codec ocf.CodecName, count int) string {
	var out bytes.Buffer
	const ids = `{"type":"record","name":"r","fields":[{"name":"id","type":"long"}]}`
	encoder, err := ocf.NewEncoder(ids, &out, ocf.WithCodec(codec), ocf.WithBlockLength(100))
	for i := 0; i < count && err == nil; i++ {
		err = encoder.Encode(map[string]any{"id": int64(i)})
	}
	if err != nil || encoder.Close() != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestEveryCodec(t *testing.T) {
	for _, codec := range []ocf.CodecName{ocf.Null, ocf.Deflate, ocf.Snappy, ocf.ZStandard} {
		if got, err := read(t, written(t, codec, 250)); err != nil || len(got) != 250 || got[249] != "{id:249::bigint}" {
			t.Errorf("%s: got %d records, %v", codec, len(got), err)
		}
	}
	var xzBlock bytes.Buffer
	w, _ := xz.NewWriter(&xzBlock)
	fmt.Fprint(w, "a\n")
	w.Close()
	bzip2Block, _ := hex.DecodeString("425a6839314159265359633ed6e2000000c100001020002000210082b177245385090633ed6e20")
	for codec, block := range map[string]string{"xz": xzBlock.String(), "bzip2": string(bzip2Block)} {
		want := []string{"{value:-49::bigint}", "{value:5::bigint}"}
		if got, err := read(t, file(`"long"`, codec, 2, block)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", codec, got, err)
		}
	}
}

func TestTruncationIsAnError(t *testing.T) {
	data := written(t, ocf.Snappy, 20)
	for size := range len(data) {
		// A header alone is a whole file with no records.
		if _, err := read(t, data[:size]); err == nil && !strings.HasSuffix(data, data[size-syncBytes:size]) {
			t.Errorf("%d of %d bytes were accepted", size, len(data))
		}
	}
}

func TestTooDeepARecordIsMalformedAlone(t *testing.T) {
	got, err := read(t, file(chain, "null", 2, strings.Repeat(long(1), 100)+long(0)+long(0)))
	if err != nil || len(got) != 2 || !strings.Contains(got[0], "more than 64 levels") || got[1] != "{next:null}" {
		t.Errorf("got %q, %v", got, err)
	}
}

// libraryReads returns the values that hamba/avro finds in a file, or how it fails.
func libraryReads(data string) (outcome string) {
	defer func() {
		if cause := recover(); cause != nil {
			outcome = fmt.Sprint("panic: ", cause)
		}
	}()
	decoder, err := ocf.NewDecoder(strings.NewReader(data))
	var values []any
	for err == nil && decoder.HasNext() {
		var value any
		err = decoder.Decode(&value)
		values = append(values, value)
	}
	if err != nil || decoder.Error() != nil {
		return "error"
	}
	return fmt.Sprint(values)
}

// When no case is left, this package can give way to the library.
func TestWhereTheLibraryFails(t *testing.T) {
	whole := file(`"long"`, "null", 1, long(5))
	header := whole[:len(whole)-len(long(1)+sized(long(5)))-syncBytes]
	for name, c := range map[string]struct{ data, library, ours string }{
		"a default of another type":  {file(chain, "null", 1, long(0)), "error", "{next:null}"},
		"a block of a false size":    {header + long(1) + long(1<<60), "panic", "truncated"},
		"more records than declared": {file(`"long"`, "null", 1, long(5)+long(6)), "[5]", "left over"},
	} {
		if got := libraryReads(c.data); !strings.HasPrefix(got, c.library) {
			t.Errorf("%s: the library now gives %s", name, got)
		}
		if got := fmt.Sprint(read(t, c.data)); !strings.Contains(got, c.ours) {
			t.Errorf("%s: got %s, want %s", name, got, c.ours)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(written(f, ocf.Deflate, 3))
	f.Add(written(f, ocf.Snappy, 3))
	f.Add(file(chain, "null", 1, long(1)+long(0)))
	const decimals = `{"type":"map","values":[{"type":"bytes","logicalType":"decimal","precision":3},"double"]}`
	f.Add(file(decimals, "null", 1, long(1)+sized("k")+long(0)+sized("a")+long(0)))
	f.Fuzz(func(t *testing.T, data string) {
		lines, _ := read(t, data)
		for _, line := range lines {
			if !strings.HasPrefix(line, "{") && !strings.HasPrefix(line, "malformed") {
				t.Fatalf("%s is not a row", line)
			}
		}
	})
}
