package avro

import (
	"fmt"
	"testing"
)

func TestConnectTypes(t *testing.T) {
	const (
		variable = `"record","name":"V","fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]`
		scaled   = `"bytes","connect.parameters":{"scale":"2"}`
	)
	for _, c := range [][4]string{
		{`"int"`, "io.debezium.time.Date", long(19723), "2024-01-01::date"},
		{`"long"`, "io.debezium.time.Timestamp", long(-1), "1969-12-31T23:59:59.999::timestamptz"},
		{`"long"`, "io.debezium.time.MicroTimestamp", long(1704067200000001), "2024-01-01T00:00:00.000001::timestamptz"},
		{`"long"`, "io.debezium.time.MicroTime", long(-90000000000), "-25:00:00::varchar"},
		{`"string"`, "io.debezium.time.ZonedTimestamp", sized("2024-01-01T02:00:00Z"), "2024-01-01T02:00:00Z::timestamptz"},
		{`"long","logicalType":"timestamp-millis"`, "org.apache.kafka.connect.data.Timestamp", long(0), "1970-01-01T00:00:00Z::timestamptz"},
		{scaled, "org.apache.kafka.connect.data.Decimal", sized("\xcf\xc7"), "-123.45::decimal(38,2)"},
		{variable, "io.debezium.data.VariableScaleDecimal", long(1) + sized("\x0f"), "1.5"},
		{`"string"`, "io.debezium.time.Date", sized("soon"), "soon::varchar"},
		{`"int"`, "com.example.Other", long(7), "7::integer"},
	} {
		schema := fmt.Sprintf(`{"type":"record","name":"r","fields":[{"name":"v","type":["null",{"type":%s,"connect.name":%q}]}]}`, c[0], c[1])
		if got, err := read(t, file(schema, "null", 1, long(1)+c[2])); err != nil || got[0] != "{v:"+c[3]+"}" {
			t.Errorf("%s: got %q, %v; want %s", c[1], got, err, c[3])
		}
	}
}
